//! Compares the ranks of a parallel job, reading one at a time, and replays their MPI calls.

mod attribution;
mod causes;
mod caveats;
mod findings;
mod job;
mod json;
mod places;
mod polling;
mod replay;
mod scaling;
#[cfg(test)]
mod tests;
mod text;
mod timeline;
mod totals;
mod words;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use emul_profile::measurements::mpi::Network;
use emul_profile::{Detail, Inputs, Loaded};
use serde_json::{Value, json};

use crate::text::{
    Cell, Column, Style, Terminal, TextTable, grouped, indented, percent, printable,
};
use crate::{Error, JSON_VERSION};
use attribution::{Costs, Kind};
use job::Traces;
pub use job::{Job, network_of};
pub use scaling::JobRun;
pub(crate) use timeline::{Alignment, JobTimeline};
pub use totals::replay_measured_calls;

const KINDS: [(Kind, &str); 3] =
    [(Kind::Work, "Work"), (Kind::Waiting, "Waiting in MPI"), (Kind::OtherMpi, "Other MPI")];
/// With more ranks than this, only the spread over them is shown.
const MOST_LISTED_RANKS: usize = 16;
const POLLING: &str = "These files have no record of MPI's calls, so waiting is how long the ranks \
    polled, which depends on the host.";

pub struct RanksReport {
    event: String,
    /// Each rank's cost of each kind: from the replay if there is one, or else from its profile.
    ranks: BTreeMap<u32, [u64; 3]>,
    job: Option<Job>,
    functions: BTreeMap<(Kind, String), Spread>,
    runs: usize,
    notes: Vec<String>,
}

/// A cost over the ranks that have any.
#[derive(Clone, Copy, Default)]
struct Spread {
    ranks: u64,
    sum: u128,
    least: u64,
    greatest: u64,
    greatest_rank: u32,
}

impl Spread {
    fn add(&mut self, rank: u32, cost: u64) {
        self.least = if self.ranks == 0 { cost } else { self.least.min(cost) };
        if self.ranks == 0 || cost > self.greatest {
            (self.greatest, self.greatest_rank) = (cost, rank);
        }
        self.ranks += 1;
        self.sum += u128::from(cost);
    }

    /// The least, the mean and the greatest over all `ranks`.
    fn range(self, ranks: u64) -> [u64; 3] {
        let least = if self.ranks < ranks { 0 } else { self.least };
        [least, (self.sum / u128::from(ranks.max(1))) as u64, self.greatest]
    }
}

/// The rank that emul put in a file's name.
fn rank_in_name(path: &Path) -> Option<u32> {
    let (_, rest) = path.file_name()?.to_str()?.rsplit_once("_rank")?;
    rest.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}

impl RanksReport {
    /// Whether the files are, by their names, those of several ranks and perhaps their launcher.
    pub fn suits(files: &[PathBuf]) -> bool {
        let files = Inputs::named(files).files;
        BTreeSet::from_iter(files.iter().filter_map(|path| rank_in_name(path))).len() > 1
    }

    /// Functions are compared in `event`, or else in cycles if there are any, or else in
    /// instructions. The replay is on `network`, or else on the one that the run was given.
    pub fn read(
        files: &[PathBuf],
        event: Option<&str>,
        network: Option<Network>,
    ) -> Result<Self, Error> {
        let mut inputs = Inputs::named(files);
        let launcher = inputs.leave_out_launcher()?;
        let mut files = inputs.files.clone();
        files.sort_by_key(|path| rank_in_name(path));
        let mut report = Self {
            event: event.unwrap_or_default().to_owned(),
            ranks: BTreeMap::new(),
            job: None,
            functions: BTreeMap::new(),
            runs: 1,
            notes: Vec::new(),
        };
        let is_same_rank = |a: &PathBuf, b: &PathBuf| {
            rank_in_name(a).is_some_and(|it| Some(it) == rank_in_name(b))
        };
        let mut traces = Traces::default();
        for files in files.chunk_by(is_same_rank) {
            let loaded = inputs.load(files, Detail::Lines, true)?;
            traces.add(&loaded.profile, &[]);
            let rank =
                loaded.ranks.first().ok_or_else(|| Error::NoRank(loaded.files[0].clone()))?;
            report.add_rank(rank.number, loaded)?;
        }
        report.notes.splice(..0, inputs.notes().into_iter().chain(launcher));
        report.runs = inputs.runs();
        report.replay(traces, network);
        Ok(report)
    }

    fn add_rank(&mut self, rank: u32, loaded: Loaded) -> Result<(), Error> {
        let events = &loaded.profile.events;
        if self.event.is_empty() {
            self.event = if events.terms("Cy").is_some() { "Cy" } else { "Ir" }.into();
        }
        if events.terms(&self.event).is_none() {
            return Err(Error::NoEventInRank(self.event.clone(), rank));
        }
        let mut costs = Costs::new();
        attribution::add_costs(&loaded.profile, &self.event, &mut costs);
        let mut totals = [0u64; 3];
        for (label, cost) in costs.into_iter().filter(|&(_, cost)| cost > 0) {
            totals[label.0 as usize] = totals[label.0 as usize].saturating_add(cost);
            self.functions.entry(label).or_default().add(rank, cost);
        }
        if self.ranks.insert(rank, totals).is_some() {
            return Err(Error::RepeatedRank(rank));
        }
        self.notes.extend(
            loaded.notes.into_iter().take(MOST_LISTED_RANKS.saturating_sub(self.notes.len())),
        );
        Ok(())
    }

    fn replay(&mut self, traces: Traces, network: Option<Network>) {
        if traces.is_empty() {
            let has_polled = self.ranks.values().any(|costs| costs[Kind::Waiting as usize] > 0);
            return self.notes.extend(has_polled.then(|| POLLING.to_owned()));
        }
        match traces.replay(network) {
            Ok(job) => {
                self.ranks = job.members().map(|member| (member.number, member.times())).collect();
                self.notes.extend(job.notes.iter().cloned());
                self.job = Some(job);
            }
            Err(why) => self.notes.push(why),
        }
    }

    pub fn text(&self, top: Option<usize>, terminal: Terminal) -> String {
        let event = printable(&self.event);
        let (finding, replayed) =
            self.job.as_ref().map(|job| job.text(top, terminal)).unwrap_or_default();
        let headline = match &self.job {
            Some(job) => {
                let finding =
                    finding.map_or("No findings.".into(), |it| format!("{}.", printable(&it)));
                format!("{} {finding}\n", job.headline())
            }
            None => {
                let runs =
                    if self.runs > 1 { format!(" of {} runs", self.runs) } else { String::new() };
                format!("{} ranks{runs}, in {event}.\n", self.ranks.len())
            }
        };
        let mut sections = vec![headline, self.rank_table().render(terminal)];
        sections.extend(replayed);
        let numbers = ["Least", "Mean", "Greatest", "On rank", "Imbalance"].map(Column::number);
        let names = [Column::function("Function"), Column::label("")];
        let mut table = TextTable::new(numbers.into_iter().chain(names).collect());
        for ((kind, name), &spread) in self.costliest().into_iter().take(top.unwrap_or(usize::MAX))
        {
            table.push(self.row(spread, name.into(), ["", "waiting", "MPI"][*kind as usize]));
        }
        let title =
            terminal.line(Style::Strong, &format!("Own {event} of each function, over the ranks"));
        let body = terminal.paragraph(Style::Plain, &self.finding()) + &table.render(terminal);
        sections.push(title + &indented(&body));
        sections.join("\n") + &terminal.notes(&self.notes)
    }

    pub fn json(&self) -> Value {
        let ranks = self.ranks.iter().map(|(rank, [work, waiting, other])| {
            json!({ "rank": rank, "work": work, "waiting": waiting, "other_mpi": other })
        });
        let functions = self.costliest().into_iter().map(|((kind, name), spread)| {
            let [least, mean, greatest] = spread.range(self.ranks.len() as u64);
            let kind = ["work", "waiting", "other_mpi"][*kind as usize];
            json!({
                "name": name, "kind": kind, "least": least, "mean": mean, "greatest": greatest,
                "greatest_rank": spread.greatest_rank,
            })
        });
        let mut fields = self
            .job
            .as_ref()
            .map_or_else(|| json!({ "ranks": ranks.collect::<Value>() }), |job| job.json(1));
        fields["version"] = JSON_VERSION.into();
        fields["event"] = self.event.clone().into();
        fields["functions"] = functions.collect();
        fields["notes"] = self.notes.clone().into();
        fields
    }

    fn costliest(&self) -> Vec<(&(Kind, String), &Spread)> {
        let mut functions: Vec<_> = self.functions.iter().collect();
        functions.sort_by_key(|(_, spread)| Reverse(spread.greatest));
        functions
    }

    fn spread_of(&self, kind: Kind) -> Spread {
        let mut spread = Spread::default();
        self.ranks.iter().for_each(|(&rank, costs)| spread.add(rank, costs[kind as usize]));
        spread
    }

    /// Names the function whose busiest rank is furthest above the mean.
    fn finding(&self) -> String {
        let ranks = self.ranks.len() as u64;
        let excess = |spread: &Spread| spread.greatest - spread.range(ranks)[1];
        let work = self.functions.iter().filter(|((kind, _), _)| *kind == Kind::Work);
        let worst = work.max_by_key(|(_, spread)| excess(spread));
        // Less than a hundredth of the work is not worth moving.
        let all_work = self
            .functions
            .values()
            .map(|spread| spread.range(ranks)[1])
            .fold(0, u64::saturating_add);
        match worst.filter(|(_, spread)| excess(spread) > all_work / 100) {
            None => "The work is evenly spread.".into(),
            Some(((_, name), spread)) => {
                let (name, rank) = (printable(name), spread.greatest_rank);
                match spread.range(ranks) {
                    [0, ..] => format!(
                        "The most uneven work is {name}: most on rank {rank}, none on others."
                    ),
                    [least, _, greatest] => format!(
                        "The most uneven work is {name}: {:.1}x as much on rank {rank} as on the lightest.",
                        greatest as f64 / least as f64
                    ),
                }
            }
        }
    }

    fn rank_table(&self) -> TextTable {
        let titles =
            ["Rank"].into_iter().chain(KINDS.into_iter().flat_map(|(_, title)| [title, ""]));
        let mut table = TextTable::new(titles.map(Column::number).collect());
        let total = |costs: [u64; 3]| costs.into_iter().fold(0, u64::saturating_add);
        let mut push = |name: String, costs: [u64; 3], whole: u64| {
            let cells = costs.into_iter().flat_map(|cost| [grouped(cost), percent(cost, whole)]);
            table.push([name].into_iter().chain(cells).map(Cell::from).collect());
        };
        if self.ranks.len() <= MOST_LISTED_RANKS {
            self.ranks
                .iter()
                .for_each(|(rank, &costs)| push(rank.to_string(), costs, total(costs)));
        } else {
            let ranges = KINDS.map(|(kind, _)| self.spread_of(kind).range(self.ranks.len() as u64));
            for (name, index) in ["least", "mean", "greatest"].into_iter().zip(0..) {
                push(name.into(), ranges.map(|it| it[index]), total(ranges.map(|it| it[1])));
            }
        }
        table
    }

    fn row(&self, spread: Spread, name: Cell, kind: &str) -> Vec<Cell> {
        let range @ [_, mean, greatest] = spread.range(self.ranks.len() as u64);
        let imbalance = format!("{:.2}x", greatest.max(1) as f64 / mean.max(1) as f64);
        let numbers =
            range.map(grouped).into_iter().chain([spread.greatest_rank.to_string(), imbalance]);
        numbers.map(Cell::from).chain([name, Cell::styled(kind, Style::Faint)]).collect()
    }
}
