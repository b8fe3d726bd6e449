//! Errands: functions that a carrier runs by itself, while the baton may be running elsewhere.
//!
//! An errand is posted as a call is, and the carrier is busy until it ends. It has a stack and
//! thread-local storage of its own, so unlike the rest of a carrier's code it may use the allocator.

use core::arch::naked_asm;
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::{ARCH_SET_FS, FUTEX_WAIT};
use syscalls::Sysno;

use super::{Carrier, status, store_all};
use crate::call::{HostCall, pointer};
use crate::{baton, thread_pointer};

/// What a thread of the C library runs on.
#[derive(Clone, Copy, Debug)]
pub struct Workspace {
    /// The top, aligned to 16 bytes.
    pub stack: u64,
    pub thread_pointer: u64,
}

impl Carrier {
    /// Has an idle carrier call `function(argument)`, and then ask for attention. If it is running
    /// the baton, that starts when the baton leaves.
    ///
    /// # Safety
    ///
    /// That call must be sound on another thread, and nothing else may use the workspace, until
    /// [`Self::await_errand`] has returned.
    pub unsafe fn post_errand(
        self,
        function: unsafe extern "C" fn(u64),
        argument: u64,
        Workspace { stack, thread_pointer }: Workspace,
    ) {
        assert!(!self.is_vfork_child() && self.0.status.load(SeqCst) == status::IDLE);
        store_all(&self.0.call, &[argument, function as usize as u64, stack, thread_pointer]);
        self.0.is_recalled.store(false, SeqCst);
        self.0.has_errand.store(true, SeqCst);
        self.start_posted();
    }

    /// Asks its errand to end soon.
    pub fn recall(self) {
        self.0.is_recalled.store(true, SeqCst);
    }

    /// Whether its errand should end: it has been recalled, or has a signal or the baton to take.
    pub fn is_wanted(self) -> bool {
        self.0.is_recalled.load(SeqCst)
            || self.0.caught.load(SeqCst) != 0
            || self.0.baton_offered.load(SeqCst)
    }

    /// Recalls its errand and waits for that. One that is waiting for the baton to leave never runs.
    pub fn await_errand(self) {
        if self == baton::current_carrier() && self.0.has_errand.swap(false, SeqCst) {
            self.0.status.store(status::FINISHED, SeqCst);
            baton::request_attention(self);
        }
        self.recall();
        self.await_result();
        self.take_result();
    }

    /// # Safety
    ///
    /// The caller must be this carrier's kernel thread, and have taken its errand.
    pub(super) unsafe fn run_errand(self) {
        let [argument, function, stack, own, ..] = self.0.call.each_ref().map(|it| it.load(SeqCst));
        let shared = thread_pointer();
        // SAFETY: the promise of whoever posted it. Nothing in this crate uses `fs`.
        unsafe {
            let _ = HostCall::unchecked(Sysno::arch_prctl, [ARCH_SET_FS.into(), own]).run();
            call_on(argument, function, stack);
            let _ = HostCall::unchecked(Sysno::arch_prctl, [ARCH_SET_FS.into(), shared]).run();
        }
    }

    pub(super) fn await_result(self) {
        while self.0.status.load(SeqCst) == status::CALLING {
            let arguments = [pointer(&self.0.status), FUTEX_WAIT.into(), status::CALLING.into()];
            let _ = HostCall::new(Sysno::futex, arguments).run();
        }
    }
}

#[unsafe(naked)]
unsafe extern "C" fn call_on(argument: u64, function: u64, stack: u64) {
    naked_asm!("push rbp", "mov rbp, rsp", "mov rsp, rdx", "call rsi", "leave", "ret")
}
