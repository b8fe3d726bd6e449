//! One run of one thread: into generated code, through the exits that only want a service, and
//! out with the guest's own registers.

mod entering;
mod promotion;
mod recovery;

use std::ops::ControlFlow::{self, Break, Continue};

use emul_cachesim::Instructions;
use emul_callgraph::Site;

use super::arena::Arena;
use super::asm::CodeAddr;
use super::bulk::Accounting;
use super::cache::CodeCache;
use super::exits::{Exit, Reason, SavedRegisters};
use super::header::T0;
use super::heat::{Gauges, Heat};
use super::map::{Key, Link, Lookup};
use super::planner::{OutOfRecords, Planner, Start};
use crate::engine::{Budget, Outcome, RunContext};
use crate::execution::Stop;
use crate::meter::{Log, Transfer};
use crate::registers::{Gpr, X86Registers};
use crate::{BlockId, GuestAddr, Note};

pub(super) struct Run<'a, 'c> {
    pub arena: &'a mut Arena,
    pub entry_routine: CodeAddr,
    pub cache: &'a mut CodeCache,
    pub planner: &'a mut Planner,
    pub gauges: &'a mut Gauges,
    pub log: &'a mut Log,
    pub registers: &'a mut X86Registers,
    pub context: &'a mut RunContext<'c>,
}

impl Run<'_, '_> {
    pub(super) fn until(mut self, mut budget: Budget) -> Outcome {
        if let Some(deadline) = self.promote_hot_code() {
            budget.until = budget.until.min(deadline);
        }
        loop {
            if let Some(outcome) = self.serve_exits(budget) {
                if std::mem::take(&mut self.arena.header().trap_flag_seen) != 0 {
                    self.context.meter.note(Note::Approximation(
                        "the program set the trap flag; single-stepping is not emulated".into(),
                    ));
                }
                return outcome;
            }
        }
    }

    fn owner(&self) -> Option<emul_callgraph::FunctionId> {
        self.context.meter.calls().function().filter(|_| self.cache.mode.calls)
    }

    /// Does what an exit asks for. Either generated code is to go on at a place, or the guest's
    /// registers have been recovered, with `None` if the guest is simply to go on from them.
    fn serve(&mut self, exit: Exit) -> ControlFlow<Option<Outcome>, CodeAddr> {
        match exit {
            Exit::LogFull { .. } => self.log.drain_completed(self.context.meter),
            Exit::Fault => {}
            _ => self.log.drain(self.context.meter),
        }
        let header = self.arena.header();
        let (target, site) = (GuestAddr(header.registers[T0 as usize]), Site(header.site));
        Continue(match exit {
            Exit::Link { link, branch } => {
                if self.cache.is_open_end(branch)
                    && let Ok(code) = self.translate(Start::Extension(link))
                {
                    return Continue(code);
                }
                let (code, flushed) = self.translation(link);
                if !flushed {
                    self.cache.link(self.arena, branch, code);
                }
                code
            }
            // Routines are at the same place after a flush.
            Exit::Lookup { lookup, retry } => {
                let owner = self.owner().filter(|_| lookup != Lookup::Call);
                self.translation(Link::to(Key::new(target, lookup.entry_kind(), owner)));
                retry
            }
            Exit::StackSwitch { resume } => {
                self.context.meter.calls_mut().note_stack_switch(
                    header.old_stack_pointer,
                    header.registers[Gpr::Rsp as usize],
                );
                resume
            }
            Exit::Resolve { call, resume } => {
                self.context.meter.calls_mut().resolve(call);
                resume
            }
            Exit::Return { popped } => {
                self.recover(target, SavedRegisters::INDIRECT);
                let return_slot = self.registers[Gpr::Rsp];
                self.registers[Gpr::Rsp] = return_slot.wrapping_add(popped.into());
                return Break(Some(Outcome::Transfer(Transfer::Return { site, return_slot })));
            }
            Exit::Jump => {
                self.recover(target, SavedRegisters::INDIRECT);
                return Break(Some(Outcome::Transfer(Transfer::Jump { site })));
            }
            Exit::Stale(point) => {
                let uncounted = self.catch_up(point);
                self.recover_at(point, point.executed.into(), uncounted);
                self.cache.discard_fragment_at(self.arena, self.context.meter, point.at);
                return Break(None);
            }
            Exit::Stop { pc, saved, reason, uncounted } => {
                self.recover(pc, saved);
                self.count(uncounted, Instructions(0));
                return Break(self.stopped(reason, site));
            }
            Exit::Fault => return Break(Some(self.fault())),
            Exit::LogFull { resume } => resume,
        })
    }

    /// Finds or makes a translation, and says whether the cache had to be flushed for it.
    fn translation(&mut self, link: Link) -> (CodeAddr, bool) {
        if let Some(code) = self.cache.map.get(link.key) {
            return (code, false);
        }
        let mut flushed = self.cache.is_full();
        loop {
            if flushed {
                self.cache.flush(self.arena, self.context.meter);
            }
            match self.translate(Start::Fragment(link)) {
                Ok(code) => return (code, flushed),
                Err(OutOfRecords) => flushed = true,
            }
            let meter = &mut *self.context.meter;
            meter.note(Note::Approximation("the program ran more distinct code than the I1 model can name, so I1 and D1 were emptied".into()));
            meter.machine_mut().empty_first_levels();
            *self.planner = Planner::new(meter);
        }
    }

    fn translate(&mut self, start: Start) -> Result<CodeAddr, OutOfRecords> {
        let heat = match self.cache.mode.threshold() {
            Some(0) => Heat::Follows(self.gauges.read(self.arena)),
            _ => Heat::Keeps(self.gauges),
        };
        let plan = self.planner.plan(start, heat, self.cache, self.context)?;
        Ok(self.cache.add(plan, self.gauges, self.arena, self.context.meter).start)
    }

    fn account_bulk(&mut self, block: BlockId, faulted: bool) {
        if let Some(&bulk) = self.cache.bulk.get(&block) {
            let (header, mode) = (&*self.arena.header(), &self.cache.mode);
            Accounting {
                bulk,
                faulted,
                registers: self.registers,
                header,
                mode,
                context: self.context,
            }
            .run();
        }
    }

    fn stopped(&mut self, reason: Reason, site: Site) -> Option<Outcome> {
        let pc = self.registers.rip;
        let stop = match reason {
            Reason::SliceOver => Stop::SliceOver,
            Reason::Pause => Stop::Pause,
            Reason::LegacySyscall => Stop::LegacySyscall,
            Reason::Query(query) => Stop::Query(query),
            Reason::Syscall(instruction) => {
                self.context.meter.enter_syscall(instruction);
                self.registers[Gpr::Rcx] = pc.0;
                self.registers[Gpr::R11] = self.registers.rflags;
                Stop::Syscall
            }
            Reason::ClientRequest => return Some(Outcome::ClientRequest),
            Reason::Called => return Some(Outcome::Transfer(Transfer::Call { site })),
            Reason::Jumped => return Some(Outcome::Transfer(Transfer::Jump { site })),
            Reason::Bulk(block) => {
                self.account_bulk(block, false);
                let RunContext { meter, tool, .. } = self.context;
                let crosses = self.cache.mode.inlined_copies
                    && tool.inlined_copy_at(pc - 1).mark != tool.inlined_copy_at(pc).mark;
                let site = Site(meter.blocks().block(block).first.0);
                return crosses.then_some(Outcome::Transfer(Transfer::Jump { site }));
            }
            Reason::Unfetchable(fetched) => Stop::Fault(self.fetch_fault(pc + fetched.into())),
            Reason::Refused(mnemonic) => Stop::Fault(self.refuse(mnemonic)),
        };
        Some(Outcome::Stop(stop))
    }
}
