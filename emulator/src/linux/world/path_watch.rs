//! Notices a process that polls for a file which another process makes or removes.
//!
//! A path that comes or goes between two looks is no leak if the process changed it itself, or if a
//! child did that it started and waited for in between. Anything else depends on timing.

use std::hash::BuildHasher;
use std::path::Path;

use rustc_hash::{FxBuildHasher, FxHashMap};

/// A program looks at a path once or twice before it has it built. More often is polling.
const PATIENT_LOOKS: u32 = 2;
const MOST_PATHS: usize = 4096;

#[derive(Default)]
pub(super) struct PathWatch {
    /// By a hash of the path.
    looks: FxHashMap<u64, Looks>,
    started: u64,
    reaped: u64,
}

/// A series of looks with one answer.
#[derive(Clone, Copy)]
struct Looks {
    existed: bool,
    count: u32,
    /// At the last look: how many children had been started, and whether one was still about.
    started: u64,
    had_children: bool,
}

impl PathWatch {
    pub(super) fn child_started(&mut self) {
        self.started += 1;
    }

    pub(super) fn child_reaped(&mut self) {
        self.reaped += 1;
    }

    /// The process has itself changed what paths mean.
    pub(super) fn forget(&mut self) {
        self.looks.clear();
    }

    /// Whether the answer has changed in a way that depends on timing.
    pub(super) fn looked(&mut self, path: &Path, exists: bool) -> bool {
        if self.looks.len() == MOST_PATHS {
            self.forget();
        }
        let (started, had_children) = (self.started, self.started > self.reaped);
        let first = Looks { existed: exists, count: 0, started, had_children };
        let last = self.looks.entry(FxBuildHasher.hash_one(path)).or_insert(first);
        let is_same = last.existed == exists;
        let is_explained =
            started > last.started && !last.had_children && last.count <= PATIENT_LOOKS;
        *last = Looks { count: if is_same { last.count.saturating_add(1) } else { 1 }, ..first };
        !is_same && !is_explained
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `-` and `+` are looks, `(` starts a child, `)` reaps one, and `!` is a change of our own.
    fn leaks(story: &str) -> bool {
        let mut watch = PathWatch::default();
        story.chars().any(|event| {
            match event {
                '(' => watch.child_started(),
                ')' => watch.child_reaped(),
                '!' => watch.forget(),
                look => return watch.looked("file".as_ref(), look == '+'),
            }
            false
        })
    }

    #[test]
    fn only_changes_in_another_process_s_own_time_leak() {
        for story in ["-----", "-()+", "--()++()-", "----!+", "(+++)"] {
            assert!(!leaks(story), "{story}");
        }
        for story in ["-+", "+-", "(-+", "(-()+", "-()-()-()+"] {
            assert!(leaks(story), "{story}");
        }
    }
}
