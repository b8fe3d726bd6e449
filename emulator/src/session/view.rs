//! What a tool sees of the guest during an event, and what it may do to it.

use std::ops::Range;

use emul_cachesim::Event;
use emul_callgraph::{FunctionId, Site};

use super::shard::Shard;
use crate::linux::AddressSpace;
use crate::registers::Registers;
use crate::{Counts, Guest, GuestAddr, GuestControl, InstructionId, Place, ThreadId};

/// The stopped guest, as a tool sees it.
pub(super) struct View<'a> {
    pub shard: &'a mut Shard,
    pub registers: &'a Registers,
    pub memory: &'a AddressSpace,
    pub just_entered: bool,
    pub answer: Option<u64>,
}

impl Guest for View<'_> {
    fn architecture(&self) -> crate::Architecture {
        self.registers.architecture()
    }

    fn thread(&self) -> ThreadId {
        self.shard.meter.thread()
    }

    fn threads(&self) -> Vec<ThreadId> {
        self.shard.meter.threads()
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
                .then(|| self.shard.meter.blocks().instruction(InstructionId(site.0)).address)
        };
        let frames = self.shard.meter.calls().backtrace();
        frames.take(depth).map(|(function, site)| (function, address(site))).collect()
    }

    fn instructions(&self) -> u64 {
        self.shard.meter.clock().instructions().0
    }

    fn time(&self) -> u64 {
        self.shard.meter.time()
    }

    fn clock(&self) -> u64 {
        self.shard.meter.shown_clock()
    }

    fn place(&mut self) -> Place {
        let context = self.shard.meter.calls_mut().place();
        Place { context, address: self.registers.program_counter() }
    }

    fn stack_pointer(&self) -> GuestAddr {
        self.registers.stack_pointer()
    }

    fn stack(&self) -> Range<GuestAddr> {
        self.memory.stack_around(self.registers.stack_pointer())
    }

    fn is_collecting(&self, thread: ThreadId) -> bool {
        self.shard.meter.is_collecting(thread)
    }

    fn is_instrumenting(&self) -> bool {
        self.shard.meter.is_instrumenting()
    }

    fn observes_allocations(&self) -> bool {
        self.shard.engine.observes_allocations()
    }
}

impl GuestControl for View<'_> {
    fn write(&mut self, address: GuestAddr, bytes: &[u8]) -> bool {
        self.memory.write(address, bytes).is_ok()
    }

    fn answer(&mut self, value: u64) {
        self.answer = Some(value);
    }

    fn take_counts(&mut self, thread: Option<ThreadId>) -> Counts {
        self.shard.flush_counts();
        self.shard.meter.take_counts(thread, self.just_entered)
    }

    fn count_open_calls(&mut self) {
        self.shard.meter.calls_mut().count_open();
    }

    fn discard_counts(&mut self) {
        self.shard.flush_counts();
        self.shard.meter.discard_counts();
    }

    fn finish_counting(&mut self) {
        self.shard.meter.release();
    }

    fn set_collecting(&mut self, thread: ThreadId, on: bool) {
        self.shard.meter.set_collecting(thread, on, self.just_entered);
    }

    fn set_excluded(&mut self, on: bool) {
        match on {
            true => self.shard.meter.exclude(true),
            false => self.shard.meter.include(self.registers.program_counter()),
        }
    }

    fn exclude_thread(&mut self) {
        self.shard.meter.exclude(false);
    }

    fn set_instrumenting(&mut self, on: bool) {
        self.shard.meter.set_instrumenting(on);
    }

    fn set_parent(&mut self, thread: ThreadId, parent: Option<Place>) {
        let context = parent.map(|place| place.context);
        self.shard.meter.calls_mut().set_parent(thread, context, self.just_entered);
    }

    fn empty_caches(&mut self) {
        self.shard.meter.empty_caches();
    }

    fn note_progress(&mut self) {
        self.shard.meter.machine_mut().note_progress();
    }

    fn charge(&mut self, event: Event, amount: u64) {
        self.shard.meter.charge_last_syscall(event, amount);
    }
}
