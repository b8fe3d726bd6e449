//! Shows profiles to people and to other tools.

#![forbid(unsafe_code)]

pub mod diff;
mod error;
pub mod text;

pub use error::Error;

/// The version of every JSON document that this crate writes.
const JSON_VERSION: u32 = 1;
