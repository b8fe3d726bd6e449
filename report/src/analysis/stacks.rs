//! Call stacks as a tree, with the costs at each. Nothing here recurses, as stacks can be deep.

use std::hash::Hash;

use emul_profile::{Sums, Table, add_costs};
use rustc_hash::FxHashMap;

use super::{FrameId, Frames, Line};

/// An index into [`Stacks::nodes`].
pub(crate) type NodeId = usize;

/// The node above every stack. It has no frame and no cost of its own.
pub(crate) const ROOT: NodeId = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    /// An earlier node.
    pub(crate) parent: NodeId,
    pub(crate) frame: FrameId,
    /// The line of the parent that makes the call.
    pub(crate) site: Line,
}

pub(crate) struct Builder {
    nodes: Vec<Node>,
    ids: FxHashMap<Node, NodeId>,
    samples: Sums<(NodeId, Line)>,
}

impl Builder {
    pub(crate) fn new(width: usize) -> Self {
        let root = Node { parent: ROOT, frame: FrameId::LIBRARY, site: Line::default() };
        Builder { nodes: vec![root], ids: FxHashMap::default(), samples: Sums::new(width) }
    }

    pub(crate) fn node(&self, id: NodeId) -> Node {
        self.nodes[id]
    }

    pub(crate) fn child(&mut self, parent: NodeId, frame: FrameId, site: Line) -> NodeId {
        let node = Node { parent, frame, site };
        *self.ids.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        })
    }

    pub(crate) fn add(&mut self, node: NodeId, line: Line, costs: &[u64]) {
        if has_cost(costs) {
            self.samples.add((node, line), costs);
        }
    }

    pub(crate) fn finish(self) -> Stacks {
        drop(self.ids);
        let (nodes, samples) = (self.nodes, self.samples.into_table());
        let mut inclusive = Table::zeroed(nodes.len(), samples.width());
        samples.iter().for_each(|(&(node, _), costs)| add_costs(inclusive.row_mut(node), costs));
        (1..nodes.len()).rev().for_each(|id| inclusive.add_to_earlier(nodes[id].parent, id));
        Stacks { nodes, samples, inclusive }
    }
}

#[derive(Debug)]
pub(crate) struct Stacks {
    pub(crate) nodes: Vec<Node>,
    /// Own costs. Lines are left unknown unless they were asked for.
    pub(crate) samples: Table<(NodeId, Line)>,
    /// By node.
    pub(crate) inclusive: Table<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Enter(NodeId),
    Leave(NodeId),
}

impl Stacks {
    /// Own costs by node.
    pub(crate) fn own(&self) -> Table<()> {
        let mut own = Table::zeroed(self.nodes.len(), self.samples.width());
        self.samples.iter().for_each(|(&(node, _), costs)| add_costs(own.row_mut(node), costs));
        own
    }

    /// Depth first through the nodes that `keep` and their parents pass, without the root.
    /// Siblings come in the order of `rank`.
    pub(crate) fn walk<Rank: Ord>(
        &self,
        keep: impl Fn(NodeId) -> bool,
        rank: impl Fn(NodeId) -> Rank,
    ) -> impl Iterator<Item = Step> {
        let mut by_parent: Vec<NodeId> = (1..self.nodes.len()).filter(|&id| keep(id)).collect();
        by_parent.sort_by_cached_key(|&id| (self.nodes[id].parent, rank(id)));
        let mut first_child = vec![by_parent.len(); self.nodes.len()];
        for (at, &id) in by_parent.iter().enumerate().rev() {
            first_child[self.nodes[id].parent] = at;
        }
        let mut open = vec![(ROOT, first_child[ROOT])];
        std::iter::from_fn(move || {
            let (node, next) = open.last_mut()?;
            let Some(&child) = by_parent.get(*next).filter(|&&id| self.nodes[id].parent == *node)
            else {
                return open.pop().filter(|_| !open.is_empty()).map(|(node, _)| Step::Leave(node));
            };
            *next += 1;
            open.push((child, first_child[child]));
            Some(Step::Enter(child))
        })
    }

    /// Depth first through every node that has a cost.
    pub(crate) fn walk_all(&self) -> impl Iterator<Item = Step> {
        self.walk(|id| has_cost(self.inclusive.row(id)), |_| ())
    }

    /// For each node, whether no node above it has its key. Such nodes never overlap, so their
    /// inclusive costs can be added up.
    pub(crate) fn outermost<Key: Eq + Hash>(&self, key: impl Fn(&Node) -> Key) -> Vec<bool> {
        let mut is_outermost = vec![false; self.nodes.len()];
        let mut open = rustc_hash::FxHashSet::default();
        for step in self.walk_all() {
            match step {
                Step::Enter(id) => is_outermost[id] = open.insert(key(&self.nodes[id])),
                Step::Leave(id) if is_outermost[id] => _ = open.remove(&key(&self.nodes[id])),
                Step::Leave(_) => {}
            }
        }
        is_outermost
    }

    /// Another tree with the same costs. `place` gives each node's new node from its parent's.
    pub(crate) fn regroup(
        &self,
        keeps_lines: bool,
        mut place: impl FnMut(&mut Builder, NodeId, NodeId) -> NodeId,
    ) -> Stacks {
        let mut builder = Builder::new(self.samples.width());
        let mut places = vec![ROOT; self.nodes.len()];
        for id in (1..self.nodes.len()).filter(|&id| has_cost(self.inclusive.row(id))) {
            places[id] = place(&mut builder, places[self.nodes[id].parent], id);
        }
        for (&(node, line), costs) in self.samples.iter() {
            builder.add(places[node], if keeps_lines { line } else { Line::default() }, costs);
        }
        builder.finish()
    }

    /// Joins the calls that one function makes to another from different lines.
    pub(crate) fn without_sites(&self) -> Stacks {
        self.regroup(false, |new, parent, id| {
            new.child(parent, self.nodes[id].frame, Line::default())
        })
    }

    /// Joins a recursive call with the frame that it repeats, unless that would take a function off
    /// its stack. A cycle is thus shown twice at most, and every function keeps its inclusive cost.
    pub(crate) fn without_recursion(&self, frames: &Frames, keeps_lines: bool) -> Stacks {
        let is_outermost = self.outermost(|node| node.frame);
        // By new node, whether its function is nowhere above it.
        let mut is_first = vec![true];
        self.regroup(keeps_lines, |new, parent, id| {
            let Node { frame, site, .. } = self.nodes[id];
            // Inlined helpers repeat along a stack without any recursion.
            let is_recursive = !is_outermost[id] && !frames[frame].is_inlined;
            let above = |&at: &NodeId| (!is_first[at]).then(|| new.node(at).parent);
            let mut ancestors = std::iter::successors(is_recursive.then_some(parent), above);
            let repeated = ancestors.find(|&at| new.node(at).frame == frame);
            let site = if keeps_lines { site } else { Line::default() };
            let place = repeated.unwrap_or_else(|| new.child(parent, frame, site));
            is_first.resize(is_first.len().max(place + 1), is_outermost[id]);
            place
        })
    }

    /// By node, how many frames its stack has.
    pub(crate) fn depths(&self) -> Vec<usize> {
        let mut depths = vec![0; self.nodes.len()];
        (1..depths.len()).for_each(|id| depths[id] = depths[self.nodes[id].parent] + 1);
        depths
    }

    /// Which nodes are among about the `count` that matter most to any event. Their parents are too.
    pub(crate) fn costliest(&self, count: usize) -> Vec<bool> {
        let totals = self.inclusive.row(ROOT);
        let shares: Vec<f64> =
            self.inclusive.iter().map(|(_, c)| largest_share(c, totals)).collect();
        let mut sorted = shares.clone();
        let floor = match count < sorted.len() {
            true => *sorted.select_nth_unstable_by(count, |a, b| b.total_cmp(a)).1,
            false => 0.0,
        };
        shares.into_iter().map(|share| share > floor).collect()
    }
}

pub(crate) fn has_cost(costs: &[u64]) -> bool {
    costs.iter().any(|&cost| cost > 0)
}

/// How much a row matters to the event that it matters most to.
pub(crate) fn largest_share(costs: &[u64], totals: &[u64]) -> f64 {
    let shares = costs.iter().zip(totals).map(|(&cost, &total)| cost as f64 / total.max(1) as f64);
    shares.fold(0.0, f64::max)
}
