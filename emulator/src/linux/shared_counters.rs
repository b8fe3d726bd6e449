//! Memory that all the emul processes of one process tree share.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::AtomicU64;

use rustix::fs::{MemfdFlags, Mode, memfd_create};
use rustix::process::{Resource, getrlimit};

use super::HiddenFile;

/// Counters that start at 0, survive `fork`, and stay mapped until the process ends. Those that
/// are never touched take no memory.
pub struct SharedCounters {
    counters: &'static [AtomicU64],
    /// `None` if the host allows no such file; the counters then end at an `exec`.
    file: Option<HiddenFile>,
}

impl SharedCounters {
    pub fn new(count: usize) -> io::Result<Self> {
        Self::map(count, memory_file(bytes(count)).ok())
    }

    /// Takes over the counters for which an earlier emul called [`Self::inherit_across_exec`].
    pub fn adopt(count: usize, number: RawFd) -> io::Result<Self> {
        Self::in_file(count, HiddenFile::adopt(number)?)
    }

    /// Those of another process, whose file this one has opened.
    pub(super) fn open(count: usize, file: File) -> io::Result<Self> {
        Self::in_file(count, HiddenFile::duplicate(file)?)
    }

    fn in_file(count: usize, file: HiddenFile) -> io::Result<Self> {
        if file.with_file(File::metadata)?.len() != bytes(count) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Self::map(count, Some(file))
    }

    pub fn inherit_across_exec(&self) -> Option<RawFd> {
        self.file.as_ref().map(HiddenFile::inherit_across_exec)
    }

    pub(super) fn file(&self) -> Option<&HiddenFile> {
        self.file.as_ref()
    }

    fn map(count: usize, file: Option<HiddenFile>) -> io::Result<Self> {
        let (flags, number) = match &file {
            Some(file) => (libc::MAP_SHARED, file.with_file(File::as_raw_fd)),
            None => (libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1),
        };
        let (length, protection) = (bytes(count) as usize, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: without MAP_FIXED, nothing is replaced.
        let start =
            unsafe { libc::mmap(std::ptr::null_mut(), length, protection, flags, number, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the mapping is aligned, long enough, never unmapped and only used atomically.
        let counters = unsafe { std::slice::from_raw_parts(start.cast(), count) };
        Ok(Self { counters, file })
    }
}

impl Deref for SharedCounters {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        self.counters
    }
}

fn bytes(count: usize) -> u64 {
    (count * size_of::<AtomicU64>()) as u64
}

fn memory_file(length: u64) -> io::Result<HiddenFile> {
    // Going past the limit would raise SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < length) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let file = File::from(memfd_create(c"emul", MemfdFlags::CLOEXEC)?);
    file.set_len(length)?;
    // A process of the run may become another user's, who can then reach its files through `/proc`.
    rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
    HiddenFile::duplicate(file)
}
