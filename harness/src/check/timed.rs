//! Finds benchmarks that work until a clock says stop. Making such a one slower only makes it do
//! less, so its costs would hide any regression.
//!
//! The test is to run it again with a faster clock, and see whether it then executes less.

use emul_profile::diff::Summary;
use emul_profile::{Loaded, NoteKind};

use super::config::Bench;

/// At least this many times as much time passes for the same work.
const SPEED_UP: u64 = 4;
/// A fall of one part in this many is more than threads that interleave differently explain.
const TOLERANCE: u64 = 50;
/// The test does without cycles, which most of these need.
const OPTIONS_LEFT_OUT: [&str; 4] = ["--cores", "--data", "--heap", "--timeline"];

/// `measured` are the parts of the benchmark's run, and `run` gives the whole of another.
pub(super) fn refuse_if_timed(
    bench: &Bench,
    measured: &[&Loaded],
    run: impl Fn(&Bench) -> Result<Loaded, String>,
) -> Result<(), String> {
    if measured.iter().flat_map(|it| &it.profile.notes).all(|it| it.kind != NoteKind::ClockUse) {
        return Ok(());
    }
    let [cycles, instructions] =
        ["Cy", "Ir"].map(|event| measured.iter().map(|part| part.total(event)).sum::<u64>());
    // Without cycles, time passes with instructions.
    let speed = SPEED_UP * cycles.div_ceil(instructions.max(1)).max(1);
    // One that fails when it is hurried has a timeout, which says nothing about its work.
    let at_speed = |speed| run(&with_clock_speed(bench, speed)).ok();
    let Some(hurried) = at_speed(speed).filter(|it| does_less(it, instructions)) else {
        return Ok(());
    };
    // The options that the test changes could be the cause too.
    let Some(usual) = at_speed(1).filter(|usual| does_less(&hurried, usual.total("Ir"))) else {
        return Ok(());
    };
    let [usual, hurried] = [usual, hurried].map(|it| Summary::of(&it.profile));
    let fall = |name: &&String| usual.own(name, "Ir").saturating_sub(hurried.own(name, "Ir"));
    let function = usual.functions.keys().max_by_key(fall).map_or("", String::as_str);
    let percent = 100 - 100 * hurried.total("Ir") / usual.total("Ir");
    Err(format!(
        "its work follows the clock, which would hide a regression: with a faster clock it executes \
         {percent}% less, most of all in `{function}`. Give it a fixed amount of work, leave that \
         part out with `region`, or set `suite` if it has a harness that emul knows"
    ))
}

fn with_clock_speed(bench: &Bench, speed: u64) -> Bench {
    let mut bench = bench.clone();
    bench.options.retain(|it| !OPTIONS_LEFT_OUT.contains(&it.split('=').next().unwrap_or(it)));
    bench.options.extend(["--cache-sim=no", "--branch-sim=no"].map(String::from));
    bench.options.push(format!("--clock-speed={speed}"));
    bench
}

fn does_less(run: &Loaded, than: u64) -> bool {
    run.total("Ir") < than - than / TOLERANCE
}
