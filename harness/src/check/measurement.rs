//! What the runs of one benchmark counted.

use std::collections::{BTreeMap, BTreeSet};

use emul_profile::diff::Summary;
use emul_profile::{Description, Loaded, Profile, stable_name};
use emul_report::charged::{ChargedLine, to_my_lines};

/// Their functions are always recorded, so that a limit on one can be added later.
pub(super) const USUAL_EVENTS: [&str; 2] = ["Cy", "Ir"];
/// Comes with the count of system calls, but is the host's time and not the program's work.
const UNREPEATABLE_EVENT: &str = "sysTime";

/// The predicted length of the run in cycles, which belongs to no function.
pub(super) const ELAPSED: &str = "elapsed";

pub(super) fn is_in_cycles(event: &str) -> bool {
    event.starts_with("Cy") || event == ELAPSED
}

pub(super) const ALLOCATIONS: &str = "allocations";
const PEAK_HEAP: &str = "peak_heap";

/// Whether it takes `--heap` to count.
pub(super) fn is_of_heap(event: &str) -> bool {
    [ALLOCATIONS, "allocated_bytes", PEAK_HEAP, "unfreed_bytes", "temporaries", "lifetimes"]
        .contains(&event)
}

/// How many iterations a case's total is the sum of. Its peak is no sum.
pub(super) fn summed_iterations(event: &str, iterations: Option<u64>) -> u64 {
    iterations.filter(|_| event != PEAK_HEAP).unwrap_or(1).max(1)
}

/// Whom a cost is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Charge {
    /// The function that ran.
    Own,
    /// The user's function, which pays for the library code that it calls.
    Mine,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SourceLine {
    pub(super) file: Option<String>,
    /// 0 if it is not known.
    pub(super) number: u32,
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
    /// By [`Charge`], each function's costs, summed over the runs.
    functions: [BTreeMap<String, Costs>; 2],
    /// The same for the lines of each of the user's functions.
    lines: BTreeMap<String, BTreeMap<SourceLine, Costs>>,
    /// Who calls each function most often.
    pub(super) callers: BTreeMap<String, String>,
    /// For a case of a suite, how many iterations all costs here are the sum of.
    pub(super) iterations: Option<u64>,
    /// For a case, where in its page the first run had its stack pointer.
    pub(super) stack_offset: Option<u64>,
    runs: u64,
}

impl Measurement {
    pub(super) fn new<'a>(limited_events: impl Iterator<Item = &'a str>) -> Self {
        let function_events = limited_events.chain(USUAL_EVENTS).map(str::to_owned).collect();
        Self { function_events, ..Self::default() }
    }

    pub(super) fn add_profile(&mut self, loaded: &Loaded) -> Result<(), String> {
        if self.runs == 0 {
            self.callers = main_callers(&loaded.profile);
        }
        self.add(Summary::of(&loaded.profile));
        let events: Vec<String> = self.function_events.iter().cloned().collect();
        let lines = to_my_lines(loaded, &events).map_err(|error| error.to_string())?;
        lines.into_iter().for_each(|line| self.add_line(line));
        Ok(())
    }

    /// Its costs are in the order of `function_events`.
    pub(super) fn add_line(&mut self, ChargedLine { function, file, line, costs }: ChargedLine) {
        let lines = self.lines.entry(function.clone()).or_default();
        let of_line = lines.entry(SourceLine { file, number: line }).or_default();
        for sums in [of_line, self.functions[Charge::Mine as usize].entry(function).or_default()] {
            for (event, &cost) in self.function_events.iter().zip(&costs).filter(|it| *it.1 > 0) {
                *sums.entry(event.clone()).or_default() += cost;
            }
        }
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
            let sums = self.functions[Charge::Own as usize].entry(name).or_default();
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

    /// Each function's mean cost in one event, by name.
    pub(super) fn functions(
        &self,
        charge: Charge,
        event: &str,
    ) -> impl Iterator<Item = (&str, u64)> {
        let functions = self.functions[charge as usize].iter();
        functions.map(move |(name, costs)| (name.as_str(), self.mean_in(costs, event)))
    }

    pub(super) fn cost(&self, charge: Charge, function: &str, event: &str) -> u64 {
        self.functions[charge as usize].get(function).map_or(0, |costs| self.mean_in(costs, event))
    }

    pub(super) fn is_mine(&self, function: &str) -> bool {
        self.lines.contains_key(function)
    }

    /// The lines of a function of the user's with their mean costs, the costliest first.
    pub(super) fn lines(&self, function: &str, event: &str) -> Vec<(&SourceLine, u64)> {
        let lines = self.lines.get(function).into_iter().flatten();
        let mut lines: Vec<_> = lines.map(|(line, it)| (line, self.mean_in(it, event))).collect();
        lines.sort_by_key(|&(_, cost)| std::cmp::Reverse(cost));
        lines
    }

    fn mean_in(&self, costs: &Costs, event: &str) -> u64 {
        costs.get(event).map_or(0, |&sum| self.mean(sum))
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
