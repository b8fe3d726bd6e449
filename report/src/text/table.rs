//! Aligned columns that fit the terminal.

use unicode_width::UnicodeWidthStr;

use super::shorten::{keep_end, keep_start, shorten};
use super::{Style, Terminal, printable};

const GAP: &str = "  ";
/// Optional columns are dropped to leave names this much room.
const COMFORTABLE_WIDTH: usize = 32;
/// Below this, lines overflow instead.
const LEAST_WIDTH: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Content {
    Number,
    Label,
    Function,
    Path,
    Code,
}

#[derive(Clone, Debug)]
pub struct Column {
    title: String,
    content: Content,
    /// Set if it may be dropped for want of room; the lowest goes first.
    importance: Option<u8>,
}

impl Column {
    fn new(title: &str, content: Content) -> Self {
        Column { title: printable(title).into_owned(), content, importance: None }
    }

    /// Aligned right.
    pub fn number(title: &str) -> Self {
        Self::new(title, Content::Number)
    }

    /// Aligned left, and never shortened.
    pub fn label(title: &str) -> Self {
        Self::new(title, Content::Label)
    }

    pub fn function(title: &str) -> Self {
        Self::new(title, Content::Function)
    }

    /// Loses its start if need be.
    pub(crate) fn path(title: &str) -> Self {
        Self::new(title, Content::Path)
    }

    /// Loses its end if need be.
    pub(crate) fn code(title: &str) -> Self {
        Self::new(title, Content::Code)
    }

    pub(crate) fn optional(self, importance: u8) -> Self {
        Column { importance: Some(importance), ..self }
    }

    fn is_flexible(&self) -> bool {
        !matches!(self.content, Content::Number | Content::Label)
    }
}

/// Its text is made [`printable`].
#[derive(Clone, Debug, Default)]
pub struct Cell {
    /// Faint text before and after, which shortening spares.
    prefix: String,
    suffix: &'static str,
    text: String,
    style: Style,
}

impl Cell {
    pub fn styled(text: impl AsRef<str>, style: Style) -> Self {
        Cell { text: printable(text.as_ref()).into_owned(), style, ..Cell::default() }
    }

    pub(crate) fn prefixed(self, prefix: String) -> Self {
        Cell { prefix, ..self }
    }

    pub(crate) fn suffixed(self, suffix: &'static str) -> Self {
        Cell { suffix, ..self }
    }

    fn width(&self) -> usize {
        self.prefix.width() + self.text.width() + self.suffix.width()
    }

    fn fitted(&self, content: Content, width: usize) -> Cell {
        let room = width.saturating_sub(self.prefix.width() + self.suffix.width()).max(LEAST_WIDTH);
        let text = match content {
            _ if self.width() <= width => self.text.clone(),
            Content::Function => shorten(&self.text, room),
            Content::Path => keep_end(&self.text, room),
            _ => keep_start(&self.text, room),
        };
        Cell { text, prefix: self.prefix.clone(), ..*self }
    }
}

impl<Text: AsRef<str>> From<Text> for Cell {
    fn from(text: Text) -> Self {
        Cell::styled(text, Style::Plain)
    }
}

/// A column without any text in it is left out.
#[derive(Clone, Debug)]
pub struct TextTable {
    columns: Vec<Column>,
    rows: Vec<Vec<Cell>>,
}

impl TextTable {
    pub fn new(columns: Vec<Column>) -> Self {
        TextTable { columns, rows: Vec::new() }
    }

    /// Missing cells at the end are empty.
    pub fn push(&mut self, mut row: Vec<Cell>) {
        row.resize(self.columns.len(), Cell::default());
        self.rows.push(row);
    }

    pub fn render(&self, terminal: Terminal) -> String {
        let layout = self.layout(terminal.width);
        let titles = self.columns.iter().map(|column| Cell::styled(&column.title, Style::Strong));
        let titles: Vec<Cell> = titles.collect();
        let has_titles = titles.iter().any(|title| title.width() > 0) && !self.rows.is_empty();
        let rows = has_titles.then_some(&titles).into_iter().chain(&self.rows);
        rows.map(|row| self.render_row(row, &layout, terminal)).collect()
    }

    fn render_row(&self, row: &[Cell], layout: &[(usize, usize)], terminal: Terminal) -> String {
        let cells = layout.iter().map(|&(column, width)| {
            let content = self.columns[column].content;
            let cell = row[column].fitted(content, width);
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            let prefix = terminal.paint(Style::Faint, &cell.prefix);
            let suffix = terminal.paint(Style::Faint, cell.suffix);
            let text = terminal.paint(cell.style, &cell.text);
            match content {
                Content::Number => format!("{padding}{prefix}{text}{suffix}"),
                _ => format!("{prefix}{text}{suffix}{padding}"),
            }
        });
        format!("{}\n", cells.collect::<Vec<_>>().join(GAP).trim_end())
    }

    /// The columns to show, and the width of each.
    fn layout(&self, available: Option<usize>) -> Vec<(usize, usize)> {
        let natural = self.columns.iter().enumerate().filter_map(|(index, column)| {
            let widest = self.rows.iter().map(|row| row[index].width()).max()?;
            (widest > 0).then(|| (index, widest.max(column.title.width())))
        });
        let mut layout: Vec<(usize, usize)> = natural.collect();
        let Some(available) = available else { return layout };
        let capped = |(column, width): (usize, usize), cap: usize| {
            if self.columns[column].is_flexible() { width.min(cap) } else { width }
        };
        let fits = |layout: &[(usize, usize)], cap| {
            let widths = layout.iter().map(|&entry| capped(entry, cap) + GAP.len());
            widths.sum::<usize>() <= available.saturating_add(GAP.len())
        };
        while !fits(&layout, COMFORTABLE_WIDTH) {
            let importances = layout.iter().map(|&(column, _)| self.columns[column].importance);
            let Some(least) = importances.flatten().min() else { break };
            layout.retain(|&(column, _)| self.columns[column].importance != Some(least));
        }
        let widest = layout.iter().map(|&(_, width)| width).max().unwrap_or(0).min(available);
        let cap = (LEAST_WIDTH..=widest).rfind(|&cap| fits(&layout, cap)).unwrap_or(LEAST_WIDTH);
        layout.into_iter().map(|entry| (entry.0, capped(entry, cap))).collect()
    }
}
