//! What generated code does when a probe's quick test fails: update the table and log a record.
//!
//! A routine is jumped to with the probe in the header and the flags free. It keeps every guest
//! register, and goes on at the probe's `resume`.

use emul_cachesim::TableLayout;
use emul_callgraph::layout::Frame;

use super::asm::{Alu, Asm, CodeAddr, Condition, Mem, Shift, Size};
use super::exits::Exit;
use super::header::{CLOCK, T0, T1, slot};
use super::log::{Probe, Record};
use super::mode::{Caches, Mode};
use super::routines::{emit_exit, spill, unspill};
use crate::registers::Gpr::{self, Rax, Rbx, Rcx, Rdx};

const SPILLED: usize = 4;

#[derive(Default)]
pub(super) struct MissRoutines {
    /// Takes the address less the hinted slot's base in `T0`, and that slot in `T1`. Gives the
    /// right slot in `T1`, for the probe to stamp.
    pub data: CodeAddr,
    pub code: CodeAddr,
    /// Logs `T0` and does nothing else.
    pub plain: CodeAddr,
    /// By outcome. Takes the history in `T1`.
    pub counter: [CodeAddr; 2],
    /// These keep the target in `T0`; the second takes its memo index in `T1`.
    pub target: CodeAddr,
    pub target_memo: CodeAddr,
    /// Takes the path in `T0` and the memo index in `T1`.
    pub outcome_memo: CodeAddr,
}

struct Builder<'a> {
    asm: &'a mut Asm,
    tracks_calls: bool,
    log_full: CodeAddr,
}

impl MissRoutines {
    pub(super) fn emit(asm: &mut Asm, exits: &mut Vec<Exit>, mode: &Mode) -> Self {
        let log_full = emit_exit(asm, exits, Exit::LogFull);
        let mut builder = Builder { asm, tracks_calls: mode.calls, log_full };
        let mut routines = Self {
            plain: builder.routine(|builder| builder.log(None)),
            counter: [false, true].map(|taken| builder.routine(|builder| builder.counter(taken))),
            target: builder.routine(Builder::target),
            target_memo: builder.routine(Builder::target_memo),
            outcome_memo: builder.routine(Builder::outcome_memo),
            ..Self::default()
        };
        if let Caches::Inline(layout) = mode.caches {
            routines.code = builder.routine(|builder| builder.code(layout));
            routines.data = builder.data(layout);
        }
        routines
    }
}

impl Builder<'_> {
    fn routine(&mut self, body: impl FnOnce(&mut Self)) -> CodeAddr {
        self.asm.align(32);
        let start = self.asm.here();
        spill(self.asm, SPILLED);
        body(self);
        self.probe_field(Rcx, Size::Dword, Probe::RESUME);
        self.asm.alu(Alu::Add, Size::Qword, Rcx, slot!(arena));
        self.asm.save(slot!(resume), Rcx);
        self.asm.mov(Rbx, slot!(log_cursor));
        self.asm.alu(Alu::Cmp, Size::Qword, Rbx, slot!(log_end));
        unspill(self.asm, SPILLED);
        self.asm.jump_if(Condition::NOT_BELOW, self.log_full);
        self.asm.jump_through(slot!(resume));
        start
    }

    fn probe_field(&mut self, into: Gpr, size: Size, field: i32) {
        self.asm.load(Size::Dword, into, slot!(probe));
        self.asm.alu(Alu::Add, Size::Qword, into, slot!(probes));
        self.asm.load(size, into, Mem::at(into, field));
    }

    /// Appends a record of `T0`. Uses rbx and rcx.
    fn log(&mut self, extra: Option<Gpr>) {
        let asm = &mut *self.asm;
        let (record, value) = (Rbx, Rcx);
        asm.mov(record, slot!(log_cursor));
        if self.tracks_calls {
            let frame = value;
            asm.mov(frame, slot!(top_frame));
            let next = asm.here();
            asm.alu_constant(Alu::Cmp, Size::Dword, Mem::at(frame, Frame::MARKED), 0);
            let announced = asm.skip_if(Condition::NOT_EQUAL);
            asm.store_constant(Size::Dword, Mem::at(frame, Frame::MARKED), 1);
            asm.store_constant(
                Size::Dword,
                Mem::at(record, Record::PROBE),
                Record::NEW_FRAME as i32,
            );
            asm.store(Size::Dword, Mem::at(record, Record::FRAME), frame);
            asm.save(Mem::at(record, Record::VALUE), frame);
            asm.load(Size::Dword, value, Mem::at(frame, Frame::EDGE));
            asm.save(Mem::at(record, Record::CLOCK), value);
            asm.mov(frame, Mem::at(record, Record::VALUE));
            asm.alu_constant(Alu::Sub, Size::Qword, frame, size_of::<Frame>() as i32);
            asm.alu_constant(Alu::Add, Size::Qword, record, size_of::<Record>() as i32);
            asm.jump(next);
            asm.bind(announced);
            asm.mov(frame, slot!(top_frame));
            asm.store(Size::Dword, Mem::at(record, Record::FRAME), frame);
        }
        asm.load(Size::Dword, value, slot!(probe));
        asm.store(Size::Dword, Mem::at(record, Record::PROBE), value);
        asm.save(Mem::at(record, Record::VALUE), T0);
        asm.save(Mem::at(record, Record::CLOCK), CLOCK);
        if let Some(extra) = extra {
            asm.save(Mem::at(record, Record::EXTRA), extra);
        }
        asm.alu_constant(Alu::Add, Size::Qword, record, size_of::<Record>() as i32);
        asm.save(slot!(log_cursor), record);
    }

    /// Moves a counter that is not yet saturated towards the outcome.
    fn counter(&mut self, taken: bool) {
        self.probe_field(Rcx, Size::Dword, Probe::DETAIL);
        self.asm.alu(Alu::Add, Size::Dword, T1, Rcx);
        let counter = Mem::table(0).indexed(T1, 1);
        self.asm.load(Size::Byte, Rax, counter);
        self.asm.alu_constant(Alu::Add, Size::Byte, counter, if taken { 1 } else { -1 });
        self.asm.alu_constant(Alu::Cmp, Size::Dword, Rax, 2);
        let predicted =
            self.asm.skip_if(if taken { Condition::NOT_BELOW } else { Condition::BELOW });
        self.log(None);
        self.asm.bind(predicted);
    }

    fn target(&mut self) {
        self.probe_field(Rcx, Size::Dword, Probe::DETAIL);
        self.asm.save(Mem::table(0).indexed(Rcx, 1), T0);
        self.log(None);
    }

    fn target_memo(&mut self) {
        self.asm.store(Size::Dword, Mem::table(TableLayout::TARGET_MEMO).indexed(T1, 4), T0);
        self.asm.mov(Rax, slot!(old_path));
        self.log(Some(Rax));
    }

    fn outcome_memo(&mut self) {
        self.probe_field(Rcx, Size::Dword, Probe::DETAIL);
        self.asm.store(Size::Byte, Mem::table(TableLayout::OUTCOME_MEMO).indexed(T1, 1), Rcx);
        self.log(Some(T0));
    }

    /// Adds to the first way of a set, in `T1`, the number of the way with the lowest stamp.
    fn choose_oldest(&mut self, ways: u32, mut stamp_of: impl FnMut(&mut Asm, u32) -> Mem) {
        let (oldest, chosen) = (Rax, Rbx);
        let first = stamp_of(self.asm, 0);
        self.asm.mov(oldest, first);
        self.asm.alu(Alu::Xor, Size::Dword, chosen, chosen);
        for way in 1..ways {
            let stamp = stamp_of(self.asm, way);
            self.asm.mov(Rcx, stamp);
            self.asm.alu(Alu::Cmp, Size::Qword, Rcx, oldest);
            self.asm.move_if(Condition::BELOW, Size::Qword, oldest, Rcx);
            self.asm.move_if(
                Condition::BELOW,
                Size::Dword,
                chosen,
                slot!(way_numbers).plus(way as usize * 4),
            );
        }
        self.asm.alu(Alu::Add, Size::Dword, T1, chosen);
    }

    fn code(&mut self, layout: TableLayout) {
        let record = Rdx;
        let way = |way: u32| Mem::table(layout.code_ways + way * 4).indexed(T1, 4);
        let stamp = Mem::table(layout.code_stamps).indexed(T0, 8);
        self.probe_field(record, Size::Dword, Probe::DETAIL);
        self.asm.load(Size::Dword, T1, record);
        self.asm.alu_constant(Alu::And, Size::Dword, T1, layout.i1.sets() as i32 - 1);
        self.asm.multiply_constant(T1, T1, layout.i1.ways());
        self.choose_oldest(layout.i1.ways(), |asm, number| {
            asm.load(Size::Dword, T0, way(number));
            stamp
        });
        self.asm.load(Size::Dword, T0, way(0));
        self.asm.store_constant(Size::Qword, stamp, 0);
        self.asm.store(Size::Dword, way(0), record);
        self.log(None);
    }

    fn data(&mut self, layout: TableLayout) -> CodeAddr {
        let (line, length) = (Rdx, layout.d1.line() as i32);
        let (mut straddles, mut found) = (None, CodeAddr::default());
        let start = self.routine(|builder| {
            builder.asm.alu(
                Alu::Add,
                Size::Qword,
                T0,
                Mem::table(layout.data_bases).indexed(T1, 8),
            );
            builder.probe_field(Rax, Size::Byte, Probe::SIZE);
            let asm = &mut *builder.asm;
            asm.mov(line, T0);
            asm.alu_constant(Alu::And, Size::Qword, line, -length);
            asm.alu(Alu::Add, Size::Qword, Rax, T0);
            asm.alu(Alu::Sub, Size::Qword, Rax, line);
            asm.alu_constant(Alu::Cmp, Size::Dword, Rax, length);
            straddles = Some(asm.skip_if(Condition::ABOVE));
            builder.find_line(layout, 0);
            found = builder.asm.here();
        });

        self.asm.bind(straddles.expect("set by the routine's body"));
        self.find_hinted_line(layout, 0);
        // The lower line gets the tick before the probe's own.
        self.probe_field(Rax, Size::Dword, Probe::DETAIL);
        self.asm.lea(Size::Qword, Rax, Mem::at(CLOCK, -1).indexed(Rax, 1));
        self.asm.save(Mem::table(layout.data_stamps).indexed(T1, 8), Rax);
        self.asm.alu_constant(Alu::Add, Size::Qword, line, length);
        self.find_hinted_line(layout, Record::UPPER_LINE);
        self.asm.jump(found);
        start
    }

    fn hint(&mut self, layout: TableLayout) -> Mem {
        self.asm.mov(Rax, Rdx);
        self.asm.shift(Shift::Right, Size::Qword, Rax, layout.d1.line_bits());
        self.asm.load(Size::Word, Rax, Rax);
        Mem::table(TableLayout::DATA_HINTS).indexed(Rax, 2)
    }

    fn find_hinted_line(&mut self, layout: TableLayout, mark: i32) {
        let hint = self.hint(layout);
        self.asm.load(Size::Word, T1, hint);
        self.asm.alu(Alu::Cmp, Size::Qword, Rdx, Mem::table(layout.data_bases).indexed(T1, 8));
        let hit = self.asm.skip_if(Condition::EQUAL);
        self.find_line(layout, mark);
        self.asm.bind(hit);
    }

    /// Gives in `T1` the slot of the line whose base is in rdx, loading it if need be.
    fn find_line(&mut self, layout: TableLayout, mark: i32) {
        let (line, ways) = (Rdx, layout.d1.ways());
        let base = |way: u32| Mem::table(layout.data_bases + way * 8).indexed(T1, 8);
        self.asm.mov(T1, line);
        self.asm.shift(Shift::Right, Size::Qword, T1, layout.d1.line_bits());
        self.asm.alu_constant(Alu::And, Size::Dword, T1, layout.d1.sets() as i32 - 1);
        self.asm.multiply_constant(T1, T1, ways);
        let resident: Vec<_> = (0..ways)
            .map(|way| {
                self.asm.alu(Alu::Cmp, Size::Qword, line, base(way));
                self.asm.skip_if(Condition::EQUAL)
            })
            .collect();

        self.choose_oldest(ways, |_, way| Mem::table(layout.data_stamps + way * 8).indexed(T1, 8));
        self.asm.mov(Rax, base(0));
        self.asm.save(base(0), line);
        if mark != 0 {
            self.asm.alu_constant(Alu::Or, Size::Qword, Rax, mark);
        }
        self.log(Some(Rax));
        let loaded = self.asm.skip();

        for (way, branch) in resident.into_iter().enumerate().rev() {
            self.asm.bind(branch);
            if way > 0 {
                self.asm.alu_constant(Alu::Add, Size::Dword, T1, 1);
            }
        }
        self.asm.bind(loaded);
        let hint = self.hint(layout);
        self.asm.store(Size::Word, hint, T1);
    }
}
