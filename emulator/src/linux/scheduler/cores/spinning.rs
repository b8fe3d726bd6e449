//! Tells spinning from work.
//!
//! A *round* of a spin is a short slice between two hints: `pause`, `sched_yield`, or a stop in a
//! loop that changes nothing. After a round the thread is *parked*: its time stands still until
//! another core writes a line that the round read, and then jumps to the time of that write. It
//! may be waiting for something else, so it also gets a round now and then.

use rustc_hash::FxHashSet;

use crate::GuestAddr;
use crate::execution::Stop;
use crate::linux::scheduler::turn::{CallKind, Executed};

/// The most instructions in a round. One that writes nothing new, or ends in a yield, may be a
/// search of every thread's queue of tasks, and has more for each core.
const SHORT_ROUND: u64 = 160;
const SEARCH_PER_CORE: u64 = 400;
/// The instructions for which a loop without hints is tried.
const TRIAL: u64 = 32;
/// Rounds that read nothing are a delay, which is not skipped until it has had this many.
const LONGEST_DELAY: u32 = 1024;
/// A thread is parked for half as long as it has spun, within these bounds in cycles.
const SHORTEST_PARKING: u64 = 1_000;
const LONGEST_PARKING_PER_CORE: u64 = 25_000;

/// Where loops without hints have been found to spin.
#[derive(Default)]
pub(super) struct SpinSites(FxHashSet<GuestAddr>);

/// What a thread's last slices say about it.
#[derive(Clone, Copy, Default)]
pub(super) struct Spin {
    /// When it began to spin, if the last slice ended in a hint.
    since: Option<u64>,
    rounds: u32,
    /// The instructions in the last slice, if that was a round.
    last_round: u64,
    /// The instructions since it last waited or woke another thread.
    work_since_meeting: u64,
    has_woken: bool,
    fingerprint: Option<u64>,
    /// It has stopped where a loop spun before, and gets a short slice to show whether it does too.
    is_on_trial: bool,
}

pub(super) struct Verdict {
    pub is_round: bool,
    pub parks: bool,
    pub begins_trial: bool,
}

impl Spin {
    pub(super) fn slice_length(&self, instructions: u64) -> u64 {
        if self.is_on_trial {
            instructions.min(TRIAL)
        } else {
            instructions.max(2 * self.last_round)
        }
    }

    pub(super) fn work_since_meeting(&self) -> u64 {
        self.work_since_meeting
    }

    /// When a thread that is parked at `time` gets its next round.
    pub(super) fn next_round(&self, time: u64, cores: u64) -> u64 {
        let spun = time - self.since.unwrap_or(time);
        time + (spun / 2).clamp(SHORTEST_PARKING, LONGEST_PARKING_PER_CORE * cores)
    }

    /// Judges a slice that took the time from `from` to `to`.
    pub(super) fn observe(
        &mut self,
        slice: &Executed,
        [from, to]: [u64; 2],
        sites: &mut SpinSites,
        cores: u64,
    ) -> Verdict {
        let Executed { stop, ref report, program_counter, fingerprint, .. } = *slice;
        let (before, instructions) = (*self, slice.work.instructions);
        let yields = slice.call == Some(CallKind::Yield);
        let is_stuck = fingerprint.is_some() && fingerprint == before.fingerprint;
        // A spin with a time limit reads the clock.
        let may_be_round = yields || matches!(stop, Stop::Pause | Stop::Query(_));
        // libomp pauses after each task.
        let may_be_round = may_be_round && !report.has_progressed;
        let may_search = yields || !report.has_claimed;
        let longest = if may_search { SEARCH_PER_CORE * (cores + 4) } else { SHORT_ROUND };
        let is_round =
            is_stuck || before.since.is_some() && may_be_round && instructions <= longest;
        if is_stuck {
            sites.0.insert(program_counter);
        }

        let is_hint = is_stuck || (yields || stop == Stop::Pause) && !report.has_progressed;
        // One that wakes others in every slice is passing a lock, and has no wait to come to.
        let has_woken = !report.disturbed.is_empty();
        let has_met = is_hint || has_woken && !before.has_woken;
        *self = Self {
            since: if is_round { before.since.or(Some(from)) } else { is_hint.then_some(to) },
            rounds: if is_round { before.rounds.saturating_add(1) } else { 0 },
            last_round: if is_round { instructions } else { 0 },
            work_since_meeting: if has_met { 0 } else { before.work_since_meeting + instructions },
            has_woken,
            fingerprint,
            is_on_trial: fingerprint.is_some() && sites.0.contains(&program_counter),
        };
        Verdict {
            is_round,
            parks: is_round && is_hint && (report.has_read || self.rounds > LONGEST_DELAY),
            begins_trial: self.is_on_trial && !before.is_on_trial,
        }
    }
}
