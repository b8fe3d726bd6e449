//! The bars of a flame graph, for the SVG and for the page.

use std::cmp::Reverse;

use emul_profile::{NameId, Names, Sums, stable_name};

use crate::analysis::stacks::{ROOT, Step};
use crate::analysis::{Analysis, FrameId};

pub(super) struct Bar {
    pub(super) frame: FrameId,
    /// 0 for an outermost frame.
    pub(super) depth: usize,
    /// Inclusive.
    pub(super) costs: Vec<u64>,
    /// Of the same stack in the base, if there is a base.
    pub(super) base: Option<Vec<u64>>,
}

/// About the `count` widest, each before its callees, which come costliest first; and how many there
/// are in all.
pub(super) fn bars(
    analysis: &Analysis,
    base: Option<&Analysis>,
    count: usize,
) -> (Vec<Bar>, usize) {
    let stacks = analysis.stacks().without_sites();
    let is_shown = stacks.costliest(count);
    let mut base = base.map(Base::new);
    // For each open bar, its stack in the base.
    let mut open: Vec<Option<usize>> = Vec::new();
    let mut bars = Vec::new();
    for step in stacks.walk(|id| is_shown[id], |id| Reverse(stacks.inclusive.row(id)[0])) {
        let Step::Enter(id) = step else {
            open.pop();
            continue;
        };
        let (frame, costs) = (stacks.nodes[id].frame, stacks.inclusive.row(id).to_vec());
        let parent = open.last().copied().unwrap_or(Some(ROOT));
        let twin = base
            .as_mut()
            .zip(parent)
            .and_then(|(base, parent)| base.child(parent, &analysis.frames.symbol(frame)));
        let base = base.as_ref().map(|base| match twin {
            Some(twin) => base.stacks.table().row(twin).to_vec(),
            None => vec![0; costs.len()],
        });
        bars.push(Bar { frame, depth: open.len(), costs, base });
        open.push(twin);
    }
    (bars, stacks.nodes.len() - 1)
}

/// The base's stacks by names that hold across builds.
struct Base {
    names: Names,
    /// Inclusive costs, by the parent's row and the name. The first row is the root.
    stacks: Sums<(usize, NameId)>,
}

impl Base {
    fn new(base: &Analysis) -> Self {
        let mut names = Names::default();
        let stable = base.frames.ids().map(|id| names.intern(stable_name(&base.frames.symbol(id))));
        let stable: Vec<NameId> = stable.collect();
        let (tree, mut stacks) = (base.stacks(), Sums::new(base.metrics.width()));
        let mut rows = vec![stacks.add((usize::MAX, NameId::UNKNOWN), &[])];
        for (id, node) in tree.nodes.iter().enumerate().skip(1) {
            rows.push(
                stacks.add((rows[node.parent], stable[node.frame.index()]), tree.inclusive.row(id)),
            );
        }
        Base { names, stacks }
    }

    fn child(&mut self, parent: usize, name: &str) -> Option<usize> {
        self.stacks.row_of(&(parent, self.names.intern(stable_name(name))))
    }
}
