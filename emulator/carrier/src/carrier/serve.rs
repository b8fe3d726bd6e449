//! What a carrier's kernel thread does by itself, while the baton may be running elsewhere.

use core::arch::naked_asm;
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::{FUTEX_WAIT_BITSET_PRIVATE, FUTEX_WAIT_PRIVATE, FUTEX_WAKE};
use syscalls::{Errno, Sysno};

use super::{
    ALTERNATE_STACK_OFFSET, ALTERNATE_STACK_SIZE, Carrier, MEMORY_SIZE, Record, SIGNAL_SLOTS,
    status, store_all,
};
use crate::baton;
use crate::call::{HostCall, SysResult, decode, encode, pointer};
use crate::signal::{SignalInfo, SignalSet, swap_mask};

const NANOSECONDS: u64 = 1_000_000_000;
/// The baton is usually free, or the next errand posted, sooner than a sleeper could be woken.
const LOOKS_AFTER_ERRAND: u32 = 1000;

impl Carrier {
    /// # Safety
    ///
    /// `base` must be that of a stack from [`Self::install_alternate_stack`].
    pub(crate) unsafe fn with_alternate_stack(base: u64) -> Self {
        // SAFETY: the record is at a fixed distance from that stack.
        Self(unsafe { &*((base - ALTERNATE_STACK_OFFSET) as *const Record) })
    }

    /// # Safety
    ///
    /// The caller must be this carrier's kernel thread.
    pub(crate) unsafe fn install_alternate_stack(self) {
        self.0.has_thread.store(true, SeqCst);
        let stack = [pointer(self.0) + ALTERNATE_STACK_OFFSET, 0, ALTERNATE_STACK_SIZE];
        // SAFETY: that memory is set aside for this thread's signal frames.
        let _ = unsafe { HostCall::unchecked(Sysno::sigaltstack, [pointer(&stack)]) }.run();
    }

    /// Called by the signal handler.
    pub(crate) fn record_signal(self, info: &SignalInfo) {
        let faults = SignalSet::FAULTS.iter().position(|signal| signal == info.signal());
        let slot = faults.unwrap_or(SIGNAL_SLOTS - 1);
        store_all(&self.0.signals[slot], &info.0);
        self.0.caught.fetch_or(1 << slot, SeqCst);
        self.0.wakeups.fetch_add(1, SeqCst);
        self.report();
    }

    /// Called by the signal handler.
    pub(crate) fn record_nudge(self) {
        self.0.was_nudged.store(true, SeqCst);
        self.0.wakeups.fetch_add(1, SeqCst);
        self.report();
    }

    pub(crate) fn heeds_nudges(self) -> bool {
        self.0.heeds_nudges.load(SeqCst)
    }

    /// # Safety
    ///
    /// The caller must be this carrier's kernel thread, and not on the baton.
    pub(crate) unsafe fn serve(self) -> ! {
        let record = self.0;
        let parent = HostCall::new(Sysno::getppid, []).run();
        let mut looks = 0;
        loop {
            let wakeups = record.wakeups.load(SeqCst);
            if record.baton_offered.swap(false, SeqCst)
                || (!self.is_vfork_child() && baton::claim_if_needed())
            {
                // SAFETY: the baton has just been offered to this carrier, or won by it.
                unsafe { baton::hold(self) };
            } else if record.status.load(SeqCst) == status::CALLING {
                if record.has_errand.swap(false, SeqCst) {
                    // SAFETY: the caller's promise.
                    unsafe { self.run_errand() };
                    self.finish(Ok(0));
                    looks = LOOKS_AFTER_ERRAND;
                } else {
                    self.make_posted_call();
                }
            } else if looks > 0 {
                looks -= 1;
                core::hint::spin_loop();
            } else if record.dismissed.load(SeqCst) {
                let _ = HostCall::new(Sysno::exit, [0]).run();
            } else if !self.is_vfork_child() {
                self.sleep_until_woken_or_alarm(wakeups);
            } else if self.sleep(wakeups, FUTEX_WAIT_PRIVATE, NANOSECONDS) == Err(Errno::ETIMEDOUT)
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
            // SAFETY: an offspring is only set along with the call that `prepare` made for it.
            Some(offspring) => unsafe { offspring.be_cloned(&call) },
            None if self.0.interruptible.load(SeqCst) => call.run_unless(&self.0.caught),
            None => call.run(),
        };
        self.0.heeds_nudges.store(false, SeqCst);
        self.finish(result);
    }

    fn finish(self, result: SysResult) {
        self.0.result.store(encode(result), SeqCst);
        self.0.status.store(status::FINISHED, SeqCst);
        if self.is_vfork_child() || self.0.is_recalled.swap(false, SeqCst) {
            let wake = [pointer(&self.0.status), FUTEX_WAKE.into(), 1];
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
        if self.sleep(wakeups, FUTEX_WAIT_BITSET_PRIVATE, alarm) == Err(Errno::ETIMEDOUT) {
            let _ = self.0.alarm.compare_exchange(alarm, 0, SeqCst, SeqCst);
            self.report();
        }
    }

    /// `wait` says whether `nanoseconds` is a length or a deadline. With 0, there is neither.
    fn sleep(self, wakeups: u32, wait: u32, nanoseconds: u64) -> SysResult {
        let time = [nanoseconds / NANOSECONDS, nanoseconds % NANOSECONDS];
        let timeout = if nanoseconds == 0 { 0 } else { pointer(&time) };
        let arguments =
            [pointer(&self.0.wakeups), wait.into(), wakeups.into(), timeout, 0, u64::MAX];
        HostCall::new(Sysno::futex, arguments).run()
    }

    /// Makes the `clone` call, on the parent's kernel thread.
    ///
    /// # Safety
    ///
    /// `call` must be the one that [`Self::prepare`] made for this carrier.
    pub(super) unsafe fn be_cloned(self, call: &HostCall) -> SysResult {
        // The child has no stack for a handler yet.
        let mask = swap_mask(SignalSet::ALL);
        // SAFETY: the call is a `clone` that shares memory, and the stack is this carrier's own.
        let result = decode(unsafe { clone_onto(call, pointer(self.0) + MEMORY_SIZE, self.0) });
        swap_mask(mask);
        if result.is_err() {
            self.0.status.store(status::GONE, SeqCst);
        }
        result
    }
}

/// # Safety
///
/// Only the new kernel thread of `record`'s carrier may call it.
unsafe extern "C" fn carrier_main(record: &'static Record) -> ! {
    let carrier = Carrier(record);
    // SAFETY: the caller's promise.
    unsafe {
        carrier.install_alternate_stack();
        swap_mask(SignalSet(record.initial_mask.load(SeqCst)));
        carrier.serve()
    }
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
