//! One set-associative cache with true LRU replacement.

use std::ops::RangeInclusive;

use crate::{Access, Geometry};

const DIRTY: u64 = 1;

pub(crate) struct LruCache {
    geometry: Geometry,
    sets: u64,
    /// Each set's lines, most recent first, as `(line + 1) << 1 | DIRTY`. Zero is an empty way, so
    /// a large cache takes memory only as it fills.
    ways: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lookup {
    Hit,
    Miss { evicted: Option<Evicted> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Evicted {
    pub line: u64,
    pub dirty: bool,
}

impl LruCache {
    pub(crate) fn new(geometry: Geometry) -> Self {
        Self { geometry, sets: geometry.sets().into(), ways: vec![0; geometry.lines() as usize] }
    }

    pub(crate) fn geometry(&self) -> Geometry {
        self.geometry
    }

    pub(crate) fn empty(&mut self) {
        *self = Self::new(self.geometry);
    }

    #[inline]
    pub(crate) fn lines_of(&self, access: Access) -> RangeInclusive<u64> {
        let bits = self.geometry.line_bits();
        access.address >> bits..=access.address.saturating_add(u64::from(access.size) - 1) >> bits
    }

    #[inline]
    fn set_of(&mut self, line: u64) -> &mut [u64] {
        let set =
            if self.sets.is_power_of_two() { line & (self.sets - 1) } else { line % self.sets };
        let count = self.geometry.ways() as usize;
        &mut self.ways[set as usize * count..][..count]
    }

    pub(crate) fn holds(&mut self, line: u64) -> bool {
        self.set_of(line).iter().any(|way| way >> 1 == line + 1)
    }

    /// Makes `line` the most recent of its set.
    #[inline]
    pub(crate) fn touch(&mut self, line: u64, dirties: bool) -> Lookup {
        let ways = self.set_of(line);
        let wanted = (line + 1) << 1;
        let mut carried = wanted | u64::from(dirties);
        for index in 0..ways.len() {
            carried = std::mem::replace(&mut ways[index], carried);
            if carried & !DIRTY == wanted {
                ways[0] |= carried & DIRTY;
                return Lookup::Hit;
            }
        }
        let evicted = (carried != 0)
            .then(|| Evicted { line: (carried >> 1) - 1, dirty: carried & DIRTY != 0 });
        Lookup::Miss { evicted }
    }

    /// Touches every line of an access, the lowest first, and says whether any missed.
    #[inline]
    pub(crate) fn misses(&mut self, access: Access) -> bool {
        let (first, last) = self.lines_of(access).into_inner();
        let mut missed = false;
        for line in first..last + 1 {
            missed |= self.touch(line, false) != Lookup::Hit;
        }
        missed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn missed_lines(geometry: &str, lines: &[u64]) -> Vec<u64> {
        let mut cache = LruCache::new(geometry.parse().unwrap());
        lines.iter().copied().filter(|&line| cache.touch(line, false) != Lookup::Hit).collect()
    }

    #[test]
    fn a_hit_saves_a_line_from_eviction() {
        assert_eq!(missed_lines("128,2,64", &[0, 1, 0, 2, 0, 1]), [0, 1, 2, 1]);
    }

    #[test]
    fn three_sets_are_chosen_by_remainder() {
        assert_eq!(missed_lines("192,1,64", &[0, 1, 2, 0, 3, 1, 0]), [0, 1, 2, 3, 0]);
    }

    #[test]
    fn a_line_stays_dirty_until_it_is_evicted() {
        let mut cache = LruCache::new("128,1,64".parse().unwrap());
        cache.touch(4, true);
        cache.touch(4, false);
        assert_eq!(
            cache.touch(6, false),
            Lookup::Miss { evicted: Some(Evicted { line: 4, dirty: true }) }
        );
    }
}
