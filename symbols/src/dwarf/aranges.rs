//! What `.debug_aranges` says about the addresses asked about. gcc and rustc write that section;
//! clang and Go do not, so it may speak for only some of an object's units.

use std::collections::BTreeSet;

use super::{Query, slice};
use crate::elf::Image;

/// Units are named by their offset in `.debug_info`.
pub(super) struct Coverage {
    /// Every unit that the section speaks for, sorted.
    listed: Vec<usize>,
    /// Those that hold an address asked about.
    pub(super) wanted: BTreeSet<usize>,
    /// The code of all listed units, sorted.
    spans: Vec<(gimli::Range, usize)>,
    /// Whether the listed units hold all of the addresses.
    pub(super) is_complete: bool,
}

impl Coverage {
    pub(super) fn read(image: &Image, query: Query<'_>) -> Self {
        let section = image.debug_section(".debug_aranges").whole();
        let (mut listed, mut spans) = (Vec::new(), Vec::new());
        for header in gimli::DebugAranges::from(slice(&section)).headers().map_while(Result::ok) {
            let unit = header.debug_info_offset().0;
            let ranges = header.entries().map_while(Result::ok).map(|entry| entry.range());
            spans.extend(ranges.filter(|it| !query.is_discarded(it.begin)).map(|it| (it, unit)));
            listed.push(unit);
        }
        listed.sort_unstable();
        spans.sort_unstable();

        let (mut wanted, mut is_complete, mut covered) = (BTreeSet::new(), true, 0);
        let needs_no_unit = |skipped: &[u64]| !skipped.iter().any(|&it| query.is_compiled(it));
        for &(range, unit) in &spans {
            let held = query.within(range);
            if !held.is_empty() {
                wanted.insert(unit);
                is_complete &= needs_no_unit(&query.addresses[covered.min(held.start)..held.start]);
                covered = covered.max(held.end);
            }
        }
        is_complete &= needs_no_unit(&query.addresses[covered..]);
        Self { listed, wanted, spans, is_complete }
    }

    pub(super) fn lists(&self, unit: usize) -> bool {
        self.listed.binary_search(&unit).is_ok()
    }

    /// The listed units with code at `address`: several, if they share an inline function.
    pub(super) fn units_at(&self, address: u64) -> impl Iterator<Item = usize> {
        let before = &self.spans[..self.spans.partition_point(|(it, _)| it.begin <= address)];
        before.iter().rev().take_while(move |(it, _)| address < it.end).map(|&(_, unit)| unit)
    }

    /// How many bytes of `.debug_info` reach to the end of the last unit that may be needed.
    pub(super) fn info_needed(&self) -> usize {
        match self.wanted.last() {
            _ if !self.is_complete => usize::MAX,
            None => 0,
            Some(last) => self.listed.iter().copied().find(|it| it > last).unwrap_or(usize::MAX),
        }
    }
}
