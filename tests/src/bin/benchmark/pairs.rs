//! Tables that set two ways of running emul beside each other.

use crate::measure::{Launcher, Measurement, fastest};
use crate::programs::{CONFIGURE, Length, Program, Workload, command, installed, named};
use crate::{Options, Profilers};

/// In all of these, emul's time goes to starting, translating and writing.
const SHORT_RUNS: [&Program; 6] = [
    named("true"),
    &Program::new("gcc-version", Length::StartUp, command![installed("gcc", "gcc")?, "--version"]),
    named("python3-pass"),
    named("large-binary"),
    named("thread-churn"),
    &CONFIGURE,
];

/// Each with a function that it calls millions of times. `area` has four instructions.
const MEASURED_CALLS: [(&Program, &str); 3] = [
    (named("perl"), "--calls=Perl_hv_common"),
    (named("python3"), "--calls=PyObject_Free"),
    (named("virtual-calls"), "--calls=*::area*"),
];

/// Gives whether every run succeeded and printed what the native run did.
pub(crate) fn short_runs(profilers: &Profilers, options: &Options) -> bool {
    println!("\n### Short runs\n\nThe default mode.\n");
    let plain = |profiler| Launcher { profiler, options: Vec::new() };
    let (emul, other) = (plain(&profilers.emul), profilers.other.as_deref().map(plain));
    let rows = SHORT_RUNS.map(|program| (program, "", emul.clone(), other.clone()));
    table("Other emul", &rows, options)
}

/// The same for what `--calls` adds to the default mode.
pub(crate) fn measured_calls(profilers: &Profilers, options: &Options) -> bool {
    println!("\n### Measured calls\n");
    let with = |options| Launcher { profiler: &profilers.emul, options };
    let rows = MEASURED_CALLS
        .map(|(program, option)| (program, option, with(vec![option]), Some(with(Vec::new()))));
    table("Without", &rows, options)
}

/// A program, a remark, and two ways to run it.
type Pair<'a> = (&'a Program, &'a str, Launcher<'a>, Option<Launcher<'a>>);

fn table(second: &str, rows: &[Pair], options: &Options) -> bool {
    println!(
        "| Program | Native | emul | MB | {second} | MB | Ratio |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    let failures = rows.iter().filter(|(program, remark, first, second)| {
        let Some(workload) = program.prepare() else { return false };
        let cells = cells(&workload, first, second.as_ref(), options);
        let (Ok(text) | Err(text)) = &cells;
        println!("| {} | {text} |", format!("{} {remark}", workload.name).trim_end());
        cells.is_err()
    });
    failures.count() == 0
}

fn cells(
    workload: &Workload,
    first: &Launcher,
    second: Option<&Launcher>,
    options: &Options,
) -> Result<String, String> {
    let timed =
        |launcher| fastest(launcher, workload, options).map_err(|why| format!("FAILED, {why}"));
    let (native, first) = (timed(None)?, timed(Some(first))?);
    if first.output != native.output {
        return Err("FAILED, the output differs".into());
    }
    let figures = |it: Measurement| format!("{:.3} | {:.0}", it.seconds, it.megabytes);
    let rest = match second.map(|second| timed(Some(second))).transpose()? {
        Some(second) => format!("{} | {:.2}", figures(second), first.seconds / second.seconds),
        None => "| |".into(),
    };
    Ok(format!("{:.3} | {} | {rest}", native.seconds, figures(first)))
}
