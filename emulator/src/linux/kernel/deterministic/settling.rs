//! Calls that block in the host kernel, and still end at the same point in every run.
//!
//! After every system call, emul waits until each carrier that is making a call has finished it or
//! is asleep again. The kernel wakes a sleeper within the call that causes it, so whatever one
//! thread does to another has happened by then.

use std::time::Duration;

use syscalls::Sysno;

use crate::linux::call::Call;
use crate::linux::clock::{Instant, NANOSECONDS};
use crate::linux::kernel::{Kernel, Outcome, Progress};
use crate::linux::scheduler::{Cause, State, Wait};
use crate::linux::thread::Thread;
use crate::linux::{host, procfs};

/// How often, in real nanoseconds, descriptors that lead outside are looked at while nothing runs.
const POLL_INTERVAL: u64 = 500_000;

impl Kernel<'_> {
    /// Waits until every call that a carrier is making has finished or is asleep.
    pub(in crate::linux) fn settle(&mut self) {
        if host::current_carrier().is_busy() {
            // The call cannot start while the baton is here.
            let Ok(spare) = self.carriers.spare() else { return };
            spare.take_over();
        }
        let has_vfork_child =
            || self.carriers.vfork_children().any(|id| !self.threads[id].carrier.is_gone());
        let is_moving = |thread: &Thread| match self.scheduler.state(thread.id) {
            // The parent of a `vfork` sleeps uninterruptibly until the child is gone.
            State::InKernel if is_clone(&thread.call) && has_vfork_child() => {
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
        let (own, Ok(spare)) = (self.carrier(), self.carriers.spare()) else {
            return self.call_own(call).map(Progress::Done);
        };
        let signalled = |kernel: &Self| {
            let others = kernel.threads.iter().filter(|thread| thread.carrier != own);
            others.filter(|thread| thread.carrier.caught_signal().is_some()).count()
        };
        let (before, end) = (signalled(self), host::monotonic_time() + PATIENCE);
        own.post(&self.host_call(call));
        loop {
            spare.set_alarm(end);
            host::park();
            self.attend_to_carriers();
            if let Some(result) = own.take_result() {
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
        procfs::task_state(self.world.ids().to_host(thread.tid))
    }

    /// Before a child ends, lets its parent get as far as waiting for it, so that `SIGCHLD` finds
    /// the parent at the same instruction every time.
    pub(in crate::linux) fn let_parent_catch_up(&self) {
        const PATIENCE: u32 = 2000;
        let parent = std::os::unix::process::parent_id() as i32;
        if self.world.has_relatives() && self.world.ids().is_child() {
            (0..PATIENCE)
                .take_while(|_| matches!(procfs::task_state(parent), Some(b'R' | b'D')))
                .for_each(|_| std::thread::sleep(Duration::from_nanos(POLL_INTERVAL)));
        }
    }

    /// With nothing to run, jumps to the next deadline. If something outside may wake a thread
    /// first, it gets as long in real time, during which the simulated clock stands still.
    pub(in crate::linux) fn idle_until(&mut self, deadline: Option<Instant>) {
        let deadline = deadline.into_iter().chain(self.next_timer()).min();
        let patience = match deadline {
            Some(deadline) if self.may_hear_from_outside() => {
                deadline.saturating_sub(self.clock().now())
            }
            Some(_) => 0,
            None => u64::MAX,
        };
        let end = host::monotonic_time().saturating_add(patience);
        while let now = host::monotonic_time()
            && now < end
        {
            let polls = self.world.determinism().is_some_and(|it| !it.pollers().is_empty());
            let next_look = if polls { end.min(now + POLL_INTERVAL) } else { end };
            if next_look != u64::MAX {
                self.carriers.set_alarm(next_look, host::current_carrier());
            }
            host::park();
            self.retry_polls();
            self.collect_news();
            if self.scheduler.ready_count() > 0 {
                if deadline.is_some() {
                    self.note_leak("whether something outside it happens before a timeout");
                }
                return self.catch_up_with_relatives();
            }
        }
        if let Some(deadline) = deadline {
            self.jump_to_deadline(deadline);
        }
    }

    fn may_hear_from_outside(&self) -> bool {
        let Some(determinism) = self.world.determinism() else { return true };
        let waits_for_others = |thread: &Thread| match self.scheduler.state(thread.id) {
            State::InKernel => determinism.may_be_ended_from_outside(&thread.call),
            State::Waiting(Wait { cause: Cause::Poll, .. }) => determinism.watches_outside(),
            _ => false,
        };
        determinism.has_relatives() || self.threads.iter().any(waits_for_others)
    }
}

fn is_clone(call: &Call) -> bool {
    matches!(call.name, Some(Sysno::clone | Sysno::clone3 | Sysno::vfork))
}
