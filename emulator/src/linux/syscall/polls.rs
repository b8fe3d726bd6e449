//! Calls that wait for descriptors or signals.

use syscalls::Errno;

use crate::linux::call::{Call, Mask, Signature, Timeout};
use crate::linux::host::{self, SysResult};
use crate::linux::kernel::{Kernel, Outcome, Progress};
use crate::linux::signal::SignalSet;

pub(super) fn sigtimedwait(kernel: &mut Kernel, call: &Call) -> Outcome {
    if let Ok([wanted]) = kernel.memory.read_words(call.address(0))
        && let Some(info) = kernel.threads.current_mut().signals.take_held(SignalSet(wanted))
    {
        kernel.memory.write_optional(call.address(1), info.0)?;
        return Ok(Progress::Done(info.signal() as u64));
    }
    if kernel.is_deterministic() { kernel.poll(call) } else { kernel.forward(call) }
}

/// `poll`, `select`, `epoll_wait`, `pause` and `sigsuspend`, perhaps under a mask of their own.
pub(super) fn wait(kernel: &mut Kernel, call: &Call) -> Outcome {
    let Signature { timeout, mask, .. } = kernel.threads.current().signature;
    let mask = mask.map_or(Ok(None), |mask| mask.read(call, &kernel.memory))?;
    let signals = &mut kernel.threads.current_mut().signals;
    signals.set_temporary_mask(mask);
    if !signals.held().without(signals.blocked()).is_empty() {
        return Err(Errno::EINTR);
    }
    let blocks_signals = !signals.mask().is_empty();
    let call = &with_wakeable_mask(kernel, call, mask)?;
    if kernel.is_deterministic() {
        return kernel.poll(call);
    }
    let only_looks = matches!(timeout, Some(Timeout::Milliseconds(index)) if call.int(index) == 0);
    // A signalfd is ready or not depending on who asks, so a thread that blocks signals asks itself.
    if only_looks && mask.is_none() && !blocks_signals {
        return kernel.call_nearby(call).map(Progress::Done);
    }
    kernel.forward(call)
}

/// Takes SIGBUS out of a call's mask, since that is how the roster wakes a process.
fn with_wakeable_mask(kernel: &Kernel, call: &Call, mask: Option<SignalSet>) -> SysResult<Call> {
    let argument = kernel.threads.current().signature.mask;
    let Some((argument, mask)) = argument.zip(mask.filter(|it| it.contains(libc::SIGBUS))) else {
        return Ok(*call);
    };
    let stage = |size| {
        host::stage_mask(kernel.carrier(), mask.without(SignalSet::of(&[libc::SIGBUS])).0, size)
    };
    let staged = match argument {
        Mask::Pointer(_) => stage(0)[0],
        Mask::Indirect(index) => stage(kernel.memory.read_words::<2>(call.address(index))?[1])[1],
    };
    Ok(call.with_address(argument.index(), staged))
}
