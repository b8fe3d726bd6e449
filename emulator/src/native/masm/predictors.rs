//! The branch predictors' inline parts. Each tests that there is nothing to update, as is usual,
//! and otherwise goes to a routine. They need the flags and the scratch registers.

use emul_cachesim::{Surprise, TableLayout};
use emul_callgraph::layout::HASH_MULTIPLIER;

use super::{Masm, Request};
use crate::GuestAddr;
use crate::meter::ProbeKind;
use crate::native::asm::{Alu, Condition, Mem, Shift, Size};
use crate::native::header::{T0, T1, slot};

impl Masm<'_> {
    pub(in crate::native) fn predict_direction(&mut self, branch: GuestAddr, taken: bool) {
        self.cachegrind_direction(branch, taken);
        if self.mode.cycles {
            self.modelled_direction(branch, taken);
        }
    }

    pub(in crate::native) fn cachegrind_direction(&mut self, branch: GuestAddr, taken: bool) {
        if !self.mode.branches {
            return;
        }
        let (hot, row) = (&mut self.code.hot, TableLayout::counter_row(branch.0));
        let saturated = if taken { 3 } else { 0 };
        hot.load(Size::Dword, T1, slot!(history));
        hot.lea(Size::Dword, T0, Mem::at(T1, taken.into()).indexed(T1, 1));
        hot.alu_constant(Alu::And, Size::Dword, T0, 127);
        hot.store(Size::Dword, slot!(history), T0);
        hot.alu_constant(Alu::Cmp, Size::Byte, Mem::table(row).indexed(T1, 1), saturated);
        let request = Request {
            routine: self.routines.misses.counter[usize::from(taken)],
            kind: ProbeKind::WrongDirection,
            detail: (row - TableLayout::COUNTERS) as u16,
            size: 0,
        };
        self.call_routine(Some(Condition::NOT_EQUAL), request);
    }

    /// Most branches are steady, and cost only the test of their streak.
    fn modelled_direction(&mut self, branch: GuestAddr, taken: bool) {
        let hash = hash(branch);
        // The two outcomes differ in the bits that stay in the history longest.
        let step = hash & !1 | i32::from(taken);
        let tag = (hash >> 8) as u8 & Surprise::TAG | u8::from(taken);
        let [streak, other] =
            [taken, !taken].map(|way| Mem::table(TableLayout::streak(branch.0, way)));
        let request = Request {
            routine: self.routines.misses.outcome_memo,
            kind: if taken {
                ProbeKind::SurprisinglyTaken
            } else {
                ProbeKind::SurprisinglyNotTaken
            },
            detail: tag.into(),
            size: 0,
        };
        self.code.hot.alu_constant(Alu::Cmp, Size::Byte, streak, Surprise::STEADY.into());
        self.call_routine_with(Some(Condition::NOT_EQUAL), request, 0, |asm, predicted| {
            asm.alu_constant(Alu::Add, Size::Byte, streak, 1);
            asm.store_constant(Size::Byte, other, 0);
            asm.mov(T0, slot!(path));
            asm.lea(Size::Qword, T1, Mem::absolute(step).indexed(T0, 4));
            asm.save(slot!(path), T1);
            asm.lea(Size::Qword, T1, Mem::at(T0, hash));
            asm.multiply(Size::Qword, T1, slot!(hash_multiplier));
            asm.shift(Shift::Right, Size::Qword, T1, u64::BITS - TableLayout::OUTCOME_MEMO_BITS);
            let memo = Mem::table(TableLayout::OUTCOME_MEMO).indexed(T1, 1);
            asm.alu_constant(Alu::Cmp, Size::Byte, memo, tag.into());
            asm.jump_if(Condition::EQUAL, predicted);
        });
    }

    /// The target is in `T0`, and stays there.
    pub(in crate::native) fn predict_target(&mut self, branch: GuestAddr) {
        if self.mode.branches {
            let entry = TableLayout::target_entry(branch.0);
            self.code.hot.alu(Alu::Cmp, Size::Qword, T0, Mem::table(entry));
            let routine = self.routines.misses.target;
            self.call_routine(
                Some(Condition::NOT_EQUAL),
                Request {
                    routine,
                    kind: ProbeKind::WrongTarget,
                    detail: (entry - TableLayout::TARGETS) as u16,
                    size: 0,
                },
            );
        }
        if self.mode.cycles {
            let hot = &mut self.code.hot;
            hot.mov(T1, slot!(path));
            hot.save(slot!(old_path), T1);
            hot.lea(Size::Qword, T1, Mem::at(T0, 0).indexed(T1, 4));
            hot.save(slot!(path), T1);
            hot.mov(T1, slot!(old_path));
            hot.alu_constant(Alu::Add, Size::Qword, T1, hash(branch));
            hot.multiply(Size::Qword, T1, slot!(hash_multiplier));
            hot.shift(Shift::Right, Size::Qword, T1, u64::BITS - TableLayout::TARGET_MEMO_BITS);
            hot.alu(Alu::Cmp, Size::Dword, T0, Mem::table(TableLayout::TARGET_MEMO).indexed(T1, 4));
            let routine = self.routines.misses.target_memo;
            self.call_routine(
                Some(Condition::NOT_EQUAL),
                Request { routine, kind: ProbeKind::SurprisingTarget, detail: 0, size: 0 },
            );
        }
    }

    /// Logs a jump to `T0` for `--collect-jumps`.
    pub(in crate::native) fn log_jump(&mut self) {
        let routine = self.routines.misses.plain;
        self.call_routine(None, Request { routine, kind: ProbeKind::Jump, detail: 0, size: 0 });
    }
}

fn hash(branch: GuestAddr) -> i32 {
    (branch.0.wrapping_mul(HASH_MULTIPLIER) >> 33) as i32
}
