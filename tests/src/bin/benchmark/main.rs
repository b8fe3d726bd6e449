//! Times native runs, Valgrind and emul side by side, or compares their counts.

mod counts;
mod long_runs;
mod measure;
mod modes;
mod pairs;
mod programs;
mod readers;
mod speed;

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use clap::Parser;
use clap::builder::PossibleValuesParser;
use emul_tests::{Run, emul_built_in, find_program};

use modes::MODES;
use programs::{PROGRAMS, Workload};

/// What can be asked for beside the [`MODES`].
const SHORT: &str = "short";
const CALLS: &str = "calls";
const READERS: &str = "readers";
const SAMPLE: &str = "sample";
const PARALLEL: &str = "parallel";
const COUNTS: &str = "counts";

/// Times native runs, Valgrind and emul side by side, and prints Markdown tables.
///
/// Valgrind is $VALGRIND or the one on PATH. emul is $EMUL or a release build of the checkout.
#[derive(Parser)]
struct Options {
    /// What to time [default: all but `counts`, which compares counts with Valgrind's]. `short`,
    /// `calls`, `readers`, `sample` and `parallel` time short runs, the subcommands and those options,
    /// on programs of their own
    #[arg(short, long, value_delimiter = ',', value_parser = PossibleValuesParser::new(
        MODES.iter().map(|mode| mode.name).chain([SHORT, CALLS, READERS, SAMPLE, PARALLEL, COUNTS])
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

    /// Time another emul too, such as the last release
    #[arg(long, value_name = "PATH")]
    against: Option<PathBuf>,

    /// More options for emul
    #[arg(last = true)]
    emul_options: Vec<String>,
}

/// The binaries that are compared.
struct Profilers {
    valgrind: PathBuf,
    emul: PathBuf,
    other: Option<PathBuf>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let name = std::env::var("VALGRIND").unwrap_or_else(|_| "valgrind".into());
    let Some(valgrind) = find_program(&name) else {
        eprintln!("benchmark: {name} is missing; install valgrind or set VALGRIND");
        return ExitCode::FAILURE;
    };
    let Ok(other) = options.against.as_ref().map(std::fs::canonicalize).transpose() else {
        eprintln!("benchmark: --against names no file");
        return ExitCode::FAILURE;
    };
    let profilers = Profilers { valgrind, emul: emul_built_in("release"), other };
    describe(&profilers);

    let chosen = |list: &[String], name| list.is_empty() || list.iter().any(|other| other == name);
    let modes: Vec<_> = MODES.iter().filter(|mode| chosen(&options.modes, mode.name)).collect();
    let counts = options.modes.iter().any(|mode| mode == COUNTS);
    let programs = PROGRAMS.iter().filter(|program| chosen(&options.programs, program.name));
    let programs = programs.filter(|_| counts || !modes.is_empty());
    let workloads: Vec<Workload> = programs.filter_map(|program| program.prepare()).collect();

    let mut passed = speed::compare(&profilers, &workloads, &modes, &options);
    passed &= !chosen(&options.modes, SHORT) || pairs::short_runs(&profilers, &options);
    passed &= !chosen(&options.modes, CALLS) || pairs::measured_calls(&profilers, &options);
    passed &= !chosen(&options.modes, READERS) || readers::time(&profilers);
    passed &= !chosen(&options.modes, SAMPLE) || long_runs::sampled(&profilers, &options);
    passed &= !chosen(&options.modes, PARALLEL) || long_runs::parallel(&profilers, &options);
    passed &= !counts || counts::compare(&profilers, &workloads, &options.emul_options);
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
