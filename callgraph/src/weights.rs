//! Weights whose long runs can be summed and scaled a block at a time.
//!
//! The functions at the bottom of a stack each cover nearly every sample, and calibration scales
//! hundreds of them in each round.

use std::ops::Range;

const BLOCK: usize = 32;

/// What is pending for a block of weights.
#[derive(Clone, Copy)]
struct Block {
    factor: f64,
    /// Of its weights as they are stored. NaN until it is needed.
    sum: f64,
}

const UNTOUCHED: Block = Block { factor: 1.0, sum: f64::NAN };

/// The weights are right again once this is dropped.
pub(crate) struct Weights<'a> {
    stored: &'a mut [f64],
    blocks: Vec<Block>,
}

impl<'a> Weights<'a> {
    pub(crate) fn new(stored: &'a mut [f64]) -> Self {
        Self { blocks: vec![UNTOUCHED; stored.len() / BLOCK + 1], stored }
    }

    #[inline]
    pub(crate) fn sum(&mut self, range: Range<usize>) -> f64 {
        let Some((head, blocks, tail)) = split(&range) else { return self.sum_in_block(range) };
        let mut sum = self.sum_in_block(head) + self.sum_in_block(tail);
        let stored = &self.stored.as_chunks::<BLOCK>().0[blocks.clone()];
        for (block, stored) in self.blocks[blocks].iter_mut().zip(stored) {
            if block.sum.is_nan() {
                block.sum = sum_in_lanes(stored);
            }
            sum += block.factor * block.sum;
        }
        sum
    }

    #[inline]
    pub(crate) fn scale(&mut self, range: Range<usize>, factor: f64) {
        let Some((head, blocks, tail)) = split(&range) else {
            return self.scale_in_block(range, factor);
        };
        self.scale_in_block(head, factor);
        self.blocks[blocks].iter_mut().for_each(|block| block.factor *= factor);
        self.scale_in_block(tail, factor);
    }

    #[inline(always)]
    fn sum_in_block(&self, range: Range<usize>) -> f64 {
        self.blocks[range.start / BLOCK].factor * self.stored[range].iter().sum::<f64>()
    }

    #[inline(always)]
    fn scale_in_block(&mut self, range: Range<usize>, factor: f64) {
        self.blocks[range.start / BLOCK].sum = f64::NAN;
        self.stored[range].iter_mut().for_each(|weight| *weight *= factor);
    }
}

impl Drop for Weights<'_> {
    fn drop(&mut self) {
        for (stored, block) in self.stored.chunks_mut(BLOCK).zip(&self.blocks) {
            stored.iter_mut().for_each(|weight| *weight *= block.factor);
        }
    }
}

/// The numbers of a range's whole blocks, between its two ends. `None` if it is within one block.
#[inline(always)]
fn split(range: &Range<usize>) -> Option<(Range<usize>, Range<usize>, Range<usize>)> {
    let blocks = range.start / BLOCK + 1..range.end / BLOCK;
    let (head, tail) = (range.start..blocks.start * BLOCK, blocks.end * BLOCK..range.end);
    (blocks.start <= blocks.end).then_some((head, blocks, tail))
}

/// The order of a sum of floats is not the compiler's to change.
fn sum_in_lanes(values: &[f64; BLOCK]) -> f64 {
    let chunks = values.as_chunks::<4>().0.iter();
    chunks.fold([0.0; 4], |sums, it| std::array::from_fn(|lane| sums[lane] + it[lane])).iter().sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Powers of two keep the arithmetic exact.
    #[test]
    fn runs_sum_and_scale_as_single_weights_do() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in [1, BLOCK, 5 * BLOCK, 7 * BLOCK + 3] {
            let mut plain: Vec<f64> = (0..length).map(|_| random.u8(1..).into()).collect();
            let mut stored = plain.clone();
            let mut weights = Weights::new(&mut stored);
            for step in 0..40 {
                let start = random.usize(..length);
                let (range, factor) = (start..random.usize(start..=length), [2.0, 0.5][step % 2]);
                assert_eq!(weights.sum(range.clone()), plain[range.clone()].iter().sum::<f64>());
                weights.scale(range.clone(), factor);
                plain[range].iter_mut().for_each(|weight| *weight *= factor);
            }
            drop(weights);
            assert_eq!(stored, plain);
        }
    }
}
