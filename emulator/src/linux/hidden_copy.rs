//! Work that must leave no trace in this process, or must outlast it, is done in a copy of it.

#![allow(unsafe_code)]

use std::ptr::{null, null_mut};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Forks, runs `work` in the child, and waits for that. Returns whether the work was finished.
///
/// The child sends no signal when it ends, so `wait` in the guest takes no notice of it. It has a
/// process group of its own, so what kills the guest's group leaves it to finish.
pub fn in_hidden_copy(work: impl FnOnce()) -> bool {
    let (all, mut before) = (u64::MAX, 0_u64);
    // SAFETY: the calls only access the two sets. The child has a copy of all memory, and emul is
    // one logical thread, so nothing in that copy is locked or half done.
    let child = unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &all, &mut before, 8_usize);
        libc::syscall(libc::SYS_clone, 0_usize, 0_usize, 0_usize, 0_usize, 0_usize) as libc::pid_t
    };
    if child == 0 {
        _ = rustix::process::setpgid(None, None);
        [Resource::Nofile, Resource::Fsize].into_iter().for_each(lift);
        work();
        // SAFETY: ending the process is always sound.
        unsafe { libc::_exit(0) };
    }
    let mut status = -1;
    // SAFETY: the calls only access the status and the set. No signal can interrupt the wait.
    unsafe {
        if child > 0 {
            libc::wait4(child, &mut status, libc::__WCLONE, null_mut());
        }
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &before, null::<u64>(), 8_usize);
    }
    status == 0
}

/// Undoes the guest's soft limit.
fn lift(resource: Resource) {
    let limit = getrlimit(resource);
    _ = setrlimit(resource, Rlimit { current: limit.maximum, ..limit });
}
