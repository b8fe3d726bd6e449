//! Scheduling on simulated cores, so that each thread's clock tells what a real run would take.
//!
//! The thread that is furthest behind still runs next, but it needs a core. Threads see each
//! other's memory up to a turn early or late, so turns shrink while they share lines or meet at
//! locks, and grow again while they do not. All of a thread's time is reported as some `Activity`.

mod seating;
mod spinning;

use emul_cachesim::ThreadCosts;
use syscalls::Sysno;

use super::arch::Call;
use super::clock::CYCLES_PER_NANOSECOND;
use super::host::RESTART;
use super::kernel::Kernel;
use super::thread::{Cause, State};
use crate::processor::{Placement, SliceReport, Stop};
use crate::{Activity, GuestAddr, ThreadId};
use seating::Seating;
use spinning::{Spin, SpinSites};

/// The instructions in a turn: at most, while lines are contended, and after a lock was found taken.
const LONGEST_TURN: u64 = 32_000;
const CONTENDED_TURN: u64 = 8_000;
const SHORTEST_TURN: u64 = 400;

pub(super) struct Multicore {
    costs: ThreadCosts,
    seating: Seating,
    spin_sites: SpinSites,
    turn: u64,
    /// Varies the turns, so that they keep no step with the program's loops.
    jitter: u32,
}

impl Multicore {
    pub(super) fn new(cores: u32, costs: ThreadCosts) -> Self {
        let (seating, spin_sites) = (Seating::new(cores), SpinSites::default());
        Self { costs, seating, spin_sites, turn: LONGEST_TURN, jitter: 0 }
    }

    pub(super) fn has_queued_threads(&self) -> bool {
        self.seating.has_queue()
    }

    fn next_turn(&mut self) -> u64 {
        self.jitter = self.jitter.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        self.turn = (self.turn + self.turn / 8).min(LONGEST_TURN);
        self.turn * (96 + u64::from(self.jitter >> 26)) / 128
    }
}

/// A thread's part of the state.
#[derive(Clone, Default)]
pub(super) struct Pace {
    /// The core that it has, or had last.
    pub core: Option<u32>,
    /// Its place in the scheduler's queue, where that is not its clock.
    pub due: Option<u64>,
    /// Why it stopped and when, until that wait is reported.
    stopped: Option<(Activity, u64)>,
    /// When its timed wait ends on the simulated clock.
    timeout: Option<u64>,
    /// Its wait has timed out in real time, and the other threads have yet to get that far.
    is_ahead: bool,
    is_queued: bool,
    /// It has let the others catch up before the call that it is about to make.
    has_deferred: bool,
    spin: Spin,
}

impl Kernel<'_> {
    pub(super) fn schedule_on_cores(&mut self) -> ! {
        loop {
            if self.take_seat() {
                self.end_wait();
                self.take_turn_on_core();
                self.scheduler.running = None;
                self.begin_wait();
                self.leave_seat();
            }
            self.threads.current = self.next_thread();
        }
    }

    fn multicore(&mut self) -> &mut Multicore {
        self.multicore.as_mut().expect("cores are simulated")
    }

    pub(super) fn placement(&self) -> Option<Placement> {
        let thread = self.threads.current();
        thread.pace.core.map(|core| Placement { core, clock: thread.clock })
    }

    fn take_turn_on_core(&mut self) {
        self.scheduler.begin_turn(self.threads.current, self.threads.count() == 1);
        let turn = self.multicore().next_turn();
        let end = self.threads.current().work.instructions + self.fit_turn(turn);
        loop {
            self.deliver_signals();
            if !self.current_is_runnable() {
                return;
            }
            let thread = self.threads.current();
            let (from, before) = (thread.clock, thread.work.instructions);
            let stop = self.run_slice(thread.pace.spin.limit(end - before));
            let report = self.processor.take_report();
            self.adjust_to(&report);
            let executed = self.threads.current().work.instructions - before;
            if self.follow_spin(stop, &report, (from, executed)) {
                return;
            }
            match stop {
                Stop::Syscall => self.call_on_core(),
                Stop::Pause => {}
                _ => self.handle(stop),
            }
            if !self.current_is_runnable() || self.scheduler.turn_is_over {
                return;
            }
            if self.threads.current().work.instructions >= end {
                // A change of carrier is too slow for threads that keep waking each other.
                return if self.multicore().turn == LONGEST_TURN {
                    self.settle_in()
                };
            }
            if self.collect_news() || !self.current_is_runnable() {
                return;
            }
        }
    }

    fn adjust_to(&mut self, report: &SliceReport) {
        self.spend(report.delay);
        report.disturbed.iter().for_each(|&(core, time)| self.disturb(core, time));
        if report.has_collided {
            self.limit_turns(SHORTEST_TURN);
        } else if report.is_contended {
            self.limit_turns(CONTENDED_TURN);
        }
    }

    fn limit_turns(&mut self, instructions: u64) {
        let multicore = self.multicore();
        multicore.turn = multicore.turn.min(instructions);
    }

    /// Reports the current thread's time from `from` until now.
    fn report_span(&mut self, from: u64, activity: Activity) {
        let thread = self.threads.current();
        if thread.clock > from {
            let span = [from, thread.clock];
            self.processor.spent(thread.id, &thread.registers, &self.memory, span, activity);
        }
    }

    fn spend_on(&mut self, cycles: u32, activity: Activity) {
        let from = self.threads.current().clock;
        self.spend(cycles.into());
        self.report_span(from, activity);
    }

    /// Makes a system call, and adds the kernel's time where threads depend on it.
    fn call_on_core(&mut self) {
        let (id, costs) = (self.threads.current, self.multicore().costs);
        let call = self.threads[id].registers.pending_call();
        let is_futex = call.name == Some(Sysno::futex);
        let at_futex = Activity::AtFutex(call.address(0));
        if !std::mem::take(&mut self.threads[id].pace.has_deferred) {
            if is_futex {
                self.spend_on(costs.futex_call, at_futex);
            }
            if self.defer(call) {
                return;
            }
        }
        let ready = |it: &mut Self| it.scheduler.queue.len() + it.multicore().seating.queued();
        let (queued, threads) = (ready(self), self.threads.count());
        self.system_call(call);
        if ready(self) > queued && self.current_is_runnable() {
            self.limit_turns(CONTENDED_TURN);
            self.scheduler.end_turn();
            if is_futex {
                self.spend_on(costs.wake_call, at_futex);
            } else if self.threads.count() > threads {
                self.spend_on(costs.thread_creation, Activity::Working);
            }
        }
    }

    /// A thread must not end before those that are behind have looked. Nor must it sleep on a word
    /// that was set by one that is ahead, and that would have been cleared before the kernel read it.
    fn defer(&mut self, call: Call) -> bool {
        let operation = call.int(1) & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME);
        let clock = self.threads.current().clock;
        let due = match (call.name, operation) {
            (Some(Sysno::futex), libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET) => {
                let others = self.scheduler.queue.iter().map(|&(.., id)| &self.threads[id]);
                let running = others.filter(|thread| thread.pace.stopped.is_none());
                let latest = running.filter(|it| it.pace.due.is_none()).map(|it| it.clock).max();
                let entry = u64::from(self.multicore().costs.futex_call) / 2;
                latest.map_or(clock, |latest| clock.max(latest + entry))
            }
            (Some(Sysno::exit), _) => clock,
            _ => return false,
        };
        if self.scheduler.queue.first().is_none_or(|&(next, ..)| next > due) {
            return false;
        }
        let thread = self.threads.current_mut();
        (thread.call, thread.pace.due, thread.pace.has_deferred) = (call, Some(due), true);
        self.finish_call(self.threads.current, Err(RESTART));
        self.scheduler.end_turn();
        true
    }

    fn begin_wait(&mut self) {
        let Some(thread) = self.threads.get(self.threads.current) else { return };
        let (activity, deadline) = match thread.state {
            State::Runnable => return,
            State::InKernel | State::Starting { .. } => (Activity::InKernel, None),
            State::Waiting(wait) => match wait.cause {
                Cause::Sleep { .. } => (Activity::Sleeping, wait.deadline),
                Cause::Poll => (Activity::InKernel, wait.deadline),
                Cause::Vector => (Activity::AtFutex(GuestAddr(0)), wait.deadline),
                Cause::Futex { address, .. }
                | Cause::Lock { address }
                | Cause::Requeue { address, .. } => (Activity::AtFutex(address), wait.deadline),
            },
        };
        let left = deadline.map(|deadline| deadline.saturating_sub(self.clock.now()));
        let thread = self.threads.current_mut();
        thread.pace.stopped = Some((activity, thread.clock));
        thread.pace.timeout = left
            .map(|left| thread.clock.saturating_add(left.saturating_mul(CYCLES_PER_NANOSECOND)));
    }

    fn end_wait(&mut self) {
        self.end_parking();
        let pace = &mut self.threads.current_mut().pace;
        (pace.due, pace.is_ahead) = (None, false);
        if let Some((activity, from)) = pace.stopped.take() {
            self.report_span(from, activity);
        }
    }

    /// A thread has become runnable, and its clock is the present.
    pub(super) fn add_wake_latency(&mut self, id: ThreadId) {
        let (Some(multicore), thread) = (&self.multicore, &mut self.threads[id]) else { return };
        thread.clock += u64::from(match (thread.pace.stopped, thread.pace.core) {
            (Some((Activity::AtFutex(_), _)), _) => multicore.costs.wake_latency,
            (None, None) => multicore.costs.thread_start,
            _ => 0,
        });
        thread.pace.stopped.get_or_insert((Activity::Queued, thread.clock));
    }

    /// A wait has timed out in real time, which passes faster than simulated time. A sleep takes
    /// its full length. Another wait does only if no thread could have ended it sooner.
    pub(super) fn serve_timeout(&mut self, id: ThreadId) {
        let is_alone = !self.has_worker();
        let thread = &mut self.threads[id];
        if is_alone || matches!(thread.pace.stopped, Some((Activity::Sleeping, _))) {
            thread.clock = thread.clock.max(thread.pace.timeout.take().unwrap_or(0));
            thread.pace.is_ahead = true;
        }
    }

    /// A signal has come for a thread that is still waiting in simulated time.
    pub(super) fn cut_timeout_short(&mut self, id: ThreadId) {
        let thread = &mut self.threads[id];
        if let (true, Some((_, from))) = (thread.pace.is_ahead, thread.pace.stopped) {
            thread.clock = thread.clock.min(self.scheduler.present.max(from));
            thread.pace.is_ahead = false;
            self.unschedule(id);
            self.enqueue(id);
        }
    }

    /// Reports the waits that the end of the program cuts short.
    pub(super) fn report_open_waits(&mut self) {
        let Some(end) = self.placement().map(|placement| placement.clock) else { return };
        self.report_span(end.saturating_sub(1), Activity::Working);
        for thread in self.threads.iter_mut() {
            if let Some((activity, from)) = thread.pace.stopped.as_mut().filter(|it| it.1 < end) {
                let span = [std::mem::replace(from, end), end];
                self.processor.spent(thread.id, &thread.registers, &self.memory, span, *activity);
            }
        }
    }

    /// In a fork's child, where only the current thread is left.
    pub(super) fn reseat_after_fork(&mut self) {
        let (id, core) = (self.threads.current, self.threads.current().pace.core);
        if let Some(multicore) = &mut self.multicore {
            multicore.seating.keep_only(id, core);
        }
    }
}
