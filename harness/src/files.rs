//! The files that a run of several processes leaves.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

pub(crate) const PROFILE_PREFIX: &str = "callgrind.out.";

/// An option that names a file for each process: `prefix` and the process's number in the run.
pub(crate) fn per_process_file(option: &str, prefix: &Path) -> OsString {
    let pieces: Vec<_> = prefix.as_os_str().as_bytes().split(|&byte| byte == b'%').collect();
    OsString::from_vec([option.as_bytes(), &pieces.join(&b"%%"[..]), b"%n"].concat())
}

pub(crate) fn files_in(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().as_bytes().starts_with(prefix.as_bytes()));
    let mut files: Vec<_> = named.map(|entry| entry.path()).collect();
    files.sort();
    files
}

/// Makes a folder, or clears it of an earlier run's profiles.
pub(crate) fn remove_profiles(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let prefixes = [PROFILE_PREFIX, &format!("emul.{PROFILE_PREFIX}")];
    prefixes.iter().flat_map(|prefix| files_in(folder, prefix)).try_for_each(fs::remove_file)
}
