//! The execution cycles of guest code, worked out when it is translated.
//!
//! A block runs from a branch target to the next control transfer. Its price depends on guest
//! code alone: on its own instructions and, when it lies on a short loop, on that loop's. Costs
//! are in hundredths of a cycle.

mod classes;
mod flops;
mod loops;
mod lowering;
mod shape;
#[cfg(test)]
mod tests;

use std::ops::Range;

use emul_cachesim::{
    Analysis, Cause, Core, Lead, Machine, MemoryHint, Operation, Transfer, signature,
};

pub(crate) use self::flops::{flops, masked_flops};
use self::loops::LoopFinder;
use self::lowering::Lowering;
pub use self::shape::{Exit, Shape};

/// Reads guest code at an address into a buffer, and returns how many bytes there were.
pub(crate) type CodeReader<'a> = &'a dyn Fn(u64, &mut [u8]) -> usize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Price {
    pub(crate) cycles: u32,
    /// What it adds in each round after [`BlockPrice::rounds_ahead`].
    pub(crate) stall: u32,
    pub(crate) hint: MemoryHint,
    /// The instruction is not in the tables, and was priced as an ordinary one of its kind.
    pub(crate) estimated: bool,
    /// What it loads and stores.
    pub(crate) bytes: u16,
}

/// What goes for a whole block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct BlockPrice {
    /// Its identity in the branch predictor.
    pub(crate) signature: u64,
    /// What a misprediction of its last instruction loses, if that can be mispredicted.
    pub(crate) penalty: Option<u32>,
    /// It ends in a conditional branch backwards.
    pub(crate) closes_loop: bool,
    /// For a repeated string instruction, whose own price is that of a round: what starting takes.
    pub(crate) start: u32,
    /// Set if it is a loop whose first rounds overlap the code around it. Only those after this
    /// many wait for its chain.
    pub(crate) rounds_ahead: Option<u8>,
    /// What limits those later rounds. The shape has what limits the others.
    pub(crate) stall_cause: Cause,
    /// `None` without the cycle model.
    pub(crate) shape: Option<Shape>,
}

/// Where a transfer of control leads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Flow {
    Jump(u64),
    /// There, or to the next instruction.
    Branch(u64),
    Call(u64),
    Return,
    IndirectJump,
    IndirectCall,
    #[default]
    Elsewhere,
}

/// What pricing needs to know of an architecture.
pub(crate) trait InstructionSet {
    type Instruction: Copy;

    /// The instructions in `bytes`, up to the first that is not valid.
    fn decode(&mut self, bytes: &[u8], address: u64) -> impl Iterator<Item = Self::Instruction>;

    fn extent(instruction: &Self::Instruction) -> Range<u64>;

    /// `None` unless it transfers control.
    fn flow(instruction: &Self::Instruction) -> Option<Flow>;

    fn lower(
        &mut self,
        instruction: &Self::Instruction,
        previous: Option<&Self::Instruction>,
    ) -> Operation;

    fn knows(&mut self, instruction: &Self::Instruction) -> bool;

    /// The price of a round, if it is a repeated string instruction.
    fn string_round(_: &Self::Instruction, _: &Machine) -> Option<u32> {
        None
    }
}

pub(crate) struct Pricer<Set: InstructionSet = Lowering> {
    core: Core,
    lowering: Set,
    loops: LoopFinder<Set>,
    operations: Vec<Operation>,
}

impl<Set: InstructionSet> Pricer<Set> {
    pub(crate) fn with(machine: &Machine, lowering: Set) -> Self {
        Self {
            core: Core::new(machine),
            lowering,
            loops: LoopFinder::new(),
            operations: Vec::new(),
        }
    }

    /// Replaces the contents of `prices` with one for each instruction of `block`.
    pub(crate) fn price(
        &mut self,
        block: &[Set::Instruction],
        code: CodeReader,
        prices: &mut Vec<Price>,
    ) -> BlockPrice {
        let last = block.last().expect("a block is never empty");
        let waits_for_callee = self.chain_through_call(block, code);
        let round = self.loops.round_through(&mut self.lowering, block, code);
        let ((instructions, first), repeats) = (round.unwrap_or((block, 0)), round.is_some());
        let own = first..first + block.len();
        lower(&mut self.lowering, instructions, repeats, &mut self.operations);
        let (core, operations) = (&mut self.core, &self.operations[..]);
        let analysis = core.analyse(operations, repeats);
        let signature = signature(&operations[own.clone()]);
        prices.clear();
        for (index, cycles) in core.shares(analysis.total, own.clone()).enumerate() {
            let (key, operation) =
                ((signature as u8).wrapping_add(index as u8), &operations[first + index]);
            let hint = core.hint(operations, first + index, key);
            let estimated = !self.lowering.knows(&block[index]);
            prices.push(Price {
                cycles,
                stall: 0,
                hint,
                estimated,
                bytes: operation.bytes_moved(),
            });
        }
        let (flow, extent) = (Set::flow(last), Set::extent(last));
        let mut shape = Shape::new(&operations[own.clone()], flow, extent.end);
        shape.limit = core.cause(operations);
        if repeats && (shape.distance < 0 || own.end == operations.len()) {
            shape.stride = core.stride(operations);
        }
        let mut whole = BlockPrice { signature, ..BlockPrice::default() };
        let Price { cycles: last_price, hint, .. } = &mut prices[block.len() - 1];
        if let Some(round) = Set::string_round(last, core.machine()) {
            (*last_price, whole.start) = (round, core.machine().string_start());
            (*hint, shape.limit) = (hint.at_pace(round.into()), Cause::StringInstruction);
        }
        match flow {
            Some(Flow::Call(_)) => {
                *last_price += waits_for_callee;
                if u64::from(waits_for_callee) > analysis.total {
                    shape.limit = Cause::CallChain;
                }
            }
            Some(Flow::IndirectJump | Flow::IndirectCall) => {
                whole.penalty = Some(core.penalty(operations, own.end - 1));
            }
            Some(Flow::Branch(target)) => {
                whole.penalty = Some(core.penalty(operations, own.end - 1));
                whole.closes_loop = target <= extent.start;
                if target == Set::extent(&block[0]).start
                    && let Some(lead) = self.split_off_stalls(analysis, block, code, prices)
                {
                    (whole.rounds_ahead, whole.stall_cause) = (Some(lead.rounds), shape.limit);
                    shape.limit = lead.cause;
                }
            }
            _ => {}
        }
        BlockPrice { shape: Some(shape), ..whole }
    }

    /// For a block that is a loop by itself, and has just been analysed. If its first rounds can
    /// overlap the code around it, the prices become theirs.
    fn split_off_stalls(
        &mut self,
        analysis: Analysis,
        block: &[Set::Instruction],
        code: CodeReader,
        prices: &mut [Price],
    ) -> Option<Lead> {
        let lead = self.core.lead(&self.operations)?;
        let early = Vec::from_iter(self.core.shares(analysis.unchained, 0..block.len()));
        if self.is_carried_on(lead.on_chain, block, code) {
            return None;
        }
        for (price, early) in prices.iter_mut().zip(early) {
            price.stall = price.cycles.saturating_sub(early);
            price.cycles -= price.stall;
        }
        Some(lead)
    }

    /// Whether the loop around a loop carries the result of one of its instructions on to the next
    /// time. Then nothing overlaps.
    fn is_carried_on(
        &mut self,
        index: usize,
        block: &[Set::Instruction],
        code: CodeReader,
    ) -> bool {
        let Some((round, first)) = self.loops.outer_round(&mut self.lowering, block, code) else {
            return false;
        };
        lower(&mut self.lowering, round, true, &mut self.operations);
        self.core.feeds_itself(&self.operations, first + index)
    }

    /// A function is priced without regard to its callers. So where a loop's chain runs through one,
    /// the call gets what the round takes beyond its blocks' own prices.
    fn chain_through_call(&mut self, block: &[Set::Instruction], code: CodeReader) -> u32 {
        let Some((round, _)) = self.loops.round_through_call(&mut self.lowering, block, code)
        else {
            return 0;
        };
        lower(&mut self.lowering, round, true, &mut self.operations);
        let mut left = self.core.analyse(&self.operations, true).carried;
        for run in round.split_inclusive(|it| Set::flow(it).is_some()) {
            if left == 0 {
                break;
            }
            lower(&mut self.lowering, run, false, &mut self.operations);
            left = left.saturating_sub(self.core.analyse(&self.operations, false).total);
        }
        left as u32
    }
}

/// A round shows which way each of its branches goes. Elsewhere a backward one is likely taken.
fn lower<Set: InstructionSet>(
    set: &mut Set,
    instructions: &[Set::Instruction],
    is_round: bool,
    operations: &mut Vec<Operation>,
) {
    let is_in_round = |target: u64, before: &[Set::Instruction]| {
        let own = Set::extent(&before[before.len() - 1]).start;
        target <= own && before.iter().rev().any(|it| Set::extent(it).start == target)
    };
    operations.clear();
    for (index, instruction) in instructions.iter().enumerate() {
        let previous = index.checked_sub(1).map(|index| &instructions[index]);
        let mut operation = set.lower(instruction, previous);
        if let (Transfer::Either, Some(Flow::Branch(target))) =
            (operation.transfer, Set::flow(instruction))
        {
            let next = Set::extent(instructions.get(index + 1).unwrap_or(&instructions[0])).start;
            let own = Set::extent(instruction);
            operation.transfer = match is_round {
                true if next == own.end && is_in_round(target, &instructions[..=index]) => {
                    Transfer::LeavesLoop
                }
                true if next == own.end => Transfer::None,
                false if target > own.start => Transfer::Either,
                _ => Transfer::Taken,
            };
        }
        operations.push(operation);
    }
}

impl Pricer {
    pub(crate) fn new(machine: &Machine) -> Self {
        Self::with(machine, Lowering::new())
    }
}
