//! Function bounds from `.eh_frame`, which survives stripping.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, LittleEndian, UnwindSection,
};
use object::LittleEndian as LE;
use object::elf::PT_GNU_EH_FRAME;

use crate::elf::Image;

#[derive(Default)]
pub(crate) struct FrameTable {
    /// The address of `.eh_frame`.
    address: u64,
    /// Each function's start and the offset of its entry, sorted. Lengths are read on demand.
    starts: Vec<(u64, usize)>,
}

impl FrameTable {
    pub(crate) fn load(image: &Image) -> Self {
        let mut table = Self::from_index(image).or_else(|| Self::scan(image)).unwrap_or_default();
        table.starts.sort_unstable();
        table
    }

    /// From the search table that the linker builds for the unwinder.
    fn from_index(image: &Image) -> Option<Self> {
        let segment = image.segments_of(PT_GNU_EH_FRAME).next()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(segment.p_vaddr.get(LE));
        let header = EhFrameHdr::new(image.segment_bytes(segment), LittleEndian);
        let header = header.parse(&bases, 8).ok()?;
        let address = header.eh_frame_ptr().direct().ok()?;
        let starts = header
            .table()?
            .iter(&bases)
            .map_while(|row| {
                let (start, entry) = row.ok()?;
                Some((start.direct().ok()?, entry.direct().ok()?.checked_sub(address)? as usize))
            })
            .collect();
        Some(Self { address, starts })
    }

    /// Static executables often have no search table.
    fn scan(image: &Image) -> Option<Self> {
        let section = image.section(".eh_frame")?;
        let bases = BaseAddresses::default().set_eh_frame(section.address);
        let frames = EhFrame::new(image.bytes(section), LittleEndian);
        let mut entries = frames.entries(&bases);
        let mut starts = Vec::new();
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(function) = partial.parse(EhFrame::cie_from_offset)
            {
                starts.push((function.initial_address(), function.offset()));
            }
        }
        Some(Self { address: section.address, starts })
    }

    /// The function around `address`, or else the span between functions that it is in.
    pub(crate) fn find(&self, image: &Image, address: u64) -> Result<Range<u64>, Range<u64>> {
        let after = self.starts.partition_point(|&(start, _)| start <= address);
        let next = self.starts.get(after).map_or(u64::MAX, |&(start, _)| start);
        let Some(&(start, offset)) = self.starts[..after].last() else { return Err(0..next) };
        let end = start.saturating_add(self.length(image, offset).unwrap_or(0)).min(next);
        if address < end { Ok(start..end) } else { Err(end..next) }
    }

    fn length(&self, image: &Image, offset: usize) -> Option<u64> {
        let frames = EhFrame::new(image.bytes_from(self.address)?, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(self.address);
        let entry = frames.fde_from_offset(&bases, EhFrameOffset(offset), EhFrame::cie_from_offset);
        Some(entry.ok()?.len())
    }
}
