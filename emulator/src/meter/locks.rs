//! Recognises locks, and spinning on them, from what atomic exchanges find and leave.
//!
//! A word is taken to be a lock that is zero when free. This changes no count.

use emul_cachesim::{Cycles, Instructions};

use crate::{GuestAddr, LockChange};

/// Two failures to take one lock this few instructions apart are a spin.
const SPIN_ROUND: Instructions = Instructions(32);

/// What an atomic exchange found and left.
#[derive(Clone, Copy, Debug)]
pub(super) struct Exchange {
    pub was_zero: bool,
    pub is_zero: bool,
    /// It did not ask for a particular value other than zero.
    pub hoped_for_zero: bool,
}

/// Where and when an exchange was made.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Attempt {
    pub word: GuestAddr,
    pub instructions: Instructions,
    /// On the shared clock.
    pub time: Cycles,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LockEvent {
    Changed(LockChange),
    /// The lock was found taken.
    Refused {
        spinning_since: Option<Cycles>,
    },
}

#[derive(Default)]
pub(super) struct LockDetector {
    slice_start: Cycles,
    has_collided: bool,
    last_refusal: Attempt,
}

impl LockDetector {
    pub(super) fn begin_slice(&mut self, start: Cycles) {
        self.slice_start = start;
    }

    /// Says whether the slice found a lock taken.
    pub(super) fn end_slice(&mut self) -> bool {
        std::mem::take(&mut self.has_collided)
    }

    pub(super) fn exchanged(&mut self, attempt: Attempt, exchange: Exchange) -> Option<LockEvent> {
        match exchange {
            Exchange { was_zero: true, is_zero: false, .. } => {
                Some(LockEvent::Changed(LockChange::Taken))
            }
            Exchange { was_zero: false, is_zero: true, .. } => {
                Some(LockEvent::Changed(LockChange::Released))
            }
            Exchange { was_zero: false, hoped_for_zero: true, .. } => {
                self.has_collided = true;
                let last = std::mem::replace(&mut self.last_refusal, attempt);
                let is_spin = last.word == attempt.word
                    && attempt.instructions - last.instructions < SPIN_ROUND
                    && last.time >= self.slice_start;
                Some(LockEvent::Refused { spinning_since: is_spin.then_some(last.time) })
            }
            _ => None,
        }
    }
}
