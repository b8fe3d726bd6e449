//! What can keep a file from being run.

use syscalls::Errno;

use crate::Foreign;
use crate::architecture::HOW_TO_GET_UNICORN;

#[derive(Debug, thiserror::Error)]
pub(in crate::linux) enum Obstacle {
    #[error("{}", .0.description().unwrap_or("unknown error"))]
    System(Errno),
    #[error("is a directory")]
    Directory,
    #[error("cannot be read, so it cannot be translated")]
    Unreadable,
    #[error("is neither an ELF executable nor a script")]
    UnknownFormat,
    #[error("{0}")]
    Malformed(&'static str),
    #[error("is truncated")]
    Truncated,
    #[error("is a program for {0}, but emul runs x86-64, AArch64 and 64-bit RISC-V programs")]
    Foreign(String),
    #[error("is a program for {0}, and {HOW_TO_GET_UNICORN}")]
    NeedsUnicorn(Foreign),
    #[error("{0}")]
    NoLoader(String),
}
