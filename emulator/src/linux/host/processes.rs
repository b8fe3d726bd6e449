//! Waiting for other processes, and waking them.

#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use emul_carrier::{HostCall, NUDGE, SignalInfo, SysResult, pointer, pointer_mut};
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions, pidfd_open, waitid};
use syscalls::Sysno;

use super::queries::ask;

/// Sleeps until a bell in shared memory has been rung more than `heard` times, or a signal comes.
/// Says whether all of `patience` has passed instead.
pub(in crate::linux) fn sleep_on(bell: &AtomicU64, heard: u64, patience: Duration) -> bool {
    let timeout = timespec(patience);
    let wait = [pointer(bell), libc::FUTEX_WAIT as u64, heard & 0xffff_ffff, pointer(&timeout)];
    HostCall::new(Sysno::futex, wait).run() == Err(syscalls::Errno::ETIMEDOUT)
}

pub(in crate::linux) fn ring(bell: &AtomicU64) {
    bell.fetch_add(1, SeqCst);
    let _ = HostCall::new(Sysno::futex, [pointer(bell), libc::FUTEX_WAKE as u64, 1]).run();
}

/// Whether a process ends within `patience`. By then its descriptors are closed, and its parent
/// has been sent `SIGCHLD`. `None` if that cannot be found out.
pub(in crate::linux) fn await_end(pid: i32, patience: Duration) -> Option<bool> {
    match pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()) {
        Ok(process) => {
            let mut entry =
                libc::pollfd { fd: process.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            let mut left = timespec(patience);
            let arguments = [pointer_mut(&mut entry), 1, pointer_mut(&mut left)];
            // SAFETY: the kernel writes only to `entry` and `left`, which outlive the call.
            let poll = unsafe { HostCall::unchecked(Sysno::ppoll, arguments) };
            while poll.run() == Err(syscalls::Errno::EINTR) {}
            if entry.revents == 0 {
                return Some(false);
            }
        }
        Err(rustix::io::Errno::SRCH) => {}
        Err(_) => return None,
    }
    // The signal is sent just afterwards, under a lock that this call has to wait for.
    let _ =
        waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT);
    Some(true)
}

/// Brings a thread that emul runs out of the call that it is blocked in.
pub(in crate::linux) fn nudge(pid: i32, tid: i32) -> SysResult {
    let info = SignalInfo::nudge();
    let arguments = [pid as u64, tid as u64, libc::SIGBUS as u64, pointer(&info.0)];
    HostCall::new(Sysno::rt_tgsigqueueinfo, arguments).run()
}

/// A timer that nudges the process's first thread. It survives neither `fork` nor `exec`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::linux) struct Alarm(pub i32);

impl Alarm {
    pub(in crate::linux) fn new() -> SysResult<Self> {
        let how = libc::SIGBUS as u64 | (libc::SIGEV_THREAD_ID as u64) << 32;
        let event = [NUDGE, how, std::process::id().into(), 0, 0, 0, 0, 0];
        let arguments = [libc::CLOCK_MONOTONIC as u64, pointer(&event), 0, 0];
        // SAFETY: the answer is an `int`.
        unsafe { ask(None, Sysno::timer_create, arguments, 2) }.map(|[id]| Self(id as i32))
    }

    /// It goes off after `delay`, and then every second, as a nudge can come just too early.
    pub(in crate::linux) fn set(self, delay: Option<Duration>) {
        let setting = [[1, 0], timespec(delay.unwrap_or_default())];
        let _ = HostCall::new(Sysno::timer_settime, [self.0 as u64, 0, pointer(&setting)]).run();
    }
}

fn timespec(length: Duration) -> [u64; 2] {
    [length.as_secs(), length.subsec_nanos().into()]
}
