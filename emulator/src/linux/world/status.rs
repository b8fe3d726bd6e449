//! A `struct stat` or `struct statx` that the kernel has filled in for the guest.

use std::mem::offset_of;

use libc::{stat, statx};

use super::files::Field;
use crate::GuestAddr;
use crate::linux::address_space::AddressSpace;
use crate::linux::clock::NANOSECONDS;
use crate::linux::host::{FileStatus, SysResult};

pub(in crate::linux) struct GuestStatus {
    address: GuestAddr,
    is_extended: bool,
    bytes: Vec<u8>,
}

impl GuestStatus {
    pub(in crate::linux) fn read(
        memory: &AddressSpace,
        address: GuestAddr,
        is_extended: bool,
    ) -> SysResult<Self> {
        let mut bytes = vec![0; if is_extended { size_of::<statx>() } else { size_of::<stat>() }];
        memory.read(address, &mut bytes).map(|()| Self { address, is_extended, bytes })
    }

    pub(in crate::linux) fn write(&self, memory: &AddressSpace) -> SysResult<()> {
        memory.write(self.address, &self.bytes)
    }

    /// Whether it may be a memory file.
    pub(in crate::linux) fn is_unlinked(&self) -> bool {
        self.get(self.pick(offset_of!(stat, st_nlink), offset_of!(statx, stx_nlink)), 4) == 0
    }

    pub(in crate::linux) fn set_inode(&mut self, number: u64) {
        self.set(self.inode_offset(), 8, number);
    }

    pub(super) fn file(&self) -> FileStatus {
        let device = |plain, major| match self.is_extended {
            true => libc::makedev(self.get(major, 4) as u32, self.get(major + 4, 4) as u32),
            false => self.get(plain, 8),
        };
        let mode = self.get(self.pick(offset_of!(stat, st_mode), offset_of!(statx, stx_mode)), 2);
        let modified = self.time_offset(Field::Modified).unwrap_or_default();
        FileStatus {
            kind: mode as u32 & libc::S_IFMT,
            file_system: device(offset_of!(stat, st_dev), offset_of!(statx, stx_dev_major)),
            inode: self.get(self.inode_offset(), 8),
            device: device(offset_of!(stat, st_rdev), offset_of!(statx, stx_rdev_major)),
            modified: FileStatus::time(self.get(modified, 8), self.get(modified + 8, 4)),
        }
    }

    pub(super) fn set_time(&mut self, field: Field, time: u64) {
        if let Some(offset) = self.time_offset(field) {
            self.set(offset, 8, time / NANOSECONDS);
            self.set(offset + 8, 4, time % NANOSECONDS);
        }
    }

    pub(super) fn set_block_size(&mut self, size: u64) {
        self.set(self.pick(offset_of!(stat, st_blksize), offset_of!(statx, stx_blksize)), 4, size);
    }

    fn inode_offset(&self) -> usize {
        self.pick(offset_of!(stat, st_ino), offset_of!(statx, stx_ino))
    }

    fn time_offset(&self, field: Field) -> Option<usize> {
        Some(match field {
            Field::Accessed => self.pick(offset_of!(stat, st_atime), offset_of!(statx, stx_atime)),
            Field::Modified => self.pick(offset_of!(stat, st_mtime), offset_of!(statx, stx_mtime)),
            Field::Changed => self.pick(offset_of!(stat, st_ctime), offset_of!(statx, stx_ctime)),
            Field::Born if self.is_extended => offset_of!(statx, stx_btime),
            _ => return None,
        })
    }

    fn pick(&self, plain: usize, extended: usize) -> usize {
        if self.is_extended { extended } else { plain }
    }

    fn get(&self, offset: usize, size: usize) -> u64 {
        self.bytes[offset..][..size].iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    fn set(&mut self, offset: usize, size: usize, value: u64) {
        self.bytes[offset..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
    }
}
