//! Who gets the turn next, and what happens when nobody can use it.

use std::sync::atomic::Ordering::SeqCst;

use super::{Field, QUANTUM, READY, Rota, Seat, SeatId, WAITING, Word};
use crate::linux::host;

/// In one of this many rounds every process looks, in case its child was killed from outside.
const FULL_ROUND: u64 = 256;

/// Why a process should get the turn. The least comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Errand,
    /// Its deadline has passed, or a round has been called.
    Overdue {
        last_turn: u64,
    },
    /// Something has happened since it looked. That was most likely an answer to whoever ran last.
    Look {
        last_turn: std::cmp::Reverse<u64>,
    },
    Ready {
        time: u64,
        last_turn: u64,
    },
}

/// How things stand while no process can run.
pub(in crate::linux) struct Lull {
    /// The cycles until the first deadline.
    pub until_deadline: Option<u64>,
    pub hears_outside: bool,
}

impl Rota {
    /// Gives the same answer to whoever asks, until a seat changes.
    pub(in crate::linux) fn choose(&self) -> Option<SeatId> {
        let clock = self.get(Word::Clock);
        // Two that keep waking each other must not keep a third from looking.
        if clock >= self.get(Word::NextRound) && self.has_company() {
            self.set(Word::NextRound, clock.saturating_add(QUANTUM));
            self.call_round(
                self.word(Word::Rounds).fetch_add(1, SeqCst).is_multiple_of(FULL_ROUND),
            );
        }
        let claims = self.present_seats().filter_map(|it| Some((self.claim(it, clock)?, it.id.0)));
        claims.min().map(|(_, index)| SeatId(index))
    }

    /// Has those look that may find something, or else everyone.
    pub(in crate::linux) fn call_round(&self, everyone: bool) {
        for seat in self.present_seats().filter(|seat| seat.get(Field::State) == WAITING) {
            if everyone || self.is_behind(seat) || seat.get(Field::HearsOutside) != 0 {
                seat.set(Field::MustLook, true);
            }
        }
    }

    pub(in crate::linux) fn lull(&self) -> Lull {
        let waiting = || self.present_seats().filter(|seat| seat.get(Field::State) == WAITING);
        let deadline =
            waiting().map(|seat| seat.get(Field::Time)).filter(|&it| it != u64::MAX).min();
        Lull {
            until_deadline: deadline.map(|it| it.saturating_sub(self.get(Word::Clock))),
            hears_outside: self.has_strays()
                || self.seats().any(|seat| seat.get(Field::Absence) != 0)
                || waiting().any(|seat| seat.get(Field::HearsOutside) != 0),
        }
    }

    /// For how many real nanoseconds no process could run. The first call starts the count.
    pub(in crate::linux) fn idle_time(&self) -> u64 {
        let now = host::monotonic_time();
        let since = self.word(Word::IdleSince).compare_exchange(0, now, SeqCst, SeqCst);
        since.err().map_or(0, |since| now.saturating_sub(since))
    }

    /// Stops that count, and gives it if it was running.
    pub(in crate::linux) fn end_lull(&self) -> Option<u64> {
        let idle_time = (self.get(Word::IdleSince) != 0).then(|| self.idle_time())?;
        self.set(Word::IdleSince, 0_u64);
        Some(idle_time)
    }

    /// Lets time pass in which nothing runs.
    pub(in crate::linux) fn skip(&self, cycles: u64) {
        let time = self.get(Word::Clock).saturating_add(cycles);
        self.set(Word::Clock, time);
        self.set(Word::Present, time);
    }

    /// The time of the other process that can run and is furthest behind.
    pub(super) fn first_due(&self) -> Option<u64> {
        let ready = self.present_seats().filter(|seat| seat.get(Field::State) == READY);
        ready.filter(|seat| seat.id != self.own).map(|seat| seat.get(Field::Time)).min()
    }

    fn claim(&self, seat: Seat, clock: u64) -> Option<Claim> {
        let (time, last_turn) = (seat.get(Field::Time), seat.get(Field::LastTurn));
        if seat.get(Field::HasErrand) != 0 {
            Some(Claim::Errand)
        } else if seat.get(Field::State) == READY {
            Some(Claim::Ready { time, last_turn })
        } else if (time <= clock && time != u64::MAX) || seat.get(Field::MustLook) != 0 {
            Some(Claim::Overdue { last_turn })
        } else {
            self.is_behind(seat).then_some(Claim::Look { last_turn: std::cmp::Reverse(last_turn) })
        }
    }

    fn is_behind(&self, seat: Seat) -> bool {
        seat.get(Field::Seen) != self.events()
    }
}
