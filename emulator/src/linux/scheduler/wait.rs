//! Whether a thread can run, and if not, what it waits for.

use crate::linux::clock::Instant;
use crate::{Ending, GuestAddr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::linux) enum State {
    /// Running, or waiting for its turn.
    Runnable,
    /// Its carrier is running its code.
    Away,
    /// Its carrier is making a call for it.
    InKernel,
    /// It is a vfork child whose process is being created.
    Starting {
        /// Where its id is to be stored, unless null.
        set_tid: GuestAddr,
        clears_handlers: bool,
    },
    /// In a call that emul emulates.
    Waiting(Wait),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::linux) struct Wait {
    pub cause: Cause,
    pub deadline: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::linux) enum Cause {
    /// `remaining` is where an interrupted sleep says how much was left, unless null.
    Sleep { remaining: GuestAddr },
    /// `address` is null in a wait on several futexes.
    Futex { address: GuestAddr, restart: Restart },
    /// For descriptors, signals or children, in a deterministic run.
    Poll,
    /// For the vfork children to leave, before the process ends in this way, or else calls `exec`.
    VforkChildren { ending: Option<Ending> },
}

/// Whether a wait goes on after a signal handler has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::linux) enum Restart {
    Always,
    /// If the handler has `SA_RESTART`.
    IfAsked,
    Never,
}

impl Cause {
    pub(in crate::linux) fn restart(self) -> Restart {
        match self {
            Self::Futex { restart, .. } => restart,
            Self::Sleep { .. } | Self::Poll => Restart::Never,
            Self::VforkChildren { .. } => Restart::Always,
        }
    }
}
