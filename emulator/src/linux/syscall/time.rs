//! Clocks and sleeps.

use syscalls::{Errno, Sysno};

use crate::GuestAddr;
use crate::linux::call::Call;
use crate::linux::clock::{Clock, from_timespec, to_timespec};
use crate::linux::host::SysResult;
use crate::linux::kernel::{Kernel, Outcome, Progress};
use crate::linux::scheduler::{Cause, Wait};
use crate::linux::thread::Thread;

pub(super) fn sleep(kernel: &mut Kernel, call: &Call) -> Outcome {
    use libc::{CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_TAI};
    let (clock, is_absolute, request, remaining) = match call.name {
        Some(Sysno::nanosleep) => (CLOCK_MONOTONIC, false, call.address(0), call.address(1)),
        _ => {
            (call.int(0), call.int(1) & libc::TIMER_ABSTIME != 0, call.address(2), call.address(3))
        }
    };
    let is_alone = kernel.threads.count() == 1
        && !kernel.clock().is_simulated()
        && !kernel.scheduler.simulates_cores();
    if is_alone || ![CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_BOOTTIME, CLOCK_TAI].contains(&clock) {
        return kernel.forward(call);
    }
    let time = from_timespec(kernel.memory.read_words(request)?)?;
    let (deadline, remaining) = match is_absolute {
        true => (kernel.clock().when(clock, time), GuestAddr(0)),
        false => (kernel.clock().after(time), remaining),
    };
    kernel.scheduler.wait(Wait { cause: Cause::Sleep { remaining }, deadline: Some(deadline) });
    Ok(Progress::Blocked)
}

/// A thread's code runs on any carrier, so with several threads the kernel cannot time it.
pub(super) fn clock_gettime(kernel: &mut Kernel, call: &Call) -> SysResult {
    match thread_of_clock(kernel, call.int(0)).filter(|thread| thread.cpu_time > 0) {
        Some(thread) => {
            let time = thread.cpu_time;
            kernel.memory.write_words(call.address(1), to_timespec(time)).map(|()| 0)
        }
        None => kernel.call_nearby(call),
    }
}

/// The calls that may have the kernel measure the calling thread.
pub(super) fn measure(kernel: &mut Kernel, call: &Call) -> SysResult {
    let is_personal = match call.name {
        Some(Sysno::setitimer) => call.int(0) != libc::ITIMER_REAL,
        Some(Sysno::timer_create) => !Clock::is_wall_clock(call.int(0)),
        Some(Sysno::getrusage) => call.int(0) == libc::RUSAGE_THREAD,
        _ => true,
    };
    if is_personal { kernel.call_and_pin(call) } else { kernel.call_nearby(call) }
}

/// The calls on a POSIX timer. To the guest, emul's own does not exist.
pub(super) fn timer(kernel: &mut Kernel, call: &Call) -> SysResult {
    if kernel.is_own_timer(call.int(0)) { Err(Errno::EINVAL) } else { kernel.call_nearby(call) }
}

/// The thread whose CPU time a clock measures.
pub(super) fn thread_of_clock<'a>(kernel: &'a Kernel, clock: i32) -> Option<&'a Thread> {
    const PER_THREAD: i32 = 4;
    let is_dynamic = clock < 0 && clock & PER_THREAD != 0;
    match !(clock >> 3) {
        _ if clock == libc::CLOCK_THREAD_CPUTIME_ID => Some(kernel.threads.current()),
        0 if is_dynamic => Some(kernel.threads.current()),
        tid if is_dynamic => kernel.threads.with_tid(tid),
        _ => None,
    }
}
