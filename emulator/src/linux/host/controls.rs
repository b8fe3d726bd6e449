//! Operations of `prctl`, `seccomp` and `ioctl`, whose effect on memory only their number tells.

#![allow(unsafe_code)]

use std::os::fd::RawFd;

use emul_carrier::{Carrier, HostCall, SysResult, pointer, pointer_mut};
use syscalls::Sysno;

/// `program` has one word for each instruction.
pub(in crate::linux) fn add_seccomp_filter(program: &[u64], carrier: Carrier) -> SysResult {
    let header = [program.len() as u64, pointer(program)];
    let arguments = [libc::SECCOMP_SET_MODE_FILTER.into(), 0, pointer(&header)];
    // SAFETY: the kernel only reads the program.
    carrier.call(&unsafe { HostCall::unchecked(Sysno::seccomp, arguments) })
}

/// Sets what `/proc` says about the process's memory, from a `struct prctl_mm_map` whose program
/// break is filled in here: the kernel's stays emul's.
pub(in crate::linux) fn describe_memory(mut map: [u64; 13]) -> SysResult {
    const BREAK: std::ops::Range<usize> = 4..6;
    map[BREAK].fill(HostCall::new(Sysno::brk, [0]).run()?);
    let size = size_of_val(&map) as u64;
    let arguments = [libc::PR_SET_MM as u64, libc::PR_SET_MM_MAP as u64, pointer(&map), size];
    // SAFETY: the kernel only reads the map, and the break does not move.
    unsafe { HostCall::unchecked(Sysno::prctl, arguments) }.run()
}

/// Makes a timer descriptor say that it has expired `count` times.
pub(in crate::linux) fn expire_timer(descriptor: RawFd, count: u64) {
    const TFD_IOC_SET_TICKS: u64 = 0x4008_5400;
    let set = [descriptor as u64, TFD_IOC_SET_TICKS, pointer(&count)];
    // SAFETY: the request's number says that it only reads.
    if unsafe { HostCall::unchecked(Sysno::ioctl, set) }.run().is_ok() {
        return;
    }
    // A kernel without checkpoint support can only be made to count one.
    let at_once = [0, 0, 0, 1_u64];
    let arm = [descriptor as u64, 0, pointer(&at_once)];
    if HostCall::new(Sysno::timerfd_settime, arm).run().is_ok() {
        let mut entry = libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 };
        // SAFETY: the kernel writes only to `entry`, which outlives the call.
        let _ =
            unsafe { HostCall::unchecked(Sysno::poll, [pointer_mut(&mut entry), 1, 100]) }.run();
    }
}
