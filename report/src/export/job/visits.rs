//! How often each stack was entered.
//!
//! A run counts the calls between two functions exactly, but not by stack. Where a caller stands on
//! several stacks, its calls are shared among them in proportion to what they cost there.

use emul_profile::CallGraph;
use rustc_hash::FxHashMap;

use crate::analysis::stacks::{NodeId, ROOT, Stacks};

pub(super) fn by_node(stacks: &Stacks, graph: &CallGraph) -> Vec<u64> {
    let mut of_edge: FxHashMap<(usize, usize), Vec<NodeId>> = FxHashMap::default();
    let mut of_function: FxHashMap<usize, Vec<NodeId>> = FxHashMap::default();
    for (id, node) in stacks.nodes.iter().enumerate().skip(1) {
        let (caller, callee) = (stacks.nodes[node.parent].frame.index(), node.frame.index());
        of_function.entry(callee).or_default().push(id);
        if node.parent != ROOT {
            of_edge.entry((caller, callee)).or_default().push(id);
        }
    }
    let mut visits = vec![0; stacks.nodes.len()];
    let mut share = |calls: u64, nodes: &[NodeId]| {
        let weight = |id: NodeId| u128::from(stacks.inclusive.row(id)[0].max(1));
        let whole: u128 = nodes.iter().map(|&id| weight(id)).sum();
        let (mut passed, mut dealt) = (0, 0);
        for &id in nodes {
            passed += weight(id);
            let due = (u128::from(calls).saturating_mul(passed) / whole) as u64;
            visits[id] = due.saturating_sub(dealt).saturating_add(visits[id]);
            dealt = due;
        }
    };
    let mut unplaced = graph.calls.clone();
    for edge in graph.edges.keys() {
        if let Some(nodes) = of_edge.get(&(edge.caller, edge.callee)) {
            share(edge.calls, nodes);
            unplaced[edge.callee] = unplaced[edge.callee].saturating_sub(edge.calls);
        }
    }
    // These are mostly recursive calls, which the tree joins with the frames that they repeat.
    of_function.iter().for_each(|(&function, nodes)| share(unplaced[function], nodes));
    visits
}
