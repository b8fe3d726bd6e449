//! Decides which of a companion's inlined calls appear as functions, and so where each instruction
//! is charged.

use emul_profile::{Companion, NameId};

use super::{Location, Scope};
use crate::analysis::frames::Votes;
use crate::analysis::ownership::Ownership;
use crate::analysis::{FrameId, Frames, Inlined, Line};

const CLOSURE_MARKS: &[&str] = &["{{closure}}", "{closure", "{lambda", "'lambda"];

pub(super) struct Code {
    /// By the companion's function; `None` for one that the profile skips, such as a PLT stub.
    pub(super) functions: Vec<Option<FrameId>>,
    pub(super) scopes: Vec<Scope>,
    /// By instruction.
    pub(super) locations: Vec<Location>,
}

/// An inlined call, with what its instructions tell about it.
#[derive(Clone, Copy)]
struct Instance {
    frame: FrameId,
    enclosing: FrameId,
    site: Line,
    within: Option<usize>,
    /// The first and last line of its own code.
    lines: Option<(u32, u32)>,
}

/// Where the code of an inlined call is charged.
#[derive(Clone, Copy)]
struct Outcome {
    scope: Option<u32>,
    /// The line that takes the cost, if the call is hidden.
    line: Option<Line>,
}

pub(super) fn resolve(
    companion: &Companion,
    frames: &mut Frames,
    ownership: &Ownership,
    inlined: Inlined,
) -> Code {
    let names = companion.names.ids().map(|id| frames.names.intern(companion.names.bytes(id)));
    let names: Vec<NameId> = names.collect();
    let keys = companion.functions.iter().map(|function| {
        let object = companion.objects[function.object.index()].path;
        [function.name, object, function.file].map(|name| names[name.index()])
    });
    let keys: Vec<[NameId; 3]> = keys.collect();
    let functions: Vec<Option<FrameId>> = keys.iter().map(|&key| frames.find(key)).collect();
    let containers = keys.iter().zip(&functions);
    let containers: Vec<FrameId> =
        containers.map(|(&key, known)| known.unwrap_or_else(|| frames.function(key))).collect();

    let locations = companion.instructions.keys().iter().map(|instruction| Location {
        function: containers[instruction.function.index()],
        scope: instruction.inlined.map(|call| call.0),
        line: Line { file: names[instruction.file.index()], number: instruction.line },
    });
    let mut locations: Vec<Location> = locations.collect();
    let (instances, votes) = survey(companion, &names, &locations, frames);
    frames.settle(&votes, ownership, true);

    let (outcomes, scopes) = decide(&instances, frames, inlined);
    for location in &mut locations {
        if let Some(Outcome { scope, line }) = location.scope.map(|call| outcomes[call as usize]) {
            *location = Location { scope, line: line.unwrap_or(location.line), ..*location };
        }
    }
    Code { functions, scopes, locations }
}

/// `locations` have the companion's inlined calls for scopes. An unused call has no instance.
fn survey(
    companion: &Companion,
    names: &[NameId],
    locations: &[Location],
    frames: &mut Frames,
) -> (Vec<Option<Instance>>, Votes) {
    let mut instances: Vec<Option<Instance>> = vec![None; companion.inlined_calls.len()];
    let mut votes = Votes::default();
    for location in locations {
        let (mut next, mut line) = (location.scope.map(|call| call as usize), location.line);
        // Walks outwards until it meets a call that an earlier instruction walked from.
        let reached_function = loop {
            let Some(index) = next else { break true };
            let is_new = instances[index].is_none();
            let instance = instances[index].get_or_insert_with(|| {
                let call = companion.inlined_calls[index];
                let object = frames[location.function].object;
                Instance {
                    frame: frames.inlined(names[call.callee.index()], object),
                    enclosing: location.function,
                    site: Line { file: names[call.file.index()], number: call.line },
                    within: call.within.map(|outer| outer.index()),
                    lines: None,
                }
            });
            *votes.entry((instance.frame, line.file)).or_default() += 1;
            if line.number != 0 {
                let (first, last) = instance.lines.unwrap_or((line.number, line.number));
                instance.lines = Some((first.min(line.number), last.max(line.number)));
            }
            if !is_new {
                break false;
            }
            (next, line) = (instance.within, instance.site);
        };
        if reached_function {
            *votes.entry((location.function, line.file)).or_default() += 1;
        }
    }
    (instances, votes)
}

fn decide(
    instances: &[Option<Instance>],
    frames: &mut Frames,
    inlined: Inlined,
) -> (Vec<Outcome>, Vec<Scope>) {
    const OUTERMOST: Outcome = Outcome { scope: None, line: None };
    let (mut outcomes, mut scopes) = (Vec::<Outcome>::new(), Vec::<Scope>::new());
    for instance in instances {
        let Some(instance) = instance else {
            outcomes.push(OUTERMOST);
            continue;
        };
        let outer = instance.within.map_or(OUTERMOST, |within| outcomes[within]);
        let site = outer.line.unwrap_or(instance.site);
        let host = outer.scope.map_or(instance.enclosing, |scope| scopes[scope as usize].frame);
        let is_hidden = match inlined {
            Inlined::All => false,
            Inlined::None => true,
            Inlined::Mine => {
                frames[host].is_mine
                    && (!frames[instance.frame].is_mine || is_one_line_closure(instance, frames))
            }
        };
        if is_hidden {
            outcomes.push(Outcome { scope: outer.scope, line: Some(site) });
        } else {
            frames.mark_inlined(instance.frame);
            outcomes.push(Outcome { scope: Some(scopes.len() as u32), line: None });
            scopes.push(Scope { frame: instance.frame, site, outer: outer.scope });
        }
    }
    (outcomes, scopes)
}

fn is_one_line_closure(instance: &Instance, frames: &Frames) -> bool {
    let name = frames.name(instance.frame);
    instance.lines.is_none_or(|(first, last)| first == last)
        && (name == "operator()" || CLOSURE_MARKS.iter().any(|mark| name.contains(mark)))
}
