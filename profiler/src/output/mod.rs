//! The files of one program of a run: their names, and getting them written.

mod files;
mod rank;
mod template;

pub(crate) use files::{Files, Slot};
pub(crate) use rank::Rank;
pub use template::{NameTemplate, TemplateError};
