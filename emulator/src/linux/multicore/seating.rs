//! Which thread has which core. A thread keeps its core until it blocks, unless others are queued
//! for one: then they take turns.

use std::collections::VecDeque;

use crate::linux::kernel::Kernel;
use crate::linux::thread::State;
use crate::{Activity, ThreadId};

/// How long a thread keeps a core that others want: a millisecond.
const TIME_SLICE: u64 = 3_000_000;

#[derive(Clone, Copy, Default)]
struct Seat {
    thread: Option<ThreadId>,
    taken_at: u64,
    /// How far its last thread had come.
    clock: u64,
}

pub(super) struct Seating {
    seats: Vec<Seat>,
    queue: VecDeque<ThreadId>,
}

impl Seating {
    pub(super) fn new(cores: u32) -> Self {
        Self { seats: vec![Seat::default(); cores as usize], queue: VecDeque::new() }
    }

    pub(super) fn cores(&self) -> u64 {
        self.seats.len() as u64
    }

    pub(super) fn queued(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn has_queue(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(super) fn thread_on(&self, core: u32) -> Option<ThreadId> {
        self.seats[core as usize].thread
    }

    pub(super) fn keep_only(&mut self, thread: ThreadId, core: Option<u32>) {
        self.queue.clear();
        for (seat, number) in self.seats.iter_mut().zip(0..) {
            seat.thread = (Some(number) == core).then_some(thread);
        }
    }

    /// Makes a core's time slice end with the current turn.
    pub(super) fn cut_short(&mut self, core: u32) {
        self.seats[core as usize].taken_at = 0;
    }
}

impl Kernel<'_> {
    /// Finds the current thread a core, or else queues it.
    pub(super) fn take_seat(&mut self) -> bool {
        let id = self.threads.current;
        self.threads[id].pace.is_queued = false;
        if self.threads[id].pace.core.is_some_and(|core| self.has_seat(id, core)) || self.seat(id) {
            return true;
        }
        self.end_wait();
        let thread = &mut self.threads[id];
        (thread.pace.is_queued, thread.pace.stopped) =
            (true, Some((Activity::Queued, thread.clock)));
        self.multicore().seating.queue.push_back(id);
        false
    }

    /// After a turn: the thread gives up its core if it must, and queued threads get what is free.
    pub(super) fn leave_seat(&mut self) {
        let id = self.threads.current;
        let (is_runnable, present) = (self.current_is_runnable(), self.scheduler.present);
        let thread = self.threads.get(id).map(|thread| (thread.pace.core, thread.clock));
        let seating = &mut self.multicore().seating;
        let (is_wanted, mut is_freed) = (seating.has_queue(), false);
        let core = thread.and_then(|(core, _)| core).map(|core| core as usize);
        let core = core.or_else(|| seating.seats.iter().position(|seat| seat.thread == Some(id)));
        if let Some(core) = core {
            let is_barred = is_runnable && !self.may_use(id, core as u32);
            let seat = &mut self.multicore().seating.seats[core];
            seat.clock = thread.map_or(present, |(_, clock)| clock);
            let is_up =
                is_wanted && (seat.taken_at == 0 || seat.clock >= seat.taken_at + TIME_SLICE);
            is_freed = !is_runnable || is_barred || is_up;
            seat.thread = seat.thread.filter(|_| !is_freed);
        }
        if is_runnable {
            self.enqueue(id);
        }
        if is_wanted && (is_freed || self.scheduler.queue.is_empty()) {
            self.seat_queued_threads();
        }
    }

    /// Gives the running thread's core to one that it has woken, if that finds no other. Without
    /// this, a thread that only blocks while it holds a lock would keep the lock for ever.
    pub(in crate::linux) fn preempt_for(&mut self, id: ThreadId) -> bool {
        let waker = self.scheduler.running.and_then(|waker| self.threads.get(waker));
        let Some(core) = waker.and_then(|waker| waker.pace.core) else { return false };
        if self.free_core(id).is_some() || !self.may_use(id, core) {
            return false;
        }
        self.threads[id].pace.is_queued = true;
        self.multicore().seating.queue.push_front(id);
        self.multicore().seating.cut_short(core);
        true
    }

    fn seat_queued_threads(&mut self) {
        let mut queue = std::mem::take(&mut self.multicore().seating.queue);
        let mut is_full = false;
        queue.retain(|&id| {
            if !self.threads.get(id).is_some_and(|thread| thread.pace.is_queued) {
                return false;
            }
            if is_full || !self.seat(id) {
                is_full |= self.threads[id].affinity.is_none();
                return true;
            }
            self.threads[id].pace.is_queued = false;
            self.enqueue(id);
            false
        });
        self.multicore().seating.queue = queue;
    }

    fn may_use(&self, id: ThreadId, core: u32) -> bool {
        self.threads[id].affinity.as_ref().is_none_or(|allowed| allowed.contains(&core))
    }

    fn has_seat(&self, id: ThreadId, core: u32) -> bool {
        self.multicore.as_ref().is_some_and(|it| it.seating.thread_on(core) == Some(id))
    }

    /// A thread goes back to its last core if that is free, and otherwise to the longest idle.
    fn free_core(&self, id: ThreadId) -> Option<(u32, u64)> {
        let multicore = self.multicore.as_ref()?;
        let (last, clock) = (self.threads[id].pace.core, self.threads[id].clock);
        let is_using = |other: ThreadId, core| {
            self.threads.get(other).is_some_and(|it| {
                it.state == State::Runnable && it.tracer.is_none() && it.pace.core == Some(core)
            })
        };
        let free = multicore.seating.seats.iter().zip(0..).filter(|&(seat, core)| {
            !seat.thread.is_some_and(|other| is_using(other, core)) && self.may_use(id, core)
        });
        let best = free
            .min_by_key(|&(seat, core)| (seat.clock.max(clock), Some(core) != last, seat.clock));
        best.map(|(seat, core)| (core, seat.clock.max(clock)))
    }

    fn seat(&mut self, id: ThreadId) -> bool {
        let Some((core, clock)) = self.free_core(id) else { return false };
        self.multicore().seating.seats[core as usize] =
            Seat { thread: Some(id), taken_at: clock.max(1), clock };
        let thread = &mut self.threads[id];
        thread.pace.stopped.get_or_insert((Activity::Queued, thread.clock));
        (thread.pace.core, thread.clock) = (Some(core), clock);
        true
    }
}
