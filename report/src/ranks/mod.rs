//! Compares the ranks of a parallel job, reading one at a time.

mod attribution;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use emul_profile::{Detail, Inputs, Loaded, Rank};
use serde_json::{Value, json};

use crate::text::{Cell, Column, Style, Terminal, TextTable, grouped, percent, printable};
use crate::{Error, JSON_VERSION};
use attribution::{Costs, Kind};

const KINDS: [(Kind, &str); 3] =
    [(Kind::Work, "Work"), (Kind::Waiting, "Waiting in MPI"), (Kind::OtherMpi, "Other MPI")];
/// With more ranks than this, only the spread over them is shown.
const MOST_LISTED_RANKS: usize = 16;

pub struct RanksReport {
    event: String,
    /// Each rank's cost of each kind.
    ranks: BTreeMap<Rank, [u64; 3]>,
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
    fn add(&mut self, rank: Rank, cost: u64) {
        self.least = if self.ranks == 0 { cost } else { self.least.min(cost) };
        if self.ranks == 0 || cost > self.greatest {
            (self.greatest, self.greatest_rank) = (cost, rank.number);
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
    /// Whether the files are, by their names, those of several ranks.
    pub fn suits(files: &[PathBuf]) -> bool {
        let files = Inputs::named(files).files;
        let ranks: Option<BTreeSet<u32>> = files.iter().map(|path| rank_in_name(path)).collect();
        ranks.is_some_and(|ranks| ranks.len() > 1)
    }

    /// In `event`, or else in cycles if there are any, or else in instructions.
    pub fn read(files: &[PathBuf], event: Option<&str>) -> Result<Self, Error> {
        let mut inputs = Inputs::named(files);
        let mut files = inputs.files.clone();
        files.sort_by_key(|path| rank_in_name(path));
        let mut report = Self {
            event: event.unwrap_or_default().to_owned(),
            ranks: BTreeMap::new(),
            functions: BTreeMap::new(),
            runs: 1,
            notes: Vec::new(),
        };
        let is_same_rank = |a: &PathBuf, b: &PathBuf| {
            rank_in_name(a).is_some_and(|it| Some(it) == rank_in_name(b))
        };
        for files in files.chunk_by(is_same_rank) {
            report.add_rank(inputs.load(files, Detail::Lines, true)?)?;
        }
        report.notes.splice(..0, inputs.notes());
        report.runs = inputs.runs();
        Ok(report)
    }

    fn add_rank(&mut self, loaded: Loaded) -> Result<(), Error> {
        let rank = loaded.ranks.first().copied();
        let rank = rank.ok_or_else(|| Error::NoRank(loaded.files[0].clone()))?;
        let events = &loaded.profile.events;
        if self.event.is_empty() {
            self.event = if events.terms("Cy").is_some() { "Cy" } else { "Ir" }.into();
        }
        if events.terms(&self.event).is_none() {
            return Err(Error::NoEventInRank(self.event.clone(), rank.number));
        }
        let mut costs = Costs::new();
        attribution::add_costs(&loaded.profile, &self.event, &mut costs);
        let mut totals = [0u64; 3];
        for (label, cost) in costs.into_iter().filter(|&(_, cost)| cost > 0) {
            totals[label.0 as usize] = totals[label.0 as usize].saturating_add(cost);
            self.functions.entry(label).or_default().add(rank, cost);
        }
        if self.ranks.insert(rank, totals).is_some() {
            return Err(Error::RepeatedRank(rank.number));
        }
        self.notes.extend(
            loaded.notes.into_iter().take(MOST_LISTED_RANKS.saturating_sub(self.notes.len())),
        );
        Ok(())
    }

    pub fn text(&self, top: Option<usize>, terminal: Terminal) -> String {
        let (count, event) = (self.ranks.len(), printable(&self.event));
        let runs = if self.runs > 1 { format!(" of {} runs", self.runs) } else { String::new() };
        let mut sections = vec![format!("{count} ranks{runs}, in {event}. {}\n", self.finding())];
        if count <= MOST_LISTED_RANKS {
            sections.push(self.rank_table().render(terminal));
        }
        let numbers = ["Least", "Mean", "Greatest", "On rank", "Imbalance"].map(Column::number);
        let names = [Column::function("Function"), Column::label("")];
        let mut table = TextTable::new(numbers.into_iter().chain(names).collect());
        for (kind, title) in KINDS {
            table.push(self.row(self.spread_of(kind), Cell::styled(title, Style::Strong), ""));
        }
        for ((kind, name), &spread) in self.costliest().into_iter().take(top.unwrap_or(usize::MAX))
        {
            table.push(self.row(spread, name.into(), ["", "waiting", "MPI"][*kind as usize]));
        }
        sections.push(table.render(terminal));
        sections.push(
            "A function's cost is its own, but an MPI call's includes all that it does. Imbalance is \
             the greatest over the mean.\n".into(),
        );
        sections.extend(self.notes.iter().map(|note| format!("{}\n", printable(note))));
        sections.join("\n")
    }

    pub fn json(&self) -> Value {
        let ranks = self.ranks.iter().map(|(rank, [work, waiting, other])| {
            json!({ "rank": rank.number, "work": work, "waiting": waiting, "other_mpi": other })
        });
        let functions = self.costliest().into_iter().map(|((kind, name), spread)| {
            let [least, mean, greatest] = spread.range(self.ranks.len() as u64);
            let kind = ["work", "waiting", "other_mpi"][*kind as usize];
            json!({
                "name": name, "kind": kind, "least": least, "mean": mean, "greatest": greatest,
                "greatest_rank": spread.greatest_rank,
            })
        });
        json!({
            "version": JSON_VERSION,
            "event": self.event,
            "ranks": ranks.collect::<Vec<_>>(),
            "functions": functions.collect::<Vec<_>>(),
            "notes": self.notes,
        })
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
        match worst.filter(|(_, spread)| excess(spread) > self.spread_of(Kind::Work).greatest / 100)
        {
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
        for (rank, costs) in &self.ranks {
            let total = costs.iter().copied().fold(0, u64::saturating_add);
            let cells = costs.iter().flat_map(|&cost| [grouped(cost), percent(cost, total)]);
            table
                .push([rank.number.to_string()].into_iter().chain(cells).map(Cell::from).collect());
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
