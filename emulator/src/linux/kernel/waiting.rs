//! Ends the waits of blocked threads: when a call finishes, a signal comes or a deadline passes.

use syscalls::Errno;

use super::Kernel;
use crate::ThreadId;
use crate::linux::clock::to_timespec;
use crate::linux::futex::Woken;
use crate::linux::host::{self, Carrier, SysResult};
use crate::linux::scheduler::{Cause, State, Wait};
use crate::linux::thread::Thread;

impl Kernel<'_> {
    /// Returns once some thread can run.
    pub(in crate::linux) fn await_runnable_thread(&mut self) {
        if self.is_deterministic() {
            return self.await_turn_to_run();
        }
        loop {
            self.die_if_doomed();
            self.collect_news();
            self.attend_to_tool();
            self.carriers.release_spare();
            if self.scheduler.ready_count() > 0 {
                return self.executor.answer_while(&self.memory, || {});
            }
            self.idle();
        }
    }

    fn idle(&mut self) {
        if let Some((deadline, id)) = self.scheduler.next_deadline() {
            self.carriers.set_alarm(deadline, self.threads[id].carrier);
        }
        if !self.scheduler.is_any_away() {
            self.set_reminder_alarm();
        }
        self.executor.answer_while(&self.memory, host::park);
    }

    /// Acts on finished calls, signals to waiting threads, and timeouts.
    pub(in crate::linux) fn collect_news(&mut self) {
        self.attend_to_carriers();
        while let Some(gone) = self.carriers.gone_vfork_child() {
            self.release_futexes(gone);
            self.remove_thread(gone);
        }
        while let Some((id, cause)) = self.scheduler.take_timed_out() {
            match cause {
                Cause::Sleep { .. } => self.wake(id, Ok(0)),
                Cause::Poll => self.retry_poll(id, true),
                Cause::VforkChildren { ending } => self.stop_awaiting_vfork_children(id, ending),
                Cause::Futex { .. } => self.wake(id, Err(Errno::ETIMEDOUT)),
            }
        }
        self.expire_calls();
        self.fire_timers();
    }

    pub(super) fn attend_to_carriers(&mut self) {
        if self.carriers.have_news() {
            self.carriers.take_news().into_iter().for_each(|carrier| self.attend(carrier));
        }
    }

    /// Acts on whatever has happened to a carrier.
    pub(super) fn attend(&mut self, carrier: Carrier) {
        let id = ThreadId(carrier.owner());
        if self.threads.get(id).is_none_or(|thread| thread.carrier != carrier) {
            return;
        }
        match (self.scheduler.state(id), carrier.caught_signal()) {
            (State::Runnable | State::Waiting(_), None) => {}
            (State::Waiting(Wait { cause: Cause::VforkChildren { ending: Some(_) }, .. }), _) => {}
            (State::Runnable, Some(_)) => self.scheduler.signalled(id),
            (State::Waiting(wait), Some(signal)) => self.interrupt(id, wait, signal),
            (State::Away, _) if carrier.is_busy() => {}
            (State::Away, _) => self.bring_back(id),
            (State::InKernel, _) => {
                if let Some(result) = self.take_result(id) {
                    self.wake(id, result);
                }
            }
            (State::Starting { set_tid, clears_handlers }, _) => {
                if let Some(Ok(pid)) = carrier.take_result() {
                    self.vfork_child_started(id, pid as i32, set_tid, clears_handlers);
                }
            }
        }
    }

    fn interrupt(&mut self, id: ThreadId, wait: Wait, signal: i32) {
        let Thread { call, remainder, .. } = &self.threads[id];
        let is_transfer = call.receives() || call.sends() || call.awaits_child();
        let restart = if is_transfer { remainder.restart() } else { wait.cause.restart() };
        let mut error = self.interruption(id, restart, signal);
        if let (Cause::Sleep { remaining }, Some(deadline)) = (wait.cause, wait.deadline) {
            let left = to_timespec(deadline.saturating_sub(self.clock().now()));
            error = self.memory.write_optional(remaining, left).err().unwrap_or(error);
        }
        if wait.cause == Cause::Poll {
            self.report_time_left(id);
        }
        self.wake(id, Err(error));
    }

    /// Ends a blocked thread's system call.
    pub(in crate::linux) fn wake(&mut self, id: ThreadId, result: SysResult) {
        self.cancel_wait(id);
        self.finish_call(id, result);
        self.scheduler.wake(id);
    }

    pub(super) fn cancel_wait(&mut self, id: ThreadId) {
        self.futexes.cancel(id);
        if let Some(determinism) = self.world.determinism_mut() {
            determinism.end_poll(id);
        }
    }

    /// Ends the calls of the threads that futex operations have woken.
    pub(in crate::linux) fn wake_futex_waiters(&mut self) {
        while let Some(Woken { thread, result }) = self.futexes.take_woken() {
            self.wake(thread, Ok(result));
        }
    }
}
