//! What a run measured besides costs. Each kind has its own type and its own section of the
//! companion, where a type's fields are stored in the order in which they are declared.

mod account;
mod attribution;
mod calls;
pub mod mpi;
mod script_lines;
mod shapes;
mod stack;
mod threads;

pub use account::{Account, AccountEntry, Category, MemoryTraffic, TaskConstruct};
pub use calls::{CallTotals, Decade, MeasuredCalls, Transfers};
pub use script_lines::{LineSamples, ScriptLines};
pub use shapes::{BlockExit, BlockShape, CodeShapes, SampledMisses};
pub use stack::{Stack, StackFrame};
pub use threads::{
    CodeSite, ContendedLock, DataMisses, DataObject, LineUse, ParallelRegion, SharedLine, Sharing,
    SourceFrame, Storage, SystemCalls, ThreadProfile, ThreadTime, Timeline, TimelineSpan, Track,
    WaitKind, Waits,
};

/// Rows may repeat; they add up.
#[derive(Clone, Debug, Default)]
pub struct Measurements {
    /// From `--calls`.
    pub measured_calls: Vec<MeasuredCalls>,
    /// From `--io`.
    pub transfers: Vec<Transfers>,
    /// From `--cores`: one for each process.
    pub thread_profiles: Vec<ThreadProfile>,
    /// From `--data`.
    pub data_misses: Vec<DataMisses>,
    /// From `--syscalls`.
    pub system_calls: Vec<SystemCalls>,
    /// From `--cycles`.
    pub code_shapes: Vec<CodeShapes>,
    /// The machine's peak rates, in hundredths a cycle: FLOPs, then bytes from D1, L2, LL and RAM.
    pub roofs: Vec<u32>,
    /// From `--jit-names`.
    pub script_lines: ScriptLines,
    /// One for each rank of an MPI job.
    pub mpi_traces: Vec<mpi::MpiTrace>,
}

impl Measurements {
    pub(crate) fn add(&mut self, other: &Self) {
        MeasuredCalls::merge(&mut self.measured_calls, &other.measured_calls);
        Transfers::merge(&mut self.transfers, &other.transfers);
        let earlier = self.thread_profiles.len() as u32;
        self.mpi_traces.extend(other.mpi_traces.iter().map(|trace| mpi::MpiTrace {
            threads: trace.threads.and_then(|index| index.checked_add(earlier)),
            ..trace.clone()
        }));
        self.thread_profiles.extend_from_slice(&other.thread_profiles);
        self.data_misses.extend_from_slice(&other.data_misses);
        self.system_calls.extend_from_slice(&other.system_calls);
        CodeShapes::merge(&mut self.code_shapes, &other.code_shapes);
        self.script_lines.merge(&other.script_lines);
        self.roofs.clone_from(&other.roofs);
    }
}
