//! Runs a guest program and reports what it executes.

mod abi;
mod address;
mod architecture;
mod counts;
mod engine;
mod execution;
mod host_cpu;
mod host_memory;
mod inlined;
#[cfg(test)]
mod layers;
mod linux;
mod meter;
mod native;
mod note;
mod observation;
mod plan;
mod pricing;
mod registers;
mod session;
mod tool;
#[cfg(feature = "unicorn")]
mod unicorn;

pub use address::GuestAddr;
pub use architecture::{Architecture, EngineKind, Foreign};
pub use counts::{
    Block, BlockId, CallCounts, Context, ContextOrigin, Counts, Estimates, ExecutedShape,
    Executions, Extra, Instruction, InstructionId, JumpCounts, MissSamples,
};
pub use execution::{CodeMapping, Ending, ProcessEvent, SyscallRecord, ThreadId};
pub use host_cpu::{Generation, HostCpu};
pub use host_memory::Allocator;
pub use linux::remote;
pub use linux::{
    CpuLevel, HiddenFile, Inheritance, Launch, LaunchError, Layout, SharedCounters, Startup,
    in_hidden_copy,
};
pub use note::Note;
pub use observation::{Activity, HeapFunction, LockChange, MissCost, Observation, Place};
pub use plan::{CallPlan, Optimisation, Plan, PlanError, PlanOptions};
pub use pricing::{Exit, Shape};
pub use session::run;
pub use tool::{
    AnsweredCalls, CallProgress, CodeEvent, CodeOracle, CopyMark, CopySpan, ExecPlan, Guest,
    GuestControl, JumpKind, ObjectId, StandingAnswer, TimedCall, Tool, ToolEvent,
};
