//! `emul report --threads`: what a run on simulated cores showed.

mod account;
mod findings;
mod json;
mod scaling;
mod tables;
pub(crate) mod words;

use std::cmp::Reverse;

use emul_profile::Loaded;
use emul_profile::measurements::{Category, ThreadProfile};
use serde_json::{Value, json};

pub(crate) use self::json::{account_json, findings_json};
pub use self::scaling::Scaling;
use crate::text::{Style, Terminal, compact, counted, grouped, indented, percent};
use crate::{Error, JSON_VERSION};
use account::Entries;
use findings::{findings, start_up};
use tables::Tables;

/// Of the processes that one profile sums, the most that are shown by default.
const PROCESSES_SHOWN: usize = 3;

/// The parts of the account that its first line names.
const PARTS_NAMED: usize = 4;

pub struct ThreadsReport<'a> {
    thread_profiles: Vec<&'a ThreadProfile>,
    notes: Vec<String>,
}

/// One for each process. Those with several threads come first, and then the longest.
pub fn thread_profiles(loaded: &Loaded) -> Vec<&ThreadProfile> {
    let mut thread_profiles: Vec<_> = loaded.profile.measurements.thread_profiles.iter().collect();
    thread_profiles.sort_by_key(|thread_profile| {
        Reverse((thread_profile.threads.len() > 1, thread_profile.elapsed))
    });
    thread_profiles
}

impl<'a> ThreadsReport<'a> {
    pub fn new(loaded: &'a Loaded) -> Result<Self, Error> {
        let thread_profiles =
            Some(thread_profiles(loaded)).filter(|thread_profiles| !thread_profiles.is_empty());
        let of_run = loaded.profile.notes.iter().map(|note| &note.text);
        let notes = loaded.notes.iter().chain(of_run).cloned().collect();
        Ok(Self { thread_profiles: thread_profiles.ok_or(Error::NotMeasured("--cores=N"))?, notes })
    }

    pub fn text(&self, top: Option<usize>, terminal: Terminal) -> String {
        let shown = self.thread_profiles.iter().take(top.map_or(usize::MAX, |_| PROCESSES_SHOWN));
        let mut parts: Vec<_> =
            shown.map(|thread_profile| text(thread_profile, top, terminal)).collect();
        if parts.len() < self.thread_profiles.len() {
            parts.push(format!(
                "and {} more processes; --top=0 shows all\n",
                self.thread_profiles.len() - parts.len()
            ));
        }
        parts.join("\n") + &terminal.notes(&self.notes)
    }

    pub fn json(&self) -> Value {
        let processes: Value = self
            .thread_profiles
            .iter()
            .map(|thread_profile| json::thread_profile(thread_profile))
            .collect();
        json!({ "version": JSON_VERSION, "processes": processes, "notes": self.notes })
    }
}

fn sum(amounts: impl IntoIterator<Item = u64>) -> u64 {
    amounts.into_iter().fold(0, u64::saturating_add)
}

pub(crate) fn headline(thread_profile: &ThreadProfile) -> String {
    format!(
        "{} on {}: {} cycles elapsed{}, parallel efficiency {:.1}%.",
        counted(thread_profile.threads.len() as u64, "thread"),
        counted(thread_profile.cores.into(), "core"),
        grouped(thread_profile.elapsed),
        if thread_profile.account.is_of_region { " inside --region" } else { "" },
        100.0 * thread_profile.efficiency(),
    )
}

/// The account in a sentence or two.
pub(crate) fn summary(run: &ThreadProfile) -> String {
    if run.account.is_partial {
        return "An earlier release recorded this run, and did not keep why cores were idle. Run it \
                again for the whole account."
            .to_owned();
    }
    let (parts, whole) = (Entries::of(run).by_category(), run.capacity());
    let parts = parts.into_iter().filter(|part| part.1 >= whole / 100).take(PARTS_NAMED);
    let parts =
        parts.map(|(category, cycles)| format!("{} {}", category.name(), percent(cycles, whole)));
    let mut text = match Vec::from_iter(parts).join(", ") {
        none if none.is_empty() => return "No time passed.".to_owned(),
        parts => format!("The cores' time: {parts}."),
    };
    if start_up(run) > whole / 10 {
        text += &format!(
            " The run is so short that {} of it is lost to starting and ending the process and its \
             threads.",
            percent(start_up(run), whole),
        );
    }
    text
}

fn text(run: &ThreadProfile, top: Option<usize>, terminal: Terminal) -> String {
    let inner = Terminal { width: terminal.width.map(|it| it.saturating_sub(2)), ..terminal };
    let prose = Terminal { width: terminal.width.map(|it| it.saturating_sub(4)), ..terminal };
    let mut text = terminal.line(Style::Strong, &run.command);
    text += &terminal.paragraph(Style::Plain, &headline(run));
    text += &terminal.paragraph(Style::Plain, &summary(run));
    let findings = findings(run);
    text += "\n";
    text += &match findings.is_empty() {
        true => terminal.line(Style::Good, "No findings."),
        false => terminal.line(Style::Strong, "Findings"),
    };
    for (finding, rank) in findings.iter().zip(1..) {
        let (cycles, share) =
            (compact(finding.elapsed(run)), percent(finding.lost, run.capacity()));
        text += &indented(&inner.paragraph(Style::Hot, &format!("{rank}. {}", finding.title)));
        let cost = format!("Costs {cycles} cycles, {share} of the elapsed time.");
        let paragraphs = [&format!("{cost} {}", finding.explanation), finding.advice];
        let paragraphs = paragraphs.into_iter().filter(|it| !it.is_empty());
        let body: String = paragraphs.map(|it| prose.paragraph(Style::Plain, it)).collect();
        text += &indented(&indented(&body));
    }

    use Category::*;
    let tables = |about: &[Category]| {
        let is_short = !findings.iter().any(|finding| about.contains(&finding.category));
        Tables { thread_profile: run, top, is_short }
    };
    let of_regions = [Imbalance, Barriers, Forking, Bandwidth, Coherence, FewThreads];
    let sections = [
        ("Cores times elapsed time", tables(&[]).account()),
        ("Parallel regions", tables(&of_regions).regions()),
        ("Tasks", tables(&[Tasks, Imbalance]).tasks()),
        ("Threads", tables(&[Imbalance, NoCore, FewThreads]).threads()),
        ("Waiting", tables(&[Locks, Ordering, Barriers, Sleeping]).waits()),
        ("Contended locks", tables(&[Locks]).locks()),
        ("Contended cache lines", tables(&[Coherence]).lines()),
    ];
    for (title, table) in sections.map(|(title, table)| (title, table.render(inner))) {
        if !table.is_empty() {
            text += &format!("\n{}{}", terminal.line(Style::Strong, title), indented(&table));
        }
    }
    text
}
