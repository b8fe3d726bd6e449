//! Calls that block in the host kernel, and still end at the same point in every run.
//!
//! After every system call, emul waits until each carrier that is making a call has finished it or
//! is asleep again. The kernel wakes a sleeper within the call that causes it, so whatever one
//! thread does to another has happened by then.

use crate::linux::call::Call;
use crate::linux::clock::NANOSECONDS;
use crate::linux::kernel::{Kernel, Outcome, Progress};
use crate::linux::remainder::Remainder;
use crate::linux::scheduler::State;
use crate::linux::thread::Thread;
use crate::linux::world::rota::Activity;
use crate::linux::{host, procfs};

impl Kernel<'_> {
    /// Called after each call that may have had an effect on another thread or process.
    pub(in crate::linux) fn settle_call(&mut self) {
        self.settle();
        if !self.rota().holds_turn() {
            return self.scheduler.cut_turn_short();
        }
        self.rota().await_sleepers();
        self.rota().set_activity(Activity::Working);
        if self.scheduler.simulates_cores() {
            // The account needs the very time at which a thread is woken.
            let pollers = self.world.determinism().map(|it| it.pollers()).unwrap_or_default();
            for id in pollers
                .into_iter()
                .filter(|&id| id != self.threads.current_id())
                .collect::<Vec<_>>()
            {
                if self.threads[id].signature.timeout.is_none() {
                    self.retry_poll(id, false);
                }
            }
        }
    }

    /// A call that was posted to the running carrier cannot start while the baton is there.
    pub(super) fn leave_busy_carrier(&mut self) {
        if host::current_carrier().is_busy() {
            self.carriers.spare().into_iter().for_each(host::Carrier::take_over);
        }
    }

    /// Waits until every call that a carrier is making has finished or is asleep.
    pub(super) fn settle(&mut self) {
        self.leave_busy_carrier();
        if host::current_carrier().is_busy() {
            return;
        }
        let has_vfork_child =
            || self.carriers.vfork_children().any(|id| !self.threads[id].carrier.is_gone());
        let is_moving = |thread: &Thread| match self.scheduler.state(thread.id) {
            // The parent of a `vfork` sleeps uninterruptibly until the child is gone.
            State::InKernel if thread.call.is_clone() && has_vfork_child() => {
                thread.carrier.is_busy() && self.host_state(thread) == Some(b'R')
            }
            State::InKernel => {
                thread.carrier.is_busy() && matches!(self.host_state(thread), Some(b'R' | b'D'))
            }
            State::Starting { .. } => thread.carrier.is_busy(),
            _ => false,
        };
        // One that has moved may have woken another that was looked at before it.
        let unfinished = || self.threads.iter().filter(|thread| thread.carrier.is_busy()).count();
        loop {
            let before = unfinished();
            if !self.threads.iter().any(is_moving) && unfinished() == before {
                break;
            }
            std::thread::yield_now();
        }
        // In a fixed order, in which a new child gets its id before its parent is told it.
        let threads =
            self.carriers.vfork_children().map(|id| &self.threads[id]).chain(self.threads.iter());
        let carriers: Vec<_> = threads.map(|thread| thread.carrier).collect();
        carriers.into_iter().for_each(|carrier| self.attend(carrier));
    }

    /// Passes on a write to the standard output or error, and keeps the other threads from running
    /// until it is done. They do run if one of them gets a signal, or if the reader seems to be
    /// waiting for them.
    pub(in crate::linux) fn forward_before_others_run(&mut self, call: &Call) -> Outcome {
        const PATIENCE: u64 = 10 * NANOSECONDS;
        let (id, own) = (self.threads.current_id(), self.carrier());
        self.threads[id].remainder = Remainder::of(*call);
        let spare = (!self.is_lone_thread()).then(|| self.carriers.spare());
        let Some(Ok(spare)) = spare else { return self.block_in_place().map(Progress::Done) };
        let signalled = |kernel: &Self| {
            let others = kernel.threads.iter().filter(|thread| thread.carrier != own);
            others.filter(|thread| thread.carrier.caught_signal().is_some()).count()
        };
        let (before, end) = (signalled(self), host::monotonic_time() + PATIENCE);
        own.post(&self.host_call(call));
        loop {
            spare.set_alarm(end);
            host::park();
            self.die_if_doomed();
            self.attend_to_carriers();
            if let Some(result) = self.take_result(id) {
                return result.map(Progress::Done);
            }
            if signalled(self) > before || host::monotonic_time() >= end {
                self.note_leak("how fast its output is read");
                self.scheduler.wait_in_kernel();
                return Ok(Progress::Blocked);
            }
        }
    }

    /// The letter for what the host kernel is doing with a thread's carrier.
    fn host_state(&self, thread: &Thread) -> Option<u8> {
        procfs::exact_task_state(self.world.ids().to_host(thread.tid))
    }
}
