//! How far the run has come, over all threads.

use emul_cachesim::{Instructions, Ticks};

/// Ticks advance with instructions, and also for accesses that are simulated between two blocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    instructions: Instructions,
    ticks: Ticks,
}

impl Clock {
    pub(super) fn new() -> Self {
        // Undoing a miss needs a stamp older than all others, so there is room below the first.
        Self { instructions: Instructions(0), ticks: Ticks(1 << 32) }
    }

    pub(crate) fn instructions(self) -> Instructions {
        self.instructions
    }

    pub(crate) fn ticks(self) -> Ticks {
        self.ticks
    }

    /// The reading at which the run will have executed `instructions`, or now if it has.
    pub(crate) fn ticks_at(self, instructions: Instructions) -> Ticks {
        self.ticks + instructions.saturating_sub(self.instructions).ticks()
    }

    /// The instructions that the run will have executed at a later reading.
    #[inline(always)]
    pub(super) fn instructions_at(self, ticks: Ticks) -> Instructions {
        self.instructions + ticks.wrapping_sub(self.ticks).instructions()
    }

    pub(super) fn advance(&mut self, instructions: Instructions) {
        self.instructions += instructions;
        self.ticks += instructions.ticks();
    }

    pub(super) fn skip(&mut self, ticks: Ticks) {
        self.ticks += ticks;
    }
}
