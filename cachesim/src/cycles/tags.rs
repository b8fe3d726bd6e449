//! The cycle model's own L2: the tags of an LRU cache, each set ordered from the most recent.

use wide::{CmpEq, i32x4};

const LANES: usize = 4;

#[derive(Clone)]
pub(super) struct Tags {
    /// Set after set, each with room for a whole number of vectors.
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
        Self { tags: vec![0; sets as usize * room], ways: ways as usize, room, sets: sets.into() }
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
            8 => move_to_front::<2>(&mut self.tags[start..][..8], self.ways, tag),
            16 => move_to_front::<4>(&mut self.tags[start..][..16], self.ways, tag),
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
        set as usize * self.room
    }
}

/// By way: all ones in it and in those before it.
static UP_TO: [[i32; 16]; 16] = {
    let (mut masks, mut cell) = ([[0; _]; _], 0);
    while cell < 16 * 16 {
        masks[cell / 16][cell % 16] = -((cell % 16 <= cell / 16) as i32);
        cell += 1;
    }
    masks
};

/// This has no branch, as the host cannot predict which way hits. It reads nothing beyond the set:
/// in a stream the set before has just been written, and the host would wait for that.
#[inline(always)]
fn move_to_front<const VECTORS: usize>(set: &mut [i32], ways: usize, tag: i32) -> bool {
    let load = |from: &[i32]| i32x4::new(*from.first_chunk().expect("it is whole vectors"));
    let old: [_; VECTORS] = std::array::from_fn(|index| load(&set[index * LANES..]));
    let moved: [_; VECTORS] = std::array::from_fn(|index| match index {
        0 => i32x4::new([tag, set[0], set[1], set[2]]),
        _ => load(&set[index * LANES - 1..]),
    });
    let masks = old.iter().map(|vector| vector.cmp_eq(i32x4::splat(tag)).move_mask());
    let matches = masks.rev().fold(0, |all, mask| all << LANES | mask);
    let moves = &UP_TO[(matches | 1 << (ways - 1)).trailing_zeros() as usize % UP_TO.len()];
    for index in 0..VECTORS {
        let new = old[index] ^ (old[index] ^ moved[index]) & load(&moves[index * LANES..]);
        set[index * LANES..][..LANES].copy_from_slice(new.as_array_ref());
    }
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
