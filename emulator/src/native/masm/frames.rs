//! Calls and returns on the shadow stack, whose tables `emul_callgraph::layout` describes. Generated
//! code does the usual ones, and leaves the rest to the engine. All of this needs the flags and `T1`.
//!
//! The clock's limit is tested before a frame opens or closes, and the engine then makes that call
//! or return. A sample therefore finds the stack that has just run, and not the next one.

use emul_callgraph::FunctionId;
use emul_callgraph::layout::{EDGE, Frame, PAGE_CONTEXT, PAGE_FUNCTION, callee_salt};

use super::{Masm, Spilled};
use crate::GuestAddr;
use crate::native::asm::{Alu, Asm, CodeAddr, Condition, Mem, Shift, Size};
use crate::native::exits::{Exit, Reason};
use crate::native::header::{CLOCK, T0, T1, slot};
use crate::native::mode::Mode;
use crate::native::planner::{CallSite, NewFrame};
use crate::native::routines::{PLAIN_RETURN, emit_return};
use crate::registers::Gpr::{self, Rax, Rsp};

const FRAME: i32 = size_of::<Frame>() as i32;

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
        self.code.hot.jump(self.routines.unexpected_jump);
    }

    /// The same, if the stack pointer has left the top frame.
    pub(in crate::native) fn jump_by_engine_if_unwinding(&mut self) {
        compare_with_top_frame(&mut self.code.hot);
        self.code.hot.jump_if(Condition::ABOVE, self.routines.unexpected_jump);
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
        let (hot, cold) = (&mut self.code.hot, &mut self.code.cold);
        leave_at_limit(hot, unusual);
        compare_with_top_frame(hot);
        hot.jump_if(if by_jump { Condition::ABOVE } else { Condition::NOT_BELOW }, unusual);
        hot.alu(Alu::Cmp, Size::Qword, T1, slot!(frame_limit));
        hot.jump_if(Condition::NOT_BELOW, unusual);
        if by_jump {
            hot.mov(T0, Mem::at(T1, Frame::STACK_POINTER));
        }
        hot.save(Mem::at(T1, FRAME + Frame::STACK_POINTER), if by_jump { T0 } else { Rsp });

        let (already_open, edge, open) = (T0, T1, open_frames(T1, function));
        hot.mov(T1, slot!(open_frames));
        hot.constant(already_open, most_already_open.into());
        hot.alu(Alu::Cmp, Size::Dword, already_open, open);
        hot.move_if(Condition::NOT_BELOW, Size::Dword, already_open, open);
        hot.increment(Size::Dword, open);
        site_slot(hot, edge);
        hot.load(Size::Dword, edge, Mem::at(edge, 0));
        check_target(hot, function, cold.here());
        emit_edge_search(cold, function, hot.here());
        // There is no such edge yet.
        uncount_open(cold, function);
        cold.jump(unusual);

        hot.increment(Size::Qword, Mem::at(edge, EDGE.calls));
        apply_totals(hot, self.mode, Alu::Sub);
        push_frame(hot);
    }

    /// Returns to `T0` from the top frame, which is `function`'s.
    pub(super) fn close_frame(&mut self, function: FunctionId, popped: u32) {
        let unexpected = match popped {
            PLAIN_RETURN => self.routines.unexpected_return,
            _ => self.code.stub(Exit::Return { popped }),
        };
        let hot = &mut self.code.hot;
        leave_at_limit(hot, unexpected);
        compare_with_top_frame(hot);
        hot.jump_if(Condition::NOT_EQUAL, unexpected);
        uncount_open(hot, function);
        match popped {
            PLAIN_RETURN => _ = hot.jump(self.routines.tracked_return),
            _ => emit_return_routine(hot, self.mode, popped),
        }
    }
}

/// A function's number of open frames, given the table's address.
fn open_frames(table: Gpr, function: FunctionId) -> Mem {
    Mem::at(table, function.0 as i32 * 4)
}

/// Compares the stack pointer with the top frame's, and leaves that frame in `T1`.
fn compare_with_top_frame(asm: &mut Asm) {
    asm.mov(T1, slot!(top_frame));
    asm.alu(Alu::Cmp, Size::Qword, Rsp, Mem::at(T1, Frame::STACK_POINTER));
}

fn leave_at_limit(asm: &mut Asm, to: CodeAddr) {
    asm.alu(Alu::Cmp, Size::Qword, CLOCK, slot!(limit));
    asm.jump_if(Condition::NOT_BELOW, to);
}

/// Uses `T0`.
fn uncount_open(asm: &mut Asm, function: FunctionId) {
    asm.mov(T0, slot!(open_frames));
    asm.alu_constant(Alu::Sub, Size::Dword, open_frames(T0, function), 1);
}

/// A call subtracts the running totals from the edge in `T1`, and its return adds them. Uses `T0`.
fn apply_totals(asm: &mut Asm, mode: &Mode, operation: Alu) {
    let costs = Mem::at(T1, EDGE.costs);
    asm.mov(T0, CLOCK);
    asm.alu(Alu::Sub, Size::Qword, T0, slot!(clock_origin));
    asm.alu_memory(operation, Size::Qword, costs, T0);
    for &(column, _) in &mode.totals {
        asm.mov(T0, slot!(totals).plus(column * 8));
        asm.alu_memory(operation, Size::Qword, costs.plus(column * 8), T0);
    }
}

/// Pushes a frame, whose stack pointer is in place, for the edge in `T1`. Uses `T0`.
fn push_frame(asm: &mut Asm) {
    let (frame, edge) = (T0, T1);
    asm.mov(frame, slot!(top_frame));
    asm.alu_constant(Alu::Add, Size::Qword, frame, FRAME);
    asm.save(slot!(top_frame), frame);
    asm.alu(Alu::Sub, Size::Qword, edge, slot!(edges));
    asm.store(Size::Dword, Mem::at(frame, Frame::EDGE), edge);
    asm.alu(Alu::Add, Size::Qword, edge, slot!(edges));
    asm.load(Size::Dword, T1, Mem::at(edge, EDGE.callee));
    asm.store(Size::Dword, Mem::at(frame, Frame::CONTEXT), T1);
    emit_switch_page(asm, T1, T0);
}

/// The address where the calling site keeps the edge that it last took in this context.
fn site_slot(asm: &mut Asm, into: Gpr) {
    asm.load(Size::Dword, into, slot!(site_slot));
    asm.alu(Alu::Add, Size::Qword, into, slot!(page));
}

/// Turns an edge's offset in `T1` into its address, and leaves unless it leads to `function` with
/// the open frames in `T0`.
fn check_target(asm: &mut Asm, function: FunctionId, otherwise: CodeAddr) {
    asm.alu(Alu::Add, Size::Qword, T1, slot!(edges));
    asm.alu_constant(Alu::Cmp, Size::Dword, Mem::at(T1, EDGE.target), function.0 as i32);
    asm.jump_if(Condition::NOT_EQUAL, otherwise);
    asm.alu(Alu::Cmp, Size::Dword, T0, Mem::at(T1, EDGE.target + 4));
    asm.jump_if(Condition::NOT_EQUAL, otherwise);
}

/// Searches the hash table for the edge, and leaves it in `T1` and the site's slot. Runs on into the
/// next code if there is none.
fn emit_edge_search(asm: &mut Asm, function: FunctionId, found: CodeAddr) {
    let (source, edge) = (Rax, T1);
    let spilled = Spilled::NONE.extend(asm, Spilled::RAX);
    asm.mov(source, slot!(page));
    asm.load(Size::Dword, source, Mem::at(source, PAGE_CONTEXT));
    asm.shift(Shift::Left, Size::Qword, source, 32);
    asm.load(Size::Dword, edge, slot!(site));
    asm.alu(Alu::Or, Size::Qword, source, edge);
    asm.lea(Size::Qword, edge, Mem::at(source, callee_salt(function)));
    asm.multiply(Size::Qword, edge, slot!(hash_multiplier));
    asm.shift(Shift::Right, Size::Qword, edge, 32);
    asm.alu(Alu::And, Size::Dword, edge, slot!(bucket_mask));
    asm.shift(Shift::Left, Size::Qword, edge, 2);
    asm.alu(Alu::Add, Size::Qword, edge, slot!(buckets));
    asm.alu_constant(Alu::Sub, Size::Qword, edge, EDGE.next);

    // The bucket is read as if it were an edge's link to the next.
    let next = asm.here();
    asm.load(Size::Dword, edge, Mem::at(edge, EDGE.next));
    asm.alu_constant(Alu::Cmp, Size::Dword, edge, 0);
    let exhausted = asm.skip_if(Condition::EQUAL);
    check_target(asm, function, next);
    asm.alu(Alu::Cmp, Size::Qword, source, Mem::at(edge, EDGE.source));
    asm.jump_if(Condition::NOT_EQUAL, next);
    asm.mov(Rax, edge);
    asm.alu(Alu::Sub, Size::Qword, Rax, slot!(edges));
    site_slot(asm, T0);
    asm.store(Size::Dword, Mem::at(T0, 0), Rax);
    spilled.restore(asm);
    asm.jump(found);

    asm.bind(exhausted);
    spilled.restore(asm);
}

/// Closes the top frame, which is in `T1`, with any below it that have the same return address,
/// and returns. The top frame no longer counts as open.
pub(in crate::native) fn emit_return_routine(asm: &mut Asm, mode: &Mode, popped: u32) {
    let load_edge = |asm: &mut Asm, into: Gpr, frame: i32| {
        asm.load(Size::Dword, into, Mem::at(T1, frame + Frame::EDGE));
        asm.alu_constant(Alu::And, Size::Dword, into, !Frame::MARK as i32);
        asm.alu(Alu::Add, Size::Qword, into, slot!(edges));
    };
    let close = asm.here();
    asm.alu_constant(Alu::Sub, Size::Qword, T1, FRAME);
    asm.save(slot!(top_frame), T1);
    load_edge(asm, T1, FRAME);
    apply_totals(asm, mode, Alu::Add);
    compare_with_top_frame(asm);
    let was_tail_called = asm.skip_if(Condition::EQUAL);
    asm.load(Size::Dword, T1, Mem::at(T1, Frame::CONTEXT));
    emit_switch_page(asm, T1, T0);
    // The block has read this already, so it cannot fault.
    asm.mov(T0, Mem::at(Rsp, 0));
    emit_return(asm, popped);

    asm.bind(was_tail_called);
    load_edge(asm, T0, 0);
    asm.load(Size::Dword, T0, Mem::at(T0, EDGE.target));
    asm.shift(Shift::Left, Size::Qword, T0, 2);
    asm.alu(Alu::Add, Size::Qword, T0, slot!(open_frames));
    asm.alu_constant(Alu::Sub, Size::Dword, Mem::at(T0, 0), 1);
    asm.jump(close);
}

/// Makes a context's page the current one.
fn emit_switch_page(asm: &mut Asm, context: Gpr, spare: Gpr) {
    asm.mov(spare, slot!(page_starts));
    asm.load(Size::Dword, spare, Mem::at(spare, 0).indexed(context, 4));
    asm.alu(Alu::Add, Size::Qword, spare, slot!(pages));
    asm.save(slot!(page), spare);
}
