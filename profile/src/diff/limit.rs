//! How much an event may rise: `Cy=1%` or `Ir=5000`.

use std::fmt;
use std::str::FromStr;

use super::Change;

/// Percentages are held as whole numbers, so that a rise of exactly the limit passes.
const STEPS_PER_PERCENT: u64 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    pub event: String,
    pub allowance: Allowance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    /// In billionths of a percent of the old total.
    Relative(u64),
    Absolute(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LimitError {
    #[error("`{0}` is not a limit; write one like Cy=1% or Ir=5000")]
    Syntax(String),
    #[error("`{0}` is neither a percentage like 0.5% nor an amount like 5000 or 2M")]
    Amount(String),
    #[error("there is a limit on {event}, but the events that both sides have are {known}")]
    UnknownEvent { event: String, known: String },
}

impl Allowance {
    pub fn is_exceeded_by(self, change: Change) -> bool {
        let rise = u128::from(change.new.saturating_sub(change.old));
        match self {
            Allowance::Absolute(amount) => rise > amount.into(),
            Allowance::Relative(steps) => {
                rise * u128::from(100 * STEPS_PER_PERCENT)
                    > u128::from(change.old) * u128::from(steps)
            }
        }
    }
}

impl FromStr for Allowance {
    type Err = LimitError;

    fn from_str(text: &str) -> Result<Self, LimitError> {
        let plain = text.trim().replace('_', "");
        let number = plain.trim_end_matches(['%', 'k', 'M', 'G']);
        let scaled = |scale: u64| {
            let value = number.trim().parse::<f64>().ok()? * scale as f64;
            (0.0..u64::MAX as f64).contains(&value).then(|| value.round() as u64)
        };
        let allowance = match &plain[number.len()..] {
            "%" => scaled(STEPS_PER_PERCENT).map(Allowance::Relative),
            // `0.5` was surely meant as a percentage, and would act as zero.
            "" => number.parse().ok().map(Allowance::Absolute),
            "k" => scaled(1_000).map(Allowance::Absolute),
            "M" => scaled(1_000_000).map(Allowance::Absolute),
            "G" => scaled(1_000_000_000).map(Allowance::Absolute),
            _ => None,
        };
        allowance.ok_or_else(|| LimitError::Amount(text.to_owned()))
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Allowance::Relative(steps) => write!(f, "{}%", steps as f64 / STEPS_PER_PERCENT as f64),
            Allowance::Absolute(amount) => write!(f, "{amount}"),
        }
    }
}

impl FromStr for Limit {
    type Err = LimitError;

    fn from_str(text: &str) -> Result<Self, LimitError> {
        match text.split_once('=') {
            Some((event, amount)) if !event.trim().is_empty() => {
                Ok(Limit { event: event.trim().to_owned(), allowance: amount.parse()? })
            }
            _ => Err(LimitError::Syntax(text.to_owned())),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}", self.event, self.allowance)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rise_of_exactly_the_limit_passes() {
        for (limit, old, highest) in [
            ("0.1%", 1_000_000, 1_001_000),
            ("0.07 %", 100_000, 100_070),
            ("0%", 5, 5),
            ("10%", 0, 0),
            ("1_500", 10, 1510),
            ("1.5k", 10, 1510),
        ] {
            let allowance: Allowance = limit.parse().unwrap();
            assert!(!allowance.is_exceeded_by(Change { old, new: highest }), "{limit}");
            assert!(allowance.is_exceeded_by(Change { old, new: highest + 1 }), "{limit}");
            assert!(!allowance.is_exceeded_by(Change { old, new: 0 }), "{limit}");
        }
    }

    #[test]
    fn malformed_limits_are_refused() {
        for text in ["Ir", "=1%", "Ir=", "Ir=-1%", "Ir=0.5", "Ir=NaN%", "Ir=1%%", "Ir=1e30G"] {
            assert!(text.parse::<Limit>().is_err(), "{text}");
        }
    }
}
