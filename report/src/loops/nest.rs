//! Finds the loops in a flow of control, and which lies inside which.
//!
//! A loop is a set of pieces that all lead to each other. Its header is the one by which it is
//! entered most. The loops inside it are those that remain without the edges into the header.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::flow::{Edge, Flow};

/// Loops deeper than this count as part of the one around them.
const DEEPEST: usize = 16;

pub(super) struct Cycle {
    pub header: usize,
    /// An earlier one.
    pub outer: Option<usize>,
    /// With those of inner loops, in order.
    pub pieces: Vec<usize>,
    /// How often it was entered from outside.
    pub entries: u64,
}

impl Cycle {
    pub(super) fn holds(&self, piece: usize) -> bool {
        self.pieces.binary_search(&piece).is_ok()
    }

    fn new(flow: &Flow, pieces: Vec<usize>, outer: Option<usize>) -> Self {
        let mut cycle = Self { header: pieces[0], outer, pieces, entries: 0 };
        let entered = |piece: usize| {
            let edges = flow.pieces[piece].entries.iter().map(|&it| flow.edges[it]);
            let inside = edges.filter(|it| cycle.holds(it.from)).map(|it| it.taken);
            flow.pieces[piece].executions.saturating_sub(inside.sum())
        };
        let has_way_in = |&piece: &usize| {
            flow.pieces[piece].entries.iter().any(|&it| !cycle.holds(flow.edges[it].from))
        };
        // Without an edge from outside, a call or an unseen jump leads in.
        let mut doors = Vec::from_iter(cycle.pieces.iter().copied().filter(has_way_in));
        if doors.is_empty() {
            doors.clone_from(&cycle.pieces);
        }
        let header = doors.iter().rev().copied().max_by_key(|&it| entered(it));
        let entries = doors.iter().map(|&it| entered(it)).fold(0, u64::saturating_add);
        (cycle.header, cycle.entries) = (header.unwrap_or(cycle.header), entries.max(1));
        cycle
    }
}

/// A loop comes after the one around it.
pub(super) fn cycles(flow: &Flow) -> Vec<Cycle> {
    let all = Vec::from_iter(0..flow.pieces.len());
    let mut cycles = Vec::from_iter(within(flow, &all, None).map(|it| Cycle::new(flow, it, None)));
    let mut level = 0..cycles.len();
    for _ in 1..DEEPEST {
        for outer in level.clone() {
            let inner = within(flow, &cycles[outer].pieces, Some(cycles[outer].header));
            cycles.extend(inner.map(|it| Cycle::new(flow, it, Some(outer))));
        }
        level = level.end..cycles.len();
    }
    cycles
}

fn within(
    flow: &Flow,
    pieces: &[usize],
    header: Option<usize>,
) -> impl Iterator<Item = Vec<usize>> + use<> {
    let mut graph = DiGraph::<usize, ()>::new();
    pieces.iter().for_each(|&piece| _ = graph.add_node(piece));
    for (node, &piece) in pieces.iter().enumerate() {
        let edges = flow.pieces[piece].exits.iter().map(|&it| flow.edges[it]);
        for Edge { to, .. } in edges.filter(|it| Some(it.to) != header && it.taken > 0) {
            if let Ok(to) = pieces.binary_search(&to) {
                graph.add_edge(NodeIndex::new(node), NodeIndex::new(to), ());
            }
        }
    }
    kosaraju_scc(&graph).into_iter().filter_map(move |nodes| {
        let mut pieces = Vec::from_iter(nodes.iter().map(|&it| graph[it]));
        pieces.sort_unstable();
        (nodes.len() > 1 || graph.contains_edge(nodes[0], nodes[0])).then_some(pieces)
    })
}
