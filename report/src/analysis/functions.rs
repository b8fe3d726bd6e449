//! Costs by function, and of the calls between functions.
//!
//! The profile's calls are exact, but they know only real functions and the whole run. Stacks know
//! inlined functions, OpenMP's workers and the view, but some are sampled or inferred. So each figure is read from
//! the calls if they speak of it, and otherwise from the stacks.

use std::collections::BTreeMap;

use emul_profile::{CallGraph, Edge, Sums, Table, add_costs};

use super::graph::Origin;
use super::stacks::{ROOT, Stacks, has_cost};
use super::{Analysis, FrameId};

/// By caller and callee: the number of calls and their costs.
type Edges = BTreeMap<(FrameId, FrameId), (u64, Vec<u64>)>;

impl Analysis<'_> {
    pub(super) fn find_functions(&self) -> CallGraph {
        let is_whole = self.frames_that_calls_cover();
        let needs_stacks = self.view.needs_stacks()
            || !self.graph.scopes.is_empty()
            || is_whole.contains(&false)
            || !self.has_calls() && !self.loaded.profile.is_imported;
        if !needs_stacks {
            return self.call_graph();
        }
        let (mut functions, mut edges) = self.sum_stacks(self.stacks());
        // Calls are not kept by stack, so a filter leaves no way to count them.
        if self.has_calls() && !self.view.is_filtered() {
            self.read_inclusive_costs(&mut functions, &is_whole);
            self.read_calls(&mut functions, &mut edges, &is_whole);
        }
        for ((caller, callee), (calls, costs)) in edges {
            let edge = Edge { caller: caller.index(), callee: callee.index(), calls };
            add_costs(functions.edges.push(edge), &costs);
        }
        functions
    }

    /// By frame, whether the calls into it count its cost once and in full.
    fn frames_that_calls_cover(&self) -> Vec<bool> {
        let is_covered = |id| !(self.frames[id].is_several && self.has_true_stacks());
        let mut are_covered: Vec<bool> = self.frames.ids().map(is_covered).collect();
        // An OpenMP worker is on the stack of the thread that it works for, but in none of its calls.
        let contexts = &self.graph.contexts;
        let mut has_workers = vec![false; contexts.len()];
        for (at, context) in contexts.iter().enumerate().rev() {
            if let Origin::Call { caller, site } = context.origin {
                has_workers[at] |= site.is_none() && contexts[caller as usize].frame.is_some();
                has_workers[caller as usize] |= has_workers[at];
            }
            if let Some(frame) = context.frame.filter(|_| has_workers[at]) {
                are_covered[frame.index()] = false;
            }
        }
        are_covered
    }

    fn call_graph(&self) -> CallGraph {
        let groups: Vec<usize> = self.graph.functions.iter().map(|frame| frame.index()).collect();
        let profile = &self.loaded.profile;
        let graph = CallGraph::new(profile, &groups, self.frames.len());
        let projection = self.metrics.projection(&profile.columns);
        CallGraph {
            exclusive: projection.table(&graph.exclusive),
            inclusive: projection.table(&graph.inclusive),
            edges: projection.table(&graph.edges),
            ..graph
        }
    }

    fn sum_stacks(&self, stacks: &Stacks) -> (CallGraph, Edges) {
        let (count, width) = (self.frames.len(), self.metrics.width());
        let mut exclusive = Table::zeroed(count, width);
        let mut inclusive = exclusive.clone();
        for (&(node, _), costs) in stacks.samples.iter() {
            add_costs(exclusive.row_mut(stacks.nodes[node].frame.index()), costs);
        }
        let mut edges = Sums::new(width);
        let is_outermost = stacks.outermost(|node| node.frame);
        for (id, node) in stacks.nodes.iter().enumerate().skip(1) {
            let costs = if is_outermost[id] { stacks.inclusive.row(id) } else { &[] };
            add_costs(inclusive.row_mut(node.frame.index()), costs);
            if node.parent != ROOT && has_cost(stacks.inclusive.row(id)) {
                edges.add((stacks.nodes[node.parent].frame, node.frame), costs);
            }
        }
        let edges =
            edges.table().iter().map(|(&ends, costs)| (ends, (0, costs.to_vec()))).collect();
        let calls = vec![0; count];
        (
            CallGraph { exclusive, inclusive, calls, edges: Table::new(width), capped: Vec::new() },
            edges,
        )
    }

    fn read_inclusive_costs(&self, functions: &mut CallGraph, is_whole: &[bool]) {
        let called = self.call_graph();
        let is_read = |&id: &FrameId| is_whole[id.index()] && !self.view.folds(&self.frames, id);
        functions.capped.extend(called.capped.iter().filter(|&&at| is_read(&FrameId::at(at))));
        for id in self.frames.ids().filter(is_read) {
            // No call leads to a function's inlined copies.
            let least = match self.frames[id].is_inlined {
                true => functions.inclusive.row(id.index()),
                false => functions.exclusive.row(id.index()),
            };
            let costs = least.iter().zip(called.inclusive.row(id.index()));
            let costs: Vec<u64> = costs.map(|(least, called)| *least.max(called)).collect();
            functions.inclusive.row_mut(id.index()).copy_from_slice(&costs);
        }
    }

    /// The caller of a call is the innermost visible function at its site.
    fn read_calls(&self, functions: &mut CallGraph, edges: &mut Edges, is_whole: &[bool]) {
        let (graph, mut outermost) = (&self.graph, Sums::new(self.metrics.width()));
        let is_shown = |frame: FrameId| has_cost(functions.inclusive.row(frame.index()));
        for (call, ((), costs)) in graph.calls.keys().iter().zip(graph.outermost_calls.iter()) {
            let ends = [call.caller, call.callee].map(|at| graph.contexts[at as usize].frame);
            let ([Some(function), Some(callee)], Some(site)) = (ends, call.site) else { continue };
            let caller = graph.frame_at(call.caller as usize, site);
            let calls = &mut functions.calls[callee.index()];
            *calls = calls.saturating_add(call.count);
            if is_shown(caller) && is_shown(callee) {
                let (calls, _) = edges.entry((caller, callee)).or_default();
                *calls = calls.saturating_add(call.count);
            }
            if !self.view.is_mine_only
                && is_whole[callee.index()]
                && !self.frames[callee].is_inlined
            {
                outermost.add((caller, callee), if function == callee { &[] } else { costs });
            }
        }
        for (&(caller, callee), costs) in outermost.table().iter() {
            let costs = costs.iter().zip(functions.inclusive.row(callee.index()));
            let costs = costs.map(|(cost, whole)| *cost.min(whole)).collect();
            edges.entry((caller, callee)).and_modify(|edge| edge.1 = costs);
        }
    }
}
