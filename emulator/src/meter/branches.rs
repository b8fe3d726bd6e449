//! Cycles that only some executions of a branch have: a misprediction, and the stall of a loop
//! whose first rounds are over. The flops or the access of a lane that a mask leaves active are
//! counted alike.
//!
//! Each has a fixed price, so each is a block of its own that executes nothing. Generated code
//! counts it like any other, with no log. Such blocks become [`Extra`]s when the counts are taken.

use emul_cachesim::{BranchSite, Event};

use super::Blocks;
use crate::counts::Role;
use crate::pricing::{BlockPrice, Exit, Price};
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
    /// Keeps the block's shape. Gives `None` unless it ends in a branch that has to be predicted.
    pub(crate) fn intern_branch(
        &mut self,
        block: BlockId,
        whole: BlockPrice,
        prices: &[Price],
    ) -> Option<Branch> {
        let (last, length) = (*self.instructions_of(block).last()?, self.block(block).length);
        let misprediction =
            whole.penalty.map(|it| self.intern(&[stand_in(last, Role::Misprediction, it)]));
        let stall = misprediction.and(whole.rounds_ahead).map(|rounds| {
            let stalls = self.instructions_of(block).iter().zip(prices);
            let stalls = stalls.map(|(&it, price)| stand_in(it, Role::Stall, price.stall));
            (rounds, self.intern(&Vec::from_iter(stalls)))
        });
        if let Some(mut shape) = whole.shape {
            let (own, cut_off) = prices.split_at(length as usize);
            shape.bytes = own.iter().map(|it| it.bytes).fold(0, u16::saturating_add);
            shape.exit = if cut_off.is_empty() { shape.exit } else { Exit::Next };
            self.shapes.add(block, shape, stall.map(|stall| (stall.1, whole.stall_cause)));
        }
        let site = BranchSite::new(block.0, whole.signature, whole.closes_loop);
        Some(Branch { site, misprediction: misprediction?, stall })
    }

    /// The block that stands for one lane of a masked instruction.
    pub(crate) fn intern_lane(&mut self, instruction: InstructionId, flops: u8) -> BlockId {
        self.intern(&[Instruction {
            flops,
            ..stand_in(*self.instruction(instruction), Role::Lane, 0)
        }])
    }

    /// The same for one lane of a gather or a scatter.
    pub(crate) fn intern_lane_access(
        &mut self,
        instruction: InstructionId,
        writes: bool,
    ) -> BlockId {
        let lane = stand_in(*self.instruction(instruction), Role::Lane, 0);
        self.intern(&[Instruction { reads: (!writes).into(), writes: writes.into(), ..lane }])
    }

    /// Moves the executions of blocks that execute nothing to `extras`.
    pub(super) fn make_extras(&self, executions: &mut Vec<Executions>, extras: &mut Vec<Extra>) {
        executions.retain(|&Executions { context, block, count }| {
            let instructions = self.instructions_of(block);
            let event = match instructions[0].role {
                Role::Misprediction => Event::CyBranch,
                Role::Stall => Event::CyExec,
                Role::Lane if instructions[0].reads != 0 => Event::Dr,
                Role::Lane if instructions[0].writes != 0 => Event::Dw,
                Role::Lane => Event::Flops,
                _ => return true,
            };
            let ids = (self.block(block).first.0..).map(InstructionId);
            extras.extend(ids.zip(instructions).filter(|(_, it)| it.fixed_cost(event) != 0).map(
                |(instruction, it)| Extra {
                    context,
                    instruction,
                    event,
                    amount: count * it.fixed_cost(event),
                },
            ));
            false
        });
    }
}

fn stand_in(
    Instruction { address, object, length, .. }: Instruction,
    role: Role,
    cycles: u32,
) -> Instruction {
    Instruction { address, object, length, role, cycles, ..Instruction::default() }
}
