//! What is said of a run apart from its costs: that it begins, has crashed, or counted nothing.

use emul_emulator::Guest;
use emul_profile::describe_signal;

use crate::code::Code;
use crate::{LogTarget, Pattern, Settings};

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
            "--instr-atstart=no waits for {tool}_START_INSTRUMENTATION in the program, or for \
             `emul control PID start`"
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
