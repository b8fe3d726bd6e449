//! Guest addresses. The guest shares emul's address space, so a mix-up with a host address often
//! appears to work; the type makes the compiler catch it.

use std::fmt;
use std::ops::{Add, Sub};

pub(crate) const PAGE_SIZE: u64 = 4096;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(transparent)]
pub struct GuestAddr(pub u64);

impl GuestAddr {
    pub(crate) fn page_start(self) -> Self {
        Self(self.0 & !(PAGE_SIZE - 1))
    }
}

/// Wraps, as the processor's address arithmetic does.
impl Add<u64> for GuestAddr {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl Sub<u64> for GuestAddr {
    type Output = Self;

    fn sub(self, bytes: u64) -> Self {
        Self(self.0.wrapping_sub(bytes))
    }
}

impl Sub for GuestAddr {
    type Output = u64;

    fn sub(self, earlier: Self) -> u64 {
        self.0.wrapping_sub(earlier.0)
    }
}

impl fmt::Debug for GuestAddr {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#x}", self.0)
    }
}
