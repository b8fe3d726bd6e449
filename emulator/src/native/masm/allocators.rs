//! Logs the calls of allocators, as `meter/allocations.rs` describes.

use super::{Masm, Request};
use crate::HeapFunction;
use crate::meter::{Operand, ProbeKind};
use crate::native::asm::{Alu, Condition, Size};
use crate::native::header::{T0, slot};
use crate::registers::Gpr::{self, Rax, Rcx, Rdi, Rdx, Rsi, Rsp};

/// None of them is ever borrowed.
const ARGUMENTS: [Gpr; 4] = [Rdi, Rsi, Rdx, Rcx];

impl Masm<'_> {
    /// Goes before a function's first instruction.
    pub(in crate::native) fn log_allocator_entry(&mut self, function: HeapFunction) {
        self.free_flags(self.at.live);
        self.borrow_all();
        self.code.hot.alu_constant(Alu::Cmp, Size::Qword, slot!(allocator_slot), 0);
        let is_nested = self.code.hot.skip_if(Condition::NOT_EQUAL);
        if function.returns_block() {
            self.code.hot.save(slot!(allocator_slot), Rsp);
        }
        for (operand, argument) in Operand::of(function) {
            self.code.hot.mov(T0, ARGUMENTS[usize::from(argument)]);
            self.call_routine(None, self.allocator_request(operand));
        }
        self.code.hot.bind(is_nested);
    }

    /// Goes before every `ret`.
    pub(in crate::native) fn log_allocator_return(&mut self) {
        self.free_flags(self.at.live);
        self.borrow_all();
        self.code.hot.alu(Alu::Cmp, Size::Qword, Rsp, slot!(allocator_slot));
        let request = self.allocator_request(Operand::Result);
        self.call_routine_with(Some(Condition::EQUAL), request, |asm| {
            asm.store_constant(Size::Qword, slot!(allocator_slot), 0);
            asm.mov(T0, Rax);
        });
    }

    fn allocator_request(&self, operand: Operand) -> Request {
        let routine = self.routines.misses.plain;
        Request::new(routine, ProbeKind::Allocator, operand as u16, 0)
    }
}
