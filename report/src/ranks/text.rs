//! A replayed job in words and tables.

use super::findings::findings;
use super::job::Job;
use super::places;
use super::totals::{Totals, by_site, matrix};
use crate::text::{
    Cell, Column, Style, Terminal, TextTable, compact, counted, grouped, indented, percent,
};

/// With more ranks than this, the matrix joins neighbours.
const MATRIX_WIDTH: u32 = 16;

fn more(hidden: usize) -> String {
    format!("and {hidden} more; --top=0 shows all")
}

fn percentage(ratio: f64) -> String {
    format!("{:.1}%", 100.0 * ratio)
}

fn bytes(totals: &Totals, format: fn(u64) -> String) -> String {
    match (totals.known_bytes(), totals.sized) {
        (Some(bytes), _) => format(bytes),
        (None, 0) => "unknown".into(),
        (None, _) => format!("{} + unknown", format(totals.bytes)),
    }
}

impl Job {
    pub(crate) fn headline(&self) -> String {
        format!(
            "{}{}: {} cycles elapsed, parallel efficiency {}.",
            counted(self.size().into(), "rank"),
            if self.is_whole { "" } else { " (partial)" },
            grouped(self.elapsed()),
            percentage(self.efficiencies().parallel * self.thread_efficiency().unwrap_or(1.0)),
        )
    }

    /// The title of the first finding, and the sections that follow the table of ranks.
    pub(super) fn text(
        &self,
        top: Option<usize>,
        terminal: Terminal,
    ) -> (Option<String>, Vec<String>) {
        let narrowed =
            |by| Terminal { width: terminal.width.map(|it| it.saturating_sub(by)), ..terminal };
        let (findings, inner, prose) = (findings(self), narrowed(2), narrowed(4));
        let mut list = String::new();
        for (finding, number) in findings.iter().zip(1..).take(top.unwrap_or(usize::MAX)) {
            let (cycles, share) =
                (compact(finding.cycles), percent(finding.cycles, self.elapsed()));
            let cost = format!("Costs the mean rank {cycles} cycles, {share} of the elapsed time.");
            list += &inner.paragraph(Style::Hot, &format!("{number}. {}", finding.title));
            list += &indented(
                &prose.paragraph(Style::Plain, &format!("{cost} {}", finding.explanation)),
            );
            list += &indented(&prose.paragraph(Style::Plain, finding.advice));
        }
        let hidden = findings.len().saturating_sub(top.unwrap_or(usize::MAX));
        list.extend((hidden > 0).then(|| inner.line(Style::Faint, &more(hidden))));
        let sections = [
            ("Findings", list),
            ("Efficiency", self.efficiency_table().render(inner)),
            ("MPI calls of all ranks", self.call_table(top).render(inner)),
            (
                "Bytes from each rank to each, without collectives",
                self.matrix_table().render(inner),
            ),
        ];
        let sections = sections.into_iter().filter(|(_, body)| !body.is_empty());
        let sections =
            sections.map(|(title, body)| terminal.line(Style::Strong, title) + &indented(&body));
        (findings.first().map(|it| it.title.clone()), sections.collect())
    }

    fn efficiency_table(&self) -> TextTable {
        let (of, threads) = (self.efficiencies(), self.thread_efficiency());
        let network = format!(
            "what the network leaves, at {} cycles of latency and {} for a KiB",
            grouped(self.network.latency.into()),
            grouped(self.network.kibibyte.into())
        );
        let rows = [
            ("Load balance", Some(of.load_balance), "the mean rank's work over the busiest's"),
            (
                "Serialisation",
                Some(of.serialisation),
                "that work over the run on a network that takes no time",
            ),
            ("Transfer", Some(of.transfer), &network),
            ("Threads", threads, "the share of each rank's cores that work, outside MPI"),
            ("Parallel", Some(of.parallel * threads.unwrap_or(1.0)), "their product"),
        ];
        let mut table =
            TextTable::new(vec![Column::label(""), Column::number(""), Column::code("")]);
        for (name, ratio, meaning) in
            rows.into_iter().filter_map(|(name, it, meaning)| Some((name, it?, meaning)))
        {
            table.push(vec![
                name.into(),
                percentage(ratio).into(),
                Cell::styled(meaning, Style::Faint),
            ]);
        }
        table
    }

    fn call_table(&self, top: Option<usize>) -> TextTable {
        let numbers = ["Calls", "Cycles", "Waiting", "Bytes"].map(Column::number);
        let names = [Column::label("Function"), Column::function("Called at")];
        let mut table = TextTable::new(numbers.into_iter().chain(names).collect());
        let sites = by_site(self);
        let shown = top.unwrap_or(usize::MAX).min(sites.len());
        for (at, totals) in &sites[..shown] {
            let numbers = [totals.calls.into(), totals.cycles, totals.waiting];
            let numbers = numbers.map(|it| grouped(u64::try_from(it).unwrap_or(u64::MAX)));
            let size = if totals.sized == 0 && !moves_data(&at.function) {
                String::new()
            } else {
                bytes(totals, grouped)
            };
            let rest = [size, at.function.clone(), places::words(&at.site)];
            table.push(numbers.into_iter().chain(rest).map(Cell::from).collect());
        }
        if shown < sites.len() {
            let more = Cell::styled(more(sites.len() - shown), Style::Faint);
            table.push(std::iter::repeat_n(Cell::default(), 5).chain([more]).collect());
        }
        table
    }

    fn matrix_table(&self) -> TextTable {
        let block = self.size().div_ceil(MATRIX_WIDTH);
        let (pairs, blocks) = (matrix(self, block), 0..self.size().div_ceil(block));
        let name = |index: u32| match (index * block, ((index + 1) * block).min(self.size()) - 1) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        let titles = blocks.clone().map(|to| Column::number(&format!("to {}", name(to))));
        let mut table = TextTable::new([Column::label("")].into_iter().chain(titles).collect());
        let format = if self.size() > 4 { compact } else { grouped };
        for from in blocks.clone().filter(|_| !pairs.is_empty()) {
            let cells = blocks
                .clone()
                .map(|to| pairs.get(&[from, to]).map_or("-".into(), |it| bytes(it, format)));
            table.push(
                [format!("from {}", name(from))].into_iter().chain(cells).map(Cell::from).collect(),
            );
        }
        table
    }
}

/// Whether a function has a size, known or not.
fn moves_data(function: &str) -> bool {
    const WORDS: [&str; 13] = [
        "send",
        "recv",
        "cast",
        "gather",
        "scatter",
        "reduce",
        "alltoall",
        "scan",
        "put",
        "get",
        "accumulate",
        "read",
        "write",
    ];
    let name = function.to_lowercase();
    WORDS.iter().any(|word| name.contains(word)) && !name.contains("thread")
}
