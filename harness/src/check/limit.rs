//! How far an event of a benchmark may go.

use std::fmt;

use emul_profile::diff::{Allowance, Change};
use emul_report::text::grouped;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Limit {
    pub(super) rise: Option<Allowance>,
    /// A rise of this much passes, whatever `rise` says.
    pub(super) floor: Option<u64>,
    /// A rise of more than this fails, whatever `rise` says.
    pub(super) ceiling: Option<u64>,
    /// A total of more than this fails, whatever the baseline says.
    pub(super) cap: Option<u64>,
    /// Nobody asked for it, so it is no error if the run or the baseline lacks the event.
    pub(super) is_default: bool,
}

impl Limit {
    pub(super) fn rise(allowance: Allowance) -> Self {
        Self { rise: Some(allowance), ..Self::default() }
    }

    /// A limit on each iteration, as a limit on their sum.
    pub(super) fn times(self, iterations: u64) -> Self {
        let scaled = |amount: u64| amount.saturating_mul(iterations);
        let rise = self.rise.map(|rise| match rise {
            Allowance::Absolute(amount) => Allowance::Absolute(scaled(amount)),
            relative => relative,
        });
        let [floor, ceiling, cap] = [self.floor, self.ceiling, self.cap].map(|it| it.map(scaled));
        Self { rise, floor, ceiling, cap, ..self }
    }

    pub(super) fn forbids_rise(self, change: Change) -> bool {
        let exceeds = |amount| Allowance::Absolute(amount).is_exceeded_by(change);
        self.ceiling.is_some_and(exceeds)
            || (self.rise.is_some_and(|rise| rise.is_exceeded_by(change))
                && self.floor.is_none_or(exceeds))
    }

    pub(super) fn forbids_total(self, total: u64) -> bool {
        self.cap.is_some_and(|cap| total > cap)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bounds = [("floor", self.floor), ("ceiling", self.ceiling), ("cap", self.cap)];
        let bounds = bounds.map(|(word, amount)| Some(format!("{word} {}", grouped(amount?))));
        let rise = self.rise.map(|rise| rise.to_string());
        let parts: Vec<_> = rise.into_iter().chain(bounds.into_iter().flatten()).collect();
        out.write_str(&parts.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn highest_to_pass(limit: Limit, old: u64) -> u64 {
        let passes =
            |&new: &u64| !limit.forbids_rise(Change { old, new }) && !limit.forbids_total(new);
        (old..).take_while(passes).last().unwrap()
    }

    #[test]
    fn a_percentage_lies_between_its_floor_and_its_ceiling() {
        let percent = Limit::rise("1%".parse().unwrap());
        let limit = Limit { floor: Some(200), ceiling: Some(5000), ..percent };
        assert_eq!(highest_to_pass(limit, 1000), 1200);
        assert_eq!(highest_to_pass(limit, 100_000), 101_000);
        assert_eq!(highest_to_pass(limit, 9_000_000), 9_005_000);
        assert_eq!(highest_to_pass(Limit { cap: Some(100_300), ..limit }, 100_000), 100_300);
        assert_eq!(limit.to_string(), "1%, floor 200, ceiling 5,000");
    }

    #[test]
    fn amounts_are_for_one_iteration() {
        let limit = Limit { cap: Some(50), ..Limit::rise(Allowance::Absolute(2)) }.times(8);
        assert_eq!([80, 390].map(|old| highest_to_pass(limit, old)), [96, 400]);
    }
}
