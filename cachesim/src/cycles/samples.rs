//! Samples of misses, which tell why an instruction waited. How long it did is counted exactly.

use super::{Cause, PER_CYCLE, Stride, mix};

/// The mean time between samples. Each miss counts a cycle more, so that free ones show a stride.
const PERIOD: u32 = 1000 * PER_CYCLE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MissSample {
    pub instruction: u64,
    pub cause: Cause,
    pub stride: Stride,
    /// The hundredths of a cycle that it stands for.
    pub cycles: u64,
}

#[derive(Clone, Default)]
pub(super) struct Sampler {
    until_next: i64,
    /// How many it has taken, which seeds the next gap.
    count: u64,
    pub taken: Vec<MissSample>,
}

impl Sampler {
    /// Whether a miss of this cost is to be [taken](Self::take).
    #[inline(always)]
    pub(super) fn is_due(&mut self, cycles: u32) -> bool {
        self.until_next -= i64::from(cycles) + i64::from(PER_CYCLE);
        self.until_next < 0
    }

    /// Any share of the cycles is as likely as any other to be below this, in hundredths.
    pub(super) fn chance(&self) -> u32 {
        (mix(self.count, 1) % 100) as u32
    }

    pub(super) fn take(&mut self, mut sample: MissSample) {
        let mut periods = 0;
        while self.until_next < 0 {
            // Gaps of one length would keep step with loops.
            self.count += 1;
            self.until_next += i64::from(PERIOD / 2 + mix(self.count, 2) as u32 % PERIOD);
            periods += u64::from(PERIOD);
        }
        sample.cycles = periods * sample.cycles / (sample.cycles + u64::from(PER_CYCLE));
        self.taken.push(sample);
    }
}
