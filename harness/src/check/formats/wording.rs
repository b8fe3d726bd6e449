//! The words and rows that the formats for people share.

use std::collections::BTreeMap;

use emul_report::text::{grouped, signed_percent};

use crate::check::comparison::{Comparison, Verdict};
use crate::check::measurement::{Charge, ELAPSED, SourceLine, Spread};
use crate::check::outcome::{BenchOutcome, Outcome, Status};

pub(super) const TOTALS_TITLES: [&str; 8] =
    ["Benchmark", "Event", "Baseline", "Now", "Change", "Range", "Limit", "Result"];
pub(super) const CULPRIT_TITLES: [&str; 6] =
    ["Rise", "Baseline", "Now", "Function", "Line", "Called from"];

/// How often one note is printed, each time for another benchmark.
const MOST_REPEATS: usize = 3;

/// A line of the table of totals.
pub(super) struct Row {
    /// The benchmark's name is on its first line only.
    pub(super) cells: [String; 8],
    pub(super) status: Status,
}

pub(super) fn rows(bench: &BenchOutcome) -> Vec<Row> {
    let mut rows: Vec<_> = bench.comparisons.iter().filter(|it| it.is_shown()).map(row).collect();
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
        comparison.old.map(|old| amount(comparison, old.mean)).unwrap_or_default(),
        amount(comparison, comparison.new.mean),
        change(comparison),
        range(comparison.new),
        comparison.limit.map(|limit| limit.to_string()).unwrap_or_default(),
        result.to_owned(),
    ];
    Row { cells, status }
}

/// A cost for one iteration, with decimals where a small change would not show without.
fn amount(comparison: &Comparison, cost: u64) -> String {
    match comparison.per_iteration(cost) {
        _ if comparison.iterations == 1 => grouped(cost),
        small @ ..999.0 => format!("{small:.2}"),
        large => grouped(large.round() as u64),
    }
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
    let (event, rise, change) = (&comparison.event, amount(comparison, rise), change(comparison));
    if comparison.is_over_cap() {
        let total = amount(comparison, comparison.new.mean);
        return format!("{event} is {total} ({change}), and its limit is {limit}");
    }
    let found = format!("{event} rose by {rise} ({change}), and its limit is {limit}");
    match comparison.culprits.is_empty() {
        true if event == ELAPSED => format!(
            "{found}. With `--keep DIR`, `emul report --threads` shows what the threads wait for"
        ),
        true => format!("{found}. The baseline does not show in which functions"),
        false => found,
    }
}

pub(super) fn culprits(comparison: &Comparison) -> impl Iterator<Item = [String; 6]> {
    let has_mine = comparison.culprits.iter().any(|it| it.charge == Charge::Mine);
    comparison.culprits.iter().map(move |culprit| {
        let (at_least, at_most) = if culprit.was_listed { ("", "") } else { (">= ", "<= ") };
        [
            format!("{at_least}+{}", amount(comparison, culprit.rise())),
            format!("{at_most}{}", amount(comparison, culprit.cost.old)),
            amount(comparison, culprit.cost.new),
            culprit.function.clone(),
            match culprit.charge {
                Charge::Own if has_mine => "(library)".to_owned(),
                _ => position(&culprit.line),
            },
            culprit.caller.clone().unwrap_or_default(),
        ]
    })
}

/// `main.c:12`, or as much of that as is known.
fn position(line: &SourceLine) -> String {
    let file = line.file.as_deref().and_then(|it| it.rsplit('/').next()).unwrap_or_default();
    if line.number == 0 { file.to_owned() } else { format!("{file}:{}", line.number) }
}

/// Each note with whom it is about: a benchmark, or how many if they are more than a few.
pub(super) fn notes(benches: &[BenchOutcome]) -> Vec<(String, &str)> {
    let mut about = BTreeMap::<&str, Vec<&str>>::new();
    for bench in benches {
        bench.notes.iter().for_each(|note| about.entry(note).or_default().push(&bench.name));
    }
    let mut notes = Vec::new();
    for (note, names) in about {
        match &names[..] {
            [first, rest @ ..] if rest.len() >= MOST_REPEATS => {
                notes.push((format!("{first} and {} more", rest.len()), note));
            }
            _ => notes.extend(names.iter().map(|&name| (name.to_owned(), note))),
        }
    }
    notes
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
