//! Calls that set, send and wait for signals.

use syscalls::{Errno, Sysno};

use super::{Outcome, Progress};
use crate::linux::arch::Call;
use crate::linux::host::{SysResult, pointer_mut};
use crate::linux::kernel::Kernel;
use crate::linux::signal::{Action, AlternateStack, SignalSet};
use crate::linux::simulation::waiting;
use crate::linux::thread::Thread;
use crate::{Ending, GuestAddr};

const SET_SIZE: u64 = 8;

pub(super) fn sigaction(kernel: &mut Kernel, call: &Call) -> SysResult {
    let signal = call.int(0);
    if call.arguments[3] != SET_SIZE {
        return Err(Errno::EINVAL);
    }
    let new = kernel.memory.read_optional(call.address(1))?.map(Action::from_words);
    if !SignalSet::ALL.contains(signal) {
        return Err(Errno::EINVAL);
    }
    let old = kernel.action(signal);
    if let Some(action) = new {
        kernel.set_action(signal, action)?;
        if action.is_ignore() {
            kernel.threads.current_mut().signals.held.retain(|info| info.signal() != signal);
        }
    }
    kernel.memory.write_optional(call.address(2), old.to_words()).map(|()| 0)
}

pub(super) fn sigprocmask(kernel: &mut Kernel, call: &Call) -> SysResult {
    if call.arguments[3] != SET_SIZE {
        return Err(Errno::EINVAL);
    }
    let old = kernel.threads.current().signals.mask;
    if let Some([set]) = kernel.memory.read_optional(call.address(1))? {
        kernel.change_mask(match call.int(0) {
            libc::SIG_BLOCK => old.with(SignalSet(set)),
            libc::SIG_UNBLOCK => old.without(SignalSet(set)),
            libc::SIG_SETMASK => SignalSet(set),
            _ => return Err(Errno::EINVAL),
        })?;
    }
    kernel.memory.write_optional(call.address(2), [old.0]).map(|()| 0)
}

pub(super) fn sigpending(kernel: &mut Kernel, call: &Call) -> SysResult {
    let mut pending = 0_u64;
    kernel.call_own(&call.with_argument(0, pointer_mut(&mut pending)))?;
    for info in &kernel.threads.current().signals.held {
        pending |= SignalSet::of(&[info.signal()]).0;
    }
    kernel.memory.write(call.address(0), &pending.to_le_bytes()[..call.arguments[1] as usize])?;
    Ok(0)
}

pub(super) fn sigaltstack(kernel: &mut Kernel, call: &Call) -> SysResult {
    let thread = kernel.threads.current();
    let old = thread.signals.alternate_stack;
    let state = match old.size {
        0 => libc::SS_DISABLE,
        _ if old.is_in_use(thread.registers.stack_address()) => libc::SS_ONSTACK,
        _ => 0,
    };
    if let Some(words) = kernel.memory.read_optional(call.address(0))? {
        kernel.set_alternate_stack(AlternateStack::from_words(words))?;
    }
    let shown = AlternateStack { flags: state | old.flags & AlternateStack::DISARMS, ..old };
    kernel.memory.write_optional(call.address(1), shown.to_words()).map(|()| 0)
}

pub(super) fn sigreturn(kernel: &mut Kernel, _: &Call) -> Outcome {
    kernel.leave_handler().map(|()| Progress::NoReturn)
}

pub(super) fn sigtimedwait(kernel: &mut Kernel, call: &Call) -> Outcome {
    if let Ok([wanted]) = kernel.memory.read_words(call.address(0))
        && let Some(info) = kernel.threads.current_mut().signals.take_held(SignalSet(wanted))
    {
        kernel.memory.write_optional(call.address(1), info.0)?;
        return Ok(Progress::Done(info.signal() as u64));
    }
    if kernel.is_deterministic() { waiting::poll(kernel, call) } else { kernel.forward(call) }
}

/// The calls that wait for descriptors or signals, perhaps under a mask of their own.
pub(super) fn wait_with_mask(kernel: &mut Kernel, call: &Call) -> Outcome {
    let mask = match call.name {
        Some(Sysno::rt_sigsuspend) => call.address(0),
        Some(Sysno::ppoll) => call.address(3),
        Some(Sysno::epoll_pwait | Sysno::epoll_pwait2) => call.address(4),
        Some(Sysno::pselect6) => {
            GuestAddr(kernel.memory.read_optional(call.address(5))?.map_or(0, |[mask]| mask))
        }
        _ => GuestAddr(0),
    };
    let mask = kernel.memory.read_optional(mask)?.map(|[mask]| SignalSet(mask));
    let signals = &mut kernel.threads.current_mut().signals;
    signals.temporary_mask = mask.map(|mask| mask.without(SignalSet::UNBLOCKABLE));
    if signals.held.iter().any(|info| !signals.blocked().contains(info.signal())) {
        return Err(Errno::EINTR);
    }
    let blocks_signals = signals.mask != SignalSet::default();
    if kernel.is_deterministic() && call.name != Some(Sysno::rt_sigsuspend) {
        return waiting::poll(kernel, call);
    }
    let only_looks = match call.name {
        Some(Sysno::poll) => call.int(2) == 0,
        Some(Sysno::epoll_wait | Sysno::epoll_pwait) => call.int(3) == 0,
        _ => false,
    };
    // A signalfd is ready or not depending on who asks, so a thread that blocks signals asks itself.
    if only_looks && mask.is_none() && !blocks_signals {
        return kernel.call_nearby(call).map(Progress::Done);
    }
    kernel.forward(call)
}

pub(super) fn send(kernel: &mut Kernel, call: &Call) -> Outcome {
    let (tid, signal) = match call.name {
        Some(Sysno::tkill) => (Some(call.int(0)), call.int(1)),
        Some(Sysno::tgkill | Sysno::rt_tgsigqueueinfo) => (Some(call.int(1)), call.int(2)),
        _ => (None, call.int(1)),
    };
    let own_pid = kernel.threads.current().process.pid.get();
    if signal == libc::SIGKILL
        && kernel.recipients(call.int(0), tid).any(|thread| thread.process.pid.get() == own_pid)
    {
        // This ending cannot be caught, so the profile is written first.
        kernel.end_process(Ending::Signal(signal));
        return Ok(Progress::NoReturn);
    }
    let result = kernel.call_own(call)?;
    kernel.await_receiver(signal, call.int(0), tid);
    Ok(Progress::Done(result))
}

impl Kernel<'_> {
    /// Those of our threads that a signal to a process, or to one of its threads, may go to.
    fn recipients(&self, pid: i32, tid: Option<i32>) -> impl Iterator<Item = &Thread> {
        self.threads.iter().filter(move |thread| match tid {
            Some(tid) => thread.tid == tid,
            None => thread.process.pid.get() == pid,
        })
    }

    /// Natively a signal interrupts a running thread at once. Here that thread's carrier is asleep,
    /// so a visit makes sure that it has caught the signal.
    pub(in crate::linux) fn await_receiver(&self, signal: i32, pid: i32, tid: Option<i32>) {
        // The kernel prefers the first thread, and may pick any other if that one declines.
        let willing = self.recipients(pid, tid).filter(|it| !it.signals.blocked().contains(signal));
        for Thread { carrier, tid, .. } in willing {
            if !carrier.is_busy() && !carrier.is_borrower() {
                carrier.take_over();
            }
            if *tid == pid || carrier.caught_signal().is_some() {
                break;
            }
        }
    }
}
