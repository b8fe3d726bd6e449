//! Calls in which the kernel answers through a pointer.
//!
//! `rustix` has most of them too, but cannot make them on another carrier, nor with a descriptor
//! or a clock that is only a number from the guest.

#![allow(unsafe_code)]

use std::mem::offset_of;
use std::os::fd::RawFd;

use emul_carrier::{Carrier, HostCall, SignalSet, SysResult, pointer_mut};
use syscalls::Sysno;

/// Makes a call whose argument at `index` is for the answer, on `carrier` or else right here.
///
/// # Safety
///
/// The call must write nowhere else, and at most `WORDS` words there.
pub(super) unsafe fn ask<const WORDS: usize>(
    carrier: Option<Carrier>,
    name: Sysno,
    mut arguments: [u64; 4],
    index: usize,
) -> SysResult<[u64; WORDS]> {
    let mut answer = [0; WORDS];
    arguments[index] = pointer_mut(&mut answer);
    // SAFETY: the caller's promise, and `answer` outlives the call.
    let call = unsafe { HostCall::unchecked(name, arguments) };
    carrier.map_or_else(|| call.run(), |carrier| carrier.call(&call)).map(|_| answer)
}

/// The soft and the hard limit of `carrier`'s process.
pub(in crate::linux) fn limit(resource: u32, carrier: Carrier) -> SysResult<[u64; 2]> {
    // SAFETY: a `struct rlimit` has two words.
    unsafe { ask(Some(carrier), Sysno::prlimit64, [0, resource.into(), 0, 0], 3) }
}

/// The signals that the kernel holds for `carrier` because it blocks them.
pub(in crate::linux) fn pending_signals(carrier: Carrier) -> SysResult<SignalSet> {
    // SAFETY: the set has the 8 bytes that the call is told of.
    unsafe { ask(Some(carrier), Sysno::rt_sigpending, [0, 8, 0, 0], 0) }.map(|[set]| SignalSet(set))
}

pub(in crate::linux) fn has_no_new_privileges(carrier: Carrier) -> SysResult<bool> {
    // SAFETY: this `prctl` answers in its result.
    let call = unsafe { HostCall::unchecked(Sysno::prctl, [libc::PR_GET_NO_NEW_PRIVS as u64]) };
    carrier.call(&call).map(|answer| answer != 0)
}

/// Whether a descriptor has one of `events`, or an error.
pub(in crate::linux) fn is_ready(descriptor: RawFd, events: i16) -> bool {
    let mut entry = libc::pollfd { fd: descriptor, events, revents: 0 };
    // SAFETY: the kernel writes only to `entry`, which outlives the call.
    unsafe { HostCall::unchecked(Sysno::poll, [pointer_mut(&mut entry), 1, 0]) }.run() != Ok(0)
}

/// The magic number of the file system that a descriptor is open on.
pub(in crate::linux) fn file_system_type(descriptor: RawFd) -> SysResult<i64> {
    const WORDS: usize = size_of::<libc::statfs>() / 8;
    // SAFETY: the answer is a `struct statfs`.
    let status = unsafe { ask::<WORDS>(None, Sysno::fstatfs, [descriptor as u64, 0, 0, 0], 1) }?;
    Ok(status[offset_of!(libc::statfs, f_type) / 8] as i64)
}

/// The size of a segment of System V shared memory.
pub(in crate::linux) fn segment_size(segment: u64) -> SysResult {
    const WORDS: usize = size_of::<libc::shmid_ds>() / 8;
    let arguments = [segment, libc::IPC_STAT as u64, 0, 0];
    // SAFETY: the answer is a `struct shmid_ds`.
    let status = unsafe { ask::<WORDS>(None, Sysno::shmctl, arguments, 2) }?;
    Ok(status[offset_of!(libc::shmid_ds, shm_segsz) / 8])
}

/// Nanoseconds on one of the host's clocks, or 0 if there is no such clock.
pub(in crate::linux) fn clock_time(clock: i32) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: writes only to `time`. The C library goes through the vDSO.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub(in crate::linux) fn monotonic_time() -> u64 {
    clock_time(libc::CLOCK_MONOTONIC)
}

/// An entry of the auxiliary vector that emul itself was given, or 0.
pub(in crate::linux) fn auxiliary_value(kind: u64) -> u64 {
    // SAFETY: only reads the C library's copy of the vector.
    unsafe { libc::getauxval(kind) }
}
