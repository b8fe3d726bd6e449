//! Notices a process that polls for a file which something outside the run makes or removes.
//!
//! A path that comes or goes between two looks is no leak if the run has changed a folder meanwhile.

use std::hash::BuildHasher;
use std::path::Path;

use rustc_hash::{FxBuildHasher, FxHashMap};

const MOST_PATHS: usize = 4096;

#[derive(Default)]
pub(super) struct PathWatch {
    /// Whether each existed, by a hash of the path.
    looks: FxHashMap<u64, bool>,
    /// How often the run had changed a folder at the time of those looks.
    renamings: u64,
}

impl PathWatch {
    /// Whether the answer has changed, and the run is not the cause.
    pub(super) fn looked(&mut self, path: &Path, exists: bool, renamings: u64) -> bool {
        if std::mem::replace(&mut self.renamings, renamings) != renamings
            || self.looks.len() == MOST_PATHS
        {
            self.looks.clear();
        }
        self.looks.insert(FxBuildHasher.hash_one(path), exists) == Some(!exists)
    }
}

#[test]
fn only_a_change_that_the_run_did_not_make_leaks() {
    let mut watch = PathWatch::default();
    let looks = [(false, 0), (false, 0), (true, 1), (true, 1), (false, 1)];
    let leaks = looks.map(|(exists, renamings)| watch.looked("file".as_ref(), exists, renamings));
    assert_eq!(leaks, [false, false, false, false, true]);
}
