//! The list of functions in a run's summary: the user's own, or else whichever cost most.

use std::cmp::Reverse;
use std::path::Path;

use emul_callgraph::FunctionId;
use emul_report::highlights::Highlight;
use emul_report::text::{percent, shorten};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::code::Code;
use crate::convert::Tally;

const MOST_FUNCTIONS: usize = 5;
const MOST_LINES: usize = 3;
const LONGEST_NAME: usize = 48;
const LONGEST_PLACE: usize = 60;
/// A function's lines after the first are named from this share of the total on.
const NOTABLE_LINE_PERCENT: u64 = 5;

#[derive(Serialize, Deserialize)]
pub(crate) struct Costliest {
    rows: Vec<Row>,
    /// Of all the user's functions and what they call, if the rows are those.
    my_cost: Option<u64>,
    /// Whether some rows would be the user's, if their binary had debug information.
    pub lacks_lines: bool,
    /// The language of a runtime among the rows that could name the user's own functions.
    pub unnamed_language: Option<String>,
    /// Whether the program has named any code that it generated.
    pub has_perf_map: bool,
}

#[derive(Serialize, Deserialize)]
struct Row {
    name: String,
    cost: u64,
    /// The costliest lines, or the binary, which has no cost to show.
    places: Vec<(String, Option<u64>)>,
}

impl Costliest {
    pub(crate) fn of(tally: &Tally, code: &mut Code) -> Self {
        let by_own_cost = with_versions_joined(tally.costliest(), code);
        let has_perf_map = !code.binaries.generated.names().functions().is_empty();
        let unnamed_language = if has_perf_map { None } else { runtime(&by_own_cost, code) };
        let mine = tally.highlights.functions();
        let my_cost = (!mine.is_empty()).then(|| mine.iter().map(|it| it.cost).sum());
        let mut list =
            Self { rows: Vec::new(), my_cost, lacks_lines: false, unnamed_language, has_perf_map };
        if my_cost.is_some() {
            list.rows.extend(mine.into_iter().take(MOST_FUNCTIONS).map(Row::of_mine));
        } else {
            list.add_by_own_cost(&by_own_cost, code);
        }
        list
    }

    pub(crate) fn is_mine(&self) -> bool {
        self.my_cost.is_some()
    }

    /// The loader's functions are one row, as nobody tunes those, and they fill a short run's list.
    fn add_by_own_cost(&mut self, costs: &[(FunctionId, u64)], code: &mut Code) {
        let binary = |code: &Code, function: FunctionId| {
            let path = code.binaries.path(code.functions[function].start.binary);
            path.and_then(Path::file_name).unwrap_or_default().to_string_lossy().into_owned()
        };
        let is_loader = |name: &str| name.starts_with("ld-linux") || name.starts_with("ld-musl");
        let (loader, others): (Vec<_>, Vec<_>) =
            costs.iter().partition(|(function, _)| is_loader(&binary(code, *function)));
        for &(function, cost) in others.into_iter().take(MOST_FUNCTIONS) {
            let (name, binary) = (code.display_name(function), binary(code, function));
            let place = (!name.starts_with(&format!("{binary}+"))).then_some((binary, None));
            self.lacks_lines |=
                code.is_in_my_binary(function) && code.first_line(function).is_none();
            let name = shorten(&name, LONGEST_NAME);
            self.rows.push(Row { name, cost, places: Vec::from_iter(place) });
        }
        if let Some(&&(function, _)) = loader.first() {
            let (name, places) = ("(dynamic linking)".into(), vec![(binary(code, function), None)]);
            self.rows.push(Row { name, cost: loader.iter().map(|it| it.1).sum(), places });
        }
        self.rows.sort_by_key(|row| Reverse(row.cost));
        self.rows.truncate(MOST_FUNCTIONS);
    }

    /// With shares of `total`, of which their program has `of_program`.
    pub(crate) fn lines(&self, total: u64, of_program: u64, has_calls: bool) -> Vec<String> {
        let title = match (self.my_cost, has_calls) {
            _ if self.rows.is_empty() => return Vec::new(),
            (Some(_), true) => "Your costliest functions, with the library code that they call:",
            (Some(_), false) => "Your costliest functions:",
            (None, _) => "Costliest functions:",
        };
        let is_notable = |(rank, row): &(usize, &Row)| *rank == 0 || row.cost >= total / 1000;
        let rows: Vec<_> = self.rows.iter().enumerate().filter(is_notable).map(|it| it.1).collect();
        let width = rows.iter().map(|row| row.name.chars().count()).max().unwrap_or(0);
        let mut lines = vec![title.to_owned()];
        for row in rows {
            let (share, places) = (percent(row.cost, total), row.places(total));
            lines.push(format!("{share:>6}  {:width$}  {places}", row.name).trim_end().to_owned());
        }
        let outside = self.my_cost.map_or(0, |mine| of_program.saturating_sub(mine));
        if outside > total / 10 {
            let place = if has_calls { "outside them, such as start-up" } else { "in libraries" };
            lines.push(format!("{:>6}  is {place}", percent(outside, total)));
        }
        lines
    }
}

impl Row {
    fn of_mine(Highlight { function, cost, lines }: Highlight) -> Self {
        let lines = lines.into_iter().take(MOST_LINES);
        let places = lines.map(|(place, cost)| (shorten(&place, LONGEST_PLACE), Some(cost)));
        Self { name: shorten(&function, LONGEST_NAME), cost, places: places.collect() }
    }

    fn places(&self, total: u64) -> String {
        let is_notable = |cost: &u64| *cost >= total / 100 * NOTABLE_LINE_PERCENT;
        let notable = self.places.iter().filter(|(_, cost)| cost.iter().any(is_notable)).count();
        let places = self.places.iter().take(notable.max(1)).map(|(place, cost)| match cost {
            Some(cost) => format!("{place} ({})", percent(*cost, total)),
            None => place.clone(),
        });
        places.collect::<Vec<_>>().join(", ")
    }
}

fn runtime(costs: &[(FunctionId, u64)], code: &Code) -> Option<String> {
    let top = costs.iter().take(2 * MOST_FUNCTIONS);
    let mut functions: Vec<_> = top.map(|&(function, _)| function).collect();
    functions.sort_by_key(|&function| code.functions[function].start.binary);
    functions.dedup_by_key(|&mut function| code.functions[function].start.binary);
    functions.into_iter().find_map(|function| code.runtime_of(function)).map(str::to_owned)
}

/// A runtime compiles a function several times, and each version has its own id.
fn with_versions_joined(costs: Vec<(FunctionId, u64)>, code: &mut Code) -> Vec<(FunctionId, u64)> {
    let (mut joined, mut rows) = (Vec::<(FunctionId, u64)>::new(), FxHashMap::default());
    for (function, cost) in costs {
        let row = match code.binaries.generated_function(code.functions[function].start) {
            Some(_) => *rows.entry(code.display_name(function)).or_insert(joined.len()),
            None => joined.len(),
        };
        match joined.get_mut(row) {
            Some((_, sum)) => *sum += cost,
            None => joined.push((function, cost)),
        }
    }
    joined.sort_by_key(|&(_, cost)| Reverse(cost));
    joined
}
