//! Passes emul's one logical thread between kernel threads.
//!
//! All of emul's Rust code runs on one stack, the baton, which at most one carrier runs at a time.
//! It therefore needs no locks, and since all carriers share one block of thread-local storage, it
//! cannot tell that it has moved.
//!
//! With nothing to do, the baton is parked. A carrier with news first joins the attention list and
//! then tries to take the baton; one that parks it first frees it and then looks at the list. All
//! four steps are sequentially consistent, so one of the two sees the other, and no news is lost.

use core::arch::naked_asm;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};

use linux_raw_sys::general::PROT_NONE;
use syscalls::Sysno;

use crate::call::{HostCall, SysResult, map_stack, pointer, pointer_mut};
use crate::carrier::{Carrier, CarrierCell};

/// emul's own stack. The kernel's would be subject to the guest's `RLIMIT_STACK`.
const STACK_SIZE: u64 = 16 << 20;
const GUARD_SIZE: u64 = 4096;

/// The lowest address of that stack.
static STACK: AtomicU64 = AtomicU64::new(0);
/// The baton's stack pointer while nobody runs it.
static SUSPENDED_AT: AtomicU64 = AtomicU64::new(0);
static PARKED: AtomicBool = AtomicBool::new(false);
static HOLDER: CarrierCell = CarrierCell::empty();
/// Who gets the baton when its holder lets go.
static SUCCESSOR: CarrierCell = CarrierCell::empty();
/// The head of a list of carriers with news.
static ATTENTION: CarrierCell = CarrierCell::empty();

/// Saves the callee-saved registers and the stack pointer, and resumes what was saved at `to`.
#[unsafe(naked)]
unsafe extern "C" fn switch(save: &AtomicU64, to: u64) {
    naked_asm!(
        "push rbp; push rbx; push r12; push r13; push r14; push r15",
        "mov [rdi], rsp",
        "mov rsp, rsi",
        "pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp",
        "ret",
    )
}

/// The bottom of the baton's stack: calls the function in rbp with the argument in rbx.
#[unsafe(naked)]
unsafe extern "C" fn first_frame() {
    naked_asm!("mov rdi, rbx", "mov rax, rbp", "xor ebp, ebp", "call rax", "ud2")
}

/// Turns the calling thread into `carrier`, and runs `body`, which must not return, as the baton.
/// Only returns if there is no memory for that.
pub fn start(carrier: Carrier, mut body: &mut dyn FnMut()) -> SysResult<()> {
    extern "C" fn enter(body: &mut &mut dyn FnMut()) {
        body();
    }
    let base = map_stack(STACK_SIZE)?;
    assert_eq!(STACK.swap(base, SeqCst), 0, "there is only one baton");
    // SAFETY: the guard page is part of the new mapping.
    unsafe { HostCall::unchecked(Sysno::mprotect, [base, GUARD_SIZE, PROT_NONE.into()]) }.run()?;

    let (function, bottom) = (enter as *const () as u64, first_frame as *const () as u64);
    let saved = [0, 0, 0, 0, pointer_mut(&mut body), function, bottom];
    let stack_pointer = base + STACK_SIZE - size_of_val(&saved) as u64;
    // SAFETY: the words are at the top of the new mapping.
    unsafe { (stack_pointer as *mut [u64; 7]).write(saved) };
    SUSPENDED_AT.store(stack_pointer, SeqCst);
    // SAFETY: from here on this thread is the carrier's, and nobody else can have the new baton.
    unsafe {
        carrier.install_alternate_stack();
        hold(carrier);
        carrier.serve()
    }
}

/// The carrier that is running the caller.
pub fn current_carrier() -> Carrier {
    HOLDER.get().expect("the baton has a holder while it runs")
}

/// Runs the baton on `carrier` until it leaves.
///
/// # Safety
///
/// The caller must be on that carrier's own stack, and have the sole right to the baton: it was
/// offered it, or won it in [`claim_if_needed`].
pub(crate) unsafe fn hold(carrier: Carrier) {
    HOLDER.set(Some(carrier));
    // SAFETY: the baton is suspended there, by the caller's promise.
    unsafe { switch(carrier.suspended_at(), SUSPENDED_AT.load(SeqCst)) };
    match SUCCESSOR.take() {
        Some(successor) => successor.offer_baton(),
        None => PARKED.store(true, SeqCst),
    }
}

/// Continues on `successor`, once that has finished any call; with `None`, on the first carrier
/// that has news. Panics unless the caller is running on the baton.
pub(crate) fn leave(successor: Option<Carrier>) {
    assert!(pointer(&successor).wrapping_sub(STACK.load(SeqCst)) < STACK_SIZE, "not the baton");
    SUCCESSOR.set(successor);
    // SAFETY: this is the baton, so its holder's own stack has been suspended there since `hold`.
    unsafe { switch(&SUSPENDED_AT, current_carrier().suspended_at().load(SeqCst)) };
}

/// Sleeps until some carrier needs attention.
pub fn park() {
    leave(None);
}

/// Whether the caller has won the right to run the parked baton.
pub(crate) fn claim_if_needed() -> bool {
    needs_attention() && PARKED.load(SeqCst) && PARKED.swap(false, SeqCst)
}

pub fn needs_attention() -> bool {
    ATTENTION.get().is_some()
}

/// May be called from a signal handler.
pub(crate) fn request_attention(carrier: Carrier) {
    let (listed, next) = carrier.attention_link();
    if !listed.swap(true, SeqCst) {
        ATTENTION.push(carrier, next);
    }
}

/// Empties the list of carriers that have had news, and shows them to `visit`, newest first.
pub fn take_attention(mut visit: impl FnMut(Carrier)) {
    let mut head = ATTENTION.take();
    while let Some(carrier) = head {
        let (listed, next) = carrier.attention_link();
        head = next.get();
        listed.store(false, SeqCst);
        visit(carrier);
    }
}
