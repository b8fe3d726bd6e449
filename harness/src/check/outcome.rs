//! What a check found.

use std::path::PathBuf;

use emul_profile::model_difference;

use super::baseline::Record;
use super::comparison::{Comparison, Verdict};
use super::config::Bench;
use super::measure::Measured;
use super::measurement::{ELAPSED, Measurement, is_in_cycles};
use super::runner::Failure;

/// From best to worst; the value is the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Passed = 0,
    Regressed = 1,
    /// There is no verdict: the benchmark did not run through, or does not match the baseline.
    Failed = 2,
}

#[derive(Clone, Debug)]
pub struct Outcome {
    /// The worst first, and otherwise in the order of the configuration.
    pub(super) benches: Vec<BenchOutcome>,
    pub(super) baseline: PathBuf,
    pub(super) is_update: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct BenchOutcome {
    pub(super) name: String,
    /// For a case of a suite, how many iterations were measured.
    pub(super) iterations: Option<u64>,
    /// One for each event, unless it did not run through.
    pub(super) comparisons: Vec<Comparison>,
    pub(super) failure: Option<Failure>,
    pub(super) notes: Vec<String>,
}

impl Outcome {
    pub fn status(&self) -> Status {
        let worst = self.benches.iter().map(BenchOutcome::status).max();
        worst.unwrap_or(Status::Passed)
    }
}

impl BenchOutcome {
    /// An update accepts the new costs, so it shows the changes without judging them.
    pub(super) fn new(
        bench: &Bench,
        record: Option<&Record>,
        measured: &Result<Measured, Failure>,
        is_update: bool,
    ) -> Self {
        let name = bench.name.clone();
        let Measured { measurement, notes } = match measured {
            Ok(measured) => measured,
            Err(failure) => {
                return Self { name, failure: Some(failure.clone()), ..Self::default() };
            }
        };
        let rest = record.and_then(|record| record.without_outdated_cycles(&measurement.model));
        let record = rest.as_ref().or(record);
        let misfit = find_misfit(record, measurement);
        let record = record.filter(|_| misfit.is_none());
        let mismatch = misfit.or_else(|| find_missing_event(bench, record?, rest.is_some()));
        let record = record.map(|record| record.scaled_to(measurement.iterations));
        let comparisons = measurement.totals().into_iter().map(|total| {
            let limit = bench.limits.get(&total.0).copied();
            let comparison = Comparison::new(total, limit, record.as_ref(), measurement);
            if is_update { comparison.unjudged() } else { comparison }
        });
        let advice =
            |problem| format!("{problem}; run `emul check --update` and commit the baseline");
        let cause =
            find_unknown_event(bench, measurement).or(mismatch.filter(|_| !is_update).map(advice));
        let comparisons: Vec<_> = comparisons.collect();
        let is_new = |it: &&Comparison| it.limit.is_some() && it.old.is_none();
        let unjudged = comparisons.iter().filter(is_new).filter(|_| !is_update && cause.is_none());
        let unjudged = unjudged.map(|it| advice(format!("the baseline has no {}", it.event)));
        Self {
            name,
            iterations: measurement.iterations,
            notes: notes.iter().cloned().chain(unjudged).collect(),
            comparisons,
            failure: cause.map(Failure::from),
        }
    }

    /// A benchmark that only the baseline has. If it `is_part`, its suite or program is still there.
    pub(super) fn removed(name: String, is_part: bool, is_update: bool) -> Self {
        let place =
            if is_part { "among its program's cases or parts" } else { "in the configuration" };
        if is_update {
            return Self {
                name,
                notes: vec![format!("it is no longer {place}")],
                ..Self::default()
            };
        }
        let cause = format!(
            "it is in the baseline but not {place}; \
             put it back, or if it was renamed or removed, run `emul check --update`"
        );
        Self { name, failure: Some(cause.into()), ..Self::default() }
    }

    pub(super) fn status(&self) -> Status {
        match (&self.failure, self.with_verdict(Verdict::Regressed).next()) {
            (Some(_), _) => Status::Failed,
            (None, Some(_)) => Status::Regressed,
            (None, None) => Status::Passed,
        }
    }

    pub(super) fn with_verdict(&self, verdict: Verdict) -> impl Iterator<Item = &Comparison> {
        self.comparisons.iter().filter(move |comparison| comparison.verdict == verdict)
    }
}

fn find_unknown_event(bench: &Bench, measurement: &Measurement) -> Option<String> {
    let totals = measurement.totals();
    let unknown = bench.required_events().find(|event| !totals.contains_key(*event))?;
    if unknown == ELAPSED {
        return Some(format!("a limit on `{ELAPSED}` needs `--cores=N` among the `options`"));
    }
    let known = totals.into_keys().collect::<Vec<_>>().join(", ");
    Some(format!("`limits` has `{unknown}`, which is not one of its events: {known}"))
}

/// Why the record cannot serve as the benchmark's baseline.
fn find_misfit(record: Option<&Record>, new: &Measurement) -> Option<String> {
    let Some(record) = record else { return Some("it is not in the baseline".to_owned()) };
    let difference = model_difference(&record.model(), &new.model)?;
    Some(format!("the baseline is of another model, in which {difference}"))
}

fn find_missing_event(bench: &Bench, record: &Record, has_outdated_cycles: bool) -> Option<String> {
    let missing = bench.required_events().find(|event| record.total(event).is_none())?;
    Some(match has_outdated_cycles && is_in_cycles(missing) {
        true => format!("the baseline's {missing} is by another version of emul's cycle model"),
        false => format!("the baseline has no {missing}"),
    })
}
