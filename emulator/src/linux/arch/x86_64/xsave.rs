//! The layout of an `xsave` area.

/// The x87 and SSE state and the header, which every `xsave` area has.
pub(super) const LEGACY_AREA_SIZE: u32 = 576;
/// The number, size and offset of each further component that emul keeps.
const XSAVE_COMPONENTS: [(u32, u32, u32); 4] =
    [(2, 256, 576), (5, 64, 1088), (6, 512, 1152), (7, 1024, 1664)];

pub(super) fn enabled_components(xcr0: u64) -> impl Iterator<Item = (u32, u32, u32)> {
    XSAVE_COMPONENTS.into_iter().filter(move |(number, ..)| xcr0 >> number & 1 != 0)
}

pub(super) fn xsave_size(xcr0: u64) -> u32 {
    enabled_components(xcr0).last().map_or(LEGACY_AREA_SIZE, |(_, size, offset)| offset + size)
}
