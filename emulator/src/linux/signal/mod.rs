//! Signals.
//!
//! The host kernel does the routing and the queueing. Each carrier's mask mirrors its guest
//! thread's, and the host's dispositions mirror the guest's, so `sigwait`, `signalfd`, ignoring
//! and stopping need nothing from emul. A signal that the guest handles, or that would kill it, is
//! caught and recorded on the carrier, which then blocks all others. Between slices the kernel
//! builds the guest's frame and sets the mask again.
//!
//! The fault signals are the exception. Any carrier may run any thread's code, so they are always
//! caught and never blocked; one that is sent to a thread that blocks it is held back here.

mod action;
mod delivery;

pub(super) use action::{Action, Actions, raise_with_default_action};
pub(super) use delivery::ThreadSignals;
pub(super) use emul_carrier::{HIGHEST_SIGNAL, SA_RESTORER, SignalInfo, SignalSet};
use syscalls::Sysno;

use super::host::{Carrier, HostCall, SysResult, pointer};
use crate::GuestAddr;
use crate::execution::Fault;

/// The kernel's `stack_t`, as it was set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct AlternateStack {
    pub base: GuestAddr,
    pub flags: i32,
    pub size: u64,
}

impl AlternateStack {
    pub(super) const NONE: Self = Self { base: GuestAddr(0), flags: libc::SS_DISABLE, size: 0 };
    /// `SS_AUTODISARM`: the stack is switched off while a handler runs.
    pub(super) const DISARMS: i32 = i32::MIN;

    pub(super) fn from_words([base, flags, size]: [u64; 3]) -> Self {
        Self { base: GuestAddr(base), flags: flags as i32, size }
    }

    pub(super) fn to_words(self) -> [u64; 3] {
        [self.base.0, u64::from(self.flags as u32), self.size]
    }

    pub(super) fn is_in_use(&self, stack_pointer: GuestAddr) -> bool {
        self.flags & Self::DISARMS == 0
            && stack_pointer > self.base
            && stack_pointer - self.base <= self.size
    }
}

/// What a signal frame saves beside the registers.
#[derive(Clone, Copy)]
pub(super) struct SavedSignalState {
    pub mask: SignalSet,
    pub alternate_stack: AlternateStack,
}

/// All that goes into a signal frame, whatever the architecture.
pub(super) struct HandlerEntry {
    pub info: SignalInfo,
    pub handler: GuestAddr,
    pub restorer: Option<GuestAddr>,
    pub saved: SavedSignalState,
    pub last_fault: Fault,
    /// The frame goes below this.
    pub stack_top: GuestAddr,
    /// Set if that is on the alternate stack, which the frame must not overflow.
    pub stack_bottom: Option<GuestAddr>,
}

/// The call that sets a carrier's mask to exactly `*mask`.
pub(super) fn mask_call(mask: &SignalSet) -> HostCall {
    HostCall::new(Sysno::rt_sigprocmask, [libc::SIG_SETMASK as u64, pointer(&mask.0), 0, 8])
}

/// Mirrors a guest's mask on a carrier. Fails with `RESTART` if a signal has been caught.
pub(super) fn set_host_mask(carrier: Carrier, mask: SignalSet) -> SysResult<()> {
    carrier.call_unless_signalled(&mask_call(&mask.without(SignalSet::FAULTS))).map(drop)
}
