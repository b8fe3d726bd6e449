//! Makes `/proc/self` describe the guest instead of emul.

use std::borrow::Cow;
use std::ffi::CString;
use std::fmt::Write;
use std::ops::Range;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use syscalls::Sysno;

use super::AddressSpace;
use super::host::{HostCall, pointer};
use super::kernel::Kernel;
use super::loader::Image;
use super::signal::SignalSet;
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
    pub(super) fn contents(self, kernel: &Kernel) -> Option<Vec<u8>> {
        let Kernel { image, memory, .. } = kernel;
        let maps =
            |path| Some(guest_maps(&std::fs::read(path).ok()?, memory, kernel.is_deterministic()));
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

/// The letter for what the kernel is doing with a thread, such as `R` for running it.
pub(super) fn task_state(tid: i32) -> Option<u8> {
    let status = std::fs::read(format!("/proc/{tid}/task/{tid}/stat")).ok()?;
    status.rsplit(|&byte| byte == b')').next()?.get(1).copied()
}

/// The signals that the kernel has queued for a thread, or else for the process.
pub(super) fn pending_signals(tid: Option<i32>) -> SignalSet {
    let pending = match tid {
        Some(tid) => field(format!("/proc/self/task/{tid}/status"), "SigPnd:", 16),
        None => field("/proc/self/status", "ShdPnd:", 16),
    };
    SignalSet(pending.unwrap_or(0))
}

/// How often a timer descriptor has expired since it was read; `None` for any other descriptor.
pub(super) fn unread_expirations(descriptor: RawFd) -> Option<u64> {
    field(folder_of(None).join(format!("fdinfo/{descriptor}")), "ticks:", 10)
}

fn field(path: impl AsRef<Path>, name: &str, radix: u32) -> Option<u64> {
    let text = std::fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&text);
    u64::from_str_radix(text.lines().find_map(|line| line.strip_prefix(name))?.trim(), radix).ok()
}

/// Whether a file has figures that differ each time that it is read.
pub(super) fn is_ever_changing(path: &Path) -> bool {
    const NAMES: &str = "stat statm status io sched schedstat smaps smaps_rollup vmstat diskstats \
                         interrupts softirqs uuid entropy_avail";
    let is_figures = || NAMES.split(' ').any(|name| path.ends_with(name));
    let is_simulated = path == Path::new("/proc/stat");
    path.starts_with("/proc") && !is_simulated && (is_figures() || path.starts_with("/proc/net"))
}

/// Whether a device number is that of `/proc` or `/sys`, whose files are as old as the first look.
pub(super) fn is_kernel_file_system(device: u64) -> bool {
    static DEVICES: LazyLock<[Option<u64>; 2]> = LazyLock::new(|| {
        ["/proc/self", "/sys/kernel"].map(|path| Some(std::fs::metadata(path).ok()?.dev()))
    });
    DEVICES.contains(&Some(device))
}

/// What the kernel has mapped in this process, for the guest and for emul.
pub(super) fn mapped_ranges() -> Option<Vec<Range<u64>>> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    Some(maps.split(|&byte| byte == b'\n').filter_map(parse_mapping).map(|it| it.range).collect())
}

pub(super) fn may_lock_any_amount() -> bool {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    field("/proc/thread-self/status", "CapEff:", 16).is_some_and(|held| held & CAP_IPC_LOCK != 0)
}

/// The folder in `/proc` of another process, or of the calling kernel thread.
fn folder_of(process: Option<i32>) -> PathBuf {
    process.map_or("/proc/thread-self".into(), |pid| format!("/proc/{pid}").into())
}

/// A path for the folder that a process's relative paths start from in an `*at` call.
pub(super) fn base_folder(process: Option<i32>, folder: RawFd) -> PathBuf {
    match (process, folder) {
        (None, libc::AT_FDCWD) => ".".into(),
        (_, libc::AT_FDCWD) => folder_of(process).join("cwd"),
        _ => folder_of(process).join(format!("fd/{folder}")),
    }
}

/// The path of an open file, unless it has been deleted or never had one.
pub(super) fn descriptor_path(process: Option<i32>, descriptor: RawFd) -> Option<PathBuf> {
    let path = std::fs::read_link(base_folder(process, descriptor)).ok()?;
    (path.is_absolute() && !path.as_os_str().as_bytes().ends_with(b" (deleted)")).then_some(path)
}

/// Whether an open folder is the process's own `fd` or `fdinfo`.
pub(super) fn lists_own_descriptors(process: Option<i32>, folder: RawFd) -> bool {
    let own = folder_of(Some(process.unwrap_or(std::process::id() as i32)));
    descriptor_path(process, folder).is_some_and(|path| {
        path.starts_with(own) && (path.ends_with("fd") || path.ends_with("fdinfo"))
    })
}

/// Has the kernel show the guest's name, arguments, environment and stack, also to other processes.
/// A kernel without checkpoint support only takes the name.
pub(super) fn present_as(image: &Image) {
    let name = image.executed_as.file_name().unwrap_or_default();
    let name = CString::new(name.as_bytes()).unwrap_or_default();
    let _ = HostCall::new(Sysno::prctl, [libc::PR_SET_NAME as u64, pointer(&*name)]).run();

    // The kernel's program break stays emul's.
    let own_break = HostCall::new(Sysno::brk, [0]).run().unwrap_or(0);
    let Image { code, stack, .. } = image;
    let keep_executable = u64::from(u32::MAX) << 32;
    let map = [
        [code.start, code.end],
        [code.end, code.end],
        [own_break, own_break],
        [stack.pointer.0, stack.arguments.start],
        [stack.arguments.end, stack.environment.start],
        [stack.environment.end, pointer(&*stack.auxiliary_vector)],
        [keep_executable | size_of_val(&*stack.auxiliary_vector) as u64, 0],
    ];
    let size = size_of_val(&map) as u64 - 8;
    let arguments = [libc::PR_SET_MM as u64, libc::PR_SET_MM_MAP as u64, pointer(&map), size];
    let _ = HostCall::new(Sysno::prctl, arguments).run();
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

/// A line of `maps`.
struct Line<'a> {
    range: Range<u64>,
    /// The permissions, offset, device and inode.
    fields: [Cow<'a, str>; 4],
    name: &'a [u8],
}

fn parse_mapping(line: &[u8]) -> Option<Line<'_>> {
    let mut words = line.strip_suffix(b"\n").unwrap_or(line).splitn(6, |&byte| byte == b' ');
    let (start, end) = str::from_utf8(words.next()?).ok()?.split_once('-')?;
    let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    let fields: Vec<_> = words.by_ref().take(4).map(String::from_utf8_lossy).collect();
    let name = words.next().unwrap_or_default().trim_ascii_start();
    Some(Line { range, fields: fields.try_into().ok()?, name })
}
