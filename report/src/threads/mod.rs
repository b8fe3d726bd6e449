//! `emul report --threads`: what a run on simulated cores showed.

mod findings;
mod json;
mod scaling;
mod tables;
mod teams;
pub(crate) mod words;

use std::cmp::Reverse;

use emul_profile::Loaded;
use emul_profile::measurements::ThreadProfile;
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
        "{} on {}: {} cycles elapsed, parallel efficiency {:.1}%.",
        counted(thread_profile.threads.len() as u64, "thread"),
        counted(thread_profile.cores.into(), "core"),
        grouped(thread_profile.elapsed),
        100.0 * thread_profile.efficiency(),
    )
}

/// It is no finding, since every program has some.
pub(crate) fn serial_remark(thread_profile: &ThreadProfile) -> Option<String> {
    let (site, _) = thread_profile
        .serial_sites
        .first()
        .filter(|_| thread_profile.serial > thread_profile.elapsed / 10)?;
    let share = percent(thread_profile.serial, thread_profile.elapsed);
    Some(format!(
        "Serial code takes {share} of the time; its largest part is at {}.",
        words::site(site)
    ))
}

fn text(thread_profile: &ThreadProfile, top: Option<usize>, terminal: Terminal) -> String {
    let inner = Terminal { width: terminal.width.map(|it| it.saturating_sub(2)), ..terminal };
    let prose = Terminal { width: terminal.width.map(|it| it.saturating_sub(4)), ..terminal };
    let mut text = terminal.line(Style::Strong, &thread_profile.command);
    text += &terminal.paragraph(Style::Plain, &headline(thread_profile));
    text.extend(serial_remark(thread_profile).map(|it| terminal.paragraph(Style::Plain, &it)));
    let findings = findings(thread_profile);
    text += "\n";
    text += &match findings.is_empty() {
        true => terminal.line(Style::Good, "No findings."),
        false => terminal.line(Style::Strong, "Findings"),
    };
    for (finding, rank) in findings.iter().zip(1..) {
        let (cycles, share) =
            (compact(finding.cycles), percent(finding.cycles, thread_profile.elapsed));
        text += &indented(&inner.paragraph(Style::Hot, &format!("{rank}. {}", finding.title)));
        let body =
            format!("Costs {cycles} cycles, {share} of the elapsed time. {}", finding.explanation);
        let body =
            prose.paragraph(Style::Plain, &body) + &prose.paragraph(Style::Plain, finding.advice);
        text += &indented(&indented(&body));
    }
    let tables = Tables { thread_profile, top };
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
