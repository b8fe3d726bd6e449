//! What executes guest code.

use std::ops::Range;

use emul_cachesim::Instructions;

use crate::execution::Stop;
use crate::linux::GuestMemory;
use crate::meter::{Meter, Transfer};
use crate::registers::Registers;
use crate::{CodeOracle, GuestAddr};

pub(crate) trait Engine: Send {
    /// Runs the meter's current thread. On return the registers are the guest's own, and the meter
    /// has all but the block counts.
    fn run(
        &mut self,
        registers: &mut Registers,
        budget: Budget,
        context: &mut RunContext<'_>,
    ) -> Outcome;

    fn code_changed(&mut self, range: Range<GuestAddr>, meter: &mut Meter);

    /// Whether it asks [`CodeOracle::heap_function_at`].
    fn observes_allocations(&self) -> bool {
        false
    }

    /// Hands the meter the block counts that the engine keeps itself.
    fn flush_counts(&mut self, meter: &mut Meter);

    /// Gives up all translations, so that writing the profile can use their memory.
    fn release(&mut self, meter: &mut Meter);
}

pub(crate) struct RunContext<'a> {
    pub meter: &'a mut Meter,
    pub tool: &'a mut dyn CodeOracle,
    pub memory: &'a dyn GuestMemory,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    /// The slice may end once all threads have executed this many.
    pub until: Instructions,
    pub stop_at_pause: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Outcome {
    Stop(Stop),
    /// The guest has made a transfer that the call graph has not yet followed.
    Transfer(Transfer),
    /// The call graph has followed a transfer that closed hooked frames, or opened this one. Or
    /// control may have crossed the edge of an inlined copy.
    #[cfg(feature = "unicorn")]
    Hooked(Option<crate::CodeEvent>),
    /// The program counter is past the request.
    ClientRequest,
}
