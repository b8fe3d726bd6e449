//! System calls. [`table`] describes each one; the handlers are filed by family.

mod clocks;
mod clone;
mod cores;
mod descriptors;
mod exec;
mod exit;
mod foreign;
mod futex;
mod memory;
mod paths;
mod polls;
mod process;
mod sandbox;
mod signals;
mod sockets;
mod spec;
mod table;
mod time;
mod timers;
mod tracing;

use super::arch::x86_64;
use super::call::Call;
use super::kernel::{Kernel, Outcome, Progress};
use crate::Note;

/// Handles a system call instruction. A signal that came before it is delivered first.
pub(super) fn handle(kernel: &mut Kernel, call: Call) {
    match kernel.carrier().caught_signal() {
        Some(_) => kernel.put_off(call),
        None => make(kernel, call),
    }
}

/// The same for `int $0x80`.
pub(super) fn handle_legacy(kernel: &mut Kernel) {
    match x86_64::pending_legacy_call(kernel.threads.current_mut().registers.x86()) {
        Some(call) => handle(kernel, call),
        None => {
            kernel.note(Note::Refusal(
                "a 32-bit system call (int $0x80) was refused with ENOSYS".into(),
            ));
            let refusal = -i64::from(libc::ENOSYS) as u64;
            kernel.threads.current_mut().registers.set_call_result(refusal);
        }
    }
}

pub(super) fn make(kernel: &mut Kernel, call: Call) {
    let id = kernel.threads.current_id();
    let spec = table::describe(&call);
    kernel.begin_call(call, spec.signature);
    if kernel.is_deterministic() {
        kernel.announce_call(spec.is_self_contained);
    }
    let outcome = sandbox::intercept(kernel, &call).unwrap_or_else(|| match kernel.cpu.foreign() {
        Some(architecture) => foreign::translate(kernel, architecture, &call, &spec),
        None => spec.make(kernel, &call),
    });
    if kernel.threads.get(id).is_some() {
        conclude(kernel, outcome);
    }
    if kernel.is_deterministic() && !spec.is_self_contained {
        kernel.settle_call();
    }
}

fn conclude(kernel: &mut Kernel, outcome: Outcome) {
    let id = kernel.threads.current_id();
    kernel.scheduler.charge_call();
    kernel.report_code_changes();
    match outcome {
        Ok(Progress::Done(value)) => kernel.finish_call(id, Ok(value)),
        Ok(Progress::Blocked | Progress::NoReturn) => {}
        Err(error) => kernel.finish_call(id, Err(error)),
    }
    if kernel.carrier().is_gone() {
        kernel.release_futexes(id);
        kernel.remove_thread(id);
    }
}
