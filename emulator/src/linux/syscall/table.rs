//! The one place that decides what becomes of each system call.

use syscalls::Errno;
use syscalls::Sysno::{self, *};

use super::{cores, descriptors, exec, memory, paths, process, sandbox, signals, time, tracing};
use crate::linux::arch::{Call, x86_64};
use crate::linux::host::SysResult;
use crate::linux::kernel::{Kernel, Outcome};
use crate::linux::simulation::{clocks, timers};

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
        munlockall => Handled(memory::munlockall),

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
        sched_getaffinity | sched_setaffinity => Handled(cores::affinity),
        getcpu => Handled(cores::getcpu),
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
        | landlock_restrict_self => Handled(process::change_privileges),
        seccomp => Handled(sandbox::seccomp),
        ptrace => MayBlock(tracing::ptrace),
        wait4 => MayBlock(tracing::wait4),
        futex => MayBlock(super::futex::futex),
        futex_wait | futex_wake | futex_requeue => MayBlock(super::futex::futex2),
        futex_waitv => MayBlock(super::futex::futex_waitv),

        rt_sigaction => Handled(signals::sigaction),
        rt_sigprocmask => Handled(signals::sigprocmask),
        rt_sigpending => Handled(signals::sigpending),
        sigaltstack => Handled(signals::sigaltstack),
        rt_sigreturn => MayBlock(signals::sigreturn),
        rt_sigtimedwait => MayBlock(signals::sigtimedwait),
        rt_sigsuspend | ppoll | pselect6 | epoll_pwait | epoll_pwait2 | poll | select
        | epoll_wait => MayBlock(signals::wait_with_mask),
        kill | tkill | tgkill | rt_sigqueueinfo | rt_tgsigqueueinfo => MayBlock(signals::send),

        nanosleep | clock_nanosleep => MayBlock(time::sleep),
        clock_gettime => Handled(time::clock_gettime),
        setitimer | timer_create | getrusage | perf_event_open => Handled(time::measure),

        open | openat | openat2 => MayBlock(paths::open),
        readlink | readlinkat => Handled(paths::readlink),
        stat | lstat | fstat | newfstatat | statx => Handled(paths::stat),
        access | faccessat | faccessat2 => Handled(paths::access),
        chdir | statfs | linkat | chmod | fchmodat | chown | fchownat | utimensat | getxattr
        | lgetxattr | setxattr | listxattr | llistxattr => Handled(paths::follow),
        getdents64 => Handled(descriptors::getdents64),
        dup2 | dup3 => Handled(descriptors::dup_onto),
        close_range => Handled(descriptors::close_range),
        fcntl => MayBlock(descriptors::fcntl),
        ioctl => MayBlock(descriptors::ioctl),
        read | readv | pread64 | preadv | write | writev | pwrite64 | pwritev | recvfrom
        | recvmsg | sendto | sendmsg | accept | accept4 => MayBlock(descriptors::transfer),

        // A critical section is a range of guest addresses, and the kernel only sees ours.
        rseq => Refused(Errno::ENOSYS),
        // A thread that faults would stop the one that is to supply the page.
        userfaultfd => Refused(Errno::ENOSYS),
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
        | alarm
        | timer_settime
        | timer_gettime
        | timer_getoverrun
        | timer_delete
        | timerfd_create
        | timerfd_settime
        | timerfd_gettime
        | close
        | dup
        | pipe
        | pipe2
        | lseek
        | fstatfs
        | getcwd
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
        | symlink
        | symlinkat
        | fchmod
        | fchown
        | lchown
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
        | semctl
        | mincore
        | msync
        | mlock
        | mlock2
        | munlock
        | membarrier
        | sched_get_priority_min
        | sched_get_priority_max => Anywhere,
        get_robust_list | getpriority | setpriority => Own,

        _ => Blocking,
    }
}

/// The calls that a deterministic run treats differently.
pub(super) fn simulated_route(name: Sysno) -> Option<Route> {
    Some(Route::Handled(match name {
        clock_gettime => clocks::clock_gettime,
        clock_getres => clocks::clock_getres,
        gettimeofday => clocks::gettimeofday,
        time => clocks::time,
        times => clocks::times,
        getrusage => clocks::getrusage,
        sysinfo => clocks::sysinfo,
        alarm => timers::alarm,
        setitimer => timers::setitimer,
        getitimer => timers::getitimer,
        timer_create => timers::timer_create,
        timer_settime | timerfd_settime => timers::settime,
        timer_gettime | timerfd_gettime => timers::gettime,
        timer_getoverrun => timers::timer_getoverrun,
        timer_delete => timers::timer_delete,
        clock_settime | settimeofday | adjtimex | clock_adjtime => clocks::adjust,
        _ => return None,
    }))
}

/// Frequent calls that cannot wake a carrier that is asleep in the host kernel.
pub(super) fn is_self_contained(call: &Call) -> bool {
    match call.name {
        Some(futex) => call.int(1) & libc::FUTEX_PRIVATE_FLAG != 0,
        name => matches!(
            name,
            Some(
                clock_gettime
                    | gettimeofday
                    | time
                    | sched_yield
                    | getpid
                    | gettid
                    | brk
                    | mmap
                    | mprotect
                    | madvise
            )
        ),
    }
}

/// The arguments that are process, thread or group ids.
pub(in crate::linux) fn id_arguments(call: &Call) -> &'static [usize] {
    match call.name {
        Some(
            kill
            | tkill
            | rt_sigqueueinfo
            | wait4
            | getpgid
            | getsid
            | prlimit64
            | pidfd_open
            | process_vm_readv
            | process_vm_writev
            | get_robust_list
            | migrate_pages
            | move_pages
            | sched_getaffinity
            | sched_setaffinity
            | sched_getparam
            | sched_setparam
            | sched_getscheduler
            | sched_setscheduler
            | sched_getattr
            | sched_setattr
            | sched_rr_get_interval,
        ) => &[0],
        Some(tgkill | rt_tgsigqueueinfo | setpgid | kcmp) => &[0, 1],
        Some(
            waitid | getpriority | setpriority | ioprio_get | ioprio_set | ptrace | perf_event_open,
        ) => &[1],
        Some(prctl) if call.int(0) == libc::PR_SET_PTRACER => &[1],
        Some(fcntl) if call.int(1) == libc::F_SETOWN => &[2],
        _ => &[],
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
