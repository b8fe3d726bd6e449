//! A folder of one test's own, in which its commands run.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::{ProfileText, emul_path};

/// Removed when dropped, unless the test is failing.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("emul-test-").expect("a temporary folder"))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// A command that runs here, with nothing to read and none of the user's Valgrind options.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path()).stdin(Stdio::null()).env_remove("VALGRIND_OPTS");
        command
    }

    pub fn emul(&self) -> Command {
        self.command(emul_path())
    }

    /// Creates a file, and the folders above it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().expect("the file is in a folder"))
            .and_then(|()| fs::write(&path, contents))
            .unwrap_or_else(|error| panic!("{name}: {error}"));
        path
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        match fs::read(self.path().join(name)) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => panic!("{name}: {error}; the folder holds {:?}", self.files("")),
        }
    }

    /// Reads a Cachegrind or Callgrind file.
    #[track_caller]
    pub fn profile(&self, name: &str) -> ProfileText {
        ProfileText::new(self.read(name))
    }

    /// The names here that start with `prefix`, sorted.
    pub fn files(&self, prefix: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path()).expect("the folder exists").flatten();
        let mut names: Vec<String> = entries
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .filter(|name| name.starts_with(prefix))
            .collect();
        names.sort();
        names
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.disable_cleanup(true);
            eprintln!("the test's files are kept in {}", self.path().display());
        }
    }
}
