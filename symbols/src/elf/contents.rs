//! The bytes of a file, held without a descriptor so that they outlive its deletion.

#![allow(unsafe_code)]

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use memmap2::{Mmap, UncheckedAdvice};

/// Files up to this size are copied. That is as cheap as mapping them, and a small plug-in is the
/// kind of file that gets overwritten in place while a program runs.
const COPY_LIMIT: u64 = 128 << 10;

pub(crate) enum Contents {
    Copied(Vec<u8>),
    Mapped(Mmap),
}

/// What tells one version of a file from another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    inode: (u64, u64),
    size: u64,
    pub(crate) modified: Option<SystemTime>,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self {
            inode: (metadata.dev(), metadata.ino()),
            size: metadata.len(),
            modified: metadata.modified().ok(),
        }
    }

    /// Whether `path` is still the same file, with other contents.
    pub(crate) fn was_rewritten(&self, path: &Path) -> bool {
        let now = path.metadata().map(|metadata| Self::of(&metadata));
        now.is_ok_and(|now| now.inode == self.inode && now != *self)
    }
}

impl Contents {
    pub(crate) fn load(path: &Path) -> io::Result<(Self, Stamp)> {
        // Paths also come from debug information, and opening a pipe would block.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        let file = File::open(path)?;
        let stamp = Stamp::of(&file.metadata()?);
        if stamp.size <= COPY_LIMIT {
            let mut bytes = Vec::with_capacity(stamp.size as usize);
            file.take(stamp.size).read_to_end(&mut bytes)?;
            return Ok((Self::Copied(bytes), stamp));
        }
        // SAFETY: the mapping is read-only, and is sound while nobody rewrites the file in place.
        // The running guest relies on the same; for an object that the guest has since unloaded,
        // readers check `Stamp::was_rewritten` first.
        let map = unsafe { Mmap::map(&file)? };
        Ok((Self::Mapped(map), stamp))
    }

    /// Takes the pages read so far out of this process's resident memory.
    pub(crate) fn release_pages(&self) {
        if let Self::Mapped(map) = self {
            // SAFETY: nothing was written to the mapping, so the next read of any page brings back
            // the same bytes. If the kernel declines, the pages merely stay.
            let _ = unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
    }
}

impl Deref for Contents {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Copied(bytes) => bytes,
            Self::Mapped(map) => map,
        }
    }
}
