//! The calls that end a thread or a process.

use syscalls::Sysno;

use crate::Ending;
use crate::linux::call::Call;
use crate::linux::host::HostCall;
use crate::linux::kernel::{Kernel, Outcome, Progress};
use crate::linux::signal::SignalSet;

const ROBUST_LIST_HEAD_SIZE: u64 = 24;

pub(super) fn exit(kernel: &mut Kernel, call: &Call) -> Outcome {
    let id = kernel.threads.current_id();
    if kernel.carrier().is_vfork_child() {
        kernel.release_futexes(id);
    }
    if kernel.is_last_thread() {
        return exit_group(kernel, call);
    }
    kernel.change_mask(SignalSet::ALL)?;
    if kernel.threads.current().robust_list.0 != 0 {
        // By the time that the carrier exits, the list's memory may be another thread's.
        kernel
            .carrier()
            .call(&HostCall::new(Sysno::set_robust_list, [0, ROBUST_LIST_HEAD_SIZE]))?;
    }
    kernel.release_futexes(id);
    kernel.remove_thread(id);
    Ok(Progress::NoReturn)
}

pub(super) fn exit_group(kernel: &mut Kernel, call: &Call) -> Outcome {
    kernel.end_process(Ending::Exit(call.int(0) as u8));
    Ok(Progress::NoReturn)
}
