//! Calls that set, send and wait for signals.

use syscalls::{Errno, Sysno};

use crate::linux::arch::Call;
use crate::linux::host::{SysResult, pointer_mut};
use crate::linux::kernel::{Kernel, Outcome, Progress};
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
            kernel.threads.current_mut().signals.discard_held(signal);
        }
    }
    kernel.memory.write_optional(call.address(2), old.to_words()).map(|()| 0)
}

pub(super) fn sigprocmask(kernel: &mut Kernel, call: &Call) -> SysResult {
    if call.arguments[3] != SET_SIZE {
        return Err(Errno::EINVAL);
    }
    let old = kernel.threads.current().signals.mask();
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
    pending |= kernel.threads.current().signals.held().0;
    kernel.memory.write(call.address(0), &pending.to_le_bytes()[..call.arguments[1] as usize])?;
    Ok(0)
}

pub(super) fn sigaltstack(kernel: &mut Kernel, call: &Call) -> SysResult {
    let Thread { signals, registers, .. } = kernel.threads.current_mut();
    let old = signals.alternate_stack(registers.stack_address());
    if let Some(words) = kernel.memory.read_optional(call.address(0))? {
        signals
            .set_alternate_stack(AlternateStack::from_words(words), registers.stack_address())?;
    }
    kernel.memory.write_optional(call.address(1), old.to_words()).map(|()| 0)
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
    signals.set_temporary_mask(mask);
    if !signals.held().without(signals.blocked()).is_empty() {
        return Err(Errno::EINTR);
    }
    let blocks_signals = !signals.mask().is_empty();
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
