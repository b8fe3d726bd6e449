//! The call tree from the top down, with each recursion folded once it has come round.

use std::cmp::Reverse;

use super::{Listing, Row, Subject};
use crate::analysis::stacks::{NodeId, Step};
use crate::analysis::{Analysis, Line};

pub(super) fn list(analysis: &Analysis, least_percent: f64, top: Option<usize>) -> Listing {
    let stacks = analysis.stacks().without_recursion(&analysis.frames, false);
    let (own, cost) = (stacks.own(), |id: NodeId| stacks.inclusive.row(id)[0]);
    let mut least = ((analysis.totals[0] as f64 * least_percent / 100.0) as u64).max(1);
    let mut costs: Vec<u64> = (1..stacks.nodes.len()).map(cost).filter(|&c| c >= least).collect();
    costs.sort_unstable_by_key(|&cost| Reverse(cost));
    if let Some(&last_shown) = top.and_then(|top| costs.get(top.checked_sub(1)?)) {
        least = last_shown;
    }

    let (mut rows, mut depth) = (Vec::new(), 0);
    for step in stacks.walk(|id| cost(id) >= least, |id| Reverse(cost(id))) {
        let Step::Enter(id) = step else {
            depth -= 1;
            continue;
        };
        let frame = stacks.nodes[id].frame;
        rows.push(Row {
            exclusive: Some(own.row(id).to_vec()),
            inclusive: Some(stacks.inclusive.row(id).to_vec()),
            depth: Some(depth),
            ..Row::new(Subject::Function(
                frame,
                Line { file: analysis.frames[frame].file, number: 0 },
            ))
        });
        depth += 1;
    }
    rows.truncate(top.unwrap_or(usize::MAX));
    Listing { about: None, omitted: costs.len() - rows.len(), rows }
}

/// The lines that join each row to its parent. An only child is not indented, so that long chains
/// of calls leave room for names.
pub(super) fn branches(rows: &[Row]) -> Vec<String> {
    /// Deeper trees lose their left edge.
    const MAX_INDENTS: usize = 16;
    let depths: Vec<usize> = rows.iter().filter_map(|row| row.depth).collect();
    let mut has_next_sibling = vec![false; depths.len()];
    let mut seen_at_depth: Vec<bool> = Vec::new();
    for (index, &depth) in depths.iter().enumerate().rev() {
        seen_at_depth.resize(depth + 1, false);
        has_next_sibling[index] = std::mem::replace(&mut seen_at_depth[depth], true);
    }

    // For each open depth, what rows below it are indented with, if anything.
    let mut indents: Vec<Option<&str>> = Vec::new();
    let branches = depths.iter().zip(has_next_sibling).map(|(&depth, has_next_sibling)| {
        let (branch, indent) = match (has_next_sibling, indents.len() > depth) {
            (true, _) => (Some("├─ "), Some("│  ")),
            (false, true) => (Some("└─ "), Some("   ")),
            (false, false) => (None, None),
        };
        indents.truncate(depth);
        let pieces: Vec<&str> = indents.iter().copied().chain([branch]).flatten().collect();
        indents.push(indent);
        pieces[pieces.len().saturating_sub(MAX_INDENTS)..].concat()
    });
    branches.collect()
}
