//! Events that only some executions have: the machine says what each costs, and it is charged.

use emul_cachesim::{Access, AccessKind, Event, Instructions, Misses, Ticks};
use emul_callgraph::ContextId;

use super::Meter;
use super::machine::Site;
use super::record::{Cost, Group};
use crate::{BlockId, GuestAddr, InstructionId};

/// One execution of an instruction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Occurrence {
    pub instruction: InstructionId,
    pub context: ContextId,
    /// Of the shadow stack.
    pub depth: u32,
    /// What all threads had executed by the end of its block.
    pub time: Instructions,
}

impl Meter {
    /// An execution of an instruction that has just happened.
    pub(crate) fn now(&mut self, instruction: InstructionId) -> Occurrence {
        self.calls.announce_open_frames();
        Occurrence {
            instruction,
            context: self.calls.context(),
            depth: self.calls.depth() as u32,
            time: self.clock.instructions(),
        }
    }

    /// Charges an event that happens now. One that is not being counted is ignored.
    pub(crate) fn charge(&mut self, instruction: InstructionId, event: Event, amount: u64) {
        if amount != 0 && self.columns.of(event).is_some() {
            let at = self.now(instruction);
            self.charge_event(at, event, amount);
        }
    }

    pub(crate) fn jumped(&mut self, at: Occurrence, to: GuestAddr, times: u64) {
        self.ledger.add_jump(at.context, at.instruction, to, times);
    }

    /// Simulates an access at every level, and says whether it missed the first. With inline
    /// caches it must be a data access, between two blocks.
    pub(crate) fn access(&mut self, at: Occurrence, access: Access) -> bool {
        if self.skips_access(access.address, at.time) {
            return false;
        }
        if self.machine.inline_layout().is_some() {
            self.share_bulk_access(at, access);
            let missed = self.machine.inline_data_misses(access, self.clock.ticks() + Ticks(1));
            self.clock.skip(Ticks::PER_INSTRUCTION);
            if missed {
                self.first_level_missed(at, access);
            }
            return missed;
        }
        let misses = self.machine.access(access, (at.context, at.instruction));
        self.charge_line_use();
        if misses.first_level {
            self.charge_misses(at, access, misses);
        }
        misses.first_level
    }

    /// Runs Cachegrind's predictor on one of the tests that a repeated string instruction makes.
    pub(crate) fn repeat_tested(&mut self, instruction: InstructionId, goes_on: bool) {
        let address = self.blocks.instruction(instruction).address;
        if self.plan.branches && self.machine.mispredicts_direction(address, goes_on) {
            let at = self.now(instruction);
            self.charge_group(at, Group::Branch, Cost::WRONG_DIRECTION);
        }
    }

    /// A comparison has ended a repeat, so `end`, which has the cycles of starting it, does not run.
    pub(crate) fn repeat_stopped(&mut self, end: BlockId) {
        let start = self.blocks.fixed_cost(end, Event::CyExec);
        self.charge(self.blocks.block(end).first, Event::CyExec, start);
    }

    pub(crate) fn empty_caches(&mut self) {
        self.apply_last_uses();
        self.machine.empty_caches();
        self.charge_line_use();
    }

    /// Lines are charged for their use when they leave, so at the end they all do.
    pub(crate) fn finish_line_use(&mut self) {
        if self.plan.caches.is_some_and(|caches| caches.extras.line_use) {
            self.empty_caches();
        }
    }

    /// Simulates the rest of an access that missed in the inline tables.
    #[inline(always)]
    pub(super) fn first_level_missed(&mut self, at: Occurrence, access: Access) {
        let misses = self.machine.first_level_missed(access);
        self.charge_misses(at, access, misses);
    }

    /// Whether a data miss takes more than counting.
    #[inline(always)]
    pub(super) fn observes_misses(&self) -> bool {
        self.plan.cores || self.plan.data_misses
    }

    #[inline(always)]
    fn charge_misses(&mut self, at: Occurrence, access: Access, misses: Misses) {
        if self.observes_misses() && access.kind != AccessKind::Fetch {
            return self.charge_observed_miss(at, access, misses);
        }
        let site = Site { instruction: self.blocks.instruction(at.instruction), time: at.time };
        let cycles = self.machine.memory_cycles(site, access, misses.last_level);
        self.charge_miss(at, access.kind, misses, cycles);
    }

    #[inline(always)]
    pub(super) fn charge_miss(
        &mut self,
        at: Occurrence,
        kind: AccessKind,
        misses: Misses,
        cycles: u32,
    ) {
        self.charge_group(at, Group::of(kind), Cost::miss(misses.last_level, cycles));
        if misses.evicted_dirty_line {
            self.charge_event(at, [Event::ILdmr, Event::DLdmr, Event::DLdmw][kind as usize], 1);
        }
    }

    /// Every miss ends here, and every misprediction by Cachegrind's predictors.
    #[inline(always)]
    pub(super) fn charge_group(&mut self, at: Occurrence, group: Group, cost: Cost) {
        self.ledger.add_group(at.context, at.instruction, group, cost);
        self.threads.current_mut().time += u64::from(cost.cycles);
        if self.plan.calls.is_some() {
            self.calls.charge(
                at.depth,
                self.columns.of_group(group),
                cost.amounts().map(u64::from),
            );
        }
    }

    #[inline(never)]
    pub(super) fn charge_event(&mut self, at: Occurrence, event: Event, amount: u64) {
        if let Some(column) = self.columns.of(event) {
            self.ledger.add(at.context, at.instruction, event, amount);
            self.threads.current_mut().spend(event, amount);
            self.calls.charge(at.depth, [column as u8], [amount]);
        }
    }

    /// These go to the line's loader, whose frames may be long gone, so they are self cost only.
    fn charge_line_use(&mut self) {
        for ((context, instruction), event, amount) in self.machine.take_line_use() {
            self.ledger.add(context, instruction, event, amount);
        }
    }
}

/// Branches, for an engine that does not predict them in generated code.
#[cfg(feature = "unicorn")]
impl Meter {
    #[inline(always)]
    pub(crate) fn branched(
        &mut self,
        at: InstructionId,
        branch: Option<&super::Branch>,
        taken: bool,
    ) {
        let address = self.blocks.instruction(at).address;
        if self.plan.branches && self.machine.mispredicts_direction(address, taken) {
            let at = self.now(at);
            self.charge_group(at, Group::Branch, Cost::WRONG_DIRECTION);
        }
        let Some(&super::Branch { site, misprediction, stall }) = branch else { return };
        let trips = self.machine.tables_mut().trips(site);
        if let Some((_, stall)) = stall.filter(|&(ahead, _)| taken && trips >= ahead) {
            self.add_executions(stall, 1);
        }
        if self.machine.tables_mut().misses_direction(site, taken) {
            self.add_executions(misprediction, 1);
        }
    }

    #[inline(always)]
    pub(crate) fn branched_indirectly(
        &mut self,
        at: InstructionId,
        branch: Option<&super::Branch>,
        to: GuestAddr,
    ) {
        let address = self.blocks.instruction(at).address;
        if self.plan.branches && self.machine.mispredicts_target(address, to) {
            let at = self.now(at);
            self.charge_group(at, Group::Branch, Cost::WRONG_TARGET);
        }
        let tables = self.machine.tables_mut();
        if let Some(branch) = branch.filter(|it| tables.misses_target(it.site, to.0)) {
            self.add_executions(branch.misprediction, 1);
        }
    }
}
