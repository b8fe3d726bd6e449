//! Shadow stacks and calling contexts. Nothing here does I/O.

#![forbid(unsafe_code)]

mod function;

pub use function::{ContextId, FunctionId, FunctionTraits};
