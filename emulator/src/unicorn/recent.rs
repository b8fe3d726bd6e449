//! Spares the cache models the accesses that cannot change them.
//!
//! A hit on the most recent line of its set changes nothing. Most accesses are such hits.

use emul_cachesim::{Access, AccessKind, Caches, Geometry};

const MOST_GROUPS: u32 = 64;
const NO_LINE: u64 = u64::MAX;

/// The line that was touched last in each group of sets of I1 and of D1.
pub(super) struct RecentLines {
    sides: [Side; 2],
}

struct Side {
    line_bits: u32,
    group_mask: u64,
    /// The model must see every access.
    is_off: bool,
    lines: [u64; MOST_GROUPS as usize],
}

impl RecentLines {
    pub(super) fn new(caches: Caches) -> Self {
        let side = |cache: Geometry, is_off| Side {
            line_bits: cache.line_bits(),
            group_mask: (1 << (cache.sets() | MOST_GROUPS).trailing_zeros()) - 1,
            is_off,
            lines: [NO_LINE; _],
        };
        let extras = caches.extras;
        Self {
            sides: [
                side(caches.i1, extras.line_use),
                side(caches.d1, extras.line_use || extras.write_back),
            ],
        }
    }

    /// Says whether the model needs this access, and takes it that the model will get it.
    #[inline(always)]
    pub(super) fn is_news(&mut self, access: Access) -> bool {
        let side = &mut self.sides[usize::from(access.kind != AccessKind::Fetch)];
        let first = access.address >> side.line_bits;
        let last = (access.address + u64::from(access.size - 1)) >> side.line_bits;
        let group = |line: u64| (line & side.group_mask) as usize % MOST_GROUPS as usize;
        if side.lines[group(first)] == first && first == last {
            return side.is_off;
        }
        side.lines[group(first)] = first;
        side.lines[group(last)] = last;
        true
    }
}
