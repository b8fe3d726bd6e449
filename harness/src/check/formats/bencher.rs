//! The Bencher Metric Format, for keeping a history: each benchmark's measures, by name.

use serde_json::{Map, Value, json};

use crate::check::comparison::Comparison;
use crate::check::outcome::{BenchOutcome, Outcome};

/// A benchmark that did not run through has no measures, and is left out.
pub(super) fn render(outcome: &Outcome) -> Value {
    let measured = outcome.benches.iter().filter(|bench| !bench.comparisons.is_empty());
    Value::Object(measured.map(|bench| (bench.name.clone(), measures(bench))).collect())
}

fn measures(bench: &BenchOutcome) -> Value {
    let shown = bench.comparisons.iter().filter(|comparison| comparison.is_shown());
    shown.map(|it| (it.event.clone(), metric(it))).collect::<Map<_, _>>().into()
}

fn metric(comparison: &Comparison) -> Value {
    let [least, mean, greatest] =
        [comparison.new.least, comparison.new.mean, comparison.new.greatest]
            .map(|total| comparison.per_iteration(total));
    match comparison.new.varies() {
        true => json!({ "value": mean, "lower_value": least, "upper_value": greatest }),
        false => json!({ "value": mean }),
    }
}
