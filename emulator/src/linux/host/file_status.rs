//! What kind of file a descriptor is open on.

#![allow(unsafe_code)]

use std::mem::offset_of;
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;

use emul_carrier::SysResult;
use syscalls::Sysno;

use super::queries::ask;

#[derive(Clone, Copy)]
pub(in crate::linux) struct FileStatus {
    /// The `S_IFMT` bits.
    pub kind: u32,
    pub file_system: u64,
    pub inode: u64,
    /// In nanoseconds, which may have wrapped around.
    pub modified: u64,
    /// Which device it is, if it is one.
    pub device: u64,
}

impl FileStatus {
    pub(in crate::linux) fn of(descriptor: RawFd) -> SysResult<Self> {
        const WORDS: usize = size_of::<libc::stat>() / 8;
        // SAFETY: the answer is a `struct stat`.
        let words = unsafe { ask::<WORDS>(None, Sysno::fstat, [descriptor as u64, 0, 0, 0], 1) }?;
        Ok(Self {
            kind: words[offset_of!(libc::stat, st_mode) / 8] as u32 & libc::S_IFMT,
            file_system: words[offset_of!(libc::stat, st_dev) / 8],
            modified: Self::time(
                words[offset_of!(libc::stat, st_mtime) / 8],
                words[offset_of!(libc::stat, st_mtime_nsec) / 8],
            ),
            inode: words[offset_of!(libc::stat, st_ino) / 8],
            device: words[offset_of!(libc::stat, st_rdev) / 8],
        })
    }

    pub(in crate::linux) fn time(seconds: u64, nanoseconds: u64) -> u64 {
        seconds.wrapping_mul(1_000_000_000).wrapping_add(nanoseconds)
    }

    /// `/dev/null`, `/dev/zero`, `/dev/urandom` and the like, which never block.
    pub(in crate::linux) fn is_memory_device(&self) -> bool {
        self.kind == libc::S_IFCHR && libc::major(self.device) == 1 && libc::minor(self.device) <= 9
    }

    /// Whether it is a pipe or a socket.
    pub(in crate::linux) fn is_channel(&self) -> bool {
        matches!(self.kind, libc::S_IFIFO | libc::S_IFSOCK)
    }

    pub(in crate::linux) fn is_terminal(&self) -> bool {
        self.kind == libc::S_IFCHR && matches!(libc::major(self.device), 4 | 5 | 136..=143)
    }
}

impl From<std::fs::Metadata> for FileStatus {
    fn from(file: std::fs::Metadata) -> Self {
        Self {
            kind: file.mode() & libc::S_IFMT,
            file_system: file.dev(),
            inode: file.ino(),
            modified: Self::time(file.mtime() as u64, file.mtime_nsec() as u64),
            device: file.rdev(),
        }
    }
}
