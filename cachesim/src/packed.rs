//! An LRU cache whose search has no branch, for the levels that see every first-level miss.
//!
//! Which way hits is as good as random, so searching a set way by way costs the host a
//! misprediction each time. Here a set's tags are one host cache line, compared all at once, and
//! its order is a word of nibbles.

use wide::{CmpEq, i32x4};

use crate::Geometry;

const MOST_WAYS: u32 = 16;
/// Sets take 72 bytes whatever their ways, and are allocated at once.
const MOST_SETS: u32 = 1 << 17;
/// With this many bits of an address in the set and the offset, the rest fit a tag.
const FEWEST_INDEX_BITS: u32 = 16;
const NIBBLES: u64 = 0x1111_1111_1111_1111;

/// Each way's tag with its top bit set, or zero.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Tags([i32; MOST_WAYS as usize]);

#[derive(Clone)]
pub(crate) struct PackedCache {
    tags: Vec<Tags>,
    /// Each set's ways, the most recent in the lowest nibble.
    orders: Vec<u64>,
    sets: u64,
    /// The logarithm of `sets`, if that is whole.
    set_bits: Option<u8>,
    oldest_shift: u32,
}

impl PackedCache {
    /// `None` for a shape that does not fit.
    pub(crate) fn new(geometry: Geometry) -> Option<Self> {
        let sets = geometry.sets();
        let fits = geometry.ways() <= MOST_WAYS
            && sets <= MOST_SETS
            && sets.ilog2() + geometry.line_bits() >= FEWEST_INDEX_BITS;
        fits.then(|| Self {
            tags: vec![Tags::default(); sets as usize],
            orders: vec![0xfedc_ba98_7654_3210; sets as usize],
            sets: sets.into(),
            set_bits: sets.is_power_of_two().then(|| sets.ilog2() as u8),
            oldest_shift: (geometry.ways() - 1) * 4,
        })
    }

    #[inline(always)]
    fn split(&self, line: u64) -> (usize, i32) {
        let (set, tag) = match self.set_bits {
            Some(bits) => (line & (self.sets - 1), line >> bits),
            None => (line % self.sets, line / self.sets),
        };
        (set as usize, tag as i32 | i32::MIN)
    }

    /// Reads a line's set, so that the host starts to fetch it.
    #[inline(always)]
    pub(crate) fn peek(&self, line: u64) -> u32 {
        self.tags[self.split(line).0].0[0] as u32
    }

    /// Makes `line` the most recent of its set, and says whether it had to be loaded.
    #[inline(always)]
    pub(crate) fn misses(&mut self, line: u64) -> bool {
        let (set, tag) = self.split(line);
        let (tags, order) = (&mut self.tags[set].0, &mut self.orders[set]);
        let quarters = tags.as_chunks::<4>().0;
        let quarter = |index: usize| {
            i32x4::new(quarters[index]).cmp_eq(i32x4::splat(tag)).move_mask() << (4 * index)
        };
        let matches = quarter(0) | quarter(1) | quarter(2) | quarter(3);
        let mut way = u64::from(matches.trailing_zeros());
        if matches == 0 {
            way = *order >> self.oldest_shift & 15;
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
