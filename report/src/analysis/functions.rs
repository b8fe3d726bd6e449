//! Costs by function, and of the calls between functions.

use emul_profile::{CallGraph, Edge, Sums, Table, add_costs};
use rustc_hash::FxHashMap;

use super::stacks::{ROOT, Stacks, has_cost};
use super::{Analysis, FrameId};

impl Analysis<'_> {
    /// What the profile's own call lines say: exact, but blind to inlining and to the view.
    pub(super) fn recorded_functions(&self) -> CallGraph {
        let groups: Vec<usize> =
            self.translation.frames.iter().map(|frame| frame.index()).collect();
        let profile = &self.loaded.profile;
        let graph = CallGraph::new(profile, &groups, self.frames.len());
        let projection = self.metrics.projection(&profile.events);
        CallGraph {
            exclusive: projection.table(&graph.exclusive),
            inclusive: projection.table(&graph.inclusive),
            edges: projection.table(&graph.edges),
            ..graph
        }
    }

    pub(super) fn functions_in(&self, stacks: &Stacks) -> CallGraph {
        let mut exclusive = Table::zeroed(self.frames.len(), self.metrics.width());
        let mut inclusive = exclusive.clone();
        for (&(node, _), costs) in stacks.samples.iter() {
            add_costs(exclusive.row_mut(stacks.nodes[node].frame.index()), costs);
        }
        let mut edge_costs = Sums::new(self.metrics.width());
        let is_outermost = stacks.outermost(|node| node.frame);
        for (id, node) in stacks.nodes.iter().enumerate().skip(1) {
            let costs = if is_outermost[id] { stacks.inclusive.row(id) } else { &[] };
            add_costs(inclusive.row_mut(node.frame.index()), costs);
            if node.parent != ROOT && has_cost(stacks.inclusive.row(id)) {
                edge_costs.add((stacks.nodes[node.parent].frame, node.frame), costs);
            }
        }

        let (calls, edge_calls) = self.call_counts();
        // Calls that close a cycle are in no stack.
        let is_shown = |frame: FrameId| has_cost(inclusive.row(frame.index()));
        let mut counted: Vec<_> =
            edge_calls.keys().filter(|(a, b)| is_shown(*a) && is_shown(*b)).collect();
        counted.sort_unstable();
        counted.into_iter().for_each(|&ends| _ = edge_costs.add(ends, &[]));
        let mut edges = Table::new(self.metrics.width());
        for (ends @ (caller, callee), costs) in edge_costs.table().iter() {
            let calls = edge_calls.get(ends).copied().unwrap_or(0);
            edges
                .push(Edge { caller: caller.index(), callee: callee.index(), calls })
                .copy_from_slice(costs);
        }
        let mut functions = CallGraph { exclusive, inclusive, calls, edges, is_capped: false };
        if self.has_calls() && !self.view.is_filtered() {
            self.correct_inclusive(&mut functions);
        }
        functions
    }

    /// By callee, and by caller and callee. Empty under a filter, as calls are not kept by stack.
    fn call_counts(&self) -> (Vec<u64>, FxHashMap<(FrameId, FrameId), u64>) {
        let mut by_callee = vec![0u64; self.frames.len()];
        let mut by_ends = FxHashMap::default();
        for call in self.graph.calls.keys().iter().filter(|_| !self.view.is_filtered()) {
            let (caller, callee) = (call.caller as usize, call.callee as usize);
            let ends = call.site.zip(self.graph.contexts[callee].frame);
            if let Some((site, callee)) = ends {
                let count: &mut u64 =
                    by_ends.entry((self.graph.frame_at(caller, site), callee)).or_default();
                *count = count.saturating_add(call.count);
                by_callee[callee.index()] = by_callee[callee.index()].saturating_add(call.count);
            }
        }
        (by_callee, by_ends)
    }

    /// Stacks that fold recursion or are guessed can lose part of a function's inclusive cost, which
    /// its call lines have in full.
    fn correct_inclusive(&self, functions: &mut CallGraph) {
        let recorded = self.recorded_functions();
        functions.is_capped = recorded.is_capped;
        for id in self.frames.ids() {
            let (at, frame) = (id.index(), self.frames[id]);
            if self.view.folds(&self.frames, id) {
                continue;
            }
            let floor = if frame.is_inlined { &functions.inclusive } else { &functions.exclusive };
            let corrected = floor.row(at).iter().zip(recorded.inclusive.row(at));
            let corrected: Vec<u64> =
                corrected.map(|(floor, recorded)| *floor.max(recorded)).collect();
            functions.inclusive.row_mut(at).copy_from_slice(&corrected);
        }
    }
}
