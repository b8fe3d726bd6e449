//! The cycle model's reasons, which say what limits a loop: each block's shape, and samples of misses.

use emul_cachesim::{Cause, MissSample, Stride};
use rustc_hash::FxHashMap;

use crate::counts::{ExecutedShape, MissSamples};
use crate::pricing::Shape;
use crate::{BlockId, Executions, GuestAddr};

/// Past this many kinds of sample, strides are no longer told apart.
const MOST_KINDS: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Shapes {
    /// In order of their blocks.
    all: Vec<(BlockId, Shape)>,
    /// For a loop whose first rounds overlap: the block that counts the others, and what limits those.
    stalls: FxHashMap<BlockId, (BlockId, Cause)>,
}

impl Shapes {
    /// A block that is translated again has its shape already.
    pub(super) fn add(&mut self, block: BlockId, shape: Shape, stall: Option<(BlockId, Cause)>) {
        if self.all.last().is_none_or(|last| last.0 < block) {
            self.all.push((block, shape));
            self.stalls.extend(stall.map(|stall| (block, stall)));
        }
    }

    pub(super) fn executed(&self, executions: &[Executions], blocks: usize) -> Vec<ExecutedShape> {
        let mut counts = vec![0; if self.all.is_empty() { 0 } else { blocks }];
        for row in executions.iter().filter(|_| !self.all.is_empty()) {
            counts[row.block.0 as usize] += row.count;
        }
        let count = |block: BlockId| counts[block.0 as usize];
        let executed = self.all.iter().filter(|it| count(it.0) > 0).map(|&(block, shape)| {
            let stall = self.stalls.get(&block).filter(|it| count(it.0) > count(block) / 2);
            let limit = stall.map_or(shape.limit, |stall| stall.1);
            ExecutedShape { block, count: count(block), shape: Shape { limit, ..shape } }
        });
        executed.collect()
    }
}

/// The number of samples and their cycles.
#[derive(Default)]
pub(super) struct SampledMisses(FxHashMap<(u64, Cause, Stride), [u64; 2]>);

impl SampledMisses {
    #[inline(never)]
    pub(super) fn take_in(&mut self, samples: &mut Vec<MissSample>, are_collected: bool) {
        for sample in samples.drain(..).filter(|_| are_collected) {
            let stride = if self.0.len() < MOST_KINDS { sample.stride } else { Stride::Unknown };
            let sums = self.0.entry((sample.instruction, sample.cause, stride)).or_default();
            *sums = [sums[0] + 1, sums[1] + sample.cycles];
        }
    }

    /// They are not kept by thread, so they stay if another thread's counts are yet to be taken.
    pub(super) fn take(&mut self, stay: bool) -> Vec<MissSamples> {
        let rows = self.0.iter().map(|(&(instruction, cause, stride), &[count, cycles])| {
            MissSamples { instruction: GuestAddr(instruction), cause, stride, count, cycles }
        });
        let rows = rows.collect();
        self.0.retain(|_, _| stay);
        rows
    }
}
