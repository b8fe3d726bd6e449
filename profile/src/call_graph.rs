//! Inclusive costs that count a recursion once.
//!
//! The costs of calls include nested calls repeatedly. But a function's outermost frames do not
//! overlap, so their costs add up to its exact inclusive cost. Where recursion is not marked
//! (`--separate-recs=1`), direct recursion is still exact, and mutual recursion is capped at the
//! cost of the whole cycle.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::model::ContextId;
use crate::{Format, Profile, Sums, Table, add_costs};

/// Costs of groups of functions. The tables and `calls` are indexed by group.
#[derive(Clone, Debug)]
pub struct CallGraph {
    pub exclusive: Table<()>,
    pub inclusive: Table<()>,
    pub calls: Vec<u64>,
    /// With the cost of the callee's outermost frames only, so that a function's callers share its
    /// inclusive cost between them.
    pub edges: Table<Edge>,
    /// The groups whose inclusive cost is only an upper bound.
    pub capped: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub caller: usize,
    pub callee: usize,
    pub calls: u64,
}

impl CallGraph {
    /// `group_of` is indexed by [`FunctionId`](crate::model::FunctionId), with values below
    /// `groups`. Costs are by the profile's columns.
    pub fn new(profile: &Profile, group_of: &[usize], groups: usize) -> Self {
        let width = profile.width();
        let is_nested = |context: ContextId| profile.contexts[context.index()].recursion > 1;
        let own = profile.sum_own_costs(2 * groups, |context, code| {
            let group = group_of[profile.charged_function(context, code).index()];
            2 * group + usize::from(is_nested(context))
        });
        let mut exclusive = Table::zeroed(groups, width);
        let mut inclusive = exclusive.clone();
        for (row, ((), costs)) in own.iter().enumerate() {
            add_costs(exclusive.row_mut(row / 2), costs);
            if profile.is_imported && row % 2 == 0 {
                add_costs(inclusive.row_mut(row / 2), costs);
            }
        }

        let mut calls = vec![0u64; groups];
        let (mut edge_costs, mut edge_calls) = (Sums::new(width), Vec::new());
        let mut all_costs = Sums::new(width);
        let group = |at: ContextId| Some(group_of[profile.contexts[at.index()].function?.index()]);
        for (call, costs) in profile.calls.iter().filter(|_| profile.format == Format::Callgrind) {
            let (caller, Some(callee)) = (group(call.caller), group(call.callee)) else { continue };
            let is_recursive = call.is_nested || caller == Some(callee);
            // A run records the call of every frame. A file has none for a thread's first, so there
            // a frame's cost is taken as its own and that of its calls.
            let frame = match profile.is_imported {
                false => Some(callee).filter(|_| !is_recursive),
                true if is_nested(call.caller) => None,
                true => caller.filter(|&caller| caller != callee || call.is_nested),
            };
            frame.into_iter().for_each(|group| add_costs(inclusive.row_mut(group), costs));
            let Some(caller) = caller else { continue };
            calls[callee] = calls[callee].saturating_add(call.count);
            all_costs.add((caller, callee), costs);
            let row = edge_costs.add((caller, callee), if is_recursive { &[] } else { costs });
            edge_calls.resize(edge_costs.table().len(), 0u64);
            edge_calls[row] = edge_calls[row].saturating_add(call.count);
        }
        let mut edges = Table::new(width);
        for ((&(caller, callee), costs), calls) in edge_costs.table().iter().zip(edge_calls) {
            edges.push(Edge { caller, callee, calls }).copy_from_slice(costs);
        }

        let mut graph = CallGraph { exclusive, inclusive, calls, edges, capped: Vec::new() };
        graph.cap(all_costs.table());
        graph
    }

    /// No function costs more than its cycle does, whose calls to the outside never come back.
    fn cap(&mut self, calls: &Table<(usize, usize)>) {
        let (cycle_of, sizes) = self.cycles();
        let mut limits = Table::zeroed(sizes.len(), self.exclusive.width());
        for (group, ((), costs)) in self.exclusive.iter().enumerate() {
            add_costs(limits.row_mut(cycle_of[group]), costs);
        }
        for (&(caller, callee), costs) in calls.iter() {
            let (from, to) = (cycle_of[caller], cycle_of[callee]);
            if from != to {
                add_costs(limits.row_mut(from), costs);
            }
        }
        let totals = self.exclusive.totals();
        for (group, &cycle) in cycle_of.iter().enumerate() {
            let mut is_capped = false;
            let bounds = self.exclusive.row(group).iter().zip(limits.row(cycle)).zip(&totals);
            for (cost, ((&own, &limit), &total)) in
                self.inclusive.row_mut(group).iter_mut().zip(bounds)
            {
                // Valgrind's own sums are off by a block or two, which is not worth a warning.
                is_capped |= sizes[cycle] > 1 && cost.saturating_sub(limit) > total / 1000;
                *cost = (*cost).min(limit).min(total).max(own);
            }
            self.capped.extend(is_capped.then_some(group));
        }
        for row in 0..self.edges.len() {
            let limits = self.inclusive.row(self.edges.keys()[row].callee);
            let costs = self.edges.row_mut(row).iter_mut();
            costs.zip(limits).for_each(|(cost, &limit)| *cost = limit.min(*cost));
        }
    }

    /// Each group's strongly connected component, and the size of each component.
    fn cycles(&self) -> (Vec<usize>, Vec<usize>) {
        let mut graph: DiGraph<(), ()> = DiGraph::with_capacity(self.calls.len(), self.edges.len());
        let nodes: Vec<NodeIndex> = self.calls.iter().map(|_| graph.add_node(())).collect();
        graph.extend_with_edges(
            self.edges.keys().iter().map(|e| (nodes[e.caller], nodes[e.callee])),
        );
        let components = kosaraju_scc(&graph);
        let mut cycle_of = vec![0; nodes.len()];
        for (cycle, members) in components.iter().enumerate() {
            members.iter().for_each(|member| cycle_of[member.index()] = cycle);
        }
        (cycle_of, components.iter().map(Vec::len).collect())
    }
}
