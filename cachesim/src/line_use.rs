//! Callgrind's `--cacheuse`: how often, and how much of, each line is used while it is cached.

use std::collections::BTreeMap;

use crate::{Access, AccessKind, Caches, Event, Geometry};

/// A line is tracked in this many equal parts.
const PARTS: u32 = u32::BITS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UseCharge {
    pub owner: u64,
    pub event: Event,
    pub amount: u64,
}

#[derive(Clone, Copy)]
struct Use {
    owner: u64,
    accesses: u64,
    parts_touched: u32,
}

struct Level {
    geometry: Geometry,
    lines: BTreeMap<u64, Use>,
}

pub(crate) struct LineUse {
    /// I1 and D1.
    first: [Level; 2],
    last: Level,
    pub charges: Vec<UseCharge>,
}

impl LineUse {
    pub(crate) fn new(caches: Caches) -> Self {
        let level = |geometry| Level { geometry, lines: BTreeMap::new() };
        Self {
            first: [caches.i1, caches.d1].map(level),
            last: level(caches.ll),
            charges: Vec::new(),
        }
    }

    pub(crate) fn load_first_level(
        &mut self,
        kind: AccessKind,
        line: u64,
        evicted: Option<u64>,
        owner: u64,
    ) {
        let side = side(kind);
        if let Some((line, used)) =
            evicted.and_then(|line| self.first[side].lines.remove_entry(&line))
        {
            self.leave_first_level(side, line, used);
        }
        self.first[side].lines.insert(line, Use { owner, accesses: 0, parts_touched: 0 });
    }

    pub(crate) fn load_last_level(&mut self, line: u64, evicted: Option<u64>, owner: u64) {
        if let Some(used) = evicted.and_then(|line| self.last.lines.remove(&line)) {
            self.charge(used, self.last.geometry, [Event::AcCost2, Event::SpLoss2]);
        }
        self.last.lines.insert(line, Use { owner, accesses: 0, parts_touched: 0 });
    }

    /// Records the part of `access` that lies in one first-level line.
    pub(crate) fn record(&mut self, access: Access, line: u64) {
        let level = &mut self.first[side(access.kind)];
        let length = u64::from(level.geometry.line());
        let (start, part) = (line * length, length / u64::from(PARTS));
        let first = access.address.saturating_sub(start) / part;
        let last = (access.address.saturating_add(u64::from(access.size) - 1) - start)
            .min(length - 1)
            / part;
        if let Some(used) = level.lines.get_mut(&line) {
            used.accesses += 1;
            used.parts_touched |= (u32::MAX << first) & (u32::MAX >> (u64::from(PARTS) - 1 - last));
        }
    }

    pub(crate) fn evict_all(&mut self) {
        for side in 0..self.first.len() {
            for (line, used) in std::mem::take(&mut self.first[side].lines) {
                self.leave_first_level(side, line, used);
            }
        }
        for used in std::mem::take(&mut self.last.lines).into_values() {
            self.charge(used, self.last.geometry, [Event::AcCost2, Event::SpLoss2]);
        }
    }

    /// LL learns how a line was used when the line leaves the first level.
    fn leave_first_level(&mut self, side: usize, line: u64, used: Use) {
        let geometry = self.first[side].geometry;
        self.charge(used, geometry, [Event::AcCost1, Event::SpLoss1]);
        let last_level_line = (line << geometry.line_bits()) >> self.last.geometry.line_bits();
        if let Some(outer) = self.last.lines.get_mut(&last_level_line) {
            outer.accesses += used.accesses;
            outer.parts_touched |= used.parts_touched;
        }
    }

    fn charge(&mut self, used: Use, geometry: Geometry, events: [Event; 2]) {
        let Some(access_cost) = 1000_u64.checked_div(used.accesses) else { return };
        let untouched = used.parts_touched.count_zeros() * (geometry.line() / PARTS);
        for (event, amount) in events.into_iter().zip([access_cost, untouched.into()]) {
            self.charges.push(UseCharge { owner: used.owner, event, amount });
        }
    }
}

fn side(kind: AccessKind) -> usize {
    usize::from(kind != AccessKind::Fetch)
}
