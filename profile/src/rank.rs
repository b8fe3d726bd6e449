//! The processes of a parallel job.

use std::collections::BTreeSet;

use crate::Header;

const KEY: &str = "Rank";
/// More gaps than this are not worth listing.
const MOST_GAPS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub number: u32,
    /// How many the job has.
    pub size: u32,
}

impl Rank {
    pub fn of(header: &Header) -> Option<Self> {
        let description = header.descriptions.iter().find(|it| it.key == KEY)?;
        let (number, size) = description.value.split_once(" of ")?;
        Some(Self { number: number.parse().ok()?, size: size.parse().ok()? })
    }

    pub fn record_in(self, header: &mut Header) {
        header.describe(KEY, format!("{} of {}", self.number, self.size));
    }

    /// A sentence about the ranks that `present` lacks, if any.
    pub fn name_missing(present: &BTreeSet<Self>) -> Option<String> {
        let size = present.iter().map(|rank| rank.size).max()?;
        let mut next = 0;
        let gap_before = |number: u32| {
            let first = std::mem::replace(&mut next, number.saturating_add(1));
            match number.saturating_sub(first) {
                0 => None,
                1 => Some(first.to_string()),
                _ => Some(format!("{first}-{}", number - 1)),
            }
        };
        let numbers = present.iter().map(|rank| rank.number).chain([size]);
        let gaps: Vec<String> = numbers.filter_map(gap_before).collect();
        let list = gaps[..gaps.len().min(MOST_GAPS)].join(", ");
        let more = if gaps.len() > MOST_GAPS { " and more" } else { "" };
        (!gaps.is_empty())
            .then(|| format!("Of {size} ranks, there is no profile for rank {list}{more}."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_ranks_are_named_in_ranges() {
        let missing = |numbers: &[u32]| {
            Rank::name_missing(&numbers.iter().map(|&number| Rank { number, size: 6 }).collect())
        };
        assert_eq!(missing(&[0, 1, 2, 3, 4, 5]), None);
        assert!(missing(&[1, 2]).unwrap().ends_with("rank 0, 3-5."));
    }
}
