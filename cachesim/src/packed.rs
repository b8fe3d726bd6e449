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

/// A line, and the caller's number for the access that touches it.
pub type NumberedLine = (u64, u8);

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
            sets: Sets {
                count: sets.into(),
                bits: sets.is_power_of_two().then(|| sets.ilog2() as u8),
            },
            oldest_shift: (geometry.ways() - 1) * 4,
        })
    }

    pub fn line_bits(&self) -> u32 {
        self.line_bits
    }

    /// Touches the lines in order, and tells whether each missed, unless it was the most recent of
    /// its set. `lines` is used up.
    #[inline(always)]
    pub fn touch_all(&mut self, lines: &mut [NumberedLine], mut tell: impl FnMut(u8, bool)) {
        let (sets, most_recent, mut kept) = (self.sets, &mut self.most_recent[..], 0);
        for index in 0..lines.len() {
            let (set, tag) = sets.split(lines[index].0);
            lines[kept] = lines[index];
            kept += usize::from(std::mem::replace(&mut most_recent[set], tag) != tag);
        }
        let places = lines[..kept].iter().map(|&(line, number)| (sets.split(line), number));
        // Reading every set first lets the host's own misses overlap.
        let read = |((set, _), _): ((usize, _), _)| self.tags[set].0[0] ^ self.orders[set] as i32;
        std::hint::black_box(places.clone().map(read).fold(0, i32::wrapping_add));
        for ((set, tag), number) in places {
            tell(number, self.search(set, tag));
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
