//! The command that a run's summary suggests.

use std::path::Path;

use super::costliest::Costliest;
use crate::Settings;

const BESIDE_SOURCE: &str = "for the costs beside your source";
const NAMING_RUNTIMES: &str = "CPython 3.12 or later without -E or -I, node, or Java 17 or later";

/// `profile` is what names the run to a reader, and empty if it needs no name.
pub(super) fn next_steps(
    settings: &Settings,
    costliest: Option<&Costliest>,
    is_rank: bool,
    profile: &Path,
) -> Vec<String> {
    let (measured, simulation) = (&settings.measurements, &settings.simulation);
    let asked_for = [
        (is_rank, "for all ranks and their waits", "report"),
        (simulation.cores.is_some(), "for waiting, locks and sharing", "report --threads"),
        (measured.heap, "for allocations by line", "report --heap"),
        (measured.data, "for misses by object", "report --data"),
        (!measured.calls.is_empty(), "for the measured calls", "report --calls"),
        (measured.io, "for input and output", "report --io"),
        (measured.syscalls, "for system calls", "report --syscalls"),
        (
            simulation.flops && simulation.cycles.is_some(),
            "for each loop's limit",
            "report --loops",
        ),
    ];
    let file = match profile.to_string_lossy() {
        name if name.is_empty() => String::new(),
        name => format!(" {}", shlex::try_quote(&name).unwrap_or_default()),
    };
    let command = |purpose: &str, command: &str| format!("{purpose}: emul {command}{file}");
    let asked_for = asked_for.into_iter().filter(|it| it.0);
    let mut steps: Vec<_> = asked_for.map(|(_, purpose, it)| command(purpose, it)).collect();
    let language = costliest.and_then(|it| it.unnamed_language.as_ref());
    if settings.naming.jit_names && costliest.is_some_and(|it| !it.has_perf_map) {
        steps.push(format!("as --jit-names got no names: use {NAMING_RUNTIMES}"));
    } else if let Some(language) = language {
        steps.push(format!("to see the {language} functions: run again with --jit-names"));
    } else if costliest.is_some_and(|it| it.lacks_lines) {
        steps.push("to see your lines: build with -g, or with debug = true in Cargo".into());
    }
    if steps.is_empty() {
        steps.push(match costliest.is_some_and(Costliest::is_mine) {
            // A script's lines have hardly any cost but that of the runtime's code.
            true if settings.naming.jit_names => command(BESIDE_SOURCE, "annotate --mine"),
            true => command(BESIDE_SOURCE, "annotate"),
            false => command("for more functions and their calls", "report"),
        });
    }
    let words = ["Next"].into_iter().chain(std::iter::repeat("Also"));
    words.zip(steps).map(|(word, step)| format!("{word}, {step}")).collect()
}
