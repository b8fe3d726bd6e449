//! When each line was last used during a skip, from which LL and L2 are brought up to date.
//!
//! LL can take a billion instructions to forget a line, which is far too long for a warm-up. But
//! what an LRU cache holds depends only on the order of its lines' last uses, and noting a use is
//! a store without a branch. This is the memory timestamp record of Barr and others (2005).
//!
//! The table has a word for each line of 4 GiB: an address, with an *epoch* above it. Lines that
//! share a word are far apart, and the later one wins.

use emul_cachesim::{Geometry, Instructions};

use super::sparse::SparseTable;

const ADDRESS_BITS: u32 = 48;
const ADDRESS: u64 = (1 << ADDRESS_BITS) - 1;
/// An epoch has two to this power of instructions.
const EPOCH_BITS: u32 = 14;
const LAST_EPOCH: u64 = u16::MAX as u64;
/// With this many times the lines that LL holds, nearly every set gets all of its own.
const LINES_PER_CAPACITY: usize = 2;

pub(super) struct LastUses {
    table: SparseTable,
    line_bits: u32,
    /// How many lines are worth going through the caches.
    wanted: usize,
    /// When the table was last empty.
    origin: Instructions,
}

impl LastUses {
    pub(super) fn new(ll: Geometry) -> std::io::Result<Self> {
        Ok(Self {
            table: SparseTable::new(1 << (u32::BITS - ll.line_bits()))?,
            line_bits: ll.line_bits(),
            wanted: ll.lines() as usize * LINES_PER_CAPACITY,
            origin: Instructions(0),
        })
    }

    pub(super) fn base(&mut self) -> *mut u8 {
        self.table.words().as_mut_ptr().cast()
    }

    /// The table must be empty.
    pub(super) fn start(&mut self, now: Instructions) {
        self.origin = now;
    }

    /// Whether it must be emptied before the epochs run out.
    pub(super) fn is_due(&self, now: Instructions) -> bool {
        (now - self.origin).0 >> EPOCH_BITS >= LAST_EPOCH / 2
    }

    /// An engine keeps one epoch for a whole run. So runs shorten as the end of a skip nears, since
    /// the order of the latest uses decides what L2 holds.
    pub(super) fn longest_run(left_of_skip: u64) -> u64 {
        (left_of_skip / 4).max(1 << EPOCH_BITS).min(left_of_skip)
    }

    /// What is added to an address that is used at `time`.
    pub(super) fn epoch(&self, time: Instructions) -> u64 {
        (1 + (time.saturating_sub(self.origin).0 >> EPOCH_BITS)).min(LAST_EPOCH) << ADDRESS_BITS
    }

    #[inline]
    pub(super) fn note(&mut self, address: u64, time: Instructions) {
        let (index, used) =
            (address as u32 >> self.line_bits, self.epoch(time) | address & ADDRESS);
        let word = &mut self.table.words()[index as usize];
        *word = used.max(*word);
    }

    /// Empties the table. `each` gets the address of every line that was used, with neighbours
    /// together. Gives the latest of them, in the order of their last uses.
    pub(super) fn take(&mut self, mut each: impl FnMut(u64)) -> Vec<u64> {
        let (wanted, line) = (self.wanted, u64::MAX << self.line_bits);
        let (mut latest, mut oldest) = (Vec::new(), 0);
        let keep_latest = |latest: &mut Vec<u64>| {
            let Some(excess) = latest.len().checked_sub(wanted) else { return 0 };
            let oldest = *latest.select_nth_unstable(excess).1;
            latest.drain(..excess);
            oldest
        };
        self.table.drain(|word| {
            each(word & ADDRESS);
            if word > oldest {
                latest.push(word);
                if latest.len() == 2 * wanted {
                    oldest = keep_latest(&mut latest);
                }
            }
        });
        keep_latest(&mut latest);
        latest.sort_unstable();
        latest.iter_mut().for_each(|word| *word &= ADDRESS & line);
        latest
    }
}

#[cfg(test)]
mod tests {
    use emul_cachesim::{Access, AccessKind, Caches, Hierarchy};

    use super::*;

    #[test]
    fn a_cache_that_has_caught_up_misses_as_one_that_saw_every_access() {
        let ll: Geometry = "65536,16,64".parse().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for lines in [500, 1100, 50_000] {
            let [mut whole, mut skipping] =
                [(); 2].map(|()| Hierarchy::new(Caches { ll, ..Caches::default() }));
            let misses = |cache: &mut Hierarchy, address| {
                cache
                    .first_level_missed(Access { address, size: 1, kind: AccessKind::Read })
                    .last_level
            };
            let mut address = || 0x7f00_ffff_0000 + random.u64(..64 * lines);
            let mut uses = LastUses::new(ll).unwrap();
            for _ in 0..3 {
                for step in 0..20_000 {
                    let address = address();
                    misses(&mut whole, address);
                    uses.note(address, Instructions(step << EPOCH_BITS));
                }
                uses.take(|_| {}).into_iter().for_each(|line| _ = misses(&mut skipping, line));
                for address in std::iter::repeat_with(&mut address).take(500) {
                    assert_eq!(misses(&mut whole, address), misses(&mut skipping, address));
                }
            }
        }
    }
}
