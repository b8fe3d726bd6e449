//! The estimate of cycles, in three parts that add up.
//!
//! - `CyExec` is a constant of each stretch of code, worked out by [`Core`] as if every access hit
//!   and every branch were predicted.
//! - `CyMem` is what [`MemoryTiming`] adds for each first-level miss.
//! - `CyBranch` is what [`BranchTiming`] adds for each mispredicted branch.
//!
//! All arithmetic is on integers, so that no result depends on the host.

mod branch;
mod class;
mod dataflow;
mod execution;
mod machine;
mod machine_file;
mod memory;
mod operation;
mod presets;
mod residency;

pub use branch::{BranchTiming, Surprise};
pub use class::Class;
pub use execution::{Core, OperationCost};
pub use machine::{Machine, ThreadCosts};
pub use machine_file::MachineError;
pub use memory::{L1Miss, MemoryHint, MemoryTiming};
pub use operation::{MemoryOperand, Operation, Registers, Transfer};

/// Fractions of a cycle are counted in ticks.
const TICKS_PER_CYCLE: u32 = 100;
