//! Returns, indirect jumps and indirect calls. Each carries its target in `T0`, and goes through a
//! direct-mapped table without checking: the translation that it lands in does.

use emul_callgraph::FunctionId;

use super::Masm;
use crate::GuestAddr;
use crate::native::asm::{Alu, Condition, Mem, Size};
use crate::native::header::{T0, T1};
use crate::native::map::{self, Lookup};
use crate::native::routines;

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
        let (asm, elsewhere) = (&mut self.code.hot, self.routines.lookup[lookup as usize]);
        match i32::try_from(pc.0) {
            Ok(pc) => asm.alu_constant(Alu::Cmp, Size::Qword, T0, pc),
            Err(_) => {
                asm.constant(T1, pc.0);
                asm.alu(Alu::Cmp, Size::Qword, T0, T1);
            }
        }
        asm.jump_if(Condition::NOT_EQUAL, elsewhere);
        if let Some(owner) = owner {
            self.leave_unless_in(owner, elsewhere);
        }
    }

    /// Returns to `T0`, and takes `popped` bytes off the stack. Needs the flags and `T1`.
    pub(in crate::native) fn ret(&mut self, popped: u32, owner: Option<FunctionId>) {
        match owner {
            Some(owner) => self.close_frame(owner, popped),
            None => routines::emit_return(&mut self.code.hot, popped),
        }
    }
}
