//! Sorts lines into headers and bodies, and finds where parts end.

use super::body::{Body, Dictionary};
use super::header::Preamble;
use super::{Detail, Problem, excerpt};
use crate::{FlatProfile, Format, Header};

pub(super) struct Parser {
    detail: Detail,
    preamble: Preamble,
    dictionary: Dictionary,
    body: Option<Box<Body>>,
    /// Whether a header line has come since the last part ended.
    is_in_part: bool,
    has_ended_part: bool,
    had_unchecked_part: bool,
    had_negative_cost: bool,
}

pub(super) fn begins_a_profile(line: &[u8]) -> bool {
    const FIRST_LINES: [&[u8]; 7] =
        [b"# callgrind format", b"version:", b"creator:", b"desc:", b"cmd:", b"event:", b"events:"];
    FIRST_LINES.iter().any(|start| line.starts_with(start))
}

/// Whether skipping the line could lose a cost, or give one to another function.
pub(super) fn is_of_a_body(line: &[u8]) -> bool {
    const STARTS: [&[u8]; 5] = [b"fn=", b"cfn=", b"calls=", b"totals:", b"summary:"];
    let is_of_a_number = |byte: &u8| byte.is_ascii_hexdigit() || b" \t+-*.x".contains(byte);
    STARTS.iter().any(|start| line.starts_with(start))
        || line.iter().any(u8::is_ascii_digit) && line.iter().all(is_of_a_number)
}

/// As `ob=` and `fl=` do.
pub(super) fn gives_a_name(line: &[u8]) -> bool {
    line.iter().find(|byte| !byte.is_ascii_alphabetic()) == Some(&b'=')
}

impl Parser {
    pub(super) fn new(detail: Detail) -> Self {
        Parser {
            detail,
            preamble: Preamble::new(),
            dictionary: Dictionary::default(),
            body: None,
            is_in_part: false,
            has_ended_part: false,
            had_unchecked_part: false,
            had_negative_cost: false,
        }
    }

    pub(super) fn remarks(&self) -> impl Iterator<Item = &'static str> + use<> {
        [
            (self.had_unchecked_part, "states no totals, so nothing shows whether it is whole"),
            (self.had_negative_cost, "has negative costs, which count as zero"),
            (self.dictionary.had_undefined_name, "uses names that it never defines, shown as ???"),
        ]
        .into_iter()
        .filter_map(|(applies, remark)| applies.then_some(remark))
    }

    /// What the header lines have said, up to the next line of a body.
    pub(super) fn header(&self) -> &Header {
        self.preamble.header()
    }

    /// For a line that made no sense. A part that need not state totals can end anywhere.
    pub(super) fn may_be_between_profiles(&self, line: &[u8]) -> bool {
        let may_have_ended = !self.is_in_part || self.body.is_some() && !self.preamble.is_strict();
        may_have_ended && !begins_a_profile(line) && !is_of_a_body(line)
    }

    /// Gives the part that this line ends, if any.
    #[inline(always)]
    pub(super) fn line(&mut self, line: &[u8]) -> Result<Option<Box<FlatProfile>>, Problem> {
        match (line, &mut self.body) {
            ([b'0'..=b'9' | b'+' | b'-' | b'*', ..], Some(body)) => body.cost_line(line)?,
            ([], _) => {}
            ([b'#', ..], _) => {
                if line == b"# callgrind format" {
                    (self.preamble.is_callgrind, self.is_in_part) = (true, true);
                }
            }
            _ => return self.keyed_line(line),
        }
        Ok(None)
    }

    fn keyed_line(&mut self, line: &[u8]) -> Result<Option<Box<FlatProfile>>, Problem> {
        let key_length = line.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        match line.split_at(key_length) {
            (key, [b':', value @ ..]) => self.header_line(line, key, value.trim_ascii_start()),
            (key @ [_, ..], [b'=', value @ ..]) => {
                self.begin_body(line)?;
                let body = self.body.as_mut().expect("the body has begun");
                body.name_line(&mut self.dictionary, key, value.trim_ascii_start()).map(|()| None)
            }
            ([], [b'0'..=b'9', ..]) => self.begin_body(line)?.cost_line(line).map(|()| None),
            _ => Err(self.unexpected(line)),
        }
    }

    fn header_line(
        &mut self,
        line: &[u8],
        key: &[u8],
        value: &[u8],
    ) -> Result<Option<Box<FlatProfile>>, Problem> {
        if key == b"totals" || key == b"summary" && self.preamble.format() == Format::Cachegrind {
            self.begin_body(line)?.check_totals(value)?;
            return self.end_part().map(Some);
        }
        if !Preamble::knows(key) {
            let is_in_header = self.is_in_part && self.body.is_none();
            return if is_in_header { Ok(None) } else { Err(self.unexpected(line)) };
        }
        let ended = match self.body.is_some() && key != b"summary" {
            true => Some(self.end_part_without_totals()?),
            false => None,
        };
        self.preamble.set(key, value)?;
        self.is_in_part = true;
        Ok(ended)
    }

    #[inline]
    fn begin_body(&mut self, line: &[u8]) -> Result<&mut Body, Problem> {
        let body = match self.body.take() {
            Some(body) => body,
            None if self.is_in_part && self.preamble.has_events() => {
                self.dictionary.begin_part();
                let allows_negative = !self.preamble.is_strict();
                Box::new(Body::new(self.preamble.begin_part()?, self.detail, allows_negative))
            }
            None => return Err(self.unexpected(line)),
        };
        Ok(self.body.insert(body))
    }

    fn end_part(&mut self) -> Result<Box<FlatProfile>, Problem> {
        (self.is_in_part, self.has_ended_part) = (false, true);
        let body = self.body.take().ok_or(Problem::Truncated("any costs"))?;
        self.had_negative_cost |= body.had_negative_cost();
        body.finish(self.preamble.summary.take().as_deref()).map(Box::new)
    }

    fn end_part_without_totals(&mut self) -> Result<Box<FlatProfile>, Problem> {
        let part = self.end_part()?;
        if part.format == Format::Cachegrind {
            return Err(Problem::Truncated("a `summary:` line"));
        } else if self.preamble.is_strict() {
            return Err(Problem::Truncated("a `totals:` line"));
        }
        self.had_unchecked_part = true;
        Ok(part)
    }

    pub(super) fn end(&mut self, is_mid_line: bool) -> Result<Option<FlatProfile>, Problem> {
        match (self.is_in_part, self.has_ended_part) {
            (true, _) if is_mid_line && self.preamble.is_strict() => Err(Problem::TruncatedLine),
            (true, _) => self.end_part_without_totals().map(|part| Some(*part)),
            (false, true) => Ok(None),
            (false, false) => Err(Problem::Empty),
        }
    }

    fn unexpected(&self, line: &[u8]) -> Problem {
        match (self.is_in_part, self.has_ended_part) {
            (false, false) => Problem::Foreign(format!("it starts with {}", excerpt(line))),
            (false, true) => Problem::expected("another part or nothing after the totals", line),
            (true, _) if !self.preamble.has_events() => Problem::expected("`events:`", line),
            (true, _) => Problem::expected("a name, a call or costs", line),
        }
    }
}
