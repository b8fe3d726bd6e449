//! What standard output can show, and keeping outside text from controlling it.

use std::borrow::Cow;
use std::env;
use std::io::{IsTerminal, stdout};

use emul_profile::text::printable;
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terminal {
    /// `None` never shortens anything.
    pub width: Option<usize>,
    pub has_colour: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Style {
    #[default]
    Plain,
    Strong,
    Faint,
    Hot,
    Warm,
    Good,
}

impl Style {
    /// For a cost that is `part` of `whole`.
    pub(crate) fn of_share(part: u64, whole: u64) -> Self {
        match part as f64 / whole.max(1) as f64 {
            0.1.. => Style::Hot,
            0.01.. => Style::Warm,
            _ => Style::Plain,
        }
    }
}

impl Terminal {
    /// The width of output that goes to no terminal.
    const DEFAULT_WIDTH: usize = 120;

    /// Follows `COLUMNS`, `NO_COLOR` and `TERM=dumb`.
    pub fn of_stdout() -> Self {
        let columns = env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
        let measured = || terminal_size::terminal_size().map(|(width, _)| width.0.into());
        let width = columns.filter(|&width| width > 0).or_else(measured);
        let has_colour = stdout().is_terminal()
            && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && env::var_os("TERM").is_none_or(|term| term != "dumb");
        Terminal { width: Some(width.unwrap_or(Self::DEFAULT_WIDTH)), has_colour }
    }

    /// `text` must be [`printable`] already.
    pub fn paint(self, style: Style, text: &str) -> Cow<'_, str> {
        let code = match style {
            _ if !self.has_colour || text.is_empty() => return text.into(),
            Style::Plain => return text.into(),
            Style::Strong => "1",
            Style::Faint => "2",
            Style::Hot => "31",
            Style::Warm => "33",
            Style::Good => "32",
        };
        format!("\x1b[{code}m{text}\x1b[0m").into()
    }

    /// One line, cut at the terminal's edge.
    pub(crate) fn line(self, style: Style, text: &str) -> String {
        let text = super::shorten::keep_start(&printable(text), self.width.unwrap_or(usize::MAX));
        format!("{}\n", self.paint(style, &text))
    }

    /// Prose, broken between words.
    pub(crate) fn paragraph(self, style: Style, text: &str) -> String {
        let mut lines = vec![String::new()];
        for word in printable(text).split(' ') {
            match lines.last_mut() {
                Some(line) if line.is_empty() => *line += word,
                Some(line) if self.width.is_none_or(|w| line.width() + word.width() < w) => {
                    line.extend([" ", word]);
                }
                _ => lines.push(word.to_owned()),
            }
        }
        lines.iter().flat_map(|line| [self.paint(style, line), "\n".into()]).collect()
    }

    pub(crate) fn notes(self, notes: &[String]) -> String {
        let notes = notes.iter().map(|note| self.paragraph(Style::Faint, &format!("Note: {note}")));
        let notes: String = notes.collect();
        if notes.is_empty() { notes } else { format!("\n{notes}") }
    }
}
