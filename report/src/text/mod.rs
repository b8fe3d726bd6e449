//! Text for a terminal: numbers, names and tables.

pub(crate) mod notes;
mod numbers;
mod shorten;
mod table;
mod terminal;

pub use emul_profile::text::{escape_markup, grouped, printable};
pub use numbers::{compact, counted, percent, signed, signed_percent};
pub use shorten::shorten;
pub use table::{Cell, Column, TextTable};
pub use terminal::{Style, Terminal};

pub(crate) fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}
