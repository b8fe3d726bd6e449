//! How ranks are put into words.

/// A longer list is cut.
const MOST_RANGES: usize = 6;

/// `rank 3` or `ranks 0-2, 5`. They must be sorted.
pub(super) fn ranks(ranks: &[u32]) -> String {
    let ranges: Vec<&[u32]> = ranks.chunk_by(|a, b| a + 1 == *b).collect();
    let range = |range: &&[u32]| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    };
    let list = Vec::from_iter(ranges.iter().take(MOST_RANGES).map(range)).join(", ");
    match ranges.iter().skip(MOST_RANGES).map(|range| range.len()).sum::<usize>() {
        0 if ranks.len() == 1 => format!("rank {list}"),
        0 => format!("ranks {list}"),
        more => format!("ranks {list} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn neighbours_are_joined() {
        assert_eq!([&[3][..], &[0, 1, 2, 5]].map(super::ranks), ["rank 3", "ranks 0-2, 5"]);
        assert_eq!(
            super::ranks(&[0, 2, 4, 6, 8, 10, 12, 13]),
            "ranks 0, 2, 4, 6, 8, 10 and 2 more"
        );
    }
}
