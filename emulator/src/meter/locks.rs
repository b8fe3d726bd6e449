//! Recognises locks, and spinning on them, from what atomic exchanges find and leave.
//!
//! A word is taken to be a lock that is zero when free. This changes no count.

use emul_cachesim::{Cycles, Instructions};

use crate::execution::LockReport;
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
    report: LockReport,
    last_refusal: Attempt,
}

impl LockDetector {
    pub(super) fn begin_slice(&mut self, start: Cycles) {
        self.slice_start = start;
    }

    pub(super) fn end_slice(&mut self) -> LockReport {
        std::mem::take(&mut self.report)
    }

    pub(super) fn exchanged(&mut self, attempt: Attempt, exchange: Exchange) -> Option<LockEvent> {
        match exchange {
            Exchange { was_zero: true, is_zero: false, .. } => {
                self.report.acquisitions += 1;
                (self.report.last, self.report.is_refused) = (Some(attempt.word), false);
                Some(LockEvent::Changed(LockChange::Taken))
            }
            Exchange { was_zero: false, is_zero: true, .. } => {
                Some(LockEvent::Changed(LockChange::Released))
            }
            Exchange { was_zero: false, hoped_for_zero: true, .. } => {
                self.report.has_collided = true;
                (self.report.last, self.report.is_refused) = (Some(attempt.word), true);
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

#[cfg(test)]
mod tests {
    use super::*;

    const FAILS: Exchange = Exchange { was_zero: false, is_zero: false, hoped_for_zero: true };

    fn attempt(word: u64, instructions: u64) -> Attempt {
        let (word, time) = (GuestAddr(word), Cycles(2 * instructions));
        Attempt { word, instructions: Instructions(instructions), time }
    }

    #[test]
    fn only_a_change_from_or_to_zero_moves_a_lock() {
        let mut locks = LockDetector::default();
        let found = [(true, false), (false, true), (true, true), (false, false)].map(
            |(was_zero, is_zero)| {
                locks
                    .exchanged(attempt(8, 1), Exchange { was_zero, is_zero, hoped_for_zero: false })
            },
        );
        let [taken, released] = [LockChange::Taken, LockChange::Released].map(LockEvent::Changed);
        assert_eq!(found, [Some(taken), Some(released), None, None]);
        let report = locks.end_slice();
        assert_eq!((report.acquisitions, report.has_collided), (1, false));
    }

    #[test]
    fn a_spin_is_two_quick_failures_on_one_word_in_one_slice() {
        let mut locks = LockDetector::default();
        let mut fail = |word, instructions, slice_start| {
            locks.begin_slice(Cycles(slice_start));
            match locks.exchanged(attempt(word, instructions), FAILS) {
                Some(LockEvent::Refused { spinning_since }) if locks.end_slice().is_refused => {
                    spinning_since
                }
                other => panic!("{other:?}"),
            }
        };
        assert_eq!(fail(8, 100, 0), None);
        assert_eq!(fail(8, 110, 0), Some(Cycles(200)));
        assert_eq!(fail(16, 120, 0), None);
        assert_eq!(fail(16, 200, 0), None);
        assert_eq!(fail(16, 210, 410), None);
    }
}
