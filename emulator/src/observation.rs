//! What a run tells its tool about threads and data, beyond counts. Times are simulated cycles on
//! the clock that all cores share.

use emul_callgraph::ContextId;

use crate::GuestAddr;

/// An instruction, and the calls that led to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Place {
    pub context: ContextId,
    pub address: GuestAddr,
}

/// What a thread does with its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Activity {
    Working,
    /// At the address that it last had to get from another core.
    Spinning(GuestAddr),
    /// It was run too late, and found there what another thread wrote just before a wait. On real
    /// cores it would have come first, and waited for that thread.
    Early(GuestAddr),
    /// Asleep on a futex, or in a call to sleep on it or wake it.
    AtFutex(GuestAddr),
    Sleeping,
    /// In any other call that blocks.
    InKernel,
    /// Ready to run, while every core is taken.
    Queued,
}

/// What an atomic exchange did to a word, if the word is a lock that is zero when free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockChange {
    Taken,
    Released,
}

#[derive(Clone, Copy, Debug)]
pub enum Observation {
    /// Time that no span covers was spent working.
    Span {
        from: u64,
        to: u64,
        activity: Activity,
        place: Place,
    },
    Lock {
        address: GuestAddr,
        change: LockChange,
        time: u64,
        place: Place,
    },
    /// An access to a line that another core was using, and the coherence misses put down to it.
    Shared {
        address: GuestAddr,
        size: u8,
        writes: bool,
        misses: u64,
        cycles: u64,
        place: Place,
    },
    /// A data access that missed while costs were collected. Needs `Plan::data_misses`.
    Missed {
        address: GuestAddr,
        cost: MissCost,
        place: Place,
    },
    /// A call of the tool's [allocator](crate::CodeOracle::allocator_part) has begun, and has ended.
    Allocating {
        size: u64,
        place: Place,
    },
    Allocated {
        address: GuestAddr,
    },
}

#[derive(Clone, Copy, Debug, Default)]
pub struct MissCost {
    pub first_level: bool,
    pub last_level: bool,
    pub coherence: u32,
    /// In hundredths.
    pub cycles: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllocatorPart {
    Entry,
    Body,
}
