//! The cycle model's contest as a routine that all branches share.
//!
//! Most branches run a few times or never, and a contest of their own would be a quarter of all
//! generated code. A branch has a [`Contestant`] instead, among the cold code.

use std::mem::offset_of;

use emul_cachesim::{BranchSite, Event, TableLayout};
use zerocopy::{Immutable, IntoBytes};

use super::{Masm, Spilled};
use crate::meter::Branch;
use crate::native::asm::{Alu, Asm, CodeAddr, Condition, Mem, Shift, Size};
use crate::native::header::{T0, T1, slot};
use crate::native::mode::Mode;
use crate::native::planner::{Contest, Count, Counter};
use crate::registers::Gpr::{Rax, Rcx};

/// What the routine must know of a branch.
#[derive(IntoBytes, Immutable)]
#[repr(C, packed)]
struct Contestant {
    /// Of its [`BranchSite`], in the core's tables.
    place: u32,
    /// If it is not taken.
    step: u32,
    multiplier: u32,
    /// Of its mispredictions: in the context's page if calls are tracked, and else in the arena.
    counter: u32,
    penalty: u32,
    /// By whether it is taken.
    resume: [u32; 2],
    tag: u8,
}

/// A contestant of which only one way has been emitted.
pub(super) struct HalfUsed {
    at: CodeAddr,
    /// Its site and counter, and the way that is left.
    awaits: (BranchSite, u32, bool),
}

macro_rules! field {
    ($name:ident) => {
        Mem::at(Rax, offset_of!(Contestant, $name) as i32)
    };
}

/// By whether the branch was taken, and whether it closes a loop.
pub(in crate::native) type ContestRoutines = [[CodeAddr; 2]; 2];

impl Masm<'_> {
    /// Runs the shared contest unless the branch is steady.
    pub(super) fn share_contest(&mut self, branch: &Branch<Count>, taken: bool, contest: Contest) {
        let (site, contestant) = (branch.site, self.contestant(branch, taken));
        let (hot, cold) = (&mut self.code.hot, &mut self.code.cold);
        let mut routine = self.routines.contests[usize::from(taken)][usize::from(site.closes_loop)];
        if contest == Contest::Seldom {
            let stub = cold.here();
            cold.lea(Size::Qword, T0, Mem::arena(contestant.0 as i32));
            cold.jump(std::mem::replace(&mut routine, stub));
        } else {
            hot.lea(Size::Qword, T0, Mem::arena(contestant.0 as i32));
        }
        let streak = Mem::table(site.streak(taken));
        hot.alu_constant(Alu::Cmp, Size::Byte, streak, BranchSite::streak_end(taken).into());
        hot.jump_if(Condition::NOT_EQUAL, routine);
        cold.patch(CodeAddr(contestant.0 + resume(taken) as u32), hot.here().0.to_le_bytes());
    }

    fn contestant(&mut self, branch: &Branch<Count>, taken: bool) -> CodeAddr {
        let (site, Count { counter, totals }) = (branch.site, branch.misprediction);
        let (Counter::Flat(CodeAddr(counter)) | Counter::InContext { offset: counter, .. }) =
            counter;
        if let Some(index) =
            self.half_used.iter().position(|it| it.awaits == (site, counter, taken))
        {
            return self.half_used.swap_remove(index).at;
        }
        let contestant = Contestant {
            place: site.target(),
            step: site.step(false),
            multiplier: site.multiplier(),
            counter,
            penalty: totals.iter().sum(),
            resume: [0; 2],
            tag: site.tag(),
        };
        let at = self.code.cold.here();
        self.code.cold.raw(contestant.as_bytes());
        self.half_used.push(HalfUsed { at, awaits: (site, counter, !taken) });
        at
    }
}

fn resume(taken: bool) -> usize {
    offset_of!(Contestant, resume) + usize::from(taken) * size_of::<u32>()
}

pub(in crate::native) fn emit_contest_routines(asm: &mut Asm, mode: &Mode) -> ContestRoutines {
    [false, true].map(|taken| [false, true].map(|closes| emit_routine(asm, mode, taken, closes)))
}

/// Takes the contestant's address in `T0`. Does what a branch's own contest does.
fn emit_routine(asm: &mut Asm, mode: &Mode, taken: bool, closes_loop: bool) -> CodeAddr {
    let at_zero = BranchSite::default();
    let [state, trips, streak, other] =
        [at_zero.state(), at_zero.streak(true), at_zero.streak(taken), at_zero.streak(!taken)]
            .map(|offset| Mem::table_at(Rcx, offset as i32));
    asm.align(32);
    let start = asm.here();
    let spilled = Spilled::NONE.extend(asm, Spilled::UP_TO_RCX);
    asm.mov(Rax, T0);
    asm.load(Size::Dword, Rcx, field!(place));

    asm.load(Size::Dword, T1, slot!(path));
    asm.load(Size::Dword, T0, field!(step));
    asm.lea(Size::Dword, T0, Mem::at(T0, at_zero.step(taken) as i32).indexed(T1, 4));
    asm.store(Size::Dword, slot!(path), T0);
    asm.multiply(Size::Dword, T1, field!(multiplier));
    asm.shift(Shift::Right, Size::Dword, T1, u32::BITS - TableLayout::OUTCOME_MEMO_BITS);
    if closes_loop {
        asm.alu(Alu::Xor, Size::Byte, T1, trips);
    }
    let tag = |asm: &mut Asm| asm.alu(Alu::Xor, Size::Byte, T0, field!(tag));
    decide(asm, [state, trips], tag, taken, closes_loop);
    asm.increment(Size::Byte, streak);
    asm.store_constant(Size::Byte, other, BranchSite::streak_start(!taken).into());

    let (size, counters) =
        if mode.calls { (Size::Dword, slot!(page)) } else { (Size::Qword, slot!(arena)) };
    asm.load(Size::Dword, T1, field!(counter));
    asm.alu(Alu::Add, Size::Qword, T1, counters);
    asm.alu_memory(Alu::Add, size, Mem::at(T1, 0), T0);
    if let Some(&(column, _)) = mode.totals.iter().find(|total| total.1 == Event::CyBranch) {
        asm.multiply(Size::Dword, T0, field!(penalty));
        asm.alu_memory(Alu::Add, Size::Qword, slot!(totals).plus(column * 8), T0);
    }
    asm.load(Size::Dword, T0, Mem::at(Rax, 0).plus(resume(taken)));
    asm.alu(Alu::Add, Size::Qword, T0, slot!(arena));
    spilled.restore(asm);
    asm.jump_through(T0);
    start
}

/// Updates the memo's entry, whose index is in `T1`, and the site's state. `xor_tag` applies the
/// site's tag to the low byte of `T0`. Gives 1 in `T0` for a misprediction, or 0.
pub(super) fn decide(
    asm: &mut Asm,
    [state, trips]: [Mem; 2],
    xor_tag: impl FnOnce(&mut Asm),
    taken: bool,
    closes_loop: bool,
) {
    let entry = Mem::table_at(T1, TableLayout::OUTCOME_MEMO as i32);
    asm.load(Size::Word, T0, state);
    asm.load_low_byte(T0, entry);
    xor_tag(asm);
    asm.load(Size::Dword, T0, Mem::table(TableLayout::contests(taken)).indexed(T0, 4));
    asm.alu_memory(Alu::Xor, Size::Byte, entry, T0);
    asm.store(Size::Word, state, T0);
    asm.shift(Shift::Right, Size::Dword, T0, u16::BITS);
    if closes_loop && !taken {
        asm.load(Size::Byte, T1, trips);
        asm.shift(Shift::Right, Size::Dword, T1, BranchSite::STEADY.ilog2());
        asm.alu(Alu::Or, Size::Dword, T0, T1);
    }
}
