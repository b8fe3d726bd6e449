//! The clock, block counters and running totals.

use super::paths::PathState;
use super::{Masm, Position};
use crate::meter::MOST_FIXED_EVENTS;
use crate::native::asm::{Alu, Asm, Condition, Mem, Size};
use crate::native::exits::{Reason, Uncounted};
use crate::native::header::{CLOCK, T0, T1, TICKS_PER_INSTRUCTION, slot};
use crate::native::heat::Gauge;
use crate::native::planner::{Count, Counter};
use crate::registers::Gpr;
use crate::{BlockId, GuestAddr, InstructionId};

impl Masm<'_> {
    /// Moves the clock past the whole block, so that its stamps can count back from it.
    pub(in crate::native) fn begin_block(
        &mut self,
        id: BlockId,
        first: InstructionId,
        length: usize,
    ) {
        (self.at, self.state.path) = (Position::start_of(id, first), PathState::START);
        self.advance_clock(length as i32);
    }

    /// Leaves the flags alone, as does [`Self::advance_clock_by`].
    pub(in crate::native) fn advance_clock(&mut self, instructions: i32) {
        self.code.hot.lea(Size::Qword, CLOCK, Mem::at(CLOCK, instructions * TICKS_PER_INSTRUCTION));
    }

    pub(in crate::native) fn advance_clock_by(&mut self, instructions: Gpr) {
        let later = Mem::at(CLOCK, 0).indexed(instructions, TICKS_PER_INSTRUCTION as u8);
        self.code.hot.lea(Size::Qword, CLOCK, later);
    }

    /// Makes room for more stamps than an instruction has. No time passes. Needs the flags.
    pub(in crate::native) fn skip_ticks(&mut self, ticks: i32) {
        self.code.hot.alu_constant(Alu::Add, Size::Qword, CLOCK, ticks);
        for reading in [slot!(skipped_ticks), slot!(limit), slot!(clock_origin)] {
            self.code.hot.alu_constant(Alu::Add, Size::Qword, reading, ticks);
        }
    }

    /// Needs the flags.
    pub(in crate::native) fn stop_if_slice_is_over(&mut self, pc: GuestAddr) {
        let slice_over = self.stop_stub(pc, Reason::SliceOver);
        self.code.hot.alu(Alu::Cmp, Size::Qword, CLOCK, slot!(limit));
        self.code.hot.jump_if(Condition::NOT_BELOW, slice_over);
    }

    /// Counts an execution of the current block and of those that are owed, unless that is done. It
    /// keeps flags that are not free.
    pub(in crate::native) fn count(&mut self, count: Option<&Count>, gauge: Option<Gauge>) {
        if !std::mem::replace(&mut self.at.counted, true) {
            self.add_counts(count.map_or(&[], std::slice::from_ref));
            self.state.path.arrears.uncounted = Uncounted::NONE;
            self.raise(gauge);
        }
    }

    pub(in crate::native) fn raise(&mut self, gauge: Option<Gauge>) {
        if let Some(Gauge(place)) = gauge {
            self.add(Size::Dword, Mem::arena(place.0 as i32), 1);
        }
    }

    /// Keeps the heat of the target in `T0`. Needs the flags and `T1`.
    pub(in crate::native) fn gauge_target(&mut self, last: Gauge, repeats: Gauge) {
        let [last, repeats] = [last, repeats].map(|it| Mem::arena(it.0.0 as i32));
        let hot = &mut self.code.hot;
        hot.mov(T1, T0);
        hot.alu(Alu::Xor, Size::Qword, T1, last);
        hot.save(last, T0);
        hot.alu_constant(Alu::Cmp, Size::Qword, T1, 1);
        hot.alu_constant(Alu::AddWithCarry, Size::Dword, repeats, 0);
    }

    pub(super) fn add_counts(&mut self, counts: &[Count]) {
        let mut sums = [0; MOST_FIXED_EVENTS];
        for (index, count) in counts.iter().enumerate() {
            if index == 0 && matches!(count.counter, Counter::InContext { .. }) {
                self.borrow(T1);
                self.code.hot.mov(T1, slot!(page));
            }
            let (size, counter) = counter_operand(count.counter);
            self.add(size, counter, 1);
            sums.iter_mut().zip(count.totals).for_each(|(sum, amount)| *sum += amount);
        }
        for (total, amount) in totals(&sums) {
            self.add(Size::Qword, total, amount as i32);
        }
    }

    /// Counts as many executions as `T0` says. Needs the flags and `T1`.
    pub(in crate::native) fn count_times(&mut self, count: &Count) {
        self.borrow(T1);
        add_count_times(&mut self.code.hot, count);
    }

    fn add(&mut self, size: Size, to: Mem, amount: i32) {
        let flags_free = self.state.flags_are_free();
        if flags_free {
            self.free_flags(0);
        }
        match amount {
            1 if flags_free => self.code.hot.increment(size, to),
            _ if flags_free => self.code.hot.alu_constant(Alu::Add, size, to, amount),
            _ => {
                self.borrow(T0);
                self.code.hot.load(size, T0, to);
                self.code.hot.lea(size, T0, Mem::at(T0, amount));
                self.code.hot.store(size, to, T0);
            }
        }
    }
}

/// Counts an execution of a block. Needs the flags and `T1`.
pub(super) fn add_count(asm: &mut Asm, count: &Count) {
    let (size, counter) = counter(asm, count.counter);
    asm.increment(size, counter);
    for (total, amount) in totals(&count.totals) {
        asm.alu_constant(Alu::Add, Size::Qword, total, amount as i32);
    }
}

/// The same for as many executions as `T0` says.
pub(super) fn add_count_times(asm: &mut Asm, count: &Count) {
    let (size, counter) = counter(asm, count.counter);
    asm.alu_memory(Alu::Add, size, counter, T0);
    for (total, amount) in totals(&count.totals) {
        if amount > 1 {
            asm.multiply_constant(T1, T0, amount);
        }
        asm.alu_memory(Alu::Add, Size::Qword, total, if amount > 1 { T1 } else { T0 });
    }
}

/// With contexts, it puts the page in `T1`.
fn counter(asm: &mut Asm, counter: Counter) -> (Size, Mem) {
    if matches!(counter, Counter::InContext { .. }) {
        asm.mov(T1, slot!(page));
    }
    counter_operand(counter)
}

fn counter_operand(counter: Counter) -> (Size, Mem) {
    match counter {
        Counter::Flat(place) => (Size::Qword, Mem::arena(place.0 as i32)),
        Counter::InContext { offset, wide } => {
            (if wide { Size::Qword } else { Size::Dword }, Mem::at(T1, offset as i32))
        }
    }
}

/// The running totals that have an amount to be added, each with that.
fn totals(amounts: &[u32]) -> impl Iterator<Item = (Mem, u32)> {
    let amounts = amounts.iter().enumerate().filter(|(_, amount)| **amount != 0);
    amounts.map(|(column, &amount)| (slot!(totals).plus(column * 8), amount))
}
