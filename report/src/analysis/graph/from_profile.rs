//! The graph of a profile that has no companion.

use emul_profile::{NameId, Profile, Site};

use super::{Call, Context, Graph, Location, Origin, Run};
use crate::analysis::frames::Votes;
use crate::analysis::{FrameId, Frames, Line};
use crate::metric::Projection;
use emul_profile::Ownership;

/// A profile's functions and files, in the terms of [`Frames`].
#[derive(Debug)]
pub(crate) struct Translation {
    pub(crate) frames: Vec<FrameId>,
    names: Vec<NameId>,
}

impl Translation {
    pub(in crate::analysis) fn new(profile: &Profile, frames: &mut Frames) -> Self {
        let names = profile.names.ids().map(|id| frames.names.intern(profile.names.bytes(id)));
        let names: Vec<NameId> = names.collect();
        let functions = profile.functions().iter().map(|function| {
            let (name, _) = emul_profile::split_context(profile.names.bytes(function.name));
            let name = frames.names.intern(name);
            frames.function([name, names[function.object.index()], names[function.file.index()]])
        });
        Translation { frames: functions.collect(), names }
    }

    pub(crate) fn location(&self, site: Site) -> Location {
        let line =
            Line { file: self.names[site.position.file.index()], number: site.position.line };
        Location { function: self.frames[site.function.index()], scope: None, line }
    }
}

impl Graph {
    pub(in crate::analysis) fn from_profile(
        profile: &Profile,
        translation: &Translation,
        projection: &Projection,
        frames: &mut Frames,
        ownership: &Ownership,
    ) -> Self {
        let mut graph = Graph::new(projection.width());
        let context = |&frame| Context { frame: Some(frame), origin: Origin::Inferred };
        graph.contexts = translation.frames.iter().map(context).collect();
        graph.units.reserve(profile.costs.len());
        for ((&site, costs), unit) in profile.costs.iter().zip(0..) {
            projection.add(graph.units.push(translation.location(site)), costs);
            let context = site.function.index() as u32;
            match graph.runs.last_mut() {
                Some(run) if run.context == context => run.units.end += 1,
                _ => graph.runs.push(Run { context, units: unit..unit + 1, count: 1 }),
            }
        }
        for (call, costs) in profile.calls.iter() {
            let [caller, callee] = [call.from, call.to].map(|end| end.function.index() as u32);
            let site = Some(translation.location(call.from));
            projection
                .add(graph.calls.push(Call { caller, site, callee, count: call.count }), costs);
        }

        let mut votes = Votes::default();
        let ballot = |location: &Location| (location.function, location.line.file);
        for alike in graph.units.keys().chunk_by(|a, b| ballot(a) == ballot(b)) {
            *votes.entry(ballot(&alike[0])).or_default() += alike.len() as u64;
        }
        frames.settle(&votes, ownership, false);
        graph.index_runs()
    }
}
