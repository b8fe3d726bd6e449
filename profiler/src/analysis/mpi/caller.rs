//! A thread that calls MPI: its work clock, and when it is excluded from the profile.
//!
//! A program may poll by itself, as in `while (!done) MPI_Test(...)`. The rounds of such a *spin*
//! depend on real time, so they are no work. But that a failed poll is followed by another is known
//! only afterwards. So the work clock takes each round back, and once a spin has lasted, the thread
//! stays excluded between its polls. A site where that guess was once wrong is not guessed at again.

use std::collections::VecDeque;

use emul_emulator::{Guest, GuestControl, StandingAnswer};

use super::polls::Subject;
use super::trace::Trace;

/// The most instructions in a round of a spin, and in one that sleeps or yields.
const SPIN: u64 = 24;
const SLEEPY_SPIN: u64 = 300;
const LASTING_ROUNDS: u32 = 8;
/// Fewer cycles than this are a round, however much other threads have executed meanwhile.
const FEW_CYCLES: u64 = 300;
const MOST_FINDS: usize = 64;
const GAVE_UP: &str = "a little work after a polling loop that gave up";

/// A poll that has found nothing.
#[derive(Clone, Copy)]
pub(super) struct Failure {
    pub site: u32,
    /// It had no active request.
    pub is_idle: bool,
}

impl Failure {
    fn label(self) -> u32 {
        self.site << 1 | u32::from(self.is_idle)
    }

    fn labelled(label: u32) -> Self {
        Self { site: label >> 1, is_idle: label & 1 == 1 }
    }

    fn count(self, polls: u64, trace: &mut Trace) {
        let site = &mut trace.sites[self.site as usize].stored;
        site.failed_polls += polls;
        site.polling.idle += if self.is_idle { polls } else { 0 };
    }

    /// So many were followed by this work in all.
    fn count_work(self, polls: u64, work: u64, until_poll: bool, trace: &mut Trace) {
        trace.add_polls(self.site, polls);
        let site = &mut trace.sites[self.site as usize].stored;
        site.polling.work_between += if until_poll { work } else { 0 };
        if !self.is_idle {
            site.polls_before_work += polls;
            site.work_after_polls += work;
        }
    }
}

struct FailedPoll {
    failure: Failure,
    /// When it returned.
    instructions: u64,
    cycles: u64,
    clock: u64,
    has_slept: bool,
}

struct Find {
    subject: Subject,
    site: u32,
    clock: u64,
}

#[derive(Default)]
pub(super) struct Caller {
    /// The thread's cycles when it was excluded, and all that it has spent so before.
    excluded_at: Option<u64>,
    excluded: u64,
    /// What the work clock has taken back.
    spun: u64,
    failed: Option<FailedPoll>,
    rounds: u32,
    /// The polls in a row that have failed and been followed by work.
    streak: u64,
    /// The latest polls that found something, and have not been made again.
    finds: VecDeque<Find>,
}

impl Caller {
    pub(super) fn is_excluded(&self) -> bool {
        self.excluded_at.is_some()
    }

    /// Those of the calls that have returned.
    pub(super) fn excluded_cycles(&self) -> u64 {
        self.excluded
    }

    /// With simulated cores, the clock that they share, from which the emulator cuts MPI's time.
    pub(super) fn clock(&self, has_cores: bool, guest: &dyn Guest) -> u64 {
        let own = || self.excluded_at.unwrap_or_else(|| guest.cycles()) - self.excluded;
        if has_cores { guest.clock() } else { own() }.saturating_sub(self.spun)
    }

    pub(super) fn exclude(&mut self, guest: &mut dyn GuestControl) {
        self.excluded_at.get_or_insert(guest.cycles());
        guest.set_excluded(true);
    }

    pub(super) fn include(&mut self, guest: &mut dyn GuestControl) {
        if let Some(since) = self.excluded_at.take() {
            self.excluded += guest.cycles().saturating_sub(since);
            guest.set_excluded(false);
        }
    }

    /// Says whether its last call was a poll that failed.
    pub(super) fn slept(&mut self) -> bool {
        self.failed.iter_mut().for_each(|poll| poll.has_slept = true);
        self.failed.is_some()
    }

    /// A poll is returning without success. `answer` says how it could be repeated.
    pub(super) fn failed(
        &mut self,
        failure: Failure,
        answer: impl FnOnce(&dyn Guest) -> Option<StandingAnswer>,
        clock: u64,
        trace: &mut Trace,
        guest: &mut dyn GuestControl,
    ) {
        let (instructions, cycles) = (guest.instructions(), guest.cycles());
        self.failed = Some(FailedPoll { failure, instructions, cycles, clock, has_slept: false });
        failure.count(1, trace);
        if self.rounds < LASTING_ROUNDS || trace.sites[failure.site as usize].gives_up {
            self.include(guest);
        }
        if self.rounds > 0 {
            std::thread::yield_now();
        }
        // So news is at most half as late again as it was.
        let (times, label) = (self.streak / 2, failure.label());
        let answer = (times > 0).then(|| answer(guest)).flatten();
        let answer = answer.map(|it| StandingAnswer { label, times, pause: SPIN + 1, ..it });
        guest.keep_answering(answer.as_ref());
    }

    /// Any other call is returning, which may have changed what a poll would find.
    pub(super) fn succeeded(&mut self, guest: &mut dyn GuestControl) {
        self.end_streak(guest);
        self.include(guest);
    }

    /// That call was a poll.
    pub(super) fn found(&mut self, subject: Subject, site: u32, clock: u64, trace: &mut Trace) {
        trace.sites[site as usize].stored.polling.finds += 1;
        self.finds.truncate(MOST_FINDS - 1);
        self.finds.push_front(Find { subject, site, clock });
    }

    /// That call was a wait or a collective, so whatever polls next is another loop.
    pub(super) fn synchronised(&mut self) {
        self.finds.clear();
    }

    fn end_streak(&mut self, guest: &mut dyn GuestControl) {
        if std::mem::take(&mut self.streak) > 0 {
            guest.withdraw_answers();
        }
    }

    /// Counts the polls that the emulator has answered, of which the last is now the one that failed.
    pub(super) fn catch_up(
        &mut self,
        has_cores: bool,
        trace: &mut Trace,
        guest: &mut dyn GuestControl,
    ) {
        if self.streak == 0 {
            return;
        }
        let (answered, clock) = (guest.take_answered(), self.clock(has_cores, guest));
        let all: u64 = answered.counts.iter().map(|it| it.1).sum();
        let Some(poll) = self.failed.as_mut().filter(|_| all > 0) else { return };
        let work = clock.saturating_sub(poll.clock);
        for (label, polls) in answered.counts {
            let share = u128::from(work) * u128::from(polls) / u128::from(all);
            Failure::labelled(label).count(polls, trace);
            Failure::labelled(label).count_work(polls, share as u64, true, trace);
        }
        self.streak += all;
        poll.instructions = guest.instructions().saturating_sub(answered.since_last);
        poll.clock = clock;
    }

    /// Whether the thread has done no more than go round a spin since its poll failed.
    fn is_spinning(&self, trace: &mut Trace, guest: &dyn Guest) -> bool {
        let Some(poll) = &self.failed else { return false };
        let most = if poll.has_slept { SLEEPY_SPIN } else { SPIN };
        let is_spinning = guest.instructions() - poll.instructions <= most;
        if !is_spinning && self.is_excluded() && guest.cycles() - poll.cycles > FEW_CYCLES {
            trace.sites[poll.failure.site as usize].gives_up = true;
            trace.omit(GAVE_UP);
        }
        is_spinning
    }

    /// The thread has run for a while, and is in no call.
    pub(super) fn progressed(&mut self, trace: &mut Trace, guest: &mut dyn GuestControl) {
        // MPI itself is asked at least this often.
        guest.withdraw_answers();
        if self.is_excluded() {
            self.is_spinning(trace, guest);
            self.include(guest);
        }
    }

    /// It enters a call, at this time on its work clock. Only a poll has a subject.
    pub(super) fn entering(
        &mut self,
        subject: Option<Subject>,
        clock: u64,
        trace: &mut Trace,
        guest: &mut dyn GuestControl,
    ) {
        let earlier = subject.and_then(|it| self.finds.iter().position(|find| find.subject == it));
        if let Some(find) = earlier.and_then(|index| self.finds.remove(index)) {
            let polling = &mut trace.sites[find.site as usize].stored.polling;
            polling.resumed += 1;
            polling.work_until_resumed += clock.saturating_sub(find.clock);
        }
        let is_spinning = self.is_spinning(trace, guest);
        self.rounds = if is_spinning { self.rounds.saturating_add(1) } else { 0 };
        let Some(poll) = self.failed.take() else { return };
        let work = clock.saturating_sub(poll.clock);
        if is_spinning {
            self.spun += work;
            self.end_streak(guest);
        } else {
            self.streak += 1;
            poll.failure.count_work(1, work, subject.is_some(), trace);
        }
    }
}
