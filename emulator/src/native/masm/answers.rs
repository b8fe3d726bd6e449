//! Answers a call from the table of `meter/answers.rs`. All of this needs the flags, `T0` and `T1`.

use std::mem::offset_of;

use super::Masm;
use crate::meter::{Answer, AnswerTable, Word};
use crate::native::asm::{Alu, Asm, CodeAddr, Condition, Mem, Size};
use crate::native::header::{CLOCK, T0, T1, slot};
use crate::native::planner::NewFrame;
use crate::native::routines::PLAIN_RETURN;
use crate::registers::Gpr::{self, R8, R9, Rax, Rcx, Rdi, Rdx, Rsi, Rsp};
use crate::{GuestAddr, StandingAnswer};

const ARGUMENTS: [Gpr; StandingAnswer::MOST_ARGUMENTS] = [Rdi, Rsi, Rdx, Rcx, R8, R9];

/// A field of the structure at `T1`.
macro_rules! field {
    ($structure:ty, $field:ident) => {
        Mem::at(T1, offset_of!($structure, $field) as i32)
    };
}

impl Masm<'_> {
    /// Opens the frame and returns from it, or else has the engine enter the function.
    pub(in crate::native) fn answer_or_stop(&mut self, pc: GuestAddr, frame: NewFrame, count: u8) {
        let unanswered = self.stop_stub(pc, frame.reason());
        let hot = &mut self.code.hot;
        hot.mov(T1, slot!(answer_table));
        hot.mov(T0, CLOCK);
        hot.alu(Alu::Sub, Size::Qword, T0, field!(AnswerTable, last));
        hot.alu(Alu::Cmp, Size::Qword, T0, field!(AnswerTable, pause));
        hot.jump_if(Condition::BELOW, unanswered);
        find_answer(hot, frame, count.into(), unanswered);
        hot.save(slot!(answer), T1);
        hot.mov(T1, field!(Answer, inputs));
        for_each_word(hot, |asm| {
            asm.load(Size::Dword, T0, Mem::at(T0, 0));
            asm.alu(Alu::Cmp, Size::Dword, T0, field!(Word, value));
            asm.jump_if(Condition::NOT_EQUAL, unanswered);
        });

        // This too may leave the call to the engine, so nothing has been changed yet.
        self.open_frame(pc, frame);
        let hot = &mut self.code.hot;
        hot.mov(T1, slot!(answer));
        hot.mov(T1, field!(Answer, outputs));
        for_each_word(hot, |asm| {
            asm.load(Size::Dword, Rax, field!(Word, value));
            asm.store(Size::Dword, Mem::at(T0, 0), Rax);
        });
        hot.mov(T1, slot!(answer));
        hot.alu_constant(Alu::Sub, Size::Qword, field!(Answer, left), 1);
        hot.increment(Size::Qword, field!(Answer, given));
        hot.mov(Rax, field!(Answer, result));
        hot.mov(T0, field!(Answer, return_address));
        hot.mov(T1, slot!(answer_table));
        hot.save(field!(AnswerTable, last), CLOCK);
        self.ret(PLAIN_RETURN, Some(frame.function));
    }
}

/// Goes from the table in `T1` to the answer that is for this call.
fn find_answer(asm: &mut Asm, frame: NewFrame, arguments: usize, absent: CodeAddr) {
    let size = size_of::<Answer>() as i32;
    asm.lea(Size::Qword, T1, Mem::at(T1, offset_of!(AnswerTable, answers) as i32 - size));
    let next = asm.here();
    asm.alu_constant(Alu::Add, Size::Qword, T1, size);
    asm.mov(T0, T1);
    asm.alu(Alu::Sub, Size::Qword, T0, slot!(answer_table));
    asm.alu_constant(Alu::Cmp, Size::Qword, T0, size_of::<AnswerTable>() as i32);
    asm.jump_if(Condition::NOT_BELOW, absent);
    asm.alu_constant(Alu::Cmp, Size::Qword, field!(Answer, left), 0);
    asm.jump_if(Condition::EQUAL, next);
    asm.alu_constant(Alu::Cmp, Size::Dword, field!(Answer, function), frame.function.0 as i32);
    asm.jump_if(Condition::NOT_EQUAL, next);
    let expect = |asm: &mut Asm, register, value| {
        asm.alu(Alu::Cmp, Size::Qword, register, value);
        asm.jump_if(Condition::NOT_EQUAL, next);
    };
    expect(asm, Rsp, field!(Answer, stack_pointer));
    asm.mov(T0, Mem::at(Rsp, 0));
    expect(asm, T0, field!(Answer, return_address));
    for (index, mut register) in ARGUMENTS.into_iter().enumerate().take(arguments) {
        if register == T1 {
            asm.mov(T0, slot!(borrowed));
            register = T0;
        }
        expect(asm, register, field!(Answer, arguments).plus(index * 8));
    }
}

/// Goes through the list at `T1`. `body` finds each word there, and its address in `T0`.
fn for_each_word(asm: &mut Asm, body: impl FnOnce(&mut Asm)) {
    let first = asm.skip();
    let next = asm.here();
    body(asm);
    asm.alu_constant(Alu::Add, Size::Qword, T1, size_of::<Word>() as i32);
    asm.bind(first);
    asm.mov(T0, field!(Word, address));
    asm.alu_constant(Alu::Cmp, Size::Qword, T0, 0);
    asm.jump_if(Condition::NOT_EQUAL, next);
}
