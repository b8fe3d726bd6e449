//! The execution cycles of guest code, worked out when it is translated.
//!
//! A stretch runs from a branch target to the next control transfer. Its price depends on guest
//! code alone: on its own instructions and, when it lies on a short loop, on that loop's.

mod classes;
mod loops;
mod lowering;
#[cfg(test)]
mod tests;

use std::ops::Range;

use emul_cachesim::{Core, Machine, MemoryHint, Operation, Transfer};
use iced_x86::{Instruction, Mnemonic};

use self::loops::LoopFinder;
pub(crate) use self::loops::Successors;
use self::lowering::Lowering;

/// What a round of a string instruction costs when it cannot move whole lines.
const STRING_ROUND_CYCLES: u64 = 3;

/// Reads guest code at an address into a buffer, and returns how many bytes there were.
pub(crate) type CodeReader<'a> = &'a dyn Fn(u64, &mut [u8]) -> usize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Price {
    pub(crate) cycles: u16,
    pub(crate) hint: MemoryHint,
    /// The instruction is not in the tables, and was priced as an ordinary one of its kind.
    pub(crate) estimated: bool,
}

/// What pricing needs to know of an architecture.
pub(crate) trait InstructionSet {
    type Instruction: Copy;

    /// The instructions in `bytes`, up to the first that is not valid.
    fn decode(&mut self, bytes: &[u8], address: u64) -> impl Iterator<Item = Self::Instruction>;

    fn extent(instruction: &Self::Instruction) -> Range<u64>;

    /// Where a transfer of control is known to lead; `None` for any other instruction.
    fn successors(instruction: &Self::Instruction) -> Option<Successors>;

    fn lower(
        &mut self,
        instruction: &Self::Instruction,
        previous: Option<&Self::Instruction>,
    ) -> Operation;

    fn knows(&mut self, instruction: &Self::Instruction) -> bool;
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

    /// Replaces the contents of `prices` with one for each instruction of `stretch`.
    pub(crate) fn price(
        &mut self,
        stretch: &[Set::Instruction],
        code: CodeReader,
        prices: &mut Vec<Price>,
    ) {
        let round = self.loops.round_through(&mut self.lowering, stretch, code);
        let (instructions, start) = round.unwrap_or((stretch, 0));
        self.operations.clear();
        for (index, instruction) in instructions.iter().enumerate() {
            let previous = index.checked_sub(1).map(|index| &instructions[index]);
            let mut operation = self.lowering.lower(instruction, previous);
            if round.is_some() && operation.transfer == Transfer::Either {
                let next = instructions.get(index + 1).unwrap_or(&instructions[0]);
                let falls_through = Set::extent(next).start == Set::extent(instruction).end;
                operation.transfer = if falls_through { Transfer::None } else { Transfer::Taken };
            } else if operation.transfer == Transfer::Either
                && Set::successors(instruction)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .any(|to| to <= Set::extent(instruction).start)
            {
                operation.transfer = Transfer::Taken;
            }
            self.operations.push(operation);
        }
        let costs =
            self.core.price(&self.operations, start..start + stretch.len(), round.is_some());
        prices.clear();
        prices.extend(costs.zip(stretch).map(|(cost, instruction)| Price {
            cycles: cost.cycles,
            hint: cost.hint,
            estimated: !self.lowering.knows(instruction),
        }));
    }
}

impl Pricer {
    pub(crate) fn new(machine: &Machine) -> Self {
        Self::with(machine, Lowering::new())
    }

    pub(crate) fn machine(&self) -> &Machine {
        self.core.machine()
    }

    /// The cycles of a whole repeated string instruction.
    pub(crate) fn price_repeat(&self, instruction: &Instruction, rounds: u64) -> u64 {
        use Mnemonic::*;
        let machine = self.machine();
        match instruction.mnemonic() {
            Movsb | Movsw | Movsd | Movsq | Stosb | Stosw | Stosd | Stosq => {
                let element = instruction.memory_size().size() as u64;
                machine.string_cycles(rounds.saturating_mul(element))
            }
            _ => {
                machine.string_cycles(0).saturating_add(rounds.saturating_mul(STRING_ROUND_CYCLES))
            }
        }
    }
}
