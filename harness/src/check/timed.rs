//! Finds benchmarks that work until a clock says stop. Making such a one slower only makes it do
//! less, so its costs would hide any regression.
//!
//! The test is to run it again with a faster clock, and see whether it then executes less.

use emul_profile::diff::Summary;
use emul_profile::{NoteKind, Profile};

use super::config::Bench;

/// At least this many times as much time passes for the same work.
const SPEED_UP: u64 = 4;
/// A fall of one part in this many is more than threads that interleave differently explain.
const TOLERANCE: u64 = 50;
/// These need cycles, which the test does without.
const OPTIONS_LEFT_OUT: [&str; 3] = ["--cores", "--data", "--timeline"];

/// `measured` is the benchmark's profile, and `run` gives another.
pub(super) fn refuse_if_timed(
    bench: &Bench,
    measured: &Profile,
    run: impl Fn(&Bench) -> Result<Profile, String>,
) -> Result<(), String> {
    if measured.notes.iter().all(|note| note.kind != NoteKind::ClockUse) {
        return Ok(());
    }
    let measured = Summary::of(measured);
    // Without cycles, time passes with instructions.
    let speed = SPEED_UP * total(&measured, "Cy").div_ceil(total(&measured, "Ir").max(1)).max(1);
    // One that fails when it is hurried has a timeout, which says nothing about its work.
    let at_speed = |speed| run(&with_clock_speed(bench, speed)).map(|it| Summary::of(&it)).ok();
    let Some(hurried) = at_speed(speed).filter(|it| does_less(it, &measured)) else {
        return Ok(());
    };
    // The options that the test changes could be the cause too.
    let Some(usual) = at_speed(1).filter(|usual| does_less(&hurried, usual)) else { return Ok(()) };
    let fall = |name: &&String| own(&usual, name).saturating_sub(own(&hurried, name));
    let function = usual.functions.keys().max_by_key(fall).map_or("", String::as_str);
    let percent = 100 - 100 * total(&hurried, "Ir") / total(&usual, "Ir");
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

fn does_less(run: &Summary, than: &Summary) -> bool {
    let [run, than] = [run, than].map(|it| total(it, "Ir"));
    run < than - than / TOLERANCE
}

fn total(run: &Summary, event: &str) -> u64 {
    run.events.iter().position(|it| it == event).map_or(0, |column| run.totals[column])
}

fn own(run: &Summary, function: &str) -> u64 {
    let column = run.events.iter().position(|it| it == "Ir");
    run.functions.get(function).zip(column).map_or(0, |(costs, column)| costs.exclusive[column])
}
