//! A stretch's last instruction, and the way on from it.
//!
//! A guest call is a host `call` and a guest return a host `ret`, so that the host's return
//! predictor keeps working. The callee replaces the host's return address with the guest's at once.

use emul_callgraph::layout::Frame;
use iced_x86::OpKind;

use super::{Emitter, Next};
use crate::native::accesses::Address;
use crate::native::asm::{Alu, Condition, Mem, Size};
use crate::native::bulk::BulkKind;
use crate::native::decode::{self, End, GuestInstruction, Stretch};
use crate::native::exits::{Exit, Reason};
use crate::native::flags::ALL_FLAGS;
use crate::native::header::{T0, T1, slot};
use crate::native::map::{self, Arrival, Key, Lookup};
use crate::native::routines;
use crate::registers::Gpr::{self, Rsp};
use crate::{GuestAddr, JumpKind};

/// One way out of a block.
#[derive(Clone, Copy, Debug)]
struct Edge {
    from: GuestAddr,
    to: GuestAddr,
    kind: JumpKind,
    /// The flags that are live at `to`.
    live: u8,
    taken: bool,
    conditional: bool,
}

impl Edge {
    fn is_backward(self) -> bool {
        self.taken && self.to <= self.from
    }
}

impl Emitter<'_, '_> {
    pub(super) fn end(&mut self, stretch: &Stretch, last: &GuestInstruction, end: End) -> Next {
        self.recompute_flags();
        match end {
            End::Jump(target) => {
                self.complete_block();
                let edge = self.edge(last, target, true, false);
                self.follow(edge, true)
            }
            End::Abort(target) => {
                self.cache.hot.constant(Gpr::Rax, 0);
                self.complete_block();
                let edge = self.edge(last, target, true, false);
                self.follow(edge, false)
            }
            End::Branch(target) => self.branch(stretch, last, target),
            End::Call(target) => self.call(last, target),
            End::IndirectJump => self.indirect_jump(last),
            End::IndirectCall => self.indirect_call(last),
            End::Return { popped } => self.ret(popped),
            End::Syscall => self.hand_to_engine(last, Reason::Syscall(self.block.instruction())),
            End::Emulated(reason) => self.hand_to_engine(last, reason),
            End::MachineState(query) if self.cache.mode.virtual_machine_state => {
                self.hand_to_engine(last, Reason::Query(query))
            }
            End::Pause => {
                self.complete_block();
                self.free_flags_recoverably(self.translator.liveness.not_taken);
                let stub = self.stop_stub(last.next(), Reason::Pause);
                self.cache.hot.alu_constant(Alu::Cmp, Size::Dword, slot!(stop_at_pause), 0);
                self.cache.hot.jump_if(Condition::NOT_EQUAL, stub);
                self.fall(last)
            }
            End::Traps if last.decoded.is_invalid() => {
                self.may_fault();
                self.cache.hot.undefined();
                None
            }
            End::Traps => {
                self.relocate(stretch, last);
                // A trap leaves the program counter after the instruction.
                self.cache.hot.undefined();
                None
            }
            End::Bulk(kind) => self.bulk(stretch, last, kind),
            End::Falls | End::MachineState(_) => {
                self.relocate(stretch, last);
                self.complete_block();
                self.fall(last)
            }
        }
    }

    fn hand_to_engine(&mut self, last: &GuestInstruction, reason: Reason) -> Next {
        self.complete_block();
        self.stop(last.next(), reason)
    }

    /// Running into another function without a jump opens no frame.
    pub(super) fn fall(&mut self, last: &GuestInstruction) -> Next {
        let live = self.translator.liveness.not_taken;
        self.follow(
            Edge {
                from: last.address(),
                to: last.next(),
                kind: JumpKind::Within,
                live,
                taken: false,
                conditional: false,
            },
            true,
        )
    }

    fn edge(
        &mut self,
        last: &GuestInstruction,
        to: GuestAddr,
        taken: bool,
        conditional: bool,
    ) -> Edge {
        let kind = self.classify_jump(last.address(), to);
        let liveness = &self.translator.liveness;
        Edge {
            from: last.address(),
            to,
            kind,
            live: if taken { liveness.taken } else { liveness.not_taken },
            taken,
            conditional,
        }
    }

    /// A jump from a function to itself does not rejoin it, whichever has the frame.
    fn classify_jump(&mut self, from: GuestAddr, to: GuestAddr) -> JumpKind {
        let Some(owner) = self.owner else { return JumpKind::Within };
        match self.context.tool.classify_jump(owner, to) {
            kind @ JumpKind::Rejoins(_) if kind == self.context.tool.classify_jump(owner, from) => {
                JumpKind::Within
            }
            kind => kind,
        }
    }

    fn is_instrumented(&self, edge: Edge) -> bool {
        edge.conditional && self.cache.mode.predicts()
            || edge.taken && self.cache.mode.jumps && edge.kind == JumpKind::Within
    }

    /// Emits an edge's own code, and then goes to its target, which may be emitted next.
    fn follow(&mut self, edge: Edge, may_continue: bool) -> Next {
        if self.is_instrumented(edge) {
            self.borrow_all();
            self.free_flags(edge.live);
            if edge.conditional {
                self.predict_direction(edge.from, edge.taken);
            }
            if edge.taken && self.cache.mode.jumps && edge.kind == JumpKind::Within {
                self.cache.hot.constant(T0, edge.to.0);
                self.log_jump();
            }
        }
        self.leave_block(edge.live);
        if edge.kind != JumpKind::Within {
            self.note_calling_site();
        }
        let (key, span) = self.target_of(edge);
        match edge.kind {
            JumpKind::Rejoins(function) => {
                self.free_flags_recoverably(edge.live);
                self.stop_if_open(edge.to, function);
                self.leave_block(edge.live);
                self.jump_to(key, span)
            }
            JumpKind::Within if may_continue && !edge.is_backward() && self.wants_copy_of(key) => {
                Some((edge.to, Arrival::Plain))
            }
            _ => self.jump_to(key, span),
        }
    }

    fn target_of(&self, edge: Edge) -> (Key, u16) {
        match edge.kind {
            JumpKind::Enters(function) => (Key::new(edge.to, Arrival::TailCall, Some(function)), 0),
            _ if edge.is_backward() => (
                self.key(edge.to, Arrival::Loop),
                (edge.from - edge.to).min(u16::MAX.into()) as u16,
            ),
            _ => (self.key(edge.to, Arrival::Plain), 0),
        }
    }

    fn wants_copy_of(&self, key: Key) -> bool {
        let pc = key.pc;
        self.loop_body.contains(&pc) || self.cache.map.get(key).is_none()
    }

    fn note_site(&mut self) {
        if self.cache.mode.calls {
            self.cache.hot.store_constant(
                Size::Dword,
                slot!(site),
                self.block.instruction().0 as i32,
            );
        }
    }

    fn note_calling_site(&mut self) {
        self.note_site();
        if let Some(owner) = self.owner {
            let offset = self.context.meter.calls_mut().last_edge(owner, self.block.id);
            self.cache.hot.store_constant(Size::Dword, slot!(site_slot), offset as i32);
        }
    }

    fn branch(&mut self, stretch: &Stretch, last: &GuestInstruction, target: GuestAddr) -> Next {
        self.complete_block();
        self.leave_block(ALL_FLAGS);
        let taken = self.edge(last, target, true, true);
        let bytes = stretch.bytes_of(last);
        let not_taken = if last.decoded.is_jcc_short_or_near() {
            let condition = Condition(last.decoded.condition_code() as u8 - 1);
            if taken.kind == JumpKind::Within && !self.is_instrumented(taken) {
                let (branch, (key, span)) =
                    (self.cache.hot.skip_if(condition), self.target_of(taken));
                self.cache.link_new(branch, key, span);
                None
            } else {
                Some(self.cache.hot.skip_if(condition.inverse()))
            }
        } else {
            // `loop` and `jrcxz` have no inverse and no long form: they hop over a jump.
            self.cache.hot.raw(&bytes[..bytes.len() - 1]);
            self.cache.hot.raw(&[5]);
            self.executed(last, bytes);
            Some(self.cache.hot.skip())
        };
        if let Some(not_taken) = not_taken {
            let state = self.state;
            self.follow(taken, false);
            self.state = state;
            self.cache.hot.bind(not_taken);
        }
        let edge = self.edge(last, last.next(), false, true);
        self.follow(edge, true)
    }

    fn call(&mut self, last: &GuestInstruction, target: GuestAddr) -> Next {
        self.complete_block();
        self.leave_block(self.translator.liveness.taken);
        self.note_calling_site();
        self.cache.hot.constant(T0, last.next().0);
        self.host_call(last, |emitter| {
            let branch = emitter.cache.hot.call(emitter.cache.hot.here());
            emitter.cache.link_new(branch, Key::new(target, Arrival::Call, None), 0);
        })
    }

    fn indirect_call(&mut self, last: &GuestInstruction) -> Next {
        self.load_target(last);
        self.cache.hot.constant(T1, last.next().0);
        self.cache.hot.save(slot!(return_address), T1);
        self.find_entry(Lookup::Call, map::tag(Arrival::IndirectCall, None));
        self.host_call(last, |emitter| emitter.cache.hot.call_through(Mem::at(T1, 0)))
    }

    /// Makes the host's call, or jumps to the copy of it that returns to the right place.
    fn host_call(&mut self, last: &GuestInstruction, emit: impl FnOnce(&mut Self)) -> Next {
        // In code that can change, the other copy may be of another call.
        let may_share = self
            .translator
            .decoder
            .region(last.address(), self.context.memory)
            .is_some_and(|region| !region.volatile);
        let shared = self.key(last.address(), Arrival::CallInstruction);
        self.may_fault();
        if may_share && self.cache.map.get(shared).is_some() {
            // If the push is to fault, it must do so in this block.
            self.cache.hot.save(Mem::at(Rsp, -8), T0);
            return self.jump_to(shared, 0);
        }
        self.cache.register(shared);
        emit(self);
        let returns_here = self.owner.is_none_or(|owner| {
            !matches!(self.context.tool.classify_jump(owner, last.next()), JumpKind::Enters(_))
        });
        (returns_here && self.cache.map.get(self.key(last.next(), Arrival::Return)).is_none())
            .then_some((last.next(), Arrival::Return))
    }

    fn indirect_jump(&mut self, last: &GuestInstruction) -> Next {
        self.load_target(last);
        if self.cache.mode.jumps {
            self.log_jump();
        }
        if let Some(owner) = self.owner {
            let (hot, unexpected) = (&mut self.cache.hot, self.cache.routines.unexpected_jump);
            if self.context.meter.calls_mut().traits(owner, self.context.tool).leaves_by_jump {
                hot.jump(unexpected);
                return None;
            }
            hot.mov(T1, slot!(top_frame));
            hot.alu(Alu::Cmp, Size::Qword, Rsp, Mem::at(T1, Frame::STACK_POINTER));
            hot.jump_if(Condition::ABOVE, unexpected);
        }
        self.find_entry(Lookup::Jump, map::tag(Arrival::Jump, self.owner));
        self.cache.hot.jump_through(Mem::at(T1, 0));
        None
    }

    /// Completes the block with an indirect transfer's target in `T0`.
    fn load_target(&mut self, last: &GuestInstruction) {
        self.prepare_indirect();
        self.note_calling_site();
        if last.decoded.op0_kind() == OpKind::Register {
            self.load_guest_register(
                decode::gpr(last.decoded.op0_register())
                    .expect("a near branch takes a general register"),
            );
        } else {
            let operand = self.operand(Address::of(&last.decoded));
            self.may_fault();
            self.cache.hot.mov(T0, operand);
        }
        self.predict_target(last.address());
    }

    fn prepare_indirect(&mut self) {
        self.borrow(T0);
        self.save_flags();
        self.complete_block();
    }

    fn find_entry(&mut self, lookup: Lookup, tag: u32) {
        self.cache.hot.multiply_constant(T1, T0, Lookup::multiplier(tag));
        routines::jump_entry(&mut self.cache.hot, lookup);
    }

    fn ret(&mut self, popped: u32) -> Next {
        self.prepare_indirect();
        self.note_site();
        self.borrow(T1);
        self.may_fault();
        self.cache.hot.mov(T0, Mem::at(Rsp, 0));
        let Some(owner) = self.owner else {
            routines::emit_return(&mut self.cache.hot, popped);
            return None;
        };
        let unexpected = match popped {
            8 => self.cache.routines.unexpected_return,
            _ => self.cache.stub(Exit::Return { popped }),
        };
        let hot = &mut self.cache.hot;
        hot.mov(T1, slot!(top_frame));
        hot.alu(Alu::Cmp, Size::Qword, Rsp, Mem::at(T1, Frame::STACK_POINTER));
        hot.jump_if(Condition::NOT_EQUAL, unexpected);
        routines::spill(hot, 1);
        hot.mov(Gpr::Rax, slot!(open_frames));
        hot.alu_constant(Alu::Sub, Size::Dword, Mem::at(Gpr::Rax, owner.0 as i32 * 4), 1);
        match popped {
            8 => _ = hot.jump(self.cache.routines.tracked_return),
            _ => routines::emit_tracked_return(hot, &self.cache.mode, popped),
        }
        None
    }

    fn bulk(&mut self, stretch: &Stretch, last: &GuestInstruction, kind: BulkKind) -> Next {
        let simulates = self.cache.mode.simulates_caches();
        match (kind, self.cache.mode.xsave_mask) {
            (BulkKind::Repeat, _) => return self.repeat(stretch, last),
            (BulkKind::SavesState, Some(mask)) => self.relocate_masked(stretch, last, mask),
            (BulkKind::Gather, _) if simulates => {
                self.save_gather_mask(&last.decoded);
                self.relocate(stretch, last);
            }
            _ => self.relocate(stretch, last),
        }
        self.complete_block();
        if simulates {
            self.stop(last.next(), Reason::Bulk(self.block.id))
        } else {
            self.fall(last)
        }
    }
}
