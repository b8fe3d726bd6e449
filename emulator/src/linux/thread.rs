//! Guest threads, as plain data.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::rc::Rc;

use super::call::{Call, Signature};
use super::host::Carrier;
use super::limits::Limits;
use super::remainder::Remainder;
use super::seccomp::Filters;
use super::signal::{Actions, ThreadSignals};
use super::thread_map::ThreadMap;
use crate::execution::Work;
use crate::registers::Registers;
use crate::{GuestAddr, ThreadId};

pub(super) struct Thread {
    pub id: ThreadId,
    /// What `gettid` returns.
    pub tid: i32,
    pub carrier: Carrier,
    pub process: Rc<Process>,
    pub registers: Registers,
    pub whereabouts: Whereabouts,
    /// It is to give up its core when it is next sent off.
    pub is_yielding: bool,
    pub signals: ThreadSignals,
    /// All that it had executed at the end of its last slice.
    pub work: Work,
    /// Nanoseconds spent running it, measured once there are several threads.
    pub cpu_time: u64,
    /// The system call that it is making, or made last.
    pub call: Call,
    pub signature: Signature,
    /// What is left of that call, if it may have to be made in several goes.
    pub remainder: Remainder,
    /// The elapsed and CPU time when that call began, if calls are timed.
    pub call_started: (u64, u64),
    /// The program counter and stack pointer at a call that is to be made again.
    pub restart_at: Option<(GuestAddr, GuestAddr)>,
    /// Zeroed and woken when the thread exits.
    pub clear_tid: GuestAddr,
    pub robust_list: GuestAddr,
    /// The vfork child that has stopped it with `ptrace`.
    pub tracer: Option<ThreadId>,
    pub filters: Filters,
    /// It is in seccomp's strict mode.
    pub is_strictly_confined: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Whereabouts {
    Here,
    /// It runs on its carrier, and the registers here are stale.
    Away,
    /// It has halted there, and nothing has been done about the reason.
    Back,
}

/// What the threads of one process share, beside memory. A vfork child has its own.
pub(super) struct Process {
    /// What `getpid` returns.
    pub pid: Cell<i32>,
    pub actions: Rc<RefCell<Actions>>,
    pub limits: RefCell<Limits>,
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
            whereabouts: Whereabouts::Here,
            is_yielding: false,
            signals,
            work: Work::default(),
            cpu_time: 0,
            call: Call::default(),
            signature: Signature::default(),
            remainder: Remainder::default(),
            call_started: (0, 0),
            restart_at: None,
            clear_tid: GuestAddr(0),
            robust_list: GuestAddr(0),
            tracer: None,
            filters: Filters::default(),
            is_strictly_confined: false,
        }
    }

    /// Forgets what the child of a fork does not inherit.
    pub(super) fn after_fork(&mut self) {
        self.signals.after_fork();
        self.cpu_time = 0;
        self.robust_list = GuestAddr(0);
    }

    /// Steps back to the system call instruction, for the call to be made again.
    pub(super) fn restart_call(&mut self) {
        let registers = &mut self.registers;
        registers
            .set_program_counter(registers.program_counter() - registers.call_instruction_size());
        if registers.pending_call() == self.call {
            self.restart_at = Some(self.position());
        }
    }

    pub(super) fn is_at_restarted_call(&self) -> bool {
        self.restart_at == Some(self.position())
    }

    /// If the thread is at such an instruction, steps over it and says so.
    pub(super) fn skip_to_restarted_call(&mut self) -> bool {
        let restarts = self.is_at_restarted_call();
        if restarts {
            let next = self.registers.program_counter() + self.registers.call_instruction_size();
            self.registers.set_program_counter(next);
            self.restart_at = None;
        }
        restarts
    }

    fn position(&self) -> (GuestAddr, GuestAddr) {
        (self.registers.program_counter(), self.registers.stack_pointer())
    }
}

/// The live threads, one of which is current.
pub(super) struct Threads {
    live: ThreadMap<Thread>,
    /// The ids up to `highest` that are not in use.
    free: BTreeSet<ThreadId>,
    highest: u32,
    current: ThreadId,
}

impl Threads {
    pub(super) const FIRST: ThreadId = ThreadId(1);

    pub(super) fn new(first: Thread) -> Self {
        let (live, free) = Default::default();
        let mut threads = Self { live, free, highest: 0, current: first.id };
        threads.insert(first);
        threads
    }

    pub(super) fn count(&self) -> usize {
        self.highest as usize - self.free.len()
    }

    /// The id that the next thread to be inserted must have.
    pub(super) fn next_id(&self) -> ThreadId {
        self.free.first().copied().unwrap_or(ThreadId(self.highest + 1))
    }

    pub(super) fn insert(&mut self, thread: Thread) {
        self.free.remove(&thread.id);
        self.highest = self.highest.max(thread.id.0);
        self.live.insert(thread.id, thread);
    }

    pub(super) fn remove(&mut self, id: ThreadId) -> Option<Thread> {
        self.live.remove(id).inspect(|_| _ = self.free.insert(id))
    }

    /// Only the current thread is left.
    pub(super) fn after_fork(&mut self) {
        self.live.keep_only(self.current);
        self.free = (1..=self.highest).map(ThreadId).filter(|&id| id != self.current).collect();
        self.current_mut().after_fork();
    }

    pub(super) fn get(&self, id: ThreadId) -> Option<&Thread> {
        self.live.get(id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Thread> {
        self.live.iter().map(|(_, thread)| thread)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Thread> {
        self.live.iter_mut().map(|(_, thread)| thread)
    }

    /// The thread that is running, or ran last. It may be gone.
    pub(super) fn current_id(&self) -> ThreadId {
        self.current
    }

    pub(super) fn switch_to(&mut self, id: ThreadId) {
        self.current = id;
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
        &self.live[id]
    }
}

impl IndexMut<ThreadId> for Threads {
    fn index_mut(&mut self, id: ThreadId) -> &mut Thread {
        &mut self.live[id]
    }
}
