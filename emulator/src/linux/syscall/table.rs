//! One description for each system call: who makes it, and what its arguments mean.

use libc::{CLOCK_REALTIME, FUTEX_PRIVATE_FLAG};
use syscalls::Errno;
use syscalls::Sysno::*;

use super::futex::deadline_argument;
use super::spec::{Spec, anywhere, blocking, handled, may_block, own, refused};
use super::{
    clocks, cores, descriptors, exec, memory, paths, polls, process, sandbox, signals, timers,
    tracing,
};
use crate::linux::call::Call;
use crate::linux::call::Mask::{Indirect, Pointer};
use crate::linux::call::Timeout::{Milliseconds, Timespec, UpdatedTimespec, UpdatedTimeval};

pub(super) fn describe(call: &Call) -> Spec {
    let Some(name) = call.name else { return blocking() };
    match name {
        // Memory.
        brk => handled(memory::brk).self_contained(),
        mmap => handled(memory::mmap).self_contained(),
        munmap => handled(memory::munmap),
        mprotect => handled(memory::mprotect).self_contained(),
        pkey_mprotect => handled(memory::mprotect),
        mremap => handled(memory::mremap),
        madvise => handled(memory::madvise).self_contained(),
        shmat => handled(memory::shmat),
        shmdt => handled(memory::shmdt),
        mlockall => handled(memory::mlockall),
        munlockall => handled(memory::munlockall),
        mincore | msync | mlock | mlock2 | munlock | membarrier | memfd_create => anywhere(),
        process_vm_readv | process_vm_writev | migrate_pages | move_pages => blocking().ids(&[0]),
        // A thread that faults would stop the one that is to supply the page.
        userfaultfd => refused(Errno::ENOSYS),
        // Protection keys and shadow stacks would be a carrier's instead of a guest thread's.
        pkey_alloc => refused(Errno::ENOSPC),
        map_shadow_stack => refused(Errno::EOPNOTSUPP),

        // Threads and processes.
        clone | clone3 | fork | vfork => may_block(super::clone::clone),
        execve | execveat => may_block(exec::exec),
        exit => may_block(super::exit::exit),
        exit_group => may_block(super::exit::exit_group),
        wait4 => may_block(tracing::wait4).ids(&[0]),
        waitid if call.int(3) & libc::WNOHANG != 0 => own().ids(&[1]),
        waitid => may_block(|kernel, call| kernel.wait_for_child(call)).ids(&[1]),
        ptrace => may_block(tracing::ptrace).ids(&[1]),
        pidfd_open => blocking().ids(&[0]),
        kcmp => blocking().ids(&[0, 1]),
        getpid => handled(process::getpid).self_contained(),
        gettid => handled(process::gettid).self_contained(),
        getppid | getpgrp | setsid | uname => anywhere(),
        getpgid | getsid => anywhere().ids(&[0]),
        setpgid => anywhere().ids(&[0, 1]),
        set_tid_address => handled(process::set_tid_address),
        arch_prctl => handled(process::arch_prctl),
        prctl if call.int(0) == libc::PR_SET_PTRACER => handled(process::prctl).ids(&[1]),
        prctl => handled(process::prctl),
        getrlimit | setrlimit => handled(process::limit),
        prlimit64 => handled(process::limit).ids(&[0]),
        // A critical section is a range of guest addresses, and the kernel only sees ours.
        rseq => refused(Errno::ENOSYS),

        // Privileges.
        getuid | geteuid | getgid | getegid | getresuid | getresgid | getgroups => anywhere(),
        setuid | setgid | setreuid | setregid | setresuid | setresgid | setfsuid | setfsgid => {
            handled(process::change_privileges)
        }
        setgroups | capset | chroot | pivot_root | unshare | setns | landlock_restrict_self => {
            handled(process::change_privileges)
        }
        seccomp => handled(sandbox::seccomp),

        // Scheduling.
        sched_yield => handled(process::sched_yield).self_contained(),
        sched_getaffinity | sched_setaffinity => handled(cores::affinity).ids(&[0]),
        getcpu => handled(cores::getcpu),
        sched_get_priority_min | sched_get_priority_max => anywhere(),
        sched_getparam | sched_getscheduler | sched_getattr | sched_rr_get_interval => {
            blocking().ids(&[0])
        }
        sched_setparam | sched_setscheduler | sched_setattr => blocking().ids(&[0]),
        getpriority | setpriority => own().ids(&[1]),
        ioprio_get | ioprio_set => blocking().ids(&[1]),

        // Futexes and other waits in memory.
        futex if call.int(1) & FUTEX_PRIVATE_FLAG != 0 => {
            may_block(super::futex::futex).self_contained()
        }
        futex => may_block(super::futex::futex).deadline(deadline_argument(call.int(1))),
        futex_wait | futex_wake | futex_requeue => may_block(super::futex::futex2),
        futex_waitv => may_block(super::futex::futex_waitv).deadline(Some((3, call.int(4)))),
        set_robust_list => handled(process::set_robust_list),
        get_robust_list => own().ids(&[0]),
        mq_timedsend | mq_timedreceive => blocking().deadline(Some((4, CLOCK_REALTIME))),
        semctl => anywhere(),

        // Signals.
        rt_sigaction => handled(signals::sigaction),
        rt_sigprocmask => handled(signals::sigprocmask),
        rt_sigpending => handled(signals::sigpending),
        signalfd | signalfd4 => handled(signals::signalfd),
        sigaltstack => handled(signals::sigaltstack),
        rt_sigreturn => may_block(signals::sigreturn),
        kill | tkill | rt_sigqueueinfo => may_block(signals::send).ids(&[0]),
        pidfd_send_signal => may_block(signals::send).descriptors(&[0]),
        tgkill | rt_tgsigqueueinfo => may_block(signals::send).ids(&[0, 1]),

        // Waiting for signals and descriptors.
        rt_sigtimedwait => may_block(polls::sigtimedwait).timeout(Timespec(2)),
        pause => may_block(polls::wait),
        rt_sigsuspend => may_block(polls::wait).mask(Pointer(0)),
        poll => may_block(polls::wait).timeout(Milliseconds(2)),
        ppoll => may_block(polls::wait).timeout(UpdatedTimespec(2)).mask(Pointer(3)),
        select => may_block(polls::wait).timeout(UpdatedTimeval(4)),
        pselect6 => may_block(polls::wait).timeout(UpdatedTimespec(4)).mask(Indirect(5)),
        epoll_wait => may_block(polls::wait).timeout(Milliseconds(3)),
        epoll_pwait => may_block(polls::wait).timeout(Milliseconds(3)).mask(Pointer(4)),
        epoll_pwait2 => may_block(polls::wait).timeout(Timespec(3)).mask(Pointer(4)),
        epoll_create | epoll_create1 | eventfd | eventfd2 => anywhere(),
        epoll_ctl => anywhere().descriptors(&[0, 2]),

        // Clocks.
        nanosleep | clock_nanosleep => may_block(super::time::sleep),
        clock_gettime => {
            handled(super::time::clock_gettime).simulated(clocks::clock_gettime).self_contained()
        }
        clock_getres => anywhere().simulated(clocks::clock_getres),
        gettimeofday => anywhere().simulated(clocks::gettimeofday).self_contained(),
        time => anywhere().simulated(clocks::time).self_contained(),
        times => anywhere().simulated(clocks::times),
        getrusage => handled(super::time::measure).simulated(clocks::getrusage),
        sysinfo => anywhere().simulated(clocks::sysinfo),
        clock_settime | settimeofday | adjtimex | clock_adjtime => {
            blocking().simulated(clocks::adjust)
        }
        perf_event_open => handled(super::time::measure).ids(&[1]),
        getrandom => anywhere(),

        // Timers.
        alarm => anywhere().simulated(timers::alarm),
        setitimer => handled(super::time::measure).simulated(timers::setitimer),
        getitimer => anywhere().simulated(timers::getitimer),
        timer_create => handled(super::time::measure).simulated(timers::timer_create),
        timer_settime => handled(super::time::timer).simulated(timers::settime),
        timer_gettime => handled(super::time::timer).simulated(timers::gettime),
        timer_getoverrun => handled(super::time::timer).simulated(timers::timer_getoverrun),
        timer_delete => handled(super::time::timer).simulated(timers::timer_delete),
        timerfd_settime => anywhere().simulated(timers::settime),
        timerfd_gettime => anywhere().simulated(timers::gettime),
        timerfd_create => anywhere(),

        // Paths.
        open | openat | openat2 => may_block(paths::open),
        readlink | readlinkat => handled(paths::readlink),
        stat | lstat => handled(paths::stat),
        fstat | newfstatat | statx => handled(paths::stat).descriptors(&[0]),
        access | faccessat | faccessat2 => handled(paths::access),
        chdir | statfs | linkat | chmod | fchmodat | chown | fchownat | utimensat => {
            handled(paths::follow)
        }
        getxattr | lgetxattr | setxattr | listxattr | llistxattr => handled(paths::follow),
        mkdir | mkdirat => anywhere().simulated(paths::mkdir),
        getcwd | umask | rmdir | unlink | unlinkat | lchown => anywhere(),
        rename | renameat | renameat2 | link | symlink | symlinkat => anywhere(),

        // Descriptors.
        read | readv | pread64 | preadv | write | writev | pwrite64 | pwritev => {
            may_block(descriptors::transfer).descriptors(&[0])
        }
        flock if call.int(1) & (libc::LOCK_NB | libc::LOCK_UN) != 0 => own().descriptors(&[0]),
        preadv2 | pwritev2 | flock | fsync | fdatasync | ftruncate | fallocate => {
            blocking().descriptors(&[0])
        }
        sendfile | tee => blocking().descriptors(&[0, 1]),
        splice | copy_file_range => blocking().descriptors(&[0, 2]),
        getdents64 => handled(descriptors::getdents64).descriptors(&[0]),
        dup2 | dup3 => handled(descriptors::dup_onto).descriptors(&[0]),
        close_range => handled(descriptors::close_range),
        fcntl if call.int(1) == libc::F_SETOWN => {
            may_block(descriptors::fcntl).descriptors(&[0]).ids(&[2])
        }
        fcntl => may_block(descriptors::fcntl).descriptors(&[0]),
        ioctl => may_block(descriptors::ioctl).descriptors(&[0]),
        close | dup | lseek | fstatfs | fchdir | fchmod | fchown => anywhere().descriptors(&[0]),
        pipe | pipe2 | fadvise64 => anywhere(),

        // Sockets.
        recvfrom | sendto if call.int(3) & libc::MSG_DONTWAIT != 0 => own(),
        recvmsg | sendmsg if call.int(2) & libc::MSG_DONTWAIT != 0 => own(),
        recvfrom | recvmsg | sendto | sendmsg | accept | accept4 => {
            may_block(descriptors::transfer)
        }
        bind => anywhere().simulated(super::sockets::bind),
        socket | socketpair | listen | setsockopt => anywhere(),
        getsockopt | getsockname | getpeername | shutdown => anywhere().descriptors(&[0]),

        _ => blocking(),
    }
}
