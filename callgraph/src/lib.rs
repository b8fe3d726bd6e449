//! Shadow stacks and calling contexts. Nothing here does I/O.
//!
//! A *context* is a function together with the path of calls that reached it, and has a *page* of
//! counters, one for each of the function's blocks. An *edge* joins two contexts through one call
//! site. Each thread has a *strand*: running totals of every event, and a stack of frames.
//! Inclusive cost is exact however contexts fold, because an edge has the totals subtracted when
//! a frame opens and added when it closes.
//!
//! Generated code does the usual call and return itself, on the layouts in [`layout`].

#![forbid(unsafe_code)]

mod contexts;
mod edges;
mod function;
mod graph;
mod pages;
mod snapshot;
mod strand;
mod switching;
#[cfg(test)]
mod tests;

pub use contexts::{ContextInfo, Mode, Origin};
pub use function::{ContextId, FunctionId, FunctionTraits, Site};
pub use graph::{CallGraph, Left, Limits};
pub use snapshot::EdgeCosts;
pub use strand::Strand;
pub use switching::GuestStack;

/// What generated code needs to know to make calls and returns, and to count blocks.
pub mod layout {
    pub use crate::edges::{EDGE, HASH_MULTIPLIER, callee_salt};
    pub use crate::graph::Bases;
    pub use crate::pages::{PAGE_CONTEXT, PAGE_FUNCTION};
    pub use crate::strand::Frame;
}
