//! Returns, indirect jumps and indirect calls. Each carries its target in `T0`, and goes through a
//! direct-mapped table without checking: the translation that it lands in does.

use emul_callgraph::FunctionId;

use super::Masm;
use crate::native::asm::{Alu, Condition, Mem, Size};
use crate::native::exits::Reason;
use crate::native::header::{T0, T1, slot};
use crate::native::map::{self, Lookup};
use crate::native::routines;
use crate::{CopyMark, GuestAddr};

impl Masm<'_> {
    /// Gives the table's entry for the target in `T0`, based on `T1`. Needs the flags.
    pub(in crate::native) fn find_entry(
        &mut self,
        lookup: Lookup,
        owner: Option<FunctionId>,
    ) -> Mem {
        let tag = map::tag(lookup.entry_kind(), owner);
        self.code.hot.multiply_constant(T1, T0, Lookup::multiplier(tag));
        routines::jump_entry(&mut self.code.hot, lookup);
        Mem::at(T1, 0)
    }

    /// The table may have led here from another address, or in another function's frame.
    pub(in crate::native) fn verify_target(
        &mut self,
        pc: GuestAddr,
        lookup: Lookup,
        owner: Option<FunctionId>,
    ) {
        let elsewhere = self.routines.lookup[lookup as usize];
        self.compare_target(pc);
        self.code.hot.jump_if(Condition::NOT_EQUAL, elsewhere);
        if let Some(owner) = owner {
            self.leave_unless_in(owner, elsewhere);
        }
    }

    /// Compares `T0` with `pc`. Needs the flags and `T1`.
    pub(in crate::native) fn compare_target(&mut self, pc: GuestAddr) {
        let asm = &mut self.code.hot;
        match i32::try_from(pc.0) {
            Ok(pc) => asm.alu_constant(Alu::Cmp, Size::Qword, T0, pc),
            Err(_) => {
                asm.constant(T1, pc.0);
                asm.alu(Alu::Cmp, Size::Qword, T0, T1);
            }
        }
    }

    /// Tells an indirect jump's target which inlined copy the jump was in.
    pub(in crate::native) fn note_jump_from(&mut self, mark: CopyMark) {
        if mark != CopyMark::NONE {
            self.code.hot.store_constant(Size::Dword, slot!(jump_mark), mark.0 as i32);
        }
    }

    /// Has the engine follow an indirect jump to `pc` that crosses the edge of a copy. Needs the flags.
    pub(in crate::native) fn stop_unless_jumped_from(&mut self, mark: CopyMark, pc: GuestAddr) {
        let (crossed, hot) = (self.stop_stub(pc, Reason::Jumped), &mut self.code.hot);
        hot.alu_constant(Alu::Cmp, Size::Dword, slot!(jump_mark), mark.0 as i32);
        hot.jump_if(Condition::NOT_EQUAL, crossed);
        if mark != CopyMark::NONE {
            hot.store_constant(Size::Dword, slot!(jump_mark), 0);
        }
    }

    /// Returns to `T0`, and takes `popped` bytes off the stack. Needs the flags and `T1`.
    pub(in crate::native) fn ret(&mut self, popped: u32, owner: Option<FunctionId>) {
        self.stop_timing();
        match owner {
            Some(_) => self.close_frame(popped),
            None => routines::emit_return(&mut self.code.hot, popped),
        }
    }
}
