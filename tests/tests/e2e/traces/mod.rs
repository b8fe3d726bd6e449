//! Random programs, whose every fetch, access and branch the test knows, held to plain models.
//!
//! `generate` writes a `program`, which can play its own trace into the `model`. Each instruction
//! has a source line to itself, so comparing lines compares instructions.

mod generate;
mod model;
mod program;

use std::path::Path;

use emul_tests::{Run, Scratch, Source, emul_path, valgrind};
use fastrand::Rng;

use crate::modes::{optimisation_choices, tool_options};
use crate::seeds::{pick, seeds};
use generate::Dialect;
use model::{Geometry, Model};

/// Small caches, so that a short program evicts a great deal, and now and then a usual one.
fn geometry(random: &mut Rng, dialect: Dialect, scale: u64) -> Geometry {
    let line = pick(random, &[32, 64, 64, 64, 128]);
    let ways = pick(random, &[1, 2, 3, 4, 8, 12, 16]);
    let sets = match (random.u8(..8), dialect) {
        (0, _) => 1,
        (1, _) => 64 * scale,
        (2 | 3, Dialect::Full) => random.u64(3..24) * scale,
        _ => scale << random.u8(1..4),
    };
    Geometry { sets, ways: if sets == 1 { ways + 1 } else { ways }, line }
}

/// Runs one seed's program under `profiler`, once with each list of extra options.
fn check(profiler: &Path, tool: &str, dialect: Dialect, seed: u64, extras: &[Vec<String>]) {
    let mut random = Rng::with_seed(seed);
    let program = generate::program(&mut random, dialect);
    let source = Source::text("trace.S", &program.assembly()).flags(program::LINK_FLAGS);
    let executable = source.build();
    let caches = [1, 1, 8].map(|scale| geometry(&mut random, dialect, scale));
    let mut model = Model::new(caches, tool == "callgrind");
    program.play(&executable, &mut model);

    let dir = Scratch::new();
    for extra in extras {
        let mut command = dir.command(profiler);
        command.args(tool_options(tool)).args(["--cache-sim=yes", "--branch-sim=yes"]).args(extra);
        for (name, geometry) in ["I1", "D1", "LL"].iter().zip(caches) {
            command.arg(format!("--{name}={geometry}"));
        }
        command.arg(&executable).succeed();
        let profile = dir.profile("out");
        let actual = profile.lines();
        for (line, costs) in model.lines() {
            for (event, count) in costs {
                let found = actual.get(line).map_or(0, |costs| costs[*event]);
                let place = source.path().display();
                assert_eq!(found, *count, "seed {seed}: {event} at {place}:{line}\n{command:?}");
            }
        }
        for (event, count) in model.totals() {
            assert_eq!(profile.totals()[event], count, "seed {seed}: all {event}\n{command:?}");
        }
    }
}

fn check_emul(tool: &str) {
    let choices = optimisation_choices();
    for seed in seeds(40) {
        let disabled = &choices[1 + seed as usize % (choices.len() - 1)];
        let extras = [vec!["--cycles=no".into()], vec!["--cycles=yes".into()], disabled.clone()];
        check(emul_path(), tool, Dialect::Full, seed, &extras);
    }
}

#[test]
fn cachegrind_agrees_with_the_model_on_every_instruction() {
    check_emul("cachegrind");
}

#[test]
fn callgrind_agrees_with_the_model_on_every_instruction() {
    check_emul("callgrind");
}

#[cfg(feature = "unicorn")]
#[test]
fn the_unicorn_engine_agrees_with_the_model_and_the_native_engine() {
    for seed in seeds(24) {
        let tool = crate::modes::TOOLS[seed as usize % 2];
        check(emul_path(), tool, Dialect::Baseline, seed, &[vec!["--engine=unicorn".into()]]);
        let program = generate::program(&mut Rng::with_seed(seed), Dialect::Baseline);
        let executable =
            Source::text("trace.S", &program.assembly()).flags(program::LINK_FLAGS).build();
        crate::architectures::compare_engines(
            &executable,
            tool,
            &["--D1=1024,2,64", "--I1=1024,2,64"],
        );
    }
}

#[test]
fn the_model_agrees_with_valgrind() {
    let Some(valgrind) = valgrind() else { return };
    let reference = ["--vex-guest-chase=no", "--vex-iropt-level=0"].map(String::from).to_vec();
    for seed in seeds(8) {
        check(&valgrind, "cachegrind", Dialect::Valgrind, seed, std::slice::from_ref(&reference));
    }
}
