//! An LRU cache whose search has no branch, for the levels that see every first-level miss.
//!
//! Which way hits is as good as random, so searching a set way by way costs the host a
//! misprediction each time. Here a set's tags are one host cache line, compared all at once, and
//! its order is a word of nibbles. Each set's most recent tag is also in a small table, which in
//! a batch spares most lines the search.

use std::hint::select_unpredictable;

use wide::{CmpEq, i32x4};

use crate::Geometry;

const MOST_WAYS: u32 = 16;
/// Sets take 76 bytes whatever their ways, and are allocated at once.
const MOST_SETS: u32 = 1 << 17;
/// With this many bits of an address in the set and the offset, the rest fit a tag.
const FEWEST_INDEX_BITS: u32 = 16;
const MOST_SEARCHES: usize = 2 << u8::BITS;
const NIBBLES: u64 = 0x1111_1111_1111_1111;

/// Each way's tag with its top bit set, or zero.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Tags([i32; MOST_WAYS as usize]);

#[derive(Clone)]
pub struct PackedCache {
    most_recent: Vec<i32>,
    tags: Vec<Tags>,
    /// Each set's ways, the most recent in the lowest nibble.
    orders: Vec<u64>,
    /// Kept only to save clearing it.
    searches: Box<[Search; MOST_SEARCHES]>,
    sets: Sets,
    line_bits: u32,
    oldest_shift: u32,
}

#[derive(Clone, Copy)]
struct Sets {
    count: u64,
    /// The logarithm of `count`, if that is whole.
    bits: Option<u8>,
}

impl Sets {
    #[inline(always)]
    fn split(self, line: u64) -> (usize, i32) {
        let (set, tag) = match self.bits {
            Some(bits) => (line & (self.count - 1), line >> bits),
            None => (line % self.count, line / self.count),
        };
        (set as usize, tag as i32 | i32::MIN)
    }
}

/// A line that has to be searched for, and the caller's number for the access that touches it.
#[derive(Clone, Copy, Default)]
struct Search {
    set: u32,
    tag: i32,
    number: u8,
}

/// Lines that are touched in order, and whose misses are found out together.
pub struct Batch<'a> {
    sets: Sets,
    line_bits: u32,
    most_recent: &'a mut [i32],
    searches: &'a mut [Search; MOST_SEARCHES],
    length: usize,
}

impl Batch<'_> {
    /// Touches the one or two lines of an access. No two accesses may have the same number.
    #[inline(always)]
    pub fn touch(&mut self, address: u64, size: u32, number: u8) {
        let last_byte = address.wrapping_add(size.into()).wrapping_sub(1);
        let [lower, upper] = [address, last_byte].map(|address| address >> self.line_bits);
        self.touch_line(lower, number);
        if upper != lower {
            self.touch_line(upper, number);
        }
    }

    #[inline(always)]
    fn touch_line(&mut self, line: u64, number: u8) {
        let (set, tag) = self.sets.split(line);
        self.searches[self.length % MOST_SEARCHES] = Search { set: set as u32, tag, number };
        self.length += usize::from(std::mem::replace(&mut self.most_recent[set], tag) != tag);
    }
}

impl PackedCache {
    /// `None` for a shape that does not fit.
    pub(crate) fn new(geometry: Geometry) -> Option<Self> {
        let sets = geometry.sets();
        let fits = geometry.ways() <= MOST_WAYS
            && sets <= MOST_SETS
            && sets.ilog2() + geometry.line_bits() >= FEWEST_INDEX_BITS;
        fits.then(|| Self {
            most_recent: vec![0; sets as usize],
            line_bits: geometry.line_bits(),
            tags: vec![Tags::default(); sets as usize],
            orders: vec![0xfedc_ba98_7654_3210; sets as usize],
            searches: Box::new([Search::default(); _]),
            sets: Sets {
                count: sets.into(),
                bits: sets.is_power_of_two().then(|| sets.ilog2() as u8),
            },
            oldest_shift: (geometry.ways() - 1) * 4,
        })
    }

    /// Tells whether each line that `fill` touches missed, unless it was the most recent of its set.
    #[inline(always)]
    pub fn touch_all(&mut self, fill: impl FnOnce(&mut Batch), mut tell: impl FnMut(u8, bool)) {
        let Self { sets, line_bits, ref mut most_recent, ref mut searches, .. } = *self;
        let mut batch = Batch { sets, line_bits, most_recent, searches, length: 0 };
        fill(&mut batch);
        let length = batch.length;
        // Reading every set first lets the host's own misses overlap.
        let sets = self.searches[..length].iter().map(|search| search.set as usize);
        let read = |set: usize| self.tags[set].0[0] ^ self.orders[set] as i32;
        std::hint::black_box(sets.map(read).fold(0, i32::wrapping_add));
        for index in 0..length {
            let Search { set, tag, number } = self.searches[index];
            tell(number, self.search(set as usize, tag));
        }
    }

    /// Reads a line's set, so that the host starts to fetch it.
    #[inline(always)]
    pub(crate) fn peek(&self, line: u64) -> u32 {
        self.tags[self.sets.split(line).0].0[0] as u32
    }

    /// Makes `line` the most recent of its set, and says whether it had to be loaded.
    #[inline(always)]
    pub(crate) fn misses(&mut self, line: u64) -> bool {
        let (set, tag) = self.sets.split(line);
        self.most_recent[set] = tag;
        self.search(set, tag)
    }

    #[inline(always)]
    fn search(&mut self, set: usize, tag: i32) -> bool {
        let (tags, order) = (&mut self.tags[set].0, &mut self.orders[set]);
        let quarters = tags.as_chunks::<4>().0;
        let quarter = |index: usize| {
            i32x4::new(quarters[index]).cmp_eq(i32x4::splat(tag)).move_mask() << (4 * index)
        };
        let matches = quarter(0) | quarter(1) | quarter(2) | quarter(3);
        let oldest = *order >> self.oldest_shift;
        let way = select_unpredictable(matches == 0, oldest, matches.trailing_zeros().into()) & 15;
        if matches == 0 {
            tags[way as usize] = tag;
        }

        let differences = *order ^ (way * NIBBLES);
        let zero_nibbles = differences.wrapping_sub(NIBBLES) & !differences & NIBBLES << 3;
        let moved = zero_nibbles ^ zero_nibbles.wrapping_sub(1);
        *order = *order & !moved | *order << 4 & moved | way;
        matches == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lru::{Lookup, LruCache};

    #[test]
    fn it_misses_as_the_plain_cache_does() {
        let mut state = 1_u64;
        for geometry in ["1048576,16,64", "65536,1,64", "1179648,12,64", "327680,2,128"] {
            let geometry: Geometry = geometry.parse().unwrap();
            let (mut packed, mut plain) =
                (PackedCache::new(geometry).unwrap(), LruCache::new(geometry));
            for _ in 0..20_000 {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                let (set, tag) = (state >> 62, (state >> 32) % u64::from(2 * geometry.ways()));
                let line = (0x7fff_0000_0000 >> geometry.line_bits())
                    + set
                    + tag * u64::from(geometry.sets());
                assert_eq!(packed.misses(line), plain.touch(line, false) != Lookup::Hit);
            }
        }
    }
}
