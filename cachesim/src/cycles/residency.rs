//! What the cycle model remembers about addresses, beyond the caches that events are counted for.

pub(super) const PAGE_BITS: u32 = 12;
/// A prime, so that neither moving all the data nor spacing it by a power of two makes pages meet.
const STREAM_ENTRIES: usize = 61;
/// How far from a page's last miss the next can be and still continue a stream, in lines.
const STREAM_REACH: u64 = 2;
/// Pages this many apart are taken for one when asking whether a page is new: 16 GiB.
const TRACKED_PAGES: usize = 1 << 22;
/// How many new pages stay cached until the program gets round to their lines: 8 MiB.
const FRESH_PAGES: usize = 2048;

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
        if let Ok(ways) = <&mut [u32; 4]>::try_from(&mut *ways) {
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
    pub(super) fn pattern(&mut self, instruction: u8, address: u64) -> Pattern {
        let streams = self.continues_stream(address);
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
    pub(super) fn continues_stream(&mut self, address: u64) -> bool {
        let line = address >> self.line_bits;
        let last_line = &mut self.last_lines[(address >> PAGE_BITS) as usize % STREAM_ENTRIES];
        (1..=STREAM_REACH).contains(&line.abs_diff(std::mem::replace(last_line, line)))
    }
}

/// The first use of a line misses the simulated LL, but seldom the real one: the kernel has just
/// cleared or filled the page.
#[derive(Clone)]
pub(super) struct FreshPages {
    /// A bit for each page that has been used.
    used: Vec<u64>,
    /// The latest new pages, each with a bit for every 64 bytes not yet used.
    latest: Vec<(u64, u64)>,
}

impl FreshPages {
    pub(super) fn new() -> Self {
        Self { used: vec![0; TRACKED_PAGES / 64], latest: vec![(0, 0); FRESH_PAGES] }
    }

    /// Whether this is the first use of a line in a page that is still new.
    pub(super) fn first_use(&mut self, address: u64) -> bool {
        let page = address >> PAGE_BITS;
        let used = &mut self.used[page as usize % TRACKED_PAGES / 64];
        let (latest, unused) = &mut self.latest[page as usize % FRESH_PAGES];
        if *used >> (page % 64) & 1 == 0 {
            *used |= 1 << (page % 64);
            (*latest, *unused) = (page, u64::MAX);
        }
        let line = u64::from(*latest == page) << (address / 64 % 64);
        std::mem::replace(unused, *unused & !line) & line != 0
    }
}
