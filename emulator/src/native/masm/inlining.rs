//! The guards of [inlined calls](crate::native::planner), and the frames that they get after all.
//!
//! A list among the cold code names a path's inlined frames. A routine *stages* them: it writes them
//! above the top of the shadow stack. That is enough for a miss to be logged in the right context. A
//! path that ends inside them goes on to open them, as their calls would have done.

use std::mem::offset_of;

use emul_callgraph::layout::{EDGE, Frame};
use emul_callgraph::{InlinedCall, InlinedSite};
use zerocopy::{Immutable, IntoBytes};

use super::frames::{FRAME, apply_totals, emit_switch_page, open_frames};
use super::{Masm, Spilled};
use crate::meter::Owed;
use crate::native::asm::{Alu, Asm, Branch, CodeAddr, Condition, Mem, Size};
use crate::native::exits::Exit;
use crate::native::header::{CLOCK, T0, T1, TICKS_PER_INSTRUCTION, slot};
use crate::native::mode::Mode;
use crate::native::planner::{InlinedFrame, LONGEST_INLINED_PATH};
use crate::registers::Gpr::{Rax, Rbx, Rcx, Rdx, Rsp};

/// An item of a list, which starts with the innermost frame.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Listed {
    call: u32,
    /// In bytes: how far it is above the top frame, and where the header has its return slot.
    height: u16,
    return_slot: u16,
}

/// The inlined frames that the code being emitted runs in.
#[derive(Clone, Copy, Debug)]
pub(super) struct Inlined {
    /// `None` unless there are any and calls are tracked.
    pub list: Option<CodeAddr>,
    frames: u8,
    pub pushed: u8,
}

impl Inlined {
    pub(super) const NONE: Self = Self { list: None, frames: 0, pushed: 0 };
}

fn return_slot(pushed: u8) -> Mem {
    slot!(return_slots).plus(usize::from(pushed - 1) * 8)
}

/// The guards need the flags and `T1`, and give the branches that are taken if they fail.
impl Masm<'_> {
    pub(in crate::native) fn guard_call(&mut self) -> Vec<Branch> {
        let (hot, path, mut failures) = (&mut self.code.hot, self.state.path, Vec::new());
        if path.inlined.pushed == 0 {
            let ahead = LONGEST_INLINED_PATH as i32 * TICKS_PER_INSTRUCTION;
            hot.lea(Size::Qword, T1, Mem::at(CLOCK, i32::from(path.arrears.ticks) + ahead));
            hot.alu(Alu::Cmp, Size::Qword, T1, slot!(limit));
            failures.push(hot.skip_if(Condition::NOT_BELOW));
        }
        if !self.mode.calls {
            return failures;
        }
        if path.inlined.pushed == 0 {
            hot.mov(T1, slot!(top_frame));
            hot.alu(Alu::Cmp, Size::Qword, T1, slot!(frame_limit));
            failures.push(hot.skip_if(Condition::NOT_BELOW));
            hot.alu(Alu::Cmp, Size::Qword, Rsp, Mem::at(T1, Frame::STACK_POINTER));
        } else {
            hot.alu(Alu::Cmp, Size::Qword, Rsp, return_slot(path.inlined.pushed));
        }
        // Nothing has been pushed yet, so this is a little stricter than a real call's test.
        failures.push(hot.skip_if(Condition::ABOVE));
        failures
    }

    /// Fails if the stack pointer compares in this way with the innermost call's.
    pub(in crate::native) fn guard_stack_pointer(&mut self, fails: Condition) -> Option<Branch> {
        self.mode.calls.then(|| {
            self.code.hot.alu(
                Alu::Cmp,
                Size::Qword,
                Rsp,
                return_slot(self.state.path.inlined.pushed),
            );
            self.code.hot.skip_if(fails)
        })
    }

    /// The branches are taken if the callee has a frame, and else if the call is not resolved.
    pub(in crate::native) fn guard_frame(
        &mut self,
        call: InlinedCall,
        site: InlinedSite,
    ) -> [Branch; 2] {
        let hot = &mut self.code.hot;
        hot.mov(T1, slot!(open_frames));
        hot.alu_constant(Alu::Cmp, Size::Dword, open_frames(T1, site.callee), 0);
        let is_open = hot.skip_if(Condition::NOT_EQUAL);
        hot.mov(T1, slot!(page));
        hot.alu_constant(Alu::Cmp, Size::Dword, Mem::at(T1, call.0 as i32), 0);
        [is_open, hot.skip_if(Condition::EQUAL)]
    }

    /// Has `branch` come here by way of the engine, which resolves the call for the next time.
    pub(in crate::native) fn resolve_on(&mut self, branch: Branch, call: InlinedCall) {
        let stub = self.code.stub(Exit::Resolve { call, resume: self.code.hot.here() });
        self.code.hot.point(branch, stub);
    }

    /// The current block has made an inlined transfer, after which the path runs in `frames`.
    pub(in crate::native) fn enter_frames(
        &mut self,
        frames: &[InlinedFrame],
        opens: Option<InlinedSite>,
    ) {
        let (before, pushed) = (self.state.path.inlined, frames.last().map_or(0, |it| it.pushed));
        let (mut list, cold) = (None, &mut self.code.cold);
        for (index, frame) in frames.iter().enumerate().rev() {
            let Some(InlinedCall(call)) = frame.call else { break };
            list.get_or_insert(cold.here());
            let height = (index as u16 + 1) * FRAME as u16;
            cold.raw(
                Listed { call, height, return_slot: u16::from(frame.pushed - 1) * 8 }.as_bytes(),
            );
        }
        self.state.path.inlined = Inlined { list, frames: frames.len() as u8, pushed };
        if self.mode.calls {
            if pushed > before.pushed {
                self.code.hot.save(return_slot(pushed), Rsp);
            }
            opens.into_iter().for_each(|site| self.owe(Owed::Call(site, pushed - 1)));
            (frames.len() as u8..before.frames).for_each(|_| self.owe(Owed::Return));
        }
    }

    /// Gives the inlined calls their frames, and the host its calls. It keeps `T0`, and the flags
    /// that are `live`.
    pub(super) fn open_inlined_frames(&mut self, live: u8) {
        let Inlined { list, pushed, .. } =
            std::mem::replace(&mut self.state.path.inlined, Inlined::NONE);
        if pushed == 0 {
            return;
        }
        self.borrow(T1);
        if let Some(list) = list {
            self.free_flags(live);
            self.code.hot.store_constant(Size::Dword, slot!(inlined_frames), list.0 as i32);
        }
        let routine = self.routines.frames.open_inlined;
        self.on_routine_stack(|hot| {
            if list.is_some() {
                hot.call_to(routine);
            }
            // Each return is then mispredicted, and not all those after it too.
            for _ in 0..pushed {
                let call = hot.call();
                hot.undefined();
                hot.bind(call);
            }
        });
    }
}

/// Stages the frames of the list in the header, and leaves their size in the header. `each` is given
/// the edge in rax, and may use rbx and rcx.
fn stage(asm: &mut Asm, each: impl FnOnce(&mut Asm)) {
    let (edge, frame, item) = (Rax, Rcx, Rdx);
    let field = |offset: usize| Mem::at(item, 0).plus(offset);
    let height = field(offset_of!(Listed, height));
    asm.load(Size::Dword, item, slot!(inlined_frames));
    asm.alu(Alu::Add, Size::Qword, item, slot!(arena));
    asm.load(Size::Word, Rbx, height);
    asm.save(slot!(staged), Rbx);

    let next = asm.here();
    asm.load(Size::Word, frame, height);
    asm.alu(Alu::Add, Size::Qword, frame, slot!(top_frame));
    asm.load(Size::Dword, edge, field(offset_of!(Listed, call)));
    asm.alu(Alu::Add, Size::Qword, edge, slot!(page));
    asm.load(Size::Dword, edge, Mem::at(edge, 0));
    asm.store(Size::Dword, Mem::at(frame, Frame::EDGE), edge);
    asm.alu(Alu::Add, Size::Qword, edge, slot!(edges));
    asm.load(Size::Dword, Rbx, Mem::at(edge, EDGE.callee));
    asm.store(Size::Dword, Mem::at(frame, Frame::CONTEXT), Rbx);
    each(asm);
    asm.alu_constant(Alu::Cmp, Size::Word, height, FRAME);
    asm.lea(Size::Qword, item, field(size_of::<Listed>()));
    asm.jump_if(Condition::NOT_EQUAL, next);
}

/// Code that stages the frames and goes on to a miss routine.
pub(in crate::native) fn emit_staging(asm: &mut Asm, routine: CodeAddr) -> CodeAddr {
    let start = asm.here();
    let spilled = Spilled::NONE.extend(asm, Spilled::ALL);
    stage(asm, |_| {});
    spilled.restore(asm);
    asm.jump(routine);
    start
}

/// It is called, and changes no register.
pub(super) fn emit_opening(asm: &mut Asm, mode: &Mode) -> CodeAddr {
    let (start, saved) = (asm.here(), [Rax, Rbx, Rcx, Rdx, T0]);
    saved.into_iter().for_each(|register| asm.push(register));
    stage(asm, |asm| {
        asm.load(Size::Word, Rbx, Mem::at(Rdx, offset_of!(Listed, return_slot) as i32));
        asm.lea(Size::Qword, T0, slot!(return_slots));
        asm.mov(Rbx, Mem::at(T0, 0).indexed(Rbx, 1));
        asm.save(Mem::at(Rcx, Frame::STACK_POINTER), Rbx);
        asm.load(Size::Dword, Rbx, Mem::at(Rax, EDGE.target));
        asm.mov(T0, slot!(open_frames));
        asm.increment(Size::Dword, Mem::at(T0, 0).indexed(Rbx, 4));
        asm.increment(Size::Qword, Mem::at(Rax, EDGE.calls));
        apply_totals(asm, mode, Alu::Sub, Rax);
    });
    asm.mov(Rcx, slot!(top_frame));
    asm.alu(Alu::Add, Size::Qword, Rcx, slot!(staged));
    asm.store_constant(Size::Qword, slot!(staged), 0);
    asm.save(slot!(top_frame), Rcx);
    asm.load(Size::Dword, Rcx, Mem::at(Rcx, Frame::CONTEXT));
    emit_switch_page(asm, Rcx, T0);
    saved.into_iter().rev().for_each(|register| asm.pop(register));
    asm.ret();
    start
}
