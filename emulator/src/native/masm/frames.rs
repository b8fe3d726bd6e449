//! Calls and returns on the shadow stack, whose tables `emul_callgraph::layout` describes. Generated
//! code does the usual ones, and leaves the rest to the engine. All of this needs the flags and `T1`.
//!
//! Both are shared routines. A large program's own code does not fit the host's caches, and theirs
//! stays decoded there.
//!
//! The clock's limit is tested before a frame opens or closes, and the engine then makes that call
//! or return. A sample therefore finds the stack that has just run, and not the next one.

use emul_callgraph::FunctionId;
use emul_callgraph::layout::{EDGE, Frame, PAGE_CONTEXT, PAGE_FUNCTION, SALT_MULTIPLIER};

use super::Masm;
use super::inlining::emit_opening;
use crate::GuestAddr;
use crate::native::asm::{Alu, Asm, CodeAddr, Condition, Mem, Shift, Size};
use crate::native::buffer::CodeBuffer;
use crate::native::exits::{Exit, Reason};
use crate::native::header::{CLOCK, RoutineStack, T0, T1, slot};
use crate::native::mode::Mode;
use crate::native::planner::{CallSite, NewFrame};
use crate::native::routines::{PLAIN_RETURN, emit_return};
use crate::registers::Gpr::{self, Rax, Rbx, Rcx, Rdx, Rsp};

pub(super) const FRAME: i32 = size_of::<Frame>() as i32;

pub(in crate::native) struct FrameRoutines {
    /// By whether a jump opens the frame.
    open: [CodeAddr; 2],
    pub(super) open_inlined: CodeAddr,
    /// For a plain `ret`.
    close: CodeAddr,
    unexpected_jump: CodeAddr,
}

impl FrameRoutines {
    pub(in crate::native) fn emit(code: &mut CodeBuffer, mode: &Mode) -> Self {
        Self {
            open: [false, true].map(|by_jump| emit_open_routine(&mut code.cold, mode, by_jump)),
            open_inlined: emit_opening(&mut code.cold, mode),
            close: emit_close_routine(code, mode, PLAIN_RETURN),
            unexpected_jump: code.stub(Exit::Jump),
        }
    }
}

impl Masm<'_> {
    /// Tells the engine, in case it takes over, that the current instruction makes the transfer.
    pub(in crate::native) fn note_site(&mut self) {
        if self.mode.calls {
            self.code.hot.store_constant(Size::Dword, slot!(site), self.at.instruction().0 as i32);
        }
    }

    /// The same for a transfer that may open a frame.
    pub(in crate::native) fn note_calling_site(&mut self, site: CallSite) {
        self.note_site();
        if let Some(offset) = site.last_edge {
            self.code.hot.store_constant(Size::Dword, slot!(site_slot), offset as i32);
        }
    }

    /// Jumps to `elsewhere` unless `function` has the top frame.
    pub(super) fn leave_unless_in(&mut self, function: FunctionId, elsewhere: CodeAddr) {
        let hot = &mut self.code.hot;
        hot.mov(T1, slot!(page));
        hot.alu_constant(Alu::Cmp, Size::Dword, Mem::at(T1, PAGE_FUNCTION), function.0 as i32);
        hot.jump_if(Condition::NOT_EQUAL, elsewhere);
    }

    /// Has the engine follow an indirect jump to `T0`.
    pub(in crate::native) fn jump_by_engine(&mut self) {
        self.code.hot.jump(self.routines.frames.unexpected_jump);
    }

    /// The same, if the stack pointer has left the top frame.
    pub(in crate::native) fn jump_by_engine_if_unwinding(&mut self) {
        compare_with_top_frame(&mut self.code.hot);
        self.code.hot.jump_if(Condition::ABOVE, self.routines.frames.unexpected_jump);
    }

    /// `load` emits an instruction that loads the stack pointer, after which the flags `live` are
    /// live. Unless it only frees part of the top frame, the engine is told.
    pub(in crate::native) fn watch_stack_switch(&mut self, live: u8, load: impl FnOnce(&mut Self)) {
        self.code.hot.save(slot!(old_stack_pointer), Rsp);
        load(self);
        self.free_flags(live);
        self.borrow_all();
        let hot = &mut self.code.hot;
        hot.alu(Alu::Cmp, Size::Qword, Rsp, slot!(old_stack_pointer));
        let below = hot.skip_if(Condition::BELOW);
        compare_with_top_frame(hot);
        let above = hot.skip_if(Condition::ABOVE);
        let resume = hot.here();
        let stub = self.code.stub(Exit::StackSwitch { resume });
        self.code.hot.point(below, stub);
        self.code.hot.point(above, stub);
    }

    /// A jump into a function that has no frame rejoins nothing, and need not leave generated code.
    pub(in crate::native) fn stop_if_open(&mut self, pc: GuestAddr, function: FunctionId) {
        let (rejoins, hot) = (self.stop_stub(pc, Reason::Jumped), &mut self.code.hot);
        hot.mov(T1, slot!(open_frames));
        hot.alu_constant(Alu::Cmp, Size::Dword, open_frames(T1, function), 0);
        hot.jump_if(Condition::NOT_EQUAL, rejoins);
    }

    /// Finds the edge for the site in the header and opens a frame on it. Anything unusual is left
    /// to the engine: a new edge, a full shadow stack, frames that were abandoned.
    pub(in crate::native) fn open_frame(&mut self, pc: GuestAddr, frame: NewFrame) {
        let NewFrame { function, most_already_open, by_jump } = frame;
        let unusual = self.stop_stub(pc, frame.reason());
        let routine = self.routines.frames.open[usize::from(by_jump)];
        self.code.hot.constant(T0, u64::from(most_already_open) << 32 | u64::from(function.0));
        self.on_routine_stack(|hot| hot.call_to(routine));
        self.code.hot.jump_if(Condition::NOT_EQUAL, unusual);
    }

    /// The guest's stack pointer is in `T1` meanwhile.
    pub(super) fn on_routine_stack(&mut self, body: impl FnOnce(&mut Asm)) {
        let hot = &mut self.code.hot;
        hot.mov(T1, Rsp);
        hot.lea(Size::Qword, Rsp, slot!(routine_stack).plus(size_of::<RoutineStack>()));
        body(hot);
        hot.mov(Rsp, T1);
    }

    /// Returns to `T0` from the top frame.
    pub(super) fn close_frame(&mut self, popped: u32) {
        let routine = match popped {
            PLAIN_RETURN => self.routines.frames.close,
            _ => emit_close_routine(self.code, self.mode, popped),
        };
        self.code.hot.jump(routine);
    }
}

/// A function's number of open frames, given the table's address.
pub(super) fn open_frames(table: Gpr, function: FunctionId) -> Mem {
    Mem::at(table, function.0 as i32 * 4)
}

/// Compares the stack pointer with the top frame's, and leaves that frame in `T1`.
fn compare_with_top_frame(asm: &mut Asm) {
    asm.mov(T1, slot!(top_frame));
    asm.alu(Alu::Cmp, Size::Qword, Rsp, Mem::at(T1, Frame::STACK_POINTER));
}

/// A call subtracts the running totals from its edge, and its return adds them.
pub(super) fn apply_totals(asm: &mut Asm, mode: &Mode, operation: Alu, edge: Gpr) {
    let costs = Mem::at(edge, EDGE.costs);
    asm.mov(T0, CLOCK);
    asm.alu(Alu::Sub, Size::Qword, T0, slot!(clock_origin));
    asm.alu_memory(operation, Size::Qword, costs, T0);
    for &(column, _) in &mode.totals {
        asm.mov(T0, slot!(totals).plus(column * 8));
        asm.alu_memory(operation, Size::Qword, costs.plus(column * 8), T0);
    }
}

/// It is called on the routines' own stack, with the guest's stack pointer in `T1`, which it keeps.
/// `T0` has the function, and above that the most open frames that its edges tell apart. It sets the
/// zero flag if it has opened the frame, and otherwise changes nothing.
fn emit_open_routine(asm: &mut Asm, mode: &Mode, by_jump: bool) -> CodeAddr {
    let (target, edge, frame, function) = (T0, Rax, Rcx, Rdx);
    let saved = [edge, frame, function];
    let leave = |asm: &mut Asm| {
        saved.into_iter().rev().for_each(|register| asm.pop(register));
        asm.ret();
    };
    let unusual = asm.here();
    asm.alu_constant(Alu::Or, Size::Dword, edge, 1);
    leave(asm);

    asm.align(64);
    let start = asm.here();
    saved.into_iter().for_each(|register| asm.push(register));
    asm.alu(Alu::Cmp, Size::Qword, CLOCK, slot!(limit));
    asm.jump_if(Condition::NOT_BELOW, unusual);
    asm.mov(frame, slot!(top_frame));
    asm.alu(Alu::Cmp, Size::Qword, T1, Mem::at(frame, Frame::STACK_POINTER));
    asm.jump_if(if by_jump { Condition::ABOVE } else { Condition::NOT_BELOW }, unusual);
    asm.alu(Alu::Cmp, Size::Qword, frame, slot!(frame_limit));
    asm.jump_if(Condition::NOT_BELOW, unusual);

    let open = |table| Mem::at(table, 0).indexed(function, 4);
    asm.load(Size::Dword, function, target);
    asm.mov(Rax, slot!(open_frames));
    asm.load(Size::Dword, Rax, open(Rax));
    asm.shift(Shift::Left, Size::Qword, Rax, 32);
    asm.alu(Alu::Or, Size::Qword, Rax, function);
    asm.alu(Alu::Cmp, Size::Qword, Rax, target);
    asm.move_if(Condition::BELOW, Size::Qword, target, Rax);
    site_slot(asm, edge);
    asm.load(Size::Dword, edge, Mem::at(edge, 0));
    asm.store(Size::Dword, Mem::at(frame, FRAME + Frame::EDGE), edge);
    asm.alu(Alu::Add, Size::Qword, edge, slot!(edges));
    asm.alu(Alu::Cmp, Size::Qword, target, Mem::at(edge, EDGE.target));
    let is_another = asm.skip_if(Condition::NOT_EQUAL);

    let found = asm.here();
    asm.mov(T0, slot!(open_frames));
    asm.increment(Size::Dword, open(T0));
    if by_jump {
        asm.mov(T0, Mem::at(frame, Frame::STACK_POINTER));
    }
    asm.alu_constant(Alu::Add, Size::Qword, frame, FRAME);
    asm.save(slot!(top_frame), frame);
    asm.save(Mem::at(frame, Frame::STACK_POINTER), if by_jump { T0 } else { T1 });
    asm.load(Size::Dword, Rdx, Mem::at(edge, EDGE.callee));
    asm.store(Size::Dword, Mem::at(frame, Frame::CONTEXT), Rdx);
    emit_switch_page(asm, Rdx, T0);
    asm.increment(Size::Qword, Mem::at(edge, EDGE.calls));
    apply_totals(asm, mode, Alu::Sub, edge);
    asm.alu(Alu::Xor, Size::Dword, edge, edge);
    leave(asm);

    asm.bind(is_another);
    emit_edge_search(asm, found);
    asm.jump(unusual);
    start
}

/// The address where the calling site keeps the edge that it last took in this context.
fn site_slot(asm: &mut Asm, into: Gpr) {
    asm.load(Size::Dword, into, slot!(site_slot));
    asm.alu(Alu::Add, Size::Qword, into, slot!(page));
}

/// Searches the hash table for an edge, in the registers of [`emit_open_routine`], and puts it in the
/// site's slot and the new frame. Runs on into the next code if there is none.
fn emit_edge_search(asm: &mut Asm, found: CodeAddr) {
    let (target, edge, frame, function, source) = (T0, Rax, Rcx, Rdx, Rbx);
    asm.push(source);
    asm.mov(source, slot!(page));
    asm.load(Size::Dword, source, Mem::at(source, PAGE_CONTEXT));
    asm.shift(Shift::Left, Size::Qword, source, 32);
    asm.load(Size::Dword, edge, slot!(site));
    asm.alu(Alu::Or, Size::Qword, source, edge);
    asm.multiply_constant(edge, function, SALT_MULTIPLIER);
    asm.alu(Alu::Add, Size::Qword, edge, source);
    asm.multiply(Size::Qword, edge, slot!(hash_multiplier));
    asm.shift(Shift::Right, Size::Qword, edge, 32);
    asm.alu(Alu::And, Size::Dword, edge, slot!(bucket_mask));
    asm.shift(Shift::Left, Size::Qword, edge, 2);
    asm.alu(Alu::Add, Size::Qword, edge, slot!(buckets));
    asm.alu_constant(Alu::Sub, Size::Qword, edge, EDGE.next);

    // The bucket is read as if it were an edge's link to the next.
    let next = asm.here();
    asm.load(Size::Dword, edge, Mem::at(edge, EDGE.next));
    asm.store(Size::Dword, Mem::at(frame, FRAME + Frame::EDGE), edge);
    asm.alu_constant(Alu::Cmp, Size::Dword, edge, 0);
    let exhausted = asm.skip_if(Condition::EQUAL);
    asm.alu(Alu::Add, Size::Qword, edge, slot!(edges));
    for (wanted, field) in [(target, EDGE.target), (source, EDGE.source)] {
        asm.alu(Alu::Cmp, Size::Qword, wanted, Mem::at(edge, field));
        asm.jump_if(Condition::NOT_EQUAL, next);
    }
    asm.load(Size::Dword, Rbx, Mem::at(frame, FRAME + Frame::EDGE));
    site_slot(asm, T0);
    asm.store(Size::Dword, Mem::at(T0, 0), Rbx);
    asm.pop(source);
    asm.jump(found);

    asm.bind(exhausted);
    asm.pop(source);
}

/// Closes the top frame, with any below it that have the same return address, and returns to `T0`.
/// The engine does that instead if the return is not the frame's.
fn emit_close_routine(code: &mut CodeBuffer, mode: &Mode, popped: u32) -> CodeAddr {
    let (unexpected, asm) = (code.stub(Exit::Return { popped }), &mut code.cold);
    asm.align(64);
    let start = asm.here();
    asm.alu(Alu::Cmp, Size::Qword, CLOCK, slot!(limit));
    asm.jump_if(Condition::NOT_BELOW, unexpected);
    compare_with_top_frame(asm);
    asm.jump_if(Condition::NOT_EQUAL, unexpected);

    let (close, edge) = (asm.here(), T1);
    asm.lea(Size::Qword, T0, Mem::at(T1, -FRAME));
    asm.save(slot!(top_frame), T0);
    asm.load(Size::Dword, edge, Mem::at(T1, Frame::EDGE));
    asm.alu_constant(Alu::And, Size::Dword, edge, !Frame::MARK as i32);
    asm.alu(Alu::Add, Size::Qword, edge, slot!(edges));
    apply_totals(asm, mode, Alu::Add, edge);
    asm.load(Size::Dword, T0, Mem::at(edge, EDGE.target));
    asm.mov(T1, slot!(open_frames));
    asm.alu_constant(Alu::Sub, Size::Dword, Mem::at(T1, 0).indexed(T0, 4), 1);
    compare_with_top_frame(asm);
    asm.jump_if(Condition::EQUAL, close);

    asm.load(Size::Dword, T1, Mem::at(T1, Frame::CONTEXT));
    emit_switch_page(asm, T1, T0);
    // The block has read this already, so it cannot fault.
    asm.mov(T0, Mem::at(Rsp, 0));
    emit_return(asm, popped);
    start
}

/// Makes a context's page the current one.
pub(super) fn emit_switch_page(asm: &mut Asm, context: Gpr, spare: Gpr) {
    asm.mov(spare, slot!(page_starts));
    asm.load(Size::Dword, spare, Mem::at(spare, 0).indexed(context, 4));
    asm.alu(Alu::Add, Size::Qword, spare, slot!(pages));
    asm.save(slot!(page), spare);
}
