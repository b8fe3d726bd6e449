//! The calls that read a clock, answered from the simulated one.

use syscalls::Errno;

use super::time::thread_of_clock;
use crate::Note;
use crate::linux::call::Call;
use crate::linux::clock::{CYCLES_PER_NANOSECOND, Clock, NANOSECONDS, to_timespec, to_timeval};
use crate::linux::host::SysResult;
use crate::linux::kernel::Kernel;

const NANOSECONDS_PER_TICK: u64 = NANOSECONDS / 100;

pub(super) fn read(kernel: &Kernel, clock: i32) -> SysResult {
    match thread_of_clock(kernel, clock) {
        Some(thread) => Ok(thread.work.cycles / CYCLES_PER_NANOSECOND),
        None if Clock::is_wall_clock(clock) => Ok(kernel.clock().read(clock)),
        None if clock <= libc::CLOCK_PROCESS_CPUTIME_ID => Ok(kernel.clock().cpu_time()),
        None => Err(Errno::EINVAL),
    }
}

pub(super) fn clock_gettime(kernel: &mut Kernel, call: &Call) -> SysResult {
    let time = read(kernel, call.int(0))?;
    kernel.memory.write_words(call.address(1), to_timespec(time)).map(|()| 0)
}

pub(super) fn clock_getres(kernel: &mut Kernel, call: &Call) -> SysResult {
    read(kernel, call.int(0))?;
    kernel.memory.write_optional(call.address(1), to_timespec(1)).map(|()| 0)
}

/// The calls that set the clock. They would give the host the simulated date.
pub(super) fn adjust(kernel: &mut Kernel, _: &Call) -> SysResult {
    kernel.note(Note::Refusal(
        "setting or adjusting the clock was refused with EPERM, as it is simulated".into(),
    ));
    Err(Errno::EPERM)
}

pub(super) fn gettimeofday(kernel: &mut Kernel, call: &Call) -> SysResult {
    let time = kernel.clock().read(libc::CLOCK_REALTIME);
    kernel.memory.write_optional(call.address(0), to_timeval(time))?;
    kernel.memory.write_optional(call.address(1), [0]).map(|()| 0)
}

pub(super) fn time(kernel: &mut Kernel, call: &Call) -> SysResult {
    let seconds = kernel.clock().read(libc::CLOCK_REALTIME) / NANOSECONDS;
    kernel.memory.write_optional(call.address(0), [seconds]).map(|()| seconds)
}

pub(super) fn times(kernel: &mut Kernel, call: &Call) -> SysResult {
    let ticks = kernel.clock().cpu_time() / NANOSECONDS_PER_TICK;
    kernel.memory.write_optional(call.address(0), [ticks, 0, 0, 0])?;
    Ok(kernel.clock().now() / NANOSECONDS_PER_TICK)
}

/// All time is user time, and the other counters are zero.
pub(super) fn getrusage(kernel: &mut Kernel, call: &Call) -> SysResult {
    let time = match call.int(0) {
        libc::RUSAGE_SELF => kernel.clock().cpu_time(),
        libc::RUSAGE_THREAD => read(kernel, libc::CLOCK_THREAD_CPUTIME_ID)?,
        libc::RUSAGE_CHILDREN => 0,
        _ => return Err(Errno::EINVAL),
    };
    let mut usage = [0; size_of::<libc::rusage>() / 8];
    usage[..2].copy_from_slice(&to_timeval(time));
    kernel.memory.write_words(call.address(1), usage).map(|()| 0)
}

/// An idle machine, with all its memory free.
pub(super) fn sysinfo(kernel: &mut Kernel, call: &Call) -> SysResult {
    let uptime = kernel.clock().now() / NANOSECONDS;
    let (memory, processes, unit) = (crate::linux::platform::fixed::MEMORY, 1, 1);
    let information = [uptime, 0, 0, 0, memory, memory, 0, 0, 0, 0, processes, 0, 0, unit];
    kernel.memory.write_words(call.address(0), information).map(|()| 0)
}
