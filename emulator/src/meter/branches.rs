//! Cycles that only some executions of a branch have: a misprediction, and the stall of a loop
//! whose first rounds are over.
//!
//! Each has a fixed price, so each is a block of its own that executes nothing. Generated code
//! counts it like any other, with no log. Such blocks become [`Extra`]s when the counts are taken.

use emul_cachesim::{BranchSite, Event};

use super::Blocks;
use crate::counts::Role;
use crate::pricing::{BlockPrice, Price};
use crate::{BlockId, Executions, Extra, Instruction, InstructionId};

/// The last instruction of a block, as the cycle model sees it. `Cost` is a block or its counter.
#[derive(Clone, Copy)]
pub(crate) struct Branch<Cost = BlockId> {
    pub site: BranchSite,
    pub misprediction: Cost,
    /// What it costs to be taken after so many times running.
    pub stall: Option<(u8, Cost)>,
}

impl Blocks {
    /// `None` unless the block ends in a branch that has to be predicted.
    pub(crate) fn intern_branch(
        &mut self,
        block: BlockId,
        whole: BlockPrice,
        prices: &[Price],
    ) -> Option<Branch> {
        let last = *self.instructions_of(block).last()?;
        let stand_in = |Instruction { address, object, length, .. }, role, cycles| Instruction {
            address,
            object,
            length,
            role,
            cycles,
            ..Instruction::default()
        };
        let misprediction = self.intern(&[stand_in(last, Role::Misprediction, whole.penalty?)]);
        let stall = whole.rounds_ahead.map(|rounds| {
            let stalls = self.instructions_of(block).iter().zip(prices);
            let stalls = stalls.map(|(&it, price)| stand_in(it, Role::Stall, price.stall));
            (rounds, self.intern(&Vec::from_iter(stalls)))
        });
        let site = BranchSite::new(block.0, whole.signature, whole.closes_loop);
        Some(Branch { site, misprediction, stall })
    }

    /// Moves the executions of blocks that execute nothing to `extras`.
    pub(super) fn make_extras(&self, executions: &mut Vec<Executions>, extras: &mut Vec<Extra>) {
        executions.retain(|&Executions { context, block, count }| {
            let instructions = self.instructions_of(block);
            let event = match instructions[0].role {
                Role::Misprediction => Event::CyBranch,
                Role::Stall => Event::CyExec,
                _ => return true,
            };
            let ids = (self.block(block).first.0..).map(InstructionId);
            extras.extend(ids.zip(instructions).filter(|(_, it)| it.cycles != 0).map(
                |(instruction, it)| Extra {
                    context,
                    instruction,
                    event,
                    amount: count * u64::from(it.cycles),
                },
            ));
            false
        });
    }
}
