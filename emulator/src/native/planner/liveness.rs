//! Which flags are live at each instruction of a block.

use iced_x86::Mnemonic;

use super::{BlockPlan, Draft, InstructionPlan};
use crate::native::decode::{BasicBlock, End};
use crate::native::flags::{ALL_FLAGS, Lookahead};
use crate::{GuestAddr, Optimisation};

/// The flags that are live at a direct transfer's target, and at the next instruction.
#[derive(Clone, Copy)]
pub(super) struct LiveOut {
    pub taken: u8,
    pub not_taken: u8,
}

impl Draft<'_, '_> {
    pub(super) fn live_at(&mut self, pc: GuestAddr) -> u8 {
        let memory = self.context.memory;
        let region = self.planner.decoder.region(pc, memory);
        match region.filter(|_| self.cache.mode.uses(Optimisation::FlagLookahead)) {
            Some(region) => Lookahead::live_at(pc, memory, &region, &mut self.planner.plan.pages),
            None => ALL_FLAGS,
        }
    }

    /// Starts the plans of the block's instructions afresh, with their live flags.
    pub(super) fn analyse_flags(&mut self, block: &mut BlockPlan, end: End) -> LiveOut {
        let next = block.code.last().next();
        let (taken, not_taken) = match end {
            _ if !self.wants_lookahead(&block.code, end) => (ALL_FLAGS, ALL_FLAGS),
            End::Branch(target) => (self.live_at(target), self.live_at(next)),
            End::Jump(target) | End::Call(target) => (self.live_at(target), 0),
            End::Falls | End::Bulk(_) | End::Pause => (0, self.live_at(next)),
            _ => (ALL_FLAGS, ALL_FLAGS),
        };
        block.instructions.clear();
        block.instructions.resize(block.code.instructions.len(), InstructionPlan::default());
        let mut live = taken | not_taken;
        for (plan, instruction) in block.instructions.iter_mut().zip(&block.code.instructions).rev()
        {
            plan.live_after = live;
            live = instruction.flags.live_before(live);
            plan.live_before = live;
        }
        keep_unread_comparisons(block);
        LiveOut { taken, not_taken }
    }

    /// Looking ahead costs time, and helps only if instrumentation needs the flags after the
    /// block has last overwritten them all.
    fn wants_lookahead(&self, code: &BasicBlock, end: End) -> bool {
        let (mode, instructions) = (&self.cache.mode, &code.instructions);
        let Some(killer) = instructions.iter().rposition(|it| it.flags.killed == ALL_FLAGS) else {
            return true;
        };
        let probed_later = || instructions[killer + 1..].iter().any(|it| it.accesses[0].is_some());
        self.tree.is_some()
            || (mode.predicts() || mode.jumps) && matches!(end, End::Branch(_))
            || mode.sees_accesses() && probed_later()
    }
}

/// No compiler emits a comparison that nothing reads, so whoever wrote one wants its flags for a
/// signal handler. They are kept to the block's last instruction.
fn keep_unread_comparisons(block: &mut BlockPlan) {
    use Mnemonic::*;
    let (mut kept, last) = (0, block.instructions.len() - 1);
    for (plan, instruction) in block.instructions[..last].iter_mut().zip(&block.code.instructions) {
        plan.live_before |= kept;
        let changed = instruction.flags.changed;
        let only_sets_flags = matches!(
            instruction.decoded.mnemonic(),
            Cmp | Test | Bt | Stc | Clc | Cmc | Sahf | Popfq
        );
        if only_sets_flags && plan.live_after & changed == 0 {
            kept |= changed;
        } else {
            kept &= !changed;
        }
        plan.live_after |= kept;
    }
    block.instructions[last].live_before |= kept;
}
