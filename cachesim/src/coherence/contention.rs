//! The transfers of a line that happen between two switches of core.
//!
//! Cores take turns of thousands of instructions, so a line moves at most once a turn, where real
//! cores would pass it to and fro all the while. The first accesses of a slice to watched lines are
//! a sample, which gives a core's rate on each. A core that gets a line keeps it for a *tenure*, so
//! accesses that close together are one *visit*. A visit misses if another core that runs at the
//! same time has made a conflicting one since the last, which the two rates decide. Atomic
//! operations do not gather in the store buffer, so each is a visit of its own.
//!
//! The misses are only known when the slice is over. They are a debt, which the core's next sampled
//! visits to the line pay, so that it falls on the instructions and callers that cause it.

use rustc_hash::FxHashMap;

use super::Use;
use crate::{CoreTables, ThreadCosts};

/// Past this, all that is known about lines is dropped and learnt again.
const MOST_LINES: usize = 1 << 14;
/// Another core's rate is trusted for this many times the length of the slice that showed it.
const FARTHEST_EXTRAPOLATION: u64 = 4;
/// A line with no more visits than this in a slice is a signal between threads, not their data.
const FEW_VISITS: u64 = 4;
/// Unless cores queue for a line, other work hides all but one part in this many of its transfer.
const OVERLAP: u64 = 2;

/// Coherence misses and the cycles that they cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transfers {
    pub misses: u64,
    pub cycles: u64,
}

/// The two clocks of a core: the stamps of its cache, and its cycles of execution without stalls.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub stamp: u64,
    pub executed: u64,
}

/// A slice that has ended.
#[derive(Clone, Copy, Debug)]
pub struct SliceTimes {
    pub began: Moment,
    pub ended: Moment,
    /// On the clock that all cores share.
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, Copy, Default)]
struct Visits {
    count: u64,
    /// When the latest one's tenure is over.
    next: u64,
}

impl Visits {
    fn add(&mut self, executed: u64, tenure: u64) -> bool {
        let is_new = self.count == 0 || executed >= self.next;
        if is_new {
            *self = Self { count: self.count + 1, next: executed + tenure };
        }
        is_new
    }
}

/// One core's dealings with one line.
#[derive(Clone, Copy, Default)]
struct User {
    core: usize,
    /// Sampled in this slice.
    visits: Visits,
    writes: Visits,
    /// It reads the line, so that the store buffer cannot hide a miss.
    stalls: bool,
    is_atomic: bool,
    /// The latest slice in which it used the line.
    last: Rate,
    debt: Transfers,
    instalments: u64,
}

#[derive(Clone, Copy, Default)]
struct Rate {
    visits: u64,
    writes: u64,
    executed: u64,
    /// Of the slices that have used the line without a break.
    start: u64,
    end: u64,
}

#[derive(Default)]
pub(super) struct Contention {
    lines: FxHashMap<u64, Vec<User>>,
    sampled: Vec<u64>,
    allowance: u32,
    /// The stamps of this slice's first and last sampled accesses.
    window: Option<(u64, u64)>,
}

impl Contention {
    pub(super) fn begin_slice(&mut self, allowance: u32) {
        (self.allowance, self.window) = (allowance, None);
        if self.lines.len() > MOST_LINES {
            self.lines.clear();
        }
    }

    pub(super) fn has_samples(&self) -> bool {
        !self.sampled.is_empty()
    }

    pub(super) fn is_busy_with(&self, core: usize, line: u64) -> bool {
        let mut users = self.lines.get(&line).into_iter().flatten();
        users.any(|user| user.core == core && user.last.visits > FEW_VISITS)
    }

    /// Gives the part of the core's debt that this access pays.
    pub(super) fn sample(
        &mut self,
        (core, line): (usize, u64),
        usage: Use,
        at: Moment,
        costs: &ThreadCosts,
    ) -> Transfers {
        if self.allowance > 0 {
            self.allowance -= 1;
            self.window = Some((self.window.map_or(at.stamp, |window| window.0), at.stamp));
        }
        let users = self.lines.entry(line).or_default();
        let index = users.iter().position(|user| user.core == core).unwrap_or_else(|| {
            users.push(User { core, ..User::default() });
            users.len() - 1
        });
        let user = &mut users[index];
        if user.visits.count == 0 {
            self.sampled.push(line);
        }
        user.stalls |= usage != Use::Store;
        user.is_atomic |= usage == Use::Atomic;
        let tenure = tenure(usage == Use::Atomic, costs);
        if usage != Use::Read {
            user.writes.add(at.executed, tenure);
        }
        if !user.visits.add(at.executed, tenure) {
            return Transfers::default();
        }
        let parts = if self.allowance == 0 { 1 } else { user.instalments.max(1) };
        let misses = user.debt.misses.div_ceil(parts);
        let cycles = user.debt.cycles * misses / user.debt.misses.max(1);
        user.instalments = parts - 1;
        user.debt =
            Transfers { misses: user.debt.misses - misses, cycles: user.debt.cycles - cycles };
        Transfers { misses, cycles }
    }

    /// Works out the slice's debts. A line stays watched while it has one, since the core may have
    /// its next slice before the others have come to take the line.
    pub(super) fn end_slice(
        &mut self,
        core: usize,
        slice: SliceTimes,
        costs: &ThreadCosts,
        tables: &mut CoreTables,
    ) {
        let (first, last) = self.window.unwrap_or_default();
        let executed = (slice.ended.executed - slice.began.executed).max(1);
        let ticks = (slice.ended.stamp - slice.began.stamp).max(1);
        for line in self.sampled.drain(..) {
            tables.set_watched(line, false);
            let span = tables.last_use(line).unwrap_or(last).saturating_sub(first);
            let Some(users) = self.lines.get_mut(&line) else { continue };
            let Some(index) = users.iter().position(|user| user.core == core) else { continue };
            let User { visits, writes, stalls, is_atomic, debt, .. } = users[index];
            let tenure = tenure(is_atomic, costs);
            let most = (span * executed / ticks).checked_div(tenure).map_or(u64::MAX, |it| it + 1);
            let whole = |sampled: u64| match self.allowance {
                0 => (sampled * span / (last - first).max(1)).min(most).max(sampled),
                _ => sampled,
            };
            let before = users[index].last;
            let start = if before.end == slice.start { before.start } else { slice.start };
            let end = slice.end;
            let [all, writing] = [visits.count, writes.count].map(whole);
            let last = Rate { visits: all, writes: writing, executed, start, end };
            let others = users.iter().filter(|user| user.core != core).map(|user| user.last);
            let more = hidden_transfers(
                Rate { start: slice.start, ..last },
                others,
                stalls,
                tenure,
                costs,
            );
            let debt =
                Transfers { misses: debt.misses + more.misses, cycles: debt.cycles + more.cycles };
            if debt.misses > 0 {
                tables.set_watched(line, true);
            }
            users[index] = User { core, last, debt, instalments: visits.count, ..User::default() };
        }
    }
}

fn tenure(is_atomic: bool, costs: &ThreadCosts) -> u64 {
    if is_atomic { 0 } else { costs.line_tenure.into() }
}

/// Those beyond the one that a switch of core shows.
fn hidden_transfers(
    own: Rate,
    others: impl Iterator<Item = Rate>,
    stalls: bool,
    tenure: u64,
    costs: &ThreadCosts,
) -> Transfers {
    let (mut visits, mut writes, mut writers) = (0, 0, u64::from(own.writes > 0));
    for other in others.filter(|other| other.end > own.start && other.start < own.end) {
        let time = own.executed.min(other.executed * FARTHEST_EXTRAPOLATION);
        visits += other.visits * time / other.executed;
        writes += other.writes * time / other.executed;
        writers += u64::from(other.writes > 0);
    }
    let misses = own.visits.min(writes).max(own.writes.min(visits));
    // A line serves one writer at a time, so with many they queue.
    let latency = u64::from(costs.line_transfer);
    let round = writers * (latency + tenure) / 2;
    let stall = (latency / OVERLAP).max(round.saturating_sub(own.executed / misses.max(1)));
    let stall = if stalls { stall } else { stall / super::BUFFERED_STORES };
    let misses = misses.saturating_sub(1);
    Transfers { misses, cycles: misses * stall }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate(visits: u64, writes: u64, start: u64) -> Rate {
        Rate { visits, writes, executed: 10_000, start, end: start + 10_000 }
    }

    fn misses(own: Rate, others: &[Rate]) -> u64 {
        let costs = crate::Machine::default().threads;
        hidden_transfers(own, others.iter().copied(), true, tenure(false, &costs), &costs).misses
    }

    #[test]
    fn the_rarer_of_two_conflicting_rates_decides() {
        assert_eq!(misses(rate(100, 100, 0), &[rate(100, 100, 5000)]), 99);
        assert_eq!(misses(rate(100, 0, 0), &[rate(10, 10, 5000)]), 9);
        assert_eq!(misses(rate(10, 10, 0), &[rate(100, 0, 5000)]), 9);
    }

    #[test]
    fn readers_and_cores_that_run_at_other_times_do_not_conflict() {
        assert_eq!(misses(rate(100, 0, 0), &[rate(100, 0, 5000)]), 0);
        assert_eq!(misses(rate(100, 100, 0), &[rate(100, 100, 10_000)]), 0);
    }
}
