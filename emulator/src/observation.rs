//! What a run tells its tool about threads and data, beyond counts. Times are simulated cycles on
//! the clock that all cores share.

use emul_cachesim::Traffic;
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
    /// In the kernel, to create a thread.
    Creating,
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
    /// Time that no span covers was spent working. A thread that blocks first gets an empty span,
    /// as the rest is known only when it runs again.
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
    /// These three take time that is part of a later span. The first use of a page:
    PageFault {
        cycles: u32,
        place: Place,
    },
    /// Lines that came from a core which was no longer using them.
    Migrated {
        cycles: u64,
        /// Of the first.
        place: Place,
    },
    /// The latest misses that went beyond L2.
    Traffic(Traffic),
    /// A data access that missed while costs were collected. Needs `Plan::data_misses`.
    Missed {
        address: GuestAddr,
        cost: MissCost,
        place: Place,
    },
    /// A [`HeapFunction`] has been asked for a block. These four need `Plan::allocations`.
    Allocating {
        size: u64,
        place: Place,
    },
    /// That call has ended, with zero if it failed. `time` is what all threads have executed.
    Allocated {
        address: GuestAddr,
        time: u64,
    },
    Freed {
        address: GuestAddr,
        time: u64,
    },
    AllocationAnnounced {
        place: Place,
    },
}

impl Observation {
    pub(crate) fn place_mut(&mut self) -> Option<&mut Place> {
        match self {
            Self::Span { place, .. }
            | Self::Lock { place, .. }
            | Self::Shared { place, .. }
            | Self::PageFault { place, .. }
            | Self::Migrated { place, .. }
            | Self::Missed { place, .. }
            | Self::Allocating { place, .. }
            | Self::AllocationAnnounced { place } => Some(place),
            Self::Traffic(_) | Self::Allocated { .. } | Self::Freed { .. } => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct MissCost {
    pub first_level: bool,
    pub last_level: bool,
    pub coherence: u32,
    /// In hundredths.
    pub cycles: u32,
}

/// What a function does to the heap. Arguments count from 0, and only the first four can be named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapFunction {
    /// Returns a block, whose size is this argument.
    Allocates { size: u8 },
    /// As `calloc` does.
    AllocatesArray,
    /// Frees its first argument, and returns a block whose size is this argument.
    Resizes { size: u8 },
    /// Its first argument.
    Frees,
    /// It is called just before each allocation, even where the allocator is inlined.
    Announces,
}

impl HeapFunction {
    pub fn returns_block(self) -> bool {
        !matches!(self, Self::Frees | Self::Announces)
    }
}
