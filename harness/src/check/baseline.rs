//! The committed costs that a check compares with.
//!
//! The file is meant to be reviewed and merged: one fact a line, in the order of the names, with no
//! times, paths or hosts. To stay small it lists only the costlier functions, and beside them the
//! most that any other costs, so that a function that is not listed can still be shown to have grown.
//! Lines have only their costs there, because their numbers change with every edit above them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::num::NonZeroU64;

use emul_profile::Description;
use serde::Deserialize;
use toml::Spanned;
use toml_writer::{ToTomlKey, ToTomlValue};

use super::measurement::{Charge, Costs, Measurement, Spread, is_in_cycles, summed_iterations};
use crate::toml_file::{FileError, TomlFile};

/// Unknown keys are refused, so new ones need a new version. 2 added `mine` and those of cases.
const VERSION: u32 = 2;
/// For each event, a function is listed if it is among this many costliest ...
const MOST_FUNCTIONS: usize = 100;
/// ... and has at least one part in this many of the total.
const SMALLEST_SHARE: u64 = 2000;
/// Of the lines of one function that have such a share.
pub(super) const MOST_LINES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Baseline {
    pub(super) records: BTreeMap<String, Record>,
}

/// One benchmark's part of the baseline.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Record {
    /// For a case of a suite, how many iterations all costs here are the sum of.
    pub(super) iterations: Option<NonZeroU64>,
    /// For a case, where in its page the stack pointer was.
    pub(super) stack_offset: Option<u64>,
    model: BTreeMap<String, String>,
    /// Means over the seeds.
    totals: Costs,
    /// The least and the greatest total, of the events in which the seeds differ.
    #[serde(default)]
    ranges: BTreeMap<String, [u64; 2]>,
    /// The most that a function that is not listed costs. Only these events have functions.
    unlisted: Costs,
    functions: BTreeMap<String, Costs>,
    /// Version 1 has none.
    #[serde(default)]
    mine: Mine,
}

/// The user's functions, each with the library code that it calls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Mine {
    unlisted: Costs,
    functions: BTreeMap<String, Costs>,
    /// For each function and event, what the costliest lines cost, in falling order.
    lines: BTreeMap<String, BTreeMap<String, Vec<u64>>>,
}

impl Baseline {
    pub(super) fn read(file: &TomlFile) -> Result<Self, FileError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: Spanned<u32>,
        }
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Contents {
            #[serde(rename = "version")]
            _version: u32,
            #[serde(default)]
            bench: BTreeMap<String, Record>,
        }
        let Versioned { version } = file.parse()?;
        if !(1..=VERSION).contains(version.get_ref()) {
            let problem =
                format!("this emul reads versions 1 to {VERSION} of the format, not {version}");
            return Err(file.error_at(version.span().start, problem));
        }
        Ok(Self { records: file.parse::<Contents>()?.bench })
    }
}

impl Record {
    pub(super) fn of(measurement: &Measurement) -> Self {
        let totals = measurement.totals();
        let (functions, unlisted) = list(measurement, Charge::Own, &totals);
        Self {
            iterations: measurement.iterations.and_then(NonZeroU64::new),
            stack_offset: measurement.stack_offset,
            model: measurement.model.iter().map(|it| (it.key.clone(), it.value.clone())).collect(),
            totals: totals.iter().map(|(event, it)| (event.clone(), it.mean)).collect(),
            ranges: (totals.iter().filter(|(_, it)| it.varies()))
                .map(|(event, it)| (event.clone(), [it.least, it.greatest]))
                .collect(),
            unlisted,
            functions,
            mine: Mine::of(measurement, &totals),
        }
    }

    /// What a function cost, if it is listed, and the most that one can have cost that is not.
    /// `None` if the event has no functions.
    pub(super) fn cost(
        &self,
        charge: Charge,
        function: &str,
        event: &str,
    ) -> Option<(Option<u64>, u64)> {
        let (functions, unlisted) = match charge {
            Charge::Own => (&self.functions, &self.unlisted),
            Charge::Mine => (&self.mine.functions, &self.mine.unlisted),
        };
        let listed = functions.get(function).and_then(|costs| costs.get(event));
        Some((listed.copied(), *unlisted.get(event)?))
    }

    /// What the costliest lines of one of the user's functions cost.
    pub(super) fn lines(&self, function: &str, event: &str) -> &[u64] {
        self.mine.lines.get(function).and_then(|it| it.get(event)).map_or(&[], Vec::as_slice)
    }

    /// What it would be for another number of iterations.
    pub(super) fn scaled_to(&self, iterations: Option<u64>) -> Self {
        let scale = |event: &str, cost: &mut u64| {
            let [from, to] = [self.iterations.map(u64::from), iterations]
                .map(|it| u128::from(summed_iterations(event, it)));
            *cost = ((u128::from(*cost) * to + from / 2) / from).try_into().unwrap_or(u64::MAX);
        };
        let mut scaled = Self { iterations: iterations.and_then(NonZeroU64::new), ..self.clone() };
        let Self { totals, ranges, unlisted, functions, mine, .. } = &mut scaled;
        let functions = functions.values_mut().chain(mine.functions.values_mut());
        let costs = [totals, unlisted, &mut mine.unlisted].into_iter().chain(functions);
        costs.flatten().for_each(|(event, cost)| scale(event, cost));
        let ranges = ranges.iter_mut().map(|(event, range)| (event, &mut range[..]));
        let lines = mine.lines.values_mut().flatten().map(|(event, it)| (event, &mut it[..]));
        for (event, costs) in ranges.chain(lines) {
            costs.iter_mut().for_each(|cost| scale(event, cost));
        }
        scaled
    }

    /// If its cycles are by another version of the same machine's model, the rest of it still holds.
    pub(super) fn without_outdated_cycles(&self, model: &[Description]) -> Option<Self> {
        let now = model.iter().find(|it| it.key == Description::MACHINE)?;
        let [(old_name, old_version), (name, version)] =
            [self.model.get(Description::MACHINE)?, &now.value].map(|it| name_and_version(it));
        (old_name == name && old_version != version).then(|| {
            let mut rest = self.clone();
            rest.model.remove(Description::MACHINE);
            rest.totals.retain(|event, _| !is_in_cycles(event));
            rest
        })
    }

    pub(super) fn model(&self) -> Vec<Description> {
        self.model.clone().into_iter().map(|(key, value)| Description { key, value }).collect()
    }

    pub(super) fn total(&self, event: &str) -> Option<Spread> {
        let mean = *self.totals.get(event)?;
        Some(match self.ranges.get(event) {
            Some(&[least, greatest]) => Spread { least, mean, greatest },
            None => Spread::exactly(mean),
        })
    }
}

/// A machine is described as `NAME VERSION DIGEST`.
fn name_and_version(machine: &str) -> (Option<&str>, Option<&str>) {
    let mut words = machine.rsplitn(3, ' ').skip(1);
    let version = words.next();
    (words.next(), version)
}

impl Mine {
    fn of(measurement: &Measurement, totals: &BTreeMap<String, Spread>) -> Self {
        let (functions, unlisted) = list(measurement, Charge::Mine, totals);
        let of_event = |function: &str, event: &String| {
            let lines = measurement.lines(function, event).into_iter();
            let lines =
                lines.filter(|(line, cost)| line.number != 0 && *cost >= smallest(totals[event]));
            let costs: Vec<u64> = lines.take(MOST_LINES).map(|(_, cost)| cost).collect();
            (!costs.is_empty()).then(|| (event.clone(), costs))
        };
        let lines = functions.keys().filter_map(|name| {
            let lines = BTreeMap::from_iter(unlisted.keys().filter_map(|it| of_event(name, it)));
            (!lines.is_empty()).then(|| (name.clone(), lines))
        });
        Self { lines: lines.collect(), unlisted, functions }
    }
}

/// The costlier functions, and the most that any other costs.
fn list(
    measurement: &Measurement,
    charge: Charge,
    totals: &BTreeMap<String, Spread>,
) -> (BTreeMap<String, Costs>, Costs) {
    let events = &measurement.function_events;
    let mut listed = BTreeSet::new();
    for event in events {
        let mut costly: Vec<_> = measurement.functions(charge, event).collect();
        costly.retain(|&(_, cost)| cost >= smallest(totals[event]));
        costly.sort_by_key(|&(_, cost)| Reverse(cost));
        listed.extend(costly.into_iter().take(MOST_FUNCTIONS).map(|(name, _)| name));
    }
    let costs = |cost_in: &dyn Fn(&str) -> u64| -> Costs {
        events.iter().map(|event| (event.clone(), cost_in(event))).collect()
    };
    let most_unlisted = |event: &str| {
        let rest = measurement.functions(charge, event).filter(|(name, _)| !listed.contains(name));
        rest.map(|(_, cost)| cost).max().unwrap_or(0)
    };
    let function = |&name: &&str| (name.into(), costs(&|it| measurement.cost(charge, name, it)));
    (listed.iter().map(function).collect(), costs(&most_unlisted))
}

fn smallest(total: Spread) -> u64 {
    (total.mean / SMALLEST_SHARE).max(1)
}

impl fmt::Display for Baseline {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "# What `emul check` compares with. `emul check --update` writes it again.")?;
        writeln!(out, "version = {VERSION}")?;
        for (name, record) in &self.records {
            let bench = format!("bench.{}", name.to_toml_key());
            if let Some(iterations) = record.iterations {
                writeln!(out, "\n[{bench}]\niterations = {iterations}")?;
                record
                    .stack_offset
                    .iter()
                    .try_for_each(|it| writeln!(out, "stack_offset = {it}"))?;
            }
            write_table(out, &bench, "model", &record.model, ToTomlValue::to_toml_value)?;
            write_table(out, &bench, "totals", &record.totals, u64::to_string)?;
            if !record.ranges.is_empty() {
                write_table(out, &bench, "ranges", &record.ranges, |range| format!("{range:?}"))?;
            }
            write_table(out, &bench, "functions", &record.functions, ToTomlValue::to_toml_value)?;
            write_table(out, &bench, "unlisted", &record.unlisted, u64::to_string)?;
            let (mine, Mine { unlisted, functions, lines }) = (bench + ".mine", &record.mine);
            if !unlisted.is_empty() {
                write_table(out, &mine, "functions", functions, ToTomlValue::to_toml_value)?;
                write_table(out, &mine, "lines", lines, ToTomlValue::to_toml_value)?;
                write_table(out, &mine, "unlisted", unlisted, u64::to_string)?;
            }
        }
        Ok(())
    }
}

fn write_table<T>(
    out: &mut fmt::Formatter<'_>,
    parent: &str,
    name: &str,
    rows: &BTreeMap<String, T>,
    spell: impl Fn(&T) -> String,
) -> fmt::Result {
    writeln!(out, "\n[{parent}.{name}]")?;
    rows.iter()
        .try_for_each(|(key, value)| writeln!(out, "{} = {}", key.to_toml_key(), spell(value)))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::super::testing::measurement;
    use super::*;

    fn parse(text: &str) -> Result<Baseline, FileError> {
        Baseline::read(&TomlFile::decode(Path::new("baseline"), text.as_bytes())?)
    }

    #[test]
    fn any_names_survive_the_file() {
        let runs: [&[_]; 2] = [&[("operator\"\" _km('\\n')\n\u{7f}", 7)], &[("a.b = [é]", 10)]];
        let records = [("a \"b\".c".to_owned(), Record::of(&measurement(&runs)))].into();
        let baseline = Baseline { records };
        assert_eq!(parse(&baseline.to_string()).unwrap(), baseline);
    }

    #[test]
    fn cheap_functions_leave_only_a_bound() {
        let record = Record::of(&measurement(&[&[("hot", 1_000_000), ("a", 300), ("b", 40)]]));
        assert_eq!(record.functions.keys().collect::<Vec<_>>(), ["hot"]);
        assert_eq!(record.unlisted["Ir"], 300);
    }

    #[test]
    fn a_case_of_no_iterations_is_refused() {
        let error = parse("version = 2\n[bench.a]\niterations = 0").unwrap_err().to_string();
        assert!(error.starts_with("baseline:3:") && error.contains("nonzero"), "{error}");
    }

    #[test]
    fn another_version_is_refused_before_its_keys_are() {
        let error = parse("version = 3\nfuture = true").unwrap_err().to_string();
        assert_eq!(error, "baseline:1: this emul reads versions 1 to 2 of the format, not 3");
    }
}
