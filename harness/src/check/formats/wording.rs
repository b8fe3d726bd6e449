//! The words and rows that the formats for people share.

use emul_report::text::{grouped, signed_percent};

use crate::check::comparison::{Comparison, Culprit, Verdict};
use crate::check::measurement::Spread;
use crate::check::outcome::{BenchOutcome, Outcome, Status};

/// Shown even without a limit.
const USUAL_EVENTS: [&str; 2] = ["Cy", "Ir"];

pub(super) const TOTALS_TITLES: [&str; 8] =
    ["Benchmark", "Event", "Baseline", "Now", "Change", "Range", "Limit", "Result"];
pub(super) const CULPRIT_TITLES: [&str; 5] = ["Rise", "Baseline", "Now", "Function", "Called from"];

/// A line of the table of totals.
pub(super) struct Row {
    /// The benchmark's name is on its first line only.
    pub(super) cells: [String; 8],
    pub(super) status: Status,
}

pub(super) fn rows(bench: &BenchOutcome) -> Vec<Row> {
    let is_shown = |it: &&Comparison| it.limit.is_some() || USUAL_EVENTS.contains(&&*it.event);
    let mut rows: Vec<_> = bench.comparisons.iter().filter(is_shown).map(row).collect();
    if bench.failure.is_some() {
        if rows.is_empty() {
            rows.push(Row { cells: Default::default(), status: Status::Failed });
        }
        let Row { cells: [.., result], status } = &mut rows[0];
        (*result, *status) = ("ERROR".to_owned(), Status::Failed);
    }
    if let Some(Row { cells: [name, ..], .. }) = rows.first_mut() {
        name.clone_from(&bench.name);
    }
    rows
}

fn row(comparison: &Comparison) -> Row {
    let (result, status) = match comparison.verdict {
        Verdict::Unjudged => ("", Status::Passed),
        Verdict::Within => ("ok", Status::Passed),
        Verdict::WithinSpread => ("ok: ranges overlap", Status::Passed),
        Verdict::Improved => ("improved", Status::Passed),
        Verdict::Regressed => ("REGRESSED", Status::Regressed),
    };
    let cells = [
        String::new(),
        comparison.event.clone(),
        comparison.old.map(|old| grouped(old.mean)).unwrap_or_default(),
        grouped(comparison.new.mean),
        change(comparison),
        range(comparison.new),
        comparison.limit.map(|limit| limit.to_string()).unwrap_or_default(),
        result.to_owned(),
    ];
    Row { cells, status }
}

fn change(comparison: &Comparison) -> String {
    let Some(change) = comparison.change() else { return String::new() };
    change.percent().map_or_else(|| "from 0".to_owned(), signed_percent)
}

/// How far the least and the greatest are from the mean.
fn range(spread: Spread) -> String {
    let distance = |to: u64| signed_percent((to as f64 / spread.mean.max(1) as f64 - 1.0) * 100.0);
    match spread.varies() {
        true => format!("{} to {}", distance(spread.least), distance(spread.greatest)),
        false => String::new(),
    }
}

pub(super) fn regression(comparison: &Comparison) -> String {
    let rise = comparison.change().map_or(0, |change| change.new.saturating_sub(change.old));
    let limit = comparison.limit.map(|limit| limit.to_string()).unwrap_or_default();
    let (event, rise, change) = (&comparison.event, grouped(rise), change(comparison));
    let found = format!("{event} rose by {rise} ({change}), and its limit is {limit}");
    match comparison.culprits.is_empty() {
        true => format!("{found}. The baseline does not show in which functions"),
        false => found,
    }
}

pub(super) fn culprit(culprit: &Culprit) -> [String; 5] {
    let (at_least, at_most) = if culprit.was_listed { ("", "") } else { (">= ", "<= ") };
    [
        format!("{at_least}+{}", grouped(culprit.rise())),
        format!("{at_most}{}", grouped(culprit.cost.old)),
        grouped(culprit.cost.new),
        culprit.function.clone(),
        culprit.caller.clone().unwrap_or_default(),
    ]
}

/// The last word.
pub(super) fn conclusion(outcome: &Outcome) -> String {
    let count = |status| outcome.benches.iter().filter(|bench| bench.status() == status).count();
    let labels = [
        (Status::Failed, "with an error"),
        (Status::Regressed, "regressed"),
        (Status::Passed, "passed"),
    ];
    let counts = labels.iter().filter(|(status, _)| count(*status) > 0);
    let counts: Vec<_> =
        counts.map(|&(status, label)| format!("{} {label}", count(status))).collect();
    let (counts, baseline) = (counts.join(", "), outcome.baseline.display());
    let has_gain = outcome.benches.iter().any(|it| it.with_verdict(Verdict::Improved).count() > 0);
    match (outcome.status(), outcome.is_update) {
        (Status::Passed, true) => format!("Wrote {baseline}. Commit it."),
        (_, true) => format!("{counts}. Nothing was written to {baseline}."),
        (Status::Regressed, _) => {
            format!("{counts}. If the cost is intended, run `emul check --update`.")
        }
        (Status::Passed, _) if has_gain => {
            format!("{counts}. To hold on to the gain, run `emul check --update`.")
        }
        _ => format!("{counts}."),
    }
}
