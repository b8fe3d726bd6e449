//! The names that a runtime gives its generated code, in the format that it writes for `perf`.
//!
//! Each line is `START SIZE NAME`, in hexadecimal. A runtime reuses addresses, and the functions
//! that have had one address must stay apart. So each gets an [offset](PerfMap::offset_at), above
//! the bits of a real address, that is greater than those of the functions that it replaces.

use std::fs::{File, Metadata};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rangemap::RangeMap;
use rustix::fs::{Mode, OFlags};

/// A longer line is not a runtime's, and ends the reading.
const LONGEST_LINE: u64 = 1 << 20;
const OFFSET_STEP: u64 = 1 << 48;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GeneratedFunction {
    /// A run-time address plus the function's offset.
    pub start: u64,
    pub end: u64,
    pub name: String,
}

#[derive(Debug, Default)]
pub struct PerfMap {
    functions: Vec<GeneratedFunction>,
    /// Positions in `functions`, by address with offset.
    positions: RangeMap<u64, usize>,
    /// The offset of the latest function at each run-time address.
    offsets: RangeMap<u64, u64>,
}

impl PerfMap {
    /// What to add to a run-time address to name the code that is there now.
    pub fn offset_at(&self, address: u64) -> u64 {
        self.offsets.get(&address).copied().unwrap_or(0)
    }

    /// `address` includes an offset.
    pub fn function_at(&self, address: u64) -> Option<&GeneratedFunction> {
        self.positions.get(&address).map(|&position| &self.functions[position])
    }

    pub fn functions(&self) -> &[GeneratedFunction] {
        &self.functions
    }

    fn insert(&mut self, function: GeneratedFunction) {
        let range = function.start..function.end;
        let moved = |offset| GeneratedFunction {
            start: range.start + offset,
            end: range.end + offset,
            name: function.name.clone(),
        };
        let same_place = moved(self.offset_at(range.start));
        if self.function_at(same_place.start) == Some(&same_place) {
            return;
        }
        let replaced = self.offsets.overlapping(&range).map(|(_, &offset)| offset).max();
        let offset = replaced.map_or(0, |last| last.checked_add(OFFSET_STEP).unwrap_or(last));
        let function = moved(offset);
        self.positions.insert(function.start..function.end, self.functions.len());
        self.functions.push(function);
        self.offsets.insert(range, offset);
    }
}

/// Follows the file that one process writes. Anybody can put a file in `/tmp`, and an earlier
/// process may have had the same id, so only what this user writes from now on is believed.
#[derive(Debug)]
pub struct PerfMapFile {
    path: PathBuf,
    /// The file's inode when it was last seen, and how much of it has been read or passed over.
    seen: Option<(u64, u64)>,
}

impl PerfMapFile {
    pub fn of_process(pid: u32) -> Self {
        Self::new(format!("/tmp/perf-{pid}.map").into())
    }

    pub fn new(path: PathBuf) -> Self {
        Self { seen: path.symlink_metadata().ok().map(|file| (file.ino(), file.len())), path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether there was a file at the last look. If so, look again before it can have been emptied
    /// and filled anew.
    pub fn exists(&self) -> bool {
        self.seen.is_some()
    }

    /// Takes in the lines that were added since the last call, skipping malformed ones.
    pub fn read_into(&mut self, map: &mut PerfMap) {
        let Ok(status) = self.path.symlink_metadata() else { return self.seen = None };
        let goes_on = |&(inode, done): &(u64, u64)| inode == status.ino() && done <= status.len();
        let (_, done) = self.seen.insert(self.seen.filter(goes_on).unwrap_or((status.ino(), 0)));
        let Some(file) = (*done < status.len()).then(|| open_own(&self.path)).flatten() else {
            return;
        };
        let (mut reader, mut line) = (BufReader::new(file), Vec::new());
        let mut result = reader.seek(SeekFrom::Start(*done)).map(drop);
        while result.is_ok() {
            line.clear();
            result = reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).map(drop);
            // The runtime may be half way through its last line.
            if !line.ends_with(b"\n") {
                break;
            }
            *done += line.len() as u64;
            parse_line(&String::from_utf8_lossy(&line)).into_iter().for_each(|it| map.insert(it));
        }
    }
}

fn open_own(path: &Path) -> Option<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let users = [rustix::process::geteuid(), rustix::process::getuid()].map(|user| user.as_raw());
    let is_own = |status: Metadata| status.is_file() && users.contains(&status.uid());
    file.metadata().is_ok_and(is_own).then_some(file)
}

fn parse_line(line: &str) -> Option<GeneratedFunction> {
    let number = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    let (start, rest) = line.trim().split_once(' ')?;
    let (size, name) = rest.trim_start().split_once(' ')?;
    let start = number(start)?;
    let end = start
        .checked_add(number(size).filter(|&size| size > 0)?)
        .filter(|&end| end < OFFSET_STEP)?;
    Some(GeneratedFunction { start, end, name: name.trim_start().to_owned() })
}
