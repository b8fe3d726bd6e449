//! Times native runs, Valgrind and emul side by side, or compares their counts.

mod counts;
mod measure;
mod modes;
mod programs;
mod speed;

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use clap::Parser;
use clap::builder::PossibleValuesParser;
use emul_tests::{Run, emul_built_in, find_program, valgrind_link_to};

use modes::MODES;
use programs::{PROGRAMS, Workload};

const COUNTS: &str = "counts";

/// Times native runs, Valgrind and emul side by side, and prints Markdown tables.
///
/// Valgrind is $VALGRIND or the one on PATH. emul is $EMUL or a release build of the checkout.
#[derive(Parser)]
struct Options {
    /// What to time [default: all]. `counts` compares counts with Valgrind's instead
    #[arg(short, long, value_delimiter = ',', value_parser = PossibleValuesParser::new(
        MODES.iter().map(|mode| mode.name).chain([COUNTS])
    ))]
    modes: Vec<String>,

    /// What to run [default: all]
    #[arg(short, long, value_delimiter = ',', value_parser = PossibleValuesParser::new(
        PROGRAMS.iter().map(|program| program.name)
    ))]
    programs: Vec<String>,

    /// Run each command this many times, and keep the fastest
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,

    /// Take Valgrind's figures from an earlier run where there is one; for tuning, not publishing
    #[arg(long)]
    reuse_valgrind: bool,

    /// More options for emul
    #[arg(last = true)]
    emul_options: Vec<String>,
}

/// The binaries that are compared.
struct Profilers {
    valgrind: PathBuf,
    emul: PathBuf,
    emul_as_valgrind: PathBuf,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let name = std::env::var("VALGRIND").unwrap_or_else(|_| "valgrind".into());
    let Some(valgrind) = find_program(&name) else {
        eprintln!("benchmark: {name} is missing; install valgrind or set VALGRIND");
        return ExitCode::FAILURE;
    };
    let emul = emul_built_in("release");
    let profilers = Profilers { valgrind, emul_as_valgrind: valgrind_link_to(&emul), emul };
    describe(&profilers);

    let chosen = |list: &[String], name| list.is_empty() || list.iter().any(|other| other == name);
    let programs = PROGRAMS.iter().filter(|program| chosen(&options.programs, program.name));
    let workloads: Vec<Workload> = programs.filter_map(|program| program.prepare()).collect();
    let modes: Vec<_> = MODES.iter().filter(|mode| chosen(&options.modes, mode.name)).collect();

    let mut passed = speed::compare(&profilers, &workloads, &modes, &options);
    if options.modes.iter().any(|mode| mode == COUNTS) {
        passed &= counts::compare(&profilers, &workloads, &options.emul_options);
    }
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn describe(profilers: &Profilers) {
    let version = |program| Command::new(program).arg("--version").succeed().stdout;
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    println!(
        "{} and {} on {}. Times are CPU seconds, and memory is the peak resident size.",
        version(&profilers.emul).trim(),
        version(&profilers.valgrind).trim(),
        model.map_or("an unknown CPU", |(_, name)| name),
    );
}
