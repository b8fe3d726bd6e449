//! First-fit allocation of addresses.

use std::collections::BTreeMap;
use std::ops::Range;

/// The free parts of an area.
pub(super) struct Gaps {
    area: Range<u64>,
    ascending: bool,
    /// Ends by start. Neighbours are always joined.
    free: BTreeMap<u64, u64>,
    /// The last search passed only gaps smaller than `size` on its way to `address`. Without this,
    /// every search would visit each hole of a fragmented space.
    shortcut: Option<Shortcut>,
}

#[derive(Clone, Copy)]
struct Shortcut {
    size: u64,
    address: u64,
}

impl Gaps {
    pub(super) fn new(area: Range<u64>, ascending: bool) -> Self {
        Self { free: BTreeMap::from([(area.start, area.end)]), area, ascending, shortcut: None }
    }

    /// The lowest or highest address at which `size` bytes are free.
    pub(super) fn find(&mut self, size: u64) -> Option<u64> {
        let resume = self.shortcut.filter(|last| size >= last.size).map(|last| last.address);
        let mut largest_passed = resume.and(self.shortcut).map_or(0, |last| last.size - 1);
        let mut fits = |&(start, end): &(&u64, &u64)| {
            let is_enough = end - start >= size;
            largest_passed = largest_passed.max(if is_enough { 0 } else { end - start });
            is_enough
        };
        let (address, reached) = if self.ascending {
            let (&start, _) = self.free.range(resume.unwrap_or(0)..).find(&mut fits)?;
            (start, start)
        } else {
            let (_, &end) = self.free.range(..resume.unwrap_or(u64::MAX)).rev().find(&mut fits)?;
            (end - size, end)
        };
        if largest_passed > 0 {
            self.shortcut = Some(Shortcut { size: largest_passed + 1, address: reached });
        }
        Some(address)
    }

    pub(super) fn occupy(&mut self, range: Range<u64>) {
        while let Some((&start, &end)) = self.free.range(..range.end).next_back()
            && end > range.start
        {
            self.free.remove(&start);
            if start < range.start {
                self.free.insert(start, range.start);
            }
            if range.end < end {
                self.free.insert(range.end, end);
            }
        }
    }

    pub(super) fn release(&mut self, range: Range<u64>) {
        let mut gap = range.start.max(self.area.start)..range.end.min(self.area.end);
        if gap.is_empty() {
            return;
        }
        while let Some((&start, &end)) = self.free.range(..=gap.end).next_back()
            && end >= gap.start
        {
            self.free.remove(&start);
            gap = gap.start.min(start)..gap.end.max(end);
        }
        if let Some(shortcut) = &mut self.shortcut
            && gap.end - gap.start >= shortcut.size
        {
            shortcut.address = match self.ascending {
                true => shortcut.address.min(gap.start),
                false => shortcut.address.max(gap.end),
            };
        }
        self.free.insert(gap.start, gap.end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linux::random::Random;

    #[test]
    fn finds_what_a_scan_of_every_address_finds() {
        const AREA: u64 = 200;
        for ascending in [true, false] {
            let mut random = Random::new(1);
            let mut gaps = Gaps::new(0..AREA, ascending);
            let mut used = [false; AREA as usize];
            for _ in 0..20_000 {
                let size = 1 + random.next() % 6;
                let is_free =
                    |&start: &u64| !used[start as usize..][..size as usize].contains(&true);
                let mut candidates = (0..=AREA - size).filter(is_free);
                let expected = if ascending { candidates.next() } else { candidates.next_back() };
                assert_eq!(gaps.find(size), expected);

                let anywhere = random.next() % (AREA - size + 1);
                let (start, occupy) = match random.next() % 5 {
                    0 => (expected.unwrap_or(anywhere), true),
                    1 => (anywhere, true),
                    _ => (anywhere, false),
                };
                let range = start..start + size;
                if occupy {
                    gaps.occupy(range)
                } else {
                    gaps.release(range)
                }
                used[start as usize..][..size as usize].fill(occupy);
            }
        }
    }
}
