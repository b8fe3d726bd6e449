//! Inclusive costs for what was estimated, and so never ran through a shadow stack.
//!
//! Each context's estimate is handed to its callers, and on to theirs, until it reaches a root. A
//! context with several callers splits it by the work that each had it do while events were skipped,
//! times what that caller's work cost when they were not. Nothing is lost on the way, so the calls into
//! a context still cost what it and its own calls do.

use crate::edges::EdgeId;
use crate::{CallGraph, ContextId, ShadowStack};

/// Costs go round a recursion this often at most, and then take the shortest ways out.
const ROUNDS: usize = 64;
/// A caller's own rate counts for half once it has had this much work done with events.
const TRUSTED_WORK: f64 = 4000.0;

/// By edge: how much of its first event is from skips.
#[derive(Default)]
pub struct SkippedWork(Vec<u64>);

/// A call that did work in a skip.
#[derive(Clone, Copy)]
struct Way {
    edge: EdgeId,
    caller: usize,
    callee: usize,
    work: u64,
}

impl CallGraph {
    /// The block counts must have been taken, and `stacks` must be all that there are. Their totals
    /// start again from zero, so one that a skip never adds to need not be applied during it.
    pub fn begin_skip(&mut self, stacks: &mut [&mut ShadowStack], work: &mut SkippedWork) {
        self.mark_skip(stacks, work, u64::wrapping_sub);
    }

    /// As [`Self::begin_skip`].
    pub fn end_skip(&mut self, stacks: &mut [&mut ShadowStack], work: &mut SkippedWork) {
        self.mark_skip(stacks, work, u64::wrapping_add);
    }

    fn mark_skip(
        &mut self,
        stacks: &mut [&mut ShadowStack],
        SkippedWork(work): &mut SkippedWork,
        with: fn(u64, u64) -> u64,
    ) {
        stacks.iter_mut().for_each(|stack| self.settle(stack));
        work.resize(self.edges.all().count(), 0);
        for (work, edge) in work.iter_mut().zip(self.edges.all()) {
            *work = with(*work, self.edges.inclusive(edge)[0]);
        }
    }

    /// Adds to the inclusive costs what each context itself is estimated to have had of an event.
    /// Unless it goes `by_rate`, all callers' work is taken to cost the same.
    pub fn add_estimates(
        &mut self,
        stacks: &mut [&mut ShadowStack],
        work: &SkippedWork,
        (event, by_rate): (usize, bool),
        own: impl IntoIterator<Item = (ContextId, u64)>,
    ) {
        stacks.iter_mut().for_each(|stack| self.settle(stack));
        let mut pending = vec![0; self.contexts.all.len()];
        own.into_iter().for_each(|(context, amount)| pending[context.0 as usize] += amount);
        let mut ways = self.ways(work);
        let ranks = callees_first(&mut ways, pending.len());
        ways.sort_by_key(|way| ranks[way.callee]);
        let groups = ways.chunk_by(|a, b| a.callee == b.callee);
        let weights = |ways: &[Way]| match by_rate {
            true => self.weights(ways, event),
            false => ways.iter().map(|way| way.work as f64).collect(),
        };
        let groups = Vec::from_iter(groups.map(|group| (group, weights(group))));
        let mut random = fastrand::Rng::with_seed(0);
        for round in 0..=ROUNDS {
            for (group, weights) in &groups {
                let callee = group[0].callee;
                let amount = std::mem::take(&mut pending[callee]);
                if amount == 0 {
                    continue;
                }
                let is_open = |way: &Way| match round {
                    ROUNDS => ranks[way.caller] > ranks[callee],
                    _ => way.caller != callee,
                };
                let all = || group.iter().zip(weights);
                let whole: f64 = all().filter(|it| is_open(it.0)).map(|it| it.1).sum();
                let (offset, mut sum, mut given) = (random.f64(), 0.0, 0);
                for (way, weight) in all().filter(|_| whole > 0.0) {
                    let mut share = 0;
                    if is_open(way) {
                        sum += weight;
                        let so_far = (amount as f64 * (sum / whole) + offset) as u64;
                        share = if sum < whole { so_far.min(amount) } else { amount } - given;
                        given += share;
                        pending[way.caller] += share;
                    } else if way.caller == callee && round < ROUNDS {
                        // All the turns of a direct recursion at once.
                        share = (amount as f64 * weight / whole + offset) as u64;
                    }
                    let cost = &mut self.edges.costs(way.edge)[event];
                    *cost = cost.wrapping_add(share);
                }
            }
        }
    }

    fn ways(&self, SkippedWork(work): &SkippedWork) -> Vec<Way> {
        let worked = self.edges.all().zip(work).filter(|it| *it.1 > 0);
        let ends =
            |edge| [self.edges.key(edge).caller, self.edges.callee(edge)].map(|it| it.0 as usize);
        let ways = worked.map(|(edge, &work)| (edge, work, ends(edge)));
        ways.map(|(edge, work, [caller, callee])| Way { edge, caller, callee, work }).collect()
    }

    /// Of the ways into one context. None is zero.
    fn weights(&self, ways: &[Way], event: usize) -> Vec<f64> {
        let seen = |way: &Way| {
            let costs = self.edges.inclusive(way.edge);
            (costs[event] as f64, costs[0].saturating_sub(way.work) as f64)
        };
        let (cost, work) = ways.iter().map(seen).fold((1.0, 1.0), |a, b| (a.0 + b.0, a.1 + b.1));
        let weight = |way: &Way| {
            let (own_cost, own_work) = seen(way);
            way.work as f64 * (own_cost + TRUSTED_WORK * cost / work) / (own_work + TRUSTED_WORK)
        };
        ways.iter().map(weight).collect()
    }
}

/// Numbers the contexts so that each comes before its callers, except for those that close a circle.
/// The search takes the busiest calls first, so that those are not among the exceptions.
fn callees_first(ways: &mut [Way], contexts: usize) -> Vec<usize> {
    ways.sort_by_key(|way| (way.caller, std::cmp::Reverse(way.work)));
    let ways = &*ways;
    let from = |context: usize| {
        let start = ways.partition_point(|way| way.caller < context);
        (context, ways[start..].iter().take_while(move |way| way.caller == context))
    };
    let mut is_called = vec![false; contexts];
    ways.iter().for_each(|way| is_called[way.callee] = true);
    let (mut ranks, mut is_seen, mut next) = (vec![0; contexts], vec![false; contexts], 0);
    let mut open = Vec::from_iter((0..contexts).filter(|&it| !is_called[it]).map(from));
    while let Some((context, calls)) = open.last_mut() {
        match calls.find(|way| !std::mem::replace(&mut is_seen[way.callee], true)) {
            Some(way) => open.push(from(way.callee)),
            None => {
                next += 1;
                ranks[*context] = next;
                open.pop();
            }
        }
    }
    ranks
}
