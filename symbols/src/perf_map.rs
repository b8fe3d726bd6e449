//! The names that a runtime gives its generated code, in the format that it writes for `perf`.
//!
//! Each line is `START SIZE NAME`, in hexadecimal. A runtime reuses addresses, so a later line
//! replaces whatever earlier ones said about its range.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

/// A longer line is not a runtime's, and ends the reading.
const LONGEST_LINE: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GeneratedFunction {
    /// A run-time address.
    pub start: u64,
    pub end: u64,
    pub name: String,
}

#[derive(Debug, Default)]
pub struct PerfMap {
    functions: Vec<GeneratedFunction>,
    /// Ranges that do not overlap: from a start to an end and a position in `functions`.
    ranges: BTreeMap<u64, (u64, usize)>,
    bytes_read: u64,
}

impl PerfMap {
    /// Where the process `pid` writes its map.
    pub fn path_for(pid: u32) -> PathBuf {
        format!("/tmp/perf-{pid}.map").into()
    }

    /// Takes in the lines that were added to the file since the last call, skipping malformed ones.
    pub fn update(&mut self, path: &Path) -> io::Result<()> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        let mut reader = BufReader::new(File::open(path)?);
        reader.seek(SeekFrom::Start(self.bytes_read))?;
        let mut line = Vec::new();
        loop {
            line.clear();
            reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)?;
            // The runtime may be half way through its last line.
            if !line.ends_with(b"\n") {
                return Ok(());
            }
            self.bytes_read += line.len() as u64;
            if let Some(function) = parse_line(&String::from_utf8_lossy(&line)) {
                self.insert(function);
            }
        }
    }

    pub fn function_at(&self, address: u64) -> Option<&GeneratedFunction> {
        let (_, &(end, position)) = self.ranges.range(..=address).next_back()?;
        (address < end).then(|| &self.functions[position])
    }

    fn insert(&mut self, function: GeneratedFunction) {
        let GeneratedFunction { start, end, .. } = function;
        while let Some((&old_start, &(old_end, old))) = self.ranges.range(..end).next_back()
            && old_end > start
        {
            self.ranges.remove(&old_start);
            if old_start < start {
                self.ranges.insert(old_start, (start, old));
            }
            if old_end > end {
                self.ranges.insert(end, (old_end, old));
            }
        }
        self.ranges.insert(start, (end, self.functions.len()));
        self.functions.push(function);
    }
}

fn parse_line(line: &str) -> Option<GeneratedFunction> {
    let number = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    let (start, rest) = line.trim().split_once(' ')?;
    let (size, name) = rest.trim_start().split_once(' ')?;
    let start = number(start)?;
    let end = start.checked_add(number(size).filter(|&size| size > 0)?)?;
    Some(GeneratedFunction { start, end, name: name.trim_start().to_owned() })
}
