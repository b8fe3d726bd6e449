//! The messages that open and close a run.

use std::path::Path;

use emul_cachesim::Event;
use emul_callgraph::FunctionId;
use emul_emulator::Guest;
use emul_profile::{Note, NoteKind, describe_signal};
use rustc_hash::FxHashMap;

use super::statistics::statistics;
use super::{Totals, grouped, percentage};
use crate::analysis::Prediction;
use crate::code::Code;
use crate::convert::{Tally, file_order};
use crate::process_tree::{Counter, ProcessTree};
use crate::{LogTarget, Pattern, Settings, ToolKind};

const COSTLIEST: usize = 10;
const LONGEST_NAME: usize = 100;
const BACKTRACE_DEPTH: usize = 12;

/// Valgrind's opening lines, by which harnesses know its log.
pub(crate) fn banner(settings: &Settings, command: &str) -> Vec<String> {
    let (tool, version) = (settings.tool.name(), env!("CARGO_PKG_VERSION"));
    let mut lines = vec![
        format!("emul {version}, standing in for Valgrind with --tool={tool}"),
        format!("Command: {command}"),
    ];
    if matches!(settings.logging.target, LogTarget::File(_)) {
        lines.push(format!("Parent PID: {}", std::os::unix::process::parent_id()));
    }
    lines.push(String::new());
    lines
}

pub(crate) fn fatal_signal(signal: i32) -> String {
    format!("Process terminating with default action of {}", describe_signal(signal))
}

/// Why a whole run has no costs.
pub(crate) fn nothing_counted(settings: &Settings, is_instrumenting: bool) -> String {
    let (collection, tool) = (&settings.collection, settings.tool.name().to_uppercase());
    let patterns = |option: &str, patterns: &[Pattern]| {
        let names = Vec::from_iter(patterns.iter().map(Pattern::to_string)).join(" or ");
        format!("no function that {option}={names} matches was called")
    };
    let reason = match () {
        () if !collection.instrument_at_start && !is_instrumenting => format!(
            "--instr-atstart=no waits for {tool}_START_INSTRUMENTATION in the program, as \
             callgrind_control cannot reach emul"
        ),
        () if !collection.regions.is_empty() => patterns("--region", &collection.regions),
        () if collection.collect_at_start => {
            "the program switched counting off, or zeroed the counts".into()
        }
        () if !collection.toggles.is_empty() => patterns("--toggle-collect", &collection.toggles),
        () => "--collect-atstart=no waits for CALLGRIND_TOGGLE_COLLECT in the program".into(),
    };
    format!("nothing was counted: {reason}")
}

/// Empty unless calls are tracked.
pub(crate) fn backtrace(guest: &dyn Guest, code: &mut Code) -> Vec<String> {
    let frames = guest.backtrace(BACKTRACE_DEPTH).into_iter().enumerate();
    let line = |(depth, (function, _))| {
        format!("   {} {}", if depth == 0 { "at" } else { "by" }, code.name(function))
    };
    frames.map(line).collect()
}

/// What one program's run came to.
pub(crate) struct Summary<'a> {
    pub settings: &'a Settings,
    pub command: &'a str,
    pub tally: &'a Tally,
    pub prediction: Option<Prediction>,
    pub notes: Vec<Note>,
    /// The profile, if it is a file and was written.
    pub path: Option<&'a Path>,
}

impl Summary<'_> {
    pub(crate) fn valgrinds(&self) -> Vec<String> {
        let totals = &self.tally.totals;
        let mut lines: Vec<_> = self.note_lines().chain([String::new()]).collect();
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

    /// For the lesser programs of a process tree, of which there can be thousands.
    pub(crate) fn brief(&self) -> Vec<String> {
        let program = self.command.split(' ').next().unwrap_or_default();
        let path = self.path.map(|path| format!(", in {}", path.display())).unwrap_or_default();
        let instructions = grouped(self.tally.totals.of(Event::Ir));
        let line = format!("{program}: {instructions} instructions{path}");
        [line].into_iter().chain(self.note_lines()).collect()
    }

    /// With the totals of `processes`, if that has more to it than this program.
    pub(crate) fn full(&self, code: &mut Code, processes: Option<&ProcessTree>) -> Vec<String> {
        let mut closing: Vec<String> = self.note_lines().collect();
        closing.extend(processes.filter(|it| it.get(Counter::Profiled) > 1).map(tree_totals));
        closing.extend(self.advice_on_jit_names(code));
        if let Some(path) = self.path.map(Path::display) {
            closing.push(format!("Profile: {path}"));
            let measurements = &self.settings.measurements;
            let reports = [
                (self.prediction.is_some(), "Waiting, locks and sharing", "threads"),
                (measurements.data, "Misses by object", "data"),
                (measurements.heap, "Allocations by line", "heap"),
                (measurements.syscalls, "System calls", "syscalls"),
            ];
            let advice = |(_, what, option)| format!("{what}: emul report --{option} {path}");
            closing.extend(reports.into_iter().filter(|report| report.0).map(advice));
        }
        let sections = [
            vec![format!("Command: {}", shortened(self.command, 4 * LONGEST_NAME))],
            statistics(&self.tally.totals, self.settings.tool),
            other_events(&self.tally.totals),
            self.prediction.map(|it| on_cores(it, &self.tally.totals)).unwrap_or_default(),
            self.costliest(code),
            closing,
        ];
        let sections: Vec<_> = sections.into_iter().filter(|lines| !lines.is_empty()).collect();
        sections.join(&String::new())
    }

    pub(crate) fn note_lines(&self) -> impl Iterator<Item = String> {
        // Warnings follow the summary, also with `-q`.
        let notes = self.notes.iter().filter(|note| note.kind != NoteKind::Warning);
        notes.map(|note| format!("Note: {}", note.text))
    }

    /// If the costliest functions are those of a runtime that could name the user's own.
    fn advice_on_jit_names(&self, code: &Code) -> Option<String> {
        let is_named = self.settings.naming.jit_names
            || !code.binaries.generated.names().functions().is_empty();
        let mut costliest = self.tally.costliest(if is_named { 0 } else { COSTLIEST });
        costliest.sort_by_key(|&(function, _)| code.functions[function].start.binary);
        costliest.dedup_by_key(|&mut (function, _)| code.functions[function].start.binary);
        let language = costliest.iter().find_map(|&(function, _)| code.runtime_of(function))?;
        Some(format!(
            "To see the {language} functions, run with --jit-names, and then emul report --mine"
        ))
    }

    fn costliest(&self, code: &mut Code) -> Vec<String> {
        let totals = &self.tally.totals;
        let (total, unit) =
            totals.cycles().map_or((totals.of(Event::Ir), "instructions"), |it| (it, "cycles"));
        let mut functions = with_versions_joined(self.tally.costliest(usize::MAX), code);
        functions.truncate(COSTLIEST);
        let Some(width) = functions.first().map(|&(_, cost)| grouped(cost).len()) else {
            return Vec::new();
        };
        let rows = functions.into_iter().map(|(function, cost)| {
            let name = shortened(&code.display_name(function), LONGEST_NAME);
            let binary = code.binaries.path(code.functions[function].start.binary);
            let binary = binary.and_then(Path::file_name).map(|name| name.to_string_lossy());
            let binary = binary.filter(|binary| !name.starts_with(&format!("{binary}+")));
            let binary = binary.map(|binary| format!("  [{binary}]")).unwrap_or_default();
            format!("{:5.1}%  {:>width$}  {name}{binary}", percentage(cost, total), grouped(cost))
        });
        [format!("Costliest functions, by their own {unit}:")].into_iter().chain(rows).collect()
    }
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
    joined.sort_by_key(|&(_, cost)| std::cmp::Reverse(cost));
    joined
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

fn tree_totals(processes: &ProcessTree) -> String {
    let [profiles, instructions] =
        [Counter::Profiled, Counter::Instructions].map(|counter| grouped(processes.get(counter)));
    let cycles = match processes.get(Counter::Cycles) {
        0 => String::new(),
        cycles => format!(", {} cycles", grouped(cycles)),
    };
    format!("All {profiles} profiles of this run: {instructions} instructions{cycles}")
}

fn shortened(text: &str, longest: usize) -> String {
    match text.char_indices().nth(longest) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
