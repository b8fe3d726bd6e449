//! This process's part in taking turns with the others of the run. [`Rota`] has the rules.

use syscalls::Sysno;

use crate::linux::call::Call;
use crate::linux::clock::{CYCLES_PER_NANOSECOND, Clock};
use crate::linux::host::{self, FileStatus};
use crate::linux::kernel::Kernel;
use crate::linux::scheduler::{Cause, State, Wait};
use crate::linux::thread::Thread;
use crate::linux::world::rota::watch::Vigil;
use crate::linux::world::rota::{Activity, Standing};
use crate::linux::world::{Determinism, Rota};

/// The bounds, in real nanoseconds, on how often descriptors are looked at while nothing runs.
const POLL_INTERVALS: [u64; 2] = [250_000, 20_000_000];
/// How often every process gets a look then.
const FULL_ROUND: u64 = 250_000_000;
/// A process that is behind the others still sees the clock move by this many cycles in a call.
const CLOCK_STEP: u64 = 30;

impl Kernel<'_> {
    /// Returns once this process has the turn, and some thread can run.
    pub(in crate::linux::kernel) fn await_turn_to_run(&mut self) {
        loop {
            self.die_if_doomed();
            let mut seen = None;
            if self.rota().holds_turn() {
                self.attend_to_tool();
                seen = Some(self.rota().events());
                self.retry_polls();
                self.collect_news();
                if self.scheduler.ready_count() > 0 && self.keeps_turn() {
                    return;
                }
            }
            self.publish_standing(seen);
            self.await_turn();
        }
    }

    /// Whether other processes are waiting while this one runs.
    pub(in crate::linux) fn has_company(&self) -> bool {
        self.world.rota().is_some_and(Rota::has_company)
    }

    /// Lets the processes that wait look at what this one has done.
    pub(in crate::linux) fn end_process_turn(&mut self) {
        self.rota_mut().give_way();
        self.scheduler.cut_turn_short();
    }

    /// The current thread is only waiting for something, so another process may as well run.
    pub(in crate::linux) fn give_way_to_process(&mut self) {
        if self.scheduler.ready_count() == 0 && !self.scheduler.simulates_cores() {
            let due = self.rota_mut().give_way();
            self.scheduler.spin_until(due.unwrap_or(0));
        }
    }

    /// The same, if the thread's last two slices have ended in one state.
    pub(in crate::linux) fn give_way_if_stuck(&mut self, fingerprint: Option<u64>) {
        if self.rota_mut().is_stuck_at(fingerprint) {
            self.give_way_to_process();
        }
    }

    /// Called before each call of a deterministic run.
    pub(in crate::linux) fn announce_call(&mut self, is_self_contained: bool) {
        if self.has_company() {
            self.scheduler.advance_clock(self.clock().cycles().saturating_add(CLOCK_STEP));
            self.share_time();
        }
        if !is_self_contained {
            self.rota().count_event();
            self.rota().set_activity(Activity::Calling);
        }
    }

    pub(in crate::linux) fn set_activity(&self, activity: Activity) {
        self.world.rota().inspect(|rota| rota.set_activity(activity));
    }

    pub(super) fn share_time(&self) {
        self.rota().share_time(self.clock().cycles(), self.scheduler.present());
    }

    pub(super) fn rota(&self) -> &Rota {
        self.world.rota().expect("the run is deterministic")
    }

    pub(super) fn rota_mut(&mut self) -> &mut Rota {
        self.world.rota_mut().expect("the run is deterministic")
    }

    fn keeps_turn(&mut self) -> bool {
        if let Some(waited) = self.rota().end_lull() {
            self.woken_from_outside(waited);
        }
        self.scheduler.next_due().is_some_and(|due| self.rota_mut().may_run(due))
    }

    /// A wait with a deadline takes its real length if something outside ends it. Otherwise a
    /// process that keeps being woken would never get there.
    fn woken_from_outside(&mut self, waited: u64) {
        if let Some(left) = self.rota().lull().until_deadline {
            self.note_leak("whether something outside the run happens before a timeout");
            let passed = waited.min(left / CYCLES_PER_NANOSECOND);
            self.scheduler.jump_to(self.clock().after(passed));
        }
    }

    fn publish_standing(&mut self, seen: Option<u64>) {
        let Some(determinism) = self.world.determinism() else { return };
        let deadline = self.scheduler.next_deadline().map(|(deadline, _)| deadline);
        let waits = || self.threads.iter().map(|thread| (thread, self.scheduler.state(thread.id)));
        let standing = Standing {
            due: self.scheduler.next_due(),
            deadline: deadline.into_iter().chain(self.next_timer()).min().map(Clock::cycles_at),
            seen,
            hears_outside: waits().any(|(thread, state)| hears_outside(determinism, thread, state)),
            sleeps_in_kernel: !self.rota().has_strays()
                && waits().any(|(thread, state)| {
                    state == State::InKernel && acts_when_woken(determinism, &thread.call)
                }),
        };
        self.share_time();
        self.rota_mut().publish(standing);
    }

    /// Passes the turn on, or waits for it, until this process is the one to have it.
    fn await_turn(&mut self) {
        self.leave_busy_carrier();
        self.time_to_reminder();
        let mut vigil = Vigil::default();
        loop {
            self.die_if_doomed();
            if !self.rota().holds_turn() {
                self.wait_without_turn(&mut vigil);
                continue;
            }
            self.rota().set_activity(Activity::Working);
            self.rota().see_off();
            self.rota().set_errand(false);
            self.attend_to_tool();
            match self.rota().choose() {
                Some(next) if next == self.rota().own_seat() => break,
                Some(next) => self.rota().pass_to(next),
                None => self.idle_with_turn(),
            }
        }
        let (clock, present) = self.rota().time();
        self.scheduler.advance_clock(clock);
        self.scheduler.set_present(present);
        self.rota_mut().find_sleepers();
        // The others may have woken calls of this process, which have yet to return.
        self.settle();
    }

    fn wait_without_turn(&mut self, vigil: &mut Vigil) {
        self.rota().sleep();
        if self.rota().holds_turn() {
            return;
        }
        let has_news = |thread: &Thread| match self.scheduler.state(thread.id) {
            State::InKernel => !thread.carrier.is_busy(),
            _ => thread.carrier.caught_signal().is_some(),
        };
        if self.threads.iter().any(has_news) {
            self.rota().ask_for_look();
        }
        self.rota().set_errand(self.tool_needs_attention());
        if let Some(leak) = self.rota().check_on_holder(vigil) {
            self.note_leak(leak);
        }
    }

    /// With nothing to run anywhere, jumps to the next deadline. If something outside may wake a
    /// thread first, it gets as long in real time, during which the simulated clock stands still.
    fn idle_with_turn(&mut self) {
        let (lull, waited) = (self.rota().lull(), self.rota().idle_time());
        let left = lull.until_deadline.map(|cycles| match lull.hears_outside {
            true => (cycles / CYCLES_PER_NANOSECOND).saturating_sub(waited),
            false => 0,
        });
        if let (Some(0), Some(cycles)) = (left, lull.until_deadline) {
            self.rota().end_lull();
            return self.rota().skip(cycles);
        }
        let polls =
            self.has_company() || self.world.determinism().is_some_and(|it| it.has_pollers());
        let interval = polls.then(|| (waited / 8).clamp(POLL_INTERVALS[0], POLL_INTERVALS[1]));
        let reminder = self.time_to_reminder().map(|it| it.as_nanos() as u64);
        if let Some(nap) = [left, interval, reminder].into_iter().flatten().min() {
            let end = host::monotonic_time().saturating_add(nap);
            self.carriers.set_alarm(end, host::current_carrier());
        }
        host::park();
        self.rota().ask_for_look();
        self.rota().call_round(waited / FULL_ROUND != self.rota().idle_time() / FULL_ROUND);
    }
}

/// Whether something other than the run's threads and timers is likely to end a thread's wait.
fn hears_outside(determinism: &Determinism, thread: &Thread, state: State) -> bool {
    let call = &thread.call;
    match state {
        _ if call.awaits_signal() || call.awaits_child() || call.is_clone() => false,
        State::InKernel if call.receives() => determinism.is_exposed(call.int(0)),
        State::InKernel => true,
        State::Waiting(Wait { cause: Cause::Poll, .. }) => determinism.watches_outside(),
        _ => false,
    }
}

/// Whether a call that sleeps in the host kernel could race with the next call of its waker, as one
/// does that goes on to take a lock or data.
fn acts_when_woken(determinism: &Determinism, call: &Call) -> bool {
    use Sysno::*;
    if call.receives() || call.sends() {
        return FileStatus::of(call.int(0)).is_ok_and(|file| !determinism.leads_outside(&file));
    }
    let only_returns = matches!(call.name, Some(futex | futex_wait | futex_waitv));
    !only_returns && !call.awaits_signal() && !call.is_clone()
}
