//! Checks and maps one ELF file.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use libc::{MAP_FIXED, PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use object::LittleEndian as Le;
use object::elf::{FileHeader64, ProgramHeader64};
use syscalls::Errno;

use super::Obstacle;
use crate::address::PAGE_SIZE;
use crate::architecture::HAS_UNICORN;
use crate::linux::AddressSpace;
use crate::linux::address_space::{MapRequest, round_to_pages};
use crate::linux::host::SysResult;
use crate::linux::procfs;
use crate::{Architecture, Foreign, GuestAddr};

pub(super) const MAGIC: [u8; 4] = *b"\x7fELF";
pub(super) const PROGRAM_HEADER_SIZE: usize = size_of::<ProgramHeader64<Le>>();

pub(super) struct ElfFile {
    pub file: File,
    /// Where the symbols of its code can be read; `None` if it has been deleted.
    pub path: Option<Rc<Path>>,
    pub architecture: Architecture,
    is_position_independent: bool,
    entry: u64,
    headers_offset: u64,
    segments: Vec<Segment>,
}

#[derive(Clone, Copy)]
struct Segment {
    kind: u32,
    protection: i32,
    offset: u64,
    address: u64,
    file_size: u64,
    memory_size: u64,
    alignment: u64,
}

/// Where an ELF file was put.
pub(super) struct MappedElf {
    /// What was added to its own addresses.
    pub bias: u64,
    pub extent: Range<u64>,
    pub entry: u64,
    pub headers: u64,
    pub header_count: u64,
}

impl ElfFile {
    /// `head` is the start of the file.
    pub(super) fn parse(file: File, head: &[u8]) -> Result<Self, Obstacle> {
        if !head.starts_with(&MAGIC) {
            return Err(Obstacle::UnknownFormat);
        }
        let (header, _) =
            object::from_bytes::<FileHeader64<Le>>(head).map_err(|()| Obstacle::Truncated)?;
        let architecture = architecture(head)?;
        let kind = u16::from_le_bytes([head[16], head[17]]);
        if kind != libc::ET_EXEC && kind != libc::ET_DYN {
            return Err(Obstacle::Malformed("is an ELF file, but not an executable"));
        }
        let count = usize::from(header.e_phnum.get(Le));
        if usize::from(header.e_phentsize.get(Le)) != PROGRAM_HEADER_SIZE || count == 0 {
            return Err(Obstacle::Malformed("has no valid program headers"));
        }
        let headers_offset = header.e_phoff.get(Le);
        let mut table = vec![0; count * PROGRAM_HEADER_SIZE];
        file.read_exact_at(&mut table, headers_offset).map_err(|_| Obstacle::Truncated)?;
        let headers = object::slice_from_all_bytes(&table).map_err(|()| Obstacle::Truncated)?;

        let elf = Self {
            path: procfs::descriptor_path(None, file.as_raw_fd()).map(Into::into),
            file,
            architecture,
            is_position_independent: kind == libc::ET_DYN,
            entry: header.e_entry.get(Le),
            headers_offset,
            segments: headers.iter().map(Segment::from).collect(),
        };
        elf.check_segments()?;
        Ok(elf)
    }

    fn check_segments(&self) -> Result<(), Obstacle> {
        const ADDRESS_LIMIT: u64 = 1 << 47;
        let file_size = self.file.metadata().map_or(0, |metadata| metadata.len());
        if self.loaded().next().is_none() {
            return Err(Obstacle::Malformed("has nothing to load"));
        }
        for segment in self.loaded() {
            let has_bytes = segment.file_size > 0;
            if segment.file_size > segment.memory_size
                || segment.address.saturating_add(segment.memory_size) > ADDRESS_LIMIT
                || (has_bytes && segment.address % PAGE_SIZE != segment.offset % PAGE_SIZE)
            {
                return Err(Obstacle::Malformed("has an invalid segment"));
            }
            if has_bytes && segment.offset.saturating_add(segment.file_size) > file_size {
                return Err(Obstacle::Truncated);
            }
        }
        Ok(())
    }

    pub(super) fn interpreter_path(&self) -> Result<Option<PathBuf>, Obstacle> {
        let Some(segment) = self.segment(libc::PT_INTERP) else { return Ok(None) };
        if !(2..=libc::PATH_MAX as u64).contains(&segment.file_size) {
            return Err(Obstacle::Malformed("names an invalid interpreter"));
        }
        let mut name = vec![0; segment.file_size as usize];
        self.file.read_exact_at(&mut name, segment.offset).map_err(|_| Obstacle::Truncated)?;
        Ok(name.split(|&byte| byte == 0).next().map(|name| OsStr::from_bytes(name).into()))
    }

    pub(super) fn wants_executable_stack(&self) -> bool {
        self.segment(libc::PT_GNU_STACK).is_some_and(|stack| stack.protection & PROT_EXEC != 0)
    }

    /// A position-independent file goes at `base`, or else wherever the next mapping would.
    pub(super) fn map(&self, memory: &mut AddressSpace, base: Option<u64>) -> SysResult<MappedElf> {
        let low = self.loaded().map(|segment| segment.pages().start).min().unwrap_or(0);
        let high = self.loaded().map(|segment| segment.pages().end).max().unwrap_or(0);
        let alignments = self.loaded().map(|segment| segment.alignment);
        let alignment = alignments.filter(|it| it.is_power_of_two()).max().unwrap_or(1);
        let bias = match base {
            _ if !self.is_position_independent => 0,
            Some(base) => base.next_multiple_of(alignment).wrapping_sub(low),
            None => {
                memory.map(MapRequest::anonymous(0..high - low, PROT_NONE, 0))?.wrapping_sub(low)
            }
        };
        let extent = low.wrapping_add(bias)..high.wrapping_add(bias);
        memory.unmap(extent.clone())?;
        for segment in self.loaded() {
            self.map_segment(
                memory,
                Segment { address: segment.address.wrapping_add(bias), ..segment },
            )?;
        }

        let holds_headers = |segment: &Segment| {
            (segment.offset..segment.offset.saturating_add(segment.file_size))
                .contains(&self.headers_offset)
        };
        let headers = self.loaded().find(holds_headers);
        let headers = headers.map_or(0, |it| it.address + (self.headers_offset - it.offset));
        Ok(MappedElf {
            bias,
            extent,
            entry: self.entry.wrapping_add(bias),
            headers: headers.wrapping_add(bias),
            header_count: self.segments.len() as u64,
        })
    }

    fn map_segment(&self, memory: &mut AddressSpace, segment: Segment) -> SysResult<()> {
        let pages = segment.pages();
        let bytes_end = segment.address + segment.file_size;
        let mut file_end = pages.start;
        if segment.file_size > 0 {
            file_end = round_to_pages(bytes_end)?;
            memory.map(MapRequest {
                address: pages.start,
                length: file_end - pages.start,
                protection: segment.protection,
                flags: libc::MAP_PRIVATE | MAP_FIXED,
                descriptor: self.file.as_raw_fd(),
                offset: segment.offset - segment.address % PAGE_SIZE,
                path: self.path.clone(),
                carrier: None,
            })?;
            if segment.memory_size > segment.file_size && segment.protection & PROT_WRITE != 0 {
                memory.write(GuestAddr(bytes_end), &vec![0; (file_end - bytes_end) as usize])?;
            }
        }
        if file_end < pages.end {
            let protection = segment.protection | PROT_READ | PROT_WRITE;
            memory.map(MapRequest::anonymous(file_end..pages.end, protection, MAP_FIXED))?;
        }
        Ok(())
    }

    fn segment(&self, kind: u32) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.kind == kind)
    }

    fn loaded(&self) -> impl Iterator<Item = Segment> {
        let is_loaded =
            |segment: &Segment| segment.kind == libc::PT_LOAD && segment.memory_size > 0;
        self.segments.iter().copied().filter(is_loaded)
    }
}

impl Segment {
    fn pages(&self) -> Range<u64> {
        GuestAddr(self.address).page_start().0
            ..(self.address + self.memory_size).next_multiple_of(PAGE_SIZE)
    }
}

impl From<&ProgramHeader64<Le>> for Segment {
    fn from(header: &ProgramHeader64<Le>) -> Self {
        let flags = header.p_flags.get(Le).0;
        let rights = [(libc::PF_R, PROT_READ), (libc::PF_W, PROT_WRITE), (libc::PF_X, PROT_EXEC)];
        Self {
            kind: header.p_type.get(Le).0,
            protection: rights.iter().filter(|(flag, _)| flags & flag != 0).map(|it| it.1).sum(),
            offset: header.p_offset.get(Le),
            address: header.p_vaddr.get(Le),
            file_size: header.p_filesz.get(Le),
            memory_size: header.p_memsz.get(Le),
            alignment: header.p_align.get(Le),
        }
    }
}

fn architecture(head: &[u8]) -> Result<Architecture, Obstacle> {
    let machine = match head[libc::EI_DATA] {
        libc::ELFDATA2MSB => u16::from_be_bytes([head[18], head[19]]),
        _ => u16::from_le_bytes([head[18], head[19]]),
    };
    let is_usual =
        [head[libc::EI_CLASS], head[libc::EI_DATA]] == [libc::ELFCLASS64, libc::ELFDATA2LSB];
    let foreign = |foreign| match HAS_UNICORN {
        true => Ok(Architecture::Foreign(foreign)),
        false => Err(Obstacle::NeedsUnicorn(foreign)),
    };
    let name = match machine {
        libc::EM_X86_64 if is_usual => return Ok(Architecture::X86_64),
        libc::EM_AARCH64 if is_usual => return foreign(Foreign::Aarch64),
        libc::EM_RISCV if is_usual => return foreign(Foreign::Riscv64),
        libc::EM_X86_64 => "32-bit x86-64 (x32)",
        libc::EM_386 => "32-bit x86",
        libc::EM_AARCH64 => "big-endian or ILP32 AArch64",
        libc::EM_ARM => "32-bit Arm",
        libc::EM_RISCV => "32-bit or big-endian RISC-V",
        libc::EM_PPC | libc::EM_PPC64 => "PowerPC",
        libc::EM_S390 => "s390",
        libc::EM_MIPS => "MIPS",
        other => return Err(Obstacle::Foreign(format!("ELF machine {other}"))),
    };
    Err(Obstacle::Foreign(name.to_owned()))
}

/// The size of a whole ELF file that is in memory, and ends with its section headers.
pub(super) fn image_size(memory: &AddressSpace, start: GuestAddr) -> SysResult {
    let mut head = [0; size_of::<FileHeader64<Le>>()];
    memory.read(start, &mut head)?;
    let (header, _) = object::from_bytes::<FileHeader64<Le>>(&head).map_err(|()| Errno::ENOEXEC)?;
    let sections = u64::from(header.e_shnum.get(Le)) * u64::from(header.e_shentsize.get(Le));
    Ok(header.e_shoff.get(Le) + sections)
}
