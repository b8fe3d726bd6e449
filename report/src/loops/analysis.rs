//! The loops of a profile, each with its figures and its limit. There is no text here.

use std::cmp::Reverse;

use emul_cachesim::{Cause, Stride};

use super::costs::{self, Costs};
use super::flow::Flow;
use super::sources::{self, Place, SourceLoop};
use crate::analysis::{Analysis, FrameId};

/// A cause that hides execution is the limit once it adds this share to it.
const HIDING_SHARE: f64 = 0.25;
/// A loop works on vectors if this share of its instructions is in blocks that do.
const VECTOR_SHARE: f64 = 0.5;
/// Fewer samples say nothing of a stride.
const LEAST_SAMPLES: f64 = 8.0;

/// Its costs are those of its own code and of what that calls, without other loops there.
#[derive(Clone, Debug)]
pub(crate) struct Loop {
    pub place: Place,
    /// Of the machine code, so one may do the work of several in the source.
    pub iterations: u64,
    pub entries: u64,
    pub has_inner_loops: bool,
    pub cycles: u64,
    pub limit: Cause,
    /// The costliest first. They add up to `cycles`, but for rounding.
    pub causes: Vec<(Cause, u64)>,
    /// The functions that it calls and their part of `cycles`, the costliest first.
    pub calls: Vec<(FrameId, u64)>,
    /// `None` for scalar code.
    pub vector_bits: Option<u16>,
    pub stride: Stride,
    pub instructions: u64,
    /// `None` unless they were counted.
    pub flops: Option<u64>,
    /// Loaded and stored.
    pub bytes: u64,
    pub first_level_misses: u64,
    pub last_level_misses: u64,
}

impl Loop {
    /// The costliest first.
    pub(crate) fn all(analysis: &Analysis) -> Vec<Self> {
        let profile = &analysis.loaded.profile;
        if profile.measurements.code_shapes.is_empty() {
            return Vec::new();
        }
        let flow = Flow::of(profile);
        let (loops, loop_of) = sources::loops(analysis, &flow);
        let costs = costs::of_loops(profile, &flow, &loop_of, loops.len());
        let loops = loops.into_iter().zip(&costs).map(|(it, costs)| Self::new(analysis, it, costs));
        let mut loops = Vec::from_iter(loops.filter(|it| it.cycles > 0));
        loops.sort_by_key(|it| Reverse(it.cycles));
        loops
    }

    fn new(analysis: &Analysis, source: SourceLoop, costs: &Costs) -> Self {
        let SourceLoop { place, iterations, entries, has_inner_loops } = source;
        let callees = costs.calls.iter().map(|(it, &cycles)| (analysis.frame_of(*it), cycles));
        Self {
            place,
            iterations,
            entries,
            has_inner_loops,
            cycles: costs.cycles.iter().sum::<f64>().round() as u64,
            limit: limit(costs),
            causes: ranked(Cause::ALL.iter().copied().zip(costs.cycles)),
            calls: ranked(callees),
            vector_bits: vector_bits(costs),
            // An outer loop's accesses are mixed with the first of the inner ones.
            stride: if has_inner_loops { Stride::None } else { stride(costs) },
            instructions: costs.instructions as u64,
            flops: analysis.loaded.profile.columns.column("Flops").map(|_| costs.flops as u64),
            bytes: costs.bytes as u64,
            first_level_misses: costs.first_level_misses as u64,
            last_level_misses: costs.last_level_misses as u64,
        }
    }

    /// The part of its cycles that is in the functions that it calls.
    pub(crate) fn cycles_in_calls(&self) -> u64 {
        self.calls.iter().map(|call| call.1).fold(0, u64::saturating_add)
    }

    /// Iterations each time that it is entered.
    pub(crate) fn trips(&self) -> f64 {
        self.iterations as f64 / self.entries.max(1) as f64
    }

    pub(crate) fn cycles_per_iteration(&self) -> f64 {
        self.cycles as f64 / self.iterations.max(1) as f64
    }

    /// Its arithmetic intensity.
    pub(crate) fn flops_per_byte(&self) -> Option<f64> {
        self.flops
            .filter(|&flops| flops > 0 && self.bytes > 0)
            .map(|flops| flops as f64 / self.bytes as f64)
    }
}

fn ranked<Key: Ord + Copy>(parts: impl Iterator<Item = (Key, f64)>) -> Vec<(Key, u64)> {
    let parts = parts.map(|(key, amount)| (key, amount.round() as u64));
    let mut parts = Vec::from_iter(parts.filter(|part| part.1 > 0));
    parts.sort_unstable_by_key(|&(key, amount)| (Reverse(amount), key));
    parts
}

/// The costliest cause, counting the work that one hides as its own.
fn limit(costs: &Costs) -> Cause {
    let mut cycles = costs.cycles;
    let hiding = Cause::ALL.iter().filter(|it| it.hides_execution());
    let hiding = ranked(hiding.map(|&it| (it, cycles[it as usize])));
    let added: f64 = hiding.iter().map(|it| it.1 as f64).sum();
    // Less work would then only mean more waiting.
    if let Some(&(cause, _)) = hiding.first().filter(|_| added >= HIDING_SHARE * costs.executing) {
        cycles[cause as usize] += costs.executing;
    }
    ranked(Cause::ALL.iter().copied().zip(cycles)).first().map(|it| it.0).unwrap_or_default()
}

/// Blocks without vectors or floats do not count against vectors if there are blocks with floats.
fn vector_bits(costs: &Costs) -> Option<u16> {
    let widths = ranked(costs.widths.iter().map(|(&width, &instructions)| (width, instructions)));
    let sum =
        |least: u8| widths.iter().filter(|it| it.0 >= least).map(|it| it.1 as f64).sum::<f64>();
    let &(bytes, _) = widths.iter().find(|it| it.0 > 1)?;
    (sum(2) >= VECTOR_SHARE * sum(1) && sum(2) >= VECTOR_SHARE.powi(2) * sum(0))
        .then_some(u16::from(bytes) * 8)
}

/// What the code shows is certain. Where it shows no figure, misses may.
fn stride(costs: &Costs) -> Stride {
    let weights = costs.sampled_strides.iter().map(|(&it, [count, cycles])| (it, count + cycles));
    let weights = ranked(weights);
    let total: f64 = weights.iter().map(|it| it.1 as f64).sum();
    let samples: f64 = costs.sampled_strides.values().map(|it| it[0]).sum();
    let sampled =
        weights.first().filter(|it| samples >= LEAST_SAMPLES && it.1 as f64 > total / 2.0);
    match (costs.stride, sampled.map(|it| it.0)) {
        (Stride::None | Stride::Unknown | Stride::Fixed, Some(stride @ Stride::Bytes(_))) => stride,
        (Stride::None | Stride::Unknown, Some(Stride::Irregular)) => Stride::Irregular,
        (stride, _) => stride,
    }
}
