//! What the cycle model makes of the order in which addresses miss.

use super::pages::{Frame, PAGE_BITS};

/// How many pages the prefetcher follows.
const STREAM_ENTRIES: usize = 64;
/// How far from a page's last miss the next can be and still continue a stream, in lines.
const STREAM_REACH: u64 = 2;

/// How a miss follows the last of its instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pattern {
    Scattered,
    /// The prefetcher has foreseen it.
    Stream,
    /// Whole pages away, so that the lines queue for one set of D1 and one bank beyond.
    OneSet,
}

#[derive(Clone, Copy, Default)]
struct Stride {
    address: u64,
    step: u64,
    repeats: bool,
}

/// Finds strides shorter than a page by instruction, and runs of neighbouring lines by page.
#[derive(Clone)]
pub(super) struct Prefetcher {
    strides: [Stride; 1 << u8::BITS],
    last_lines: [u64; STREAM_ENTRIES],
    line_bits: u32,
}

impl Prefetcher {
    pub(super) fn new(line_bits: u32) -> Self {
        let strides = [Stride::default(); _];
        Self { strides, last_lines: [0; STREAM_ENTRIES], line_bits }
    }

    #[inline]
    pub(super) fn pattern(&mut self, instruction: u8, frame: Frame, address: u64) -> Pattern {
        let stride = &mut self.strides[usize::from(instruction)];
        let step = address.wrapping_sub(stride.address);
        let repeats = step == stride.step;
        *stride = Stride { address, step, repeats };
        let is_short = || (step as i64).unsigned_abs() < 1 << PAGE_BITS;
        match () {
            () if self.continues_stream(frame, address) => Pattern::Stream,
            () if step == 0 => Pattern::Scattered,
            () if repeats & is_short() => Pattern::Stream,
            () if step.is_multiple_of(1 << PAGE_BITS) => Pattern::OneSet,
            () => Pattern::Scattered,
        }
    }

    /// The step to an instruction's last miss, if the one before was the same.
    pub(super) fn repeated_step(&self, instruction: u8) -> Option<i64> {
        let Stride { step, repeats, .. } = self.strides[usize::from(instruction)];
        repeats.then_some(step as i64)
    }

    #[inline]
    pub(super) fn continues_stream(&mut self, frame: Frame, address: u64) -> bool {
        let line = address >> self.line_bits;
        let last_line =
            &mut self.last_lines[(frame.place(0) >> PAGE_BITS) as usize % STREAM_ENTRIES];
        (1..=STREAM_REACH).contains(&line.abs_diff(std::mem::replace(last_line, line)))
    }
}

/// Stores that fill one set of D1 again and again, as those of a tile with a stride of 4 KiB do.
/// A core fetches the lines of waiting stores early, so there they evict each other before their
/// turn, and the stores that D1 counts as hits miss too.
#[derive(Clone, Copy, Default)]
pub(super) struct CrowdedStores {
    /// The instruction count at the last miss.
    last: u64,
    /// How many misses in a row have been one round of a loop apart, and that round's instructions.
    burst: u32,
    round: u64,
}

impl CrowdedStores {
    /// Two bursts of this many lines overfill a set.
    const CROWD: u32 = 6;
    const LONGEST_ROUND: u64 = 32;
    /// More stores than this do not wait together.
    const QUEUE: u64 = 128;

    /// Gives how many stores have missed unseen since the last one.
    pub(super) fn missed(&mut self, time: u64) -> u32 {
        let gap = time.wrapping_sub(std::mem::replace(&mut self.last, time));
        if gap <= Self::LONGEST_ROUND {
            (self.burst, self.round) = (self.burst.saturating_add(1), gap.max(1));
            return 0;
        }
        let stores =
            if std::mem::take(&mut self.burst) < Self::CROWD { 0 } else { gap / self.round - 1 };
        if stores < Self::QUEUE { stores as u32 } else { 0 }
    }
}
