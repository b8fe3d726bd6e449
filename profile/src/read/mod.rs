//! Reads Cachegrind and Callgrind files, whoever wrote them.
//!
//! A part is handed over only once its costs add up to the totals that the file states, so a
//! partial profile never passes for a whole one. Beyond that, what KCachegrind accepts is accepted.

mod body;
mod fields;
mod header;
mod lines;
mod parser;

use std::io::{self, Read};

use crate::{Checksum, FlatProfile, Header};
use lines::Lines;
use parser::Parser;

/// The most text that a profile can have, once uncompressed.
pub(crate) const MAX_FILE_BYTES: u64 = 4 << 30;
const MAX_LINE_BYTES: usize = 16 << 20;
/// The most memory that the rows of one part can take.
const MAX_ROW_BYTES: usize = 4 << 30;
/// The most lines of other text that can come before a profile.
const MAX_STRAY_LINES: usize = 100;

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
    WrongTotal { event: String, stated: i128, found: i128 },
    #[error("a count is negative; give `emul diff` the two profiles, not their difference")]
    Negative,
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
    /// Where the text began that turned out not to lie between two profiles.
    stray_line: Option<u64>,
}

impl<'a> Reader<'a> {
    pub fn new(input: impl Read + 'a, detail: Detail) -> Result<Self, ReadError> {
        let lines = Lines::new(input).map_err(ReadError::Whole)?;
        Ok(Reader { lines, parser: Parser::new(detail), stray_line: None })
    }

    pub fn next_part(&mut self) -> Result<Option<FlatProfile>, ReadError> {
        self.parse_part().map_err(|problem| {
            let line = self.stray_line.take().unwrap_or(self.lines.number());
            let is_cut = self.lines.ended_mid_line() && line == self.lines.number();
            match problem {
                _ if line == 0 => ReadError::Whole(problem),
                Problem::Empty => ReadError::Whole(problem),
                Problem::Malformed(_) if is_cut => {
                    ReadError::AtLine { line, problem: Problem::TruncatedLine }
                }
                _ => ReadError::AtLine { line, problem },
            }
        })
    }

    /// That of the first part, without reading its costs.
    pub fn into_header(mut self) -> Result<Header, Problem> {
        let is_of_header =
            |line: &&[u8]| !parser::is_of_a_body(line) && !parser::gives_a_name(line);
        while let Some(line) = self.lines.next()?.filter(is_of_header) {
            self.parser.line(line)?;
        }
        Ok(self.parser.header().clone())
    }

    /// Of the text read so far.
    pub fn checksum(&self) -> Checksum {
        self.lines.checksum()
    }

    /// What a user should know about the file, each as the rest of a sentence that names it.
    pub(crate) fn remarks(&self) -> impl Iterator<Item = &'static str> {
        self.parser.remarks()
    }

    fn parse_part(&mut self) -> Result<Option<FlatProfile>, Problem> {
        while let Some(line) = self.lines.next()? {
            match self.parser.line(line) {
                Ok(None) => {}
                Ok(Some(part)) => return Ok(Some(*part)),
                Err(problem) if self.parser.may_be_between_profiles(line) => {
                    if let Some(part) = self.skip_to_next_profile(problem)? {
                        return Ok(Some(*part));
                    }
                }
                Err(problem) => return Err(problem),
            }
        }
        self.parser.end(self.lines.ended_mid_line())
    }

    /// Skips text such as the banner that Xdebug puts before each profile that it appends. Unless
    /// a profile begins soon and no costs come first, the text's first line had the `problem`.
    #[cold]
    fn skip_to_next_profile(
        &mut self,
        problem: Problem,
    ) -> Result<Option<Box<FlatProfile>>, Problem> {
        let first = self.lines.number();
        for _ in 0..MAX_STRAY_LINES {
            match self.lines.next() {
                Ok(Some(line)) if parser::begins_a_profile(line) => return self.parser.line(line),
                Ok(Some(line)) if !parser::is_of_a_body(line) => {}
                _ => break,
            }
        }
        self.stray_line = Some(first);
        Err(problem)
    }
}
