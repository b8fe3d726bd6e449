//! Calls that set up and send signals.

use syscalls::{Errno, Sysno};

use crate::linux::call::Call;
use crate::linux::host::{self, SysResult};
use crate::linux::kernel::{Kernel, Outcome, Progress};
use crate::linux::roster::{Target, Victims};
use crate::linux::signal::{Action, AlternateStack, SignalSet};
use crate::linux::thread::Thread;
use crate::linux::world::rota::Activity;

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
    let held = kernel.threads.current().signals.held();
    let pending = host::pending_signals(kernel.carrier())?.with(held).0.to_le_bytes();
    let asked_for = pending.get(..call.arguments[1] as usize).ok_or(Errno::EINVAL)?;
    kernel.memory.write(call.address(0), asked_for).map(|()| 0)
}

pub(super) fn sigaltstack(kernel: &mut Kernel, call: &Call) -> SysResult {
    let Thread { signals, registers, .. } = kernel.threads.current_mut();
    let old = signals.alternate_stack(registers.stack_pointer());
    if let Some(words) = kernel.memory.read_optional(call.address(0))? {
        signals
            .set_alternate_stack(AlternateStack::from_words(words), registers.stack_pointer())?;
    }
    kernel.memory.write_optional(call.address(1), old.to_words()).map(|()| 0)
}

pub(super) fn sigreturn(kernel: &mut Kernel, _: &Call) -> Outcome {
    kernel.leave_handler().map(|()| Progress::NoReturn)
}

/// `signalfd`, which must not take the nudges that are meant for emul.
pub(super) fn signalfd(kernel: &mut Kernel, call: &Call) -> SysResult {
    let [mask] = kernel.memory.read_words(call.address(1))?;
    let mask = SignalSet(mask).without(SignalSet::of(&[libc::SIGBUS]));
    kernel.call_nearby(&call.with_address(1, host::stage(kernel.carrier(), &mask.0)))
}

pub(super) fn send(kernel: &mut Kernel, call: &Call) -> Outcome {
    if let Some(target) = target_of_sigkill(kernel, call) {
        return kill(kernel, call, target);
    }
    let (pid, tid, signal) = match call.name {
        Some(Sysno::pidfd_send_signal) => (None, None, call.int(1)),
        Some(Sysno::tkill) => (None, Some(call.int(0)), call.int(1)),
        Some(Sysno::tgkill | Sysno::rt_tgsigqueueinfo) => {
            (Some(call.int(0)), Some(call.int(1)), call.int(2))
        }
        _ => (Some(call.int(0)).filter(|&pid| pid > 0), None, call.int(1)),
    };
    kernel.set_activity(Activity::Signalling);
    let result = kernel.call_own(call)?;
    kernel.await_receiver(signal, pid.unwrap_or(0), tid);
    kernel.await_signal(signal, pid);
    Ok(Progress::Done(result))
}

fn target_of_sigkill(kernel: &Kernel, call: &Call) -> Option<Target> {
    if !kernel.carrier().is_vfork_child() {
        // The thread's own descriptors and credentials decide whom it reaches.
        kernel.carrier().take_over();
    } else if call.name == Some(Sysno::pidfd_send_signal) || call.int(0) == 0 {
        // Its descriptors and its group are not ours.
        return None;
    }
    Target::of(call.name?, kernel.with_host_ids(call).arguments)
}

/// SIGKILL cannot be caught, so its victims write their profiles before it is sent.
fn kill(kernel: &mut Kernel, call: &Call, target: Target) -> Outcome {
    kernel.set_activity(Activity::Working);
    let victims = kernel.roster.prepare_kill(target);
    if victims == Victims::IncludeSelf {
        kernel.die_by_sigkill();
    }
    let result = kernel.carrier().call(&kernel.host_call(call));
    kernel.await_signal(libc::SIGKILL, None);
    match result {
        Err(Errno::ESRCH) if victims == Victims::Others => Ok(Progress::Done(0)),
        result => result.map(Progress::Done),
    }
}
