//! Weights samples so that they agree with what is known exactly.
//!
//! Two kinds of total are exact: each shared context's own cost, and the inclusive cost of each
//! function and of each call into its outermost frame. The samples are *raked* (iterative
//! proportional fitting): those that a total covers are scaled to it, for one total after another,
//! and again until nothing is far off. Own costs come last, and so hold exactly. They also undo part
//! of each round, which makes progress slow, so a round starts with the last one's step (momentum).

use std::ops::Range;

use crate::weights::Weights;

const MOST_ROUNDS: usize = 30;
/// A total is left alone if it is this near, both as a share of the run and as a share of itself.
const NEAR_OF_RUN: f64 = 0.0002;
const NEAR_OF_ITSELF: f64 = 0.05;
/// No sample is scaled to nothing: it may be the only one that its context has.
const LEAST_FACTOR: f64 = 1e-4;

/// The samples, numbered so that those under any one path are consecutive.
pub(crate) struct Design {
    /// Each sample's shared context, numbered from 0.
    pub strata: Vec<u32>,
    /// The samples that each total covers, in order of total.
    pub covered: Vec<(u32, Range<u32>)>,
    /// The totals from this one on are those of functions.
    pub first_function: u32,
}

/// How hard raking tries.
#[derive(Clone, Copy)]
pub(crate) struct Effort {
    /// The many small totals take part only in these first rounds.
    early_rounds: usize,
    /// Further rounds are made until every function is within this share of the run.
    good_enough: f64,
}

impl Effort {
    /// For the event that samples are taken by.
    pub(crate) const FIRST: Self = Self { early_rounds: 2, good_enough: 0.001 };
    /// For the others, which start from the first one's weights.
    pub(crate) const LATER: Self = Self { early_rounds: 1, good_enough: 0.002 };
}

/// The exact totals of one event.
pub(crate) struct Targets {
    /// By stratum.
    pub own: Vec<f64>,
    /// By total, less what ran in contexts that are not shared.
    pub inclusive: Vec<f64>,
    pub run: f64,
}

impl Design {
    pub(crate) fn rake(&self, weights: &mut [f64], targets: &Targets, effort: Effort) {
        let mut totals: Vec<_> = self.covered.chunk_by(|a, b| a.0 == b.0).collect();
        let mut before = vec![0.0; weights.len() + 1];
        let (mut last, mut last_error) = (weights.to_vec(), f64::INFINITY);
        self.scale_strata(weights, &targets.own);
        for round in 0..MOST_ROUNDS {
            let mut sum = 0.0;
            for (before, weight) in before[1..].iter_mut().zip(&*weights) {
                sum += weight;
                *before = sum;
            }
            let (is_early, near) = (round < effort.early_rounds, targets.run * NEAR_OF_RUN);
            let (mut wrong, mut worst, mut squares) = (Vec::new(), 0.0_f64, 0.0);
            totals.retain(|&ranges| {
                let (total, target) = (ranges[0].0, targets.inclusive[ranges[0].0 as usize]);
                let sum = |(_, it): &(u32, Range<u32>)| {
                    before[it.end as usize] - before[it.start as usize]
                };
                let sum: f64 = ranges.iter().map(sum).sum();
                let (error, is_function) = ((sum - target).abs(), total >= self.first_function);
                if is_function {
                    (worst, squares) = (worst.max(error), squares + error * error);
                }
                let allowed = if is_early { near.min(target * NEAR_OF_ITSELF) } else { near };
                if error > allowed.max(0.5) {
                    wrong.push((ranges, target));
                }
                // Calls can ask for more than the samples allow, so functions have the last word.
                let is_heeded = is_function || round < MOST_ROUNDS / 2;
                is_heeded && (round + 1 < effort.early_rounds || sum.max(target) > near / 2.0)
            });
            if wrong.is_empty() || !is_early && worst <= targets.run * effort.good_enough {
                return;
            }
            scale(Weights::new(weights), &wrong);
            self.scale_strata(weights, &targets.own);
            let is_nearer = squares < std::mem::replace(&mut last_error, squares);
            if is_nearer && !is_early && round + 1 < MOST_ROUNDS {
                for (weight, last) in weights.iter_mut().zip(&mut last) {
                    *weight *= (*weight / std::mem::replace(last, *weight)).clamp(0.5, 2.0);
                }
                self.scale_strata(weights, &targets.own);
            } else {
                last.copy_from_slice(weights);
            }
        }
    }

    /// A stratum that has no cost keeps a trace of weight, in the proportions that it had.
    pub(crate) fn scale_strata(&self, weights: &mut [f64], own: &[f64]) {
        let mut factors = vec![0.0; own.len()];
        for (&stratum, weight) in self.strata.iter().zip(&*weights) {
            factors[stratum as usize] += weight;
        }
        for (factor, own) in factors.iter_mut().zip(own) {
            *factor = own.max(LEAST_FACTOR) / *factor;
        }
        for (&stratum, weight) in self.strata.iter().zip(weights) {
            *weight = (*weight * factors[stratum as usize]).max(1e-30);
        }
    }
}

/// The ranges of samples that a total holds, and its target.
type Total<'a> = (&'a [(u32, Range<u32>)], f64);

/// Brings the samples of each total to its target, in turn.
fn scale(mut weights: Weights<'_>, totals: &[Total<'_>]) {
    for &(ranges, target) in totals {
        let spans = ranges.iter().map(|(_, it)| it.start as usize..it.end as usize);
        let mut sum = 0.0;
        for span in spans.clone() {
            sum += weights.sum(span);
        }
        let factor = (target / sum).clamp(LEAST_FACTOR, 1.0 / LEAST_FACTOR);
        for span in spans {
            weights.scale(span, factor);
        }
    }
}
