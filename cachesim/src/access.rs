//! One reference to memory, as the caches see it.

use crate::Event;

/// Which counters an access and its misses are booked to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccessKind {
    Fetch,
    Read,
    Write,
}

impl AccessKind {
    #[inline]
    pub fn reference(self) -> Event {
        [Event::Ir, Event::Dr, Event::Dw][self as usize]
    }
}

/// An access is one reference, and at most one miss per level, however many lines it spans.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub address: u64,
    /// In bytes, at least 1.
    pub size: u32,
    pub kind: AccessKind,
}
