//! What a carrier's kernel thread does by itself, while the baton may be running elsewhere.

use std::arch::naked_asm;
use std::ffi::c_void;
use std::sync::atomic::Ordering::SeqCst;

use syscalls::{Errno, Sysno};

use super::{
    ALTERNATE_STACK_SIZE, Carrier, MEMORY_SIZE, RECORD_SIZE, Record, SIGNAL_SLOTS, status,
    store_all,
};
use crate::linux::clock::{NANOSECONDS, to_timespec};
use crate::linux::host::call::{decode, encode};
use crate::linux::host::{HostCall, SysResult, baton, monotonic_time, pointer, pointer_mut};
use crate::linux::signal::{SignalInfo, SignalSet};

impl Carrier {
    /// # Safety
    ///
    /// `base` must be that of a stack from [`Self::install_alternate_stack`].
    pub(in crate::linux::host) unsafe fn with_alternate_stack(base: *mut c_void) -> Self {
        // SAFETY: the record comes just before that stack.
        Self(unsafe { &*((base as u64 - RECORD_SIZE) as *const Record) })
    }

    pub(in crate::linux::host) fn install_alternate_stack(self) {
        let stack = [pointer(self.0) + RECORD_SIZE, 0, ALTERNATE_STACK_SIZE];
        let _ = HostCall::new(Sysno::sigaltstack, [pointer(&stack)]).run();
    }

    /// Called by the signal handler.
    pub(in crate::linux::host) fn record_signal(self, info: &SignalInfo) {
        let faults = SignalSet::FAULTS.iter().position(|signal| signal == info.signal());
        let slot = faults.unwrap_or(SIGNAL_SLOTS - 1);
        store_all(&self.0.signals[slot], &info.0);
        self.0.caught.fetch_or(1 << slot, SeqCst);
        self.0.wakeups.fetch_add(1, SeqCst);
        self.report();
    }

    pub(in crate::linux::host) fn serve(self) -> ! {
        let record = self.0;
        let parent = HostCall::new(Sysno::getppid, []).run();
        loop {
            let wakeups = record.wakeups.load(SeqCst);
            if record.baton_offered.swap(false, SeqCst)
                || (!self.is_vfork_child() && baton::claim_if_needed())
            {
                baton::hold(self);
            } else if record.status.load(SeqCst) == status::CALLING {
                self.make_posted_call();
            } else if record.dismissed.load(SeqCst) {
                let _ = HostCall::new(Sysno::exit, [0]).run();
            } else if !self.is_vfork_child() {
                self.sleep_until_woken_or_alarm(wakeups);
            } else if self.sleep(wakeups, monotonic_time() + NANOSECONDS) == Err(Errno::ETIMEDOUT)
                && HostCall::new(Sysno::getppid, []).run() != parent
            {
                // The process that ran our guest code has been killed.
                record.dismissed.store(true, SeqCst);
            }
        }
    }

    fn make_posted_call(self) {
        let [number, arguments @ ..] = self.0.call.each_ref().map(|word| word.load(SeqCst));
        let call = HostCall { number, arguments };
        let result = match self.0.offspring.take() {
            Some(offspring) => offspring.be_cloned(&call),
            None if self.0.interruptible.load(SeqCst) => call.run_unless(&self.0.caught),
            None => call.run(),
        };
        self.0.result.store(encode(result), SeqCst);
        self.0.status.store(status::FINISHED, SeqCst);
        if self.is_vfork_child() {
            let wake = [pointer(&self.0.status), libc::FUTEX_WAKE as u64, 1];
            let _ = HostCall::new(Sysno::futex, wake).run();
        }
        self.report();
    }

    fn report(self) {
        baton::request_attention(self);
        if let Some(relay) = self.0.relay.get() {
            relay.wake();
        }
    }

    fn sleep_until_woken_or_alarm(self, wakeups: u32) {
        let alarm = self.0.alarm.load(SeqCst);
        if self.sleep(wakeups, alarm) == Err(Errno::ETIMEDOUT) {
            let _ = self.0.alarm.compare_exchange(alarm, 0, SeqCst, SeqCst);
            self.report();
        }
    }

    fn sleep(self, wakeups: u32, deadline: u64) -> SysResult {
        let time = to_timespec(deadline);
        let timeout = if deadline == 0 { 0 } else { pointer(&time) };
        let wait = (libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG) as u64;
        let arguments = [pointer(&self.0.wakeups), wait, wakeups.into(), timeout, 0, u64::MAX];
        HostCall::new(Sysno::futex, arguments).run()
    }

    /// Makes the `clone` call, on the parent's kernel thread.
    pub(super) fn be_cloned(self, call: &HostCall) -> SysResult {
        // The child has no stack for a handler yet.
        let mask = swap_mask(SignalSet::ALL.0);
        // SAFETY: the call is a `clone` that shares memory, and the stack is this carrier's own.
        let result = decode(unsafe { clone_onto(call, pointer(self.0) + MEMORY_SIZE, self.0) });
        swap_mask(mask);
        if result.is_err() {
            self.0.status.store(status::GONE, SeqCst);
        }
        result
    }
}

extern "C" fn carrier_main(record: &'static Record) -> ! {
    let carrier = Carrier(record);
    carrier.install_alternate_stack();
    swap_mask(record.initial_mask.load(SeqCst));
    carrier.serve()
}

/// Makes a `clone` call whose child runs `carrier_main(record)` on `stack`.
#[unsafe(naked)]
unsafe extern "C" fn clone_onto(call: &HostCall, stack: u64, record: &'static Record) -> u64 {
    naked_asm!(
        "mov r8, rsi",
        "mov r9, rdx",
        "mov rax, [rdi]",
        "mov rsi, [rdi + 16]",
        "mov rdx, [rdi + 24]",
        "mov r10, [rdi + 32]",
        "mov rdi, [rdi + 8]",
        "syscall",
        "test rax, rax",
        "jz 2f",
        "ret",
        "2:",
        "mov rsp, r8",
        "mov rdi, r9",
        "xor ebp, ebp",
        "call {main}",
        main = sym carrier_main,
    )
}

fn swap_mask(mut mask: u64) -> u64 {
    let both = pointer_mut(&mut mask);
    let _ = HostCall::new(Sysno::rt_sigprocmask, [libc::SIG_SETMASK as u64, both, both, 8]).run();
    mask
}
