//! How far the estimated totals may be off by chance.
//!
//! The windows are dealt into a few groups in turn, and the totals are worked out again without each
//! group (the delete-a-group jackknife). Their spread shows both how much the windows differ and how
//! much rests on a few of them. Executions that no window gives a rate for are a guess, which may be
//! off by its own size.

use rustc_hash::FxHashMap;

use super::figures::Figures;
use crate::BlockId;

const GROUPS: usize = 12;
/// Student's t for 95%, by degrees of freedom from 1.
const QUANTILES: [f64; GROUPS - 1] =
    [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20];

/// One execution in a window is trusted for this many times what it stands for.
const LEAST_TRUST: f64 = 4.0;

/// How many executions a rate may be applied to, if it comes from so many, which stand for `weight`.
pub(super) fn reach(executions: f64, weight: f64) -> u64 {
    (weight * LEAST_TRUST * executions.sqrt().sqrt()) as u64
}

/// A block's executions in a group, and weighted, those and their costs.
#[derive(Clone, Copy)]
struct Sums {
    group: u8,
    executions: f32,
    weight: f32,
    costs: [f32; Figures::CYCLES + 1],
}

#[derive(Default)]
pub(super) struct Groups {
    by_block: FxHashMap<BlockId, Vec<Sums>>,
    windows: usize,
    /// The greatest of their weights.
    pub heaviest: f64,
}

impl Groups {
    /// Adds what a block did in the present window.
    pub(super) fn add(&mut self, block: BlockId, (executions, weight): (u64, f64), costs: Figures) {
        let (all, group) = (self.by_block.entry(block).or_default(), (self.windows % GROUPS) as u8);
        let index = all.iter().position(|it| it.group == group).unwrap_or_else(|| {
            all.push(Sums { group, executions: 0.0, weight: 0.0, costs: [0.0; _] });
            all.len() - 1
        });
        all[index].executions += executions as f32;
        all[index].weight += (executions as f64 * weight) as f32;
        all[index]
            .costs
            .iter_mut()
            .zip((costs * weight).0)
            .for_each(|(sum, cost)| *sum += cost as f32);
    }

    pub(super) fn end_window(&mut self, weight: f64) {
        (self.windows, self.heaviest) = (self.windows + 1, self.heaviest.max(weight));
    }
}

pub(super) struct Jackknife<'a> {
    groups: &'a Groups,
    /// How the totals move without each group.
    changes: [Figures; GROUPS],
    rated: Figures,
    guessed: Figures,
}

impl<'a> Jackknife<'a> {
    pub(super) fn new(groups: &'a Groups) -> Self {
        let zero = Figures::default();
        Self { groups, changes: [zero; _], rated: zero, guessed: zero }
    }

    /// Adds a block's skipped executions that its rates are applied to, and those that get the
    /// `typical` cost.
    pub(super) fn add(&mut self, block: BlockId, [rated, guessed]: [u64; 2], typical: Figures) {
        self.guessed += typical * guessed as f64;
        let Some(all) = self.groups.by_block.get(&block) else { return };
        let total_without = |group: Option<u8>| {
            let (mut executions, mut weight, mut costs) = (0.0, 0.0, Figures::default());
            for sums in all.iter().filter(|it| Some(it.group) != group) {
                executions += f64::from(sums.executions);
                weight += f64::from(sums.weight);
                costs += Figures(sums.costs.map(f64::from));
            }
            let trusted = rated.min(reach(executions, weight));
            let mut total = costs * (trusted as f64 / weight.max(1.0));
            total += typical * (rated - trusted) as f64;
            total
        };
        let total = total_without(None);
        self.rated += total;
        for sums in all {
            let change = total_without(Some(sums.group)).zip(total, |without, with| without - with);
            self.changes[usize::from(sums.group)] += change;
        }
    }

    /// Half the width of each total's 95% interval.
    pub(super) fn margins(self) -> Figures {
        let changes = &self.changes[..self.groups.windows.min(GROUPS)];
        let count = changes.len() as f64;
        let by_chance = Figures(std::array::from_fn(|index| {
            // One window says nothing of how much they differ.
            let Some(quantile) = changes.len().checked_sub(2).map(|it| QUANTILES[it]) else {
                return self.rated.0[index];
            };
            let changes = || changes.iter().map(|it| it.0[index]);
            let mean = changes().sum::<f64>() / count;
            let squares: f64 = changes().map(|it| (it - mean) * (it - mean)).sum();
            quantile * (squares * (count - 1.0) / count).sqrt()
        }));
        by_chance.zip(self.guessed, |a, b| (a * a + b * b).sqrt())
    }
}

#[cfg(test)]
mod tests {
    use emul_cachesim::Event::D1mr;

    use super::*;

    #[test]
    fn the_interval_holds_the_true_total_about_nineteen_times_in_twenty() {
        let mut random = fastrand::Rng::with_seed(1);
        for windows in [3, 20, 200] {
            let holds = |_: &u32| {
                let (mut groups, mut sum) = (Groups::default(), 0.0);
                for _ in 0..windows {
                    let (mut costs, rate) = (Figures::default(), random.f64() + random.f64());
                    costs.add(D1mr, 100.0 * rate);
                    groups.add(BlockId(0), (100, 1e4), costs);
                    groups.end_window(1e4);
                    sum += rate;
                }
                let mut jackknife = Jackknife::new(&groups);
                jackknife.add(BlockId(0), [1_000_000, 0], Figures::default());
                (sum / f64::from(windows) - 1.0).abs() * 1e6 <= jackknife.margins()[D1mr]
            };
            let held = (0..1000).filter(holds).count();
            assert!((925..=975).contains(&held), "{held} with {windows} windows");
        }
    }
}
