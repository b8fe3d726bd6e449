//! The processes of a parallel job.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::Header;
use crate::provenance::values;

const KEY: &str = "Rank";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    pub number: u32,
    /// How many the job has, if its launcher says.
    pub size: Option<u32>,
}

impl Rank {
    pub fn of(header: &Header) -> Option<Self> {
        values(header, KEY).find_map(Self::parse)
    }

    pub fn record_in(self, header: &mut Header) {
        header.describe(KEY, self.to_string());
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        Some(match text.split_once(" of ") {
            Some((number, size)) => {
                Self { number: number.parse().ok()?, size: Some(size.parse().ok()?) }
            }
            None => Self { number: text.parse().ok()?, size: None },
        })
    }

    /// The numbers that `present` lacks: below `size`, or else below the greatest.
    pub(crate) fn missing(present: &BTreeSet<u32>, size: Option<u32>) -> Vec<RangeInclusive<u32>> {
        let size = size.or(present.last().copied()).unwrap_or(0);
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
        write!(out, "{}", self.number)?;
        self.size.map_or(Ok(()), |size| write!(out, " of {size}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_ranks_come_in_ranges() {
        assert_eq!(Rank::missing(&(0..6).collect(), Some(6)), []);
        assert_eq!(Rank::missing(&[1, 2, 9].into(), Some(6)), [0..=0, 3..=5]);
        assert_eq!(Rank::missing(&[1, 2, 9].into(), None), [0..=0, 3..=8]);
    }
}
