//! The Unicorn engine: runs AArch64, RISC-V and baseline x86-64 code.
//!
//! Unicorn only executes. It says when it enters one of its own translations and when memory is
//! touched, and everything else comes from decoding the guest's code here, into the same
//! basic blocks that the native engine counts. Unicorn's translations end where it likes, so one
//! may be part of a block or run on past its end. Where the engine must get control in the
//! middle of one, it puts a *checkpoint*: a hook on that one address.
//!
//! Unicorn sees all of the host's address space as one region, and the guest's permissions are
//! enforced when its TLB is filled. So a mapping costs Unicorn nothing.

mod account;
mod atomics;
mod blocks;
mod calls;
mod decode;
mod faults;
mod pages;
mod recent;
mod run;
mod state;
mod vm;

use std::ops::Range;

use self::blocks::BlockCache;
use self::pages::Pages;
use self::run::{Halt, Run};
use self::state::RegisterFile;
use self::vm::Vm;
use crate::engine::{Budget, Engine, Outcome};
use crate::execution::Stop;
use crate::linux::AddressSpace;
use crate::meter::Meter;
use crate::registers::{Gpr, Registers};
use crate::{Architecture, CodeOracle, GuestAddr};

pub(crate) struct UnicornEngine {
    vm: Vm,
    file: RegisterFile,
    blocks: BlockCache,
    pages: Pages,
}

// SAFETY: all the owners of each `Rc` are inside the engine, and so move with it. Unicorn lets any
// thread use a handle, one at a time.
#[allow(unsafe_code)]
unsafe impl Send for UnicornEngine {}

/// This engine enforces permissions itself, so it needs the whole address space.
struct RunContext<'a> {
    meter: &'a mut Meter,
    tool: &'a mut dyn CodeOracle,
    memory: &'a AddressSpace,
}

impl UnicornEngine {
    pub(crate) fn new(architecture: Architecture, meter: &Meter) -> Result<Self, String> {
        Ok(Self {
            vm: Vm::new(architecture, meter.plan().caches.is_some())?,
            file: RegisterFile::of(architecture),
            blocks: BlockCache::new(architecture, meter.plan())?,
            pages: Pages::new(),
        })
    }
}

impl Engine for UnicornEngine {
    fn run(
        &mut self,
        registers: &mut Registers,
        budget: Budget,
        context: &mut crate::engine::RunContext<'_>,
    ) -> Outcome {
        let memory = context.memory.address_space().expect("Unicorn runs no threads in parallel");
        let context = &mut RunContext { meter: context.meter, tool: context.tool, memory };
        let Self { vm, file, blocks, pages } = self;
        if pages.refresh(context.memory) {
            vm.forget_pages();
        }
        if context.memory.has_shared_memory() {
            blocks.watch_atomics(context.meter);
            blocks.prepare(vm);
        }
        let cpu = vm.cpu();
        file.load(cpu, registers);
        let mut run = Run::new(cpu, file, blocks, pages, budget, context);
        let mut pc = registers.program_counter().0;
        let outcome = loop {
            let result = vm.start(pc, &mut run);
            let halt;
            (pc, halt) = run.halted(result);
            match halt {
                Halt::Outcome(outcome) => break outcome,
                Halt::Resume => {}
                Halt::Prepare => run.blocks.prepare(vm),
            }
        };
        run.settle_totals();
        file.store(cpu, registers, GuestAddr(pc));
        match (outcome, registers) {
            (Outcome::Stop(Stop::Syscall), Registers::X86(registers)) => {
                registers[Gpr::Rcx] = pc;
                registers[Gpr::R11] = registers.rflags;
            }
            (Outcome::Stop(Stop::Fault(_)), _) => {
                vm.forget_pages();
                vm.forget_exception();
            }
            _ => {}
        }
        outcome
    }

    fn code_changed(&mut self, range: Range<GuestAddr>, _: &mut Meter) {
        self.blocks.discard(range.start.0..range.end.0);
        self.blocks.prepare(&mut self.vm);
    }

    fn flush_counts(&mut self, _: &mut Meter) {}

    fn release(&mut self, _: &mut Meter) {}
}
