//! A thread that calls MPI: its work clock, and when it is excluded from the profile.
//!
//! A program may poll by itself, as in `while (!done) MPI_Test(...)`. The rounds of such a *spin*
//! depend on real time, so they are no work. But that a failed poll is followed by another is known
//! only afterwards. So the work clock takes each round back, and once a spin has lasted, the thread
//! stays excluded between its polls. A site where that guess was once wrong is not guessed at again.

use emul_emulator::{Guest, GuestControl};

use super::trace::Trace;

/// The most instructions in a round of a spin, and in one that sleeps or yields.
const SPIN: u64 = 24;
const SLEEPY_SPIN: u64 = 300;
const LASTING_ROUNDS: u32 = 8;
/// Fewer cycles than this are a round, however much other threads have executed meanwhile.
const FEW_CYCLES: u64 = 300;
const GAVE_UP: &str = "a little work after a polling loop that gave up";

struct FailedPoll {
    site: u32,
    /// When it returned.
    instructions: u64,
    cycles: u64,
    clock: u64,
    has_slept: bool,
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

    /// A poll is returning without success.
    pub(super) fn failed(
        &mut self,
        site: u32,
        clock: u64,
        trace: &mut Trace,
        guest: &mut dyn GuestControl,
    ) {
        let (instructions, cycles) = (guest.instructions(), guest.cycles());
        self.failed = Some(FailedPoll { site, instructions, cycles, clock, has_slept: false });
        let site = &mut trace.sites[site as usize];
        site.stored.failed_polls += 1;
        if self.rounds < LASTING_ROUNDS || site.gives_up {
            self.include(guest);
        }
        if self.rounds > 0 {
            std::thread::yield_now();
        }
    }

    /// Whether the thread has done no more than go round a spin since its poll failed.
    fn is_spinning(&self, trace: &mut Trace, guest: &dyn Guest) -> bool {
        let Some(poll) = &self.failed else { return false };
        let most = if poll.has_slept { SLEEPY_SPIN } else { SPIN };
        let is_spinning = guest.instructions() - poll.instructions <= most;
        if !is_spinning && self.is_excluded() && guest.cycles() - poll.cycles > FEW_CYCLES {
            trace.sites[poll.site as usize].gives_up = true;
            trace.omit(GAVE_UP);
        }
        is_spinning
    }

    /// The thread has run for a while, and is in no call.
    pub(super) fn progressed(&mut self, trace: &mut Trace, guest: &mut dyn GuestControl) {
        if self.is_excluded() {
            self.is_spinning(trace, guest);
            self.include(guest);
        }
    }

    /// It enters a call, at this time on its work clock.
    pub(super) fn entering(&mut self, clock: u64, trace: &mut Trace, guest: &dyn Guest) {
        let is_spinning = self.is_spinning(trace, guest);
        self.rounds = if is_spinning { self.rounds.saturating_add(1) } else { 0 };
        let Some(poll) = self.failed.take() else { return };
        let (work, site) = (clock.saturating_sub(poll.clock), &mut trace.sites[poll.site as usize]);
        if is_spinning {
            self.spun += work;
        } else {
            site.stored.polls_before_work += 1;
            site.stored.work_after_polls += work;
        }
    }
}
