//! A call, return or jump that a tree runs through, and the way out if its guards fail.

use super::{Aside, BlockEmitter};
use crate::native::asm::{Condition, Mem, Size};
use crate::native::decode::GuestInstruction;
use crate::native::flags::ALL_FLAGS;
use crate::native::header::T0;
use crate::native::planner::{Ending, Inlining};
use crate::registers::Gpr::Rsp;

impl BlockEmitter<'_, '_> {
    pub(super) fn inline(&mut self, last: &GuestInstruction, inlining: &Inlining) -> Aside {
        let (fallback, mut failures) = (&inlining.fallback, Vec::new());
        if let Some(live) = known_live(fallback) {
            self.masm.free_flags_recoverably(live);
            self.masm.borrow_all();
        } else {
            self.save_flags();
            self.load_target(last, fallback);
            self.masm.borrow_all();
            self.masm.compare_target(inlining.target);
            failures.push(self.masm.asm().skip_if(Condition::NOT_EQUAL));
        }
        let masm = &mut *self.masm;
        let pushes = matches!(fallback, Ending::Call { .. } | Ending::IndirectCall { .. });
        match fallback {
            _ if pushes => failures.extend(masm.guard_call()),
            Ending::Return { .. } => {
                failures.extend(masm.guard_stack_pointer(Condition::NOT_EQUAL))
            }
            _ => failures.extend(masm.guard_stack_pointer(Condition::ABOVE)),
        }
        let unresolved = inlining.opens.map(|(call, site)| {
            let [is_open, unresolved] = masm.guard_frame(call, site);
            failures.push(is_open);
            (unresolved, call)
        });
        let aside = Aside { fork: masm.fork(failures), unresolved };

        if pushes {
            masm.asm().constant(T0, last.next().0);
            masm.may_fault();
            masm.asm().push(T0);
        } else if let &Ending::Return { popped } = fallback {
            masm.asm().lea(Size::Qword, Rsp, Mem::at(Rsp, popped as i32));
        }
        masm.defer_count();
        masm.enter_frames(&inlining.frames, inlining.opens.map(|it| it.1));
        aside
    }

    pub(super) fn fall_back(&mut self, Inlining { fallback, counts, .. }: &Inlining) {
        if let Ending::Jump(edge) = fallback {
            return self.follow(edge);
        }
        self.masm.settle(counts, known_live(fallback).unwrap_or(ALL_FLAGS));
        self.transfer(fallback);
    }
}

/// The flags that are live at the target, if the instruction names that.
fn known_live(ending: &Ending) -> Option<u8> {
    match ending {
        Ending::Call { live, .. } => Some(*live),
        Ending::Jump(edge) => Some(edge.live),
        _ => None,
    }
}
