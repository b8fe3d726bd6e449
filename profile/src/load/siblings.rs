//! The other files of a run, which lie beside the one that the user names.

use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use crate::atomic::folder_of;
use crate::companion;

/// Replaces the empty `F` that `--separate-threads` leaves by `F-01`, `F-02` and so on, and drops
/// companions that a wildcard picked up beside their profiles.
pub(super) fn expand(paths: Vec<&Path>) -> Vec<PathBuf> {
    let named: FxHashSet<&Path> = paths.iter().copied().collect();
    let companions: FxHashSet<PathBuf> = paths.iter().map(|p| companion::path_for(p)).collect();
    let mut files = Vec::new();
    for path in paths {
        if companions.contains(path) && is_companion(path) {
            continue;
        }
        let is_empty = path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0);
        let threads = if is_empty { threads_of(path) } else { Vec::new() };
        if threads.is_empty() {
            files.push(path.to_owned());
        }
        files.extend(threads.into_iter().filter(|thread| !named.contains(&**thread)));
    }
    files
}

fn is_companion(path: &Path) -> bool {
    let mut start = [0; companion::MAGIC.len()];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == companion::MAGIC
}

fn threads_of(path: &Path) -> Vec<PathBuf> {
    let prefix = [path.file_name().unwrap_or_default().as_bytes(), b"-"].concat();
    let entries = folder_of(path).read_dir().into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name()).filter(|name| {
        let number = name.as_bytes().strip_prefix(&prefix[..]).unwrap_or_default();
        number.len() >= 2 && number.iter().all(u8::is_ascii_digit)
    });
    let mut threads: Vec<PathBuf> = names.map(|name| path.with_file_name(name)).collect();
    threads.sort();
    threads
}

/// `F.1`, if it exists and is not among the files named.
pub(super) fn unnamed_first_part(path: &Path, named: &[PathBuf]) -> Option<PathBuf> {
    let first = path.with_added_extension("1");
    (first.is_file() && !named.contains(&first)).then_some(first)
}

/// Also finds it for a profile that was gzipped, or is named through a link.
pub(super) fn companion_of(path: &Path) -> Option<PathBuf> {
    let is_gzipped = path.extension().is_some_and(|extension| extension == "gz");
    let unzipped = is_gzipped.then(|| path.with_extension(""));
    let profiles = [Some(path.to_owned()), unzipped, path.canonicalize().ok()];
    profiles.iter().flatten().map(|path| companion::path_for(path)).find(|path| path.is_file())
}
