//! The cycle model's own L2: the tags of an LRU cache, each set ordered from the most recent.

use wide::{CmpEq, CmpGt, i32x4};

const LANES: usize = 4;

#[derive(Clone)]
pub(super) struct Tags {
    /// Set after set, each with room for a whole number of vectors, after one vector of padding.
    tags: Vec<i32>,
    ways: usize,
    room: usize,
    sets: u64,
}

fn tag(number: u64) -> i32 {
    !(number ^ number >> 32) as i32
}

impl Tags {
    pub(super) fn new(sets: u32, ways: u32) -> Self {
        let room = (ways as usize).next_multiple_of(LANES);
        Self {
            tags: vec![0; LANES + sets as usize * room],
            ways: ways as usize,
            room,
            sets: sets.into(),
        }
    }

    /// Whether it is there. With `removes`, it then no longer is.
    pub(super) fn snoop(&mut self, number: u64, removes: bool) -> bool {
        let start = self.start(number);
        let ways = &mut self.tags[start..][..self.ways];
        let found = ways.iter().position(|&it| it == tag(number));
        if let Some(way) = found.filter(|_| removes) {
            ways[way] = 0;
            ways[way..].rotate_left(1);
        }
        found.is_some()
    }

    /// Whether it was there already.
    #[inline(always)]
    pub(super) fn touch(&mut self, number: u64) -> bool {
        let (start, tag) = (self.start(number), tag(number));
        match self.room {
            8 => move_to_front::<2>(&mut self.tags[start - 1..][..9], self.ways, tag),
            16 => move_to_front::<4>(&mut self.tags[start - 1..][..17], self.ways, tag),
            _ => {
                let ways = &mut self.tags[start..][..self.ways];
                let found = ways.iter().position(|&it| it == tag);
                ways.copy_within(..found.unwrap_or(self.ways - 1), 1);
                ways[0] = tag;
                found.is_some()
            }
        }
    }

    #[inline(always)]
    fn start(&self, number: u64) -> usize {
        let sets = self.sets;
        let set = if sets & (sets - 1) == 0 { number & (sets - 1) } else { number % sets };
        LANES + set as usize * self.room
    }
}

/// `set` starts with the word before its first way. This has no branch, as the host cannot predict
/// which way hits.
#[inline(always)]
fn move_to_front<const VECTORS: usize>(set: &mut [i32], ways: usize, tag: i32) -> bool {
    let load = |at: usize| i32x4::new(*set[at..].first_chunk().expect("the set is whole vectors"));
    let old: [_; VECTORS] = std::array::from_fn(|index| load(1 + index * LANES));
    let moved: [_; VECTORS] = std::array::from_fn(|index| load(index * LANES));
    let masks = old.iter().map(|vector| vector.cmp_eq(i32x4::splat(tag)).move_mask());
    let matches = masks.rev().fold(0, |all, mask| all << LANES | mask);
    let last = i32x4::splat((matches | 1 << (ways - 1)).trailing_zeros() as i32);
    for index in 0..VECTORS {
        let positions = i32x4::new([0, 1, 2, 3].map(|lane| (index * LANES) as i32 + lane));
        let new = positions.cmp_gt(last).blend(old[index], moved[index]);
        set[1 + index * LANES..][..LANES].copy_from_slice(new.as_array_ref());
    }
    set[1] = tag;
    matches != 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Access, AccessKind, Caches, Hierarchy};

    #[test]
    fn it_hits_as_the_plain_cache_does() {
        for (sets, ways) in [(4, 8), (3, 6), (2, 16), (4, 13), (2, 20), (2, 1)] {
            let ll = format!("{},{ways},64", sets * ways * 64).parse().unwrap();
            let mut plain = Hierarchy::new(Caches { ll, ..Caches::default() });
            let mut tags = Tags::new(sets, ways);
            for step in 0..5000 {
                let line = 100 + super::super::mix(step, 0) % u64::from(2 * sets * ways);
                let access = Access { address: line * 64, size: 1, kind: AccessKind::Read };
                assert_eq!(tags.touch(line), !plain.first_level_missed(access).last_level);
            }
        }
    }
}
