//! How many iterations of a case make a round.
//!
//! A round also has a fixed cost: reading the clock, a stray miss, and in Go a stack that grows again
//! and any set-up before the loop. The harness would spread that over a second's iterations. Here it
//! is estimated from two rounds, and the next is made long enough for it not to matter.

use super::suite::Harness;

/// A case is repeated until about this many instructions are timed ...
const TIMED_INSTRUCTIONS: f64 = 8e6;
/// ... or in Go this many, since each round starts on a new stack and cold caches ...
const TIMED_IN_GO: f64 = 2e7;
/// ... and this many times the fixed cost ...
const TIMES_THE_FIXED_COST: f64 = 400.0;
/// ... unless that would take more than this many with the set-up of each iteration.
const MOST_INSTRUCTIONS: f64 = 6e7;
/// For a loop that the compiler has emptied.
const MOST_ITERATIONS: u64 = 1 << 24;
/// Once the fixed cost is known, a round is run again only to make it this many times as long.
const LEAST_GROWTH: u64 = 4;

/// The instructions of a round that has run.
#[derive(Clone, Copy)]
pub(super) struct Tried {
    pub(super) iterations: u64,
    pub(super) timed: u64,
    pub(super) all: u64,
}

impl Tried {
    /// How many iterations to try next, if these are too few. It is a power of two, which every
    /// harness can be made to run.
    pub(super) fn next(self, earlier: Option<Self>, harness: Harness) -> Option<u64> {
        let base = earlier.unwrap_or(Self { iterations: 0, timed: 0, all: 0 });
        let added = self.iterations.checked_sub(base.iterations).filter(|&it| it > 0)? as f64;
        let each = |now: u64, before: u64| (now.saturating_sub(before) as f64 / added).max(1.0);
        let timed = each(self.timed, base.timed);
        let fixed = self.timed as f64 - timed * self.iterations as f64;
        let is_go = harness == Harness::Go;
        let wanted = if is_go { TIMED_IN_GO } else { TIMED_INSTRUCTIONS };
        let wanted = wanted.max(fixed * TIMES_THE_FIXED_COST) / timed;
        let affordable = MOST_INSTRUCTIONS / each(self.all, base.all);
        let mut next = 1 << (wanted.min(affordable) as u64).clamp(1, MOST_ITERATIONS).ilog2();
        // One iteration cannot tell a long case from a long set-up.
        if earlier.is_none() && is_go && affordable >= 1.0 {
            next = next.max(2);
        }
        let least =
            if earlier.is_some() { LEAST_GROWTH * self.iterations } else { self.iterations + 1 };
        (next >= least).then_some(next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The iterations of the last round, and how many rounds were run.
    fn settle(fixed: u64, each: u64, harness: Harness) -> (u64, u32) {
        let round = |iterations: u64| {
            let timed = fixed + iterations * each;
            Tried { iterations, timed, all: timed }
        };
        let (mut earlier, mut last, mut rounds) = (None, round(1), 1);
        while let Some(next) = last.next(earlier, harness) {
            (earlier, last, rounds) = (Some(last), round(next), rounds + 1);
        }
        (last.iterations, rounds)
    }

    #[test]
    fn a_fixed_cost_is_spread_thin() {
        assert_eq!(settle(100, 1000, Harness::Criterion), (4096, 2));
        assert_eq!(settle(25_000, 300, Harness::Divan), (32_768, 3));
        assert_eq!(settle(2_000_000, 1000, Harness::Go), (32_768, 3));
    }

    #[test]
    fn a_long_case_runs_once_and_an_empty_one_ends() {
        assert_eq!(settle(0, 90_000_000, Harness::Go), (1, 1));
        assert_eq!(settle(0, 5_000_000, Harness::Criterion), (1, 1));
        assert_eq!(settle(100, 0, Harness::Criterion), (1 << 22, 3));
    }
}
