//! Tells spinning from work, and skips it.
//!
//! A *round* of a spin is a short slice between two hints: `pause`, `sched_yield`, or a stop in a
//! loop that changes nothing. After a round the thread is *parked*: its clock stands still until
//! another core writes a line that the round read, and then jumps to the time of that write. It
//! may be waiting for something else, so it also gets a round now and then.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};
use syscalls::Sysno;

use super::{LONGEST_TURN, SHORTEST_TURN};
use crate::linux::kernel::Kernel;
use crate::processor::{SliceReport, Stop};
use crate::registers::{Registers, XsaveArea};
use crate::{Activity, GuestAddr};

const SPINNING: Activity = Activity::Spinning(GuestAddr(0));
/// The most instructions in a round. One that writes nothing new, or ends in a yield, may be a
/// search of every thread's queue of tasks, and has more for each core.
const SHORT_ROUND: u64 = 160;
const SEARCH_PER_CORE: u64 = 400;
/// In cycles.
const SLOW_INSTRUCTION: u64 = 2;
/// The instructions for which a loop without hints is tried.
const TRIAL: u64 = 32;
/// Rounds that read nothing are a delay, which is not skipped until it has had this many.
const LONGEST_DELAY: u32 = 1024;
/// A thread is parked for half as long as it has spun, within these bounds; the upper is for each
/// core.
const PARKING: (u64, u64) = (1_000, 25_000);

/// Where loops without hints have been found to spin.
#[derive(Default)]
pub(super) struct SpinSites(FxHashSet<GuestAddr>);

#[derive(Clone, Copy, Default)]
pub(super) struct Spin {
    /// When it began, if the last slice ended in a hint.
    since: Option<u64>,
    rounds: u32,
    /// Its instructions.
    last_round: u64,
    /// The instructions since it last waited or woke another thread.
    streak: u64,
    has_woken: bool,
    /// The registers after the last slice, if that wrote nothing.
    fingerprint: Option<u64>,
    is_on_trial: bool,
    is_parked: bool,
    is_disturbed: bool,
}

impl Spin {
    pub(super) fn limit(&self, instructions: u64) -> u64 {
        if self.is_on_trial {
            instructions.min(TRIAL)
        } else {
            instructions.max(2 * self.last_round)
        }
    }
}

impl Kernel<'_> {
    /// Reports a slice, given by its start and its instructions, as work or as spinning. Says
    /// whether that ends the turn.
    pub(super) fn follow_spin(
        &mut self,
        stop: Stop,
        report: &SliceReport,
        slice: (u64, u64),
    ) -> bool {
        let (from, instructions) = slice;
        let cores = self.multicore().seating.cores();
        let thread = self.threads.current();
        let (before, pc) = (thread.pace.spin, thread.registers.program_counter());
        let yields = stop == Stop::Syscall
            && thread.registers.pending_call().name == Some(Sysno::sched_yield);
        let is_idle = stop == Stop::SliceOver && report.has_read && !report.has_written;
        let fingerprint = is_idle.then(|| fingerprint(&thread.registers)).flatten();
        let is_stuck = fingerprint.is_some() && fingerprint == before.fingerprint;
        // A spin with a time limit reads the clock.
        let may_be_round = yields || matches!(stop, Stop::Pause | Stop::Query(_));
        let may_search = yields || !report.has_claimed;
        let longest = if may_search { SEARCH_PER_CORE * (cores + 4) } else { SHORT_ROUND };
        let is_round =
            is_stuck || before.since.is_some() && may_be_round && instructions <= longest;
        if is_stuck {
            self.multicore().spin_sites.0.insert(pc);
        }
        let is_on_trial = is_idle && self.multicore().spin_sites.0.contains(&pc);
        if is_on_trial && !before.is_on_trial {
            self.limit_turns(SHORTEST_TURN);
        }
        self.report_span(from, if is_round { SPINNING } else { Activity::Working });

        let thread = self.threads.current_mut();
        let is_hint = is_stuck || yields || stop == Stop::Pause;
        let since = if is_round { before.since.or(Some(from)) } else { None };
        let since = since.or(is_hint.then_some(thread.clock));
        let rounds = if is_round { before.rounds.saturating_add(1) } else { 0 };
        // One that wakes others in every slice is passing a lock, and has no wait to come to.
        let has_woken = !report.disturbed.is_empty();
        let has_met = is_hint || has_woken && !before.has_woken;
        let streak = if has_met { 0 } else { before.streak + instructions };
        let last_round = if is_round { instructions } else { 0 };
        thread.pace.spin = Spin {
            since,
            rounds,
            last_round,
            streak,
            has_woken,
            fingerprint,
            is_on_trial,
            ..Spin::default()
        };
        if yields {
            self.yield_core();
        }
        if is_round && is_hint && (report.has_read || rounds > LONGEST_DELAY) {
            self.park(cores);
            return true;
        }
        yields
    }

    fn yield_core(&mut self) {
        let from = self.threads.current().clock;
        self.system_call(self.threads.current().registers.pending_call());
        if self.current_is_runnable() {
            self.report_span(from, SPINNING);
            let core = self.threads.current().pace.core;
            let seating = &mut self.multicore().seating;
            core.filter(|_| seating.has_queue()).into_iter().for_each(|it| seating.cut_short(it));
        }
    }

    fn park(&mut self, cores: u64) {
        if !self.current_is_runnable() {
            return;
        }
        let thread = self.threads.current_mut();
        let spun = thread.clock - thread.pace.spin.since.unwrap_or(thread.clock);
        thread.pace.due = Some(thread.clock + (spun / 2).clamp(PARKING.0, PARKING.1 * cores));
        thread.pace.stopped = Some((SPINNING, thread.clock));
        thread.pace.spin.is_parked = true;
    }

    /// Another core has written, at `time`, a line that the thread on `core` has just read.
    pub(super) fn disturb(&mut self, core: u32, time: u64) {
        let Some(id) = self.multicore().seating.thread_on(core) else { return };
        let Some(thread) = self.threads.get(id).filter(|it| it.pace.spin.is_parked) else { return };
        let earlier = thread.pace.due.filter(|_| thread.pace.spin.is_disturbed);
        let due = time.max(thread.clock).max(earlier.unwrap_or(0));
        self.unschedule(id);
        let pace = &mut self.threads[id].pace;
        (pace.due, pace.spin.is_disturbed) = (Some(due), true);
        self.enqueue(id);
    }

    /// While nothing else happens in simulated time, a spin takes only the time that it executes.
    pub(super) fn end_parking(&mut self) {
        if !std::mem::take(&mut self.threads.current_mut().pace.spin.is_parked) {
            return;
        }
        let spin = self.threads.current().pace.spin;
        let time_passes = spin.is_disturbed
            || self.has_worker()
            || self.is_deterministic() && !self.scheduler.timers.is_empty();
        let horizon = if time_passes { u64::MAX } else { self.scheduler.present };
        let thread = self.threads.current_mut();
        thread.clock = thread.clock.max(thread.pace.due.unwrap_or(0).min(horizon));
    }

    /// A thread may run on until the next is due. But one that others spin for must not get as far
    /// as its next wait before they have seen it end theirs, so its turn is a part of its work so far.
    pub(super) fn fit_turn(&self, turn: u64) -> u64 {
        let thread = self.threads.current();
        if self.scheduler.queue.iter().any(|&(.., id)| self.threads[id].pace.spin.is_parked) {
            return turn.min((thread.pace.spin.streak / 2).max(2 * SHORTEST_TURN));
        }
        let next = self.scheduler.queue.first().map_or(u64::MAX, |&(due, ..)| due);
        (next.saturating_sub(thread.clock) / SLOW_INSTRUCTION).min(LONGEST_TURN).max(turn)
    }

    /// Whether a thread other than the current one can run, and has more to do than spin.
    pub(super) fn has_worker(&self) -> bool {
        let mut others = self.scheduler.queue.iter().map(|&(.., id)| self.threads[id].pace.spin);
        others.any(|spin| !spin.is_parked || spin.is_disturbed)
            || self.multicore.as_ref().is_some_and(|it| it.has_queued_threads())
    }
}

fn fingerprint(registers: &Registers) -> Option<u64> {
    let Registers::X86(registers) = registers else { return None };
    let floats = &registers.extended.0[..XsaveArea::XMM + 16 * 16];
    Some(FxBuildHasher.hash_one((registers.general, registers.rip, floats)))
}
