//! The estimate of cycles, in three parts that add up.
//!
//! - `CyExec` is a constant of each block of code, worked out by [`Core`] as if every access hit
//!   and every branch were predicted.
//! - `CyMem` is what [`MemoryTiming`] adds for each first-level miss.
//! - `CyBranch` is a constant of each branch, for each time that the predictor of `branch` is wrong.
//!
//! All arithmetic is on whole hundredths of a cycle, so that no result depends on the host. Nothing
//! here may depend on the address of code, or padding would move the estimate.

mod aliases;
mod branch;
mod cause;
mod class;
mod dataflow;
mod demand;
mod execution;
mod forwarding;
mod hint;
mod machine;
mod machine_file;
mod memory;
mod operation;
mod pages;
mod patterns;
mod pipeline;
mod presets;
mod samples;
mod stride;
mod tags;

pub use branch::BranchSite;
pub use cause::Cause;
pub use class::Class;
pub use execution::{Analysis, Core, Lead};
pub use hint::MemoryHint;
pub use machine::{Machine, ThreadCosts};
pub use machine_file::MachineError;
pub use memory::{L1Miss, MemoryTiming};
pub use operation::{Flops, MemoryOperand, Operation, Registers, Sum, Transfer, signature};
pub use samples::MissSample;
pub use stride::Stride;

/// The cycle events are counted in this many parts of a cycle, until a profile is written.
pub const PER_CYCLE: u32 = 100;

/// Adds a value to a hash.
const fn mix(hash: u64, value: u64) -> u64 {
    let product = (hash.rotate_left(23) ^ value ^ 0x2545_f491).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}
