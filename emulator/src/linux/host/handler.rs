//! The host's signal handler.
//!
//! It runs on a carrier's alternate stack, perhaps with the guest's `fs`, so nothing that it calls
//! may use thread-local storage, the C library or the allocator.

#![allow(unsafe_code)]

use std::arch::naked_asm;

use syscalls::Sysno;

use super::call::{self, HostCall, pointer, pointer_mut};
use super::carrier::Carrier;
use super::copy;
use crate::linux::signal::{SA_RESTORER, SignalInfo, SignalSet};

/// What the host kernel is to do with a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::linux) enum Disposition {
    Default,
    Ignore,
    /// Record it on the carrier that receives it.
    Catch,
}

/// The `rt_sigaction` call for a disposition. `action` holds the new one for the call's duration,
/// and then the old one.
pub(in crate::linux) fn set_disposition_call(
    signal: i32,
    disposition: Disposition,
    flags: u64,
    action: &mut [u64; 4],
) -> HostCall {
    let handler = match disposition {
        Disposition::Default => libc::SIG_DFL,
        Disposition::Ignore => libc::SIG_IGN,
        Disposition::Catch => enter as *const () as usize,
    };
    let flags = flags | (libc::SA_SIGINFO | libc::SA_ONSTACK) as u64 | SA_RESTORER;
    *action = [handler as u64, flags, restore as *const () as u64, SignalSet::ALL.0];
    let action = pointer_mut(action);
    HostCall::new(Sysno::rt_sigaction, [signal as u64, action, action, 8])
}

#[unsafe(naked)]
extern "C" fn restore() -> ! {
    naked_asm!("mov eax, {}", "syscall", const libc::SYS_rt_sigreturn)
}

/// The kernel leaves the interrupted code's alignment-check flag set, which compiled code cannot
/// run with.
#[unsafe(naked)]
extern "C" fn enter() {
    naked_asm!("pushfq", "btr qword ptr [rsp], 18", "popfq", "jmp {}", sym handle)
}

extern "C" fn handle(signal: i32, info: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    const RIP: usize = libc::REG_RIP as usize;
    let program_counter = context.uc_mcontext.gregs[RIP] as u64;
    // A guest may send itself a signal that looks like a fault; that arrives as its call returns.
    let is_fault = SignalSet::FAULTS.contains(signal)
        && info.si_code > 0
        && program_counter != call::window().end;
    if is_fault {
        if let Some(recovery) = copy::recovery_point(program_counter) {
            context.uc_mcontext.gregs[RIP] = recovery as i64;
        } else if !crate::native::intercept_fault(info, context) {
            crash(signal);
        }
        return;
    }

    if call::window().contains(&program_counter) {
        context.uc_mcontext.gregs[RIP] = call::window_abort() as i64;
    }
    // SAFETY: a `siginfo_t` is 128 bytes of integers, the kernel's signal mask is the first word of
    // a `sigset_t`, and a carrier's alternate stack is the only kind that emul installs.
    unsafe {
        let info = SignalInfo(std::ptr::from_ref(info).cast::<[u64; 16]>().read());
        Carrier::with_alternate_stack(context.uc_stack.ss_sp).record_signal(&info);
        // Further signals stay with the kernel until this one has been delivered to the guest.
        (&raw mut context.uc_sigmask).cast::<u64>().write(SignalSet::ASYNCHRONOUS.0);
    }
}

/// Lets a fault in emul's own code happen again, fatally.
fn crash(signal: i32) {
    let message = "emul: internal error: a fault in emul's own code\n";
    let _ = HostCall::new(Sysno::write, [2, pointer(message), message.len() as u64]).run();
    let _ = set_disposition_call(signal, Disposition::Default, 0, &mut [0; 4]).run();
}
