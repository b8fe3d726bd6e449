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

pub(super) use action::{Action, Actions, SA_RESTORER, raise_with_default_action};
pub(super) use delivery::ThreadSignals;
use syscalls::Sysno;

use super::host::{Carrier, HostCall, SysResult, pointer, pointer_mut};
use crate::GuestAddr;
use crate::processor::Fault;

pub(super) const HIGHEST_SIGNAL: i32 = 64;

/// The kernel's `sigset_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct SignalSet(pub u64);

impl SignalSet {
    pub(super) const ALL: Self = Self(u64::MAX);
    pub(super) const FAULTS: Self =
        Self::of(&[libc::SIGILL, libc::SIGTRAP, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV]);
    pub(super) const ASYNCHRONOUS: Self = Self(!Self::FAULTS.0);
    pub(super) const UNBLOCKABLE: Self = Self::of(&[libc::SIGKILL, libc::SIGSTOP]);

    pub(super) const fn of(signals: &[i32]) -> Self {
        match signals {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << (*first - 1) | Self::of(rest).0),
        }
    }

    pub(super) fn contains(self, signal: i32) -> bool {
        (1..=HIGHEST_SIGNAL).contains(&signal) && self.0 >> (signal - 1) & 1 != 0
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(super) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(super) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub(super) fn iter(self) -> impl Iterator<Item = i32> {
        (1..=HIGHEST_SIGNAL).filter(move |&signal| self.contains(signal))
    }
}

/// The kernel's `siginfo_t`.
#[derive(Clone, Copy, Debug)]
pub(super) struct SignalInfo(pub [u64; 16]);

impl SignalInfo {
    /// `fields` are the first words of the part that depends on the signal.
    pub(super) fn new(signal: i32, code: i32, fields: &[u64]) -> Self {
        let mut words = [0; 16];
        words[..2].copy_from_slice(&[signal as u64, u64::from(code as u32)]);
        words[2..][..fields.len()].copy_from_slice(fields);
        Self(words)
    }

    pub(super) fn signal(&self) -> i32 {
        self.0[0] as i32
    }
}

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

/// Blocks every signal on the calling kernel thread, and returns the mask that it had.
pub(super) fn block_all() -> SignalSet {
    let mut call = mask_call(&SignalSet::ALL);
    let mut before = SignalSet::default();
    call.arguments[2] = pointer_mut(&mut before.0);
    let _ = call.run();
    before
}
