//! Self costs that generated code does not count: misses, mispredictions and corrections.

use emul_cachesim::{AccessKind, Event};
use emul_callgraph::ContextId;
use rustc_hash::FxHashMap;

use crate::{BlockId, Extra, GuestAddr, InstructionId, JumpCounts};

/// The frequent events come in groups that an instruction usually has together, so that one
/// look-up serves a whole miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Group {
    Access(AccessKind),
    Branch,
}

impl Group {
    pub(super) fn events(self) -> [Event; 3] {
        match self {
            Self::Access(kind) => [kind.first_level_miss(), kind.last_level_miss(), Event::CyMem],
            Self::Branch => [Event::Bcm, Event::Bim, Event::CyBranch],
        }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    /// Added to what the block counters say.
    pub executions: FxHashMap<(ContextId, BlockId), i64>,
    /// Amounts that outgrow these go to `singles`.
    groups: FxHashMap<(ContextId, InstructionId, Group), [u32; 3]>,
    singles: FxHashMap<(ContextId, InstructionId, Event), u64>,
    jumps: FxHashMap<(ContextId, InstructionId, GuestAddr), u64>,
}

impl Ledger {
    /// The memory that grows with the number of contexts.
    pub(super) fn bytes(&self) -> usize {
        self.groups.len() * size_of::<((ContextId, InstructionId, Group), [u32; 3])>()
    }

    #[inline]
    pub(super) fn add_group(
        &mut self,
        context: ContextId,
        instruction: InstructionId,
        group: Group,
        amounts: [u32; 3],
    ) {
        let sums = self.groups.entry((context, instruction, group)).or_default();
        for (index, (sum, amount)) in sums.iter_mut().zip(amounts).enumerate() {
            let overflowed;
            (*sum, overflowed) = sum.overflowing_add(amount);
            if overflowed {
                *self.singles.entry((context, instruction, group.events()[index])).or_default() +=
                    1 << u32::BITS;
            }
        }
    }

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
        let groups = self.groups.extract_if(|key, _| wanted(key.0)).flat_map(
            |((context, instruction, group), sums)| {
                let amounts = group.events().into_iter().zip(sums);
                amounts.map(move |(event, sum)| Extra {
                    context,
                    instruction,
                    event,
                    amount: sum.into(),
                })
            },
        );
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
        self.groups.shrink_to_fit();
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
