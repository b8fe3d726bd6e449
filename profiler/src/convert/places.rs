//! The distinct addresses that a part mentions, each with its function and source.

use emul_callgraph::{ContextId, FunctionId};
use emul_emulator::{ContextOrigin, Counts, InstructionId};

use crate::code::{BinaryId, Code, Location, Source};

/// Marks, among the ids of instructions, a location that is wanted for its own sake.
const NO_INSTRUCTION: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub location: Location,
    /// The one that contains it, which need not be the one that it was charged to.
    pub function: FunctionId,
    pub source: Source,
}

/// What neighbouring addresses have in common.
#[derive(Clone, Copy, PartialEq)]
struct Stretch {
    binary: BinaryId,
    function: FunctionId,
    source: Source,
}

pub(super) struct Places {
    /// In order of location.
    addresses: Vec<u64>,
    /// For each of those, an index into `stretches`.
    stretch_of: Vec<u32>,
    stretches: Vec<Stretch>,
    /// Indexes `addresses`, by [`InstructionId`]; meaningless for one that is not mentioned.
    of_instruction: Vec<u32>,
    /// By [`InstructionId`].
    pub is_mentioned: Vec<bool>,
    /// By [`ContextId`]: those with counts, and those that they originate from.
    pub is_live: Vec<bool>,
}

impl Places {
    pub(super) fn new(counts: &Counts, code: &mut Code) -> Self {
        let is_live = live_contexts(counts);
        let is_mentioned = mentioned_instructions(counts, &is_live);
        let mut wanted = wanted_locations(counts, code, &is_mentioned, &is_live);
        wanted.sort_unstable();

        let mut places = Self {
            addresses: Vec::new(),
            stretch_of: Vec::new(),
            stretches: Vec::new(),
            of_instruction: vec![0; is_mentioned.len()],
            is_mentioned,
            is_live,
        };
        for of_binary in wanted.chunk_by(|a, b| a.0 == b.0) {
            places.add_binary(of_binary, code);
        }
        places
    }

    fn add_binary(&mut self, wanted: &[Wanted], code: &mut Code) {
        let (binary, first) = (wanted[0].0, self.addresses.len());
        for same in wanted.chunk_by(|a, b| a.1 == b.1) {
            for &(_, _, instruction) in same.iter().filter(|it| it.2 != NO_INSTRUCTION) {
                self.of_instruction[instruction as usize] = self.addresses.len() as u32;
            }
            self.addresses.push(same[0].1);
        }
        let sources = code.sources.look_up(&code.binaries, binary, &self.addresses[first..]);
        let mut containing = (FunctionId(0), 0..0);
        for (&address, source) in self.addresses[first..].iter().zip(sources) {
            if !containing.1.contains(&address) {
                containing =
                    code.functions.containing(&code.binaries, Location { binary, address });
            }
            let stretch = Stretch { binary, function: containing.0, source };
            if self.stretches.last() != Some(&stretch) {
                self.stretches.push(stretch);
            }
            self.stretch_of.push(self.stretches.len() as u32 - 1);
        }
    }

    fn at(&self, index: usize) -> Place {
        let Stretch { binary, function, source } = self.stretches[self.stretch_of[index] as usize];
        Place { location: Location { binary, address: self.addresses[index] }, function, source }
    }

    pub(super) fn of(&self, instruction: InstructionId) -> Place {
        self.at(self.of_instruction[instruction.0 as usize] as usize)
    }

    /// The first place at or after `location`, in its binary. That is the place itself for the
    /// start of a function that was called, and for the target of a jump.
    pub(super) fn from(&self, Location { binary, address }: Location) -> Option<Place> {
        let binary_of = |&stretch: &u32| self.stretches[stretch as usize].binary;
        let start = self.stretch_of.partition_point(|it| binary_of(it) < binary);
        let end = self.stretch_of.partition_point(|it| binary_of(it) <= binary);
        let index = start + self.addresses[start..end].partition_point(|&it| it < address);
        (index < end).then(|| self.at(index))
    }
}

type Wanted = (BinaryId, u64, u32);

fn live_contexts(counts: &Counts) -> Vec<bool> {
    let mut is_live = vec![false; counts.contexts.len()];
    let mut mark = |context: ContextId| is_live[context.0 as usize] = true;
    counts.executions.iter().for_each(|executions| mark(executions.context));
    counts.extras.iter().for_each(|extra| mark(extra.context));
    counts.jumps.iter().for_each(|jump| mark(jump.context));
    counts.calls.iter().flat_map(|call| [call.caller, call.callee]).for_each(mark);
    for (index, context) in counts.contexts.iter().enumerate().rev() {
        if let ContextOrigin::Call { caller, .. } = context.origin {
            is_live[caller.0 as usize] |= is_live[index];
        }
    }
    is_live
}

fn mentioned_instructions(counts: &Counts, is_live: &[bool]) -> Vec<bool> {
    let mut has_run = vec![false; counts.blocks.len()];
    counts.executions.iter().for_each(|executions| has_run[executions.block.0 as usize] = true);
    let mut is_mentioned = vec![false; counts.instructions.len()];
    for (block, _) in counts.blocks.iter().zip(has_run).filter(|&(_, has_run)| has_run) {
        is_mentioned[block.first.0 as usize..][..block.length as usize].fill(true);
    }
    let origins = counts.contexts.iter().zip(is_live).filter_map(|pair| match pair {
        (&emul_emulator::Context { origin: ContextOrigin::Call { site, .. }, .. }, true) => site,
        _ => None,
    });
    let singles = origins
        .chain(counts.extras.iter().map(|extra| extra.instruction))
        .chain(counts.calls.iter().filter_map(|call| call.site))
        .chain(counts.jumps.iter().map(|jump| jump.from));
    singles.for_each(|instruction| is_mentioned[instruction.0 as usize] = true);
    is_mentioned
}

fn wanted_locations(
    counts: &Counts,
    code: &Code,
    is_mentioned: &[bool],
    is_live: &[bool],
) -> Vec<Wanted> {
    let mut was_called = vec![false; code.functions.len()];
    let live = counts.contexts.iter().zip(is_live).filter(|&(_, &is_live)| is_live);
    live.filter_map(|(context, _)| context.function)
        .for_each(|it| was_called[it.0 as usize] = true);
    let called = (0..).map(FunctionId).zip(was_called).filter(|&(_, was_called)| was_called);
    let starts = called.map(|(function, _)| code.functions[function].start);
    let targets = counts.jumps.iter().map(|jump| {
        code.binaries.locate(counts.instructions[jump.from.0 as usize].object, jump.to)
    });
    let instructions = counts.instructions.iter().zip(0..).zip(is_mentioned);
    instructions
        .filter(|&(_, &is_mentioned)| is_mentioned)
        .map(|((it, id), _)| (code.binaries.locate(it.object, it.address), id))
        .chain(starts.chain(targets).map(|location| (location, NO_INSTRUCTION)))
        .map(|(location, id)| (location.binary, location.address, id))
        .collect()
}
