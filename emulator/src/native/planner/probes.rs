//! Decides what goes before each instruction of a block, and which probes can be left out.

use emul_cachesim::{CodeRecords, Geometry, TableLayout};
use iced_x86::{Code, Mnemonic, OpKind, Register};

use super::{BlockPlan, Counting, DataProbe, Draft, FetchProbe, neighbours};
use crate::meter::STACK_WORD;
use crate::native::accesses::{Address, DataAccess, Direction};
use crate::native::decode::{GprSet, GuestInstruction};
use crate::native::mode::{CacheMode, Mode};
use crate::registers::Gpr::{Rbp, Rsp};
use crate::{GuestAddr, Optimisation};

/// A description has four bits for the accesses that were skipped.
const LONGEST_RUN: u32 = 16;

impl Draft<'_, '_> {
    pub(super) fn plan_probes(&mut self, block: &mut BlockPlan) {
        if block.code.volatile {
            plan_verification(block);
        }
        if self.cache.mode.follows_allocator {
            self.plan_allocations(block);
        }
        match self.cache.mode.caches {
            CacheMode::None => {}
            CacheMode::Skipped(line_bits) => super::last_uses::plan(block, line_bits),
            CacheMode::Logged => {
                for (plan, instruction) in
                    block.instructions.iter_mut().zip(&block.code.instructions)
                {
                    plan.fetches[0] = Some(FetchProbe::default());
                    plan.accesses = instruction.accesses.map(|it| it.map(|_| DataProbe::default()));
                }
            }
            CacheMode::Inline(layout) => {
                let (mode, path) = (&self.cache.mode, &mut self.planner.path);
                let records = self.planner.code_records.as_mut().expect("the caches are inline");
                self.is_out_of_records |=
                    plan_fetches(block, layout, mode, records, &mut path.fetched).is_none();
                plan_accesses(block, layout, mode);
                if block.counting != Counting::Prompt && mode.uses(Optimisation::TreeNeighbours) {
                    neighbours::thin_probes(block, &mut path.window, mode, layout.d1);
                }
            }
        }
    }

    pub(super) fn is_still_fetched(&self, pc: GuestAddr) -> bool {
        let CacheMode::Inline(layout) = self.cache.mode.caches else { return false };
        self.planner.path.fetched.contains(&code_line(pc, layout))
            && self.cache.mode.uses(Optimisation::SharedFetches)
    }

    pub(super) fn note_fetched(&mut self, address: GuestAddr) {
        if let CacheMode::Inline(layout) = self.cache.mode.caches {
            self.planner.path.fetched.push(code_line(address, layout));
        }
    }

    fn plan_allocations(&mut self, block: &mut BlockPlan) {
        let (start, tool) = (block.code.instructions[0].address(), &mut *self.context.tool);
        block.instructions[0].enters_allocator =
            self.owner.and_then(|owner| tool.heap_function_at(owner, start));
        let last = block.instructions.len() - 1;
        block.instructions[last].may_leave_allocator =
            block.code.last().decoded.mnemonic() == Mnemonic::Ret;
    }
}

fn code_line(address: GuestAddr, layout: TableLayout) -> u64 {
    address.0 >> layout.i1.line_bits()
}

/// A line that is known to be the most recent of its set needs no probe. Gives `None` if the records
/// have run out.
fn plan_fetches(
    block: &mut BlockPlan,
    layout: TableLayout,
    mode: &Mode,
    records: &mut CodeRecords,
    fetched: &mut Vec<u64>,
) -> Option<()> {
    let forgets = !mode.uses(Optimisation::SharedFetches);
    if forgets {
        fetched.clear();
    }
    let last_line = code_line(block.code.last().next() - 1, layout);
    for (plan, instruction) in block.instructions.iter_mut().zip(&block.code.instructions) {
        for (probe, byte) in
            plan.fetches.iter_mut().zip([instruction.address(), instruction.next() - 1])
        {
            let line = code_line(byte, layout);
            if fetched.last() == Some(&line) {
                continue;
            }
            let is_rival = |other: &u64| (other ^ line) & u64::from(layout.i1.sets() - 1) == 0;
            let rival = fetched.iter().position(is_rival).map(|index| fetched.swap_remove(index));
            fetched.push(line);
            if rival != Some(line) {
                *probe = Some(FetchProbe {
                    record: records.record(line)?,
                    ticks_before: (last_line - line) as u16,
                    follows_rival: rival.is_some() || forgets,
                });
            }
        }
    }
    Some(())
}

fn plan_accesses(block: &mut BlockPlan, layout: TableLayout, mode: &Mode) {
    let instructions = &block.code.instructions;
    let mut later = instructions.iter().flat_map(|it| it.accesses.iter().flatten()).count();
    // The last access, while its registers are unchanged.
    let mut last: Option<DataAccess> = None;
    // Pushes or pops in a row touch at most two lines, so only the first and last need a probe.
    let mut run = 0;
    for (index, instruction) in instructions.iter().enumerate() {
        let earlier: u8 = run;
        let continues = instructions.get(index + 1).is_some_and(|next| {
            continues_run(instruction, next, earlier + 1, layout)
                && !block.code.volatile
                && mode.uses(Optimisation::StackRuns)
        });
        run = if continues { earlier + 1 } else { 0 };
        if let Some(first) = &mut block.instructions[index - usize::from(earlier)].accesses[0] {
            first.leads_run = earlier + 1;
        }
        let plan = &mut block.instructions[index];
        for (probe, access) in plan.accesses.iter_mut().zip(instruction.accesses.iter().flatten()) {
            later -= 1;
            let repeats = last.is_some_and(|last| repeats(access, &last, layout, mode));
            if (earlier == 0 || !continues) && !repeats {
                let skipped = earlier.saturating_sub(1);
                *probe = Some(DataProbe { skipped, ..DataProbe::followed_by(later) });
            }
            last = Some(*access);
        }
        last.take_if(|last| {
            let Address { base, index, segment, byte_index, .. } = last.address;
            let mut registers = base.into_iter().chain(index);
            segment.is_some() || byte_index || registers.any(|it| instruction.writes.contains(it))
        });
    }
}

/// Such an access is a hit, on lines that are the most recent already.
fn repeats(access: &DataAccess, last: &DataAccess, layout: TableLayout, mode: &Mode) -> bool {
    (last.address, last.size) == (access.address, access.size)
        // In a cache of one line, the two lines of a straddle evict each other.
        && layout.d1.lines() > 1
        // A watched line has to show that it is written.
        && (!mode.cores || access.direction == Direction::Read)
        && mode.uses(Optimisation::RepeatedAccesses)
}

pub(super) fn longest_run(d1: Geometry) -> u8 {
    LONGEST_RUN.min(d1.line() / STACK_WORD as u32) as u8
}

/// A run stays in one line of code: a fetch could miss too, and misses must reach LL in order.
fn continues_run(
    instruction: &GuestInstruction,
    next: &GuestInstruction,
    length: u8,
    layout: TableLayout,
) -> bool {
    let pushes = |instruction: &GuestInstruction| match instruction.decoded.code() {
        Code::Push_r64 => Some(true),
        Code::Pop_r64 if instruction.decoded.op0_register() != Register::RSP => Some(false),
        Code::Retnq => Some(false),
        _ => None,
    };
    pushes(instruction).is_some_and(|direction| pushes(next) == Some(direction))
        && length < longest_run(layout.d1)
        && code_line(next.next() - 1, layout) == code_line(instruction.next() - 1, layout)
}

/// Code that can change is compared with what was translated, a piece at a time. Each piece ends
/// with an instruction that could change what follows it.
fn plan_verification(block: &mut BlockPlan) {
    let stores = |instruction: &GuestInstruction| {
        instruction.accesses.iter().flatten().any(|access| access.direction != Direction::Read)
            && instruction.decoded.mnemonic() != Mnemonic::Push
    };
    let mut index = 0;
    for piece in block.code.instructions.split_inclusive(stores) {
        let last = &piece[piece.len() - 1];
        block.instructions[index].verified = piece[0].offset..last.offset + u16::from(last.length);
        index += piece.len();
    }
}

/// Marks the instructions that give the stack pointer a value which does not come from it or the
/// frame pointer.
pub(super) fn plan_stack_switches(block: &mut BlockPlan) {
    let mut near_stack = GprSet::default();
    near_stack.insert(Rbp);
    for (plan, instruction) in block.instructions.iter_mut().zip(&block.code.instructions) {
        near_stack.insert(Rsp);
        let decoded = &instruction.decoded;
        let derived = instruction.accesses[0].is_none()
            && instruction.reads.0 & near_stack.0 != 0
            && decoded.mnemonic() != Mnemonic::Xchg;
        near_stack.0 = match derived {
            true => near_stack.0 | instruction.writes.0,
            false => near_stack.0 & !instruction.writes.0,
        };
        let is_stack_pointer = |operand| {
            decoded.op_kind(operand) == OpKind::Register
                && decoded.op_register(operand) == Register::RSP
        };
        plan.switches_stacks = !derived
            && match decoded.mnemonic() {
                Mnemonic::Mov | Mnemonic::Lea | Mnemonic::Pop => is_stack_pointer(0),
                Mnemonic::Xchg => is_stack_pointer(0) || is_stack_pointer(1),
                _ => false,
            };
    }
}
