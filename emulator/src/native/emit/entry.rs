//! The code with which each kind of entry starts.

use crate::native::asm::Mem;
use crate::native::header::{T0, T1, slot};
use crate::native::map::{EntryKind, Lookup};
use crate::native::masm::Masm;
use crate::native::planner::{Entry, FrameChange};
use crate::registers::Gpr::Rsp;

pub(super) fn emit(&Entry { key, live, expected_mark, frame, gauge }: &Entry, masm: &mut Masm<'_>) {
    let (pc, owner) = (key.pc, key.owner());
    masm.entry(key);
    match key.kind() {
        EntryKind::Return | EntryKind::Jump | EntryKind::IndirectCall => masm.assume_indirect(),
        _ => masm.assume_between_blocks(),
    }
    match key.kind() {
        EntryKind::Plain | EntryKind::CallInstruction => return,
        EntryKind::Loop | EntryKind::TailCall => {}
        EntryKind::Call => masm.asm().save(Mem::at(Rsp, 0), T0),
        EntryKind::Return => {
            masm.asm().mov(Rsp, T1);
            masm.verify_target(pc, Lookup::Return, owner);
        }
        EntryKind::Jump => masm.verify_target(pc, Lookup::Jump, owner),
        EntryKind::IndirectCall => {
            masm.verify_target(pc, Lookup::Call, owner);
            masm.asm().mov(T0, slot!(return_address));
            masm.asm().save(Mem::at(Rsp, 0), T0);
        }
    }
    masm.free_flags_recoverably(live);
    masm.raise(gauge);
    if let Some(mark) = expected_mark {
        masm.stop_unless_jumped_from(mark, pc);
    }
    match frame {
        FrameChange::None => {}
        FrameChange::Open(frame) => return masm.open_frame(pc, frame),
        FrameChange::OpenTimed(frame, timing) => {
            masm.open_frame(pc, frame);
            return masm.start_timing(pc, timing, frame.by_jump);
        }
        FrameChange::Answer(frame, arguments) => return masm.answer_or_stop(pc, frame, arguments),
        FrameChange::RejoinIfOpen(function) => masm.stop_if_open(pc, function),
        FrameChange::ByEngine(reason) => return masm.stop(pc, reason),
    }
    // A return has tested this already, before it closed its frame.
    if key.kind() != EntryKind::Return || owner.is_none() {
        masm.stop_if_slice_is_over(pc);
    }
}
