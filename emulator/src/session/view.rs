//! What a tool sees of the guest during an event, and what it may do to it.

use std::ops::Range;

use emul_cachesim::Event;
use emul_callgraph::{FunctionId, Site};

use super::shards::Shards;
use crate::linux::AddressSpace;
use crate::meter::Meter;
use crate::registers::Registers;
use crate::{
    AnsweredCalls, CodeOracle, Counts, Guest, GuestAddr, GuestControl, InstructionId, Place,
    StandingAnswer, ThreadId,
};

/// The stopped guest, as a tool sees it.
pub(super) struct View<'a> {
    pub shards: &'a mut Shards,
    pub registers: &'a Registers,
    pub memory: &'a AddressSpace,
    pub just_entered: bool,
    pub answer: Option<u64>,
}

impl View<'_> {
    fn meter(&self) -> &Meter {
        &self.shards.current().meter
    }

    fn meter_mut(&mut self) -> &mut Meter {
        &mut self.shards.current_mut().meter
    }
}

impl Guest for View<'_> {
    fn architecture(&self) -> crate::Architecture {
        self.registers.architecture()
    }

    fn thread(&self) -> ThreadId {
        self.meter().thread()
    }

    fn threads(&self) -> Vec<ThreadId> {
        self.shards.threads()
    }

    fn read(&self, address: GuestAddr, bytes: &mut [u8]) -> bool {
        self.memory.read(address, bytes).is_ok()
    }

    fn argument(&self, index: usize) -> u64 {
        self.registers.argument(index).unwrap_or_else(|slot| {
            let mut word = [0; 8];
            if self.read(slot, &mut word) { u64::from_le_bytes(word) } else { 0 }
        })
    }

    fn return_value(&self) -> u64 {
        self.registers.return_value()
    }

    fn backtrace(&self, depth: usize) -> Vec<(FunctionId, Option<GuestAddr>)> {
        let address = |site: Site| {
            (site != Site::NONE)
                .then(|| self.meter().blocks().instruction(InstructionId(site.0)).address)
        };
        let frames = self.meter().calls().backtrace();
        frames.take(depth).map(|(function, site)| (function, address(site))).collect()
    }

    fn instructions(&self) -> u64 {
        self.shards.instructions().0
    }

    fn time(&self) -> u64 {
        self.meter().time()
    }

    fn clock(&self) -> u64 {
        self.meter().shown_clock()
    }

    fn place(&mut self) -> Place {
        let context = self.meter_mut().calls_mut().place();
        Place { context: self.shards.number(context), address: self.registers.program_counter() }
    }

    fn stack_pointer(&self) -> GuestAddr {
        self.registers.stack_pointer()
    }

    fn stack(&self) -> Range<GuestAddr> {
        self.memory.stack_around(self.registers.stack_pointer())
    }

    fn is_collecting(&self, thread: ThreadId) -> bool {
        self.shards.is_collecting(thread)
    }

    fn is_instrumenting(&self) -> bool {
        self.meter().is_instrumenting()
    }

    fn observes_allocations(&self) -> bool {
        self.shards.current().engine.observes_allocations() && self.meter().plan().allocations
    }
}

impl GuestControl for View<'_> {
    fn write(&mut self, address: GuestAddr, bytes: &[u8]) -> bool {
        self.memory.write(address, bytes).is_ok()
    }

    fn answer(&mut self, value: u64) {
        self.answer = Some(value);
    }

    fn keep_answering(&mut self, answer: Option<&StandingAnswer>) {
        let meter = &mut self.shards.current_mut().meter;
        meter.delay_answers();
        answer.into_iter().for_each(|answer| meter.add_answer(answer, self.memory));
    }

    fn withdraw_answers(&mut self) {
        self.meter_mut().withdraw_answers();
    }

    fn take_answered(&mut self) -> AnsweredCalls {
        self.meter_mut().take_answered()
    }

    fn stop_threads(&mut self, oracle: &mut dyn CodeOracle) {
        self.shards.stop_all(oracle, self.memory);
    }

    fn take_counts(&mut self, thread: Option<ThreadId>) -> Counts {
        self.shards.take_counts(thread, self.just_entered)
    }

    fn count_open_calls(&mut self) {
        self.meter_mut().calls_mut().count_open();
    }

    fn discard_counts(&mut self) {
        self.shards.change(|shard| {
            shard.flush_counts();
            shard.meter.discard_counts();
        });
    }

    fn finish_counting(&mut self) {
        self.shards.change(|shard| shard.meter.release());
        if self.shards.instructions() >= super::LONG_RUN {
            crate::host_memory::trim_heap();
            crate::host_memory::release_program();
        }
    }

    fn set_collecting(&mut self, thread: ThreadId, on: bool) {
        self.shards.set_collecting(thread, on, self.just_entered);
    }

    fn set_excluded(&mut self, on: bool) {
        let pc = self.registers.program_counter();
        match on {
            true => self.meter_mut().exclude(true),
            false => self.meter_mut().include(pc),
        }
    }

    fn exclude_thread(&mut self) {
        self.meter_mut().exclude(false);
    }

    fn set_instrumenting(&mut self, on: bool) {
        self.shards.change(move |shard| shard.meter.set_instrumenting(on));
    }

    fn set_parent(&mut self, thread: ThreadId, parent: Option<Place>) {
        self.shards.set_parent(thread, parent.map(|place| place.context), self.just_entered);
    }

    fn empty_caches(&mut self) {
        self.shards.change(|shard| shard.meter.empty_caches());
    }

    fn note_progress(&mut self) {
        self.meter_mut().machine_mut().note_progress();
    }

    fn charge(&mut self, event: Event, amount: u64) {
        self.meter_mut().charge_last_syscall(event, amount);
    }
}
