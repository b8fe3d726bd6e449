//! The inline tests for first-level hits. `emul_cachesim::CoreTables` explains the tables.
//!
//! The clock has already moved past the block, so stamps count back from it.

use emul_cachesim::{AccessKind, TableLayout};
use iced_x86::{Code, Register};

use super::Emitter;
use crate::meter::{Description, Probe, ProbeKind, STACK_WORD};
use crate::native::accesses::{Address, DataAccess, Direction};
use crate::native::asm::{Alu, Asm, CodeAddr, Condition, Mem, Shift, Size};
use crate::native::decode::{GuestInstruction, Stretch};
use crate::native::header::{CLOCK, T0, T1, slot};
use crate::native::mode::Caches;
use crate::{GuestAddr, Optimisation};

/// A description has four bits for the accesses that were skipped.
const LONGEST_RUN: u32 = 16;
/// From this size on, an access that need not be aligned straddles two lines too often for a routine.
const WIDE_ACCESS: u8 = 32;

/// What a routine is to be told.
#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub routine: CodeAddr,
    pub kind: ProbeKind,
    pub detail: u16,
    pub size: u8,
}

impl Emitter<'_, '_> {
    /// Goes to a routine, always or on a condition, and comes back here.
    pub(super) fn call_routine(&mut self, condition: Option<Condition>, request: Request) {
        self.call_routine_with(condition, request, 0, |_, _| {});
    }

    /// `prologue` comes first. With a condition, it is told where the code goes on.
    pub(super) fn call_routine_with(
        &mut self,
        condition: Option<Condition>,
        request: Request,
        skipped: u8,
        prologue: impl FnOnce(&mut Asm, CodeAddr),
    ) {
        let (hot, cold) = (&mut self.cache.hot, &mut self.cache.cold);
        let resume = condition.map(|condition| {
            hot.jump_if(condition, cold.here());
            hot.here()
        });
        let after = hot.here();
        let asm = if resume.is_some() { cold } else { hot };
        prologue(asm, after);
        let description = Description::new(request.kind, skipped, request.size, request.detail);
        asm.store_constant(
            Size::Dword,
            slot!(probe).plus(Probe::INSTRUCTION),
            self.block.instruction().0 as i32,
        );
        asm.store_constant(
            Size::Dword,
            slot!(probe).plus(Probe::DESCRIPTION),
            description.0 as i32,
        );
        const STORE_AND_JUMP: u32 = 15;
        let resume = resume.unwrap_or(CodeAddr(asm.here().0 + STORE_AND_JUMP));
        asm.store_constant(Size::Dword, slot!(probe_resume), resume.0 as i32);
        asm.jump(request.routine);
    }

    fn free_everything(&mut self) {
        self.borrow_all();
        self.free_flags(self.live_before(self.block.index));
    }

    fn code_line(&self, address: GuestAddr) -> Option<u64> {
        let Caches::Inline(layout) = self.cache.mode.caches else { return None };
        Some(address.0 >> layout.i1.line_bits())
    }

    pub(super) fn is_still_fetched(&self, pc: GuestAddr) -> bool {
        self.fetched_line.is_some()
            && self.fetched_line == self.code_line(pc)
            && self.cache.mode.uses(Optimisation::SharedFetches)
    }

    pub(super) fn plan_stamps(&mut self, stretch: &Stretch) {
        let instructions = &stretch.instructions;
        let [first, last] =
            [instructions[0].address(), instructions[instructions.len() - 1].next() - 1]
                .map(|at| self.code_line(at));
        if let (Some(first), Some(last)) = (first, last) {
            self.block.fetches_left =
                (last - first) as i32 + i32::from(self.fetched_line != Some(first));
            self.block.accesses_left = instructions
                .iter()
                .flat_map(|instruction| instruction.accesses.iter().flatten())
                .count() as i32;
        }
    }

    /// A line that has just been fetched is the most recent, and needs no probe.
    pub(super) fn probe_fetch(&mut self, instruction: &GuestInstruction) {
        let misses = &self.cache.routines.misses;
        let request = Request {
            routine: misses.code,
            kind: ProbeKind::Fetch,
            detail: 0,
            size: instruction.length,
        };
        let address = |asm: &mut Asm, _| asm.constant(T0, instruction.address().0);
        let layout = match self.cache.mode.caches {
            Caches::None => return,
            Caches::Logged => {
                let request = Request { routine: misses.plain, ..request };
                self.free_everything();
                return self.call_routine_with(None, request, 0, address);
            }
            Caches::Inline(layout) => layout,
        };
        for line in
            [instruction.address(), instruction.next() - 1].map(|at| at.0 >> layout.i1.line_bits())
        {
            if self.fetched_line.replace(line) == Some(line) {
                continue;
            }
            let record = self.translator.code_records.record(line);
            self.translator.out_of_records |= record.is_none();
            let record = record.unwrap_or_default();
            let stamp = Mem::table(layout.code_stamps + record * 8);
            self.free_everything();
            self.cache.hot.alu_constant(Alu::Cmp, Size::Qword, stamp, 0);
            self.call_routine_with(Some(Condition::EQUAL), request, 0, |asm, after| {
                address(asm, after);
                asm.constant(T1, record.into());
            });
            self.block.fetches_left -= 1;
            self.stamp(stamp, self.block.fetches_left);
        }
    }

    /// Probes the current instruction's accesses. `run` is the number of pushes or pops in a row
    /// before it: they touch at most two lines, so only the first and last need a probe.
    pub(super) fn probe_accesses(&mut self, stretch: &Stretch, run: &mut u8) {
        if !self.cache.mode.simulates_caches() {
            return;
        }
        let (instruction, earlier) = (&stretch.instructions[self.block.index], *run);
        let continues = stretch.instructions.get(self.block.index + 1).is_some_and(|next| {
            !stretch.volatile && self.continues_run(instruction, next, earlier + 1)
        });
        *run = if continues { earlier + 1 } else { 0 };
        for access in instruction.accesses.iter().flatten() {
            self.block.accesses_left -= 1;
            if (earlier == 0 || !continues) && !self.repeats_last_access(access) {
                self.probe_data(access, earlier.saturating_sub(1));
            }
            self.block.last_access = Some(*access);
        }
        self.block.last_access.take_if(|last| {
            let Address { base, index, segment, byte_index, .. } = last.address;
            let mut registers = base.into_iter().chain(index);
            segment.is_some() || byte_index || registers.any(|it| instruction.writes.contains(it))
        });
    }

    /// Such an access is a hit, on lines that are the most recent already.
    fn repeats_last_access(&self, access: &DataAccess) -> bool {
        let Caches::Inline(layout) = self.cache.mode.caches else { return false };
        let is_same = |last: DataAccess| (last.address, last.size) == (access.address, access.size);
        // In a cache of one line, the two lines of a straddle evict each other.
        self.block.last_access.is_some_and(is_same)
            && layout.d1.lines() > 1
            // A watched line has to show that it is written.
            && (!self.cache.mode.cores || access.direction == Direction::Read)
            && self.cache.mode.uses(Optimisation::RepeatedAccesses)
    }

    /// A fetch in between could miss too, and misses must reach LL in order.
    fn continues_run(
        &self,
        instruction: &GuestInstruction,
        next: &GuestInstruction,
        length: u8,
    ) -> bool {
        let Caches::Inline(layout) = self.cache.mode.caches else { return false };
        let pushes = |instruction: &GuestInstruction| match instruction.decoded.code() {
            Code::Push_r64 => Some(true),
            Code::Pop_r64 if instruction.decoded.op0_register() != Register::RSP => Some(false),
            Code::Retnq => Some(false),
            _ => None,
        };
        pushes(instruction).is_some_and(|direction| pushes(next) == Some(direction))
            && u32::from(length) < LONGEST_RUN.min(layout.d1.line() / STACK_WORD as u32)
            && self.code_line(next.next() - 1) == self.fetched_line
            && self.cache.mode.uses(Optimisation::StackRuns)
    }

    pub(super) fn probe_data(&mut self, access: &DataAccess, skipped: u8) {
        let mode = &self.cache.mode;
        let is_read = super::kind(access.direction, mode.modify_counts_as) == AccessKind::Read;
        // The tick between two stamps is for the lower line of a straddle.
        let ticks_before = self.block.accesses_left.max(0) * 2;
        let request = Request {
            routine: self.cache.routines.misses.plain,
            kind: if is_read { ProbeKind::Read } else { ProbeKind::Write },
            detail: ticks_before as u16,
            size: u32::from(access.size).min(mode.longest_access) as u8,
        };
        self.free_flags(self.live_before(self.block.index));
        let operand = self.operand(access.address);
        self.cache.hot.lea(Size::Qword, T0, operand);
        let Caches::Inline(layout) = self.cache.mode.caches else {
            return self.call_routine(None, request);
        };

        let [routine, upper_line] = self.data_routines(access.direction);
        let request = Request { routine, ..request };
        let constant = access.address.constant();
        let fits = (access.address.displacement as i32).checked_add(request.size.into()).is_some();
        if request.size < WIDE_ACCESS
            || constant.is_some()
            || !fits
            || !self.may_probe_both_ends(layout)
        {
            self.probe_line(layout, constant, request.size, request, skipped);
            return self.stamp(Mem::table_at(T1, TableLayout::SLOT_STAMP), ticks_before);
        }
        // If the lower line misses, its routine sees to both, and the second probe then hits.
        self.probe_line(layout, None, 1, request, 0);
        self.stamp(Mem::table_at(T1, TableLayout::SLOT_STAMP), ticks_before + 1);
        let last_byte = self.operand(access.address).plus(usize::from(request.size) - 1);
        self.cache.hot.lea(Size::Qword, T0, last_byte);
        let upper = Request { routine: upper_line, ..request };
        self.probe_line(layout, None, 1, upper, 0);
        self.stamp(Mem::table_at(T1, TableLayout::SLOT_STAMP), ticks_before);
    }

    fn may_probe_both_ends(&self, layout: TableLayout) -> bool {
        layout.d1.sets() > 1 && self.cache.mode.uses(Optimisation::WideProbes)
    }

    /// Finds the slot of `size` bytes at the address in `T0`, and leaves it in `T1`.
    fn probe_line(
        &mut self,
        layout: TableLayout,
        constant: Option<u64>,
        size: u8,
        request: Request,
        skipped: u8,
    ) {
        let hint = self.hint(layout, constant);
        let hot = &mut self.cache.hot;
        hot.load_signed_word(T1, hint);
        hot.alu(Alu::Sub, Size::Qword, T0, Mem::table_at(T1, 0));
        hot.alu_constant(Alu::Cmp, Size::Qword, T0, layout.d1.line() as i32 - i32::from(size));
        self.call_routine_with(Some(Condition::ABOVE), request, skipped, |_, _| {});
    }

    /// The hint for the address in `T0`.
    fn hint(&mut self, layout: TableLayout, constant: Option<u64>) -> Mem {
        let (hot, bits) = (&mut self.cache.hot, layout.d1.line_bits());
        if let Some(address) = constant {
            return Mem::table(TableLayout::DATA_HINTS + u32::from((address >> bits) as u16) * 2);
        }
        if self.cache.mode.host.bmi2 {
            hot.rotate_right(T1, T0, bits);
        } else {
            hot.mov(T1, T0);
            hot.shift(Shift::Right, Size::Qword, T1, bits);
        }
        hot.load(Size::Word, T1, T1);
        Mem::table_at(T1, TableLayout::DATA_HINTS as i32).indexed(T1, 1)
    }

    fn stamp(&mut self, place: Mem, ticks_before: i32) {
        if ticks_before == 0 {
            return self.cache.hot.save(place, CLOCK);
        }
        self.cache.hot.lea(Size::Qword, T0, Mem::at(CLOCK, -ticks_before));
        self.cache.hot.save(place, T0);
    }
}
