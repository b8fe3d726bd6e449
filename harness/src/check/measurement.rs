//! What the runs of one benchmark counted.

use std::collections::{BTreeMap, BTreeSet};

use emul_profile::diff::Summary;
use emul_profile::{Description, Profile, stable_name};

/// Their functions are always recorded, so that a limit on one can be added later.
pub(super) const USUAL_EVENTS: [&str; 2] = ["Cy", "Ir"];
/// Comes with the count of system calls, but is the host's time and not the program's work.
const UNREPEATABLE_EVENT: &str = "sysTime";

/// The predicted length of the run in cycles, which belongs to no function.
pub(super) const ELAPSED: &str = "elapsed";

pub(super) fn is_in_cycles(event: &str) -> bool {
    event.starts_with("Cy") || event == ELAPSED
}

/// An amount for each event, by its name.
pub(super) type Costs = BTreeMap<String, u64>;

/// An event's total over the seeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Spread {
    pub(super) least: u64,
    pub(super) mean: u64,
    pub(super) greatest: u64,
}

impl Spread {
    pub(super) fn exactly(total: u64) -> Self {
        Self { least: total, mean: total, greatest: total }
    }

    pub(super) fn varies(self) -> bool {
        self.least != self.greatest
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Measurement {
    pub(super) model: Vec<Description>,
    /// Each event's total in each run.
    samples: BTreeMap<String, Vec<u64>>,
    /// The events that `functions` has costs for.
    pub(super) function_events: BTreeSet<String>,
    /// Each function's own costs, summed over the runs.
    functions: BTreeMap<String, Costs>,
    /// Who calls each function most often.
    pub(super) callers: BTreeMap<String, String>,
    /// For a case of a suite, how many iterations all costs here are the sum of.
    pub(super) iterations: Option<u64>,
    runs: u64,
}

impl Measurement {
    pub(super) fn new<'a>(limited_events: impl Iterator<Item = &'a str>) -> Self {
        let function_events = limited_events.chain(USUAL_EVENTS).map(str::to_owned).collect();
        Self { function_events, ..Self::default() }
    }

    pub(super) fn add_profile(&mut self, profile: &Profile) {
        if self.runs == 0 {
            self.callers = main_callers(profile);
        }
        self.add(Summary::of(profile));
    }

    pub(super) fn add(&mut self, run: Summary) {
        self.runs += 1;
        self.model = run.model;
        self.function_events.retain(|event| run.events.contains(event));
        for (event, &total) in run.events.iter().zip(&run.totals) {
            if event != UNREPEATABLE_EVENT {
                self.samples.entry(event.clone()).or_default().push(total);
            }
        }
        for (name, costs) in run.functions {
            let sums = self.functions.entry(name).or_default();
            for (event, cost) in run.events.iter().zip(costs.exclusive) {
                if cost > 0 && self.function_events.contains(event) {
                    *sums.entry(event.clone()).or_default() += cost;
                }
            }
        }
    }

    pub(super) fn add_elapsed(&mut self, cycles: u64) {
        self.samples.entry(ELAPSED.to_owned()).or_default().push(cycles);
    }

    pub(super) fn totals(&self) -> BTreeMap<String, Spread> {
        let spread = |samples: &[u64]| Spread {
            least: samples.iter().copied().min().unwrap_or(0),
            mean: self.mean(samples.iter().sum()),
            greatest: samples.iter().copied().max().unwrap_or(0),
        };
        self.samples.iter().map(|(event, samples)| (event.clone(), spread(samples))).collect()
    }

    /// Each function's mean own cost in one event, by name.
    pub(super) fn functions(&self, event: &str) -> impl Iterator<Item = (&str, u64)> {
        self.functions.keys().map(move |name| (name.as_str(), self.cost(name, event)))
    }

    pub(super) fn cost(&self, function: &str, event: &str) -> u64 {
        self.functions
            .get(function)
            .and_then(|costs| costs.get(event))
            .map_or(0, |&it| self.mean(it))
    }

    fn mean(&self, sum: u64) -> u64 {
        (sum + self.runs / 2) / self.runs
    }
}

fn main_callers(profile: &Profile) -> BTreeMap<String, String> {
    let names = profile.functions.iter().map(|it| stable_name(&profile.names.text(it.name)));
    let names: Vec<String> = names.collect();
    let mut counts: BTreeMap<(&str, &str), u64> = BTreeMap::new();
    for call in profile.calls.keys() {
        let ends = [call.caller, call.callee].map(|end| profile.contexts[end.index()].function);
        if let [Some(caller), Some(callee)] = ends.map(|end| Some(&*names[end?.index()]))
            && caller != callee
        {
            *counts.entry((callee, caller)).or_default() += call.count;
        }
    }
    let mut edges: Vec<_> = counts.into_iter().collect();
    edges.sort_by_key(|&(_, count)| count);
    // Of a callee's edges, the map keeps the last.
    edges.into_iter().map(|((callee, caller), _)| (callee.to_owned(), caller.to_owned())).collect()
}
