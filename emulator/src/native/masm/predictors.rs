//! The branch predictors' inline parts. They need the flags and the scratch registers.
//!
//! Cachegrind's test that there is nothing to update, as is usual, and otherwise go to a routine.
//! The cycle model's tests that the branch is steady, and otherwise runs a contest.
//! `emul_cachesim::CoreTables` has the plain versions.

use emul_cachesim::{BranchSite, TableLayout};

use super::contest::decide;
use super::counting::{add_count, add_count_times};
use super::{Masm, Request};
use crate::meter::{Branch, ProbeKind};
use crate::native::asm::{Alu, Asm, Condition, Mem, Shift, Size};
use crate::native::header::{T0, T1, slot};
use crate::native::planner::{Contest, Count};
use crate::{GuestAddr, Optimisation};

impl Masm<'_> {
    pub(in crate::native) fn cachegrind_direction(&mut self, branch: GuestAddr, taken: bool) {
        if !self.mode.branches {
            return;
        }
        let (hot, row) = (&mut self.code.hot, TableLayout::counter_row(branch.0));
        let saturated = if taken { 3 } else { 0 };
        hot.load(Size::Dword, T1, slot!(history));
        hot.lea(Size::Dword, T0, Mem::at(T1, taken.into()).indexed(T1, 1));
        hot.alu_constant(Alu::And, Size::Dword, T0, 127);
        hot.store(Size::Dword, slot!(history), T0);
        hot.alu_constant(Alu::Cmp, Size::Byte, Mem::table(row).indexed(T1, 1), saturated);
        let request = Request::new(
            self.routines.misses.counter[usize::from(taken)],
            ProbeKind::WrongDirection,
            (row - TableLayout::COUNTERS) as u16,
            0,
        );
        self.call_routine(Some(Condition::NOT_EQUAL), request);
    }

    /// The target is in `T0`, and stays there.
    pub(in crate::native) fn cachegrind_target(&mut self, branch: GuestAddr) {
        if !self.mode.branches {
            return;
        }
        let entry = TableLayout::target_entry(branch.0);
        self.code.hot.alu(Alu::Cmp, Size::Qword, T0, Mem::table(entry));
        let request = Request::new(
            self.routines.misses.target,
            ProbeKind::WrongTarget,
            (entry - TableLayout::TARGETS) as u16,
            0,
        );
        self.call_routine(Some(Condition::NOT_EQUAL), request);
    }

    /// Most branches are steady, and cost only the test of their streak.
    pub(in crate::native) fn predict_direction(
        &mut self,
        branch: &Branch<Count>,
        taken: bool,
        contest: Contest,
    ) {
        let (hot, site) = (&mut self.code.hot, branch.site);
        let streak = Mem::table(site.streak(taken));
        if let Some((rounds_ahead, stall)) = branch.stall.as_ref().filter(|_| taken) {
            hot.alu_constant(Alu::Cmp, Size::Byte, streak, (*rounds_ahead).into());
            let is_ahead = hot.skip_if(Condition::BELOW);
            add_count(hot, stall);
            hot.bind(is_ahead);
        }
        if contest != Contest::Often && self.mode.uses(Optimisation::SharedContests) {
            return self.share_contest(branch, taken, contest);
        }
        hot.alu_constant(Alu::Cmp, Size::Byte, streak, BranchSite::streak_end(taken).into());
        let is_steady = hot.skip_if(Condition::EQUAL);
        run_contest(hot, site, taken);
        hot.increment(Size::Byte, streak);
        let other = Mem::table(site.streak(!taken));
        hot.store_constant(Size::Byte, other, BranchSite::streak_start(!taken).into());
        add_count_times(hot, &branch.misprediction);
        hot.bind(is_steady);
    }

    /// The target is in `T0`, and stays there.
    pub(in crate::native) fn predict_target(&mut self, branch: &Branch<Count>) {
        let (hot, cold, site) = (&mut self.code.hot, &mut self.code.cold, branch.site);
        let [last, repeats] = [site.target(), site.repeats()].map(Mem::table);
        hot.alu(Alu::Cmp, Size::Dword, T0, last);
        hot.jump_if(Condition::NOT_EQUAL, cold.here());
        cold.store(Size::Dword, last, T0);
        cold.store_constant(Size::Byte, repeats, -1);
        hot.alu_constant(Alu::Cmp, Size::Byte, repeats, BranchSite::STEADY_TARGET.into());
        hot.jump_if(Condition::NOT_EQUAL, cold.here());
        cold.increment(Size::Byte, repeats);

        let memo = Mem::table(TableLayout::TARGET_MEMO).indexed(T1, 4);
        cold.load(Size::Dword, T1, slot!(path));
        cold.multiply_constant(T1, T1, site.multiplier());
        cold.shift(Shift::Right, Size::Dword, T1, u32::BITS - TableLayout::TARGET_MEMO_BITS);
        cold.alu(Alu::Cmp, Size::Dword, T0, memo);
        let as_last_time = cold.skip_if(Condition::EQUAL);
        cold.store(Size::Dword, memo, T0);
        cold.alu_constant(Alu::Cmp, Size::Byte, repeats, BranchSite::LIKELY_TARGET.into());
        let is_likely = cold.skip_if(Condition::NOT_BELOW);
        add_count(cold, &branch.misprediction);
        cold.bind(as_last_time);
        cold.bind(is_likely);

        find_name(cold, site);
        cold.save(slot!(spills), T0);
        cold.load(Size::Dword, T0, slot!(path));
        cold.lea(Size::Dword, T1, Mem::at(T1, 0).indexed(T0, 4));
        cold.store(Size::Dword, slot!(path), T1);
        cold.mov(T0, slot!(spills));
        cold.jump(hot.here());
    }

    /// Logs a jump to `T0` for `--collect-jumps`.
    pub(in crate::native) fn log_jump(&mut self) {
        let routine = self.routines.misses.plain;
        self.call_routine(None, Request::new(routine, ProbeKind::Jump, 0, 0));
    }
}

/// Updates the path, the memo and the site's state. Gives 1 in `T0` for a misprediction, or 0.
fn run_contest(asm: &mut Asm, site: BranchSite, taken: bool) {
    let [state, trips] = [site.state(), site.streak(true)].map(Mem::table);
    asm.load(Size::Dword, T1, slot!(path));
    asm.lea(Size::Dword, T0, Mem::absolute(site.step(taken) as i32).indexed(T1, 4));
    asm.store(Size::Dword, slot!(path), T0);
    asm.multiply_constant(T1, T1, site.multiplier());
    asm.shift(Shift::Right, Size::Dword, T1, u32::BITS - TableLayout::OUTCOME_MEMO_BITS);
    if site.closes_loop {
        asm.alu(Alu::Xor, Size::Byte, T1, trips);
    }
    let tag = |asm: &mut Asm| asm.alu_constant(Alu::Xor, Size::Byte, T0, site.tag().into());
    decide(asm, [state, trips], tag, taken, site.closes_loop);
}

/// Gives in `T1` the name of the target in `T0`, which gets one if it is new.
fn find_name(asm: &mut Asm, site: BranchSite) {
    let target = Mem::table(TableLayout::NAMES).indexed(T1, 8);
    let (name, named) = (target.plus(4), Mem::table(TableLayout::NAMED));
    asm.multiply_constant(T1, T0, TableLayout::NAME_MULTIPLIER);
    asm.shift(Shift::Right, Size::Dword, T1, u32::BITS - TableLayout::NAME_BITS);
    asm.alu(Alu::Cmp, Size::Dword, T0, target);
    let at_once = asm.skip_if(Condition::EQUAL);

    let next = asm.here();
    asm.alu_constant(Alu::Cmp, Size::Dword, target, 0);
    let is_new = asm.skip_if(Condition::EQUAL);
    asm.alu_constant(Alu::Add, Size::Dword, T1, 1);
    asm.alu_constant(Alu::And, Size::Dword, T1, (1 << TableLayout::NAME_BITS) - 1);
    asm.alu(Alu::Cmp, Size::Dword, T0, target);
    asm.jump_if(Condition::NOT_EQUAL, next);
    let later = asm.skip();

    asm.bind(is_new);
    asm.alu_constant(Alu::Cmp, Size::Dword, named, TableLayout::MOST_NAMES as i32);
    let is_full = asm.skip_if(Condition::NOT_BELOW);
    asm.increment(Size::Dword, named);
    asm.store(Size::Dword, target, T0);
    asm.save(slot!(spills), T0);
    asm.increment(Size::Word, Mem::table(site.named()));
    asm.load(Size::Word, T0, Mem::table(site.named()));
    asm.multiply_constant(T0, T0, site.multiplier());
    asm.store(Size::Dword, name, T0);
    asm.mov(T0, slot!(spills));
    [at_once, later, is_full].into_iter().for_each(|found| asm.bind(found));
    asm.load(Size::Dword, T1, name);
}
