//! Gives the meter what a stretch did: its execution, its accesses and its branch.

use emul_cachesim::{Access, AccessKind, Instructions};

use super::decode::{End, PIECE};
use super::run::Run;
use super::state::x86_flags;
use super::stretch::{Block, Stretch};
use crate::meter::Occurrence;
use crate::{GuestAddr, InstructionId};

const ZERO_FLAG: u64 = 1 << 6;

impl Run<'_, '_> {
    /// One whole execution of one of the stretch's blocks.
    #[inline(always)]
    pub(super) fn account(&mut self, stretch: &Stretch, block: &Block) {
        let meter = &mut *self.context.meter;
        meter.advance(Instructions(block.length.into()));
        if !meter.is_instrumenting() {
            return;
        }
        match self.owner {
            None => meter.add_flat_executions(block.id, 1),
            Some(owner) => {
                let known = stretch
                    .counter
                    .get()
                    .filter(|it| it.0 == owner && stretch.last_round.is_none());
                let counter = known
                    .map_or_else(|| meter.calls_mut().counter(owner, block.id, false), |it| it.1);
                stretch.counter.set(Some((owner, counter)));
                meter.calls_mut().count(counter);
            }
        }
        for (sum, cost) in self.unsettled.iter_mut().zip(&block.totals) {
            *sum += cost;
        }
        if !stretch.probes.is_empty() {
            self.simulate(stretch, block.first, block.length);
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
    pub(super) fn account_part(&mut self, stretch: &Stretch, pc: u64) {
        let meter = &mut *self.context.meter;
        let instructions = meter.blocks().instructions_of(stretch.block.id);
        let executed = instructions.partition_point(|it| it.address.0 < pc) as u32;
        meter.advance(Instructions(executed.into()));
        if meter.is_instrumenting() {
            meter.cut_short(stretch.block.id, executed, false);
            self.addresses.truncate(stretch.accessors.partition_point(|&accessor| accessor < pc));
            self.simulate(stretch, stretch.block.first, executed + 1);
        }
    }

    pub(super) fn cut_short(&mut self, pc: u64) {
        if let Some(stretch) = self.current.take() {
            self.account_part(&stretch, pc);
        }
    }

    /// Runs the caches for the first `count` instructions.
    #[inline(always)]
    fn simulate(&mut self, stretch: &Stretch, first: InstructionId, count: u32) {
        let (meter, mut addresses) = (&mut *self.context.meter, self.addresses.iter());
        let mut now = None;
        for probe in stretch.probes.iter().take_while(|probe| probe.index < count) {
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

    /// Runs the branch predictors on the stretch's last instruction.
    #[inline(always)]
    pub(super) fn predict(&mut self, stretch: &Stretch, taken: bool, to: u64) {
        let (meter, branch) = (&mut *self.context.meter, stretch.last_instruction());
        match stretch.end {
            End::Branch(_) => meter.branched(branch, stretch.branch.as_ref(), taken),
            End::IndirectJump | End::IndirectCall => {
                meter.branched_indirectly(branch, stretch.branch.as_ref(), GuestAddr(to))
            }
            _ => {}
        }
    }

    /// Unicorn has run one round of a repeated string instruction, and gone to `to`.
    pub(super) fn account_round(
        &mut self,
        stretch: &Stretch,
        goes_on_while: Option<bool>,
        to: u64,
    ) {
        let goes_on = to == stretch.code.start;
        let is_equal = x86_flags(self.cpu) & ZERO_FLAG != 0;
        let was_stopped =
            !goes_on && self.had_element && goes_on_while.is_some_and(|wanted| wanted != is_equal);
        if self.had_element {
            self.account(stretch, &stretch.block);
            self.test_in_round(stretch, true);
            if goes_on_while.is_some() {
                self.test_in_round(stretch, !was_stopped);
            }
            let meter = &mut *self.context.meter;
            if meter.is_instrumenting() && meter.plan().jumps && !was_stopped {
                let at = meter.now(stretch.block.first);
                meter.jumped(at, GuestAddr(stretch.code.start), 1);
            }
        }
        if goes_on {
            return;
        }
        let Some(last_round) = stretch.last_round else { return };
        if !was_stopped {
            self.addresses.clear();
            self.account(stretch, &last_round);
            self.test_in_round(stretch, false);
        } else if self.context.meter.is_instrumenting() {
            self.context.meter.repeat_stopped(last_round.id);
        }
    }

    fn test_in_round(&mut self, stretch: &Stretch, taken: bool) {
        let meter = &mut *self.context.meter;
        if meter.is_instrumenting() {
            meter.repeat_tested(stretch.block.first, taken);
        }
    }
}
