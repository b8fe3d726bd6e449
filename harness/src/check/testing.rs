//! Measurements for unit tests.

use emul_profile::diff::{FunctionCosts, Summary};

use super::measurement::Measurement;

/// Each function's instructions.
pub(super) type Run<'a> = &'a [(&'a str, u64)];

pub(super) fn measurement(runs: &[Run<'_>]) -> Measurement {
    let mut measurement = Measurement::new([].into_iter());
    for run in runs {
        let costs = |cost| FunctionCosts { exclusive: vec![cost], ..FunctionCosts::default() };
        measurement.add(Summary {
            events: vec!["Ir".to_owned()],
            totals: vec![run.iter().map(|(_, cost)| cost).sum()],
            functions: run.iter().map(|&(name, cost)| (name.to_owned(), costs(cost))).collect(),
            ..Summary::default()
        });
    }
    measurement
}
