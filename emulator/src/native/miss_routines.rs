//! What generated code does when a probe's quick test fails: update the table and log a record.
//!
//! A routine is called with the probe on its stack and the flags free. It keeps every guest register.

mod sharing;

use emul_cachesim::TableLayout;
use emul_callgraph::layout::Frame;

use super::asm::{Alu, Asm, CodeAddr, Condition, Mem, Shift, Size};
use super::buffer::CodeBuffer;
use super::header::{CLOCK, T0, T1, slot};
use super::masm::{DESCRIPTION, INSTRUCTION, RoutineEnd, Spilled, emit_staging};
use super::mode::{CacheMode, Mode};
use crate::meter::{Description, Probe, ProbeKind, Record};
use crate::registers::Gpr::{self, Rax, Rbx, Rcx, Rdx, Rsp};

const FRAME: i32 = size_of::<Frame>() as i32;

#[derive(Default)]
pub(super) struct MissRoutines {
    /// Takes the address less the hinted slot's base in `T0`, and that slot in `T1`. Gives the
    /// right slot in `T1`, for the probe to stamp.
    pub data: CodeAddr,
    /// The same for the last byte of an access whose lower line has hit.
    pub upper_line: CodeAddr,
    /// Takes the instruction's address in `T0`, and what [`pack_fetch`] gives as its description.
    pub code: CodeAddr,
    /// Logs `T0` and does nothing else.
    pub plain: CodeAddr,
    /// By outcome. Takes the history in `T1`.
    pub counter: [CodeAddr; 2],
    /// Keeps the target in `T0`.
    pub target: CodeAddr,
    pub sharing: sharing::SharingRoutines,
    /// Each routine that an inlined call may need, and the way into it from there.
    staged: Vec<(CodeAddr, CodeAddr)>,
}

struct Builder<'a> {
    asm: &'a mut Asm,
    tracks_calls: bool,
    end: RoutineEnd,
}

impl MissRoutines {
    pub(super) fn emit(code: &mut CodeBuffer, mode: &Mode) -> Self {
        let end = RoutineEnd::new(code);
        let mut builder = Builder { asm: &mut code.cold, tracks_calls: mode.calls, end };
        let mut routines = Self {
            plain: builder.routine(|builder| builder.log(None)),
            counter: [false, true].map(|taken| builder.routine(|builder| builder.counter(taken))),
            target: builder.routine(Builder::target),
            ..Self::default()
        };
        if let CacheMode::Inline(layout) = mode.caches {
            routines.code = builder.routine(|builder| builder.code(layout));
            routines.data = builder.data(layout);
            routines.upper_line = builder.routine(|builder| builder.upper_line(layout));
            if mode.cores {
                routines.sharing = builder.sharing(mode, layout, &routines);
            }
        }
        let Self { data, upper_line, code, plain, counter: [not_taken, taken], target, .. } =
            routines;
        let all = [data, upper_line, code, plain, not_taken, taken, target];
        routines.staged = all.map(|routine| (routine, emit_staging(builder.asm, routine))).into();
        routines
    }

    /// The way into a routine that first stages the inlined frames which the header names.
    pub(super) fn staging(&self, routine: CodeAddr) -> CodeAddr {
        self.staged.iter().find(|it| it.0 == routine).expect("trees with cores inline nothing").1
    }
}

/// A probe of the line with this record in I1. The routine makes a true description of it.
pub(super) fn pack_fetch(size: u8, record: u32) -> Description {
    Description(record << u8::BITS | u32::from(size))
}

/// The base of the slot in `T1`, or of a later way in its set.
fn slot_base(way: u32) -> Mem {
    Mem::table_at(T1, way as i32 * TableLayout::SLOT_SIZE)
}

fn slot_stamp(way: u32) -> Mem {
    slot_base(way).plus(TableLayout::SLOT_STAMP as usize)
}

/// Names the frame at rcx in the record at rbx, and marks it. Uses rax.
fn announce(asm: &mut Asm) {
    let (edge, record, frame) = (Rax, Rbx, Rcx);
    asm.store(Size::Dword, Mem::at(record, Record::FRAME), frame);
    asm.load(Size::Dword, edge, Mem::at(frame, Frame::EDGE));
    asm.store(Size::Dword, Mem::at(record, Record::EDGE), edge);
    asm.alu_constant(Alu::Or, Size::Dword, edge, Frame::MARK as i32);
    asm.store(Size::Dword, Mem::at(frame, Frame::EDGE), edge);
}

impl Builder<'_> {
    fn routine(&mut self, body: impl FnOnce(&mut Self)) -> CodeAddr {
        self.asm.align(32);
        let start = self.asm.here();
        let spilled = Spilled::NONE.extend(self.asm, Spilled::ALL);
        body(self);
        self.finish(spilled);
        start
    }

    fn finish(&mut self, spilled: Spilled) {
        self.asm.mov(Rbx, slot!(log_cursor));
        self.asm.alu(Alu::Cmp, Size::Qword, Rbx, slot!(log_end));
        spilled.restore(self.asm);
        self.end.ret_after_logging(self.asm);
    }

    /// The description is read whole, as it was written, which the host forwards fastest.
    fn detail(&mut self, into: Gpr) {
        self.asm.load(Size::Dword, into, DESCRIPTION);
        self.asm.shift(Shift::Right, Size::Dword, into, Description::DETAIL_SHIFT);
    }

    fn size(&mut self, into: Gpr) {
        self.asm.load(Size::Dword, into, DESCRIPTION);
        self.asm.shift(Shift::Right, Size::Dword, into, Description::SIZE_SHIFT);
        self.asm.load(Size::Byte, into, into);
    }

    /// Appends a record of `T0`. Uses rax, rbx and rcx.
    fn log(&mut self, extra: Option<Gpr>) {
        let (value, record, frame) = (Rax, Rbx, Rcx);
        if self.tracks_calls {
            self.announce_callers();
        } else {
            self.asm.mov(record, slot!(log_cursor));
        }
        let asm = &mut *self.asm;
        if let Some(extra) = extra {
            asm.save(Mem::at(record, Record::EXTRA), extra);
        }
        if self.tracks_calls {
            announce(asm);
            asm.load(Size::Dword, value, Mem::at(frame, Frame::CONTEXT));
            asm.store(Size::Dword, Mem::at(record, Record::CONTEXT), value);
        }
        for (from, field) in [(INSTRUCTION, Probe::INSTRUCTION), (DESCRIPTION, Probe::DESCRIPTION)]
        {
            asm.load(Size::Dword, value, from);
            asm.store(Size::Dword, Mem::at(record, Record::PROBE).plus(field), value);
        }
        asm.save(Mem::at(record, Record::VALUE), T0);
        asm.mov(value, CLOCK);
        asm.alu(Alu::Sub, Size::Qword, value, slot!(skipped_ticks));
        asm.save(Mem::at(record, Record::CLOCK), value);
        asm.alu_constant(Alu::Add, Size::Qword, record, size_of::<Record>() as i32);
        asm.save(slot!(log_cursor), record);
    }

    /// Logs each frame under the top one that is not marked, from the outermost. Gives the next
    /// record in rbx and the top frame in rcx.
    fn announce_callers(&mut self) {
        let (asm, record, frame) = (&mut *self.asm, Rbx, Rcx);
        let edge = Mem::at(frame, Frame::EDGE);
        asm.mov(frame, slot!(top_frame));
        asm.alu(Alu::Add, Size::Qword, frame, slot!(staged));
        // A marked frame stands in for its caller's, since the root has none.
        asm.load(Size::Dword, record, edge);
        asm.alu_constant(Alu::And, Size::Dword, record, Frame::MARK as i32);
        asm.shift(Shift::Left, Size::Dword, record, FRAME.ilog2() - Frame::MARK.ilog2());
        asm.test(Size::Dword, Mem::at(frame, Frame::EDGE - FRAME).indexed(record, 1), Frame::MARK);
        asm.mov(record, slot!(log_cursor));
        let announced = asm.skip_if(Condition::NOT_EQUAL);

        let top = Mem::at(Rsp, 0);
        [Rax, frame].into_iter().for_each(|register| asm.push(register));
        asm.alu_constant(Alu::Sub, Size::Qword, frame, FRAME);
        let lower = asm.here();
        asm.alu_constant(Alu::Sub, Size::Qword, frame, FRAME);
        asm.test(Size::Dword, edge, Frame::MARK);
        asm.jump_if(Condition::EQUAL, lower);
        asm.alu_constant(Alu::Add, Size::Qword, frame, FRAME);

        let next = asm.here();
        let description = Mem::at(record, Record::PROBE).plus(Probe::DESCRIPTION);
        asm.store_constant(Size::Dword, description, Description::NEW_FRAME.0 as i32);
        announce(asm);
        asm.alu_constant(Alu::Add, Size::Qword, record, size_of::<Record>() as i32);
        asm.alu_constant(Alu::Add, Size::Qword, frame, FRAME);
        asm.alu(Alu::Cmp, Size::Qword, frame, top);
        asm.jump_if(Condition::NOT_EQUAL, next);
        [frame, Rax].into_iter().for_each(|register| asm.pop(register));
        asm.bind(announced);
    }

    /// Moves a counter that is not yet saturated towards the outcome.
    fn counter(&mut self, taken: bool) {
        self.detail(Rcx);
        self.asm.alu(Alu::Add, Size::Dword, T1, Rcx);
        let counter = Mem::table(TableLayout::COUNTERS).indexed(T1, 1);
        self.asm.load(Size::Byte, Rax, counter);
        self.asm.alu_constant(Alu::Add, Size::Byte, counter, if taken { 1 } else { -1 });
        self.asm.alu_constant(Alu::Cmp, Size::Dword, Rax, 2);
        let predicted =
            self.asm.skip_if(if taken { Condition::NOT_BELOW } else { Condition::BELOW });
        self.log(None);
        self.asm.bind(predicted);
    }

    fn target(&mut self) {
        self.detail(Rcx);
        self.asm.save(Mem::table(TableLayout::TARGETS).indexed(Rcx, 1), T0);
        self.log(None);
    }

    /// Adds to the first way of a set, in `T1`, the offset of the way with the lowest stamp.
    fn choose_oldest(
        &mut self,
        ways: u32,
        offsets: Mem,
        mut stamp_of: impl FnMut(&mut Asm, u32) -> Mem,
    ) {
        let (oldest, chosen) = (Rax, Rbx);
        let first = stamp_of(self.asm, 0);
        self.asm.mov(oldest, first);
        self.asm.alu(Alu::Xor, Size::Dword, chosen, chosen);
        for way in 1..ways {
            let stamp = stamp_of(self.asm, way);
            self.asm.alu(Alu::Cmp, Size::Qword, oldest, stamp);
            self.asm.move_if(Condition::ABOVE, Size::Qword, oldest, stamp);
            self.asm.move_if(Condition::ABOVE, Size::Dword, chosen, offsets.plus(way as usize * 4));
        }
        self.asm.alu(Alu::Add, Size::Qword, T1, chosen);
    }

    fn code(&mut self, layout: TableLayout) {
        let record = Rdx;
        let way = |way: u32| Mem::table_at(T1, (layout.code_ways + way * 4) as i32);
        let stamp = Mem::table(layout.code_stamps).indexed(Rcx, 8);
        self.asm.load(Size::Dword, T1, DESCRIPTION);
        self.asm.load(Size::Byte, Rax, T1);
        self.asm.shift(Shift::Left, Size::Dword, Rax, Description::SIZE_SHIFT);
        const _: () = assert!(ProbeKind::Fetch as u32 == 0);
        self.asm.store(Size::Dword, DESCRIPTION, Rax);
        self.asm.shift(Shift::Right, Size::Dword, T1, u8::BITS);
        self.asm.load(Size::Dword, record, T1);
        self.asm.alu_constant(Alu::And, Size::Dword, T1, layout.i1.sets() as i32 - 1);
        self.asm.multiply_constant(T1, T1, layout.i1.ways() * 4);
        self.choose_oldest(
            layout.i1.ways(),
            slot!(way_offsets).plus(size_of::<[u32; 32]>()),
            |asm, number| {
                asm.load(Size::Dword, Rcx, way(number));
                stamp
            },
        );
        self.asm.load(Size::Dword, Rcx, way(0));
        self.asm.store_constant(Size::Qword, stamp, 0);
        self.asm.store(Size::Dword, way(0), record);
        self.log(None);
    }

    fn data(&mut self, layout: TableLayout) -> CodeAddr {
        let (line, length) = (Rdx, layout.d1.line() as i32);
        self.asm.align(64);
        let start = self.asm.here();
        self.asm.alu_constant(Alu::Cmp, Size::Qword, T0, length);
        let lower_hit = self.asm.skip_if(Condition::BELOW);
        let spilled = Spilled::NONE.extend(self.asm, Spilled::ALL);
        self.asm.alu(Alu::Add, Size::Qword, T0, slot_base(0));
        self.asm.mov(line, T0);
        self.asm.alu_constant(Alu::And, Size::Qword, line, -length);
        self.load_line(layout, 0);
        self.size(Rax);
        self.asm.alu(Alu::Add, Size::Qword, Rax, T0);
        self.asm.alu(Alu::Sub, Size::Qword, Rax, line);
        self.asm.alu_constant(Alu::Cmp, Size::Dword, Rax, length);
        let lower_loaded = self.asm.skip_if(Condition::ABOVE);
        self.finish(spilled);

        self.asm.bind(lower_loaded);
        self.stamp_lower_line();
        self.asm.alu_constant(Alu::Add, Size::Qword, line, length);
        self.hinted_slot(layout, line);
        self.asm.alu(Alu::Cmp, Size::Qword, line, slot_base(0));
        let upper_hit = self.asm.skip_if(Condition::EQUAL);
        let load_upper = self.asm.here();
        self.load_line(layout, Record::UPPER_LINE);
        self.asm.bind(upper_hit);
        self.finish(spilled);

        // Unaligned vectors straddle two resident lines all the time, so that takes one register.
        self.asm.align(32);
        self.asm.bind(lower_hit);
        let only_rax = Spilled::NONE.extend(self.asm, Spilled::RAX);
        self.stamp_lower_line();
        self.asm.mov(Rax, slot_base(0));
        self.asm.alu(Alu::Add, Size::Qword, T0, Rax);
        self.asm.alu_constant(Alu::Add, Size::Qword, Rax, length);
        self.hinted_slot(layout, Rax);
        self.asm.alu(Alu::Cmp, Size::Qword, Rax, slot_base(0));
        let upper_missed = self.asm.skip_if(Condition::NOT_EQUAL);
        only_rax.restore(self.asm);
        RoutineEnd::ret(self.asm);
        self.asm.bind(upper_missed);
        let _ = only_rax.extend(self.asm, spilled);
        self.asm.mov(line, Rax);
        self.asm.jump(load_upper);
        start
    }

    fn upper_line(&mut self, layout: TableLayout) {
        let line = Rdx;
        self.asm.alu(Alu::Add, Size::Qword, T0, slot_base(0));
        self.asm.mov(line, T0);
        self.asm.alu_constant(Alu::And, Size::Qword, line, -(layout.d1.line() as i32));
        self.size(Rax);
        self.asm.alu(Alu::Sub, Size::Qword, T0, Rax);
        self.asm.alu_constant(Alu::Add, Size::Qword, T0, 1);
        self.load_line(layout, Record::UPPER_LINE);
    }

    /// The lower line of a straddle gets the tick before the probe's own.
    fn stamp_lower_line(&mut self) {
        self.detail(Rax);
        self.asm.alu_constant(Alu::Xor, Size::Qword, Rax, -1);
        self.asm.alu(Alu::Add, Size::Qword, Rax, CLOCK);
        self.asm.save(slot_stamp(0), Rax);
    }

    fn hint(&mut self, layout: TableLayout, line: Gpr, index: Gpr) -> Mem {
        self.asm.mov(index, line);
        self.asm.shift(Shift::Right, Size::Qword, index, layout.d1.line_bits());
        self.asm.load(Size::Word, index, index);
        Mem::table_at(index, TableLayout::DATA_HINTS as i32).indexed(index, 1)
    }

    fn hinted_slot(&mut self, layout: TableLayout, line: Gpr) {
        let hint = self.hint(layout, line, T1);
        self.asm.load_signed_word(T1, hint);
    }

    /// The line whose base is in rdx is not in its hinted slot, in `T1`. Gives in `T1` the slot
    /// where it is, or has now been loaded.
    fn load_line(&mut self, layout: TableLayout, mark: i32) {
        let (line, ways, bits) = (Rdx, layout.d1.ways(), layout.d1.line_bits());
        self.asm.mov(Rax, slot_base(0));
        self.asm.mov(T1, line);
        self.asm.shift(Shift::Right, Size::Qword, T1, bits);
        self.asm.alu_constant(Alu::And, Size::Dword, T1, layout.d1.sets() as i32 - 1);
        self.asm.multiply_constant(T1, T1, ways * TableLayout::SLOT_SIZE as u32);
        self.asm.alu_constant(Alu::Add, Size::Qword, T1, TableLayout::FIRST_SLOT);
        self.asm.alu(Alu::Xor, Size::Dword, Rax, line);
        self.asm.test(Size::Dword, Rax, u32::from(u16::MAX) << bits);
        let absent = self.asm.skip_if(Condition::NOT_EQUAL);
        let resident: Vec<_> = (0..ways)
            .map(|_| {
                self.asm.alu(Alu::Cmp, Size::Qword, line, slot_base(0));
                let resident = self.asm.skip_if(Condition::EQUAL);
                self.asm.alu_constant(Alu::Add, Size::Qword, T1, TableLayout::SLOT_SIZE);
                resident
            })
            .collect();
        self.asm.alu_constant(Alu::Sub, Size::Qword, T1, ways as i32 * TableLayout::SLOT_SIZE);

        self.asm.bind(absent);
        self.choose_oldest(ways, slot!(way_offsets), |_, way| slot_stamp(way));
        self.asm.mov(Rax, slot_base(0));
        self.asm.save(slot_base(0), line);
        if mark != 0 {
            self.asm.alu_constant(Alu::Or, Size::Qword, Rax, mark);
        }
        self.log(Some(Rax));
        resident.into_iter().for_each(|branch| self.asm.bind(branch));
        let hint = self.hint(layout, line, Rax);
        self.asm.store(Size::Word, hint, T1);
    }
}
