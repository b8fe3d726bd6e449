//! Costs by function, and of the calls between functions.
//!
//! Only stacks know about inlining and the view. But stacks that fold recursion or are guessed can
//! misplace inclusive cost, which the profile's call lines have exactly, so those correct them
//! wherever both speak of the same thing.

use std::collections::BTreeMap;

use emul_profile::{CallGraph, Edge, Sums, Table, add_costs};
use rustc_hash::FxHashMap;

use super::stacks::{ROOT, Stacks, has_cost};
use super::{Analysis, FrameId};

/// By caller and callee: the number of calls and their costs.
type Edges = BTreeMap<(FrameId, FrameId), (u64, Vec<u64>)>;

/// A call's function, the innermost visible function at its site, and its callee.
type Ends = (FrameId, FrameId, FrameId);

impl Analysis<'_> {
    pub(super) fn find_functions(&self) -> CallGraph {
        let needs_stacks = self.view.needs_stacks()
            || !self.graph.scopes.is_empty()
            || self.frames.ids().any(|id| self.needs_its_stacks(id))
            // A Cachegrind profile names no objects, so its functions are not its companion's.
            || self.loaded.companion.is_some() && !self.has_calls();
        if needs_stacks { self.functions_in(self.stacks()) } else { self.recorded_functions() }
    }

    fn needs_its_stacks(&self, frame: FrameId) -> bool {
        self.frames[frame].is_several && self.has_true_stacks()
    }

    /// What the profile's own call lines say.
    fn recorded_functions(&self) -> CallGraph {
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

    fn functions_in(&self, stacks: &Stacks) -> CallGraph {
        let (mut functions, mut edges) = self.sum_stacks(stacks);
        // Calls are not kept by stack, so a filter leaves no way to count them.
        if self.has_calls() && !self.view.is_filtered() {
            let recorded = self.recorded_functions();
            self.correct_inclusive(&mut functions, &recorded);
            self.count_calls(&mut functions, &mut edges);
            if !self.view.is_mine_only {
                self.correct_edges(&mut edges, &recorded);
            }
        }
        for ((caller, callee), (calls, costs)) in edges {
            let edge = Edge { caller: caller.index(), callee: callee.index(), calls };
            add_costs(functions.edges.push(edge), &costs);
        }
        functions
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

    /// Each call that a function makes, with its count and its costs.
    fn calls(&self) -> impl Iterator<Item = (Ends, u64, &[u64])> {
        let graph = &self.graph;
        graph.calls.iter().filter_map(|(call, costs)| {
            let [caller, callee] =
                [call.caller, call.callee].map(|at| graph.contexts[at as usize].frame);
            Some((
                (caller?, graph.frame_at(call.caller as usize, call.site?), callee?),
                call.count,
                costs,
            ))
        })
    }

    /// Adds the edges that close a cycle too, which are in no stack.
    fn count_calls(&self, functions: &mut CallGraph, edges: &mut Edges) {
        let is_shown = |frame: FrameId| has_cost(functions.inclusive.row(frame.index()));
        for ((_, caller, callee), count, _) in self.calls() {
            functions.calls[callee.index()] = functions.calls[callee.index()].saturating_add(count);
            if is_shown(caller) && is_shown(callee) {
                let (calls, _) = edges.entry((caller, callee)).or_default();
                *calls = calls.saturating_add(count);
            }
        }
    }

    fn correct_inclusive(&self, functions: &mut CallGraph, recorded: &CallGraph) {
        let is_recorded_better =
            |&id: &FrameId| !self.view.folds(&self.frames, id) && !self.needs_its_stacks(id);
        functions
            .capped
            .extend(recorded.capped.iter().filter(|&&at| is_recorded_better(&FrameId::at(at))));
        for id in self.frames.ids().filter(is_recorded_better) {
            // The call lines know nothing of a function's inlined copies.
            let floor = if self.frames[id].is_inlined {
                &functions.inclusive
            } else {
                &functions.exclusive
            };
            let corrected = floor.row(id.index()).iter().zip(recorded.inclusive.row(id.index()));
            let corrected: Vec<u64> =
                corrected.map(|(floor, recorded)| *floor.max(recorded)).collect();
            functions.inclusive.row_mut(id.index()).copy_from_slice(&corrected);
        }
    }

    /// Shares each recorded edge between its caller and the functions inlined there that make it.
    fn correct_edges(&self, edges: &mut Edges, recorded: &CallGraph) {
        let width = self.metrics.width();
        let (mut parts, mut wholes) = (Sums::new(width), Sums::new(width));
        for (ends @ (caller, _, callee), _, costs) in self.calls() {
            if !self.frames[callee].is_inlined && !self.needs_its_stacks(callee) {
                parts.add(ends, costs);
                wholes.add((caller, callee), costs);
            }
        }
        let exact = recorded.edges.iter().map(|(edge, costs)| ((edge.caller, edge.callee), costs));
        let exact: FxHashMap<_, _> = exact.collect();
        let mut corrected = Sums::new(width);
        for (&(caller, visible, callee), part) in parts.table().iter() {
            let whole = wholes.get(&(caller, callee)).unwrap_or_default();
            let exact = exact.get(&(caller.index(), callee.index())).copied().unwrap_or_default();
            let shares = exact.iter().zip(part).zip(whole).map(|((&exact, &part), &whole)| {
                (u128::from(exact) * u128::from(part) / u128::from(whole.max(1))) as u64
            });
            corrected.add((visible, callee), &shares.collect::<Vec<_>>());
        }
        for (ends, corrected) in corrected.table().iter() {
            edges.entry(*ends).and_modify(|(_, costs)| *costs = corrected.to_vec());
        }
    }
}
