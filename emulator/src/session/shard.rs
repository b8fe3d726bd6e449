//! An engine with its meter: all that it takes to run a thread until the tool or the kernel is needed.

use crate::engine::{Budget, Engine, Outcome, RunContext};
use crate::execution::Stop;
use crate::inlined::InlinedCopies;
use crate::linux::GuestMemory;
use crate::meter::{Meter, Position};
use crate::registers::Registers;
use crate::{CodeEvent, CodeOracle};

pub(super) struct Shard {
    pub engine: Box<dyn Engine>,
    pub meter: Meter,
    pub copies: InlinedCopies,
}

/// Why a shard cannot go on by itself.
#[derive(Clone, Copy, Debug)]
pub(super) enum Halt {
    Stop(Stop),
    /// Hooked frames have closed, or this one has opened.
    Hooked(Option<CodeEvent>),
    /// The thread has crossed the edge of an inlined copy.
    Crossed(CodeEvent),
    ClientRequest,
}

impl Shard {
    pub(super) fn new(engine: Box<dyn Engine>, meter: Meter) -> Self {
        Self { engine, meter, copies: InlinedCopies::default() }
    }

    /// Runs the meter's current thread.
    pub(super) fn run(
        &mut self,
        budget: Budget,
        registers: &mut Registers,
        oracle: &mut dyn CodeOracle,
        memory: &dyn GuestMemory,
    ) -> Halt {
        loop {
            if self.meter.tracks_calls() {
                self.meter.ensure_frame(position(registers), oracle);
                self.meter.keep_excluded();
            }
            if self.meter.plan().watches_inlined_copies() {
                let pc = registers.program_counter();
                if let Some(event) = self.copies.update(pc, &mut self.meter, oracle) {
                    return Halt::Crossed(event);
                }
            }
            if self.meter.stretch_ends() == Some(self.meter.clock().instructions()) {
                self.flush_counts();
                self.meter.next_stretch();
            }
            let stops = [self.meter.next_sample(), self.meter.stretch_ends()];
            let until = stops.into_iter().flatten().fold(budget.until, Ord::min);
            let mut context = RunContext { meter: &mut self.meter, tool: oracle, memory };
            let outcome = self.engine.run(registers, Budget { until, ..budget }, &mut context);
            match outcome {
                Outcome::Transfer(transfer) => self.meter.sample_before(transfer),
                _ => self.meter.sample_at(registers.program_counter()),
            }
            let entered = match outcome {
                Outcome::Stop(Stop::SliceOver) => None,
                Outcome::Stop(stop) => {
                    self.meter.withdraw_answers();
                    return Halt::Stop(stop);
                }
                Outcome::Transfer(transfer) => {
                    self.meter.follow(transfer, position(registers), oracle, memory)
                }
                #[cfg(feature = "unicorn")]
                Outcome::Hooked(entered) => entered,
                Outcome::ClientRequest => return Halt::ClientRequest,
            };
            if entered.is_some() || self.meter.calls().has_left() {
                return Halt::Hooked(entered);
            }
            if self.has_spent(budget) {
                return Halt::Stop(Stop::SliceOver);
            }
        }
    }

    pub(super) fn has_spent(&self, budget: Budget) -> bool {
        self.meter.clock().instructions() >= budget.until
    }

    pub(super) fn end_thread(&mut self) {
        let thread = self.meter.thread();
        self.meter.end_thread();
        self.meter.calls_mut().take_left();
        self.copies.retain(|id| id != thread);
    }

    /// Hands the meter the block counts that the engine keeps itself.
    pub(super) fn flush_counts(&mut self) {
        self.engine.flush_counts(&mut self.meter);
    }
}

pub(super) fn position(registers: &Registers) -> Position {
    let offset = registers.return_slot_offset();
    Position {
        pc: registers.program_counter(),
        stack_pointer: (registers.stack_pointer() - offset).0,
        has_link_register: offset != 0,
    }
}
