//! Decides which of a profile's inlined calls appear as functions, and so where each instruction
//! is charged.

use emul_profile::{NameId, Ownership, Profile};
use rustc_hash::FxHashMap;

use super::{Location, Scope};
use crate::analysis::frames::Votes;
use crate::analysis::{FrameId, Frames, Inlined, Line};

const CLOSURE_MARKS: &[&str] = &["{{closure}}", "{closure", "{lambda", "'lambda"];

pub(super) struct Code {
    /// By the profile's function.
    pub(super) functions: Vec<FrameId>,
    pub(super) scopes: Vec<Scope>,
    /// By instruction.
    pub(super) locations: Vec<Location>,
}

/// An inlined call, with what its instructions tell about it.
#[derive(Clone, Copy)]
struct Instance {
    callee: NameId,
    site: Line,
    within: Option<usize>,
    /// `None` until an instruction is found in it.
    enclosing: Option<FrameId>,
    /// The first and last line of its own code.
    lines: Option<(Line, Line)>,
}

/// Where the code of an inlined call is charged.
#[derive(Clone, Copy)]
struct Outcome {
    scope: Option<u32>,
    /// The line that takes the cost, if the call is hidden.
    line: Option<Line>,
}

pub(super) fn resolve(
    profile: &Profile,
    frames: &mut Frames,
    ownership: &Ownership,
    inlined: Inlined,
) -> Code {
    let names = frames.names.intern_all(&profile.names);
    let line = |file: NameId, number| Line { file: names[file.index()], number };
    let functions = profile.functions.iter().map(|function| {
        let object = profile.objects[function.object.index()].path;
        let start = line(function.file, function.start.1);
        frames.function(names[function.name.index()], names[object.index()], start)
    });
    let functions: Vec<FrameId> = functions.collect();
    frames.mark_repeated(&functions);
    // At first each inlined call is a scope.
    let locations = profile.instructions.keys().iter().map(|instruction| Location {
        function: functions[instruction.function.index()],
        scope: instruction.inlined.map(|call| call.0),
        line: line(instruction.file, instruction.line),
    });
    let mut locations: Vec<Location> = locations.collect();
    let instances = profile.inlined_calls.iter().map(|call| Instance {
        callee: names[call.callee.index()],
        site: line(call.file, call.line),
        within: call.within.map(|outer| outer.index()),
        enclosing: None,
        lines: None,
    });
    let mut instances: Vec<Instance> = instances.collect();

    // After an imported profile's lines of costs come its call sites, which repeat them.
    let last_block = profile.blocks.last().filter(|_| profile.is_imported);
    let code = &locations[..last_block.map_or(locations.len(), |block| block.rows().end)];
    let (mut votes, inlined_votes) = survey(&mut instances, code);
    let callees: Vec<FrameId> =
        instances.iter().map(|instance| frame_of(instance, frames)).collect();
    for ((instance, file), count) in inlined_votes {
        *votes.entry((callees[instance], file)).or_default() += count;
    }
    frames.settle(&votes, ownership, !profile.is_imported);

    let (outcomes, scopes) = decide(&instances, &callees, frames, inlined);
    for location in &mut locations {
        if let Some(Outcome { scope, line }) = location.scope.map(|call| outcomes[call as usize]) {
            *location = Location { scope, line: line.unwrap_or(location.line), ..*location };
        }
    }
    Code { functions, scopes, locations }
}

/// Gives the votes of functions, and those of instances.
fn survey(
    instances: &mut [Instance],
    locations: &[Location],
) -> (Votes, FxHashMap<(usize, NameId), u64>) {
    let (mut votes, mut inlined_votes) = (Votes::default(), FxHashMap::default());
    let ballot = |it: &Location| (it.function, it.scope, it.line.file);
    let are_alike = |a: &Location, b: &Location| a.scope.is_none() && ballot(a) == ballot(b);
    'locations: for alike in locations.chunk_by(are_alike) {
        let location = alike[0];
        let (mut next, mut line) = (location.scope.map(|call| call as usize), location.line);
        while let Some(index) = next {
            let instance = &mut instances[index];
            *inlined_votes.entry((index, line.file)).or_default() += 1;
            if line.number != 0 {
                let (first, last) = instance.lines.unwrap_or((line, line));
                instance.lines = Some((first.min(line), last.max(line)));
            }
            // An earlier instruction has been outwards from here.
            if instance.enclosing.replace(location.function).is_some() {
                continue 'locations;
            }
            (next, line) = (instance.within, instance.site);
        }
        *votes.entry((location.function, line.file)).or_default() += alike.len() as u64;
    }
    (votes, inlined_votes)
}

fn frame_of(instance: &Instance, frames: &mut Frames) -> FrameId {
    let Some(enclosing) = instance.enclosing else { return FrameId::LIBRARY };
    // GCC's debug information gives every lambda the same name.
    let name = match instance.lines {
        Some((first, _)) if frames.names.bytes(instance.callee).starts_with(b"operator()") => {
            let place = frames.brief_place(enclosing, first);
            frames.names.intern(format!("{{lambda at {place}}}"))
        }
        _ => instance.callee,
    };
    frames.inlined(name, frames[enclosing].object, instance.site.file)
}

fn decide(
    instances: &[Instance],
    callees: &[FrameId],
    frames: &mut Frames,
    inlined: Inlined,
) -> (Vec<Outcome>, Vec<Scope>) {
    const OUTERMOST: Outcome = Outcome { scope: None, line: None };
    let (mut outcomes, mut scopes) = (Vec::<Outcome>::new(), Vec::<Scope>::new());
    for (instance, &frame) in instances.iter().zip(callees) {
        let outer = instance.within.map_or(OUTERMOST, |within| outcomes[within]);
        let site = outer.line.unwrap_or(instance.site);
        let host = outer.scope.map(|scope| scopes[scope as usize].frame).or(instance.enclosing);
        let is_shown = host.is_some_and(|host| match inlined {
            Inlined::All => true,
            Inlined::None => false,
            Inlined::Mine if frames[frame].is_mine => {
                !(frames[host].is_mine && is_one_line_closure(instance, &frames.name(frame)))
            }
            Inlined::Mine => !frames.is_in_my_object(host),
        });
        if is_shown {
            frames.mark_inlined(frame);
            outcomes.push(Outcome { scope: Some(scopes.len() as u32), line: None });
            scopes.push(Scope { frame, site, outer: outer.scope });
        } else {
            outcomes.push(Outcome { scope: outer.scope, line: Some(site) });
        }
    }
    (outcomes, scopes)
}

fn is_one_line_closure(instance: &Instance, name: &str) -> bool {
    instance.lines.is_none_or(|(first, last)| first == last)
        && CLOSURE_MARKS.iter().any(|mark| name.contains(mark))
}
