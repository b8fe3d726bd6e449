//! Descriptors on simulated files and folders.
//!
//! Each is a memory file, which holds the text or the listing, and whose name holds the simulated
//! path. So emul keeps no record of them, and they survive `dup`, `fork` and `exec`.

use std::ffi::{CString, OsStr};
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxBuildHasher;

const FILE: &str = "emul-file:";
const FOLDER: &str = "emul-folder:";

/// What a descriptor or a path stands for.
pub(in crate::linux) struct Simulated {
    pub path: PathBuf,
    pub is_folder: bool,
}

impl Simulated {
    /// `link` is the descriptor's entry in `/proc`.
    pub(in crate::linux) fn behind(link: &Path) -> Option<Self> {
        let target = std::fs::read_link(link).ok()?;
        let name = target.as_os_str().as_bytes().strip_prefix(b"/memfd:")?;
        let name = name.strip_suffix(b" (deleted)")?;
        [(FILE, false), (FOLDER, true)].into_iter().find_map(|(prefix, is_folder)| {
            let path = OsStr::from_bytes(name.strip_prefix(prefix.as_bytes())?).into();
            Some(Self { path, is_folder })
        })
    }

    pub(in crate::linux) fn memory_file_name(&self) -> CString {
        const LONGEST: usize = 249;
        let prefix = if self.is_folder { FOLDER } else { FILE };
        let name = prefix.bytes().chain(self.path.as_os_str().as_bytes().iter().copied());
        CString::new(Vec::from_iter(name.take(LONGEST))).unwrap_or_default()
    }

    /// Something real of the same kind, about which the kernel can answer in its place.
    pub(in crate::linux) fn stand_in(&self) -> &'static Path {
        Path::new(if self.is_folder { "/proc/fs" } else { "/proc/version" })
    }
}

pub(in crate::linux) fn inode_number(path: &Path) -> u64 {
    FxBuildHasher.hash_one(path) >> 33 | 1
}

/// What `getdents64` returns for a whole folder. Each entry's `d_off` is the offset of the next.
pub(in crate::linux) fn listing(folder: &Path, names: &[(String, bool)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let names = names.iter().map(|(name, is_folder)| (name.as_str(), *is_folder));
    for (name, is_folder) in [(".", true), ("..", true)].into_iter().chain(names) {
        let length = (Entries::NAME + name.len() + 1).next_multiple_of(8);
        let end = bytes.len() + length;
        bytes.extend(inode_number(&folder.join(name)).to_le_bytes());
        bytes.extend((end as u64).to_le_bytes());
        bytes.extend((length as u16).to_le_bytes());
        bytes.push(if is_folder { libc::DT_DIR } else { libc::DT_REG });
        bytes.extend(name.bytes());
        bytes.resize(end, 0);
    }
    bytes
}

/// The whole `struct linux_dirent64`s at the start of some bytes.
pub(in crate::linux) struct Entries<'a>(pub &'a mut [u8]);

impl Entries<'_> {
    const LENGTH: usize = std::mem::offset_of!(libc::dirent64, d_reclen);
    pub(in crate::linux) const NAME: usize = std::mem::offset_of!(libc::dirent64, d_name);
}

impl<'a> Iterator for Entries<'a> {
    type Item = &'a mut [u8];

    fn next(&mut self) -> Option<Self::Item> {
        let length = u16::from_le_bytes(*self.0.get(Self::LENGTH..)?.first_chunk()?).into();
        let (entry, rest) = std::mem::take(&mut self.0).split_at_mut_checked(length)?;
        self.0 = rest;
        (length > Self::NAME).then_some(entry)
    }
}
