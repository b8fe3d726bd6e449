//! Reads Cachegrind and Callgrind files, whoever wrote them.
//!
//! A part is handed over only once its costs add up to the totals that the file states, so a
//! partial profile never passes for a whole one.

mod body;
mod fields;
mod header;
mod lines;
mod parser;

use std::io::{self, Read};

use crate::{Checksum, Profile};
use lines::Lines;
use parser::Parser;

/// The most text that a profile can have, once uncompressed.
pub(crate) const MAX_FILE_BYTES: u64 = 4 << 30;
const MAX_LINE_BYTES: usize = 16 << 20;
/// The most memory that the rows of one part can take.
const MAX_ROW_BYTES: usize = 4 << 30;

/// How much of a profile to keep in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    /// No addresses and no jumps.
    #[default]
    Lines,
    Everything,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("line {line}: {problem}")]
    AtLine { line: u64, problem: Problem },
    #[error(transparent)]
    Whole(Problem),
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is empty; the run may have been killed, or may still be going")]
    Empty,
    #[error("this is not a Cachegrind or Callgrind profile: {0}")]
    Foreign(String),
    #[error("the file is truncated: it ends without {0}")]
    Truncated(&'static str),
    #[error("the file is truncated: it ends in the middle of this line")]
    TruncatedLine,
    #[error("the file is truncated or damaged: it states {stated} {event} but holds {found}")]
    WrongTotal { event: String, stated: u64, found: u64 },
    #[error("{0}")]
    Malformed(String),
    #[error("the file is past the limit of {0}")]
    TooLarge(String),
}

impl Problem {
    pub(crate) fn file_too_large() -> Self {
        Problem::TooLarge(format!("{} GiB", MAX_FILE_BYTES >> 30))
    }

    fn expected(what: &str, found: &[u8]) -> Self {
        Problem::Malformed(format!("expected {what}, found {}", excerpt(found)))
    }
}

/// The start of some text, quoted and safe for a terminal.
fn excerpt(text: &[u8]) -> String {
    const SHOWN: usize = 40;
    match text.len() {
        0 => "nothing".to_owned(),
        1..=SHOWN => format!("`{}`", text.escape_ascii()),
        _ => format!("`{}...`", text[..SHOWN].escape_ascii()),
    }
}

/// Yields the parts of one file, which may be gzipped.
pub struct Reader<'a> {
    lines: Lines<'a>,
    parser: Parser,
}

impl<'a> Reader<'a> {
    pub fn new(input: impl Read + 'a, detail: Detail) -> Result<Self, ReadError> {
        let lines = Lines::new(input).map_err(ReadError::Whole)?;
        Ok(Reader { lines, parser: Parser::new(detail) })
    }

    pub fn next_part(&mut self) -> Result<Option<Profile>, ReadError> {
        self.parse_part().map_err(|problem| match (self.lines.number(), problem) {
            (0, problem) | (_, problem @ Problem::Empty) => ReadError::Whole(problem),
            (line, Problem::Malformed(_)) if self.lines.ended_mid_line() => {
                ReadError::AtLine { line, problem: Problem::TruncatedLine }
            }
            (line, problem) => ReadError::AtLine { line, problem },
        })
    }

    /// Of the text read so far.
    pub fn checksum(&self) -> Checksum {
        self.lines.checksum()
    }

    /// Whether a part came without totals, as those of some other profilers do.
    pub(crate) fn had_unchecked_part(&self) -> bool {
        self.parser.had_unchecked_part()
    }

    fn parse_part(&mut self) -> Result<Option<Profile>, Problem> {
        while let Some(line) = self.lines.next()? {
            if let Some(part) = self.parser.line(line)? {
                return Ok(Some(*part));
            }
        }
        self.parser.end(self.lines.ended_mid_line())
    }
}
