//! The modelled machine: caches, branch predictors and cycle costs. Nothing here does I/O.

#![forbid(unsafe_code)]

mod access;
mod coherence;
mod cycles;
mod event;
mod geometry;
mod hierarchy;
mod line_use;
mod lru;
mod packed;
mod tables;
mod units;

pub use access::{Access, AccessKind};
pub use coherence::{Claim, Coherence, CoreModels, Moment, SliceTimes, Traffic, Transfers, Use};
pub use cycles::{
    Analysis, BranchSite, Cause, Class, Core, Flops, L1Miss, Lead, Machine, MachineError,
    MemoryHint, MemoryOperand, MemoryTiming, MissSample, Operation, PER_CYCLE, Registers, Stride,
    Sum, ThreadCosts, Transfer, signature,
};
pub use event::Event;
pub use geometry::{CacheExtras, Caches, Geometry, GeometryError};
pub use hierarchy::{Hierarchy, Misses};
pub use line_use::UseCharge;
pub use packed::{Batch, PackedCache};
pub use tables::{CodeRecords, CoreTables, TableLayout};
pub use units::{Cycles, Instructions, Ticks};
