//! The kernel's types for signals.

use linux_raw_sys::general::{
    SI_QUEUE, SI_TIMER, SIG_SETMASK, SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP, SIGTRAP,
};
use syscalls::Sysno;

use crate::call::{HostCall, pointer_mut};

pub const SA_RESTORER: u64 = linux_raw_sys::general::SA_RESTORER as u64;
pub const HIGHEST_SIGNAL: i32 = 64;
/// A `SIGBUS` with this value is a *nudge*: it is for emul, and the guest never gets it. It brings
/// a carrier out of a blocking call. No signal number is reserved, and this one is never blocked.
pub const NUDGE: u64 = u64::from_le_bytes(*b"emul:hey");

/// The kernel's `sigset_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SignalSet(pub u64);

impl SignalSet {
    pub const ALL: Self = Self(u64::MAX);
    pub const FAULTS: Self =
        Self::of(&[SIGILL as i32, SIGTRAP as i32, SIGBUS as i32, SIGFPE as i32, SIGSEGV as i32]);
    pub const ASYNCHRONOUS: Self = Self(!Self::FAULTS.0);
    pub const UNBLOCKABLE: Self = Self::of(&[SIGKILL as i32, SIGSTOP as i32]);

    pub const fn of(signals: &[i32]) -> Self {
        match signals {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << (*first - 1) | Self::of(rest).0),
        }
    }

    pub fn contains(self, signal: i32) -> bool {
        (1..=HIGHEST_SIGNAL).contains(&signal) && self.0 >> (signal - 1) & 1 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = i32> {
        (1..=HIGHEST_SIGNAL).filter(move |&signal| self.contains(signal))
    }
}

/// The kernel's `siginfo_t`.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct SignalInfo(pub [u64; 16]);

impl SignalInfo {
    /// `fields` are the first words of the part that depends on the signal.
    pub fn new(signal: i32, code: i32, fields: &[u64]) -> Self {
        let mut words = [0; 16];
        words[..2].copy_from_slice(&[signal as u64, u64::from(code as u32)]);
        words[2..][..fields.len()].copy_from_slice(fields);
        Self(words)
    }

    pub fn nudge() -> Self {
        Self::new(SIGBUS as i32, SI_QUEUE, &[0, NUDGE])
    }

    pub fn is_nudge(&self) -> bool {
        self.signal() == SIGBUS as i32
            && matches!(self.code(), SI_QUEUE | SI_TIMER)
            && self.0[3] == NUDGE
    }

    pub fn signal(&self) -> i32 {
        self.0[0] as i32
    }

    pub fn code(&self) -> i32 {
        self.0[1] as i32
    }

    /// Where a fault was.
    pub fn address(&self) -> u64 {
        self.0[2]
    }
}

/// Sets the calling kernel thread's mask, and returns the one that it had.
pub fn swap_mask(mut mask: SignalSet) -> SignalSet {
    let both = pointer_mut(&mut mask.0);
    // SAFETY: the kernel writes the 8 bytes of `mask`, which outlives the call.
    let call =
        unsafe { HostCall::unchecked(Sysno::rt_sigprocmask, [SIG_SETMASK.into(), both, both, 8]) };
    let _ = call.run();
    mask
}
