//! Interned names of objects, files and functions.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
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
pub struct Names {
    by_id: Vec<Arc<[u8]>>,
    ids: FxHashMap<Arc<[u8]>, NameId>,
}

impl Default for Names {
    fn default() -> Self {
        let mut names = Names { by_id: Vec::new(), ids: FxHashMap::default() };
        names.intern("???");
        names
    }
}

impl Names {
    pub fn intern(&mut self, name: impl AsRef<[u8]>) -> NameId {
        let name = name.as_ref();
        if let Some(&id) = self.ids.get(name) {
            return id;
        }
        let id = NameId(self.by_id.len() as u32);
        let name: Arc<[u8]> = name.into();
        self.by_id.push(Arc::clone(&name));
        self.ids.insert(name, id);
        id
    }

    pub fn intern_path(&mut self, path: &Path) -> NameId {
        self.intern(path.as_os_str().as_bytes())
    }

    pub fn bytes(&self, id: NameId) -> &[u8] {
        &self.by_id[id.index()]
    }

    pub fn path(&self, id: NameId) -> &Path {
        Path::new(OsStr::from_bytes(self.bytes(id)))
    }

    /// The name as text. Bytes that are not UTF-8 become `\xNN`, so distinct names stay distinct.
    pub fn text(&self, id: NameId) -> Cow<'_, str> {
        bytes_as_text(self.bytes(id))
    }

    pub fn ids(&self) -> impl ExactSizeIterator<Item = NameId> + use<> {
        (0..self.by_id.len() as u32).map(NameId)
    }
}

pub(crate) fn bytes_as_text(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let chunks = bytes.utf8_chunks();
    chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}
