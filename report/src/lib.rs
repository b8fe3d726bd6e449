//! Shows profiles to people and to other tools.

#![forbid(unsafe_code)]

mod analysis;
pub mod annotate;
pub mod charged;
pub mod diff;
mod error;
pub mod export;
pub mod highlights;
pub mod loops;
pub mod measured;
mod metric;
pub mod ranks;
pub mod tables;
pub mod text;
pub mod threads;

pub use analysis::{Inlined, Pattern, View};
pub use error::Error;

/// The version of every JSON document that this crate writes.
const JSON_VERSION: u32 = 1;
