//! Picks the compilation units that hold the addresses asked about.

use gimli::{DebugInfoOffset, UnitHeader, UnitType};

use super::aranges::Coverage;
use super::{Dwarf, Query, Slice, Unit};
use crate::elf::Image;

/// Looking at a unit makes the kernel map the pages around it too, which over thousands of units
/// would add up to the whole file.
const UNITS_BETWEEN_RELEASES: usize = 64;

/// First those that `.debug_aranges` lists, then those that it leaves out.
pub(super) fn holding<'a>(
    dwarf: &Dwarf<'a>,
    image: &Image,
    coverage: &Coverage,
    query: Query<'_>,
) -> impl Iterator<Item = Unit<'a>> {
    let listed =
        coverage.wanted.iter().filter_map(|&it| dwarf.unit_header(DebugInfoOffset(it)).ok());
    let all = (!coverage.is_complete).then(|| dwarf.units().map_while(Result::ok));
    let headers = listed.map(Some).chain(all.into_iter().flatten().map(|header| {
        Some(header).filter(|it| may_hold_code(it) && !coverage.lists(it.offset().0))
    }));
    read_each(dwarf, image, headers)
        .filter(move |unit| coverage.lists(unit.header.offset().0) || holds_any(dwarf, unit, query))
}

pub(super) fn all<'a>(dwarf: &Dwarf<'a>, image: &Image) -> impl Iterator<Item = Unit<'a>> {
    read_each(dwarf, image, dwarf.units().map_while(Result::ok).filter(may_hold_code).map(Some))
}

/// A unit that is passed over is given as `None`, since its header has been looked at.
fn read_each<'a>(
    dwarf: &Dwarf<'a>,
    image: &Image,
    headers: impl Iterator<Item = Option<UnitHeader<Slice<'a>>>>,
) -> impl Iterator<Item = Unit<'a>> {
    headers.enumerate().filter_map(move |(count, header)| {
        if (count + 1) % UNITS_BETWEEN_RELEASES == 0 {
            image.release_pages();
        }
        dwarf.unit(header?).ok()
    })
}

fn may_hold_code(header: &UnitHeader<Slice<'_>>) -> bool {
    matches!(header.type_(), UnitType::Compilation | UnitType::Skeleton(_))
}

fn holds_any<'a>(dwarf: &Dwarf<'a>, unit: &Unit<'a>, query: Query<'_>) -> bool {
    dwarf.unit_ranges(unit).is_ok_and(|ranges| {
        ranges.map_while(Result::ok).any(|range| !query.within(range).is_empty())
    })
}
