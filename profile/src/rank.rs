//! The processes of a parallel job.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::Header;
use crate::provenance::{Ordinal, values};

const KEY: &str = "Rank";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    pub number: u32,
    /// How many the job has.
    pub size: u32,
}

impl Rank {
    pub fn of(header: &Header) -> Option<Self> {
        values(header, KEY).find_map(Self::parse)
    }

    pub fn record_in(self, header: &mut Header) {
        header.describe(KEY, self.to_string());
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let Ordinal { number, of } = Ordinal::parse(text)?;
        Some(Self { number: number.try_into().ok()?, size: of.try_into().ok()? })
    }

    /// The numbers below `size` that `present` lacks.
    pub(crate) fn missing(present: &BTreeSet<u32>, size: u32) -> Vec<RangeInclusive<u32>> {
        let mut next = 0;
        let range_before = |number: u32| {
            let first = std::mem::replace(&mut next, number.saturating_add(1));
            (first < number).then(|| first..=number - 1)
        };
        present.range(..size).copied().chain([size]).filter_map(range_before).collect()
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} of {}", self.number, self.size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_ranks_come_in_ranges() {
        assert_eq!(Rank::missing(&(0..6).collect(), 6), []);
        assert_eq!(Rank::missing(&[1, 2, 9].into(), 6), [0..=0, 3..=5]);
    }
}
