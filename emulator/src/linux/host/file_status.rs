//! What kind of file a descriptor is open on.

use std::mem::offset_of;
use std::os::fd::RawFd;

use syscalls::Sysno;

use super::call::{HostCall, SysResult, pointer_mut};

pub(in crate::linux) struct FileStatus {
    /// The `S_IFMT` bits.
    pub kind: u32,
    pub inode: u64,
    /// Which device it is, if it is one.
    pub device: u64,
}

impl FileStatus {
    pub(in crate::linux) fn of(descriptor: RawFd) -> SysResult<Self> {
        let mut words = [0_u64; size_of::<libc::stat>() / 8];
        HostCall::new(Sysno::fstat, [descriptor as u64, pointer_mut(&mut words)]).run()?;
        Ok(Self {
            kind: words[offset_of!(libc::stat, st_mode) / 8] as u32 & libc::S_IFMT,
            inode: words[offset_of!(libc::stat, st_ino) / 8],
            device: words[offset_of!(libc::stat, st_rdev) / 8],
        })
    }

    /// `/dev/null`, `/dev/zero`, `/dev/urandom` and the like, which never block.
    pub(in crate::linux) fn is_memory_device(&self) -> bool {
        self.kind == libc::S_IFCHR && libc::major(self.device) == 1 && libc::minor(self.device) <= 9
    }

    pub(in crate::linux) fn is_terminal(&self) -> bool {
        self.kind == libc::S_IFCHR && matches!(libc::major(self.device), 4 | 5 | 136..=143)
    }
}
