//! What the cycle model remembers about addresses, beyond the caches that events are counted for.

use super::pages::{Frame, PAGE_BITS};

/// How many pages the prefetcher follows.
const STREAM_ENTRIES: usize = 64;
/// How far from a page's last miss the next can be and still continue a stream, in lines.
const STREAM_REACH: u64 = 2;

/// The tags of an LRU cache, each set ordered from the most recent.
#[derive(Clone)]
pub(super) struct Tags {
    tags: Vec<u32>,
    ways: usize,
    sets: u64,
}

impl Tags {
    pub(super) fn new(sets: u32, ways: u32) -> Self {
        Self { tags: vec![0; (sets * ways) as usize], ways: ways as usize, sets: sets.into() }
    }

    /// Whether it is there. With `removes`, it then no longer is.
    pub(super) fn snoop(&mut self, number: u64, removes: bool) -> bool {
        let ways = &mut self.tags[(number % self.sets) as usize * self.ways..][..self.ways];
        let found = ways.iter().position(|&tag| tag == !(number ^ number >> 32) as u32);
        if let Some(way) = found.filter(|_| removes) {
            ways[way] = 0;
            ways[way..].rotate_left(1);
        }
        found.is_some()
    }

    /// Whether it was there already.
    #[inline(always)]
    pub(super) fn touch(&mut self, number: u64) -> bool {
        let sets = self.sets;
        let set = if sets.is_power_of_two() { number & (sets - 1) } else { number % sets };
        let tag = !(number ^ number >> 32) as u32;
        let ways = &mut self.tags[set as usize * self.ways..][..self.ways];
        if let Ok(ways) = <&mut [u32; 16]>::try_from(&mut *ways) {
            return move_to_front(ways, tag);
        }
        match <&mut [u32; 8]>::try_from(&mut *ways) {
            Ok(ways) => move_to_front(ways, tag),
            Err(_) => move_to_front(ways, tag),
        }
    }
}

/// Has no branch, as the host cannot predict which way hits.
#[inline(always)]
fn move_to_front(ways: &mut [u32], tag: u32) -> bool {
    let (mut displaced, mut found) = (tag, false);
    for way in ways {
        let old = *way;
        *way = std::hint::select_unpredictable(found, old, displaced);
        (displaced, found) = (old, found | (old == tag));
    }
    found
}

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
        let streams = self.continues_stream(frame, address);
        let stride = &mut self.strides[usize::from(instruction)];
        let step = address.wrapping_sub(stride.address);
        let is_short = (step as i64).unsigned_abs() < 1 << PAGE_BITS;
        let previous = *stride;
        *stride = Stride { address, step, repeats: step == previous.step };
        match () {
            () if streams | is_short & (step == previous.step) & (step != 0) => Pattern::Stream,
            () if step.is_multiple_of(1 << PAGE_BITS) & (step != 0) => Pattern::OneSet,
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
