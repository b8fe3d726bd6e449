//! Which blocks of a shared context each sample gets, so that it has the right cycles as well as
//! the right instructions.
//!
//! Blocks are put in classes by their cycles per instruction. A sample starts with the classes of
//! the blocks near its address. Its mix is then tilted towards its own cycles per instruction, in
//! turn with being scaled back to each sample's and each class's instructions.

use crate::Lot;

const TILTED_ROUNDS: usize = 8;
/// Instructions have the last word.
const PLAIN_ROUNDS: usize = 4;
/// What a sample starts with of the classes that are not near it, so that a tilt can reach them.
const FAR_SHARE: f64 = 0.01;
/// The most that one tilt changes a class by, as a factor.
const STEEPEST: f64 = 4.0;

pub(crate) struct Mixes {
    /// Those that occur, in order, each with its two costs.
    classes: Vec<(u32, [f64; 2])>,
    /// By sample and then by class.
    amounts: Vec<f64>,
}

/// Lots are in one class if the ratios of their costs are within a factor of two.
pub(crate) fn class(lot: Lot) -> u32 {
    (lot.each[1] * 16 / lot.each[0].max(1)).max(1).ilog2()
}

impl Mixes {
    /// `wanted` has each sample's weights in the two events. Both lists are in order of address.
    pub(crate) fn new(lots: &[Lot], mut wanted: Vec<[f64; 2]>) -> Self {
        let mut classes: Vec<_> = lots.iter().map(|&lot| (class(lot), lot.costs())).collect();
        classes.sort_by_key(|it| it.0);
        classes.dedup_by(|next, kept| {
            if next.0 == kept.0 {
                kept.1 = [kept.1[0] + next.1[0], kept.1[1] + next.1[1]];
            }
            next.0 == kept.0
        });
        let totals = [0, 1].map(|event| classes.iter().map(|it| it.1[event]).sum::<f64>());
        let scales =
            [0, 1].map(|event| totals[event] / wanted.iter().map(|it| it[event]).sum::<f64>());
        wanted.iter_mut().for_each(|it| *it = [it[0] * scales[0], it[1] * scales[1]]);

        let far =
            |wanted: f64| classes.iter().map(move |it| FAR_SHARE * wanted * it.1[0] / totals[0]);
        let amounts = wanted.iter().flat_map(|it| far(it[0])).collect();
        let mut mixes = Self { classes, amounts };
        mixes.add_near(lots, &wanted);
        let ratios: Vec<f64> = mixes.classes.iter().map(|it| it.1[1] / it.1[0]).collect();
        for round in 0..if ratios.len() > 1 { TILTED_ROUNDS + PLAIN_ROUNDS } else { 0 } {
            for (mix, wanted) in mixes.amounts.chunks_mut(ratios.len()).zip(&wanted) {
                if round < TILTED_ROUNDS {
                    tilt(mix, &ratios, wanted[1] / wanted[0]);
                }
                scale(mix, 1, wanted[0]);
            }
            for (index, class) in mixes.classes.iter().enumerate() {
                scale(&mut mixes.amounts[index..], ratios.len(), class.1[0]);
            }
        }
        mixes
    }

    /// Each class, with every sample's weight in it.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, impl Iterator<Item = f64> + Clone)> {
        let weights =
            |index: usize| self.amounts[index..].iter().step_by(self.classes.len()).copied();
        self.classes.iter().enumerate().map(move |(index, class)| (class.0, weights(index)))
    }

    fn add_near(&mut self, lots: &[Lot], wanted: &[[f64; 2]]) {
        let (mut sample, mut room) = (0, wanted[0][0]);
        for &lot in lots {
            let (index, mut left) =
                (self.classes.partition_point(|it| it.0 < class(lot)), lot.costs()[0]);
            while left > room && sample + 1 < wanted.len() {
                self.amounts[sample * self.classes.len() + index] += room.max(0.0);
                (sample, left, room) = (sample + 1, left - room, wanted[sample + 1][0]);
            }
            self.amounts[sample * self.classes.len() + index] += left;
            room -= left;
        }
    }
}

/// Moves the mean of `ratios`, weighted by `mix`, towards `wanted`.
fn tilt(mix: &mut [f64], ratios: &[f64], wanted: f64) {
    let total: f64 = mix.iter().sum();
    let mean_of = |value: &dyn Fn(f64) -> f64| {
        mix.iter().zip(ratios).map(|(it, &ratio)| it * value(ratio)).sum::<f64>() / total
    };
    let mean = mean_of(&|ratio| ratio);
    let slope = (wanted - mean) / mean_of(&|ratio| (ratio - mean) * (ratio - mean));
    if slope.is_finite() {
        for (amount, ratio) in mix.iter_mut().zip(ratios) {
            *amount *= (1.0 + slope * (ratio - mean)).clamp(1.0 / STEEPEST, STEEPEST);
        }
    }
}

/// Makes every `step`th amount add up to `total`.
fn scale(amounts: &mut [f64], step: usize, total: f64) {
    let factor = total / amounts.iter().step_by(step).sum::<f64>();
    amounts.iter_mut().step_by(step).for_each(|amount| *amount *= factor);
}
