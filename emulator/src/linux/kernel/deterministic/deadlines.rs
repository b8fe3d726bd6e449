//! Timeouts of calls that only the host kernel can wait in, such as one on a shared futex.
//!
//! The call is made without its timeout, and a nudge ends it when the simulated clock says so.

use std::time::Duration;

use syscalls::Errno;

use crate::ThreadId;
use crate::linux::call::{Call, Timeout};
use crate::linux::clock::from_timespec;
use crate::linux::host::{self, SysResult};
use crate::linux::kernel::Kernel;
use crate::linux::remainder::is_interruption;
use crate::linux::thread::Thread;

impl Kernel<'_> {
    /// Takes the timeout out of the current thread's call, if it has one in a deterministic run.
    pub(in crate::linux::kernel) fn with_simulated_deadline(
        &mut self,
        call: &Call,
    ) -> SysResult<Call> {
        let Thread { id, signature, carrier, .. } = *self.threads.current();
        let (index, clock_id) = match (signature.deadline, call.patience()) {
            _ if !self.is_deterministic() => return Ok(*call),
            (Some((index, clock_id)), _) => (index, Some(clock_id)),
            (None, Some(Timeout::Timespec(index))) => (index, None),
            _ => return Ok(*call),
        };
        let Some(time) = self.memory.read_optional(call.address(index))? else { return Ok(*call) };
        let (time, clock) = (from_timespec(time)?, *self.clock());
        let deadline = clock_id.map_or(clock.after(time), |clock_id| clock.when(clock_id, time));
        if deadline <= clock.now() {
            return Ok(Timeout::Timespec(index).replace(call, 0, carrier));
        }
        self.world.determinism_mut().into_iter().for_each(|it| it.set_deadline(id, deadline));
        Ok(call.with_argument(index, 0))
    }

    /// Forgets the deadline of a call that has ended. The kernel would not have restarted it.
    pub(in crate::linux::kernel) fn drop_deadline(
        &mut self,
        id: ThreadId,
        result: SysResult,
    ) -> SysResult {
        let deadline = self.world.determinism_mut().and_then(|it| it.take_deadline(id));
        if deadline.is_some() && is_interruption(result) { Err(Errno::EINTR) } else { result }
    }

    /// Ends the calls whose deadlines have passed.
    pub(in crate::linux::kernel) fn expire_calls(&mut self) {
        use syscalls::Sysno::{io_getevents, io_pgetevents, semtimedop};
        while let Some((deadline, id)) = self.world.determinism().and_then(|it| it.first_deadline())
            && deadline <= self.clock().now()
        {
            self.leave_busy_carrier();
            let Thread { carrier, tid, call, ref process, .. } = self.threads[id];
            let [pid, tid] = [process.pid.get(), tid].map(|it| self.world.ids().to_host(it));
            while carrier.is_busy() && host::nudge(pid, tid).is_ok() {
                std::thread::sleep(Duration::from_micros(20));
            }
            let mut result = carrier.take_result().unwrap_or(Err(Errno::EINTR));
            if is_interruption(result) && carrier.caught_signal().is_none() {
                result = match call.name {
                    Some(semtimedop) => Err(Errno::EAGAIN),
                    Some(io_getevents | io_pgetevents) => Ok(0),
                    _ => Err(Errno::ETIMEDOUT),
                };
            }
            self.wake(id, result);
        }
    }
}
