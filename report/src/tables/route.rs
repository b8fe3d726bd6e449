//! How a function is mostly reached, for a report's closing sentence.

use emul_profile::Sums;

use crate::analysis::stacks::{ROOT, Stacks};
use crate::analysis::{Analysis, FrameId};

/// How many callers are named.
const SHOWN: usize = 7;

/// The innermost callers on the route where `function` has most of its own cost, outermost first,
/// and its own cost on all the stacks that have those in that order. They are the user's functions
/// if any call it, since a library may take many ways between two of them.
pub(super) fn costliest(analysis: &Analysis, function: FrameId) -> Option<(Vec<FrameId>, u64)> {
    let (stacks, frames) = (analysis.stacks(), &analysis.frames);
    // How the runtime reaches the user's `main` is of no interest.
    let any_callers = || costliest_among(stacks, function, |_| !frames[function].is_mine);
    let callers =
        costliest_among(stacks, function, |frame| frames[frame].is_mine).or_else(any_callers)?;
    // By node, how many of the callers are on its stack.
    let mut met = vec![0; stacks.nodes.len()];
    for (id, node) in stacks.nodes.iter().enumerate().skip(1) {
        met[id] =
            met[node.parent] + usize::from(callers.get(met[node.parent]) == Some(&node.frame));
    }
    let costs = own_costs(stacks, function).filter(|&(node, _)| met[node] == callers.len());
    let cost = costs.fold(0, |sum, (_, cost)| cost.saturating_add(sum));
    Some((callers, cost))
}

fn own_costs(stacks: &Stacks, function: FrameId) -> impl Iterator<Item = (usize, u64)> {
    let samples = stacks.samples.iter().map(|(&(node, _), costs)| (node, costs[0]));
    samples.filter(move |&(node, _)| stacks.nodes[node].frame == function)
}

/// A route is the outermost frame of each function that `is_named`.
fn costliest_among(
    stacks: &Stacks,
    function: FrameId,
    is_named: impl Fn(FrameId) -> bool,
) -> Option<Vec<FrameId>> {
    let is_outermost = stacks.outermost(|node| node.frame);
    // Each by the route that it extends and its last frame. The first is empty.
    let mut routes = Sums::new(1);
    let mut route_of = vec![routes.add((usize::MAX, function), &[])];
    for (id, node) in stacks.nodes.iter().enumerate().skip(1) {
        let above = route_of[node.parent];
        let extends = is_outermost[id] && node.frame != function && is_named(node.frame);
        route_of.push(if extends { routes.add((above, node.frame), &[]) } else { above });
    }
    for (node, cost) in own_costs(stacks, function) {
        routes.add(routes.table().keys()[route_of[node]], &[cost]);
    }
    let routes = routes.table();
    let best = (0..routes.len()).rev().max_by_key(|&route| routes.row(route)[0])?;
    let outwards =
        std::iter::successors(Some(best), |&route| routes.keys().get(route).map(|it| it.0));
    let callers = outwards.take_while(|&route| route != route_of[ROOT]).take(SHOWN);
    let mut callers: Vec<_> = callers.map(|route| routes.keys()[route].1).collect();
    callers.reverse();
    Some(callers).filter(|callers| !callers.is_empty())
}
