//! The `key: value` lines before a part's body.

use super::fields::Fields;
use super::{Problem, excerpt};
use crate::names::bytes_as_text;
use crate::{DerivedEvent, Event, Events, FlatProfile, Format, Header, Positions};

/// What the header lines have said. A later part keeps what it does not say again.
pub(super) struct Preamble {
    header: Header,
    positions: Positions,
    event_names: Vec<String>,
    /// The values of `event:` lines.
    event_lines: Vec<String>,
    pub(super) summary: Option<Vec<u8>>,
    has_command: bool,
    pub(super) is_callgrind: bool,
}

/// Far more `desc:` or `event:` lines than any profiler writes.
const MAX_REPEATED_LINES: usize = 1000;

impl Preamble {
    pub(super) fn new() -> Self {
        Preamble {
            header: Header::default(),
            positions: Positions::LINE,
            event_names: Vec::new(),
            event_lines: Vec::new(),
            summary: None,
            has_command: false,
            is_callgrind: false,
        }
    }

    pub(super) fn header(&self) -> &Header {
        &self.header
    }

    pub(super) fn has_events(&self) -> bool {
        !self.event_names.is_empty()
    }

    pub(super) fn knows(key: &[u8]) -> bool {
        const KEYS: &str =
            "version creator pid part thread cmd desc positions event events summary";
        KEYS.split(' ').any(|known| known.as_bytes() == key)
    }

    pub(super) fn set(&mut self, key: &[u8], bytes: &[u8]) -> Result<(), Problem> {
        let value = bytes_as_text(bytes).into_owned();
        let number = || Fields::new(bytes).number().map(Some);
        match key {
            b"version" if matches!(bytes, [b'0' | b'1'] | [b'0' | b'1', b'.', ..]) => {}
            b"version" => return Err(Problem::expected("version 1 of the format", bytes)),
            b"creator" => self.header.creator = Some(value),
            b"pid" => self.header.pid = number()?,
            b"part" => self.header.part = number()?,
            b"thread" => self.header.thread = number()?,
            b"cmd" => (self.header.command, self.has_command) = (value, true),
            b"desc" => {
                let (key, value) = value.split_once(':').unwrap_or((&value, ""));
                self.header.describe(key.trim(), value.trim());
            }
            b"positions" => self.positions = parse_positions(&value)?,
            b"event" => self.event_lines.push(value),
            b"events" => self.event_names = parse_event_names(&value)?,
            b"summary" => self.summary = Some(bytes.to_vec()),
            _ => {}
        }
        if self.header.descriptions.len().max(self.event_lines.len()) > MAX_REPEATED_LINES {
            return Err(Problem::TooLarge(format!("{MAX_REPEATED_LINES} lines in a header")));
        }
        self.is_callgrind |= !matches!(key, b"cmd" | b"desc" | b"events" | b"summary");
        Ok(())
    }

    pub(super) fn format(&self) -> Format {
        if self.has_command && !self.is_callgrind { Format::Cachegrind } else { Format::Callgrind }
    }

    /// Valgrind and emul always state totals and write no negative cost, so in their files anything
    /// else is damage. Other profilers that use the format do as they like.
    pub(super) fn is_strict(&self) -> bool {
        let creator = self.header.creator.as_deref().unwrap_or_default();
        self.format() == Format::Cachegrind
            || creator.starts_with("callgrind")
            || creator.starts_with("emul")
    }

    /// An empty profile with this header.
    pub(super) fn begin_part(&mut self) -> Result<FlatProfile, Problem> {
        let mut events: Events = self.event_names.iter().map(Event::named).collect();
        for line in self.event_lines.drain(..) {
            define_event(&mut events, &line)?;
        }
        let mut profile = FlatProfile::new(self.format(), events);
        profile.header = self.header.clone();
        profile.positions = self.positions;
        self.header.descriptions.clear();
        Ok(profile)
    }
}

fn parse_positions(value: &str) -> Result<Positions, Problem> {
    match value.split_whitespace().collect::<Vec<_>>()[..] {
        ["line"] => Ok(Positions::LINE),
        ["instr"] => Ok(Positions { address: true, line: false }),
        ["instr", "line"] => Ok(Positions { address: true, line: true }),
        _ => Err(Problem::expected("`instr`, `line` or both as positions", value.as_bytes())),
    }
}

fn parse_event_names(value: &str) -> Result<Vec<String>, Problem> {
    let mut names: Vec<String> = Vec::new();
    for name in value.split_whitespace() {
        if names.iter().any(|earlier| earlier == name) {
            let name = excerpt(name.as_bytes());
            return Err(Problem::Malformed(format!("the event {name} is listed twice")));
        }
        if names.len() == Events::MAX {
            return Err(Problem::TooLarge(format!("{} events", Events::MAX)));
        }
        names.push(name.to_owned());
    }
    if names.is_empty() { Err(Problem::expected("the names of events", b"")) } else { Ok(names) }
}

/// `NAME [= FORMULA] [: DESCRIPTION]`.
fn define_event(events: &mut Events, line: &str) -> Result<(), Problem> {
    let (definition, description) = match line.split_once(':') {
        Some((definition, description)) => (definition, Some(description.trim().to_owned())),
        None => (line, None),
    };
    let (name, formula) = definition.split_once('=').unwrap_or((definition, ""));
    let name = name.trim();
    if let Some(column) = events.column(name) {
        events.columns[column].description = description;
    } else if !formula.is_empty() && events.terms(name).is_none() {
        let terms = parse_formula(events, formula)
            .ok_or_else(|| Problem::expected("a sum of the file's events", formula.as_bytes()))?;
        let event = Event { name: name.to_owned(), description };
        events.derived.push(DerivedEvent { event, terms });
    }
    Ok(())
}

fn parse_formula(events: &Events, formula: &str) -> Option<Vec<(u64, usize)>> {
    let mut factors = vec![0u64; events.columns.len()];
    for term in formula.split('+').map(str::trim) {
        let name = term.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &term[..term.len() - name.len()];
        let factor: u64 = if digits.is_empty() { 1 } else { digits.parse().ok()? };
        for (inner, column) in events.terms(name.trim_start_matches([' ', '*']))? {
            factors[column] = factors[column].checked_add(factor.checked_mul(inner)?)?;
        }
    }
    Some(factors.into_iter().zip(0..).filter(|&(factor, _)| factor != 0).collect())
}
