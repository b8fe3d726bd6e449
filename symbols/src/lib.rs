//! From a code address to its function, file, line and inlined callers.
//!
//! An [`Object`] is one ELF file. Opening it reads only its headers; symbol tables are read at the
//! first question about a function, and DWARF only for the addresses that are asked about. Every
//! address here is a link-time address: the run-time address less the object's load bias.
//!
//! Damage in a file costs answers, never a panic, and nothing here starts a thread or keeps a
//! descriptor open, since the process is shared with the guest.

mod code;
mod demangle;
mod dwarf;
mod elf;
mod object;
mod perf_map;
mod source;

pub use code::{Function, FunctionKind, Variable};
pub use demangle::demangle;
pub use elf::{CodeSection, OpenError, SectionKind};
pub use object::Object;
pub use perf_map::{GeneratedFunction, PerfMap, PerfMapFile};
pub use source::{InlineFrame, InlineFrameId, InlineFrames, NameId, Names, SourceLine};
