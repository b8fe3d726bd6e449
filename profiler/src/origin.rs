//! What a run's settings were made from.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The first emul's options, folder and environment. Each emul that follows an `exec` makes its
/// settings from these again, as the guest may have changed the real ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub options: Vec<OsString>,
    folder: OsString,
    /// Those that have been asked for.
    variables: RefCell<BTreeMap<OsString, Option<OsString>>>,
}

impl Origin {
    pub fn here(options: Vec<OsString>) -> Self {
        // If the folder has been deleted, an absolute name still works, and another fails when used.
        let folder = std::env::current_dir().unwrap_or_else(|_| ".".into());
        Self { options, folder: folder.into(), variables: RefCell::default() }
    }

    pub fn folder(&self) -> &Path {
        self.folder.as_ref()
    }

    /// Where an option's path leads.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder().join(path).components().collect()
    }

    /// For a file that is read at once. While it can, the path stays as the user typed it.
    pub fn input(&self, path: impl AsRef<Path>) -> PathBuf {
        let has_moved = std::env::current_dir().is_ok_and(|folder| folder != self.folder());
        if has_moved { self.path(path) } else { path.as_ref().to_owned() }
    }

    pub fn variable(&self, name: &OsStr) -> Option<OsString> {
        let mut variables = self.variables.borrow_mut();
        variables.entry(name.to_owned()).or_insert_with(|| std::env::var_os(name)).clone()
    }
}
