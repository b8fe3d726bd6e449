//! For scripts and dashboards: every event, whether it has a limit or not.

use serde_json::{Map, Value, json};

use crate::check::comparison::{Comparison, Verdict};
use crate::check::culprits::Culprit;
use crate::check::measurement::{Charge, Spread};
use crate::check::outcome::{BenchOutcome, Outcome, Status};

const VERSION: u32 = 1;

pub(super) fn render(outcome: &Outcome) -> Value {
    json!({
        "version": VERSION,
        "status": status(outcome.status()),
        "updated": outcome.is_update && outcome.status() == Status::Passed,
        "benchmarks": outcome.benches.iter().map(bench).collect::<Value>(),
    })
}

fn bench(bench: &BenchOutcome) -> Value {
    let events = bench.comparisons.iter().map(|it| (it.event.clone(), comparison(it)));
    json!({
        "name": bench.name,
        "status": status(bench.status()),
        "error": bench.failure.as_ref().map(|it| json!({ "cause": it.cause, "stderr": it.stderr })),
        "iterations": bench.iterations,
        "events": events.collect::<Map<_, _>>(),
        "notes": bench.notes,
    })
}

fn comparison(comparison: &Comparison) -> Value {
    let range = |spread: Spread| [spread.least, spread.greatest].map(|it| amount(comparison, it));
    json!({
        "old": comparison.old.map(|old| amount(comparison, old.mean)),
        "new": amount(comparison, comparison.new.mean),
        "old_range": comparison.old.map(range),
        "new_range": range(comparison.new),
        "limit": comparison.limit.map(|limit| limit.to_string()),
        "verdict": match comparison.verdict {
            Verdict::Unjudged => None,
            Verdict::Within => Some("within"),
            Verdict::WithinSpread => Some("overlapping"),
            Verdict::Improved => Some("improved"),
            Verdict::Regressed => Some("regressed"),
        },
        "culprits": comparison.culprits.iter().map(|it| culprit(comparison, it)).collect::<Value>(),
    })
}

fn amount(comparison: &Comparison, cost: u64) -> Value {
    if comparison.iterations == 1 { cost.into() } else { comparison.per_iteration(cost).into() }
}

fn culprit(comparison: &Comparison, culprit: &Culprit) -> Value {
    json!({
        "name": culprit.function,
        "old": amount(comparison, culprit.cost.old),
        "old_is_upper_bound": !culprit.was_listed,
        "new": amount(comparison, culprit.cost.new),
        "includes_libraries": culprit.charge == Charge::Mine,
        "file": culprit.line.file,
        "line": (culprit.line.number != 0).then_some(culprit.line.number),
        "caller": culprit.caller,
    })
}

fn status(status: Status) -> &'static str {
    match status {
        Status::Passed => "passed",
        Status::Regressed => "regressed",
        Status::Failed => "error",
    }
}
