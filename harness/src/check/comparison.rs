//! Judges one event of one benchmark against its baseline.

use emul_profile::diff::Change;

use super::baseline::Record;
use super::culprits::{Culprit, find_culprits};
use super::limit::Limit;
use super::measurement::{ELAPSED, Measurement, Spread, USUAL_EVENTS, summed_iterations};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Comparison {
    pub(super) event: String,
    pub(super) old: Option<Spread>,
    pub(super) new: Spread,
    /// Costs here are sums over this many iterations, and the limit is for one.
    pub(super) iterations: u64,
    pub(super) limit: Option<Limit>,
    pub(super) verdict: Verdict,
    /// After a regression, the functions whose cost rose most, the user's first.
    pub(super) culprits: Vec<Culprit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// There is no limit, or nothing to compare with.
    Unjudged,
    Within,
    /// The mean rose past the limit, but some seed now costs no more than some seed did before.
    WithinSpread,
    /// It fell by more than it was allowed to rise.
    Improved,
    Regressed,
}

impl Comparison {
    pub(super) fn new(
        (event, new): (String, Spread),
        limit: Option<Limit>,
        record: Option<&Record>,
        measurement: &Measurement,
    ) -> Self {
        let old = record.and_then(|record| record.total(&event));
        let iterations = summed_iterations(&event, measurement.iterations);
        let judged = old.zip(limit).map(|(old, limit)| judge(old, new, limit.times(iterations)));
        let verdict = judged.unwrap_or(Verdict::Unjudged);
        let culprits = match (verdict, record) {
            (Verdict::Regressed, Some(record)) => find_culprits(&event, record, measurement),
            _ => Vec::new(),
        };
        Self { event, old, new, iterations, limit, verdict, culprits }
    }

    pub(super) fn unjudged(self) -> Self {
        Self { verdict: Verdict::Unjudged, culprits: Vec::new(), ..self }
    }

    /// Whether people want to see it among the totals.
    pub(super) fn is_shown(&self) -> bool {
        self.limit.is_some() || USUAL_EVENTS.contains(&&*self.event) || self.event == ELAPSED
    }

    pub(super) fn per_iteration(&self, cost: u64) -> f64 {
        cost as f64 / self.iterations as f64
    }

    pub(super) fn is_over_cap(&self) -> bool {
        self.limit.is_some_and(|limit| limit.times(self.iterations).forbids_total(self.new.mean))
    }

    pub(super) fn change(&self) -> Option<Change> {
        self.old.map(|old| Change { old: old.mean, new: self.new.mean })
    }
}

fn judge(old: Spread, new: Spread, limit: Limit) -> Verdict {
    if limit.forbids_total(new.mean) {
        Verdict::Regressed
    } else if limit.forbids_rise(Change { old: old.mean, new: new.mean }) {
        if new.least > old.greatest { Verdict::Regressed } else { Verdict::WithinSpread }
    } else if limit.forbids_rise(Change { old: new.mean, new: old.mean })
        && new.greatest < old.least
    {
        Verdict::Improved
    } else {
        Verdict::Within
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{Run, measurement};
    use super::*;

    fn compare(old: &[Run<'_>], new: &[Run<'_>]) -> Comparison {
        let (record, new) = (Record::of(&measurement(old)), measurement(new));
        let total = new.totals().pop_first().unwrap();
        Comparison::new(total, "1%".parse().ok().map(Limit::rise), Some(&record), &new)
    }

    fn verdict(old: &[u64], new: &[u64]) -> Verdict {
        let [old, new] =
            [old, new].map(|all| all.iter().map(|&it| [("f", it)]).collect::<Vec<_>>());
        let [old, new] = [&old, &new].map(|all| all.iter().map(|it| &it[..]).collect::<Vec<_>>());
        compare(&old, &new).verdict
    }

    #[test]
    fn a_rise_of_exactly_the_limit_passes() {
        assert_eq!(verdict(&[1000], &[1010]), Verdict::Within);
        assert_eq!(verdict(&[1000], &[1011]), Verdict::Regressed);
        assert_eq!(verdict(&[1000], &[980]), Verdict::Improved);
    }

    #[test]
    fn ranges_that_overlap_are_luck() {
        assert_eq!(verdict(&[950, 1050], &[1040, 1060]), Verdict::WithinSpread);
        assert_eq!(verdict(&[950, 1050], &[1051, 1060]), Verdict::Regressed);
        assert_eq!(verdict(&[950, 1050], &[940, 960]), Verdict::Within);
    }

    #[test]
    fn a_function_too_small_for_the_baseline_is_blamed_for_no_more_than_is_certain() {
        let old = [("hot", 1_000_000), ("tiny", 30), ("small", 400), ("gone", 9000)];
        let new = [("hot", 1_010_000), ("tiny", 50_000), ("small", 400)];
        let culprits = compare(&[&old], &[&new]).culprits;
        let found: Vec<_> =
            culprits.iter().map(|it| (&*it.function, it.rise(), it.was_listed)).collect();
        assert_eq!(found, [("tiny", 49_600, false), ("hot", 10_000, true)]);
    }
}
