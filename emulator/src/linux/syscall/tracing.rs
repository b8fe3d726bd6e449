//! `ptrace`.
//!
//! A leak checker stops the program's threads from a child that shares its memory, and reads their
//! registers. Really stopping the carriers would stop the emul that runs that child, so this much is
//! emulated. Tracing any other process is left to the kernel.

use libc::{PTRACE_ATTACH, PTRACE_DETACH, PTRACE_GETREGS, PTRACE_GETREGSET, PTRACE_SEIZE};
use syscalls::Errno;

use crate::linux::call::Call;
use crate::linux::host::SysResult;
use crate::linux::kernel::{Kernel, Outcome, Progress};
use crate::{GuestAddr, Note, ThreadId};

pub(super) fn ptrace(kernel: &mut Kernel, call: &Call) -> Outcome {
    let request = call.int(0) as u32;
    match traced_thread(kernel, call.int(1)) {
        Some(id) => trace_own_thread(kernel, id, call).map(|()| Progress::Done(0)),
        // The spare carrier is in the list of tasks too.
        None if kernel.carrier().is_vfork_child()
            && matches!(request, PTRACE_ATTACH | PTRACE_SEIZE) =>
        {
            Err(Errno::ESRCH)
        }
        None => {
            kernel.note(Note::Approximation(
                "the program uses ptrace, which shows emul's registers instead of a guest's".into(),
            ));
            kernel.forward(call)
        }
    }
}

pub(super) fn wait4(kernel: &mut Kernel, call: &Call) -> Outcome {
    let tracer = Some(kernel.threads.current_id());
    if traced_thread(kernel, call.int(0)).is_none_or(|id| kernel.threads[id].tracer != tracer) {
        let only_looks = call.int(2) & libc::WNOHANG != 0;
        return if only_looks {
            kernel.call_own(call).map(Progress::Done)
        } else {
            kernel.wait_for_child(call)
        };
    }
    if call.arguments[1] != 0 {
        kernel.memory.write_u32(call.address(1), libc::W_STOPCODE(libc::SIGSTOP) as u32)?;
    }
    Ok(Progress::Done(call.int(0) as u64))
}

/// The thread that a vfork child means by `tid`, which it may have from a listing of `/proc`.
fn traced_thread(kernel: &Kernel, tid: i32) -> Option<ThreadId> {
    if !kernel.carrier().is_vfork_child() {
        return None;
    }
    let thread = kernel.threads.with_tid(kernel.world.ids().to_guest(tid))?;
    (!thread.carrier.is_vfork_child()).then_some(thread.id)
}

fn trace_own_thread(kernel: &mut Kernel, id: ThreadId, call: &Call) -> SysResult<()> {
    kernel.bring_back(id);
    let (tracer, thread) = (kernel.threads.current_id(), &kernel.threads[id]);
    let registers = thread.registers.as_traced();
    match call.int(0) as u32 {
        PTRACE_ATTACH if thread.tracer.is_some() => return Err(Errno::EPERM),
        PTRACE_ATTACH => {
            kernel.threads[id].tracer = Some(tracer);
            kernel.scheduler.suspend(id);
        }
        _ if thread.tracer != Some(tracer) => return Err(Errno::ESRCH),
        PTRACE_DETACH => {
            kernel.threads[id].tracer = None;
            kernel.scheduler.resume(id);
        }
        PTRACE_GETREGS => kernel.memory.write(call.address(3), &registers)?,
        PTRACE_GETREGSET if call.int(2) == libc::NT_PRSTATUS => {
            let [buffer, room] = kernel.memory.read_words(call.address(3))?;
            let size = room.min(registers.len() as u64);
            kernel.memory.write(GuestAddr(buffer), &registers[..size as usize])?;
            kernel.memory.write_words(call.address(3), [buffer, size])?;
        }
        _ => return Err(Errno::EINVAL),
    }
    Ok(())
}
