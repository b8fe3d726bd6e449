//! Each thread's simulated time, and the order in which the runnable ones run.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::rc::Rc;

use super::wait::State;
use crate::ThreadId;
use crate::linux::clock::Clock;
use crate::linux::thread_map::ThreadMap;

pub(super) struct Task {
    pub state: State,
    /// Simulated cycles: what it has executed, and the time that it has spent waiting.
    pub time: u64,
    /// When it is to run next, if not at `time`.
    pub due: Option<u64>,
    pub is_suspended: bool,
    /// The simulated CPUs that it has confined itself to.
    pub affinity: Option<Rc<[u32]>>,
    position: Option<Position>,
}

impl Task {
    pub(super) fn can_run(&self) -> bool {
        self.state == State::Runnable && !self.is_suspended
    }

    pub(super) fn may_use(&self, core: u32) -> bool {
        self.affinity.as_ref().is_none_or(|allowed| allowed.contains(&core))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    due: u64,
    /// Breaks ties in favour of the thread that joined first.
    arrival: u64,
    thread: ThreadId,
}

pub(super) struct RunQueue {
    tasks: ThreadMap<Task>,
    count: usize,
    /// A thread is here at most once, and never during its own turn.
    ready: BTreeSet<Position>,
    arrivals: u64,
    /// The time of the thread that ran last. Nothing wakes up earlier.
    present: u64,
    clock: Clock,
}

impl RunQueue {
    pub(super) fn new(clock: Clock) -> Self {
        let (tasks, ready) = Default::default();
        Self { tasks, count: 0, ready, arrivals: 0, present: 0, clock }
    }

    pub(super) fn add(&mut self, id: ThreadId, state: State, affinity: Option<Rc<[u32]>>) {
        let task =
            Task { state, time: 0, due: None, is_suspended: false, affinity, position: None };
        self.tasks.insert(id, task);
        self.count += 1;
    }

    pub(super) fn remove(&mut self, id: ThreadId) {
        self.dequeue(id);
        self.tasks.remove(id);
        self.count -= 1;
    }

    pub(super) fn after_fork(&mut self, survivor: ThreadId) {
        self.tasks.keep_only(survivor);
        self.count = 1;
        self.ready.clear();
        self.clock.after_fork();
    }

    pub(super) fn get(&self, id: ThreadId) -> Option<&Task> {
        self.tasks.get(id)
    }

    pub(super) fn can_run(&self, id: ThreadId) -> bool {
        self.get(id).is_some_and(Task::can_run)
    }

    pub(super) fn thread_count(&self) -> usize {
        self.count
    }

    /// Gives a thread its place, unless it is suspended.
    pub(super) fn enqueue(&mut self, id: ThreadId) {
        self.dequeue(id);
        let task = &mut self.tasks[id];
        if !task.is_suspended {
            self.arrivals += 1;
            let due = task.due.unwrap_or(task.time);
            task.position = Some(Position { due, arrival: self.arrivals, thread: id });
            self.ready.extend(task.position);
        }
    }

    pub(super) fn dequeue(&mut self, id: ThreadId) {
        if let Some(position) = self.tasks[id].position.take() {
            self.ready.remove(&position);
        }
    }

    pub(super) fn pop(&mut self) -> Option<ThreadId> {
        let id = self.ready.pop_first()?.thread;
        self.tasks[id].position = None;
        Some(id)
    }

    pub(super) fn ready(&self) -> impl ExactSizeIterator<Item = ThreadId> {
        self.ready.iter().map(|position| position.thread)
    }

    pub(super) fn next_due(&self) -> Option<u64> {
        self.ready.first().map(|position| position.due)
    }

    pub(super) fn present(&self) -> u64 {
        self.present
    }

    pub(super) fn clock(&self) -> &Clock {
        &self.clock
    }

    /// The running thread has been busy for `cycles`.
    pub(super) fn spend(&mut self, id: ThreadId, cycles: u64) {
        let task = &mut self.tasks[id];
        task.time = task.time.saturating_add(cycles);
        self.present = task.time;
        self.clock.count_busy(cycles);
        self.clock.advance_to(task.time);
    }

    /// Moves a thread's time forward to `time`, if it is behind that.
    pub(super) fn catch_up(&mut self, id: ThreadId, time: u64) {
        self.tasks[id].time = self.tasks[id].time.max(time);
    }

    pub(super) fn set_present(&mut self, time: u64) {
        self.present = time;
    }

    pub(super) fn advance_clock(&mut self, time: u64) {
        self.clock.advance_to(time);
    }

    pub(super) fn jump_to(&mut self, time: u64) {
        self.present = self.present.max(time);
        self.clock.advance_to(time);
    }
}

impl Index<ThreadId> for RunQueue {
    type Output = Task;

    fn index(&self, id: ThreadId) -> &Task {
        &self.tasks[id]
    }
}

impl IndexMut<ThreadId> for RunQueue {
    fn index_mut(&mut self, id: ThreadId) -> &mut Task {
        &mut self.tasks[id]
    }
}
