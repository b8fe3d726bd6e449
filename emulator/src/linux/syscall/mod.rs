//! System calls. [`table`] decides about each one; the handlers are filed by family.

mod clone;
mod cores;
mod descriptors;
mod exec;
pub(super) mod foreign;
mod futex;
mod memory;
mod paths;
mod process;
mod sandbox;
mod signals;
mod stored_ids;
pub(super) mod table;
mod time;
mod tracing;

use self::table::Route;
pub(super) use self::time::thread_of_clock;
use super::arch::{Call, x86_64};
use super::kernel::{Kernel, Outcome, Progress};
use crate::ProcessEvent;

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
            kernel.note("a 32-bit system call (int $0x80) was refused with ENOSYS");
            let refusal = -i64::from(libc::ENOSYS) as u64;
            kernel.threads.current_mut().registers.set_call_result(refusal);
        }
    }
}

pub(super) fn make(kernel: &mut Kernel, call: Call) {
    let id = kernel.threads.current_id();
    kernel.begin_call(call);
    let outcome = sandbox::intercept(kernel, &call).unwrap_or_else(|| match kernel.cpu.foreign() {
        Some(architecture) => foreign::translate(kernel, architecture, &call),
        None => route(kernel, &call),
    });
    if kernel.threads.get(id).is_some() {
        conclude(kernel, outcome);
    }
    if kernel.is_deterministic() && !table::is_self_contained(&call) {
        kernel.settle();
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

/// Makes a call that is in the host's terms.
fn route(kernel: &mut Kernel, call: &Call) -> Outcome {
    let Some(name) = call.name else { return kernel.forward(call) };
    let first_argument = call.arguments[0];
    kernel.notify(ProcessEvent::SyscallStarting { name: name.name(), first_argument });
    descriptors::refuse_hidden(call, table::descriptor_arguments(name))?;
    if kernel.is_deterministic() {
        kernel.lend_host_ids(call);
    }
    let simulated = kernel.is_deterministic().then(|| table::simulated_route(name)).flatten();
    match simulated.unwrap_or_else(|| table::route(name)) {
        Route::Anywhere => kernel.call_nearby(call).map(Progress::Done),
        Route::Own => kernel.call_own(call).map(Progress::Done),
        Route::Blocking => kernel.forward(call),
        Route::Handled(handler) => handler(kernel, call).map(Progress::Done),
        Route::MayBlock(handler) => handler(kernel, call),
        Route::Refused(error) => Err(error),
    }
}
