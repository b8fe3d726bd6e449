//! A block's last instruction, and the ways on from it.
//!
//! A guest call is a host `call` and a guest return a host `ret`, so that the host's return
//! predictor keeps working. The callee replaces the host's return address with the guest's at once.

use iced_x86::OpKind;

use super::{Aside, BlockEmitter, Planned, relocate};
use crate::native::accesses::Address;
use crate::native::asm::{Alu, Condition, Mem, Size};
use crate::native::bulk::BulkKind;
use crate::native::decode::{self, GuestInstruction};
use crate::native::exits::Reason;
use crate::native::flags::ALL_FLAGS;
use crate::native::header::{T0, T1, slot};
use crate::native::map::{Link, Lookup};
use crate::native::masm::{Fork, Masm};
use crate::native::planner::{Edge, Ending, HostCall, Onward};
use crate::registers::Gpr::{Rax, Rsp};

impl BlockEmitter<'_, '_> {
    pub(super) fn end(&mut self, last: Planned<'_>) -> Option<Aside> {
        let instruction = last.instruction;
        self.masm.recompute_flags();
        match self.block.ending {
            Ending::Falls(ref edge) => {
                relocate::emit(last, self.masm);
                self.complete_block();
                self.follow(edge);
            }
            Ending::Jump(ref edge) => {
                self.complete_block();
                self.follow(edge);
            }
            Ending::Abort(ref edge) => {
                self.masm.asm().constant(Rax, 0);
                self.complete_block();
                self.follow(edge);
            }
            Ending::Pause(ref edge) => self.pause(edge),
            Ending::Branch { ref taken, ref not_taken, leads: None } => {
                self.branch(last, taken, not_taken)
            }
            Ending::Branch { ref taken, ref not_taken, leads: Some(is_taken) } => {
                self.complete_block();
                self.masm.restore_flags();
                let fork = self.fork_unless(last, is_taken);
                self.follow(if is_taken { taken } else { not_taken });
                return Some(Aside { fork, unresolved: None });
            }
            ref ending @ Ending::Call { .. } => {
                self.complete_block();
                self.transfer(ending);
            }
            ref ending @ (Ending::IndirectCall { .. }
            | Ending::IndirectJump { .. }
            | Ending::Return { .. }) => {
                self.save_flags();
                self.complete_block();
                self.load_target(instruction, ending);
                self.transfer(ending);
            }
            Ending::Inlined(ref inlining) => return Some(self.inline(instruction, inlining)),
            Ending::Emulated(reason) => {
                self.complete_block();
                self.masm.stop(instruction.next(), reason);
            }
            Ending::Traps => {
                match instruction.decoded.is_invalid() {
                    true => self.masm.may_fault(),
                    // A trap leaves the program counter after the instruction.
                    false => relocate::emit(last, self.masm),
                }
                self.masm.asm().undefined();
            }
            Ending::Repeat(ref inline) => self.repeat(last, inline.as_ref()),
            Ending::Gather { ref lane, ref next } => self.gather(last, lane, next),
            Ending::Bulk(kind, ref next) => self.bulk(last, kind, next.as_ref()),
        }
        None
    }

    /// Emits the way out that was set aside.
    pub(super) fn resume(&mut self, Aside { fork, unresolved }: Aside) {
        self.masm.resume_at(fork);
        unresolved.into_iter().for_each(|(branch, call)| self.masm.resolve_on(branch, call));
        match &self.block.ending {
            Ending::Branch { not_taken, leads: Some(true), .. } => self.follow(not_taken),
            Ending::Branch { taken, .. } => self.follow(taken),
            Ending::Inlined(inlining) => self.fall_back(inlining),
            _ => unreachable!("no other ending sets a way aside"),
        }
    }

    /// Makes a call, return or indirect jump, once the block is complete and any target is in `T0`.
    pub(super) fn transfer(&mut self, ending: &Ending) {
        let next = self.block.code.last().next();
        match *ending {
            Ending::Call { callee, live, site, host_call } => {
                self.masm.leave_block(live);
                self.masm.note_calling_site(site);
                self.masm.asm().constant(T0, next.0);
                self.call(host_call, |masm| {
                    let branch = masm.asm().call();
                    masm.link(branch, Link::to(callee));
                });
            }
            Ending::IndirectCall { site, host_call } => {
                self.masm.note_calling_site(site);
                self.masm.asm().constant(T1, next.0);
                self.masm.asm().save(slot!(return_address), T1);
                let entry = self.masm.find_entry(Lookup::Call, None);
                self.call(host_call, |masm| masm.asm().call_through(entry));
            }
            Ending::IndirectJump { site, mark, is_expected } => {
                self.masm.note_calling_site(site);
                self.masm.note_jump_from(mark);
                self.indirect_jump(is_expected);
            }
            Ending::Return { popped } => {
                self.masm.note_site();
                self.masm.ret(popped, self.block.owner);
            }
            _ => unreachable!("the others have edges, or stop"),
        }
    }

    /// Emits an edge's own code, and then goes to its target unless that is emitted next.
    pub(super) fn follow(&mut self, edge: &Edge) {
        let masm = &mut *self.masm;
        if edge.predicted.is_some() || edge.is_logged {
            masm.borrow_all();
            masm.free_flags(edge.live);
        }
        if let Some(taken) = edge.predicted {
            masm.cachegrind_direction(self.block.code.last().address(), taken);
            if let Some(branch) = &self.block.branch {
                masm.predict_direction(branch, taken, edge.contest);
            }
        }
        masm.raise(edge.gauge);
        if edge.is_logged {
            masm.asm().constant(T0, edge.to.0);
            masm.log_jump();
        }
        if let Onward::Continues { may_end_slice } = edge.onward {
            if may_end_slice {
                masm.settle_clock();
                masm.free_flags_recoverably(edge.live);
                masm.stop_if_slice_is_over(edge.to);
            }
            return;
        }
        if let Some(counts) = &edge.settles {
            masm.settle(counts, edge.live);
        }
        masm.leave_block(edge.live);
        if let Some(site) = edge.site {
            masm.note_calling_site(site);
        }
        if let Some(function) = edge.rejoins {
            masm.free_flags_recoverably(edge.live);
            masm.stop_if_open(edge.to, function);
            masm.leave_block(edge.live);
        }
        match edge.onward {
            Onward::Follows | Onward::Continues { .. } => {}
            Onward::Link(link) => masm.jump_to(link),
            Onward::ByEngine => masm.stop(edge.to, Reason::Jumped),
        }
    }

    fn pause(&mut self, edge: &Edge) {
        self.complete_block();
        self.masm.free_flags_recoverably(edge.live);
        let stub = self.masm.stop_stub(edge.to, Reason::Pause);
        self.masm.asm().alu_constant(Alu::Cmp, Size::Dword, slot!(stop_at_pause), 0);
        self.masm.asm().jump_if(Condition::NOT_EQUAL, stub);
        self.follow(edge);
    }

    fn branch(&mut self, last: Planned<'_>, taken: &Edge, not_taken: &Edge) {
        self.complete_block();
        self.masm.leave_block(ALL_FLAGS);
        match (condition(last.instruction), taken.onward) {
            (Some(condition), Onward::Link(link)) if !taken.has_own_code() => {
                let branch = self.masm.asm().skip_if(condition);
                self.masm.link(branch, link);
            }
            _ => {
                let if_not_taken = self.fork_unless(last, true);
                self.follow(taken);
                self.masm.resume_at(if_not_taken);
            }
        }
        self.follow(not_taken);
    }

    /// Runs on if a branch has this outcome. The flags must be the guest's.
    fn fork_unless(
        &mut self,
        Planned { instruction, bytes, .. }: Planned<'_>,
        taken: bool,
    ) -> Fork {
        let branch = match condition(instruction) {
            Some(condition) if taken => self.masm.asm().skip_if(condition.inverse()),
            Some(condition) => self.masm.asm().skip_if(condition),
            None => {
                assert!(taken, "`loop` and `jrcxz` have no inverse and no long form");
                let branch = self.masm.asm().skip_unless(bytes);
                self.masm.executed(instruction, bytes);
                branch
            }
        };
        self.masm.fork(vec![branch])
    }

    /// Makes the host's call, or jumps to the copy of it that returns to the right place.
    fn call(&mut self, host_call: HostCall, emit: impl FnOnce(&mut Masm<'_>)) {
        self.masm.may_fault();
        match host_call {
            HostCall::Own(key) => {
                self.masm.entry(key);
                emit(self.masm);
            }
            HostCall::Private => emit(self.masm),
            HostCall::Shared(key) => {
                // If the push is to fault, it must do so in this block.
                self.masm.asm().save(Mem::at(Rsp, -8), T0);
                self.masm.jump_to(Link::to(key));
            }
        }
    }

    fn indirect_jump(&mut self, is_expected: bool) {
        let (masm, owner) = (&mut *self.masm, self.block.owner);
        if masm.mode().jumps {
            masm.log_jump();
        }
        if !is_expected {
            return masm.jump_by_engine();
        }
        if owner.is_some() {
            masm.jump_by_engine_if_unwinding();
        }
        let entry = masm.find_entry(Lookup::Jump, owner);
        masm.asm().jump_through(entry);
    }

    /// Puts the target of a return or an indirect transfer in `T0`. The flags must be saved.
    pub(super) fn load_target(&mut self, last: &GuestInstruction, ending: &Ending) {
        let masm = &mut *self.masm;
        if matches!(ending, Ending::Return { .. }) {
            masm.borrow(T1);
            masm.may_fault();
            return masm.asm().mov(T0, Mem::at(Rsp, 0));
        }
        if last.decoded.op0_kind() == OpKind::Register {
            let register = decode::gpr(last.decoded.op0_register());
            masm.load_guest_register(register.expect("a near branch takes a general register"));
        } else {
            let operand = masm.operand(Address::of(&last.decoded));
            masm.may_fault();
            masm.asm().mov(T0, operand);
        }
        if let Some((last, repeats)) = self.block.target_gauges {
            masm.gauge_target(last, repeats);
        }
        masm.cachegrind_target(last.address());
        self.block.branch.iter().for_each(|branch| masm.predict_target(branch));
    }

    pub(super) fn save_flags(&mut self) {
        self.masm.borrow(T0);
        self.masm.save_flags();
    }

    fn bulk(&mut self, last: Planned<'_>, kind: BulkKind, next: Option<&Edge>) {
        match (kind, self.masm.mode().xsave_mask) {
            (BulkKind::SavesState, Some(mask)) => relocate::emit_masked(last, mask, self.masm),
            (BulkKind::Gather, _) if next.is_none() => {
                relocate::save_gather_mask(&last.instruction.decoded, self.masm);
                relocate::emit(last, self.masm);
            }
            _ => relocate::emit(last, self.masm),
        }
        self.complete_block();
        match next {
            Some(edge) => self.follow(edge),
            None => self.masm.stop(last.instruction.next(), Reason::Bulk(self.block.id)),
        }
    }
}

fn condition(GuestInstruction { decoded, .. }: &GuestInstruction) -> Option<Condition> {
    decoded.is_jcc_short_or_near().then(|| Condition(decoded.condition_code() as u8 - 1))
}
