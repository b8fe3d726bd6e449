//! Gives the meter what a block did: its execution, its accesses and its branch.

use emul_cachesim::{Access, AccessKind, Instructions};

use super::blocks::{BasicBlock, Counted};
use super::decode::{End, PIECE};
use super::run::Run;
use super::state::x86_flags;
use crate::meter::Occurrence;
use crate::{GuestAddr, InstructionId};

const ZERO_FLAG: u64 = 1 << 6;

impl Run<'_, '_> {
    /// One whole execution of the block, or for a repeat of one of its rounds.
    #[inline(always)]
    pub(super) fn account(&mut self, block: &BasicBlock, counted: &Counted) {
        let meter = &mut *self.context.meter;
        meter.advance(Instructions(counted.length.into()));
        if !meter.is_instrumenting() {
            return;
        }
        match self.owner {
            None => meter.add_flat_executions(counted.id, 1),
            Some(owner) => {
                let known =
                    block.counter.get().filter(|it| it.0 == owner && block.last_round.is_none());
                let counter = known
                    .map_or_else(|| meter.calls_mut().counter(owner, counted.id, false), |it| it.1);
                block.counter.set(Some((owner, counter)));
                meter.calls_mut().count(counter);
            }
        }
        for (sum, cost) in self.unsettled.iter_mut().zip(&counted.totals) {
            *sum += cost;
        }
        if !block.probes.is_empty() {
            self.simulate(block, counted.first, counted.length);
        }
    }

    /// Brings the thread's running totals up to date, as they must be when a frame opens or closes.
    #[inline]
    pub(super) fn settle_totals(&mut self) {
        let (meter, mut totals) = (&mut *self.context.meter, std::mem::take(&mut self.unsettled));
        for (sum, so_far) in totals.iter_mut().zip(meter.calls_mut().fixed_totals()) {
            *sum += so_far;
        }
        meter.store_totals(&totals);
    }

    /// An execution that stopped at the instruction at `pc`, which was fetched and did not run.
    pub(super) fn account_part(&mut self, block: &BasicBlock, pc: u64) {
        let meter = &mut *self.context.meter;
        let instructions = meter.blocks().instructions_of(block.counted.id);
        let executed = instructions.partition_point(|it| it.address.0 < pc) as u32;
        meter.advance(Instructions(executed.into()));
        if meter.is_instrumenting() {
            meter.cut_short(block.counted.id, executed, false);
            self.addresses.truncate(block.accessors.partition_point(|&accessor| accessor < pc));
            self.simulate(block, block.counted.first, executed + 1);
        }
    }

    pub(super) fn cut_short(&mut self, pc: u64) {
        if let Some(block) = self.current.take() {
            self.account_part(&block, pc);
        }
    }

    /// Runs the caches for the first `count` instructions.
    #[inline(always)]
    fn simulate(&mut self, block: &BasicBlock, first: InstructionId, count: u32) {
        let (meter, mut addresses) = (&mut *self.context.meter, self.addresses.iter());
        let mut now = None;
        for probe in block.probes.iter().take_while(|probe| probe.index < count) {
            let address = match probe.kind {
                AccessKind::Fetch => probe.address,
                _ => match addresses.next() {
                    Some(Some(address)) => address & probe.address,
                    _ => continue,
                },
            };
            let mut access = Access { address, size: probe.size, kind: probe.kind };
            for _ in 0..probe.pieces {
                if self.recent.is_news(access) {
                    let now = *now.get_or_insert_with(|| meter.now(first));
                    let instruction = InstructionId(first.0 + probe.index);
                    meter.access(Occurrence { instruction, ..now }, access);
                }
                access.address += u64::from(PIECE);
            }
        }
    }

    /// Runs the branch predictors on the block's last instruction.
    #[inline(always)]
    pub(super) fn predict(&mut self, block: &BasicBlock, taken: bool, to: u64) {
        let (meter, branch) = (&mut *self.context.meter, block.last_instruction());
        match block.end {
            End::Branch(_) => meter.branched(branch, block.branch.as_ref(), taken),
            End::IndirectJump | End::IndirectCall => {
                meter.branched_indirectly(branch, block.branch.as_ref(), GuestAddr(to))
            }
            _ => {}
        }
    }

    /// Unicorn has run one round of a repeated string instruction, and gone to `to`.
    pub(super) fn account_round(
        &mut self,
        block: &BasicBlock,
        goes_on_while: Option<bool>,
        to: u64,
    ) {
        let goes_on = to == block.code.start;
        let is_equal = x86_flags(self.cpu) & ZERO_FLAG != 0;
        let was_stopped =
            !goes_on && self.had_element && goes_on_while.is_some_and(|wanted| wanted != is_equal);
        if self.had_element {
            self.account(block, &block.counted);
            self.test_in_round(block, true);
            if goes_on_while.is_some() {
                self.test_in_round(block, !was_stopped);
            }
            let meter = &mut *self.context.meter;
            if meter.is_instrumenting() && meter.plan().jumps && !was_stopped {
                let at = meter.now(block.counted.first);
                meter.jumped(at, GuestAddr(block.code.start), 1);
            }
        }
        if goes_on {
            return;
        }
        let Some(last_round) = block.last_round else { return };
        if !was_stopped {
            self.addresses.clear();
            self.account(block, &last_round);
            self.test_in_round(block, false);
        } else if self.context.meter.is_instrumenting() {
            self.context.meter.repeat_stopped(last_round.id);
        }
    }

    fn test_in_round(&mut self, block: &BasicBlock, taken: bool) {
        let meter = &mut *self.context.meter;
        if meter.is_instrumenting() {
            meter.repeat_tested(block.counted.first, taken);
        }
    }
}
