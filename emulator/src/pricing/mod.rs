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

use emul_cachesim::{Analysis, Cause, Core, Machine, MemoryHint, Operation, Transfer, signature};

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
        let analysis = self.core.analyse(&self.operations, own.end - 1, repeats);
        let signature = signature(&self.operations[own.clone()]);
        prices.clear();
        for (index, cycles) in self.core.shares(analysis.total, own.clone()).enumerate() {
            let key = (signature as u8).wrapping_add(index as u8);
            let hint = self.core.hint(&self.operations, first + index, key);
            let estimated = !self.lowering.knows(&block[index]);
            let bytes = self.operations[first + index].bytes_moved();
            prices.push(Price { cycles, stall: 0, hint, estimated, bytes });
        }
        let (flow, extent) = (Set::flow(last), Set::extent(last));
        let mut shape = Shape::new(&self.operations[own.clone()], flow, extent.end);
        shape.limit = analysis.cause;
        if repeats && (shape.distance < 0 || own.end == self.operations.len()) {
            shape.stride = self.core.stride(&self.operations);
        }
        let mut whole = BlockPrice { signature, ..BlockPrice::default() };
        let last_price = &mut prices[block.len() - 1].cycles;
        if let Some(round) = Set::string_round(last, self.core.machine()) {
            (*last_price, whole.start) = (round, self.core.machine().string_start());
            shape.limit = Cause::StringInstruction;
        }
        match flow {
            Some(Flow::Call(_)) => {
                *last_price += waits_for_callee;
                if u64::from(waits_for_callee) > analysis.total {
                    shape.limit = Cause::CallChain;
                }
            }
            Some(Flow::IndirectJump | Flow::IndirectCall) => whole.penalty = Some(analysis.penalty),
            Some(Flow::Branch(target)) => {
                whole.penalty = Some(analysis.penalty);
                whole.closes_loop = target <= extent.start;
                if target == Set::extent(&block[0]).start {
                    whole.rounds_ahead = self.split_off_stalls(analysis, block, code, prices);
                }
                if whole.rounds_ahead.is_some() {
                    (shape.limit, whole.stall_cause) = (analysis.unchained_cause, analysis.cause);
                }
            }
            _ => {}
        }
        BlockPrice { shape: Some(shape), ..whole }
    }

    /// For a block that is a loop by itself, and has just been analysed. If its first rounds can
    /// overlap the code around it, gives their number, and the prices become theirs.
    fn split_off_stalls(
        &mut self,
        analysis: Analysis,
        block: &[Set::Instruction],
        code: CodeReader,
        prices: &mut [Price],
    ) -> Option<u8> {
        let rounds_ahead = analysis.rounds_ahead?;
        let early = Vec::from_iter(self.core.shares(analysis.unchained, 0..block.len()));
        if self.outer_chain(block, code) >= analysis.carried {
            return None;
        }
        for (price, early) in prices.iter_mut().zip(early) {
            price.stall = price.cycles.saturating_sub(early);
            price.cycles -= price.stall;
        }
        Some(rounds_ahead)
    }

    /// What the loop around a loop carries. If that includes the inner chain, nothing overlaps.
    fn outer_chain(&mut self, block: &[Set::Instruction], code: CodeReader) -> u64 {
        let Some((round, _)) = self.loops.outer_round(&mut self.lowering, block, code) else {
            return 0;
        };
        lower(&mut self.lowering, round, true, &mut self.operations);
        self.core.analyse(&self.operations, 0, true).carried
    }

    /// A function is priced without regard to its callers. So where a loop's chain runs through one,
    /// the call gets what the round takes beyond its blocks' own prices.
    fn chain_through_call(&mut self, block: &[Set::Instruction], code: CodeReader) -> u32 {
        let Some((round, _)) = self.loops.round_through_call(&mut self.lowering, block, code)
        else {
            return 0;
        };
        lower(&mut self.lowering, round, true, &mut self.operations);
        let mut left = self.core.analyse(&self.operations, 0, true).carried;
        for run in round.split_inclusive(|it| Set::flow(it).is_some()) {
            lower(&mut self.lowering, run, false, &mut self.operations);
            left = left.saturating_sub(self.core.analyse(&self.operations, 0, false).total);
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
