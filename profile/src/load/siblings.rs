//! The other files of a run, which lie beside the one that the user names.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use super::leftovers::Written;
use crate::companion;
use crate::provenance::escaped_name;

/// Where a checkpoint of `F` goes while there is an `F` that it must not replace.
pub fn checkpoint_beside(path: &Path) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push("_checkpoint");
    path.into()
}

/// The files that some names stand for. Companions that a wildcard picked up are dropped.
pub(super) fn expand(paths: Vec<&Path>) -> Vec<PathBuf> {
    let mut seen: FxHashSet<PathBuf> = paths.iter().map(|&path| path.to_owned()).collect();
    let companions: FxHashSet<PathBuf> = paths.iter().map(|p| companion::path_for(p)).collect();
    let mut files = Vec::new();
    for path in paths {
        if companions.contains(path) && is_companion(path) {
            continue;
        }
        let mut others = stand_ins(path);
        if others.is_empty() {
            files.push(path.to_owned());
        }
        others.extend(Some(checkpoint_beside(path)).filter(|it| Written::at(it).is_some()));
        files.extend(others.into_iter().filter(|other| seen.insert(other.clone())));
    }
    files
}

/// The threads' files for the empty `F` of `--separate-threads`, and all of a run's files for an
/// `F` that does not exist, as after a parallel job.
fn stand_ins(path: &Path) -> Vec<PathBuf> {
    match path.metadata() {
        Ok(file) if file.is_file() && file.len() == 0 => threads_of(path),
        Err(_) if path != Path::new("-") => {
            let output = escaped_name(path);
            let is_of_run =
                |file: &PathBuf| Written::at(file).is_some_and(|it| it.output == output);
            starting_like(path).into_iter().filter(is_of_run).collect()
        }
        _ => Vec::new(),
    }
}

pub(super) fn is_companion(path: &Path) -> bool {
    let mut start = [0; companion::MAGIC.len()];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == companion::MAGIC
}

/// What the pattern `prefix*` matches, sorted.
pub(super) fn starting_like(prefix: &Path) -> Vec<PathBuf> {
    let bytes = prefix.as_os_str().as_bytes();
    let name_start = bytes.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    let (folder, start) = bytes.split_at(name_start);
    let folder = Path::new(OsStr::from_bytes(folder));
    let entries = Path::new(".").join(folder).read_dir().into_iter().flatten().flatten();
    let names =
        entries.map(|entry| entry.file_name()).filter(|it| it.as_bytes().starts_with(start));
    let mut paths: Vec<PathBuf> = names.map(|name| folder.join(name)).collect();
    paths.sort();
    paths
}

pub(super) fn threads_of(path: &Path) -> Vec<PathBuf> {
    let is_thread = |file: &PathBuf| {
        let suffix = file.as_os_str().as_bytes().get(path.as_os_str().len()..).unwrap_or_default();
        matches!(suffix, [b'-', number @ ..] if number.len() >= 2 && number.iter().all(u8::is_ascii_digit))
    };
    starting_like(path).into_iter().filter(is_thread).collect()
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
