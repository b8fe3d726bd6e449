//! Lines and inlined calls for a sorted list of addresses.
//!
//! A run executes a small part of most objects, so nothing here builds an index of the whole. The
//! units that hold one of the addresses are each read once, and matched against the list as they
//! are read. A unit that is damaged gives what it had up to that point, and the others go on.

mod aranges;
mod copies;
mod function_names;
mod inlines;
mod lines;
mod scopes;
mod sections;
mod split;
mod streamed_lines;
mod units;

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::elf::{Image, find_supplement};
use crate::{CodeSection, InlineFrames, Names, SectionKind, SourceLine};
use aranges::Coverage;
use copies::CopyFinder;
use inlines::InlineFinder;
use lines::LineFinder;
use sections::Sections;
use split::SplitFiles;

type Slice<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;
type Dwarf<'a> = gimli::Dwarf<Slice<'a>>;
type Unit<'a> = gimli::Unit<Slice<'a>>;
type Value<'a> = gimli::AttributeValue<Slice<'a>>;

fn slice(bytes: &[u8]) -> Slice<'_> {
    Slice::new(bytes, gimli::LittleEndian)
}

pub(crate) struct DebugInfo<'a> {
    /// The file that holds the DWARF: the object itself, or its debug file.
    pub(crate) image: &'a Image,
    pub(crate) object_path: &'a Path,
    pub(crate) debug_folders: &'a [PathBuf],
    pub(crate) code: &'a [CodeSection],
}

/// The addresses asked about.
#[derive(Clone, Copy)]
struct Query<'a> {
    addresses: &'a [u64],
    code: &'a [CodeSection],
}

impl Query<'_> {
    /// The linker moves the debug information of code that it drops to address 0 or near it, from
    /// where a long function would reach into real code.
    fn is_discarded(&self, start: u64) -> bool {
        self.code.first().is_none_or(|section| start < section.start)
    }

    /// The positions in the list of the addresses inside `range`.
    fn within(&self, range: gimli::Range) -> Range<usize> {
        if self.is_discarded(range.begin) {
            return 0..0;
        }
        let from = self.addresses.partition_point(|&address| address < range.begin);
        let rest = &self.addresses[from..];
        if rest.first().is_none_or(|&address| address >= range.end) {
            return 0..0;
        }
        from..from + rest.partition_point(|&address| address < range.end)
    }

    /// Whether a compiler, as opposed to the linker, made the code there.
    fn is_compiled(&self, address: u64) -> bool {
        self.code.iter().any(|section| {
            matches!(section.kind, SectionKind::Text | SectionKind::Other)
                && (section.start..section.end).contains(&address)
        })
    }
}

impl DebugInfo<'_> {
    pub(crate) fn is_in(image: &Image) -> bool {
        image.debug_section(".debug_line").len() > 0
    }

    pub(crate) fn source_lines(
        &self,
        addresses: &[u64],
        names: &mut Names,
    ) -> Vec<Option<SourceLine>> {
        let query = Query { addresses, code: self.code };
        let coverage = Coverage::read(self.image, query);
        let mut finder = LineFinder::new(query, names);
        let avoids_inflating = self.image.debug_section(".debug_info").is_compressed();
        if avoids_inflating && streamed_lines::find(self.image, &coverage, &mut finder).is_some() {
            return finder.finish();
        }
        let sections = Sections::load(self.image, coverage.info_needed());
        let supplement = find_supplement(self.image, self.debug_folders);
        let shared = supplement.as_ref().map(Sections::strings_only);
        let dwarf = sections.dwarf(shared.as_ref());
        for unit in units::holding(&dwarf, self.image, &coverage, query) {
            finder.read_unit(&dwarf, unit);
        }
        finder.finish()
    }

    pub(crate) fn outside_units(&self, addresses: &[u64]) -> Vec<u64> {
        let query = Query { addresses, code: self.code };
        let coverage = Coverage::read(self.image, query);
        let sections = Sections::load(self.image, coverage.info_needed());
        let (dwarf, mut outside) =
            (sections.dwarf(None), Vec::from_iter(addresses.iter().map(Some)));
        for unit in units::holding(&dwarf, self.image, &coverage, query) {
            for range in dwarf.unit_ranges(&unit).into_iter().flatten().map_while(Result::ok) {
                outside[query.within(range)].fill(None);
            }
        }
        outside.into_iter().flatten().copied().collect()
    }

    pub(crate) fn inlined_copies<T: Copy>(
        &self,
        choose: &mut dyn FnMut(&str) -> Option<T>,
    ) -> Vec<(Range<u64>, T)> {
        let supplement = find_supplement(self.image, self.debug_folders);
        let shared = supplement.as_ref().map(|image| Sections::load(image, usize::MAX));
        let sections = Sections::load(self.image, usize::MAX);
        let dwarf = sections.dwarf(shared.as_ref());
        let split_files = SplitFiles::new(self.object_path, self.image.path());
        let finder = CopyFinder::new(Query { addresses: &[], code: self.code }, choose);
        finder.read_units(&dwarf, units::all(&dwarf, self.image), &split_files)
    }

    pub(crate) fn inline_frames(&self, addresses: &[u64], names: &mut Names) -> InlineFrames {
        let query = Query { addresses, code: self.code };
        let coverage = Coverage::read(self.image, query);
        let supplement = find_supplement(self.image, self.debug_folders);
        let shared = supplement.as_ref().map(|image| Sections::load(image, usize::MAX));
        let split_files = SplitFiles::new(self.object_path, self.image.path());
        let mut info_needed = coverage.info_needed();
        loop {
            let sections = Sections::load(self.image, info_needed);
            let dwarf = sections.dwarf(shared.as_ref());
            let mut finder = InlineFinder::new(query, names);
            let units = units::holding(&dwarf, self.image, &coverage, query);
            let is_complete = finder.read_units(&dwarf, units, &split_files);
            // Link-time optimisation leaves the names in units after those that hold the code.
            if is_complete || !sections.is_partial() {
                return finder.finish();
            }
            info_needed = usize::MAX;
        }
    }
}
