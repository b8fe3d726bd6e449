//! Absolute deadlines in calls that only the kernel can wait in, such as one on a shared futex.

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, FUTEX_CLOCK_REALTIME, FUTEX_PRIVATE_FLAG};
use syscalls::{Errno, Sysno};

use crate::ThreadId;
use crate::linux::arch::Call;
use crate::linux::clock::{Instant, from_timespec, host_clock, to_timespec};
use crate::linux::host::{RESTART, SysResult, pointer};
use crate::linux::kernel::Kernel;
use crate::linux::thread::Thread;

pub(super) struct Deadline {
    simulated: Instant,
    /// The kernel reads it from here.
    real: Box<[u64; 2]>,
}

/// Which argument is a deadline, and on which clock.
fn deadline_argument(call: &Call) -> Option<(usize, i32)> {
    match call.name? {
        Sysno::mq_timedsend | Sysno::mq_timedreceive => Some((4, CLOCK_REALTIME)),
        Sysno::futex_waitv => Some((3, call.int(4))),
        Sysno::futex => match call.int(1) & !FUTEX_PRIVATE_FLAG {
            libc::FUTEX_WAIT_BITSET => Some((3, CLOCK_MONOTONIC)),
            operation if operation & FUTEX_CLOCK_REALTIME != 0 => Some((3, CLOCK_REALTIME)),
            _ => None,
        },
        _ => None,
    }
}

impl Kernel<'_> {
    /// The call with a deadline that is as far off in real time as the guest's is in simulated time.
    pub(in crate::linux) fn with_real_deadline(&mut self, call: &Call) -> SysResult<Call> {
        let Some((index, clock)) = deadline_argument(call) else { return Ok(*call) };
        let Some(time) = self.memory.read_optional(call.address(index))? else { return Ok(*call) };
        let simulated = self.clock().when(clock, from_timespec(time)?);
        let real =
            Box::new(to_timespec(host_clock(clock).saturating_add(simulated - self.clock().now())));
        let entry = self
            .simulation
            .deadlines
            .entry(self.threads.current_id())
            .insert_entry(Deadline { simulated, real });
        Ok(call.with_argument(index, pointer(&*entry.get().real)))
    }

    /// If such a call has timed out, so much simulated time has passed too. But the clock must not
    /// leave behind threads that can run, so while there are any, the call waits again.
    pub(in crate::linux) fn account_for_deadline(
        &mut self,
        id: ThreadId,
        result: SysResult,
    ) -> SysResult {
        let deadline = self.simulation.deadlines.remove(&id);
        if let Some(deadline) = deadline.filter(|_| result == Err(Errno::ETIMEDOUT)) {
            let can_run = |other: &Thread| other.id != id && self.scheduler.can_run(other.id);
            if self.clock().now() < deadline.simulated && self.threads.iter().any(can_run) {
                return Err(RESTART);
            }
            self.scheduler.has_waited_until(id, deadline.simulated);
        }
        result
    }
}
