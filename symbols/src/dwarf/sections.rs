//! Loads the DWARF sections that lookups use. Location lists, macros and indexes are never read.

use std::borrow::Cow;

use gimli::{DwarfSections, SectionId};

use super::{Dwarf, slice};
use crate::elf::{Image, SectionData};

pub(super) struct Sections<'a> {
    loaded: DwarfSections<Cow<'a, [u8]>>,
    is_partial: bool,
}

impl<'a> Sections<'a> {
    /// With at least the first `info_needed` bytes of `.debug_info`.
    pub(super) fn load(image: &'a Image, info_needed: usize) -> Self {
        let info = image.debug_section(".debug_info");
        let sections = Self::new(|id| match id {
            SectionId::DebugInfo => info.prefix(info_needed),
            _ if is_used(id) => image.debug_section(id.name()).whole(),
            _ => Cow::default(),
        });
        Self { is_partial: info.is_compressed() && info_needed < info.len(), ..sections }
    }

    pub(super) fn strings_only(image: &'a Image) -> Self {
        Self::new(|id| match id {
            SectionId::DebugStr => image.debug_section(id.name()).whole(),
            _ => Cow::default(),
        })
    }

    /// Those of a `.dwo` file.
    pub(super) fn split(image: &'a Image) -> Self {
        Self::new(|id| split_section(image, id).whole())
    }

    fn new(load: impl Fn(SectionId) -> Cow<'a, [u8]>) -> Self {
        let Ok(loaded) = DwarfSections::load(|id| Ok::<_, std::convert::Infallible>(load(id)));
        Self { loaded, is_partial: false }
    }

    /// Whether the end of `.debug_info` was left out.
    pub(super) fn is_partial(&self) -> bool {
        self.is_partial
    }

    pub(super) fn dwarf<'b>(&'b self, supplement: Option<&'b Self>) -> Dwarf<'b> {
        self.loaded.borrow_with_sup(supplement.map(|it| &it.loaded), |bytes| slice(bytes))
    }
}

pub(super) fn split_section(image: &Image, id: SectionId) -> SectionData<'_> {
    id.dwo_name().map_or(SectionData::EMPTY, |name| image.debug_section(name))
}

fn is_used(id: SectionId) -> bool {
    use SectionId::*;
    matches!(
        id,
        DebugAbbrev
            | DebugAddr
            | DebugLine
            | DebugLineStr
            | DebugRanges
            | DebugRngLists
            | DebugStr
            | DebugStrOffsets
    )
}
