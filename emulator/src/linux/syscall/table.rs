//! The one place that decides what becomes of each system call.

use syscalls::Errno;
use syscalls::Sysno::{self, *};

use super::{Outcome, descriptors, exec, memory, paths, process, signals, time};
use crate::linux::arch::{Call, x86_64};
use crate::linux::host::SysResult;
use crate::linux::kernel::Kernel;

pub(super) enum Route {
    /// To the kernel, on the thread's own carrier, while other threads run. This is right for any
    /// call that emul need not touch, so it is the default, also for calls newer than emul.
    Blocking,
    /// To the kernel, on the thread's own carrier. It does not block.
    Own,
    /// To the kernel, on whichever carrier is running. It does not block or look at the thread.
    Anywhere,
    Handled(fn(&mut Kernel, &Call) -> SysResult),
    MayBlock(fn(&mut Kernel, &Call) -> Outcome),
    Refused(Errno),
}

pub(super) fn route(name: Sysno) -> Route {
    use Route::*;
    match name {
        brk => Handled(memory::brk),
        mmap => Handled(memory::mmap),
        munmap => Handled(memory::munmap),
        mprotect | pkey_mprotect => Handled(memory::mprotect),
        mremap => Handled(memory::mremap),
        madvise => Handled(memory::madvise),
        shmat => Handled(memory::shmat),
        shmdt => Handled(memory::shmdt),
        mlockall => Handled(memory::mlockall),

        clone | clone3 | fork | vfork => MayBlock(super::clone::clone),
        execve | execveat => MayBlock(exec::exec),
        exit => MayBlock(process::exit),
        exit_group => MayBlock(process::exit_group),
        getpid => Handled(process::getpid),
        gettid => Handled(process::gettid),
        set_tid_address => Handled(process::set_tid_address),
        set_robust_list => Handled(process::set_robust_list),
        arch_prctl => Handled(x86_64::arch_prctl),
        prctl => Handled(process::prctl),
        getrlimit | setrlimit | prlimit64 => Handled(process::limit),
        sched_yield => Handled(process::sched_yield),
        setuid
        | setgid
        | setreuid
        | setregid
        | setresuid
        | setresgid
        | setfsuid
        | setfsgid
        | setgroups
        | capset
        | chroot
        | pivot_root
        | unshare
        | setns
        | seccomp
        | landlock_restrict_self => Handled(process::change_privileges),
        futex => MayBlock(super::futex::futex),

        rt_sigaction => Handled(signals::sigaction),
        rt_sigprocmask => Handled(signals::sigprocmask),
        rt_sigpending => Handled(signals::sigpending),
        sigaltstack => Handled(signals::sigaltstack),
        rt_sigreturn => MayBlock(signals::sigreturn),
        rt_sigtimedwait => MayBlock(signals::sigtimedwait),
        rt_sigsuspend | ppoll | pselect6 | epoll_pwait | epoll_pwait2 | poll | epoll_wait => {
            MayBlock(signals::wait_with_mask)
        }
        kill | tkill | tgkill | rt_sigqueueinfo | rt_tgsigqueueinfo => MayBlock(signals::send),

        nanosleep | clock_nanosleep => MayBlock(time::sleep),
        clock_gettime => Handled(time::clock_gettime),

        open | openat | openat2 => MayBlock(paths::open),
        readlink | readlinkat => Handled(paths::readlink),
        stat | newfstatat | statx => Handled(paths::stat),
        getdents64 => Handled(descriptors::getdents64),
        dup2 | dup3 => Handled(descriptors::dup_onto),
        close_range => Handled(descriptors::close_range),
        fcntl => MayBlock(descriptors::fcntl),
        read | readv | pread64 | preadv | write | writev | pwrite64 | pwritev | recvfrom
        | recvmsg | sendto | sendmsg | accept | accept4 => MayBlock(descriptors::transfer),

        // A critical section is a range of guest addresses, and the kernel only sees ours.
        rseq => Refused(Errno::ENOSYS),
        // Their waits would not meet the wakes that emul emulates.
        futex_waitv | futex_wait | futex_wake | futex_requeue => Refused(Errno::ENOSYS),
        // Protection keys and shadow stacks would be a carrier's instead of a guest thread's.
        pkey_alloc => Refused(Errno::ENOSPC),
        map_shadow_stack => Refused(Errno::EOPNOTSUPP),

        getppid
        | getuid
        | geteuid
        | getgid
        | getegid
        | getresuid
        | getresgid
        | getgroups
        | getpgrp
        | getpgid
        | setpgid
        | getsid
        | setsid
        | uname
        | sysinfo
        | times
        | getrandom
        | gettimeofday
        | time
        | clock_getres
        | getitimer
        | setitimer
        | alarm
        | timer_settime
        | timer_gettime
        | timer_getoverrun
        | timer_delete
        | timerfd_create
        | timerfd_settime
        | timerfd_gettime
        | getcpu
        | close
        | dup
        | pipe
        | pipe2
        | lseek
        | fstat
        | lstat
        | statfs
        | fstatfs
        | access
        | faccessat
        | faccessat2
        | getcwd
        | chdir
        | fchdir
        | umask
        | mkdir
        | mkdirat
        | rmdir
        | unlink
        | unlinkat
        | rename
        | renameat
        | renameat2
        | link
        | linkat
        | symlink
        | symlinkat
        | chmod
        | fchmod
        | fchmodat
        | chown
        | fchown
        | lchown
        | fchownat
        | utimensat
        | fadvise64
        | memfd_create
        | eventfd
        | eventfd2
        | epoll_create
        | epoll_create1
        | epoll_ctl
        | socket
        | socketpair
        | bind
        | listen
        | shutdown
        | getsockname
        | getpeername
        | getsockopt
        | setsockopt
        | mincore
        | msync
        | mlock
        | mlock2
        | munlock
        | munlockall
        | membarrier
        | sched_get_priority_min
        | sched_get_priority_max => Anywhere,
        sched_getaffinity | sched_setaffinity | getrusage | get_robust_list | timer_create
        | getpriority | setpriority => Own,

        _ => Blocking,
    }
}

/// The arguments that are descriptors, in the calls by which a program would notice one of emul's.
pub(super) fn descriptor_arguments(name: Sysno) -> &'static [usize] {
    match name {
        close | dup | dup2 | dup3 | fcntl | ioctl | flock | fstat | fstatfs | newfstatat
        | statx | lseek | read | readv | pread64 | preadv | preadv2 | write | writev | pwrite64
        | pwritev | pwritev2 | fsync | fdatasync | ftruncate | fallocate | fchdir | fchmod
        | fchown | getdents64 | getsockopt | getsockname | getpeername | shutdown => &[0],
        sendfile | tee => &[0, 1],
        splice | copy_file_range | epoll_ctl => &[0, 2],
        _ => &[],
    }
}
