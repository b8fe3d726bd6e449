//! One run of one thread: follows Unicorn from block to block, and decides when to stop it.
//!
//! A block is counted when it is over. Only then is it known where its branch went, and whether
//! a fault cut it short.

use std::ops::Range;
use std::rc::Rc;

use emul_callgraph::FunctionId;
use unicorn_engine_sys::uc_error;

use super::RunContext;
use super::atomics::Place;
use super::blocks::{BasicBlock, BlockCache};
use super::decode::{Emulation, End};
use super::pages::Pages;
use super::recent::RecentLines;
use super::state::{RegisterFile, x86_count};
use super::vm::{Cpu, Hooks};
use crate::CopyMark;
use crate::engine::{Budget, Outcome};
use crate::execution::{Fault, Stop};
use crate::meter::MOST_FIXED_EVENTS;

const ATOMIC_LENGTH: u64 = 4;

/// Why a hook stopped Unicorn.
#[derive(Clone, Copy, Debug)]
pub(super) enum Halt {
    Outcome(Outcome),
    /// Only to skip an instruction.
    Resume,
    /// Unicorn has to be told of new checkpoints or changed code.
    Prepare,
}

impl From<Stop> for Halt {
    fn from(stop: Stop) -> Self {
        Self::Outcome(Outcome::Stop(stop))
    }
}

pub(super) struct Run<'a, 'c> {
    pub cpu: Cpu,
    pub file: &'a RegisterFile,
    pub blocks: &'a mut BlockCache,
    pub pages: &'a mut Pages,
    pub context: &'a mut RunContext<'c>,
    budget: Budget,
    /// The block that is running.
    pub current: Option<Rc<BasicBlock>>,
    /// That of the first block. The run ends at one that has another.
    mark: Option<CopyMark>,
    /// Where the translation that is running ends.
    translation_end: u64,
    /// Those of the current block's data accesses so far; `None` for one that it did not make.
    pub addresses: Vec<Option<u64>>,
    /// When the block began, if it loads the stack pointer.
    pub old_stack_pointer: u64,
    pub recent: RecentLines,
    /// The function with the top frame, if calls are tracked.
    pub owner: Option<FunctionId>,
    /// Fixed costs that are not yet in the thread's running totals.
    pub unsettled: [u64; MOST_FIXED_EVENTS],
    /// The count of the repeat in progress was not zero when this round began.
    pub had_element: bool,
    /// The access that the guest's permissions have just ruled out.
    pub denied: Option<(Fault, i32)>,
    /// The shared memory that a conditional store may write, and its value.
    pub reservation: Option<(Place, u128)>,
    /// With the address to go on from.
    halt: Option<(u64, Halt)>,
}

impl<'a, 'c> Run<'a, 'c> {
    pub(super) fn new(
        cpu: Cpu,
        file: &'a RegisterFile,
        blocks: &'a mut BlockCache,
        pages: &'a mut Pages,
        budget: Budget,
        context: &'a mut RunContext<'c>,
    ) -> Self {
        Self {
            recent: RecentLines::new(context.meter.plan().caches.unwrap_or_default()),
            owner: context.meter.calls().function(),
            unsettled: [0; _],
            cpu,
            file,
            blocks,
            pages,
            context,
            budget,
            current: None,
            mark: None,
            translation_end: 0,
            addresses: Vec::new(),
            old_stack_pointer: 0,
            had_element: false,
            denied: None,
            reservation: None,
            halt: None,
        }
    }

    /// Why Unicorn has returned with `status`, and where the guest is.
    pub(super) fn halted(&mut self, status: uc_error) -> (u64, Halt) {
        if self.halt.is_none() {
            self.stopped_by_itself(status);
        }
        self.halt.take().expect("every stop has been given a reason")
    }

    pub(super) fn halt(&mut self, pc: u64, why: impl Into<Halt>) {
        self.halt.get_or_insert((pc, why.into()));
        self.cpu.stop();
    }

    /// Ends the current block, if any, and begins the one at `pc`.
    #[inline(always)]
    fn arrive(&mut self, pc: u64) {
        self.leave(pc);
        if self.halt.is_some() {
            return;
        }
        let Some(block) = self.blocks.known(pc, self.context.memory).or_else(|| self.decode(pc))
        else {
            return;
        };
        if *self.mark.get_or_insert(block.mark) != block.mark {
            return self.halt(pc, Halt::Outcome(Outcome::Hooked(None)));
        }
        if block.loads_stack_pointer {
            self.old_stack_pointer = self.cpu.read(self.file.stack_pointer);
        }
        if block.last_round.is_some() {
            self.had_element = x86_count(self.cpu) != 0;
        }
        self.addresses.clear();
        self.current = Some(block);
    }

    #[cold]
    fn decode(&mut self, pc: u64) -> Option<Rc<BasicBlock>> {
        match self.blocks.decode(pc, self.context) {
            Ok(block) if !self.blocks.needs_preparing() => return Some(block),
            Ok(_) => self.halt(pc, Halt::Prepare),
            Err(address) => self.halt(pc, Stop::Fault(self.page_fault(address, libc::PROT_EXEC))),
        }
        None
    }

    /// The current block, if any, has run to its end, and control has gone to `to`.
    #[inline(always)]
    pub(super) fn leave(&mut self, to: u64) {
        let Some(block) = self.current.take() else { return };
        if let End::Repeat { goes_on_while } = block.end {
            return self.account_round(&block, goes_on_while, to);
        }
        if block.volatile.is_some() && self.has_overwritten_itself(&block, to) {
            return self.account_part(&block, to);
        }
        self.account(&block, &block.counted);
        let taken = match block.end {
            End::Branch(target) => {
                to == target
                    && (target != block.code.end
                        || self.blocks.decoder.is_taken(self.cpu, &block, self.context.memory))
            }
            End::Falls | End::Syscall | End::Emulated(_) => false,
            _ => true,
        };
        if self.context.meter.is_instrumenting() {
            self.predict(&block, taken, to);
            self.follow(&block, taken, to);
        }
        let is_forward = matches!(block.end, End::Jump(_) | End::Branch(_)) && to > block.last;
        if taken && !is_forward && self.context.meter.clock().instructions() >= self.budget.until {
            self.halt(to, Stop::SliceOver);
        }
    }

    /// On x86-64, Unicorn abandons a translation that stores into itself, and starts again at the
    /// store.
    #[cold]
    fn has_overwritten_itself(&self, block: &BasicBlock, to: u64) -> bool {
        let is_exit = match block.end {
            End::Jump(target) | End::Branch(target) | End::Call(target) => to == target,
            _ => false,
        };
        !is_exit && block.accessors.contains(&to) && to != block.code.start
    }

    /// Only the first piece of an access matters: the decoder knows its size.
    #[inline(always)]
    fn record_access(&mut self, pc: u64, address: u64) {
        let Some(block) = &self.current else { return };
        let accessors = &block.accessors;
        while accessors.get(self.addresses.len()).is_some_and(|&accessor| accessor < pc) {
            self.addresses.push(None);
        }
        if accessors.get(self.addresses.len()) == Some(&pc) {
            self.addresses.push(Some(address));
        }
    }

    fn emulate(&mut self, block: &BasicBlock, emulation: Emulation) {
        let halt = match emulation {
            Emulation::Illegal => return self.refuse(block.last),
            Emulation::Fault(fault) => return self.fault(block.last, fault),
            Emulation::Stop(Stop::Pause) if !self.budget.stop_at_pause => Halt::Resume,
            Emulation::Stop(stop) => stop.into(),
            Emulation::ClientRequest => Halt::Outcome(Outcome::ClientRequest),
        };
        self.leave(block.code.end);
        self.halt(block.code.end, halt);
    }
}

impl Hooks for Run<'_, '_> {
    fn translation(&mut self, code: Range<u64>) {
        let previous_end = std::mem::replace(&mut self.translation_end, code.end);
        match &self.current {
            Some(block) if previous_end < block.code.end && previous_end == code.start => {
                if block.has_changed(self.context.memory) {
                    self.cut_short(code.start);
                    self.arrive(code.start);
                }
            }
            _ => self.arrive(code.start),
        }
    }

    fn checkpoint(&mut self, address: u64) {
        if self
            .current
            .as_ref()
            .is_some_and(|it| matches!(it.end, End::Falls) && it.code.end == address)
        {
            self.arrive(address);
        }
        let Some(block) = self.current.clone() else { return };
        if let (End::Emulated(emulation), true) = (block.end, block.last == address) {
            self.emulate(&block, emulation);
        } else if let Some(&(_, atomic)) = block.atomics.iter().find(|it| it.0 == address)
            && let Some(touched) = self.run_on_shared_memory(atomic)
        {
            self.record_access(address, touched);
            self.translation_end = address + ATOMIC_LENGTH;
            self.halt(self.translation_end, Halt::Resume);
        }
    }

    fn access(&mut self, address: u64) {
        self.record_access(self.cpu.read(self.file.pc), address);
    }

    fn exception(&mut self, number: u32) {
        self.take_exception(number);
    }

    fn system_call(&mut self) {
        if let Some(block) = self.current.clone() {
            self.context.meter.enter_syscall(block.last_instruction());
            self.leave(block.code.end);
            self.halt(block.code.end, Stop::Syscall);
        }
    }

    fn page(&mut self, address: u64, wanted: i32) -> Option<(u64, i32)> {
        self.look_up(address, wanted)
    }

    fn denied_at(&mut self, offset: u64) {
        if let Some((fault, _)) = self.denied.take() {
            self.fault(
                self.cpu.read(self.file.pc),
                Fault { address: fault.address + offset, ..fault },
            );
        }
    }
}
