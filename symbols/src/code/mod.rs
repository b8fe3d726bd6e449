//! Divides an object's code into functions.
//!
//! Every address in a code section belongs to exactly one function. The best evidence wins: a PLT
//! stub, a symbol with a size, an entry in the unwind tables, and last the gap between those.

mod frames;
mod go_table;
mod plt;
mod symbol_table;

use std::borrow::Cow;

pub(crate) use frames::FrameTable;
pub(crate) use go_table::GoTable;
pub(crate) use plt::{StubTarget, Stubs};
pub(crate) use symbol_table::{Class, Files, SymbolTable};

/// Two functions of one object are the same if their `start` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub start: u64,
    pub end: u64,
    pub kind: FunctionKind,
}

/// How a function's bounds are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FunctionKind {
    /// From a symbol with a size: the only kind that Valgrind names.
    Symbol,
    /// A PLT stub, named after the function that it leads to.
    Stub,
    /// From the unwind tables. It has a name if a symbol without a size marks its start, or if the
    /// table is a Go program's.
    Frame,
    /// Code between the others, divided at symbols without a size, which name the pieces.
    Gap,
}

/// A global or static variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable<'a> {
    /// Still to be demangled.
    pub name: Cow<'a, str>,
    pub start: u64,
    pub end: u64,
}
