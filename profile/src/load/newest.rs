//! The files of the newest run in a folder, for a reader that is given none.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::leftovers::{Newest, Written};

/// How the files of emul and of Valgrind begin.
const BEGINNINGS: [&str; 4] = ["# callgrind format", "version: 1", "desc: ", "cmd: "];
const DEFAULT_NAMES: [&str; 2] = ["callgrind.out.", "cachegrind.out."];

pub struct NewestRun {
    /// Of all its processes, ranks, parts and threads, sorted.
    pub files: Vec<PathBuf>,
    /// When the last of them was written.
    pub ended: SystemTime,
}

impl NewestRun {
    /// A copy or a sum counts only where no profile has the name that its run gave it.
    pub fn in_folder(folder: &Path) -> io::Result<Option<Self>> {
        let mut profiles = Vec::new();
        for entry in Path::new(".").join(folder).read_dir()? {
            let path = folder.join(entry?.file_name());
            let file = path.metadata().ok().filter(|file| file.is_file());
            if let Some(file) = file.filter(|_| looks_like_profile(&path)) {
                profiles.push((file.modified()?, Written::at(&path), path));
            }
        }
        profiles.sort_by_cached_key(|(time, written, path)| {
            Reverse((written.is_some() || has_default_name(path), *time, path.clone()))
        });
        let Some((ended, written, newest)) = profiles.first() else { return Ok(None) };
        let mut files: Vec<PathBuf> = match written {
            Some(written) => {
                let of_launch = profiles.iter().filter_map(|(_, other, path)| {
                    Some((other.as_ref().filter(|it| it.is_launched_with(written))?, path))
                });
                // Some launchers give all their jobs one name.
                let mut latest = Newest::default();
                of_launch.clone().for_each(|(it, _)| latest.add(it));
                of_launch.filter(|(it, _)| latest.has(it)).map(|(_, path)| path.clone()).collect()
            }
            None => {
                let paths = profiles.iter().map(|(.., path)| path);
                let process = process_of(newest);
                let is_of_process =
                    |path: &&PathBuf| process.is_some() && process_of(path) == process;
                paths.filter(|path| path == &newest || is_of_process(path)).cloned().collect()
            }
        };
        files.sort();
        Ok(Some(Self { files, ended: *ended }))
    }
}

pub fn looks_like_profile(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(32).read_to_end(&mut start));
    read.is_ok() && BEGINNINGS.iter().any(|it| start.starts_with(it.as_bytes()))
}

fn has_default_name(path: &Path) -> bool {
    process_of(path).is_some()
}

/// The tool and process id in a name such as `callgrind.out.123.2-01`. Valgrind's files say no more
/// about their run.
fn process_of(path: &Path) -> Option<(&str, &str)> {
    let name = path.file_name()?.to_str()?;
    let (tool, rest) = DEFAULT_NAMES.iter().find_map(|it| Some((*it, name.strip_prefix(it)?)))?;
    let is_numbered = rest.bytes().all(|byte| byte.is_ascii_digit() || b".-".contains(&byte));
    Some((tool, rest.split(['.', '-']).next().filter(|_| is_numbered)?))
}
