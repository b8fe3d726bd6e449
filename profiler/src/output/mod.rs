//! The files of one program of a run: their names, and getting them written.

mod files;
mod rank;
mod template;

pub(crate) use files::{Files, Slot, distinct_name};
pub(crate) use rank::{own_job, own_rank};
pub use template::{NameTemplate, TemplateError};
