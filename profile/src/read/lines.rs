//! Splits a possibly gzipped stream into lines, in bounded memory and without copying them.

use std::io::{Cursor, ErrorKind, Read};
use std::ops::Range;

use flate2::read::MultiGzDecoder;

use super::{MAX_FILE_BYTES, MAX_LINE_BYTES, Problem};
use crate::{Checksum, companion};

const CHUNK: usize = 64 << 10;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const FOREIGN_MAGICS: &[(&[u8], &str)] = &[
    (companion::MAGIC, "it is the companion of one, so leave `emul.` off the name"),
    (b"\x7fELF", "it is a program"),
    (b"PERFILE2", "it was written by perf"),
    (b"\xff\xfe", "it is UTF-16 text, so convert it to UTF-8"),
    (b"\xfe\xff", "it is UTF-16 text, so convert it to UTF-8"),
    (b"PK\x03\x04", "it is a zip archive, so unpack it"),
    (b"\xfd7zXZ", "it is compressed with xz, so unpack it"),
    (b"\x28\xb5\x2f\xfd", "it is compressed with zstd, so unpack it"),
    (b"BZh", "it is compressed with bzip2, so unpack it"),
];

pub(super) struct Lines<'a> {
    input: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    unread: Range<usize>,
    number: u64,
    ended_mid_line: bool,
    checksum: Checksum,
}

impl<'a> Lines<'a> {
    pub(super) fn new(mut input: impl Read + 'a) -> Result<Self, Problem> {
        let mut start = Vec::new();
        input.by_ref().take(companion::MAGIC.len() as u64).read_to_end(&mut start)?;
        if let Some((_, why)) = FOREIGN_MAGICS.iter().find(|(magic, _)| start.starts_with(magic)) {
            return Err(Problem::Foreign((*why).to_owned()));
        }
        let is_gzipped = start.starts_with(GZIP_MAGIC);
        let input = Cursor::new(start).chain(input);
        Ok(Lines {
            input: if is_gzipped { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) },
            buffer: vec![0; CHUNK],
            unread: 0..0,
            number: 0,
            ended_mid_line: false,
            checksum: Checksum::default(),
        })
    }

    /// The next line, without the blanks around it.
    #[inline(always)]
    pub(super) fn next(&mut self) -> Result<Option<&[u8]>, Problem> {
        let mut searched = 0;
        let length = loop {
            let unsearched = &self.buffer[self.unread.start + searched..self.unread.end];
            if let Some(at) = memchr::memchr(b'\n', unsearched) {
                break searched + at + 1;
            }
            searched = self.unread.len();
            if !self.refill()? {
                if searched == 0 {
                    return Ok(None);
                }
                self.ended_mid_line = true;
                break searched;
            }
        };
        let mut line = &self.buffer[self.unread.start..][..length];
        self.unread.start += length;
        self.number += 1;
        if self.number == 1 {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
            if self.ended_mid_line && line.trim_ascii().contains(&b'\r') {
                return Err(Problem::Foreign("its lines end in carriage returns alone".to_owned()));
            }
        }
        Ok(Some(line.trim_ascii()))
    }

    /// Returns false at the end of the input.
    #[cold]
    fn refill(&mut self) -> Result<bool, Problem> {
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        if self.unread.end >= MAX_LINE_BYTES {
            self.number += 1;
            return Err(Problem::TooLarge(format!("{} MiB in one line", MAX_LINE_BYTES >> 20)));
        }
        if self.unread.end == self.buffer.len() {
            self.buffer.resize(self.buffer.len() * 2, 0);
        }
        let free = &mut self.buffer[self.unread.end..];
        let count = self.input.read(free).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => Problem::Truncated("the end of its gzip stream"),
            _ => error.into(),
        })?;
        self.checksum.update(&free[..count]);
        self.unread.end += count;
        if self.checksum.length > MAX_FILE_BYTES {
            return Err(Problem::file_too_large());
        }
        Ok(count > 0)
    }

    pub(super) fn number(&self) -> u64 {
        self.number
    }

    pub(super) fn ended_mid_line(&self) -> bool {
        self.ended_mid_line
    }

    pub(super) fn checksum(&self) -> Checksum {
        self.checksum
    }
}
