//! What the host's `/proc` says.

use std::borrow::Cow;
use std::ops::Range;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::signal::SignalSet;

/// The letter for what the kernel is doing with a thread, such as `R` for running it.
pub(super) fn task_state(tid: i32) -> Option<u8> {
    let status = std::fs::read(format!("/proc/{tid}/task/{tid}/stat")).ok()?;
    status.rsplit(|&byte| byte == b')').next()?.get(1).copied()
}

/// The same, but `S` only once the thread has left the CPU. The kernel shows `S` from the moment at
/// which a call prepares to sleep, although it may then find that it need not.
pub(super) fn exact_task_state(tid: i32) -> Option<u8> {
    let call = || std::fs::read(format!("/proc/{tid}/task/{tid}/syscall")).unwrap_or_default();
    task_state(tid).map(|it| if it == b'S' && call().starts_with(b"running") { b'R' } else { it })
}

/// The ids of a process's threads.
pub(super) fn tasks(pid: i32) -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub(super) fn parent_of(pid: i32) -> Option<i32> {
    field(format!("/proc/{pid}/status"), "PPid:", 10).map(|parent| parent as i32)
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

/// A line of `maps`.
pub(super) struct Line<'a> {
    pub range: Range<u64>,
    /// The permissions, offset, device and inode.
    pub fields: [Cow<'a, str>; 4],
    pub name: &'a [u8],
}

pub(super) fn parse_mapping(line: &[u8]) -> Option<Line<'_>> {
    let mut words = line.strip_suffix(b"\n").unwrap_or(line).splitn(6, |&byte| byte == b' ');
    let (start, end) = str::from_utf8(words.next()?).ok()?.split_once('-')?;
    let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    let fields: Vec<_> = words.by_ref().take(4).map(String::from_utf8_lossy).collect();
    let name = words.next().unwrap_or_default().trim_ascii_start();
    Some(Line { range, fields: fields.try_into().ok()?, name })
}
