//! An LRU cache whose look-up has no branch, for the levels that see every first-level miss.
//!
//! Which way hits is as good as random, so searching a set way by way costs the host a
//! misprediction each time. Here a set's tags are one host cache line, compared all at once, and
//! its order is a word of nibbles.

use crate::Geometry;

const MOST_WAYS: u32 = 16;
/// Sets take 72 bytes whatever their ways, and are allocated at once.
const MOST_SETS: u32 = 1 << 17;
/// With this many bits of an address in the set and the offset, the rest fit a tag.
const FEWEST_INDEX_BITS: u32 = 16;
const NIBBLES: u64 = 0x1111_1111_1111_1111;

/// One more than each way's tag, or zero.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Tags([u32; MOST_WAYS as usize]);

#[derive(Clone)]
pub(crate) struct PackedCache {
    tags: Vec<Tags>,
    /// Each set's ways, the most recent in the lowest nibble.
    orders: Vec<u64>,
    sets: u64,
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
            oldest_shift: (geometry.ways() - 1) * 4,
        })
    }

    #[inline(always)]
    fn split(&self, line: u64) -> (usize, u32) {
        let (set, tag) = if self.sets.is_power_of_two() {
            (line & (self.sets - 1), line >> self.sets.trailing_zeros())
        } else {
            (line % self.sets, line / self.sets)
        };
        (set as usize, (tag as u32).wrapping_add(1).max(1))
    }

    /// Reads a line's set, so that the host starts to fetch it.
    #[inline(always)]
    pub(crate) fn peek(&self, line: u64) -> u32 {
        self.tags[self.split(line).0].0[0]
    }

    /// Makes `line` the most recent of its set, and says whether it had to be loaded.
    #[inline(always)]
    pub(crate) fn misses(&mut self, line: u64) -> bool {
        let (set, tag) = self.split(line);
        let (tags, order) = (&mut self.tags[set].0, &mut self.orders[set]);
        // Four lanes at a time, which is how the compiler is to see it.
        let mut lanes = [0; 4];
        for (first, quarter) in [1, 5, 9, 13].into_iter().zip(tags.as_chunks::<4>().0) {
            for lane in 0..4 {
                lanes[lane] |=
                    u32::from(quarter[lane] == tag).wrapping_neg() & (first + lane as u32);
            }
        }
        let found = lanes[0] | lanes[1] | lanes[2] | lanes[3];
        let way = std::hint::select_unpredictable(
            found == 0,
            *order >> self.oldest_shift,
            u64::from(found).wrapping_sub(1),
        ) & 15;
        tags[way as usize] = tag;

        let differences = *order ^ (way * NIBBLES);
        let zero_nibbles = differences.wrapping_sub(NIBBLES) & !differences & NIBBLES << 3;
        let moved = zero_nibbles ^ zero_nibbles.wrapping_sub(1);
        *order = *order & !moved | *order << 4 & moved | way;
        found == 0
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
