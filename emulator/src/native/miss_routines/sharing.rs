//! The routines of a run with several cores. `emul_cachesim::CoreTables` explains their tables.

use emul_cachesim::{Event, TableLayout, Use};

use super::{Builder, DESCRIPTION, MissRoutines, slot_base};
use crate::meter::{Description, ProbeKind, Sharing};
use crate::native::asm::{Alu, CodeAddr, Condition, Mem, Shift, Size};
use crate::native::header::{T0, T1, slot};
use crate::native::masm::Spilled;
use crate::native::mode::Mode;
use crate::registers::Gpr::{Rax, Rcx, Rdx};

const GREATER: Condition = Condition(15);

#[derive(Default)]
pub(in crate::native) struct SharingRoutines {
    /// Takes the address less the owned line's base in `T0`, and that entry's index in `T1`.
    pub claim: CodeAddr,
    /// By use. Stands in for the data routine, and goes on to it unless the line is watched.
    pub data: [CodeAddr; 3],
    /// Likewise, but a watched line is a plain hit.
    pub upper_line: CodeAddr,
    /// Takes the address in `T0`. The tables have the old, the new and the expected value.
    pub exchange: CodeAddr,
}

impl Builder<'_> {
    pub(super) fn sharing(
        &mut self,
        mode: &Mode,
        layout: TableLayout,
        usual: &MissRoutines,
    ) -> SharingRoutines {
        let column = mode.totals.iter().find(|total| total.1 == Event::CyExec);
        let executed = slot!(totals).plus(column.map_or(0, |total| total.0) * 8);
        SharingRoutines {
            claim: self.routine(|builder| builder.claim(layout, executed)),
            data: Sharing::USES.map(|usage| self.watch(layout, usage, usual.data, executed)),
            upper_line: {
                let (start, spilled) = self.unless_watched(layout, usual.upper_line);
                self.finish(spilled);
                start
            },
            exchange: self.routine(|builder| builder.exchange(layout, executed)),
        }
    }

    fn log_with_time(&mut self, executed: Mem) {
        self.asm.mov(Rax, executed);
        self.log(Some(Rax));
    }

    fn claim(&mut self, layout: TableLayout, executed: Mem) {
        let entry = Mem::table(layout.owned_lines()).indexed(T1, 8);
        self.asm.alu(Alu::Add, Size::Qword, T0, entry);
        self.asm.mov(Rax, T0);
        self.asm.alu_constant(Alu::And, Size::Qword, Rax, -(layout.d1.line() as i32));
        self.asm.save(entry, Rax);
        self.log_with_time(executed);
    }

    /// Starts a routine that goes on to `usual`, or else has the offset in a watched line in `T0`.
    fn unless_watched(&mut self, layout: TableLayout, usual: CodeAddr) -> (CodeAddr, Spilled) {
        let mark = Mem::table(layout.watch_mark());
        self.asm.align(32);
        let start = self.asm.here();
        self.asm.alu(Alu::Xor, Size::Qword, T0, mark);
        self.asm.alu_constant(Alu::Cmp, Size::Qword, T0, layout.d1.line() as i32);
        let is_watched = self.asm.skip_if(Condition::BELOW);
        self.asm.alu(Alu::Xor, Size::Qword, T0, mark);
        self.asm.jump(usual);
        self.asm.bind(is_watched);
        (start, Spilled::NONE.extend(self.asm, Spilled::ALL))
    }

    fn watch(
        &mut self,
        layout: TableLayout,
        usage: Use,
        data: CodeAddr,
        executed: Mem,
    ) -> CodeAddr {
        let ((start, spilled), mark) =
            (self.unless_watched(layout, data), Mem::table(layout.watch_mark()));
        self.asm.mov(Rax, slot_base(0));
        self.asm.alu(Alu::Xor, Size::Qword, Rax, mark);
        self.asm.alu(Alu::Add, Size::Qword, T0, Rax);
        self.asm.alu_constant(Alu::Sub, Size::Qword, Mem::table(layout.watch_allowance()), 1);
        let stays_watched = self.asm.skip_if(GREATER);
        self.asm.save(slot_base(0), Rax);
        self.asm.bind(stays_watched);
        let sampled = Description::new(ProbeKind::Sharing, 0, Sharing::Watched(usage).detail());
        self.asm.alu_constant(Alu::And, Size::Dword, DESCRIPTION, 0xff << Description::SIZE_SHIFT);
        self.asm.alu_constant(Alu::Or, Size::Dword, DESCRIPTION, sampled.0 as i32);
        self.log_with_time(executed);
        self.finish(spilled);
        start
    }

    fn exchange(&mut self, layout: TableLayout, executed: Mem) {
        let [old, new, expected] = [Rax, Rcx, Rdx];
        for (index, register) in [old, new, expected].into_iter().enumerate() {
            self.asm.mov(register, Mem::table(layout.exchange_operands()).plus(index * 8));
        }
        self.asm.alu(Alu::Cmp, Size::Qword, old, expected);
        self.asm.move_if(Condition::NOT_EQUAL, Size::Qword, new, old);
        let flags = [Sharing::WAS_ZERO, Sharing::IS_ZERO, Sharing::HOPED_FOR_ZERO];
        // The values have at most 32 bits, so taking 1 away sets the top bit of zero alone.
        for (register, flag) in [old, new, expected].into_iter().zip(flags) {
            self.asm.alu_constant(Alu::Sub, Size::Qword, register, 1);
            self.asm.shift(Shift::Right, Size::Qword, register, 63);
            self.asm.shift(
                Shift::Left,
                Size::Dword,
                register,
                Description::DETAIL_SHIFT + flag.ilog2(),
            );
            self.asm.alu_memory(Alu::Or, Size::Dword, DESCRIPTION, register);
        }
        self.log_with_time(executed);
    }
}
