//! Keeps up with the names that the guest gives its generated code.
//!
//! The perf map is read whenever the guest may have written to it, so that a function which is
//! named before it runs is known when it is translated.

use emul_symbols::{PerfMap, PerfMapFile};

#[derive(Default)]
pub(crate) struct GeneratedCode {
    names: PerfMap,
    file: Option<PerfMapFile>,
    /// Whether any code is in no ELF file. Most programs have none, and their calls cost nothing.
    exists: bool,
}

impl GeneratedCode {
    pub(crate) fn names(&self) -> &PerfMap {
        &self.names
    }

    /// A forked child keeps its parent's names, and adds its own.
    pub(crate) fn process_identified(&mut self, pid: u32) {
        self.file = Some(PerfMapFile::of_process(pid));
    }

    pub(crate) fn syscall_returned(&mut self, name: &str) {
        let is_watching = self.exists || self.file.as_ref().is_some_and(PerfMapFile::exists);
        let may_change = |it: &&str| name.contains(it);
        if is_watching
            && ["write", "open", "creat", "truncate", "rename", "unlink"].iter().any(may_change)
        {
            self.read();
        }
    }

    /// For a map that emul asked for, and that nobody else wants.
    pub(crate) fn remove_file(&self) {
        if let Some(file) = self.file.as_ref().filter(|_| !self.names.functions().is_empty()) {
            _ = std::fs::remove_file(file.path());
        }
    }

    pub(super) fn code_mapped(&mut self) {
        if !std::mem::replace(&mut self.exists, true) {
            self.read();
        }
    }

    pub(super) fn read(&mut self) {
        self.file.iter_mut().for_each(|file| file.read_into(&mut self.names));
    }
}
