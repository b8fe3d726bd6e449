//! Which thread has which core. A thread keeps its core until it blocks, unless others are waiting
//! for one: then they share the cores by time slices.

use std::collections::VecDeque;

use crate::ThreadId;
use crate::linux::scheduler::queue::RunQueue;
use crate::linux::thread_map::ThreadMap;

/// How long a thread keeps a core that others want: a millisecond.
const TIME_SLICE: u64 = 3_000_000;

#[derive(Clone, Copy, Default)]
struct Core {
    thread: Option<ThreadId>,
    /// From when its thread gives it up to one that waits.
    slice_end: u64,
    /// How far its last thread had come.
    time: u64,
}

pub(super) struct Assignment {
    cores: Vec<Core>,
    /// The core that each thread has, or had last.
    last_cores: ThreadMap<u32>,
    /// The runnable threads that have found no core. They are not in the run queue.
    waiting: VecDeque<ThreadId>,
}

impl Assignment {
    pub(super) fn new(cores: u32) -> Self {
        let cores = vec![Core::default(); cores as usize];
        Self { cores, last_cores: ThreadMap::default(), waiting: VecDeque::new() }
    }

    pub(super) fn core_count(&self) -> u64 {
        self.cores.len() as u64
    }

    pub(super) fn waiting_count(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn core_of(&self, id: ThreadId) -> Option<u32> {
        self.last_cores.get(id).copied()
    }

    pub(super) fn thread_on(&self, core: u32) -> Option<ThreadId> {
        self.cores[core as usize].thread
    }

    pub(super) fn has_core(&self, id: ThreadId) -> bool {
        self.core_of(id).is_some_and(|core| self.thread_on(core) == Some(id))
    }

    pub(super) fn wait_for_core(&mut self, id: ThreadId) {
        self.waiting.push_back(id);
    }

    pub(super) fn stop_waiting(&mut self, id: ThreadId) {
        self.waiting.retain(|&other| other != id);
    }

    pub(super) fn remove(&mut self, id: ThreadId) {
        self.stop_waiting(id);
        self.last_cores.remove(id);
    }

    pub(super) fn after_fork(&mut self, survivor: ThreadId) {
        self.waiting.clear();
        self.last_cores.keep_only(survivor);
        let own = self.core_of(survivor);
        for (core, number) in self.cores.iter_mut().zip(0..) {
            core.thread = (Some(number) == own).then_some(survivor);
        }
    }

    /// Ends the running thread's time slice with its turn, if others are waiting.
    pub(super) fn offer_core(&mut self, id: ThreadId) {
        if let Some(core) = self.core_of(id).filter(|_| !self.waiting.is_empty()) {
            self.cores[core as usize].slice_end = 0;
        }
    }

    /// Promises the running thread's core to one that it has woken, if that finds no other.
    pub(super) fn preempt(&mut self, waker: ThreadId, woken: ThreadId, queue: &RunQueue) -> bool {
        let suits = self.core_of(waker).is_some_and(|core| queue[woken].may_use(core));
        let preempts = suits && queue[woken].can_run() && self.free_core(woken, queue).is_none();
        if preempts {
            self.waiting.push_front(woken);
            self.offer_core(waker);
        }
        preempts
    }

    /// Gives a thread a free core, from the time at which that is free. Says whether there was one.
    pub(super) fn assign(&mut self, id: ThreadId, queue: &mut RunQueue) -> bool {
        let Some(core) = self.free_core(id, queue) else { return false };
        queue.catch_up(id, self.cores[core as usize].time);
        let time = queue[id].time;
        let slice_end = time.max(1).saturating_add(TIME_SLICE);
        self.cores[core as usize] = Core { thread: Some(id), slice_end, time };
        self.last_cores.insert(id, core);
        true
    }

    /// After a turn: the thread, which may be gone, gives up its core if it must, and waiting
    /// threads get what is free.
    pub(super) fn end_turn(&mut self, id: ThreadId, queue: &mut RunQueue) {
        let (can_run, is_wanted) = (queue.can_run(id), !self.waiting.is_empty());
        let held = || self.cores.iter().position(|core| core.thread == Some(id));
        let mut is_freed = false;
        if let Some(number) = self.core_of(id).map(|core| core as usize).or_else(held) {
            let core = &mut self.cores[number];
            core.time = queue.get(id).map_or(queue.present(), |task| task.time);
            let is_up = is_wanted && core.time >= core.slice_end;
            is_freed = !can_run || is_up || !queue[id].may_use(number as u32);
            core.thread = core.thread.filter(|_| !is_freed);
        }
        if can_run {
            queue.enqueue(id);
        }
        if is_wanted && (is_freed || queue.next_due().is_none()) {
            self.assign_to_waiting(queue);
        }
    }

    fn assign_to_waiting(&mut self, queue: &mut RunQueue) {
        let mut waiting = std::mem::take(&mut self.waiting);
        let mut is_full = false;
        waiting.retain(|&id| {
            if is_full || !self.assign(id, queue) {
                is_full |= queue[id].affinity.is_none();
                return true;
            }
            queue.enqueue(id);
            false
        });
        self.waiting = waiting;
    }

    /// The core that is free first. Of several, the thread's last, and otherwise the longest idle.
    fn free_core(&self, id: ThreadId, queue: &RunQueue) -> Option<u32> {
        let (task, last) = (&queue[id], self.core_of(id));
        let is_using = |other, core| queue.can_run(other) && self.core_of(other) == Some(core);
        let free = self.cores.iter().zip(0..).filter(|&(core, number)| {
            !core.thread.is_some_and(|other| is_using(other, number)) && task.may_use(number)
        });
        free.min_by_key(|&(core, number)| {
            (core.time.max(task.time), Some(number) != last, core.time)
        })
        .map(|(_, number)| number)
    }
}
