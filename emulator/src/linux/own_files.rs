//! Makes `/proc/self` describe the guest instead of emul.

use std::ffi::CString;
use std::fmt::Write;
use std::ops::Range;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::address_space::AddressSpace;
use super::host::{self, pointer};
use super::loader::Image;
use super::procfs::{Line, base_folder, parse_mapping};
use crate::GuestAddr;
use crate::address::PAGE_SIZE;

/// The column at which a line of `maps` has its name.
const NAME_COLUMN: usize = 73;

/// A file of this process's that would give emul away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OwnFile {
    Executable,
    Maps,
    DetailedMaps,
    CommandLine,
    AuxiliaryVector,
    Memory,
}

impl OwnFile {
    /// `path` may be relative to the descriptor `folder`.
    pub(super) fn recognise(folder: RawFd, path: &Path) -> Option<Self> {
        let file = match path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').next()? {
            b"exe" => Self::Executable,
            b"maps" => Self::Maps,
            b"smaps" => Self::DetailedMaps,
            b"cmdline" => Self::CommandLine,
            b"auxv" => Self::AuxiliaryVector,
            b"mem" => Self::Memory,
            _ => return None,
        };
        let parent = base_folder(None, folder).join(path).parent()?.canonicalize().ok()?;
        let rest = parent.strip_prefix("/proc").ok()?;
        // A thread has a folder of its own beside its process's, though none is listed.
        let is_own = Path::new("/proc/self/task").join(rest.iter().next()?).exists();
        (is_own && matches!(rest.components().count(), 1 | 3)).then_some(file)
    }

    /// What the guest is to read, unless that is what the kernel says.
    pub(super) fn contents(
        self,
        image: &Image,
        memory: &AddressSpace,
        hides_inodes: bool,
    ) -> Option<Vec<u8>> {
        let maps = |path| Some(guest_maps(&std::fs::read(path).ok()?, memory, hides_inodes));
        match self {
            Self::Executable | Self::Memory => None,
            Self::Maps => maps("/proc/self/maps"),
            Self::DetailedMaps => maps("/proc/self/smaps"),
            Self::CommandLine => command_line(image, memory),
            Self::AuxiliaryVector => {
                Some(image.stack.auxiliary_vector.iter().flat_map(|it| it.to_le_bytes()).collect())
            }
        }
    }
}

/// A title that has overwritten the end of the arguments runs on into the environment.
fn command_line(image: &Image, memory: &AddressSpace) -> Option<Vec<u8>> {
    let (arguments, environment) = (&image.stack.arguments, &image.stack.environment);
    let mut bytes = vec![0; (arguments.end - arguments.start) as usize];
    memory.read(GuestAddr(arguments.start), &mut bytes).ok()?;
    if bytes.last().is_some_and(|&last| last != 0) {
        bytes.resize((environment.end - arguments.start).min(PAGE_SIZE) as usize, 0);
        memory.read(GuestAddr(arguments.start), &mut bytes).ok()?;
        bytes.truncate(bytes.iter().position(|&byte| byte == 0).map_or(usize::MAX, |at| at + 1));
    }
    Some(bytes)
}

/// Has the kernel show the guest's name, arguments, environment and stack, also to other processes.
/// A kernel without checkpoint support only takes the name.
pub(super) fn present_as(image: &Image) {
    let name = image.executed_as.file_name().unwrap_or_default();
    let name = CString::new(name.as_bytes()).unwrap_or_default();
    let _ = rustix::thread::set_name(&name);

    let Image { code, stack, .. } = image;
    let (auxiliary_vector, keep_executable) = (&*stack.auxiliary_vector, u64::from(u32::MAX) << 32);
    let _ = host::describe_memory([
        code.start,
        code.end,
        code.end,
        code.end,
        0,
        0,
        stack.pointer.0,
        stack.arguments.start,
        stack.arguments.end,
        stack.environment.start,
        stack.environment.end,
        pointer(auxiliary_vector),
        keep_executable | size_of_val(auxiliary_vector) as u64,
    ]);
}

/// The guest's part of the kernel's `maps` or `smaps`.
fn guest_maps(host_maps: &[u8], memory: &AddressSpace, hides_inodes: bool) -> Vec<u8> {
    let mut output = Vec::new();
    let mut keeps_details = false;
    for line in host_maps.split_inclusive(|&byte| byte == b'\n') {
        let Some(Line { range, fields, name }) = parse_mapping(line) else {
            output.extend(if keeps_details { line } else { &[] });
            continue;
        };
        let fields = match hides_inodes {
            true => format!("{} {} 00:00 0", fields[0], fields[1]),
            false => fields.join(" "),
        };
        let is_vdso = name.starts_with(b"[vdso]") || name.starts_with(b"[vvar");
        let parts =
            if is_vdso && memory.has_vdso() { vec![range] } else { memory.owned_parts(range) };
        keeps_details = !parts.is_empty();
        for part in parts {
            let name = if name.is_empty() { special_name(&part, memory).as_bytes() } else { name };
            let mut text = format!("{:08x}-{:08x} {fields} ", part.start, part.end);
            if !name.is_empty() {
                let _ = write!(text, "{:1$}", "", NAME_COLUMN.saturating_sub(text.len()).max(1));
            }
            output.extend([text.as_bytes(), name, b"\n"].concat());
        }
    }
    output
}

fn special_name(range: &Range<u64>, memory: &AddressSpace) -> &'static str {
    let heap = memory.heap();
    match () {
        () if range.end == memory.plan().stack.end => "[stack]",
        () if range.start < heap.end && heap.start < range.end => "[heap]",
        () => "",
    }
}
