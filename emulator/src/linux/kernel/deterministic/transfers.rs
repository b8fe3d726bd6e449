//! Blocking reads, writes and waits for children, where only the run itself can end the wait.
//!
//! If such a call slept in the host kernel, it would race with the next call of whoever wakes it. So
//! it is made without waiting, and again between turns, as polls are.

use libc::{F_GETFL, F_SETFL, O_NONBLOCK, WNOHANG};
use syscalls::{Errno, Sysno};

use crate::ThreadId;
use crate::linux::call::Call;
use crate::linux::host::{self, FileStatus, HostCall, RESTART, SysResult};
use crate::linux::kernel::{Kernel, Outcome, Progress};
use crate::linux::remainder::Remainder;
use crate::linux::scheduler::{Cause, Wait};
use crate::linux::thread::Thread;

impl Kernel<'_> {
    /// Whether an open file is a channel that only processes which take turns have. Any other
    /// would notice that it is non-blocking for a moment.
    pub(in crate::linux) fn is_own_channel(&self, file: &FileStatus) -> bool {
        self.world.determinism().is_some_and(|it| {
            file.is_channel() && !it.leads_outside(file) && !self.rota().has_strays()
        })
    }

    /// `wait4` or `waitid`, without `WNOHANG`.
    pub(in crate::linux) fn wait_for_child(&mut self, call: &Call) -> Outcome {
        // Without `WNOHANG`, this one fails instead of waiting.
        let is_impatient = || {
            call.name == Some(Sysno::waitid)
                && call.int(0) == libc::P_PIDFD as i32
                && flags_of(call.arguments[1]).is_ok_and(|flags| flags & O_NONBLOCK as u64 != 0)
        };
        let takes_turns = self.has_company() && !self.rota().has_strays();
        if takes_turns && !is_impatient() {
            self.wait_between_turns(call)
        } else {
            self.forward(call)
        }
    }

    /// Makes a blocking transfer on one of the run's own channels, or a wait for a child.
    pub(in crate::linux) fn wait_between_turns(&mut self, call: &Call) -> Outcome {
        let (id, remainder) = (self.threads.current_id(), Remainder::of(self.with_host_ids(call)));
        self.threads[id].remainder = remainder;
        if let Some(result) = self.make_without_waiting(id) {
            return result.map(Progress::Done);
        }
        let is_transfer = !call.awaits_child();
        if let Some(determinism) = self.world.determinism_mut() {
            determinism.begin_poll(id, Vec::from_iter(is_transfer.then(|| call.int(0))));
        }
        let timeout = is_transfer.then(|| remainder.socket_timeout()).flatten();
        let deadline = timeout.map(|timeout| self.clock().after(timeout));
        self.scheduler.wait(Wait { cause: Cause::Poll, deadline });
        Ok(Progress::Blocked)
    }

    /// Tries such a call again. `None` if it goes on waiting.
    pub(super) fn retry_transfer(&mut self, id: ThreadId, is_due: bool) -> Option<SysResult> {
        let remainder = self.threads[id].remainder;
        let call = remainder.call();
        if self.rota().has_strays() && !remainder.has_begun() && !is_due {
            // From now on it waits in the host kernel.
            return Some(Err(RESTART));
        }
        // Asking first saves a move to the thread's own carrier.
        let events = if call.sends() { libc::POLLOUT } else { libc::POLLIN };
        let is_idle = !call.awaits_child()
            && self.carriers.is_interchangeable(self.threads[id].carrier)
            && !host::is_ready(call.int(0), events);
        let result = if is_idle { None } else { self.make_without_waiting(id) };
        result.or(is_due.then_some(Err(Errno::EAGAIN)))
    }

    fn make_without_waiting(&mut self, id: ThreadId) -> Option<SysResult> {
        if self.threads[id].remainder.call().awaits_child() {
            return self.look_for_child(&self.threads[id]);
        }
        loop {
            let Thread { remainder, carrier, process, .. } = &self.threads[id];
            let call = remainder.next(&self.memory, *carrier);
            // SIGPIPE goes to the thread that wrote.
            let is_personal =
                call.sends() && !process.actions.borrow().get(libc::SIGPIPE).is_ignore();
            if is_personal { *carrier } else { self.carriers.nearest(*carrier) }.take_over();
            let bytes = match without_blocking(&call) {
                Ok(bytes) => bytes,
                Err(Errno::EAGAIN) => return None,
                error => return Some(error),
            };
            if !self.threads[id].remainder.advance(bytes, &self.memory) {
                return Some(Ok(bytes));
            }
            self.rota().count_event();
            self.with_determinism(id, |it, _| it.await_delivery(call.int(0)));
        }
    }

    fn look_for_child(&self, thread: &Thread) -> Option<SysResult> {
        const PID: u64 = 16;
        let call = *thread.remainder.call();
        let options = if call.name == Some(Sysno::wait4) { 2 } else { 3 };
        let mut call = call.with_argument(options, call.arguments[options] | WNOHANG as u64);
        let is_personal = call.int(options) & libc::__WNOTHREAD != 0;
        let carrier =
            if is_personal { thread.carrier } else { self.carriers.nearest(thread.carrier) };
        if call.name == Some(Sysno::wait4) {
            return Some(carrier.call(&call.for_host())).filter(|&result| result != Ok(0));
        }
        if call.arguments[2] == 0 {
            call = call.with_address(2, host::stage_signal_info(thread.carrier));
        }
        let result = carrier.call(&call.for_host());
        let mut pid = [0; 4];
        host::copy_from_guest(call.arguments[2] + PID, &mut pid);
        (result.is_err() || pid != [0; 4]).then_some(result)
    }
}

/// Makes a call on the running carrier, as if its descriptor were non-blocking.
fn without_blocking(call: &Call) -> SysResult {
    let descriptor = call.arguments[0];
    let flags = flags_of(descriptor)?;
    let set = |flags| HostCall::new(Sysno::fcntl, [descriptor, F_SETFL as u64, flags]).run();
    set(flags | O_NONBLOCK as u64)?;
    let result = call.for_host().run();
    set(flags).and(result)
}

fn flags_of(descriptor: u64) -> SysResult {
    HostCall::new(Sysno::fcntl, [descriptor, F_GETFL as u64]).run()
}
