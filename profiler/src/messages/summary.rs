//! The summary that ends a run.
//!
//! The first process speaks for the whole run. Each program adds its totals to the tree's, and offers
//! its [`Program`], of which the costliest is shown.

use std::path::Path;

use emul_cachesim::Event;
use emul_profile::{Note, NoteKind, Rank};
use emul_report::text::percent;
use serde::{Deserialize, Serialize};

use super::costliest::Costliest;
use super::next_step::next_steps;
use super::statistics::{headline, statistics};
use super::{Notes, Totals, grouped, percentage};
use crate::analysis::Prediction;
use crate::code::Code;
use crate::convert::{Tally, file_order};
use crate::process_tree::{Counter, ProcessTree};
use crate::{Settings, ToolKind};

const LONGEST_COMMAND: usize = 400;
const LONGEST_INNER_COMMAND: usize = 100;

/// What one program's run came to.
pub(crate) struct Summary<'a> {
    pub settings: &'a Settings,
    pub processes: &'a ProcessTree,
    /// Whether the run has one summary, in which a note is given once.
    pub is_joint: bool,
    pub command: &'a str,
    pub rank: Option<Rank>,
    pub tally: &'a Tally,
    pub prediction: Option<Prediction>,
    pub notes: Vec<Note>,
    /// Those of the notes that are about what the program did, and not about its figures.
    pub on_behaviour: &'a Notes,
    /// The profile, if it is a file and was written, from the folder in which the run began.
    pub path: Option<&'a Path>,
}

/// What is said of one program, beside the totals.
#[derive(Serialize, Deserialize)]
struct Program {
    command: String,
    cost: u64,
    /// Figures that do not add up over programs.
    figures: Vec<String>,
    costliest: Costliest,
    notes: Vec<String>,
}

impl Summary<'_> {
    pub(crate) fn valgrinds(&self) -> Vec<String> {
        let totals = &self.tally.totals;
        let mut lines = self.note_lines();
        lines.extend(totals.caveat().into_iter().chain([String::new()]));
        if self.settings.tool == ToolKind::Callgrind {
            let events = file_order(&totals.events(), ToolKind::Callgrind);
            let names: Vec<_> = events.iter().map(|event| event.name()).collect();
            let counts: Vec<_> = events.iter().map(|&it| totals.of(it).to_string()).collect();
            lines.push(format!("Events    : {}", names.join(" ")));
            lines.push(format!("Collected : {}", counts.join(" ")));
            lines.push(String::new());
        }
        lines.extend(statistics(totals, self.settings.tool));
        lines
    }

    /// For ranks and lesser programs, of which there can be thousands.
    pub(crate) fn brief(&self) -> Vec<String> {
        let program = self.command.split(' ').next().unwrap_or_default();
        let path = self.path.map(|path| format!(", in {}", path.display())).unwrap_or_default();
        let instructions = grouped(self.tally.totals.of(Event::Ir));
        let line = format!("{program}: {instructions} instructions{path}");
        [vec![line], self.note_lines()].concat()
    }

    /// Has this program shown in the run's summary, if none costs more.
    pub(crate) fn offer(&self, code: &mut Code) {
        self.processes.offer_as_costliest(self.tally.totals.cost(), || self.program(code));
    }

    /// What a program that leaves the summary to another must still say.
    pub(crate) fn notes_on_behaviour(&self) -> Vec<String> {
        self.unsaid(texts(&self.on_behaviour.clone().into_vec()))
    }

    pub(crate) fn note_lines(&self) -> Vec<String> {
        self.unsaid(texts(&self.notes))
    }

    /// Of this program alone.
    pub(crate) fn full(&self, code: &mut Code) -> Vec<String> {
        let (program, totals) = (self.program(code), &self.tally.totals);
        // The newest run in the folder may be more than this program.
        let file = self.path.map(|path| if self.is_alone() { reader_name(path) } else { path });
        self.sections(totals, Vec::new(), Some(&program), file)
    }

    /// Of all the programs that have ended.
    pub(crate) fn of_run(&self, code: &mut Code) -> Vec<String> {
        if self.is_alone() {
            return self.full(code);
        }
        self.offer(code);
        let mut totals = Totals::default();
        let events = self.tally.totals.events().into_iter();
        events.for_each(|event| totals.add(event, self.processes.total(event)));
        [totals.skipped, totals.cycle_margin] =
            [Counter::Skipped, Counter::CycleMargin].map(|it| self.processes.get(it));
        let program = self.processes.costliest::<Program>();
        let programs = grouped(self.processes.get(Counter::Profiled));
        let costliest = program.as_ref().map(|Program { cost, command, .. }| {
            format!(" The costliest has {}: {command}", percent(*cost, totals.cost()))
        });
        let scope =
            format!("That is the sum of {programs} programs.{}", costliest.unwrap_or_default());
        self.sections(&totals, vec![scope], program.as_ref(), self.path.and_then(Path::parent))
    }

    /// For the first process to add, where each program has a summary of its own.
    pub(crate) fn run_totals(&self) -> Option<String> {
        let total = |event| self.processes.total(event);
        let cycles = match [Event::CyExec, Event::CyMem, Event::CyBranch].map(total).iter().sum() {
            0 => String::new(),
            cycles => format!(", {} cycles", grouped(cycles)),
        };
        let [profiles, instructions] =
            [self.processes.get(Counter::Profiled), total(Event::Ir)].map(grouped);
        let line =
            format!("All {profiles} profiles of this run: {instructions} instructions{cycles}");
        (!self.is_alone()).then_some(line)
    }

    fn is_alone(&self) -> bool {
        self.processes.get(Counter::Profiled) <= 1
    }

    fn program(&self, code: &mut Code) -> Program {
        let totals = &self.tally.totals;
        let on_cores = self.prediction.map(|it| on_cores(it, totals)).unwrap_or_default();
        Program {
            command: shortened(self.command, LONGEST_INNER_COMMAND),
            cost: totals.cost(),
            figures: [other_events(totals), on_cores].concat(),
            costliest: Costliest::of(self.tally, code),
            notes: texts(&self.notes).cloned().collect(),
        }
    }

    /// `file` names the profile to a reader.
    fn sections(
        &self,
        totals: &Totals,
        scope: Vec<String>,
        program: Option<&Program>,
        file: Option<&Path>,
    ) -> Vec<String> {
        let Self { settings, rank, .. } = *self;
        let table = if settings.logging.verbose { statistics } else { headline };
        let (total, has_calls) = (totals.cost(), settings.tool == ToolKind::Callgrind);
        let mut closing = self.notes_on_behaviour();
        let of_program = self.unsaid(program.iter().flat_map(|it| &it.notes));
        closing.extend(Vec::from_iter(of_program.into_iter().filter(|it| !closing.contains(it))));
        closing.extend(self.path.map(|path| format!("Profile: {}", path.display())));
        // A rank's file is one of many, like a program's.
        let file = if rank.is_some() { self.path.and_then(Path::parent) } else { file };
        if let Some(file) = file {
            closing.extend(next_steps(
                settings,
                program.map(|it| &it.costliest),
                rank.is_some(),
                file,
            ));
        }
        let rank = rank.map(|rank| format!(" (rank {})", rank.number)).unwrap_or_default();
        let command = format!("Command{rank}: {}", shortened(self.command, LONGEST_COMMAND));
        let sections = [
            vec![command],
            table(totals, settings.tool),
            Vec::from_iter(totals.caveat()),
            scope,
            program.map(|it| it.figures.clone()).unwrap_or_default(),
            program.map(|it| it.costliest.lines(total, it.cost, has_calls)).unwrap_or_default(),
            closing,
        ];
        let sections: Vec<_> = sections.into_iter().filter(|lines| !lines.is_empty()).collect();
        sections.join(&String::new())
    }

    fn unsaid<'a>(&self, notes: impl Iterator<Item = &'a String>) -> Vec<String> {
        let is_new = |text: &&String| !self.is_joint || self.processes.is_first_to_note(text);
        notes.filter(is_new).map(|text| format!("Note: {text}")).collect()
    }
}

/// Warnings follow the summary, also with `-q`.
fn texts(notes: &[Note]) -> impl Iterator<Item = &String> {
    notes.iter().filter(|note| note.kind != NoteKind::Warning).map(|note| &note.text)
}

/// A profile in the folder in which the run began is the newest there, and needs no name.
fn reader_name(path: &Path) -> &Path {
    path.parent().filter(|folder| folder.as_os_str().is_empty()).unwrap_or(path)
}

/// Those that Valgrind's table has no row for.
fn other_events(totals: &Totals) -> Vec<String> {
    use Event::*;
    let ranges = [ILdmr..=DLdmw, AcCost1..=SysCpuTime, Flops..=PeakHeap];
    let is_other = |event: &Event| ranges.iter().any(|range| range.contains(event));
    let width = grouped(totals.cycles().unwrap_or(0).max(totals.of(Ir))).len();
    let row = |event: Event| {
        let (label, total) = (format!("{}:", event.name()), grouped(totals.of(event)));
        let width = (width + 15).saturating_sub(label.len() + 1);
        format!("{label} {total:>width$}  ({})", event.description())
    };
    totals.events().into_iter().filter(is_other).map(row).collect()
}

fn on_cores(prediction: Prediction, totals: &Totals) -> Vec<String> {
    let Prediction { cores, threads, elapsed, useful_work: work } = prediction;
    let width = grouped(totals.cycles().unwrap_or(0).max(totals.of(Event::Ir)).max(elapsed)).len();
    let row =
        |label: &str, value: String, rest: String| format!("{label:<15}{value:>width$}{rest}");
    let plural = |count: u64| if count == 1 { "" } else { "s" };
    let machine =
        format!("{threads} thread{} on {cores} core{}", plural(threads), plural(cores.into()));
    let efficiency = percentage(work, elapsed.saturating_mul(cores.into())).min(100.0);
    let busy = work as f64 / elapsed.max(1) as f64;
    vec![
        row("Elapsed:", grouped(elapsed), format!("  (cycles predicted for {machine})")),
        row(
            "Efficiency:",
            format!("{efficiency:.1}"),
            format!("% ({busy:.2} cores doing useful work, on average)"),
        ),
        row("Coherence:", grouped(totals.of(Event::Cm)), "  (misses caused by other cores)".into()),
    ]
}

fn shortened(text: &str, longest: usize) -> String {
    match text.char_indices().nth(longest) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
