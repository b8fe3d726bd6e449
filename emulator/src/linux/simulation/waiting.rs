//! Blocking calls that end at the same point in every run.
//!
//! A call with a timeout is tried without one at each scheduling point, until the simulated clock
//! reaches its deadline. Any other call really blocks its carrier; but after every system call, emul
//! waits until each such carrier has finished or is asleep again. The kernel wakes a sleeper within
//! the call that causes it, so whatever one thread does to another has happened by then.

use std::os::fd::RawFd;
use std::time::Duration;

use syscalls::{Errno, Sysno};

use crate::linux::arch::Call;
use crate::linux::clock::{Instant, from_timespec, from_timeval, to_timespec, to_timeval};
use crate::linux::host::{self, FileStatus, HostCall, SysResult, pointer_mut};
use crate::linux::kernel::{Kernel, Outcome, Progress};
use crate::linux::procfs;
use crate::linux::scheduler::{Cause, State, Wait};
use crate::linux::signal::set_host_mask;
use crate::linux::thread::Thread;
use crate::{GuestAddr, ThreadId};

/// How often, in real nanoseconds, descriptors that lead outside are looked at while nothing runs.
const POLL_INTERVAL: u64 = 500_000;
const NANOSECONDS_PER_MILLISECOND: u64 = 1_000_000;

/// How a call is given its timeout: in which argument, and in what form.
#[derive(Clone, Copy)]
enum Timeout {
    Milliseconds(usize),
    Timespec(usize),
    /// The kernel writes back the time that is left.
    UpdatedTimespec(usize),
    UpdatedTimeval(usize),
}

impl Timeout {
    fn of(call: &Call) -> Self {
        match call.name {
            Some(Sysno::poll) => Self::Milliseconds(2),
            Some(Sysno::ppoll) => Self::UpdatedTimespec(2),
            Some(Sysno::select) => Self::UpdatedTimeval(4),
            Some(Sysno::pselect6) => Self::UpdatedTimespec(4),
            Some(Sysno::epoll_pwait2) => Self::Timespec(3),
            Some(Sysno::rt_sigtimedwait) => Self::Timespec(2),
            _ => Self::Milliseconds(3),
        }
    }

    fn nanoseconds(self, kernel: &Kernel, call: &Call) -> SysResult<Option<u64>> {
        let read = |index| kernel.memory.read_optional(call.address(index));
        match self {
            Self::Milliseconds(index) => {
                Ok(u64::try_from(call.int(index)).ok().map(|it| it * NANOSECONDS_PER_MILLISECOND))
            }
            Self::Timespec(index) | Self::UpdatedTimespec(index) => {
                read(index)?.map(from_timespec).transpose()
            }
            // `select` alone allows a million microseconds or more.
            Self::UpdatedTimeval(index) => {
                let carried = |[seconds, part]: [u64; 2]| match part as i64 {
                    ..0 => [seconds, part],
                    _ => [seconds.saturating_add(part / 1_000_000), part % 1_000_000],
                };
                read(index)?.map(carried).map(from_timeval).transpose()
            }
        }
    }
}

/// `poll`, `select`, `epoll_wait`, `rt_sigtimedwait` and their variants.
pub(in crate::linux) fn poll(kernel: &mut Kernel, call: &Call) -> Outcome {
    let timeout = Timeout::of(call).nanoseconds(kernel, call)?;
    if timeout.is_none()
        && (kernel.may_block_in_place() || call.name == Some(Sysno::rt_sigtimedwait))
    {
        return kernel.forward(call);
    }
    let id = kernel.threads.current_id();
    let temporary_mask = kernel.threads[id].signals.temporary_mask();
    if timeout == Some(0) && temporary_mask.is_some() {
        // The mask may let a pending signal in.
        return kernel.carrier().call_unless_signalled(&kernel.host_call(call)).map(Progress::Done);
    }
    if let Some(result) = kernel.attempt(id, timeout == Some(0)) {
        return result.map(Progress::Done);
    }
    if let Some(mask) = temporary_mask {
        set_host_mask(kernel.carrier(), mask)?;
        kernel.invalidate_host_mask();
    }
    for descriptor in kernel.polled_descriptors(call) {
        kernel.simulation.watch(descriptor);
    }
    let deadline = timeout.map(|timeout| kernel.clock().after(timeout));
    kernel.scheduler.wait(Wait { cause: Cause::Poll, deadline });
    kernel.simulation.pollers.insert(id);
    Ok(Progress::Blocked)
}

/// Whether a write is to the standard output or error that the process was given. Whoever reads
/// them may be slow, which must not give other threads a head start.
pub(in crate::linux) fn completes_in_place(kernel: &Kernel, call: &Call) -> bool {
    matches!(call.name, Some(Sysno::write | Sysno::writev))
        && matches!(call.int(0), libc::STDOUT_FILENO | libc::STDERR_FILENO)
        && FileStatus::of(call.int(0)).is_ok_and(|status| kernel.simulation.leads_outside(&status))
}

impl Kernel<'_> {
    /// Makes a thread's call without waiting. `None` if nothing is ready and that is not `last`.
    fn attempt(&mut self, id: ThreadId, last: bool) -> Option<SysResult> {
        let Thread { call, carrier, .. } = self.threads[id];
        let mut no_time = [0_u64; 2];
        let at_once = match Timeout::of(&call) {
            Timeout::Milliseconds(index) => call.with_argument(index, 0),
            Timeout::Timespec(index)
            | Timeout::UpdatedTimespec(index)
            | Timeout::UpdatedTimeval(index) => {
                call.with_argument(index, pointer_mut(&mut no_time))
            }
        };
        let at_once = match call.name {
            Some(Sysno::ppoll) => at_once.with_argument(3, 0),
            Some(Sysno::pselect6) => at_once.with_argument(5, 0),
            Some(Sysno::epoll_pwait | Sysno::epoll_pwait2) => at_once.with_argument(4, 0),
            _ => at_once,
        };
        let sets = self.descriptor_sets(&call);
        let is_personal = call.name == Some(Sysno::rt_sigtimedwait);
        let carrier = if is_personal { carrier } else { self.carriers.nearest(carrier) };
        let result = carrier.call(&self.host_call(&at_once));
        if last || !matches!(result, Ok(0) | Err(Errno::EAGAIN | Errno::EINTR)) {
            return Some(result);
        }
        sets.iter().for_each(|(address, set)| _ = self.memory.write(*address, set));
        None
    }

    /// The sets that `select` is about to overwrite.
    fn descriptor_sets(&self, call: &Call) -> Vec<(GuestAddr, Vec<u8>)> {
        const MOST_DESCRIPTORS: i32 = 1 << 20;
        if !matches!(call.name, Some(Sysno::select | Sysno::pselect6)) {
            return Vec::new();
        }
        let read = |address| {
            let mut set = vec![0; (call.int(0).clamp(0, MOST_DESCRIPTORS) as usize).div_ceil(8)];
            self.memory.read(address, &mut set).ok().map(|()| (address, set))
        };
        (1..=3).map(|index| call.address(index)).filter(|it| it.0 != 0).filter_map(read).collect()
    }

    fn polled_descriptors(&self, call: &Call) -> Vec<RawFd> {
        if let Some(Sysno::poll | Sysno::ppoll) = call.name {
            let entries = (0..call.arguments[1]).map(|index| call.address(0) + index * 8);
            return entries
                .map_while(|entry| self.memory.read_u32(entry).ok())
                .map(|it| it as RawFd)
                .collect();
        }
        let sets = self.descriptor_sets(call);
        let members = sets.iter().flat_map(|(_, set)| {
            (0..set.len() * 8).filter(|bit| set[bit / 8] >> (bit % 8) & 1 != 0)
        });
        members.map(|member| member as RawFd).collect()
    }

    pub(in crate::linux) fn retry_polls(&mut self) {
        for id in self.simulation.pollers.clone() {
            self.retry_poll(id, false);
        }
    }

    /// Wakes the thread if something is ready, or if its time is up.
    pub(in crate::linux) fn retry_poll(&mut self, id: ThreadId, is_due: bool) {
        if let Some(result) = self.attempt(id, is_due) {
            self.report_time_left(id);
            self.wake(id, result);
        }
    }

    pub(in crate::linux) fn report_time_left(&self, id: ThreadId) {
        let State::Waiting(Wait { deadline: Some(deadline), .. }) = self.scheduler.state(id) else {
            return;
        };
        let call = self.threads[id].call;
        let left = deadline.saturating_sub(self.clock().now());
        let _ = match Timeout::of(&call) {
            Timeout::UpdatedTimespec(index) => {
                self.memory.write_words(call.address(index), to_timespec(left))
            }
            Timeout::UpdatedTimeval(index) => {
                self.memory.write_words(call.address(index), to_timeval(left))
            }
            _ => Ok(()),
        };
    }

    /// Whether nothing else in the process could need attention while the current thread blocks.
    pub(in crate::linux) fn may_block_in_place(&self) -> bool {
        self.threads.count() == 1 && self.next_timer().is_none()
    }

    /// Notes what a call that is about to block its carrier waits for.
    pub(in crate::linux) fn watch_blocking_call(&mut self, call: &Call) {
        if is_read(call) {
            self.simulation.watch(call.int(0));
        }
    }

    /// Waits until every call that a carrier is making has finished or is asleep.
    pub(in crate::linux) fn settle(&mut self) {
        if host::current_carrier().is_busy() {
            // The call cannot start while the baton is here.
            let Ok(spare) = self.carriers.spare() else { return };
            spare.take_over();
        }
        let has_vfork_child =
            || self.carriers.vfork_children().any(|id| !self.threads[id].carrier.is_gone());
        let is_moving = |thread: &Thread| match self.scheduler.state(thread.id) {
            // The parent of a `vfork` sleeps uninterruptibly until the child is gone.
            State::InKernel if is_clone(&thread.call) && has_vfork_child() => {
                thread.carrier.is_busy() && self.host_state(thread) == Some(b'R')
            }
            State::InKernel => {
                thread.carrier.is_busy() && matches!(self.host_state(thread), Some(b'R' | b'D'))
            }
            State::Starting { .. } => thread.carrier.is_busy(),
            _ => false,
        };
        // One that has moved may have woken another that was looked at before it.
        let unfinished = || self.threads.iter().filter(|thread| thread.carrier.is_busy()).count();
        loop {
            let before = unfinished();
            if !self.threads.iter().any(is_moving) && unfinished() == before {
                break;
            }
            let _ = HostCall::new(Sysno::sched_yield, []).run();
        }
        // In a fixed order, in which a new child gets its id before its parent is told it.
        let threads =
            self.carriers.vfork_children().map(|id| &self.threads[id]).chain(self.threads.iter());
        let carriers: Vec<_> = threads.map(|thread| thread.carrier).collect();
        carriers.into_iter().for_each(|carrier| self.attend(carrier));
    }

    /// The letter for what the host kernel is doing with a thread's carrier.
    fn host_state(&self, thread: &Thread) -> Option<u8> {
        procfs::task_state(self.identities.to_host(thread.tid))
    }

    /// Before a child ends, lets its parent get as far as waiting for it, so that `SIGCHLD` finds
    /// the parent at the same instruction every time.
    pub(in crate::linux) fn let_parent_catch_up(&self) {
        const PATIENCE: u32 = 2000;
        let parent = std::os::unix::process::parent_id() as i32;
        if self.is_deterministic() && self.simulation.has_relatives && self.identities.is_child() {
            (0..PATIENCE)
                .take_while(|_| matches!(procfs::task_state(parent), Some(b'R' | b'D')))
                .for_each(|_| std::thread::sleep(Duration::from_nanos(POLL_INTERVAL)));
        }
    }

    /// With nothing to run, jumps to the next deadline. If something outside may wake a thread
    /// first, it gets as long in real time, during which the simulated clock stands still.
    pub(in crate::linux) fn idle_until(&mut self, deadline: Option<Instant>) {
        let deadline = deadline.into_iter().chain(self.next_timer()).min();
        let patience = match deadline {
            Some(deadline) if self.may_hear_from_outside() => {
                deadline.saturating_sub(self.clock().now())
            }
            Some(_) => 0,
            None => u64::MAX,
        };
        let end = host::monotonic_time().saturating_add(patience);
        while let now = host::monotonic_time()
            && now < end
        {
            let next_look =
                if self.simulation.pollers.is_empty() { end } else { end.min(now + POLL_INTERVAL) };
            if next_look != u64::MAX {
                self.carriers.set_alarm(next_look, host::current_carrier());
            }
            host::park();
            self.retry_polls();
            self.collect_news();
            if self.scheduler.ready_count() > 0 {
                if deadline.is_some() {
                    self.note_leak("whether something outside it happens before a timeout");
                }
                return;
            }
        }
        if let Some(deadline) = deadline {
            self.scheduler.jump_to(deadline);
        }
    }

    fn may_hear_from_outside(&self) -> bool {
        let waits_for_others =
            |thread: &Thread| match (self.scheduler.state(thread.id), thread.call.name) {
                (
                    State::InKernel,
                    Some(Sysno::pause | Sysno::rt_sigsuspend | Sysno::rt_sigtimedwait),
                ) => false,
                (State::InKernel, _) => self.simulation.watches_outside || !is_read(&thread.call),
                (State::Waiting(Wait { cause: Cause::Poll, .. }), _) => {
                    self.simulation.watches_outside
                }
                _ => false,
            };
        self.simulation.has_relatives || self.threads.iter().any(waits_for_others)
    }
}

fn is_read(call: &Call) -> bool {
    matches!(call.name, Some(Sysno::read | Sysno::readv | Sysno::recvfrom | Sysno::recvmsg))
}

fn is_clone(call: &Call) -> bool {
    matches!(call.name, Some(Sysno::clone | Sysno::clone3 | Sysno::vfork))
}
