//! The host's signal handler. It runs on a carrier's alternate stack, perhaps with the guest's `fs`.

use core::arch::naked_asm;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::{SA_ONSTACK, SA_SIGINFO};
use syscalls::Sysno;

use crate::call::{self, HostCall, SysResult, pointer, pointer_mut};
use crate::carrier::Carrier;
use crate::copy;
use crate::signal::{SA_RESTORER, SignalInfo, SignalSet};

const SIG_DFL: u64 = 0;
const SIG_IGN: u64 = 1;
/// The program counter's index in [`Context::registers`].
const RIP: usize = 16;

/// Is offered each fault, with the interrupted registers in the order of `gregs`, and says whether
/// it has dealt with it. Only the handler may call it, and it has the handler's restrictions.
pub type FaultHook = unsafe fn(&SignalInfo, &mut [i64; 23]) -> bool;

static FAULT_HOOK: AtomicPtr<()> = AtomicPtr::new(core::ptr::null_mut());

/// What the host kernel is to do with a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    Default,
    Ignore,
    /// Record it on the carrier that receives it.
    Catch,
}

/// The kernel's `struct sigaction`.
#[derive(Default)]
#[repr(C)]
struct Action {
    handler: u64,
    flags: u64,
    restorer: u64,
    mask: u64,
}

/// The kernel's `ucontext`. The C library's is longer, and would overlap the `siginfo` after it.
#[repr(C)]
struct Context {
    flags: u64,
    link: u64,
    alternate_stack: u64,
    stack_flags_and_size: [u64; 2],
    registers: [i64; 23],
    floating_point_state: u64,
    reserved: [u64; 8],
    mask: u64,
}

const _: () = assert!(size_of::<Context>() == 304);

pub fn set_fault_hook(hook: FaultHook) {
    FAULT_HOOK.store(hook as *mut (), SeqCst);
}

/// Sets a disposition in `carrier`'s process, or else in the caller's.
pub fn set_disposition(
    signal: i32,
    disposition: Disposition,
    flags: u64,
    carrier: Option<Carrier>,
) -> SysResult {
    let action = Action {
        handler: match disposition {
            Disposition::Default => SIG_DFL,
            Disposition::Ignore => SIG_IGN,
            Disposition::Catch => enter as *const () as u64,
        },
        flags: flags | u64::from(SA_SIGINFO | SA_ONSTACK) | SA_RESTORER,
        restorer: restore as *const () as u64,
        mask: SignalSet::ALL.0,
    };
    let call = HostCall::new(Sysno::rt_sigaction, [signal as u64, pointer(&action), 0, 8]);
    carrier.map_or_else(|| call.run(), |carrier| carrier.call(&call))
}

/// Whether the caller's process ignores a signal.
pub fn is_ignored(signal: i32) -> bool {
    let mut action = Action::default();
    let arguments = [signal as u64, 0, pointer_mut(&mut action), 8];
    // SAFETY: the kernel writes only `action`, which outlives the call.
    let result = unsafe { HostCall::unchecked(Sysno::rt_sigaction, arguments) }.run();
    result.is_ok() && action.handler == SIG_IGN
}

#[unsafe(naked)]
unsafe extern "C" fn restore() -> ! {
    naked_asm!("mov eax, {}", "syscall", const Sysno::rt_sigreturn.id())
}

/// The kernel leaves the interrupted code's alignment-check flag set, which compiled code cannot
/// run with.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    naked_asm!("pushfq", "btr qword ptr [rsp], 18", "popfq", "jmp {}", sym handle)
}

/// # Safety
///
/// Only the kernel may call it, on a carrier.
unsafe extern "C" fn handle(signal: i32, info: &SignalInfo, context: &mut Context) {
    let program_counter = context.registers[RIP] as u64;
    // A guest may send itself a signal that looks like a fault; that arrives as its call returns.
    let is_fault = SignalSet::FAULTS.contains(signal)
        && info.code() > 0
        && program_counter != call::window().end;
    if is_fault {
        // SAFETY: the cell is null or has a hook, and this is the handler.
        let offer = |registers| unsafe {
            core::mem::transmute::<*mut (), Option<FaultHook>>(FAULT_HOOK.load(SeqCst))
                .is_some_and(|hook| hook(info, registers))
        };
        if let Some(recovery) = copy::recovery_point(program_counter) {
            context.registers[RIP] = recovery as i64;
        } else if !offer(&mut context.registers) {
            crash(signal);
        }
        return;
    }

    // SAFETY: every carrier has installed its alternate stack before it unblocks a signal.
    let carrier = unsafe { Carrier::with_alternate_stack(context.alternate_stack) };
    if call::window().contains(&program_counter) && (!info.is_nudge() || carrier.heeds_nudges()) {
        context.registers[RIP] = call::window_abort() as i64;
    }
    if info.is_nudge() {
        return carrier.record_nudge();
    }
    carrier.record_signal(info);
    // Further signals stay with the kernel until this one has been delivered to the guest.
    context.mask = SignalSet::ASYNCHRONOUS.0;
}

/// Lets a fault in emul's own code happen again, fatally.
fn crash(signal: i32) {
    let message = "emul: internal error: a fault in emul's own code\n";
    let _ = HostCall::new(Sysno::write, [2, pointer(message), message.len() as u64]).run();
    let _ = set_disposition(signal, Disposition::Default, 0, None);
}
