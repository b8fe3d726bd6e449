//! Guesses the stacks above a context that has none of its own.
//!
//! The context's cost is split between the calls into it in proportion to their inclusive costs,
//! for each event apart. Calls that close a cycle are left out, which folds recursion. That is exact
//! for the direct callers of a function outside any cycle; further up it assumes that what a call
//! costs does not depend on how its caller was reached.

use std::cmp::Reverse;

use emul_profile::{Table, add_costs};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;

use super::graph::{Graph, Origin};

/// One way into a context, and its share of each event.
pub(super) struct Entry {
    /// A row of the graph's calls; `None` where the context is also the start of a stack.
    pub(super) call: Option<usize>,
    pub(super) shares: Vec<f64>,
}

pub(super) struct Inference {
    /// Every context, after those that its entries or its origin lead from.
    pub(super) order: Vec<usize>,
    /// By context; empty for those that are not inferred.
    pub(super) entries: Vec<Vec<Entry>>,
    /// For each context and event, the share of the whole profile that is in or below it.
    weights: Vec<f64>,
    width: usize,
}

impl Inference {
    pub(super) fn new(graph: &Graph) -> Self {
        let (count, width) = (graph.contexts.len(), graph.width());
        let entries = graph.contexts.iter().map(|_| Vec::new()).collect();
        let mut inference =
            Inference { order: (0..count).collect(), entries, weights: Vec::new(), width };
        if graph.contexts.iter().any(|context| context.origin == Origin::Inferred) {
            let mut own = Table::zeroed(count, width);
            for context in 0..count {
                graph.for_each_cost(
                    context,
                    |_| (),
                    |_, costs| add_costs(own.row_mut(context), costs),
                );
            }
            inference.order = callers_first(graph);
            inference.find_entries(graph, &own);
            inference.weigh(graph, &own);
        }
        inference
    }

    /// Most contexts whose callers are not known only carry calls, and are on no stack with a cost.
    pub(super) fn is_needed(&self, graph: &Graph, context: usize) -> bool {
        graph.contexts[context].origin != Origin::Inferred
            || !self.weights.is_empty() && self.weights(context).iter().any(|&weight| weight > 0.0)
    }

    pub(super) fn weights(&self, context: usize) -> &[f64] {
        &self.weights[context * self.width..][..self.width]
    }

    fn find_entries(&mut self, graph: &Graph, own: &Table<()>) {
        let mut rank = vec![0; self.order.len()];
        self.order.iter().enumerate().for_each(|(at, &context)| rank[context] = at);
        let mut spent = own.clone();
        let mut received = Table::zeroed(own.len(), self.width);
        for (row, (call, costs)) in graph.calls.iter().enumerate() {
            let (caller, callee) = (call.caller as usize, call.callee as usize);
            add_costs(spent.row_mut(caller), costs);
            add_costs(received.row_mut(callee), costs);
            if graph.contexts[callee].origin == Origin::Inferred && rank[caller] < rank[callee] {
                let shares = costs.iter().map(|&cost| cost as f64).collect();
                self.entries[callee].push(Entry { call: Some(row), shares });
            }
        }
        for (context, entries) in self.entries.iter_mut().enumerate() {
            if graph.contexts[context].origin != Origin::Inferred {
                continue;
            }
            // What no call accounts for came from a thread's start or a signal, unless it is so
            // little that Valgrind's rounding to blocks explains it.
            let (spent, received) = (spent.row(context), received.row(context));
            if entries.is_empty() || spent[0].saturating_sub(received[0]) > received[0] / 100 + 100
            {
                let unexplained =
                    spent.iter().zip(received).map(|(a, b)| a.saturating_sub(*b) as f64);
                entries.push(Entry { call: None, shares: unexplained.collect() });
            }
            normalise(entries, |entry| &mut entry.shares);
        }
    }

    fn weigh(&mut self, graph: &Graph, own: &Table<()>) {
        let totals = own.totals();
        let shares = own.iter().flat_map(|(_, costs)| costs.iter().zip(&totals));
        self.weights = shares.map(|(&cost, &total)| cost as f64 / total.max(1) as f64).collect();
        let (width, whole) = (self.width, vec![1.0; self.width]);
        for &context in self.order.iter().rev() {
            let inferred = self.entries[context]
                .iter()
                .filter_map(|entry| Some((graph.calls.keys()[entry.call?].caller, &entry.shares)));
            let known = match graph.contexts[context].origin {
                Origin::Call { caller, .. } => Some((caller, &whole)),
                _ => None,
            };
            for (caller, shares) in inferred.chain(known) {
                for (column, share) in shares.iter().enumerate() {
                    self.weights[caller as usize * width + column] +=
                        share * self.weights[context * width + column];
                }
            }
        }
    }
}

/// Scales each column to add up to one. A column of zeros follows the first, or is split evenly.
pub(super) fn normalise<Item>(items: &mut [Item], shares: impl Fn(&mut Item) -> &mut Vec<f64>) {
    let (count, width) = (items.len(), items.first_mut().map_or(0, |item| shares(item).len()));
    for column in 0..width {
        let sum: f64 = items.iter_mut().map(|item| shares(item)[column]).sum();
        for shares in items.iter_mut().map(&shares) {
            shares[column] = match column {
                _ if sum > 0.0 => shares[column] / sum,
                0 => 1.0 / count as f64,
                _ => shares[0],
            };
        }
    }
}

/// A reverse postorder. Costly calls are followed first, so cheap ones are those that close cycles.
fn callers_first(graph: &Graph) -> Vec<usize> {
    let calls = graph.calls.iter();
    let calls =
        calls.filter(|(call, _)| graph.contexts[call.callee as usize].origin == Origin::Inferred);
    let mut edges: Vec<_> =
        calls.map(|(call, costs)| (call.caller, call.callee, costs[0])).collect();
    for (context, callee) in graph.contexts.iter().zip(0..) {
        if let Origin::Call { caller, .. } = context.origin {
            edges.push((caller, callee, u64::MAX));
        }
    }
    edges.sort_by_key(|&(_, _, cost)| Reverse(cost));

    let mut links: DiGraph<(), ()> = DiGraph::with_capacity(graph.contexts.len(), edges.len());
    let nodes: Vec<NodeIndex> = graph.contexts.iter().map(|_| links.add_node(())).collect();
    links.extend_with_edges(edges.iter().map(|&(caller, callee, _)| (caller, callee)));
    let is_uncalled =
        |node: &&NodeIndex| links.neighbors_directed(**node, petgraph::Incoming).next().is_none();
    let (mut search, mut order) = (DfsPostOrder::empty(&links), Vec::new());
    for &start in nodes.iter().filter(is_uncalled).chain(&nodes) {
        search.move_to(start);
        order.extend(std::iter::from_fn(|| search.next(&links)).map(NodeIndex::index));
    }
    order.reverse();
    order
}
