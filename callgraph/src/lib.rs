//! Shadow stacks, the call graph and the true call stacks of a run. Nothing here does I/O.
//!
//! Two things are wanted of a run. Callgrind's figures are by *entry* (`f`, `f'2`, `f'caller`), and
//! must be exact. emul's own views are by *path*, a whole call stack, and a compiler takes tens of
//! millions of those: too many to count on, or even to visit.
//!
//! So code runs in a *context*, which has a *page* of block counters, and is of one of two kinds.
//! The first paths, and those that prove hot later, each have a context to themselves. All other
//! paths to an entry *share* one. An *edge* joins two contexts through one call site. It has the
//! thread's running totals subtracted when a frame opens and added when it closes, so every call's
//! inclusive cost is exact in either kind.
//!
//! What ran in shared contexts gets its paths back when the counts are taken. The shadow stack is
//! sampled (`samples`), the samples are weighted until they agree with the exact inclusive costs
//! (`calibration`), and each shared context's counts are dealt out among them (`shares`). Every
//! path that gets a cost is therefore one that ran, and no total changes.
//!
//! Generated code does the usual call and return itself, on the layouts in [`layout`].

#![forbid(unsafe_code)]

mod calibration;
mod callers;
mod contexts;
mod edges;
mod entries;
mod estimate;
mod function;
mod graph;
mod lazy;
mod mixes;
mod pages;
mod paths;
mod places;
mod routes;
mod samples;
mod shadow_stack;
mod shares;
mod skipped;
mod snapshot;
mod stacks;
mod switching;
#[cfg(test)]
mod tests;
mod veil;
mod weights;

pub use entries::Mode;
pub use function::{ContextId, FunctionId, FunctionTraits, Site, Timing};
pub use graph::{CallGraph, Left};
pub use lazy::{Amounts, Lazy};
pub use places::{Parent, PlaceKind};
pub use routes::{InlinedCall, InlinedSite, Leg};
pub use shadow_stack::ShadowStack;
pub use shares::{Lot, Shares};
pub use skipped::SkippedWork;
pub use snapshot::{ContextInfo, EdgeCosts, Origin};
pub use stacks::Limits;
pub use switching::GuestStack;

/// What generated code needs to know to make calls and returns, and to count blocks.
pub mod layout {
    pub use crate::edges::{EDGE, HASH_MULTIPLIER, SALT_MULTIPLIER};
    pub use crate::graph::Bases;
    pub use crate::pages::{PAGE_CONTEXT, PAGE_FUNCTION};
    pub use crate::shadow_stack::{Frame, HOOKED, MOST_INLINED_FRAMES};
}
