//! Text for a terminal: numbers, names and tables.

mod numbers;
mod shorten;
mod table;
mod terminal;

pub use numbers::{compact, grouped, percent, signed, signed_percent};
pub use shorten::shorten;
pub use table::{Cell, Column, TextTable};
pub use terminal::{Style, Terminal, printable};
