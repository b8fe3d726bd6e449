//! Guest threads, as plain data.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::rc::Rc;

use super::arch::Call;
use super::clock::Instant;
use super::host::Carrier;
use super::limits::Limits;
use super::multicore::Pace;
use super::seccomp::Filters;
use super::signal::{Actions, ThreadSignals};
use crate::processor::Work;
use crate::registers::Registers;
use crate::{GuestAddr, ThreadId};

pub(super) struct Thread {
    pub id: ThreadId,
    /// What `gettid` returns.
    pub tid: i32,
    pub carrier: Carrier,
    pub process: Rc<Process>,
    pub registers: Registers,
    pub state: State,
    pub signals: ThreadSignals,
    /// Simulated cycles: what it has executed, and the time that it has spent waiting.
    pub clock: u64,
    /// The processor's totals when `clock` was last brought up to date.
    pub work: Work,
    /// Nanoseconds spent running it, measured once there are several threads.
    pub cpu_time: u64,
    /// The system call that it is making, or made last.
    pub call: Call,
    /// The elapsed and CPU time when that call began, if calls are timed.
    pub call_started: (u64, u64),
    /// The program counter and stack pointer at a call that is to be made again.
    pub restart_at: Option<(GuestAddr, GuestAddr)>,
    /// Zeroed and woken when the thread exits.
    pub clear_tid: GuestAddr,
    pub robust_list: GuestAddr,
    /// The borrower that has stopped it with `ptrace`.
    pub tracer: Option<ThreadId>,
    pub filters: Filters,
    /// It is in seccomp's strict mode.
    pub is_strictly_confined: bool,
    /// The simulated CPUs that it has confined itself to.
    pub affinity: Option<Rc<[u32]>>,
    /// Idle unless cores are simulated.
    pub pace: Pace,
}

/// What the threads of one process share, beside memory. A child that borrows our memory, as after
/// `vfork`, has its own.
pub(super) struct Process {
    /// What `getpid` returns.
    pub pid: Cell<i32>,
    pub actions: Rc<RefCell<Actions>>,
    pub limits: RefCell<Limits>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// Running, or in the scheduler's queue.
    Runnable,
    /// Its carrier is making a call for it.
    InKernel,
    /// Its process is being created. `set_tid` is where its id is to be stored, unless null.
    Starting { set_tid: GuestAddr, clears_handlers: bool },
    /// In a call that emul emulates.
    Waiting(Wait),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Wait {
    pub cause: Cause,
    pub deadline: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// `remaining` is where an interrupted sleep says how much was left, unless null.
    Sleep {
        remaining: GuestAddr,
    },
    Futex {
        address: GuestAddr,
        bitset: u32,
    },
    /// For descriptors or signals, in a deterministic run.
    Poll,
    /// On any of several futexes, which the queues know.
    Vector,
    /// For a priority-inheritance futex.
    Lock {
        address: GuestAddr,
    },
    /// On a condition variable whose waiters will be moved to such a `lock`.
    Requeue {
        address: GuestAddr,
        lock: GuestAddr,
    },
}

impl Thread {
    pub(super) fn new(
        id: ThreadId,
        carrier: Carrier,
        process: Rc<Process>,
        registers: Registers,
        signals: ThreadSignals,
    ) -> Self {
        carrier.set_owner(id.0);
        Self {
            id,
            tid: 0,
            carrier,
            process,
            registers,
            state: State::Runnable,
            signals,
            clock: 0,
            work: Work::default(),
            cpu_time: 0,
            call: Call::default(),
            call_started: (0, 0),
            restart_at: None,
            clear_tid: GuestAddr(0),
            robust_list: GuestAddr(0),
            affinity: None,
            pace: Pace::default(),
            tracer: None,
            filters: Filters::default(),
            is_strictly_confined: false,
        }
    }

    pub(super) fn position(&self) -> (GuestAddr, GuestAddr) {
        (self.registers.resume_address(), self.registers.stack_address())
    }
}

/// The live threads, one of which is current.
pub(super) struct Threads {
    /// Indexed by id, from 1.
    slots: Vec<Option<Thread>>,
    free: BTreeSet<ThreadId>,
    pub current: ThreadId,
}

impl Threads {
    pub(super) const FIRST: ThreadId = ThreadId(1);

    pub(super) fn new(first: Thread) -> Self {
        Self { slots: vec![None, Some(first)], free: BTreeSet::new(), current: Self::FIRST }
    }

    pub(super) fn count(&self) -> usize {
        self.slots.len() - 1 - self.free.len()
    }

    /// The id that the next thread to be inserted must have.
    pub(super) fn next_id(&self) -> ThreadId {
        self.free.first().copied().unwrap_or(ThreadId(self.slots.len() as u32))
    }

    pub(super) fn insert(&mut self, thread: Thread) {
        match self.free.take(&thread.id) {
            Some(id) => self.slots[id.0 as usize] = Some(thread),
            None => self.slots.push(Some(thread)),
        }
    }

    pub(super) fn remove(&mut self, id: ThreadId) -> Option<Thread> {
        let thread = self.slots[id.0 as usize].take()?;
        self.free.insert(id);
        Some(thread)
    }

    pub(super) fn get(&self, id: ThreadId) -> Option<&Thread> {
        self.slots.get(id.0 as usize)?.as_ref()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Thread> {
        self.slots.iter().flatten()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Thread> {
        self.slots.iter_mut().flatten()
    }

    pub(super) fn with_tid(&self, tid: i32) -> Option<&Thread> {
        self.iter().find(|thread| thread.tid == tid)
    }

    pub(super) fn current(&self) -> &Thread {
        &self[self.current]
    }

    pub(super) fn current_mut(&mut self) -> &mut Thread {
        let current = self.current;
        &mut self[current]
    }
}

impl Index<ThreadId> for Threads {
    type Output = Thread;

    fn index(&self, id: ThreadId) -> &Thread {
        self.get(id).expect("the thread is alive")
    }
}

impl IndexMut<ThreadId> for Threads {
    fn index_mut(&mut self, id: ThreadId) -> &mut Thread {
        self.slots[id.0 as usize].as_mut().expect("the thread is alive")
    }
}
