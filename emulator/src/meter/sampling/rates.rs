//! From what blocks cost in the windows to what they did in the skips.
//!
//! Executions are counted exactly, so only the cost of each is estimated. A phase that runs other
//! code therefore adds no error, however few windows fall in it. A block's rate comes from its own
//! context, or else from all contexts, or else from all blocks that ran about as often. A rate is
//! trusted for only so many executions, or one unlucky miss would be multiplied without limit.

use emul_callgraph::ContextId;
use rustc_hash::FxHashMap;

use super::figures::Figures;
use super::margins::{Groups, Jackknife, reach};
use super::outcomes::{Outcome, StandIns, figures};
use crate::meter::Blocks;
use crate::{BlockId, Executions};

/// A block's class is the logarithm of its skipped executions to the base 16, up to this many.
const CLASSES: usize = 5;

/// What the windows have shown of a block.
#[derive(Clone, Default)]
struct Seen {
    executions: u64,
    /// Both are weighted by what their windows stand for.
    weight: f64,
    outcomes: Vec<(Outcome, f64)>,
}

impl Seen {
    fn add(
        &mut self,
        executions: u64,
        weight: f64,
        outcomes: impl Iterator<Item = (Outcome, f64)>,
    ) {
        (self.executions, self.weight) = (self.executions + executions, self.weight + weight);
        for (outcome, times) in outcomes {
            match self.outcomes.iter_mut().find(|it| it.0 == outcome) {
                Some(known) => known.1 += times,
                None => self.outcomes.push((outcome, times)),
            }
        }
    }

    /// How many executions its rates may be applied to.
    fn reach(&self) -> u64 {
        reach(self.executions as f64, self.weight)
    }
}

#[derive(Default)]
pub(super) struct Rates {
    by_context: FxHashMap<(ContextId, BlockId), Seen>,
    pub groups: Groups,
}

/// A block in all contexts.
#[derive(Default)]
struct Pooled {
    seen: Seen,
    skipped: u64,
    /// Those of the skipped executions that their own contexts have no rates for.
    unrated: u64,
    /// The outcomes of one execution, by the rates of its class.
    typical: Vec<(Outcome, f64)>,
}

impl Pooled {
    fn class(&self) -> usize {
        (self.skipped.max(1).ilog2() as usize / 4).min(CLASSES - 1)
    }
}

impl Rates {
    /// Adds what a block did in the present window.
    pub(super) fn add(&mut self, row: Executions, outcomes: &[(Outcome, f64)], weight: f64) {
        let weighted = outcomes.iter().map(|&(outcome, times)| (outcome, times * weight));
        let seen = self.by_context.entry((row.context, row.block)).or_default();
        seen.add(row.count, row.count as f64 * weight, weighted);
    }

    /// Gives whole numbers of outcomes for the `skipped` executions, and then how far their totals
    /// may be off by chance.
    pub(super) fn estimate(
        &self,
        skipped: &[Executions],
        (stand_ins, blocks): (&StandIns, &Blocks),
        mut give: impl FnMut(ContextId, Outcome, u64),
    ) -> Figures {
        let (pooled, mut random) =
            (self.pooled(skipped, stand_ins, blocks), fastrand::Rng::with_seed(0));
        for row in skipped {
            // One offset for all, so that no line gets more misses of LL than of D1.
            let offset = random.f64();
            let mut apply = |outcomes: &[(Outcome, f64)], per: f64, executions: u64| {
                for &(outcome, times) in outcomes.iter().filter(|_| executions > 0) {
                    let times = (times / per * executions as f64 + offset) as u64;
                    if times > 0 {
                        give(row.context, outcome, times);
                    }
                }
            };
            let (own, block) =
                (self.by_context.get(&(row.context, row.block)), &pooled[&row.block]);
            let rest = row.count.saturating_sub(own.map_or(0, Seen::reach));
            own.into_iter().for_each(|own| apply(&own.outcomes, own.weight, row.count - rest));
            let share = (block.seen.reach() as f64 / block.unrated.max(1) as f64).min(1.0);
            let by_block = (rest as f64 * share) as u64;
            apply(&block.seen.outcomes, block.seen.weight, by_block);
            apply(&block.typical, 1.0, rest - by_block);
        }
        let mut jackknife = Jackknife::new(&self.groups);
        for (&id, block) in &pooled {
            let rated = block.skipped.min(block.seen.reach());
            jackknife.add(id, [rated, block.skipped - rated], figures(&block.typical, blocks));
        }
        jackknife.margins()
    }

    fn pooled(
        &self,
        skipped: &[Executions],
        stand_ins: &StandIns,
        blocks: &Blocks,
    ) -> FxHashMap<BlockId, Pooled> {
        let mut pooled = FxHashMap::<BlockId, Pooled>::default();
        for row in skipped {
            let (own, block) = (
                self.by_context.get(&(row.context, row.block)),
                pooled.entry(row.block).or_default(),
            );
            block.skipped += row.count;
            block.unrated += row.count.saturating_sub(own.map_or(0, Seen::reach));
        }
        for (&(_, id), seen) in &self.by_context {
            let block = &mut pooled.entry(id).or_default().seen;
            block.add(seen.executions, seen.weight, seen.outcomes.iter().copied());
        }
        // What each class cost, and would have at a rate of one. The last is all of them.
        let mut classes = [[Figures::default(); 2]; CLASSES + 1];
        for (&id, block) in &mut pooled {
            block.typical = stand_ins.chances(id, blocks);
            let chances = figures(&block.typical, blocks) * block.seen.weight;
            for class in [block.class(), CLASSES] {
                classes[class][0] += figures(&block.seen.outcomes, blocks);
                classes[class][1] += chances;
            }
        }
        for block in pooled.values_mut() {
            let candidates = [classes[block.class()], classes[CLASSES]];
            block.typical.retain_mut(|(outcome, times)| {
                let (event, _) = outcome.cost(blocks);
                let class = candidates.iter().find(|[_, chances]| chances[event] > 0.0);
                *times *= class.map_or(0.0, |[cost, chances]| cost[event] / chances[event]);
                *times > 0.0
            });
        }
        pooled
    }
}
