//! Self costs that generated code does not count: misses, mispredictions and corrections.

mod group_table;

use emul_cachesim::Event;
use emul_callgraph::ContextId;
use rustc_hash::FxHashMap;

use self::group_table::GroupTable;
use super::record::{Cost, Group};
use crate::{BlockId, Executions, Extra, GuestAddr, InstructionId, JumpCounts};

#[derive(Default)]
pub(super) struct Ledger {
    /// Added to what the block counters say.
    corrections: FxHashMap<(ContextId, BlockId), i64>,
    /// Executions by block, where there are no contexts.
    flat_executions: Vec<u64>,
    /// Amounts that outgrow these go to `singles`.
    groups: GroupTable,
    singles: FxHashMap<(ContextId, InstructionId, Event), u64>,
    jumps: FxHashMap<(ContextId, InstructionId, GuestAddr), u64>,
}

impl Ledger {
    /// See `SimulatedMachine::prefetch`.
    #[inline(always)]
    pub(super) fn prefetch(&self, context: ContextId, instruction: InstructionId) -> u32 {
        self.groups.prefetch(context, instruction)
    }

    #[inline(always)]
    pub(super) fn add_group(
        &mut self,
        context: ContextId,
        instruction: InstructionId,
        group: Group,
        cost: Cost,
    ) {
        let sums = self.groups.sums(context, instruction, group);
        *sums = [sums[0] + cost.first, sums[1] + cost.second, sums[2] + cost.cycles];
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

    pub(super) fn add_executions(&mut self, context: ContextId, block: BlockId, count: i64) {
        *self.corrections.entry((context, block)).or_default() += count;
    }

    #[inline]
    pub(super) fn add_flat_executions(&mut self, block: BlockId, count: u64) {
        let index = block.0 as usize;
        if self.flat_executions.len() <= index {
            self.flat_executions.resize(index + 1, 0);
        }
        self.flat_executions[index] += count;
    }

    pub(super) fn take_flat_executions(&mut self) -> impl Iterator<Item = (BlockId, u64)> + use<> {
        let counts = (0..).map(BlockId).zip(std::mem::take(&mut self.flat_executions));
        counts.filter(|&(_, count)| count != 0)
    }

    /// All but the jumps.
    pub(super) fn exchange_costs(&mut self, other: &mut Self) {
        std::mem::swap(self, other);
        std::mem::swap(&mut self.jumps, &mut other.jumps);
    }

    /// What is to be added to one block counter.
    pub(super) fn take_correction(&mut self, context: ContextId, block: BlockId) -> i64 {
        self.corrections.remove(&(context, block)).unwrap_or(0)
    }

    /// The corrections that are left, once those of all counters above zero have been taken.
    pub(super) fn take_executions(
        &mut self,
        wanted: impl Fn(ContextId) -> bool,
    ) -> Vec<Executions> {
        let taken = self.corrections.extract_if(|key, _| wanted(key.0)).filter(|it| it.1 != 0);
        let mut executions: Vec<_> = taken
            .map(|((context, block), count)| Executions { context, block, count: count as u64 })
            .collect();
        executions.sort_unstable_by_key(|it| (it.context, it.block));
        executions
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
