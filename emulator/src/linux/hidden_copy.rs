//! Work that must leave no trace in this process is done in a copy of it.

#![allow(unsafe_code)]

use std::ptr::{null, null_mut};

/// Forks, runs `work` in the child, and waits for that. Does nothing if the host refuses.
///
/// The child sends no signal when it ends, so `wait` in the guest takes no notice of it.
pub fn in_hidden_copy(work: impl FnOnce()) {
    let (all, mut before) = (u64::MAX, 0_u64);
    // SAFETY: the calls only access the two sets. The child has a copy of all memory, and emul is
    // one logical thread, so nothing in that copy is locked or half done.
    let child = unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &all, &mut before, 8_usize);
        libc::syscall(libc::SYS_clone, 0_usize, 0_usize, 0_usize, 0_usize, 0_usize) as libc::pid_t
    };
    if child == 0 {
        [libc::RLIMIT_NOFILE, libc::RLIMIT_FSIZE].into_iter().for_each(lift);
        work();
        // SAFETY: ending the process is always sound.
        unsafe { libc::_exit(0) };
    }
    // SAFETY: the calls only read the set. With all signals blocked, nothing interrupts the wait.
    unsafe {
        if child > 0 {
            libc::wait4(child, null_mut(), libc::__WCLONE, null_mut());
        }
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &before, null::<u64>(), 8_usize);
    }
}

/// Undoes the guest's soft limit.
fn lift(resource: u32) {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls only access the struct that they are given.
    unsafe {
        if libc::getrlimit(resource, &mut limit) == 0 {
            libc::setrlimit(resource, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
        }
    }
}
