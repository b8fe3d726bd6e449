//! `emul report --threads`: what a run on simulated cores showed.

mod findings;
mod json;
mod scaling;
mod tables;
mod teams;
pub(crate) mod words;

use std::cmp::Reverse;

use emul_profile::Loaded;
use emul_profile::measurements::Study;
use serde_json::{Value, json};

pub(crate) use self::json::findings_json;
pub use self::scaling::Scaling;
use crate::text::{Style, Terminal, compact, counted, grouped, indented, percent};
use crate::{Error, JSON_VERSION};
use findings::findings;
use tables::Tables;

/// Of the processes that one profile sums, the most that are shown by default.
const PROCESSES_SHOWN: usize = 3;

pub struct ThreadsReport<'a> {
    studies: Vec<&'a Study>,
    notes: Vec<String>,
}

/// One for each process. Those with several threads come first, and then the longest.
pub fn studies(loaded: &Loaded) -> Vec<&Study> {
    let mut studies: Vec<_> = loaded.profile.measurements.studies.iter().collect();
    studies.sort_by_key(|study| Reverse((study.threads.len() > 1, study.elapsed)));
    studies
}

impl<'a> ThreadsReport<'a> {
    pub fn new(loaded: &'a Loaded) -> Result<Self, Error> {
        let studies = Some(studies(loaded)).filter(|studies| !studies.is_empty());
        let of_run = loaded.profile.notes.iter().map(|note| &note.text);
        let notes = loaded.notes.iter().chain(of_run).cloned().collect();
        Ok(Self { studies: studies.ok_or(Error::NotMeasured("--cores=N"))?, notes })
    }

    pub fn text(&self, top: Option<usize>, terminal: Terminal) -> String {
        let shown = self.studies.iter().take(top.map_or(usize::MAX, |_| PROCESSES_SHOWN));
        let mut parts: Vec<_> = shown.map(|study| text(study, top, terminal)).collect();
        if parts.len() < self.studies.len() {
            parts.push(format!(
                "and {} more processes; --top=0 shows all\n",
                self.studies.len() - parts.len()
            ));
        }
        parts.join("\n") + &terminal.notes(&self.notes)
    }

    pub fn json(&self) -> Value {
        let processes: Value = self.studies.iter().map(|study| json::study(study)).collect();
        json!({ "version": JSON_VERSION, "processes": processes, "notes": self.notes })
    }
}

fn sum(amounts: impl IntoIterator<Item = u64>) -> u64 {
    amounts.into_iter().fold(0, u64::saturating_add)
}

pub(crate) fn headline(study: &Study) -> String {
    format!(
        "{} on {}: {} cycles elapsed, parallel efficiency {:.1}%.",
        counted(study.threads.len() as u64, "thread"),
        counted(study.cores.into(), "core"),
        grouped(study.elapsed),
        100.0 * study.efficiency(),
    )
}

/// It is no finding, since every program has some.
pub(crate) fn serial_remark(study: &Study) -> Option<String> {
    let (site, _) = study.serial_sites.first().filter(|_| study.serial > study.elapsed / 10)?;
    let share = percent(study.serial, study.elapsed);
    Some(format!(
        "Serial code takes {share} of the time; its largest part is at {}.",
        words::site(site)
    ))
}

fn text(study: &Study, top: Option<usize>, terminal: Terminal) -> String {
    let inner = Terminal { width: terminal.width.map(|it| it.saturating_sub(2)), ..terminal };
    let prose = Terminal { width: terminal.width.map(|it| it.saturating_sub(4)), ..terminal };
    let mut text = terminal.line(Style::Strong, &study.command);
    text += &terminal.paragraph(Style::Plain, &headline(study));
    text.extend(serial_remark(study).map(|it| terminal.paragraph(Style::Plain, &it)));
    let findings = findings(study);
    text += "\n";
    text += &match findings.is_empty() {
        true => terminal.line(Style::Good, "No findings."),
        false => terminal.line(Style::Strong, "Findings"),
    };
    for (finding, rank) in findings.iter().zip(1..) {
        let (cycles, share) = (compact(finding.cycles), percent(finding.cycles, study.elapsed));
        text += &indented(&inner.paragraph(Style::Hot, &format!("{rank}. {}", finding.title)));
        let body =
            format!("Costs {cycles} cycles, {share} of the elapsed time. {}", finding.explanation);
        let body =
            prose.paragraph(Style::Plain, &body) + &prose.paragraph(Style::Plain, finding.advice);
        text += &indented(&indented(&body));
    }
    let tables = Tables { study, top };
    let sections = [
        ("Threads", tables.threads()),
        ("Waiting", tables.waits()),
        ("Parallel regions", tables.regions()),
        ("Contended locks", tables.locks()),
        ("Contended cache lines", tables.lines()),
    ];
    for (title, table) in sections.map(|(title, table)| (title, table.render(inner))) {
        if !table.is_empty() {
            text += &format!("\n{}{}", terminal.line(Style::Strong, title), indented(&table));
        }
    }
    text
}
