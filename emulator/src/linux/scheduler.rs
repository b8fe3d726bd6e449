//! Runs one guest thread at a time: the one whose simulated clock is furthest behind.
//!
//! A thread's clock advances with the work that it executes, and a woken thread's clock is at least
//! its waker's. Generated code is never interrupted, so signals, finished calls and timeouts are
//! looked for between slices.

use std::collections::BTreeSet;

use syscalls::Errno;

use super::arch::{self, Call, x86_64};
use super::clock::{CYCLES_PER_NANOSECOND, Clock, Instant, to_timespec};
use super::host::{self, Carrier, HostCall, HostClone, RESTART, SysResult};
use super::kernel::Kernel;
use super::random::Random;
use super::signal::SignalSet;
use super::thread::{Cause, State, Wait};
use crate::ThreadId;
use crate::processor::{Slice, Stop};

/// How many instructions a thread runs before another gets a turn.
const TURN: u64 = 200_000;
/// The first slice after a call was posted. Most calls finish at once, so it is short.
const SLICE_AFTER_POSTING: u64 = 4_000;

#[derive(Default)]
pub(super) struct Scheduler {
    /// The runnable threads other than the current one, by clock and then by arrival.
    pub queue: BTreeSet<(u64, u64, ThreadId)>,
    arrivals: u64,
    pub timers: BTreeSet<(Instant, ThreadId)>,
    /// The clock of the thread that ran last. Nothing wakes up earlier.
    pub present: u64,
    /// A limit on the next slice; it doubles with each.
    short_slice: Option<u64>,
    /// The current thread is to give way.
    pub turn_is_over: bool,
    /// The guest relies on which kernel thread executes its code, so each runs on its own carrier.
    stays_home: bool,
    /// The thread whose turn it is. It joins the queue when that ends, even if it was woken in it.
    pub running: Option<ThreadId>,
    /// How many more system calls the turn may have.
    calls_left: u64,
    variation: Random,
}

impl Scheduler {
    pub(super) fn others_runnable(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(super) fn end_turn(&mut self) {
        self.turn_is_over = true;
    }

    /// Returns the turn's length in instructions. Turns of one length can keep step with a loop,
    /// and always stop a thread while it holds a lock that others wait for. So with several
    /// threads the length varies, and so does the number of system calls, around which programs
    /// release their locks.
    pub(super) fn begin_turn(&mut self, id: ThreadId, is_alone: bool) -> u64 {
        (self.running, self.turn_is_over, self.calls_left) = (Some(id), false, u64::MAX);
        if is_alone {
            return TURN;
        }
        let scale = 1 << (self.variation.next() % 12);
        self.calls_left = 1 + self.variation.next() % scale;
        TURN - self.variation.next() % (TURN / 4)
    }

    pub(super) fn count_call(&mut self) {
        self.calls_left = self.calls_left.saturating_sub(1);
        self.turn_is_over |= self.calls_left == 0;
    }
}

impl Kernel<'_> {
    pub(super) fn schedule(&mut self) -> ! {
        loop {
            self.take_turn();
            self.scheduler.running = None;
            if self.current_is_runnable() {
                self.enqueue(self.threads.current);
            }
            self.threads.current = self.next_thread();
        }
    }

    pub(super) fn current_is_runnable(&self) -> bool {
        self.threads.get(self.threads.current).is_some_and(|it| it.state == State::Runnable)
    }

    fn take_turn(&mut self) {
        let turn = self.scheduler.begin_turn(self.threads.current, self.threads.count() == 1);
        let end = self.threads.current().work.instructions + turn;
        loop {
            self.deliver_signals();
            if !self.current_is_runnable() {
                return;
            }
            let stop = self.run_slice(end - self.threads.current().work.instructions);
            self.handle(stop);
            if !self.current_is_runnable() || self.scheduler.turn_is_over {
                return;
            }
            if self.threads.current().work.instructions >= end {
                return self.settle_in();
            }
            if self.collect_news() || !self.current_is_runnable() {
                return;
            }
        }
    }

    pub(super) fn run_slice(&mut self, mut instructions: u64) -> Stop {
        let (has_company, placement) = (self.threads.count() > 1, self.placement());
        let is_timed = has_company && placement.is_none();
        let thread = self.threads.current_mut();
        let position = thread.position();
        // A restarted call was counted the first time.
        if thread.restart_at.take_if(|restart| *restart == position).is_some() {
            let next = position.0 + thread.registers.call_instruction_size();
            thread.registers.set_resume_address(next);
            return Stop::Syscall;
        }
        if let Some(limit) = self.scheduler.short_slice {
            instructions = instructions.min(limit);
            self.scheduler.short_slice = Some(limit * 2).filter(|&next| next < TURN);
        }
        let others_runnable = self.scheduler.others_runnable() || has_company && !is_timed;
        let slice = Slice { thread: thread.id, instructions, others_runnable, placement };
        let started = is_timed.then(host::monotonic_time);
        let stop = self.processor.run(slice, &mut thread.registers, &self.memory);
        thread.cpu_time += started.map_or(0, |started| host::monotonic_time() - started);

        let work = self.processor.work(thread.id);
        let cycles = work.cycles.saturating_sub(std::mem::replace(&mut thread.work, work).cycles);
        if has_company && !is_timed {
            thread.cpu_time += cycles / CYCLES_PER_NANOSECOND;
        }
        self.spend(cycles);
        stop
    }

    /// Advances the current thread's clock.
    pub(super) fn spend(&mut self, cycles: u64) {
        let thread = self.threads.current_mut();
        thread.clock = thread.clock.saturating_add(cycles);
        self.scheduler.present = thread.clock;
        self.simulation.busy_cycles += cycles;
        self.clock.advance_to(thread.clock);
    }

    /// Moves the simulated clock on, when no thread has anything to do until then.
    pub(super) fn jump_to(&mut self, cycles: u64) {
        self.scheduler.present = self.scheduler.present.max(cycles);
        self.clock.advance_to(cycles);
    }

    pub(super) fn handle(&mut self, stop: Stop) {
        match stop {
            Stop::SliceOver => {}
            Stop::Pause => self.give_way(),
            Stop::Syscall => self.system_call(self.threads.current().registers.pending_call()),
            Stop::LegacySyscall => self.legacy_system_call(),
            Stop::Query(query) => arch::answer(self, query),
            Stop::Fault(fault) => match x86_64::take_vsyscall(self) {
                Some(call) => self.make_call(call),
                None => self.raise_fault(fault),
            },
        }
    }

    /// A thread that has the machine to itself runs on its own carrier, so that the kernel's view
    /// of who is busy, and with it profiling timers and affinity, is right.
    pub(super) fn settle_in(&mut self) {
        if !self.scheduler.others_runnable() && !self.carrier().is_borrower() {
            self.carrier().take_over();
        }
    }

    /// Passes on a call that makes it matter which kernel thread executes a guest thread's code,
    /// such as one for a CPU-time timer or an affinity. From now on, that is always its own.
    pub(super) fn call_and_stay_home(&mut self, call: &Call) -> SysResult {
        self.scheduler.stays_home = true;
        self.carrier().call(&self.host_call(call))
    }

    /// Lets the next thread run. The current one is taken to spin until then.
    pub(super) fn give_way(&mut self) {
        if let (Some(&(next, ..)), None) = (self.scheduler.queue.first(), &self.multicore) {
            let thread = self.threads.current_mut();
            thread.clock = thread.clock.max(next);
            self.scheduler.end_turn();
        }
    }

    pub(super) fn next_thread(&mut self) -> ThreadId {
        loop {
            self.retry_polls();
            self.collect_news();
            if self.borrowers.is_empty()
                && !self.is_deterministic()
                && let Some(spare) = self.spare.take()
            {
                self.carriers.retire(spare);
            }
            let Some((.., id)) = self.scheduler.queue.pop_first() else {
                self.idle();
                continue;
            };
            let own = self.threads[id].carrier;
            if host::current_carrier().is_busy()
                || (self.scheduler.stays_home && !own.is_borrower())
            {
                self.spare.filter(|_| own.is_borrower()).unwrap_or(own).take_over();
            }
            return id;
        }
    }

    fn idle(&mut self) {
        let first = self.scheduler.timers.first().copied();
        if self.is_deterministic() {
            return self.idle_until(first.map(|(deadline, _)| deadline));
        }
        if let Some((deadline, id)) = first {
            self.spare.unwrap_or(self.threads[id].carrier).set_alarm(deadline);
        }
        host::park();
    }

    /// Starts the spare carrier, unless there is one.
    pub(super) fn spare_carrier(&mut self) -> SysResult<Carrier> {
        use libc::{CLONE_FILES, CLONE_FS, CLONE_SIGHAND, CLONE_SYSVSEM, CLONE_THREAD, CLONE_VM};
        if let Some(spare) = self.spare {
            return Ok(spare);
        }
        let flags =
            CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
        let clone = HostClone { flags: flags as u64, ..HostClone::default() };
        let spare = self.carriers.allocate()?;
        spare.start_thread(clone, SignalSet::ASYNCHRONOUS)?;
        Ok(*self.spare.insert(spare))
    }

    /// Acts on finished calls, signals to waiting threads, and timeouts. Returns whether that made
    /// any thread runnable.
    pub(super) fn collect_news(&mut self) -> bool {
        let before = self.scheduler.queue.len();
        if host::needs_attention() {
            host::drain_attention().into_iter().for_each(|carrier| self.attend(carrier));
        }
        while let Some(&gone) =
            self.borrowers.iter().find(|&&id| self.threads[id].carrier.is_gone())
        {
            self.release_futexes(gone);
            self.remove_thread(gone);
        }
        while let Some(&(deadline, id)) = self.scheduler.timers.first()
            && deadline <= self.clock.now()
        {
            self.time_out(id, deadline);
        }
        self.fire_timers();
        self.scheduler.queue.len() > before
    }

    pub(super) fn attend(&mut self, carrier: Carrier) {
        let Some(thread) = self.threads.get(ThreadId(carrier.owner())) else { return };
        if thread.carrier != carrier {
            return;
        }
        let id = thread.id;
        match thread.state {
            State::Runnable if carrier.caught_signal().is_some() => self.cut_timeout_short(id),
            State::Runnable => {}
            State::InKernel => {
                if let Some(result) = carrier.take_result() {
                    self.wake(id, result);
                }
            }
            State::Starting { .. } => {
                if let Some(Ok(tid)) = carrier.take_result() {
                    self.borrower_started(id, tid as i32);
                }
            }
            State::Waiting(wait) => {
                if let Some(signal) = carrier.caught_signal() {
                    self.interrupt(id, wait, signal);
                }
            }
        }
    }

    fn time_out(&mut self, id: ThreadId, deadline: Instant) {
        if self.multicore.is_some() && !self.clock.is_simulated() {
            self.serve_timeout(id);
        }
        let thread = &mut self.threads[id];
        if self.clock.is_simulated() {
            thread.clock = thread.clock.max(Clock::cycles_at(deadline));
        }
        match thread.state {
            State::Waiting(Wait { cause: Cause::Sleep { .. }, .. }) => self.wake(id, Ok(0)),
            State::Waiting(Wait { cause: Cause::Poll, .. }) => self.retry_poll(id, true),
            _ => self.wake(id, Err(Errno::ETIMEDOUT)),
        }
    }

    fn interrupt(&mut self, id: ThreadId, wait: Wait, signal: i32) {
        let action = self.threads[id].process.actions.borrow().get(signal);
        let restarts = match wait.cause {
            Cause::Lock { .. } | Cause::Requeue { .. } => true,
            Cause::Futex { .. } if wait.deadline.is_none() && action.has(libc::SA_RESTART) => true,
            Cause::Vector if action.has(libc::SA_RESTART) => true,
            _ => !action.is_handler(),
        };
        let mut error = if restarts { RESTART } else { Errno::EINTR };
        if let (Cause::Sleep { remaining }, Some(deadline)) = (wait.cause, wait.deadline) {
            let left = to_timespec(deadline.saturating_sub(self.clock.now()));
            error = self.memory.write_optional(remaining, left).err().unwrap_or(error);
        }
        if wait.cause == Cause::Poll {
            self.report_time_left(id);
        }
        self.wake(id, Err(error));
    }

    /// Has the current thread's carrier make a call that may block, while other threads run.
    pub(super) fn block_in_kernel(&mut self, call: &HostCall) {
        self.carrier().post(call);
        self.await_carrier();
    }

    /// Blocks the current thread until its carrier has finished the call that it was given.
    pub(super) fn await_carrier(&mut self) {
        self.threads.current_mut().state = State::InKernel;
        self.scheduler.short_slice = Some(SLICE_AFTER_POSTING);
    }

    /// Blocks the current thread until [`Self::wake`], a signal or the deadline.
    pub(super) fn wait(&mut self, wait: Wait) {
        let thread = self.threads.current_mut();
        thread.state = State::Waiting(wait);
        self.futexes.add(wait.cause, thread.id);
        self.scheduler.timers.extend(wait.deadline.map(|deadline| (deadline, thread.id)));
    }

    /// Ends a blocked thread's system call.
    pub(super) fn wake(&mut self, id: ThreadId, result: SysResult) {
        self.unschedule(id);
        self.finish_call(id, result);
        self.make_runnable(id);
    }

    pub(super) fn make_runnable(&mut self, id: ThreadId) {
        let thread = &mut self.threads[id];
        thread.state = State::Runnable;
        thread.clock = thread.clock.max(self.scheduler.present);
        if self.scheduler.running != Some(id) {
            self.add_wake_latency(id);
            if self.scheduler.calls_left > 0 || !self.preempt_for(id) {
                self.enqueue(id);
            }
        }
    }

    /// Keeps a thread other than the current one from running, until [`Self::resume`].
    pub(super) fn suspend(&mut self, id: ThreadId, tracer: ThreadId) {
        self.scheduler.queue.retain(|&(.., queued)| queued != id);
        self.threads[id].tracer = Some(tracer);
    }

    pub(super) fn resume(&mut self, id: ThreadId) {
        self.threads[id].tracer = None;
        if self.threads[id].state == State::Runnable {
            self.make_runnable(id);
        }
    }

    pub(super) fn enqueue(&mut self, id: ThreadId) {
        if self.threads[id].tracer.is_some() {
            return;
        }
        self.scheduler.arrivals += 1;
        let thread = &self.threads[id];
        self.scheduler.queue.insert((
            thread.pace.due.unwrap_or(thread.clock),
            self.scheduler.arrivals,
            id,
        ));
    }

    /// Takes a thread out of whatever queues it is in.
    pub(super) fn unschedule(&mut self, id: ThreadId) {
        match self.threads[id].state {
            State::Waiting(wait) => {
                self.futexes.remove(wait.cause, id);
                self.simulation.pollers.remove(&id);
                if let Some(deadline) = wait.deadline {
                    self.scheduler.timers.remove(&(deadline, id));
                }
            }
            State::Runnable => self.scheduler.queue.retain(|&(.., queued)| queued != id),
            State::InKernel | State::Starting { .. } => {}
        }
    }
}
