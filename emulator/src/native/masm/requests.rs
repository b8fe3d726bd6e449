//! How generated code asks a routine to update a table or to log a record.
//!
//! The routine is called, so that the host predicts the way back. It runs on the routines' own stack,
//! which holds its arguments and the guest's stack pointer.

use super::Masm;
use super::paths::shift_clock;
use crate::meter::{Description, ProbeKind};
use crate::native::asm::{Asm, CodeAddr, Condition, Mem, Size};
use crate::native::buffer::CodeBuffer;
use crate::native::exits::Exit;
use crate::native::header::{RoutineStack, slot};
use crate::registers::Gpr::Rsp;

const WORD: u8 = 8;
/// In a routine: the two `u32` of its probe, and then a `u64`.
pub(in crate::native) const DESCRIPTION: Mem = Mem::at(Rsp, WORD as i32);
pub(in crate::native) const INSTRUCTION: Mem = DESCRIPTION.plus(WORD as usize);
pub(super) const GUEST_STACK_POINTER: Mem = INSTRUCTION.plus(WORD as usize);

/// What a routine is to be told.
#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub routine: CodeAddr,
    pub description: Description,
}

impl Request {
    pub(super) fn new(routine: CodeAddr, kind: ProbeKind, detail: u16, size: u8) -> Self {
        Self { routine, description: Description::new(kind, size, detail) }
    }
}

/// Where routines go if they have filled the log.
#[derive(Clone, Copy)]
pub(in crate::native) struct RoutineEnd(CodeAddr);

impl RoutineEnd {
    pub(in crate::native) fn new(code: &mut CodeBuffer) -> Self {
        let resume = code.cold.here();
        Self::ret(&mut code.cold);
        Self(code.stub(Exit::LogFull { resume }))
    }

    pub(in crate::native) fn ret(asm: &mut Asm) {
        asm.ret_popping(2 * WORD);
    }

    /// The flags are those of comparing the log's cursor with its end.
    pub(in crate::native) fn ret_after_logging(self, asm: &mut Asm) {
        asm.jump_if(Condition::NOT_BELOW, self.0);
        Self::ret(asm);
    }
}

impl Masm<'_> {
    /// Calls a routine, always or on a condition.
    pub(super) fn call_routine(&mut self, condition: Option<Condition>, request: Request) {
        self.call_routine_with(condition, request, |_| {});
    }

    /// `prologue` comes first.
    pub(super) fn call_routine_with(
        &mut self,
        condition: Option<Condition>,
        Request { mut routine, description }: Request,
        prologue: impl FnOnce(&mut Asm),
    ) {
        let (hot, cold) = (&mut self.code.hot, &mut self.code.cold);
        let resume = condition.map(|condition| {
            hot.jump_if(condition, cold.here());
            hot.here()
        });
        let asm = if resume.is_some() { cold } else { hot };
        prologue(asm);
        // Routines know the clock at the end of the block.
        let behind = i32::from(self.state.path.arrears.ticks);
        shift_clock(asm, behind);
        let inlined = self.state.path.inlined.list;
        if let Some(list) = inlined {
            asm.store_constant(Size::Dword, slot!(inlined_frames), list.0 as i32);
            routine = self.routines.misses.staging(routine);
        }
        let top = slot!(routine_stack).plus(size_of::<RoutineStack>() - usize::from(WORD));
        asm.save(top, Rsp);
        asm.lea(Size::Qword, Rsp, top);
        asm.push_constant(self.at.instruction().0);
        asm.push_constant(description.0);
        asm.call_to(routine);
        asm.pop(Rsp);
        shift_clock(asm, -behind);
        if inlined.is_some() {
            asm.store_constant(Size::Qword, slot!(staged), 0);
        }
        if let Some(resume) = resume {
            asm.jump(resume);
        }
    }
}
