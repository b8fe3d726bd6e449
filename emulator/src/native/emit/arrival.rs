//! The code with which each way of arriving starts.

use emul_callgraph::FunctionId;
use emul_callgraph::layout::{EDGE, Frame, PAGE_CONTEXT, PAGE_FUNCTION, callee_salt};

use super::Emitter;
use super::state::State;
use crate::native::asm::{Alu, Asm, CodeAddr, Condition, Mem, Shift, Size};
use crate::native::exits::Reason;
use crate::native::header::{CLOCK, T0, T1, slot};
use crate::native::map::{Arrival, Lookup};
use crate::native::routines::{emit_switch_page, spill, unspill};
use crate::registers::Gpr::{self, Rax, Rsp};
use crate::{GuestAddr, JumpKind};

impl Emitter<'_, '_> {
    /// Says whether the guest's code is to follow; if not, the engine has taken over.
    pub(super) fn arrive(&mut self, pc: GuestAddr, arrival: Arrival, live: u8) -> bool {
        self.cache.register(self.key(pc, arrival));
        self.state = match arrival {
            Arrival::Return | Arrival::Jump | Arrival::IndirectCall => State::AT_INDIRECT,
            _ => State::BETWEEN_BLOCKS,
        };
        match arrival {
            Arrival::Plain | Arrival::CallInstruction => return true,
            Arrival::Loop | Arrival::TailCall => {}
            Arrival::Call => self.cache.hot.save(Mem::at(Rsp, 0), T0),
            Arrival::Return => {
                self.cache.hot.mov(Rsp, T1);
                self.verify_target(pc, Lookup::Return);
            }
            Arrival::Jump => self.verify_target(pc, Lookup::Jump),
            Arrival::IndirectCall => {
                self.verify_target(pc, Lookup::Call);
                self.cache.hot.mov(T0, slot!(return_address));
                self.cache.hot.save(Mem::at(Rsp, 0), T0);
            }
        }
        self.free_flags_recoverably(live);
        if self.cache.mode.calls && !self.track_arrival(pc, arrival) {
            return false;
        }
        let slice_over = self.stop_stub(pc, Reason::SliceOver);
        self.cache.hot.alu(Alu::Cmp, Size::Qword, CLOCK, slot!(limit));
        self.cache.hot.jump_if(Condition::NOT_BELOW, slice_over);
        true
    }

    /// Lets plain jumps enter here too, unless the flags would have to be put back for them.
    pub(super) fn offer_plain_entry(&mut self, pc: GuestAddr) {
        let key = self.key(pc, Arrival::Plain);
        if self.live_before(0) == 0 {
            self.state = State::BETWEEN_BLOCKS;
            self.cache.register(key);
        }
    }

    /// The direct-mapped table may have led here from another address, or another function.
    fn verify_target(&mut self, pc: GuestAddr, lookup: Lookup) {
        let (asm, elsewhere) = (&mut self.cache.hot, self.cache.routines.lookup[lookup as usize]);
        match i32::try_from(pc.0) {
            Ok(pc) => asm.alu_constant(Alu::Cmp, Size::Qword, T0, pc),
            Err(_) => {
                asm.constant(T1, pc.0);
                asm.alu(Alu::Cmp, Size::Qword, T0, T1);
            }
        }
        asm.jump_if(Condition::NOT_EQUAL, elsewhere);
        if let Some(owner) = self.owner {
            asm.mov(T1, slot!(page));
            asm.alu_constant(Alu::Cmp, Size::Dword, Mem::at(T1, PAGE_FUNCTION), owner.0 as i32);
            asm.jump_if(Condition::NOT_EQUAL, elsewhere);
        }
    }

    fn track_arrival(&mut self, pc: GuestAddr, arrival: Arrival) -> bool {
        let (function, reason) = match (arrival, self.owner) {
            (Arrival::Loop, _) => return true,
            (_, None) => (self.context.tool.function_at(pc), Reason::Called),
            (Arrival::TailCall, Some(function)) => (function, Reason::Jumped),
            (_, Some(owner)) => match self.context.tool.classify_jump(owner, pc) {
                JumpKind::Within => return true,
                JumpKind::Rejoins(function) => {
                    self.stop_if_open(pc, function);
                    return true;
                }
                JumpKind::Enters(function) if arrival == Arrival::Jump => {
                    (function, Reason::Jumped)
                }
                _ => return self.stop(pc, Reason::Jumped).is_some(),
            },
        };
        self.owner = Some(function);
        let traits = self.context.meter.calls_mut().traits(function, self.context.tool);
        if traits.hooked {
            return self.stop(pc, reason).is_some();
        }
        self.open_frame(pc, function, traits.recursion_levels.max(1).into(), reason);
        true
    }

    /// A jump into a function that has no frame rejoins nothing, and need not leave generated code.
    /// Needs the flags and `T1`.
    pub(super) fn stop_if_open(&mut self, pc: GuestAddr, function: FunctionId) {
        // This gives the function its count of open frames.
        self.context.meter.calls_mut().traits(function, self.context.tool);
        let (rejoins, hot) = (self.stop_stub(pc, Reason::Jumped), &mut self.cache.hot);
        hot.mov(T1, slot!(open_frames));
        hot.alu_constant(Alu::Cmp, Size::Dword, Mem::at(T1, function.0 as i32 * 4), 0);
        hot.jump_if(Condition::NOT_EQUAL, rejoins);
    }

    /// Finds the edge for the site in the header and opens a frame on it. Anything unusual is left
    /// to the engine: a new edge, a full shadow stack, frames that were abandoned.
    fn open_frame(&mut self, pc: GuestAddr, function: FunctionId, levels: u32, reason: Reason) {
        let by_jump = matches!(reason, Reason::Jumped);
        let unusual = self.stop_stub(pc, reason);
        let (hot, cold) = (&mut self.cache.hot, &mut self.cache.cold);
        let open_frames = |base| Mem::at(base, function.0 as i32 * 4);
        hot.mov(T1, slot!(top_frame));
        hot.alu(Alu::Cmp, Size::Qword, Rsp, Mem::at(T1, Frame::STACK_POINTER));
        hot.jump_if(if by_jump { Condition::ABOVE } else { Condition::NOT_BELOW }, unusual);
        hot.alu(Alu::Cmp, Size::Qword, T1, slot!(frame_limit));
        hot.jump_if(Condition::NOT_BELOW, unusual);

        let (already_open, edge) = (T0, T1);
        spill(hot, 1);
        hot.mov(Rax, slot!(open_frames));
        hot.constant(already_open, u64::from(levels - 1));
        hot.alu(Alu::Cmp, Size::Dword, already_open, open_frames(Rax));
        hot.move_if(Condition::NOT_BELOW, Size::Dword, already_open, open_frames(Rax));
        site_slot(hot, edge);
        hot.load(Size::Dword, edge, Mem::at(edge, 0));
        let search = cold.here();
        check_target(hot, function, search);
        emit_edge_search(cold, function, hot.here(), unusual);

        hot.increment(Size::Dword, open_frames(Rax));
        hot.increment(Size::Qword, Mem::at(edge, EDGE.calls));
        hot.mov(Rax, slot!(clock_origin));
        hot.alu(Alu::Sub, Size::Qword, Rax, CLOCK);
        hot.alu_memory(Alu::Add, Size::Qword, Mem::at(edge, EDGE.costs), Rax);
        for &(column, _) in &self.cache.mode.totals {
            hot.mov(Rax, slot!(totals).plus(column * 8));
            hot.alu_memory(Alu::Sub, Size::Qword, Mem::at(edge, EDGE.costs).plus(column * 8), Rax);
        }

        let (frame, above) = (T0, size_of::<Frame>() as i32);
        hot.mov(frame, slot!(top_frame));
        if by_jump {
            hot.mov(Rax, Mem::at(frame, Frame::STACK_POINTER));
        }
        hot.alu_constant(Alu::Add, Size::Qword, frame, above);
        hot.save(slot!(top_frame), frame);
        hot.save(Mem::at(frame, Frame::STACK_POINTER), if by_jump { Rax } else { Rsp });
        hot.load(Size::Dword, Rax, Mem::at(edge, EDGE.callee));
        hot.store(Size::Dword, Mem::at(frame, Frame::CONTEXT), Rax);
        hot.alu(Alu::Sub, Size::Qword, edge, slot!(edges));
        hot.store(Size::Dword, Mem::at(frame, Frame::EDGE), edge);
        emit_switch_page(hot, Rax, T0);
        unspill(hot, 1);
    }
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

/// Searches the hash table for the edge, and leaves it in `T1` and the site's slot.
fn emit_edge_search(asm: &mut Asm, function: FunctionId, found: CodeAddr, absent: CodeAddr) {
    let (source, edge) = (Rax, T1);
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
    asm.mov(Rax, slot!(open_frames));
    asm.jump(found);

    asm.bind(exhausted);
    unspill(asm, 1);
    asm.jump(absent);
}
