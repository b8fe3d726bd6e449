//! One ELF file's headers and sections.

mod companions;
mod compression;
mod contents;

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, NoteIterator};

pub(crate) use companions::{SYSTEM_DEBUG_FOLDER, find_debug_file, find_supplement};
pub(crate) use compression::SectionData;
use contents::{Contents, Stamp};

type Header = FileHeader64<LE>;

/// Above every real address, and low enough that adding a size to one cannot overflow.
pub(crate) const ADDRESS_LIMIT: u64 = 1 << 62;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("not a 64-bit little-endian ELF file")]
    NotElf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SectionKind {
    Text,
    Plt,
    PltSec,
    PltGot,
    /// `.init`, `.fini` and the like.
    Other,
}

/// A section of instructions. In a file without section headers, an executable segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CodeSection {
    pub kind: SectionKind,
    pub start: u64,
    pub end: u64,
}

pub(crate) struct Section {
    name: Box<[u8]>,
    pub(crate) kind: elf::SectionType,
    pub(crate) flags: elf::SectionFlags,
    pub(crate) address: u64,
    pub(crate) size: u64,
    pub(crate) entry_size: u64,
    pub(crate) link: usize,
    /// Empty if the section takes no space in the file, or lies outside it.
    bytes: Range<usize>,
}

pub(crate) struct Image {
    path: PathBuf,
    contents: Contents,
    stamp: Option<Stamp>,
    pub(crate) machine: elf::Machine,
    pub(crate) segments: Vec<ProgramHeader64<LE>>,
    pub(crate) sections: Vec<Section>,
    pub(crate) build_id: Option<Vec<u8>>,
}

impl Image {
    pub(crate) fn open(path: &Path) -> Result<Self, OpenError> {
        let (contents, stamp) = Contents::load(path)?;
        Self::parse(std::path::absolute(path)?, contents, Some(stamp))
    }

    pub(crate) fn from_bytes(name: &Path, bytes: Vec<u8>) -> Result<Self, OpenError> {
        Self::parse(name.to_owned(), Contents::Copied(bytes), None)
    }

    fn parse(path: PathBuf, contents: Contents, stamp: Option<Stamp>) -> Result<Self, OpenError> {
        let data = &*contents;
        let header = Header::parse(data).ok().filter(|header| header.is_little_endian());
        let header = header.ok_or(OpenError::NotElf)?;
        let mut image = Self {
            path,
            stamp,
            machine: header.e_machine(LE),
            segments: header.program_headers(LE, data).unwrap_or_default().to_vec(),
            sections: read_sections(header, data).unwrap_or_default(),
            build_id: None,
            contents,
        };
        image.build_id = image.read_build_id();
        Ok(image)
    }

    fn read_build_id(&self) -> Option<Vec<u8>> {
        let section = self.section(".note.gnu.build-id").map(|section| self.bytes(section));
        let segments = self.segments_of(elf::PT_NOTE).map(|segment| self.segment_bytes(segment));
        section.into_iter().chain(segments).find_map(|bytes| {
            let note = NoteIterator::<Header>::new(LE, 4, bytes)
                .ok()?
                .map_while(Result::ok)
                .find(|note| note.name() == b"GNU" && note.n_type(LE) == elf::NT_GNU_BUILD_ID)?;
            Some(note.desc().to_vec()).filter(|id| !id.is_empty())
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn contents(&self) -> &[u8] {
        &self.contents
    }

    pub(crate) fn modified(&self) -> Option<SystemTime> {
        self.stamp?.modified
    }

    /// Whether the bytes that we hold have changed under us.
    pub(crate) fn was_overwritten(&self) -> bool {
        matches!(self.contents, Contents::Mapped(_))
            && self.stamp.is_some_and(|stamp| stamp.was_rewritten(&self.path))
    }

    pub(crate) fn release_pages(&self) {
        self.contents.release_pages();
    }

    /// The section of that name, if it has any contents.
    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|it| *it.name == *name.as_bytes() && !it.bytes.is_empty())
    }

    pub(crate) fn bytes(&self, section: &Section) -> &[u8] {
        &self.contents[section.bytes.clone()]
    }

    /// A section's contents as an array of fixed-size records.
    pub(crate) fn records<T: object::Pod>(&self, section: &Section) -> &[T] {
        let bytes = self.bytes(section);
        object::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(all, _)| all)
    }

    /// A `.debug_*` section, compressed or not; empty if there is none.
    pub(crate) fn debug_section(&self, name: &str) -> SectionData<'_> {
        if let Some(section) = self.section(name) {
            let bytes = self.bytes(section);
            return match section.flags.contains(elf::SHF_COMPRESSED) {
                true => SectionData::compressed(bytes),
                false => SectionData::Plain(bytes),
            };
        }
        self.section(&name.replacen('.', ".z", 1))
            .map_or(SectionData::EMPTY, |section| SectionData::gnu_compressed(self.bytes(section)))
    }

    pub(crate) fn segments_of(
        &self,
        kind: elf::ProgramType,
    ) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.segments.iter().filter(move |segment| segment.p_type.get(LE) == kind)
    }

    pub(crate) fn segment_bytes(&self, segment: &ProgramHeader64<LE>) -> &[u8] {
        &self.contents[within(&self.contents, segment.p_offset.get(LE), segment.p_filesz.get(LE))]
    }

    /// What the file holds from `address` to the end of its segment.
    pub(crate) fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        self.segments_of(elf::PT_LOAD).find_map(|segment| {
            let offset = address.checked_sub(segment.p_vaddr.get(LE))?;
            self.segment_bytes(segment).get(offset as usize..).filter(|rest| !rest.is_empty())
        })
    }

    pub(crate) fn executable_segments(&self) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.segments_of(elf::PT_LOAD).filter(|segment| segment.p_flags.get(LE).contains(elf::PF_X))
    }

    /// Sorted by address.
    pub(crate) fn code_sections(&self) -> Vec<CodeSection> {
        let span = |kind, start: u64, size| CodeSection {
            kind,
            start,
            end: start.saturating_add(size).min(ADDRESS_LIMIT),
        };
        let mut found: Vec<_> = (self.sections.iter().filter(|section| section.is_code()))
            .map(|section| span(section.code_kind(), section.address, section.size))
            .collect();
        if found.is_empty() {
            let whole = |it: &ProgramHeader64<LE>| {
                span(SectionKind::Text, it.p_vaddr.get(LE), it.p_memsz.get(LE))
            };
            found.extend(self.executable_segments().map(whole));
        }
        found.retain(|section| section.start < section.end);
        found.sort_by_key(|section| section.start);
        found
    }
}

impl Section {
    pub(crate) fn is_code(&self) -> bool {
        self.flags.contains(elf::SHF_EXECINSTR) && self.flags.contains(elf::SHF_ALLOC)
    }

    fn code_kind(&self) -> SectionKind {
        match &*self.name {
            b".text" => SectionKind::Text,
            b".plt" | b".iplt" => SectionKind::Plt,
            b".plt.sec" => SectionKind::PltSec,
            b".plt.got" => SectionKind::PltGot,
            _ => SectionKind::Other,
        }
    }
}

fn read_sections(header: &Header, data: &[u8]) -> Option<Vec<Section>> {
    const LONGEST_NAME: usize = 32;
    let table = header.sections(LE, data).ok()?;
    let sections = table.iter().map(|raw| {
        let name = table.section_name(LE, raw).unwrap_or_default();
        let (kind, size) = (raw.sh_type.get(LE), raw.sh_size.get(LE));
        let stored = if kind == elf::SHT_NOBITS { 0 } else { size };
        Section {
            name: name[..name.len().min(LONGEST_NAME)].into(),
            kind,
            flags: raw.sh_flags.get(LE),
            address: raw.sh_addr.get(LE),
            size,
            entry_size: raw.sh_entsize.get(LE),
            link: raw.sh_link.get(LE) as usize,
            bytes: within(data, raw.sh_offset.get(LE), stored),
        }
    });
    Some(sections.collect())
}

/// The range, or an empty one if it does not fit in `data`.
fn within(data: &[u8], offset: u64, size: u64) -> Range<usize> {
    match offset.checked_add(size) {
        Some(end) if end <= data.len() as u64 => offset as usize..end as usize,
        _ => 0..0,
    }
}

/// The NUL-terminated string at `offset`, or an empty one.
pub(crate) fn string_at(table: &[u8], offset: usize) -> &[u8] {
    let rest = table.get(offset..).unwrap_or_default();
    std::ffi::CStr::from_bytes_until_nul(rest).map_or(&[], |text| text.to_bytes())
}
