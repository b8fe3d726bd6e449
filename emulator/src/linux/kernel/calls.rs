//! Passes the guest's system calls to the host kernel, and gives threads their results.

use std::time::Duration;

use syscalls::{Errno, Sysno};

use super::Kernel;
use crate::linux::arch::foreign;
use crate::linux::call::{Call, Signature};
use crate::linux::host::{self, HostCall, RESTART, SysResult};
use crate::linux::remainder::Remainder;
use crate::{ProcessEvent, SyscallRecord, ThreadId};

/// How far a handler has got with a call.
pub(in crate::linux) enum Progress {
    Done(u64),
    /// The thread is blocked, and gets its result when it is woken.
    Blocked,
    /// The call has no result: the thread is gone, or has other registers.
    NoReturn,
}

pub(in crate::linux) type Outcome = SysResult<Progress>;

impl Kernel<'_> {
    pub(in crate::linux) fn begin_call(&mut self, call: Call, signature: Signature) {
        let thread = self.threads.current_mut();
        (thread.call, thread.signature) = (call, signature);
        if self.launch.time_syscalls {
            thread.call_started = call_times();
        }
        self.scheduler.count_call();
    }

    /// Has the current thread make a call later, instead of now.
    pub(in crate::linux) fn put_off(&mut self, call: Call) {
        self.threads.current_mut().call = call;
        self.finish_call(self.threads.current_id(), Err(RESTART));
    }

    /// The current thread's call, or a variant of it, for the host kernel.
    pub(in crate::linux) fn host_call(&self, call: &Call) -> HostCall {
        self.with_host_ids(call).for_host()
    }

    pub(in crate::linux) fn with_host_ids(&self, call: &Call) -> Call {
        let mut arguments = call.arguments;
        if self.world.ids().are_simulated() {
            for &index in self.threads.current().signature.ids {
                arguments[index] = i64::from(self.world.ids().to_host(call.int(index))) as u64;
            }
        }
        Call { arguments, ..*call }
    }

    /// Passes on a call that does not block, and does not care which of our threads makes it.
    pub(in crate::linux) fn call_nearby(&self, call: &Call) -> SysResult {
        self.nearest_carrier().call(&self.host_call(call))
    }

    /// Passes on a call that does not block, as the current thread.
    pub(in crate::linux) fn call_own(&self, call: &Call) -> SysResult {
        self.carrier().call_unless_signalled(&self.host_call(call))
    }

    /// Passes on a call that makes it matter which kernel thread executes a guest thread's code,
    /// such as one for a CPU-time timer or an affinity. From now on, that is always its own.
    pub(in crate::linux) fn call_and_pin(&mut self, call: &Call) -> SysResult {
        self.carriers.pin();
        self.carrier().call(&self.host_call(call))
    }

    /// Whether nothing else could need attention while the current thread blocks.
    pub(in crate::linux) fn may_block_in_place(&self) -> bool {
        self.is_lone_thread() && !self.has_company()
    }

    /// The same, but for other processes. Nudges go to the first thread, so it has to be that.
    pub(in crate::linux) fn is_lone_thread(&self) -> bool {
        let thread = self.threads.current();
        self.threads.count() == 1
            && thread.tid == thread.process.pid.get()
            && self.next_timer().is_none()
    }

    /// Passes on any call, as the current thread, without stalling the others.
    pub(in crate::linux) fn forward(&mut self, call: &Call) -> Outcome {
        let call = self.with_simulated_deadline(call)?;
        let mut call = self.with_host_ids(&call);
        if call.name == Some(Sysno::rt_sigtimedwait) && call.arguments[1] == 0 {
            // Only the details tell a nudge from a signal.
            call = call.with_address(1, host::stage_signal_info(self.carrier()));
        }
        let blocks_in_place =
            self.is_lone_thread() && !(self.has_company() && may_wait_for_process(&call));
        let thread = self.threads.current_mut();
        thread.remainder = Remainder::timed(call, &thread.signature, &self.memory);
        if blocks_in_place {
            return self.block_in_place().map(Progress::Done);
        }
        self.carrier().post(&call.for_host());
        self.scheduler.wait_in_kernel();
        Ok(Progress::Blocked)
    }

    pub(in crate::linux) fn finish_call(&mut self, id: ThreadId, mut result: SysResult) {
        let call = self.threads[id].call;
        result = self.threads[id].remainder.finish(result);
        if let (Some(architecture), Ok(value)) = (self.cpu.foreign(), result) {
            result = foreign::calls::finish_call(architecture, &call, value, &self.memory);
        }
        result = self.drop_deadline(id, result);
        let repeatable =
            self.with_determinism(id, |it, caller| it.after_call(caller, &call, result));
        result = repeatable.unwrap_or(result);
        let thread = &mut self.threads[id];
        if result != Err(Errno::EINTR) {
            thread.signals.set_temporary_mask(None);
        }
        if result == Err(RESTART) {
            return thread.restart_call();
        }
        let result = result.map_or_else(|error| -i64::from(error.into_raw()), |value| value as i64);
        thread.registers.set_call_result(result as u64);

        let (started, ended) = match self.launch.time_syscalls {
            true => (thread.call_started, call_times()),
            false => Default::default(),
        };
        let record = SyscallRecord {
            name: thread.call.name.map_or("unknown", |name| name.name()),
            arguments: thread.call.arguments,
            result,
            elapsed: Duration::from_nanos(ended.0.saturating_sub(started.0)),
            cpu_time: Duration::from_nanos(ended.1.saturating_sub(started.1)),
        };
        self.notify_of(id, ProcessEvent::Syscall(&record));
    }
}

/// Whether another process may be what a call waits for, as opposed to a disk or a device.
fn may_wait_for_process(call: &Call) -> bool {
    use Sysno::*;
    let is_self_reliant = matches!(
        call.name,
        Some(
            ioctl
                | fsync
                | fdatasync
                | sync
                | syncfs
                | truncate
                | ftruncate
                | fallocate
                | copy_file_range
                | getdents
                | mknod
                | mknodat
                | fgetxattr
                | flistxattr
                | capget
                | personality
                | pidfd_open
                | sched_getparam
                | sched_getscheduler
        )
    );
    !is_self_reliant
}

/// The elapsed and the CPU time.
fn call_times() -> (u64, u64) {
    (host::monotonic_time(), host::clock_time(libc::CLOCK_PROCESS_CPUTIME_ID))
}
