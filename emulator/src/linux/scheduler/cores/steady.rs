//! Lets threads that keep fighting over a lock take long turns, and still lose the right time.
//!
//! Passing a lock as real cores do takes a switch of thread every few hundred instructions, which
//! costs many times the instructions themselves. But such a fight soon settles to a *pace*: the time
//! that passes for each instruction of the contenders' work. So a *window* of short turns measures
//! the pace, and a *stretch* of long turns keeps to it. There, contenders find the lock taken far
//! less often, and each time wait for all that they owe, at the place where they would have waited.
//!
//! A fight is over when a contender waits for anything else, or when locks are taken at another rate.

use crate::execution::LockReport;
use crate::linux::thread_map::ThreadMap;
use crate::{GuestAddr, ThreadId};

/// For each contender: the refusals before a window opens, and those and the acquisitions in it.
const SETTLING: u64 = 32;
const WINDOW: u64 = 128;
/// A stretch has this many times the instructions of its window.
const STRETCH: u64 = 64;
/// With more instructions than this to a refusal, short turns cost little.
const SPARSE: u64 = 32_000;
/// A long turn is one part in this many of a contender's fight so far. That bounds what is still
/// owed when the fight ends.
const TURNS_IN_A_FIGHT: u64 = 64;
const LONGEST_TURN: u64 = 256_000;
/// The pace holds while the instructions to an acquisition are within this factor of the window's.
const DRIFT: u64 = 2;

/// What all contenders have done.
#[derive(Clone, Copy, Default)]
struct Tally {
    instructions: u64,
    acquisitions: u64,
    /// Slices that ended with the lock still refused.
    refusals: u64,
}

#[derive(Clone, Copy)]
enum Stage {
    /// The last stretch has brought the time to `horizon`, and not all may have come that far.
    Settling {
        horizon: u64,
    },
    Window {
        opened: u64,
    },
    Stretch(Pace),
}

#[derive(Clone, Copy)]
struct Pace {
    window: Tally,
    /// How long the window took, and when it closed.
    cycles: u64,
    closed: u64,
}

struct Contender {
    /// The lock that it last tried to take, and whether it failed.
    lock: GuestAddr,
    is_refused: bool,
    /// In this stage.
    instructions: u64,
}

pub(super) struct Fight {
    contenders: ThreadMap<Contender>,
    count: u64,
    stage: Stage,
    /// Since the stage began, and since the rate of acquisitions was last looked at.
    tally: Tally,
    recent: Tally,
    instructions: u64,
}

impl Pace {
    fn time_after(self, instructions: u64) -> u64 {
        let cycles = u128::from(instructions) * u128::from(self.cycles)
            / u128::from(self.window.instructions.max(1));
        self.closed.saturating_add(cycles.try_into().unwrap_or(u64::MAX))
    }

    fn holds_for(self, recent: Tally) -> bool {
        let [now, then] = [recent, self.window].map(|it| it.instructions / it.acquisitions.max(1));
        now <= then * DRIFT && then <= now * DRIFT
    }
}

impl Default for Fight {
    fn default() -> Self {
        let (contenders, tally, recent) = Default::default();
        let stage = Stage::Settling { horizon: 0 };
        Self { contenders, count: 0, stage, tally, recent, instructions: 0 }
    }
}

impl Fight {
    pub(super) fn end(&mut self) {
        *self = Self::default();
    }

    pub(super) fn leaves(&mut self, id: ThreadId) {
        if self.contenders.get(id).is_some() {
            self.end();
        }
    }

    /// The thread begins to wait.
    pub(super) fn stops(&mut self, id: ThreadId) {
        if self.contenders.get(id).is_some_and(|it| !it.is_refused) {
            self.end();
        }
    }

    /// A slice has ended at `time`. Its `instructions` are those that were work.
    pub(super) fn observe(
        &mut self,
        id: ThreadId,
        instructions: u64,
        locks: LockReport,
        time: u64,
    ) {
        if self.contenders.get(id).is_none() {
            return self.admit(id, locks);
        }
        let contender = &mut self.contenders[id];
        if let Some(lock) = locks.last {
            (contender.lock, contender.is_refused) = (lock, locks.is_refused);
        }
        contender.instructions += instructions;
        self.instructions += instructions;
        for tally in [&mut self.tally, &mut self.recent] {
            tally.instructions += instructions;
            tally.acquisitions += locks.acquisitions;
            tally.refusals += u64::from(contender.is_refused);
        }
        self.advance(time);
    }

    /// A thread joins when it is refused a lock, or takes one that a contender wants.
    fn admit(&mut self, id: ThreadId, locks: LockReport) {
        let Some(lock) = locks.last else { return };
        if locks.is_refused || self.contenders.iter().any(|(_, it)| it.lock == lock) {
            let contender = Contender { lock, is_refused: locks.is_refused, instructions: 0 };
            self.contenders.insert(id, contender);
            self.count += 1;
            self.settle();
        }
    }

    fn advance(&mut self, time: u64) {
        let (tally, count) = (self.tally, self.count);
        match self.stage {
            Stage::Stretch(pace) => {
                let is_due = self.recent.instructions >= pace.window.instructions;
                if is_due && !pace.holds_for(std::mem::take(&mut self.recent)) {
                    self.end();
                } else if tally.instructions >= pace.window.instructions * STRETCH {
                    self.settle();
                }
            }
            _ if tally.instructions > (tally.refusals + SETTLING) * SPARSE => self.end(),
            Stage::Settling { horizon } if time < horizon => self.tally = Tally::default(),
            Stage::Settling { .. } if tally.refusals >= SETTLING * count => {
                self.begin(Stage::Window { opened: time });
            }
            Stage::Window { opened }
                if tally.refusals.min(tally.acquisitions) >= WINDOW * count =>
            {
                let cycles = time.saturating_sub(opened);
                self.begin(Stage::Stretch(Pace { window: tally, cycles, closed: time }));
            }
            _ => {}
        }
    }

    fn settle(&mut self) {
        let horizon = match self.stage {
            Stage::Settling { horizon } => horizon,
            Stage::Window { .. } => 0,
            Stage::Stretch(pace) => pace.time_after(self.tally.instructions),
        };
        self.begin(Stage::Settling { horizon });
    }

    fn begin(&mut self, stage: Stage) {
        (self.stage, self.tally, self.recent) = (stage, Tally::default(), Tally::default());
        self.contenders.iter_mut().for_each(|(_, contender)| contender.instructions = 0);
    }

    /// The instructions in the thread's turn, if it is in a stretch.
    pub(super) fn turn(&self, id: ThreadId) -> Option<u64> {
        (matches!(self.stage, Stage::Stretch(_)) && self.contenders.get(id).is_some())
            .then(|| (self.instructions / self.count / TURNS_IN_A_FIGHT).min(LONGEST_TURN))
    }

    /// In a stretch, what a contender's clock would show if it owed nothing. One that has done less
    /// than its part of the work is behind the others, so that it gets the lock.
    pub(super) fn time_by_pace(&self, id: ThreadId) -> Option<u64> {
        let Stage::Stretch(pace) = self.stage else { return None };
        let own = self.contenders.get(id)?.instructions;
        Some(pace.time_after(self.tally.instructions.min(own * self.count)))
    }

    /// In a stretch, the time beyond which a contender's spinning is only due to the long turns.
    pub(super) fn longest_spin(&self, id: ThreadId) -> Option<u64> {
        let Stage::Stretch(pace) = self.stage else { return None };
        self.contenders.get(id).map(|_| pace.time_after(self.tally.instructions))
    }

    /// The lock that the thread has been refused, and until when it is to wait, if the pace decides.
    pub(super) fn debt(&self, id: ThreadId, time: u64) -> Option<(GuestAddr, u64)> {
        let contender = self.contenders.get(id).filter(|it| it.is_refused)?;
        let until = match self.stage {
            Stage::Settling { horizon } if time < horizon => horizon,
            _ => self.time_by_pace(id)?,
        };
        Some((contender.lock, until))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCK: GuestAddr = GuestAddr(64);
    const THREADS: [ThreadId; 2] = [ThreadId(1), ThreadId(2)];

    fn report(acquisitions: u64, is_refused: bool) -> LockReport {
        LockReport { acquisitions, has_collided: is_refused, last: Some(LOCK), is_refused }
    }

    /// A fight at 3 cycles for an instruction and 1,000 instructions to an acquisition, and the
    /// time at which its stretch began.
    fn steady() -> (Fight, u64) {
        let (mut fight, mut time) = (Fight::default(), 0);
        for id in THREADS.into_iter().cycle().take(10_000) {
            time += 3000;
            fight.observe(id, 1000, report(1, true), time);
            if fight.turn(id).is_some() {
                return (fight, time);
            }
        }
        panic!("the fight never became steady");
    }

    #[test]
    fn a_contender_owes_its_work_at_the_pace_of_the_window() {
        let ((mut fight, began), [first, second]) = (steady(), THREADS);
        fight.observe(first, 30_000, report(30, false), began);
        assert_eq!(fight.debt(first, began), None);
        fight.observe(second, 10_000, report(10, true), began);
        fight.observe(first, 0, report(0, true), began);
        assert_eq!(fight.debt(first, began), Some((LOCK, began + 3 * 40_000)));
        assert_eq!(fight.debt(second, began), Some((LOCK, began + 3 * 2 * 10_000)));
    }

    #[test]
    fn another_wait_or_another_rate_ends_the_fight() {
        let ((mut fight, began), [first, second]) = (steady(), THREADS);
        fight.stops(first);
        assert!(fight.turn(second).is_some(), "that wait was for the lock");
        fight.observe(first, 1000, report(1, false), began);
        fight.stops(first);
        assert_eq!(fight.turn(second), None);

        for (acquisitions, goes_on) in [(1000, true), (400, false), (2500, false)] {
            let (mut fight, began) = steady();
            fight.observe(first, 1_000_000, report(acquisitions, false), began);
            assert_eq!(fight.turn(second).is_some(), goes_on, "{acquisitions}");
        }
    }

    #[test]
    fn rare_refusals_never_make_a_fight_steady() {
        let mut fight = Fight::default();
        for (id, step) in THREADS.into_iter().cycle().zip(0..10_000) {
            fight.observe(id, 2 * SPARSE, report(1, true), step * 100_000);
            assert_eq!(fight.turn(id), None);
        }
    }
}
