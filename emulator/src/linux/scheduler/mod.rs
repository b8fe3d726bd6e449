//! Decides which thread runs, for how long, and what time it is.
//!
//! One thread runs at a time: the one whose simulated time is furthest behind. A thread's time
//! advances with its work and its system calls, and a woken thread's is at least its waker's. Every
//! turn is bounded, so a runnable thread waits for a bounded simulated time.
//!
//! The scheduler only keeps accounts. It runs no code, makes no call and touches no guest memory:
//! the turn loop tells it what has happened, and asks it what comes next.

mod cores;
mod queue;
#[cfg(test)]
mod tests;
mod turn;
mod wait;

use std::collections::BTreeSet;
use std::rc::Rc;

pub(super) use self::cores::{Cores, Span};
use self::queue::RunQueue;
pub(super) use self::turn::{CallKind, Executed};
use self::turn::{LONGEST_TURN, Turn};
pub(super) use self::wait::{Cause, Restart, State, Wait};
use super::clock::{Clock, Instant};
use super::random::Random;
use crate::ThreadId;
use crate::execution::{Placement, Slice};

/// What a system call adds to its thread's time.
const CYCLES_PER_CALL: u64 = 300;
/// The first slice after a call was left to a carrier. Most calls finish at once, so it is short.
const SLICE_AFTER_POSTING: u64 = 4_000;

pub(super) struct Scheduler {
    queue: RunQueue,
    deadlines: BTreeSet<(Instant, ThreadId)>,
    /// `None` between turns.
    turn: Option<Turn>,
    variation: Random,
    /// A limit on the next slice; it doubles with each.
    short_slice: Option<u64>,
    /// Set if cores are simulated.
    cores: Option<Cores>,
    /// How many threads are [`State::Away`].
    away: usize,
}

/// Threads and time.
impl Scheduler {
    pub(super) fn new(first: ThreadId, clock: Clock, cores: Option<Cores>) -> Self {
        let start = clock.cycles();
        let mut scheduler = Self {
            queue: RunQueue::new(clock),
            deadlines: BTreeSet::new(),
            turn: None,
            variation: Random::default(),
            short_slice: None,
            cores,
            away: 0,
        };
        scheduler.add(first, State::Runnable);
        scheduler.queue.catch_up(first, start);
        scheduler.queue.enqueue(first);
        scheduler
    }

    /// Adds a child of the running thread. It does not run until it is woken.
    pub(super) fn add(&mut self, id: ThreadId, state: State) {
        let affinity = self.turn.and_then(|turn| self.queue[turn.thread].affinity.clone());
        self.queue.add(id, state, affinity);
        if let Some(cores) = &mut self.cores {
            cores.add(id);
        }
    }

    pub(super) fn remove(&mut self, id: ThreadId) {
        self.cancel_deadline(id);
        self.queue.remove(id);
        if let Some(cores) = &mut self.cores {
            cores.remove(id);
        }
    }

    /// Only the running thread is left.
    pub(super) fn after_fork(&mut self) {
        let id = self.turn().thread;
        let Self { queue, deadlines, turn: _, variation, short_slice, cores, away: _ } = self;
        queue.after_fork(id);
        (*deadlines, *variation, *short_slice) = Default::default();
        if let Some(cores) = cores {
            cores.after_fork(id);
        }
        self.cut_turn_short();
    }

    pub(super) fn clock(&self) -> &Clock {
        self.queue.clock()
    }

    /// Moves the simulated clock on, when no thread has anything to do until then. Those whose
    /// waits have just ended move on with it.
    pub(super) fn jump_to(&mut self, instant: Instant) {
        let time = Clock::cycles_at(instant);
        let running = self.turn.map(|turn| turn.thread).filter(|&id| self.can_run(id));
        for id in self.queue.ready().chain(running).collect::<Vec<_>>() {
            self.queue.catch_up(id, time);
        }
        self.queue.jump_to(time);
    }

    pub(super) fn state(&self, id: ThreadId) -> State {
        self.queue[id].state
    }

    /// `false` also for a thread that is gone.
    pub(super) fn can_run(&self, id: ThreadId) -> bool {
        self.queue.can_run(id)
    }

    /// How many threads are waiting for their turn.
    pub(super) fn ready_count(&self) -> usize {
        self.queue.ready().len()
    }

    pub(super) fn simulates_cores(&self) -> bool {
        self.cores.is_some()
    }

    /// The simulated core that a thread has, or had last.
    pub(super) fn core_of(&self, id: ThreadId) -> Option<u32> {
        self.cores.as_ref()?.core_of(id)
    }

    pub(super) fn affinity(&self, id: ThreadId) -> Option<&[u32]> {
        self.queue[id].affinity.as_deref()
    }

    pub(super) fn set_affinity(&mut self, id: ThreadId, allowed: Rc<[u32]>) {
        self.queue[id].affinity = Some(allowed);
        if self.simulates_cores() {
            self.cut_turn_short();
        }
    }

    /// The oldest account of a thread's time that has not been taken, where cores are simulated.
    pub(super) fn take_span(&mut self) -> Option<Span> {
        self.cores.as_mut()?.take_span()
    }

    /// Gives spans to the waits that the end of the program cuts short.
    pub(super) fn close_spans(&mut self, last: ThreadId) {
        if let Some(cores) = &mut self.cores {
            cores.close_spans(last, &self.queue);
        }
    }
}

/// Time among the processes of a deterministic run, in cycles.
impl Scheduler {
    /// The time of the runnable thread that is furthest behind.
    pub(super) fn next_due(&self) -> Option<u64> {
        self.queue.next_due()
    }

    /// The time of the thread that ran last.
    pub(super) fn present(&self) -> u64 {
        self.queue.present()
    }

    /// A thread of another process has run last, until `time`.
    pub(super) fn set_present(&mut self, time: u64) {
        self.queue.set_present(time);
    }

    /// Moves what the clocks say, but no thread's own time.
    pub(super) fn advance_clock(&mut self, time: u64) {
        self.queue.advance_clock(time);
    }

    /// The running thread is taken to spin until `time`.
    pub(super) fn spin_until(&mut self, time: u64) {
        let id = self.turn().thread;
        self.queue.catch_up(id, time);
        self.cut_turn_short();
    }
}

/// Turns.
impl Scheduler {
    /// Takes the next thread from the queue, and begins its turn. That fails, and the caller is to
    /// try again, if the thread has to wait for a core.
    pub(super) fn begin_turn(&mut self) -> Option<ThreadId> {
        let id = self.queue.pop()?;
        let has_deadlines = !self.deadlines.is_empty();
        let instructions = match &mut self.cores {
            Some(cores) => Some(cores.begin_turn(id, &mut self.queue, has_deadlines)?),
            None => None,
        };
        let mut turn = match self.queue.thread_count() {
            1 => Turn::fixed(id),
            _ => Turn::varied(id, &mut self.variation),
        };
        turn.instructions_left = instructions.unwrap_or(turn.instructions_left);
        self.turn = Some(turn);
        Some(id)
    }

    pub(super) fn end_turn(&mut self) {
        let Some(Turn { thread, .. }) = self.turn.take() else { return };
        match &mut self.cores {
            Some(cores) => cores.end_turn(thread, &mut self.queue),
            None if self.queue.can_run(thread) => self.queue.enqueue(thread),
            None => {}
        }
    }

    pub(super) fn next_slice(&mut self) -> Slice {
        let Turn { thread, instructions_left: mut instructions, .. } = *self.turn();
        let (mut others_runnable, mut placement) = (self.ready_count() > 0, None);
        if let Some(cores) = &self.cores {
            instructions = cores.slice_length(thread, instructions);
            others_runnable |= self.queue.thread_count() > 1;
            let (clock, is_paced) = (self.queue[thread].time, cores.is_paced(thread));
            placement = cores.core_of(thread).map(|core| Placement { core, clock, is_paced });
        }
        if let Some(limit) = self.short_slice {
            instructions = instructions.min(limit);
            self.short_slice = Some(limit * 2).filter(|&next| next < LONGEST_TURN);
        }
        Slice { thread, instructions, others_runnable, placement }
    }

    pub(super) fn end_slice(&mut self, slice: &Executed) {
        let turn = self.turn.as_mut().expect("a thread is running");
        turn.instructions_left = turn.instructions_left.saturating_sub(slice.work.instructions);
        let from = self.queue[turn.thread].time;
        self.queue.spend(turn.thread, slice.work.cycles);
        if let Some(cores) = &mut self.cores {
            cores.end_slice(turn, from, slice, &mut self.queue);
        }
    }

    /// Whether the running thread must stop, although it may have instructions left.
    pub(super) fn must_give_way(&self) -> bool {
        self.turn.is_none_or(|turn| turn.is_over || !self.can_run(turn.thread))
    }

    pub(super) fn has_instructions_left(&self) -> bool {
        self.turn.is_some_and(|turn| turn.instructions_left > 0)
    }

    /// Whether the running thread is likely to have the machine to itself for a while.
    pub(super) fn is_quiet(&self) -> bool {
        self.ready_count() == 0 && self.cores.as_ref().is_none_or(Cores::has_long_turns)
    }

    /// `pause` or `sched_yield`. The running thread is taken to spin until the next one is due.
    /// Simulated cores have their own account of spinning.
    pub(super) fn give_way(&mut self) {
        if let (Some(next), None) = (self.queue.next_due(), &self.cores) {
            self.spin_until(next);
        }
    }

    /// Says whether the running thread may make its call now. If not, its turn is over, and it is
    /// to ask again in the next.
    pub(super) fn admit_call(&mut self, kind: CallKind) -> bool {
        let turn = self.turn.as_mut().expect("a thread is running");
        self.cores.as_mut().is_none_or(|cores| cores.admit_call(turn, kind, &mut self.queue))
    }

    /// Called before a system call takes effect.
    pub(super) fn count_call(&mut self) {
        let turn = self.turn();
        turn.calls_left = turn.calls_left.saturating_sub(1);
        turn.is_over |= turn.calls_left == 0;
    }

    /// Called after it has, if the thread still exists.
    pub(super) fn charge_call(&mut self) {
        let id = self.turn().thread;
        self.queue.spend(id, CYCLES_PER_CALL);
    }

    /// Called when all is done for a call that was admitted.
    pub(super) fn end_call(&mut self, kind: CallKind) {
        if let (Some(cores), Some(turn)) = (&mut self.cores, &mut self.turn) {
            cores.end_call(turn, kind, &mut self.queue);
        }
    }

    pub(super) fn cut_turn_short(&mut self) {
        self.turn().is_over = true;
    }

    fn turn(&mut self) -> &mut Turn {
        self.turn.as_mut().expect("a thread is running")
    }
}

/// Waiting and waking.
impl Scheduler {
    /// Blocks the running thread until it is woken.
    pub(super) fn wait(&mut self, wait: Wait) {
        let id = self.turn().thread;
        self.queue[id].state = State::Waiting(wait);
        self.deadlines.extend(wait.deadline.map(|deadline| (deadline, id)));
    }

    /// Blocks the running thread while its carrier makes a call.
    pub(super) fn wait_in_kernel(&mut self) {
        let id = self.turn().thread;
        self.queue[id].state = State::InKernel;
        self.short_slice = Some(SLICE_AFTER_POSTING);
    }

    /// Takes the running thread out of the turns while its carrier runs its code.
    pub(super) fn send_off(&mut self) {
        let id = self.turn().thread;
        self.queue[id].state = State::Away;
        self.away += 1;
    }

    pub(super) fn take_back(&mut self, id: ThreadId) {
        self.away -= 1;
        self.wake(id);
    }

    pub(super) fn is_any_away(&self) -> bool {
        self.away > 0
    }

    pub(super) fn wake(&mut self, id: ThreadId) {
        self.cancel_deadline(id);
        self.queue[id].state = State::Runnable;
        self.queue.catch_up(id, self.queue.present());
        match &mut self.cores {
            // The running thread joins the queue when its turn ends.
            _ if self.turn.is_some_and(|turn| turn.thread == id) => {}
            Some(cores) => cores.wake(id, self.turn, &mut self.queue),
            None => self.queue.enqueue(id),
        }
    }

    pub(super) fn next_deadline(&self) -> Option<(Instant, ThreadId)> {
        self.deadlines.first().copied()
    }

    /// A thread whose deadline has passed. The caller is to wake it.
    pub(super) fn take_timed_out(&mut self) -> Option<(ThreadId, Cause)> {
        let (deadline, id) = self.next_deadline().filter(|next| next.0 <= self.clock().now())?;
        self.deadlines.pop_first();
        if self.clock().is_simulated() {
            self.queue.catch_up(id, Clock::cycles_at(deadline));
        } else if let Some(cores) = &mut self.cores {
            cores.timed_out_in_real_time(id, &mut self.queue);
        }
        let State::Waiting(wait) = self.state(id) else {
            unreachable!("only a wait has a deadline")
        };
        Some((id, wait.cause))
    }

    /// Makes a waiting thread's deadline pass now.
    pub(super) fn expire(&mut self, id: ThreadId) {
        self.cancel_deadline(id);
        if let State::Waiting(wait) = &mut self.queue[id].state {
            wait.deadline = Some(0);
            self.deadlines.insert((0, id));
        }
    }

    /// A signal has come for a runnable thread.
    pub(super) fn signalled(&mut self, id: ThreadId) {
        if let Some(cores) = &mut self.cores {
            cores.signalled(id, &mut self.queue);
        }
    }

    /// Keeps a thread from running, even if it is woken, until [`Self::resume`].
    pub(super) fn suspend(&mut self, id: ThreadId) {
        self.queue.dequeue(id);
        self.queue[id].is_suspended = true;
        if let Some(cores) = &mut self.cores {
            cores.suspend(id);
        }
    }

    pub(super) fn resume(&mut self, id: ThreadId) {
        if std::mem::take(&mut self.queue[id].is_suspended) && self.can_run(id) {
            self.wake(id);
        }
    }

    fn cancel_deadline(&mut self, id: ThreadId) {
        if let State::Waiting(Wait { deadline: Some(deadline), .. }) = self.state(id) {
            self.deadlines.remove(&(deadline, id));
        }
    }
}
