//! Runs many profiles and judges them together.
//!
//! Each run is an `emul` process of its own, since a guest takes over the process that runs it.

#![forbid(unsafe_code)]

pub mod check;
mod files;
mod mpi;
pub mod scale;
pub mod supervisor;
mod toml_file;

pub use toml_file::FileError;
