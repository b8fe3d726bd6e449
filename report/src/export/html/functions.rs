//! The functions that the page has, and the calls between them.

use emul_profile::Edge;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde::Serialize;

use super::sources::Excerpt;
use super::{costliest, trimmed};
use crate::analysis::stacks::{has_cost, largest_share};
use crate::analysis::{Analysis, FrameId, Line};
use crate::text::{printable, shorten};

const MAX_FUNCTIONS: usize = 10_000;
const MAX_EDGES: usize = 40_000;
const MAX_NAME_WIDTH: usize = 600;
const SHORT_NAME_WIDTH: usize = 64;

#[derive(Default, Serialize)]
pub(super) struct Figures<'a> {
    pub own: &'a [u64],
    pub inclusive: &'a [u64],
    pub calls: u64,
}

impl<'a> Figures<'a> {
    pub(super) fn of(analysis: &'a Analysis, id: FrameId) -> Self {
        let (functions, at) = (analysis.functions(), id.index());
        Self {
            own: trimmed(functions.exclusive.row(at)),
            inclusive: trimmed(functions.inclusive.row(at)),
            calls: functions.calls[at],
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Function<'a> {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    short_name: Option<String>,
    place: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    object: Option<String>,
    #[serde(skip_serializing_if = "is_false")]
    is_mine: bool,
    #[serde(skip_serializing_if = "is_false")]
    is_inlined: bool,
    #[serde(skip_serializing_if = "is_false")]
    pub is_gone: bool,
    #[serde(flatten)]
    pub figures: Figures<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old: Option<Figures<'a>>,
    /// How many callers and callees it has, on the page or not.
    neighbours: [usize; 2],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excerpts: Option<Vec<Excerpt<'a>>>,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

impl<'a> Function<'a> {
    pub(super) fn of(analysis: &'a Analysis, id: FrameId) -> Self {
        let (frames, name) = (&analysis.frames, analysis.frames.name(id));
        let (frame, name) = (frames[id], printable(&name));
        Self {
            name: shorten(&name, MAX_NAME_WIDTH),
            short_name: (name.len() > SHORT_NAME_WIDTH).then(|| shorten(&name, SHORT_NAME_WIDTH)),
            place: printable(&frames.brief_place(id, Line { file: frame.file, number: 0 })).into(),
            object: frames.known(frame.object).map(|object| printable(&object).into()),
            is_mine: frame.is_mine,
            is_inlined: frame.is_inlined,
            is_gone: false,
            figures: Figures::of(analysis, id),
            old: None,
            neighbours: [0; 2],
            excerpts: None,
        }
    }
}

/// The functions that have a cost, the costliest first.
pub(super) fn that_ran(analysis: &Analysis) -> Vec<FrameId> {
    let inclusive = |id: &FrameId| analysis.functions().inclusive.row(id.index());
    let ran = analysis.frames.ids().filter(|id| has_cost(inclusive(id))).collect();
    costliest(ran, usize::MAX, |id| largest_share(inclusive(id), &analysis.totals))
}

pub(super) struct Listed<'a> {
    analysis: &'a Analysis<'a>,
    pub ids: IndexSet<FrameId, FxBuildHasher>,
    /// With those that are left out.
    pub count: usize,
}

impl<'a> Listed<'a> {
    /// The costliest, and those that other parts of the page need.
    pub(super) fn new(analysis: &'a Analysis, needed: impl Iterator<Item = FrameId>) -> Self {
        let ran = that_ran(analysis);
        let ids = ran.iter().copied().take(MAX_FUNCTIONS).chain(needed).collect();
        Self { analysis, ids, count: ran.len() }
    }

    pub(super) fn index(&self, id: FrameId) -> usize {
        self.ids.get_index_of(&id).expect("it was among those needed")
    }

    pub(super) fn functions(&self) -> Vec<Function<'a>> {
        let mut neighbours = vec![[0; 2]; self.analysis.frames.len()];
        for edge in self.analysis.functions().edges.keys() {
            neighbours[edge.callee][0] += 1;
            neighbours[edge.caller][1] += 1;
        }
        let function = |&id: &FrameId| Function {
            neighbours: neighbours[id.index()],
            ..Function::of(self.analysis, id)
        };
        self.ids.iter().map(function).collect()
    }

    /// The caller, the callee, the number of calls and their costs.
    pub(super) fn edges(&self) -> Vec<(usize, usize, u64, &'a [u64])> {
        let index = |frame| self.ids.get_index_of(&FrameId::at(frame));
        let edges = self.analysis.functions().edges.iter();
        let edges = edges.filter_map(|(&Edge { caller, callee, calls }, costs)| {
            Some((index(caller)?, index(callee)?, calls, trimmed(costs)))
        });
        costliest(edges.collect(), MAX_EDGES, |edge| largest_share(edge.3, &self.analysis.totals))
    }
}
