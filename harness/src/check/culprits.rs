//! Who is responsible for a regression.
//!
//! The user's functions come first, each charged with the library code that it calls. The library
//! functions whose own cost rose follow, since the cause can be there too.

use std::cmp::Reverse;

use emul_profile::diff::Change;

use super::baseline::{MOST_LINES, Record};
use super::measurement::{Charge, Measurement, SourceLine, is_in_cycles};

const MOST_CULPRITS: usize = 8;
/// Room that the user's functions leave for those of libraries.
const LIBRARY_CULPRITS: usize = 3;
/// A function is named if it has at least one part in this many of the largest function's rise.
const SMALLEST_SHARE: u64 = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Culprit {
    pub(super) function: String,
    pub(super) charge: Charge,
    pub(super) cost: Change,
    /// Whether the baseline has the old cost. If not, `cost.old` is the most that it can have been.
    pub(super) was_listed: bool,
    /// In a function of the user's, the one that seems to have risen most.
    pub(super) line: SourceLine,
    /// The function that calls it most often.
    pub(super) caller: Option<String>,
}

impl Culprit {
    /// The least that it can have risen by.
    pub(super) fn rise(&self) -> u64 {
        self.cost.new.saturating_sub(self.cost.old)
    }
}

pub(super) fn find_culprits(event: &str, record: &Record, now: &Measurement) -> Vec<Culprit> {
    let [mut mine, mut others] =
        [Charge::Mine, Charge::Own].map(|it| risen(it, event, record, now));
    let largest = mine.iter().chain(&others).map(Culprit::rise).max().unwrap_or(0);
    mine.retain(|culprit| culprit.rise() >= largest / SMALLEST_SHARE);
    others.retain(|culprit| {
        culprit.rise() >= largest / SMALLEST_SHARE
            && (mine.is_empty() || !now.is_mine(&culprit.function))
    });
    mine.truncate(MOST_CULPRITS - others.len().min(LIBRARY_CULPRITS));
    others.truncate(if mine.is_empty() { MOST_CULPRITS } else { LIBRARY_CULPRITS });
    for Culprit { function, line, .. } in &mut mine {
        // Instructions tell best, since a line that is as it was has as many as before.
        let listed = record.cost(Charge::Mine, function, "Ir").and_then(|(listed, _)| listed);
        let does_more = listed.is_none_or(|old| now.cost(Charge::Mine, function, "Ir") > old);
        let event = if is_in_cycles(event) && does_more { "Ir" } else { event };
        *line = risen_line(record.lines(function, event), now.lines(function, event));
    }
    mine.into_iter().chain(others).collect()
}

/// The largest rise first.
fn risen(charge: Charge, event: &str, record: &Record, now: &Measurement) -> Vec<Culprit> {
    let risen = now.functions(charge, event).filter_map(|(function, new)| {
        let (listed, most_unlisted) = record.cost(charge, function, event)?;
        let old = listed.unwrap_or(most_unlisted);
        (new > old).then(|| Culprit {
            function: function.to_owned(),
            charge,
            cost: Change { old, new },
            was_listed: listed.is_some() || most_unlisted == 0,
            line: SourceLine::default(),
            caller: now.callers.get(function).cloned(),
        })
    });
    let mut culprits: Vec<_> = risen.collect();
    culprits.sort_by_key(|culprit| Reverse(culprit.rise()));
    culprits
}

/// The baseline knows lines only by their costs. So each old cost is paired with a line that has
/// it still, or else with the nearest, and a line that is left over is taken to be new.
fn risen_line(old: &[u64], mut new: Vec<(&SourceLine, u64)>) -> SourceLine {
    let anywhere = new.first().map(|&(line, _)| line);
    new.retain(|(line, _)| line.number != 0);
    let unlisted = old.get(MOST_LINES - 1).copied().unwrap_or(0);
    let (mut changed, mut rises) = (old.to_vec(), Vec::new());
    changed.retain(|&cost| {
        let same = new.iter().position(|&(_, now)| now == cost);
        same.map(|at| new.remove(at)).is_none()
    });
    for cost in changed {
        if let Some(nearest) = (0..new.len()).min_by_key(|&at| new[at].1.abs_diff(cost)) {
            let (line, now) = new.remove(nearest);
            rises.push((now.saturating_sub(cost), line));
        }
    }
    rises.extend(new.into_iter().map(|(line, now)| (now.saturating_sub(unlisted), line)));
    let risen = rises.into_iter().filter(|&(rise, _)| rise > 0).max().map(|(_, line)| line.clone());
    risen.unwrap_or_else(|| SourceLine { file: anywhere.and_then(|it| it.file.clone()), number: 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lines count from 1.
    fn blamed(old: &[u64], new: &[u64]) -> u32 {
        let lines = Vec::from_iter((1..=9).map(|number| SourceLine { file: None, number }));
        risen_line(old, lines.iter().zip(new.iter().copied()).collect()).number
    }

    #[test]
    fn the_line_that_rose_is_found_wherever_the_lines_have_moved() {
        assert_eq!(blamed(&[900, 500, 40], &[40, 500, 30, 900]), 3);
        assert_eq!(blamed(&[900, 500, 40], &[900, 40, 530]), 3);
        assert_eq!(blamed(&[900, 500, 40], &[1500, 900, 40, 2]), 1);
        assert_eq!(blamed(&[900, 500, 40], &[42, 930, 515]), 2);
        assert_eq!(blamed(&[900, 500], &[500, 900]), 0);
    }
}
