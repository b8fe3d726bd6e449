//! Interned names of objects, files and functions.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct NameId(pub(crate) u32);

impl NameId {
    /// `???`, which every table of names holds.
    pub const UNKNOWN: NameId = NameId(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Names are bytes, because paths and symbols need not be UTF-8.
#[derive(Clone, Debug)]
pub struct Names(IndexSet<Box<[u8]>, FxBuildHasher>);

impl Default for Names {
    fn default() -> Self {
        let mut names = Names(IndexSet::default());
        names.intern("???");
        names
    }
}

impl Names {
    pub fn intern(&mut self, name: impl AsRef<[u8]>) -> NameId {
        let name = name.as_ref();
        let index = self.0.get_index_of(name).unwrap_or_else(|| self.0.insert_full(name.into()).0);
        NameId(index as u32)
    }

    /// Adds another table's names, and gives the id here of each.
    pub fn intern_all(&mut self, other: &Names) -> Vec<NameId> {
        other.0.iter().map(|name| self.intern(name)).collect()
    }

    pub fn intern_path(&mut self, path: &Path) -> NameId {
        self.intern(path.as_os_str().as_bytes())
    }

    pub fn bytes(&self, id: NameId) -> &[u8] {
        &self.0[id.index()]
    }

    pub fn path(&self, id: NameId) -> &Path {
        Path::new(OsStr::from_bytes(self.bytes(id)))
    }

    /// The name as text. Bytes that are not UTF-8 become `\xNN`, so distinct names stay distinct.
    pub fn text(&self, id: NameId) -> Cow<'_, str> {
        bytes_as_text(self.bytes(id))
    }

    pub fn ids(&self) -> impl ExactSizeIterator<Item = NameId> + use<> {
        (0..self.0.len() as u32).map(NameId)
    }
}

pub(crate) fn bytes_as_text(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let chunks = bytes.utf8_chunks();
    chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}
