//! Inclusive costs that count a recursion once.
//!
//! A file's call lines include nested calls repeatedly. But Callgrind names every frame of `f`
//! except the outermost `f'2`, and outermost frames do not overlap, so their costs add up to the
//! exact inclusive cost. Where a file lacks those marks (`--separate-recs=1`), direct recursion is
//! still exact, and mutual recursion is capped at the cost of the whole cycle.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::{Profile, Sums, Table, add_costs, split_context};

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
    /// `group_of` is indexed by [`FunctionId`](crate::FunctionId), with values below `groups`.
    pub fn new(profile: &Profile, group_of: &[usize], groups: usize) -> Self {
        let is_nested = |name| split_context(profile.names.bytes(name)).1;
        let is_nested: Vec<bool> = profile.functions().iter().map(|f| is_nested(f.name)).collect();
        let width = profile.costs.width();
        let mut exclusive = Table::zeroed(groups, width);
        let mut inclusive = exclusive.clone();
        for (site, costs) in profile.costs.iter() {
            let function = site.function.index();
            add_costs(exclusive.row_mut(group_of[function]), costs);
            if !is_nested[function] {
                add_costs(inclusive.row_mut(group_of[function]), costs);
            }
        }

        let mut calls = vec![0u64; groups];
        let (mut edge_costs, mut edge_calls) = (Sums::new(width), Vec::new());
        for (call, costs) in profile.calls.iter() {
            let (from, to) = (call.from.function.index(), call.to.function.index());
            let (caller, callee) = (group_of[from], group_of[to]);
            calls[callee] = calls[callee].saturating_add(call.count);
            let is_recursive = is_nested[to] || caller == callee;
            if !is_nested[from] && (caller != callee || is_nested[to]) {
                add_costs(inclusive.row_mut(caller), costs);
            }
            let row = edge_costs.add((caller, callee), if is_recursive { &[] } else { costs });
            edge_calls.resize(edge_costs.table().len(), 0u64);
            edge_calls[row] = edge_calls[row].saturating_add(call.count);
        }
        let mut edges = Table::new(width);
        for ((&(caller, callee), costs), calls) in edge_costs.table().iter().zip(edge_calls) {
            edges.push(Edge { caller, callee, calls }).copy_from_slice(costs);
        }

        let mut graph = CallGraph { exclusive, inclusive, calls, edges, capped: Vec::new() };
        graph.cap(profile, group_of);
        graph
    }

    /// No function costs more than its cycle does, whose calls to the outside never come back.
    fn cap(&mut self, profile: &Profile, group_of: &[usize]) {
        let (cycle_of, sizes) = self.cycles();
        let mut limits = Table::zeroed(sizes.len(), self.exclusive.width());
        for (group, ((), costs)) in self.exclusive.iter().enumerate() {
            add_costs(limits.row_mut(cycle_of[group]), costs);
        }
        for (call, costs) in profile.calls.iter() {
            let [from, to] =
                [call.from, call.to].map(|end| cycle_of[group_of[end.function.index()]]);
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
