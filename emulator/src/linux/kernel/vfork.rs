//! The start and end of vfork children: processes of their own that share our memory.
//!
//! This emul runs their code, so they cannot outlive it. A process that is about to end or to call
//! `exec` therefore first waits for them to exit or call `exec` themselves, as they usually soon do.

use syscalls::Sysno;

use super::Kernel;
use crate::linux::clock::NANOSECONDS;
use crate::linux::host::{HostCall, RESTART};
use crate::linux::scheduler::{Cause, State, Wait};
use crate::linux::thread::Thread;
use crate::{Ending, GuestAddr, Note, ThreadId};

/// The longest such wait.
const PATIENCE_IN_SECONDS: u64 = 5;

impl Kernel<'_> {
    /// Called once a vfork child's process exists.
    pub(super) fn vfork_child_started(
        &mut self,
        id: ThreadId,
        host_pid: i32,
        set_tid: GuestAddr,
        clears_handlers: bool,
    ) {
        let thread = &self.threads[id];
        self.world.rota().inspect(|rota| rota.count_in(host_pid));
        let pid = self.world.ids().bind(thread.tid, host_pid);
        thread.process.pid.set(pid);
        if clears_handlers {
            thread.process.actions.borrow_mut().clear_handlers(thread.carrier);
        }
        self.set_tid(id, pid, set_tid);
        self.scheduler.wake(id);
    }

    /// Blocks the current thread if there are vfork children to wait for, and says so. Afterwards
    /// the process ends with `ending`, or else the thread's call is made again.
    pub(in crate::linux) fn await_vfork_children(&mut self, ending: Option<Ending>) -> bool {
        if self.carrier().is_vfork_child() || self.carriers.vfork_children().len() == 0 {
            return false;
        }
        if ending.is_some() {
            let own_threads = self.threads.iter().filter(|thread| !thread.carrier.is_vfork_child());
            own_threads.for_each(|thread| self.scheduler.suspend(thread.id));
        }
        let deadline = Some(self.clock().after(PATIENCE_IN_SECONDS * NANOSECONDS));
        self.scheduler.wait(Wait { cause: Cause::VforkChildren { ending }, deadline });
        true
    }

    pub(super) fn last_vfork_child_left(&mut self) {
        for Thread { id, .. } in self.threads.iter() {
            if let State::Waiting(Wait { cause: Cause::VforkChildren { .. }, .. }) =
                self.scheduler.state(*id)
            {
                self.scheduler.expire(*id);
            }
        }
    }

    pub(super) fn stop_awaiting_vfork_children(&mut self, id: ThreadId, ending: Option<Ending>) {
        if self.carriers.vfork_children().len() > 0 {
            self.note(Note::Approximation(
                format!(
                    "a child that shared the program's memory was killed, as it was still running \
                     {PATIENCE_IN_SECONDS} s after the program's exit or exec"
                )
                .into(),
            ));
            self.dismiss_vfork_children();
        }
        match ending {
            Some(ending) => {
                self.threads.switch_to(id);
                self.end_own_process(ending);
            }
            None => self.wake(id, Err(RESTART)),
        }
    }

    pub(super) fn dismiss_vfork_children(&mut self) {
        for id in self.carriers.vfork_children().collect::<Vec<_>>() {
            let Thread { carrier, tid, .. } = self.threads[id];
            let has_started = !matches!(self.scheduler.state(id), State::Starting { .. });
            // A dismissed carrier would finish its call first, and then exit as if all were well.
            if has_started && !carrier.is_gone() {
                let arguments = [self.world.ids().to_host(tid) as u64, libc::SIGKILL as u64];
                let _ = HostCall::new(Sysno::tkill, arguments).run();
            }
            self.remove_thread(id);
        }
    }
}
