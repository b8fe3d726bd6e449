//! Self costs that generated code does not count: misses, mispredictions and corrections.

use emul_cachesim::Event;
use emul_callgraph::ContextId;
use rustc_hash::FxHashMap;

use super::group_table::{Group, GroupTable};
use crate::{BlockId, Extra, GuestAddr, InstructionId, JumpCounts};

#[derive(Default)]
pub(super) struct Ledger {
    /// Added to what the block counters say.
    pub executions: FxHashMap<(ContextId, BlockId), i64>,
    /// Amounts that outgrow these go to `singles`.
    groups: GroupTable,
    singles: FxHashMap<(ContextId, InstructionId, Event), u64>,
    jumps: FxHashMap<(ContextId, InstructionId, GuestAddr), u64>,
}

impl Ledger {
    /// The memory that grows with the number of contexts.
    pub(super) fn bytes(&self) -> usize {
        self.groups.bytes()
    }

    #[inline(always)]
    pub(super) fn peek(&self, context: ContextId, instruction: InstructionId) -> u32 {
        self.groups.peek(context, instruction)
    }

    #[inline(always)]
    pub(super) fn add_group(
        &mut self,
        context: ContextId,
        instruction: InstructionId,
        group: Group,
        amounts: [u32; 3],
    ) {
        let sums = self.groups.sums(context, instruction, group);
        *sums = [sums[0] + amounts[0], sums[1] + amounts[1], sums[2] + amounts[2]];
        if (sums[0] | sums[2] | sums[1]) >> 31 != 0 {
            self.empty_group(context, instruction, group);
        }
    }

    #[cold]
    fn empty_group(&mut self, context: ContextId, instruction: InstructionId, group: Group) {
        let sums = std::mem::take(self.groups.sums(context, instruction, group));
        for (event, sum) in group.events().into_iter().zip(sums) {
            self.add(context, instruction, event, sum.into());
        }
    }

    #[inline(never)]
    pub(super) fn add(
        &mut self,
        context: ContextId,
        instruction: InstructionId,
        event: Event,
        amount: u64,
    ) {
        *self.singles.entry((context, instruction, event)).or_default() += amount;
    }

    pub(super) fn add_jump(
        &mut self,
        context: ContextId,
        from: InstructionId,
        to: GuestAddr,
        taken: u64,
    ) {
        *self.jumps.entry((context, from, to)).or_default() += taken;
    }

    pub(super) fn take_extras(&mut self, wanted: impl Fn(ContextId) -> bool) -> Vec<Extra> {
        let groups = self.groups.take(&wanted);
        let singles = self.singles.extract_if(|key, _| wanted(key.0));
        let singles = singles.map(|((context, instruction, event), amount)| Extra {
            context,
            instruction,
            event,
            amount,
        });
        let mut extras: Vec<Extra> =
            groups.chain(singles).filter(|extra| extra.amount != 0).collect();
        extras.sort_unstable_by_key(|extra| {
            (u64::from(extra.context.0) << 32 | u64::from(extra.instruction.0), extra.event)
        });
        extras
    }

    pub(super) fn take_jumps(&mut self, wanted: impl Fn(ContextId) -> bool) -> Vec<JumpCounts> {
        let taken = self.jumps.extract_if(|key, _| wanted(key.0));
        let mut jumps: Vec<_> = taken
            .map(|((context, from, to), taken)| JumpCounts { context, from, to, taken })
            .collect();
        jumps.sort_unstable_by_key(|jump| (jump.context, jump.from, jump.to));
        jumps
    }
}
