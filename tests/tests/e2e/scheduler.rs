//! No thread and no signal is starved, whatever the other threads do.

use std::time::Duration;

use emul_tests::{Run, Scratch, Source};

use crate::seeds::seeds;

/// One for each kind of busy thread in the program.
const SEEDS: u64 = 13;
/// In simulated microseconds. On one core, each try for a lock can take several time slices.
const LONGEST_STEP: u64 = 100_000;

/// A starved step never ends. Where the clock is simulated, its length is checked too.
fn no_step_starves(options: &[&str]) {
    let program = Source::file("tests/programs/scheduler/mix.c").build();
    for seed in seeds(SEEDS) {
        let dir = Scratch::new();
        let mut emul = dir.emul();
        emul.args(options).arg(&program).arg(seed.to_string());
        let finished = emul.finish_within(Duration::from_secs(60));
        assert!(finished.status.success(), "{finished}");
        let slowest: u64 = finished.stdout.lines().last().unwrap().parse().unwrap();
        assert!(!options.contains(&"--deterministic") || slowest <= LONGEST_STEP, "{finished}");
    }
}

#[test]
fn in_the_default_mode() {
    no_step_starves(&[]);
}

#[test]
fn in_a_deterministic_run() {
    no_step_starves(&["--deterministic"]);
}

#[test]
fn while_nothing_is_counted() {
    no_step_starves(&["--deterministic", "--instr-atstart=no"]);
}

#[test]
fn on_simulated_cores() {
    no_step_starves(&["--cores=4"]);
}

#[test]
fn on_fewer_cores_than_threads() {
    no_step_starves(&["--cores=1"]);
    no_step_starves(&["--deterministic", "--cores=2"]);
}
