//! Scheduling on simulated cores, so that each thread's time tells what a real run would take.
//!
//! The thread that is furthest behind still runs next, but it needs a core. Threads see each
//! other's memory up to a turn early or late, so turns shrink while they share lines or meet at
//! locks, and grow again while they do not. All of a thread's time is reported in [`Span`]s.

mod assignment;
mod spinning;
mod steady;

use std::collections::VecDeque;

use emul_cachesim::ThreadCosts;

use self::assignment::Assignment;
use self::spinning::{Spin, SpinSites};
use self::steady::Fight;
use super::queue::RunQueue;
use super::turn::{CallKind, Executed, Turn};
use super::wait::{Cause, State, Wait};
use crate::execution::Stop;
use crate::linux::clock::{CYCLES_PER_NANOSECOND, Instant};
use crate::linux::thread_map::ThreadMap;
use crate::{Activity, GuestAddr, ThreadId};

/// The instructions in a turn: at most, while lines are contended, and after a lock was found taken.
const LONGEST_TURN: u64 = 32_000;
const CONTENDED_TURN: u64 = 8_000;
const SHORTEST_TURN: u64 = 400;
/// A turn with contended lines is at least one part in this many of the contention so far.
const TURNS_IN_CONTENTION: u64 = 128;
const LONGEST_CONTENDED_TURN: u64 = 128_000;
/// A cautious guess, for running a thread until the next is due.
const CYCLES_PER_INSTRUCTION: u64 = 2;
const ROUNDS_TO_LOOK: u32 = 4;
const SPINNING: Activity = Activity::Spinning(GuestAddr(0));

/// What a thread did from one time to another.
#[derive(Clone, Copy)]
pub(in crate::linux) struct Span {
    pub thread: ThreadId,
    pub times: [u64; 2],
    pub activity: Activity,
}

pub(in crate::linux) struct Cores {
    costs: ThreadCosts,
    assignment: Assignment,
    accounts: ThreadMap<Account>,
    spin_sites: SpinSites,
    turn_length: u64,
    fight: Fight,
    /// The instructions for which lines have been contended, since a thread last waited.
    contended_for: u64,
    /// Varies the turns, so that they keep no step with the program's loops.
    jitter: u32,
    before_call: BeforeCall,
    spans: VecDeque<Span>,
}

/// A thread's part of the state.
#[derive(Default)]
struct Account {
    /// Why it stopped running and when, until that has its span.
    stopped: Option<(Activity, u64)>,
    /// When its timed wait ends in simulated time.
    timeout: Option<u64>,
    /// Its wait has timed out in real time, and the other threads have yet to get that far.
    is_ahead: bool,
    /// The system call that it is about to make has been put off once already.
    is_call_deferred: bool,
    spin: Spin,
    parking: Parking,
    /// A spin may pause more than once between two looks, so it is not parked again at once.
    rounds_to_look: u32,
    /// In a long turn of a fight, the limit on its slices until it has taken a lock.
    first_slices: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Parking {
    #[default]
    No,
    Parked,
    /// It is parked, and another core has written a line that it polls.
    Disturbed,
}

/// How things stood when the running thread's system call was admitted.
#[derive(Clone, Copy, Default)]
struct BeforeCall {
    time: u64,
    runnable: usize,
    threads: usize,
}

/// Threads and their spans.
impl Cores {
    pub(in crate::linux) fn new(count: u32, costs: ThreadCosts) -> Self {
        Self {
            costs,
            assignment: Assignment::new(count),
            accounts: ThreadMap::default(),
            spin_sites: SpinSites::default(),
            turn_length: LONGEST_TURN,
            fight: Fight::default(),
            contended_for: 0,
            jitter: 0,
            before_call: BeforeCall::default(),
            spans: VecDeque::new(),
        }
    }

    pub(super) fn add(&mut self, id: ThreadId) {
        self.accounts.insert(id, Account::default());
    }

    pub(super) fn remove(&mut self, id: ThreadId) {
        self.accounts.remove(id);
        self.fight.leaves(id);
        self.assignment.remove(id);
    }

    pub(super) fn suspend(&mut self, id: ThreadId) {
        self.assignment.stop_waiting(id);
    }

    pub(super) fn after_fork(&mut self, survivor: ThreadId) {
        self.accounts.keep_only(survivor);
        self.fight.end();
        self.assignment.after_fork(survivor);
    }

    pub(super) fn core_of(&self, id: ThreadId) -> Option<u32> {
        self.assignment.core_of(id)
    }

    pub(super) fn take_span(&mut self) -> Option<Span> {
        self.spans.pop_front()
    }

    pub(super) fn close_spans(&mut self, last: ThreadId, queue: &RunQueue) {
        let end = queue[last].time;
        self.add_span(last, end.saturating_sub(1), Activity::Working, queue);
        for (thread, account) in self.accounts.iter_mut() {
            if let Some((activity, from)) = account.stopped.as_mut().filter(|it| it.1 < end) {
                let times = [std::mem::replace(from, end), end];
                self.spans.push_back(Span { thread, times, activity: *activity });
            }
        }
    }

    /// Reports a thread's time from `from` until now.
    fn add_span(&mut self, thread: ThreadId, from: u64, activity: Activity, queue: &RunQueue) {
        if queue[thread].time > from {
            self.spans.push_back(Span { thread, times: [from, queue[thread].time], activity });
        }
    }

    /// Tells of a stop whose span will come only when it is over.
    fn announce(&mut self, thread: ThreadId, activity: Activity, queue: &RunQueue) {
        self.spans.push_back(Span { thread, times: [queue[thread].time; 2], activity });
    }

    fn spend(&mut self, id: ThreadId, cycles: u32, activity: Activity, queue: &mut RunQueue) {
        let from = queue[id].time;
        queue.spend(id, cycles.into());
        self.add_span(id, from, activity, queue);
    }

    /// Whether a thread that is not running could run, and has more to do than spin.
    fn has_worker(&self, queue: &RunQueue) -> bool {
        queue.ready().any(|id| self.accounts[id].parking != Parking::Parked)
            || self.assignment.waiting_count() > 0
    }
}

/// Turns.
impl Cores {
    /// Returns the turn's length, or `None` if the thread has to wait for a core.
    pub(super) fn begin_turn(
        &mut self,
        id: ThreadId,
        queue: &mut RunQueue,
        has_deadlines: bool,
    ) -> Option<u64> {
        let has_core = self.assignment.has_core(id) || {
            self.accounts[id].stopped.get_or_insert((Activity::Queued, queue[id].time));
            self.assignment.assign(id, queue)
        };
        self.end_stop(id, queue, has_deadlines);
        if !has_core {
            self.accounts[id].stopped = Some((Activity::Queued, queue[id].time));
            self.announce(id, Activity::Queued, queue);
            self.assignment.wait_for_core(id);
            return None;
        }
        Some(self.next_turn_length(id, queue))
    }

    fn end_stop(&mut self, id: ThreadId, queue: &mut RunQueue, has_deadlines: bool) {
        let (parking, due) = (std::mem::take(&mut self.accounts[id].parking), queue[id].due.take());
        if parking != Parking::No {
            // While nothing else happens in simulated time, a spin takes only what it executes.
            let time_passes = parking == Parking::Disturbed
                || self.has_worker(queue)
                || queue.clock().is_simulated() && has_deadlines;
            let horizon = if time_passes { u64::MAX } else { queue.present() };
            let by_pace = self.fight.longest_spin(id).unwrap_or(u64::MAX);
            queue.catch_up(id, due.unwrap_or(0).min(horizon).min(by_pace));
        }
        self.accounts[id].is_ahead = false;
        if let Some((activity, from)) = self.accounts[id].stopped.take() {
            self.add_span(id, from, activity, queue);
        }
    }

    /// A thread may run on until the next is due. But one that others spin for must not get as far
    /// as its next wait before they have seen it end theirs, so its turn is a part of its work so far.
    fn next_turn_length(&mut self, id: ThreadId, queue: &RunQueue) -> u64 {
        self.jitter = self.jitter.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        self.turn_length = (self.turn_length + self.turn_length / 8).min(LONGEST_TURN);
        let varied = |length: u64| length * (96 + u64::from(self.jitter >> 26)) / 128;
        let in_fight = self.fight.turn(id);
        self.accounts[id].first_slices = in_fight.map(|_| SHORTEST_TURN);
        if let Some(length) = in_fight {
            return varied(length.max(SHORTEST_TURN));
        }
        let length = varied(self.turn_length);
        if queue.ready().any(|other| self.accounts[other].parking != Parking::No) {
            let part = self.accounts[id].spin.work_since_meeting() / 2;
            return length.min(part.max(2 * SHORTEST_TURN));
        }
        // What a thread loses on contended lines is only known afterwards.
        if self.contended_for > 0 {
            let steady = (self.contended_for / TURNS_IN_CONTENTION).min(LONGEST_CONTENDED_TURN);
            return length.max(varied(steady));
        }
        let gap = queue.next_due().unwrap_or(u64::MAX).saturating_sub(queue[id].time);
        (gap / CYCLES_PER_INSTRUCTION).min(LONGEST_TURN).max(length)
    }

    fn limit_turns(&mut self, instructions: u64) {
        self.turn_length = self.turn_length.min(instructions);
    }

    /// Whether threads have not met for a while.
    pub(super) fn has_long_turns(&self) -> bool {
        self.turn_length == LONGEST_TURN
    }

    pub(super) fn is_paced(&self, id: ThreadId) -> bool {
        self.fight.turn(id).is_some()
    }

    pub(super) fn slice_length(&self, id: ThreadId, instructions: u64) -> u64 {
        let Account { spin, first_slices, .. } = &self.accounts[id];
        spin.slice_length(instructions.min(first_slices.unwrap_or(u64::MAX)))
    }

    /// The slice began at `from`.
    pub(super) fn end_slice(
        &mut self,
        turn: &mut Turn,
        from: u64,
        slice: &Executed,
        queue: &mut RunQueue,
    ) {
        let (id, report) = (turn.thread, &slice.report);
        queue.spend(id, report.delay);
        report.disturbed.iter().for_each(|&(core, time)| self.disturb(core, time, queue));
        let (times, cores) = ([from, queue[id].time], self.assignment.core_count());
        let verdict = self.accounts[id].spin.observe(slice, times, &mut self.spin_sites, cores);
        self.follow_fight(id, slice, verdict.is_round, queue);
        self.adapt_turns(id, slice, verdict.begins_trial);
        self.add_span(id, from, if verdict.is_round { SPINNING } else { Activity::Working }, queue);
        let account = &mut self.accounts[id];
        if verdict.parks && report.has_unread_news && account.rounds_to_look > 0 {
            account.rounds_to_look -= 1;
        } else if verdict.parks {
            account.parking = Parking::Parked;
            turn.is_over = true;
            self.fight.stops(id);
            if let Some((_, until)) = self.fight.debt(id, queue[id].time) {
                let from = queue[id].time;
                queue.catch_up(id, until);
                self.add_span(id, from, SPINNING, queue);
            }
        }
    }

    fn follow_fight(&mut self, id: ThreadId, slice: &Executed, is_round: bool, queue: &RunQueue) {
        let (locks, time) = (slice.report.locks, queue[id].time);
        let work = if is_round { 0 } else { slice.work.instructions };
        self.fight.observe(id, work, locks, time);
        // Only a turn's first try can fail, and spinning must not then go on for a long slice.
        let limit = &mut self.accounts[id].first_slices;
        *limit = match locks.is_refused {
            true => Some(SHORTEST_TURN),
            false => limit.filter(|_| locks.acquisitions == 0).map(|limit| 2 * limit),
        };
    }

    fn adapt_turns(&mut self, id: ThreadId, slice: &Executed, begins_trial: bool) {
        let report = &slice.report;
        if self.is_paced(id) {
            return;
        }
        let mut goes_on = false;
        if report.locks.has_collided || begins_trial {
            self.limit_turns(SHORTEST_TURN);
        } else if report.is_contended || report.has_waited_for_bandwidth {
            self.limit_turns(CONTENDED_TURN);
            // Long turns would let one core take all the bandwidth, for a long time.
            goes_on = !report.has_waited_for_bandwidth && slice.stop == Stop::SliceOver;
        }
        self.contended_for = if goes_on { self.contended_for + slice.work.instructions } else { 0 };
    }

    /// Another core has written, at `time`, a line that the thread on `core` has just read.
    fn disturb(&mut self, core: u32, time: u64, queue: &mut RunQueue) {
        let Some(id) = self.assignment.thread_on(core) else { return };
        let earliest = match self.accounts.get(id).map(|account| account.parking) {
            Some(Parking::Parked) => 0,
            Some(Parking::Disturbed) => queue[id].due.unwrap_or(0),
            Some(Parking::No) | None => return,
        };
        self.accounts[id].parking = Parking::Disturbed;
        self.accounts[id].rounds_to_look = ROUNDS_TO_LOOK;
        queue[id].due = Some(time.max(queue[id].time).max(earliest));
        queue.enqueue(id);
    }

    pub(super) fn end_turn(&mut self, id: ThreadId, queue: &mut RunQueue) {
        if queue.get(id).is_some() {
            self.begin_stop(id, queue);
        }
        self.assignment.end_turn(id, queue);
    }

    /// In a stretch, a lock stays as it is until a thread that works has had another turn.
    fn next_look(&self, id: ThreadId, queue: &RunQueue) -> Option<u64> {
        let turn = self.fight.turn(id)?;
        let worker = queue.ready().find(|&other| self.accounts[other].parking == Parking::No);
        Some(worker.map_or(queue[id].time + turn, |it| queue[it].due.unwrap_or(queue[it].time)))
    }

    fn begin_stop(&mut self, id: ThreadId, queue: &mut RunQueue) {
        let next_look = self.next_look(id, queue).unwrap_or(0);
        let (account, time) = (&mut self.accounts[id], queue[id].time);
        let Some((activity, deadline)) = blocking(queue[id].state) else {
            if account.parking != Parking::No {
                let round = account.spin.next_round(time, self.assignment.core_count());
                queue[id].due = Some(round.max(next_look));
                account.stopped = Some((SPINNING, time));
            } else if queue[id].due.is_none() {
                // By its clock it would run on alone while the others pay, and so never pay itself.
                queue[id].due = self.fight.time_by_pace(id).filter(|&due| due > time);
            }
            return;
        };
        self.fight.stops(id);
        let left = deadline.map(|deadline| deadline.saturating_sub(queue.clock().now()));
        account.parking = Parking::No;
        account.stopped = Some((activity, time));
        account.timeout =
            left.map(|left| time.saturating_add(left.saturating_mul(CYCLES_PER_NANOSECOND)));
    }
}

/// What a thread that cannot run is doing, and until when at the latest.
fn blocking(state: State) -> Option<(Activity, Option<Instant>)> {
    Some(match state {
        State::Runnable | State::Away => return None,
        State::InKernel | State::Starting { .. } => (Activity::InKernel, None),
        State::Waiting(Wait { cause, deadline }) => match cause {
            Cause::Sleep { .. } => (Activity::Sleeping, deadline),
            Cause::VforkChildren { .. } => (Activity::InKernel, None),
            Cause::Poll => (Activity::InKernel, deadline),
            Cause::Futex { address, .. } => (Activity::AtFutex(address), deadline),
        },
    })
}

/// System calls and waking, with the kernel's time where threads depend on it.
impl Cores {
    pub(super) fn admit_call(
        &mut self,
        turn: &mut Turn,
        kind: CallKind,
        queue: &mut RunQueue,
    ) -> bool {
        let id = turn.thread;
        if !std::mem::take(&mut self.accounts[id].is_call_deferred) {
            if let CallKind::Futex { address, .. } = kind {
                self.spend(id, self.costs.futex_call, Activity::AtFutex(address), queue);
            }
            let due = self.takes_effect_at(id, kind, queue);
            if due.zip(queue.next_due()).is_some_and(|(due, next)| next <= due) {
                (queue[id].due, self.accounts[id].is_call_deferred) = (due, true);
                turn.is_over = true;
                return false;
            }
        }
        let (runnable, threads) = (self.runnable_count(queue), queue.thread_count());
        self.before_call = BeforeCall { time: queue[id].time, runnable, threads };
        true
    }

    /// The time that the other threads must reach before a call is made, if any. A thread must not
    /// end before those that are behind have looked. Nor must it sleep on a word that was set by
    /// one that is ahead, and that would have been cleared before the kernel read it.
    fn takes_effect_at(&self, id: ThreadId, kind: CallKind, queue: &RunQueue) -> Option<u64> {
        let time = queue[id].time;
        match kind {
            CallKind::ExitThread => Some(time),
            // It has to sleep, as it pays its debt when it is woken.
            CallKind::Futex { .. } if self.fight.debt(id, time).is_some() => None,
            CallKind::Futex { waits: true, .. } => {
                let is_working =
                    |&it: &ThreadId| self.accounts[it].stopped.is_none() && queue[it].due.is_none();
                let latest = queue.ready().filter(is_working).map(|it| queue[it].time).max();
                let entry = u64::from(self.costs.futex_call) / 2;
                Some(latest.map_or(time, |latest| time.max(latest + entry)))
            }
            _ => None,
        }
    }

    pub(super) fn end_call(&mut self, turn: &mut Turn, kind: CallKind, queue: &mut RunQueue) {
        let (id, before) = (turn.thread, self.before_call);
        if !queue.can_run(id) {
            if let Some((activity, _)) = queue.get(id).and_then(|task| blocking(task.state)) {
                self.announce(id, activity, queue);
            }
            return;
        }
        if kind == CallKind::Yield {
            self.add_span(id, before.time, SPINNING, queue);
            self.assignment.offer_core(id);
            turn.is_over = true;
        } else if self.runnable_count(queue) > before.runnable {
            self.limit_turns(CONTENDED_TURN);
            turn.is_over = true;
            if let CallKind::Futex { address, .. } = kind {
                self.spend(id, self.costs.wake_call, Activity::AtFutex(address), queue);
            } else if queue.thread_count() > before.threads {
                self.spend(id, self.costs.thread_creation, Activity::Creating, queue);
            }
        }
    }

    fn runnable_count(&self, queue: &RunQueue) -> usize {
        queue.ready().len() + self.assignment.waiting_count()
    }

    /// A thread other than the running one has become runnable.
    pub(super) fn wake(&mut self, id: ThreadId, turn: Option<Turn>, queue: &mut RunQueue) {
        let account = &mut self.accounts[id];
        let has_timed_out =
            account.is_ahead || account.timeout.is_some_and(|it| it <= queue[id].time);
        // In a stretch the waker may be far ahead, and the pace says how long the wait was.
        if let Some((activity, from)) = account.stopped
            && let Some((lock, until)) = self.fight.debt(id, from)
            && activity == Activity::AtFutex(lock)
            && !has_timed_out
        {
            queue[id].time = until.saturating_sub(self.costs.wake_latency.into()).max(from);
        }
        queue[id].time += u64::from(match (account.stopped, self.assignment.core_of(id)) {
            (Some((Activity::AtFutex(_), _)), _) => self.costs.wake_latency,
            (None, None) => self.costs.thread_start,
            _ => 0,
        });
        account.stopped.get_or_insert((Activity::Queued, queue[id].time));
        // Without some preemption, a thread that only blocks while it holds a lock would keep
        // both the lock and the core.
        let waker = turn.filter(|turn| turn.calls_left == 0).map(|turn| turn.thread);
        if !waker.is_some_and(|waker| self.assignment.preempt(waker, id, queue)) {
            queue.enqueue(id);
        }
    }

    /// Real time passes faster than simulated time. A sleep takes its full length all the same.
    /// Another wait does only if no thread could have ended it sooner.
    pub(super) fn timed_out_in_real_time(&mut self, id: ThreadId, queue: &mut RunQueue) {
        let is_sleep = matches!(self.accounts[id].stopped, Some((Activity::Sleeping, _)));
        if is_sleep || !self.has_worker(queue) {
            queue.catch_up(id, self.accounts[id].timeout.take().unwrap_or(0));
            self.accounts[id].is_ahead = true;
        }
    }

    /// A signal ends a wait that is only over in real time.
    pub(super) fn signalled(&mut self, id: ThreadId, queue: &mut RunQueue) {
        let account = &mut self.accounts[id];
        if let (true, Some((_, from))) = (std::mem::take(&mut account.is_ahead), account.stopped) {
            queue[id].time = queue[id].time.min(queue.present().max(from));
            queue.enqueue(id);
        }
    }
}
