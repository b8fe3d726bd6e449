//! I1, D1 and LL as plain data structures: the model that sees every access, and the last level
//! behind the [inline tables](crate::CoreTables).

use crate::line_use::{LineUse, UseCharge};
use crate::lru::{Evicted, Lookup, LruCache};
use crate::packed::PackedCache;
use crate::{Access, AccessKind, CacheExtras, Caches};

pub struct Hierarchy {
    i1: LruCache,
    d1: LruCache,
    ll: LruCache,
    /// Stands in for `ll` where it can.
    packed_ll: Option<PackedCache>,
    ll_line_bits: u32,
    extras: CacheExtras,
    streams: [Stream; 8],
    line_use: LineUse,
}

/// How far an access had to go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Misses {
    pub first_level: bool,
    pub last_level: bool,
    pub evicted_dirty_line: bool,
}

/// One of Callgrind's prefetch streams.
#[derive(Clone, Copy, Default)]
struct Stream {
    line: u64,
    direction: i64,
}

const PREFETCH_DISTANCE: i64 = 5;

impl Hierarchy {
    pub fn new(caches: Caches) -> Self {
        let mut extras = caches.extras;
        extras.write_back &= !extras.line_use;
        Self {
            i1: LruCache::new(caches.i1),
            d1: LruCache::new(caches.d1),
            ll: LruCache::new(caches.ll),
            packed_ll: PackedCache::new(caches.ll).filter(|_| extras == CacheExtras::default()),
            ll_line_bits: caches.ll.line_bits(),
            extras,
            streams: Default::default(),
            line_use: LineUse::new(caches),
        }
    }

    /// Simulates an access at every level. `owner` comes back in the charges for the use of the
    /// lines that it loads.
    pub fn access(&mut self, access: Access, owner: u64) -> Misses {
        if self.extras.line_use {
            return self.access_recording_use(access, owner);
        }
        if self.first_level(access.kind).misses(access) {
            return self.first_level_missed(access);
        }
        if self.extras.write_back && access.kind == AccessKind::Write {
            self.write_back_last_level(access);
        }
        Misses::default()
    }

    /// A data access that faults loads nothing, but those of its lines that D1 holds become the
    /// most recent. Generated code has stamped them by the time the fault happens.
    pub fn faulted(&mut self, access: Access) {
        for line in self.d1.lines_of(access) {
            if self.d1.holds(line) {
                self.d1.touch(line, false);
            }
        }
    }

    /// Simulates the rest of an access that missed I1 or D1.
    #[inline(always)]
    pub fn first_level_missed(&mut self, access: Access) -> Misses {
        let Some(ll) = &mut self.packed_ll else {
            return self.plain_last_level(access.address, access.size, access.kind);
        };
        let first = access.address >> self.ll_line_bits;
        let last = access.address.wrapping_add(u64::from(access.size) - 1) >> self.ll_line_bits;
        let mut last_level = ll.misses(first);
        if last != first {
            last_level |= ll.misses(last);
        }
        Misses { first_level: true, last_level, evicted_dirty_line: false }
    }

    /// LL, if a first-level miss needs only that.
    pub fn packed_last_level(&mut self) -> Option<&mut PackedCache> {
        self.packed_ll.as_mut()
    }

    /// A value of no meaning, whose reading makes the host fetch what a miss at `address` will need.
    #[inline(always)]
    pub fn peek(&self, address: u64) -> u32 {
        self.packed_ll.as_ref().map_or(0, |ll| ll.peek(address >> self.ll_line_bits))
    }

    /// Takes the access in pieces, so that the usual path need not build it in memory.
    #[inline(never)]
    fn plain_last_level(&mut self, address: u64, size: u32, kind: AccessKind) -> Misses {
        let access = Access { address, size, kind };
        if self.extras.prefetch {
            self.prefetch(access.address);
        }
        if self.extras.write_back {
            return self.write_back_last_level(access);
        }
        Misses { first_level: true, last_level: self.ll.misses(access), evicted_dirty_line: false }
    }

    pub fn empty(&mut self) {
        self.line_use.evict_all();
        self.streams = Default::default();
        self.packed_ll = self.packed_ll.take().and_then(|_| PackedCache::new(self.ll.geometry()));
        for cache in [&mut self.i1, &mut self.d1, &mut self.ll] {
            cache.empty();
        }
    }

    /// The use of the lines that have left a cache since the last call.
    pub fn take_use_charges(&mut self) -> Vec<UseCharge> {
        std::mem::take(&mut self.line_use.charges)
    }

    fn first_level(&mut self, kind: AccessKind) -> &mut LruCache {
        if kind == AccessKind::Fetch { &mut self.i1 } else { &mut self.d1 }
    }

    fn write_back_last_level(&mut self, access: Access) -> Misses {
        let mut misses = Misses { first_level: true, ..Misses::default() };
        for line in self.ll.lines_of(access) {
            if let Lookup::Miss { evicted } = self.ll.touch(line, access.kind == AccessKind::Write)
            {
                misses.last_level = true;
                misses.evicted_dirty_line |= evicted.is_some_and(|evicted| evicted.dirty);
            }
        }
        misses
    }

    fn prefetch(&mut self, address: u64) {
        let line = address >> self.ll.geometry().line_bits();
        let stream = &mut self.streams[(address / 4096 % 8) as usize];
        let step = line.wrapping_sub(stream.line) as i64;
        stream.line = line;
        match (step, stream.direction) {
            (0, _) => {}
            (1 | -1, 0) => stream.direction = step,
            (1, 1) | (-1, -1) => {
                self.ll.touch(line.saturating_add_signed(step * PREFETCH_DISTANCE), false);
            }
            _ => stream.direction = 0,
        }
    }

    fn access_recording_use(&mut self, access: Access, owner: u64) -> Misses {
        let mut misses = Misses::default();
        let line_bits = self.first_level(access.kind).geometry().line_bits();
        for line in self.first_level(access.kind).lines_of(access) {
            if let Lookup::Miss { evicted } = self.first_level(access.kind).touch(line, false) {
                misses.first_level = true;
                let left = |evicted: Option<Evicted>| evicted.map(|evicted| evicted.line);
                self.line_use.load_first_level(access.kind, line, left(evicted), owner);
                let last_level_line = (line << line_bits) >> self.ll.geometry().line_bits();
                if let Lookup::Miss { evicted } = self.ll.touch(last_level_line, false) {
                    misses.last_level = true;
                    self.line_use.load_last_level(last_level_line, left(evicted), owner);
                }
            }
            self.line_use.record(access, line);
        }
        misses
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Event;

    fn hierarchy(extras: CacheExtras) -> Hierarchy {
        let (small, ll) = ("128,1,64".parse().unwrap(), "1024,1,64".parse().unwrap());
        Hierarchy::new(Caches { i1: small, d1: small, ll, extras })
    }

    fn read(address: u64) -> Access {
        Access { address, size: 8, kind: AccessKind::Read }
    }

    #[test]
    fn the_last_level_gets_both_lines_when_one_misses() {
        let mut caches = hierarchy(CacheExtras::default());
        caches.access(read(0), 0);
        // Evicts line 0 from LL alone.
        caches.access(Access { kind: AccessKind::Fetch, ..read(1024) }, 0);
        caches.access(read(64), 0);
        caches.access(read(192), 0);
        assert!(caches.access(read(60), 0).last_level);
    }

    #[test]
    fn a_write_that_hits_still_dirties_the_last_level() {
        let mut caches = hierarchy(CacheExtras { write_back: true, ..CacheExtras::default() });
        caches.access(read(0), 0);
        assert_eq!(
            caches.access(Access { kind: AccessKind::Write, ..read(0) }, 0),
            Misses::default()
        );
        assert!(caches.access(read(1024), 0).evicted_dirty_line);
    }

    #[test]
    fn a_stream_is_prefetched_from_its_third_line() {
        let mut caches = hierarchy(CacheExtras { prefetch: true, ..CacheExtras::default() });
        let missed = (0..12).filter(|line| caches.access(read(0x8000 + line * 64), 0).last_level);
        assert_eq!(missed.collect::<Vec<_>>(), [0, 1, 2, 3, 4, 5, 6]);
    }

    #[test]
    fn a_line_is_charged_to_its_loader_when_it_leaves() {
        let mut caches = hierarchy(CacheExtras { line_use: true, ..CacheExtras::default() });
        for (address, owner) in [(0, 7), (8, 8), (8, 8)] {
            caches.access(read(address), owner);
        }
        caches.empty();
        let charges: Vec<_> =
            caches.take_use_charges().iter().map(|c| (c.owner, c.event, c.amount)).collect();
        let expected = [
            (Event::AcCost1, 333),
            (Event::SpLoss1, 48),
            (Event::AcCost2, 333),
            (Event::SpLoss2, 48),
        ];
        assert_eq!(charges, expected.map(|(event, amount)| (7, event, amount)));
    }
}
