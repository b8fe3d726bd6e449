//! Compares emul's `Cy`, the instruction count and the harnesses' formula with native cycles.

mod cases;
mod report;

use std::collections::BTreeMap;
use std::fs;
use std::process::{Command, ExitCode};

use emul_tests::{Costs, Run, Scratch, cache_dir, kernels};

use self::cases::{Case, Subject};
use self::report::Row;

const USAGE: &str = "\
Usage: accuracy [OPTIONS] [NAME...]

Measures the cases whose names contain a NAME, or all.

  --tuning          leave out the held-out cases, as any work on the model must
  --held-out        leave out the others
  --passes=N        time each case natively N times (5); with 0, use earlier times alone
  --keep-times      take the best of these and earlier native times
  --native-only     do not run emul
  --machine=NAME    the machine to estimate for (host)";

struct Options {
    /// Whether to measure only the cases that are held out, or only the others.
    held_out: Option<bool>,
    passes: u32,
    keep_times: bool,
    native_only: bool,
    machine: String,
    names: Vec<String>,
}

impl Options {
    fn parse() -> Option<Self> {
        let mut options = Self {
            held_out: None,
            passes: 5,
            keep_times: false,
            native_only: false,
            machine: "host".to_owned(),
            names: Vec::new(),
        };
        for argument in std::env::args().skip(1) {
            match argument.split_once('=').unwrap_or((&argument, "")) {
                ("--tuning", "") => options.held_out = Some(false),
                ("--held-out", "") => options.held_out = Some(true),
                ("--keep-times", "") => options.keep_times = true,
                ("--native-only", "") => options.native_only = true,
                ("--passes", passes) => options.passes = passes.parse().ok()?,
                ("--machine", machine) => options.machine = machine.to_owned(),
                _ if argument.starts_with('-') => return None,
                _ => options.names.push(argument),
            }
        }
        Some(options)
    }

    fn selects(&self, case: &Case) -> bool {
        let named = self.names.is_empty() || self.names.iter().any(|it| case.name.contains(it));
        named && self.held_out.is_none_or(|it| it == case.held_out)
    }
}

fn main() -> ExitCode {
    let Some(options) = Options::parse() else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let dir = Scratch::new();
    let mut cases = cases::all(&dir);
    cases.retain(|case| options.selects(case));
    let native = native_cycles(&dir, &cases, &options);
    if !options.native_only {
        let row =
            |case| Row { case, native: native[&case.name], costs: costs(&dir, case, &options) };
        let timed = cases.iter().filter(|case| native.contains_key(&case.name));
        report::print(timed.map(row));
    }
    ExitCode::SUCCESS
}

/// The same work whatever the caller's locale and cores, and from run to run.
fn with_fixed_environment(mut command: Command) -> Command {
    command.envs([("LC_ALL", "C"), ("PYTHONHASHSEED", "0"), ("PERL_HASH_SEED", "0")]);
    command.envs([("OMP_NUM_THREADS", "1"), ("OPENBLAS_NUM_THREADS", "1")]);
    command
}

/// The user cycles of each case. Its passes are far apart, so that a busy spell spoils only one.
fn native_cycles(dir: &Scratch, cases: &[Case], options: &Options) -> BTreeMap<String, u64> {
    let file = cache_dir("accuracy").join("native-runs");
    let keeps = options.keep_times || options.passes == 0;
    let mut log = fs::read_to_string(&file).ok().filter(|_| keeps).unwrap_or_default();
    let stopwatch = kernels::build("stopwatch.c");
    for case in (0..options.passes).flat_map(|_| cases) {
        let command = |program| with_fixed_environment(dir.command(program));
        let printed = match &case.subject {
            Subject::Kernel(executable) => command(executable).arg(&case.name).succeed().stdout,
            Subject::Program(program) => program.run(dir, command(&stopwatch)),
        };
        log += &format!("{} {printed}", case.name);
    }
    fs::write(file, &log).expect("the cache is writable");

    let mut runs = BTreeMap::<&str, Vec<[u64; 2]>>::new();
    for [name, user, system] in Vec::from_iter(log.split_whitespace()).as_chunks().0 {
        let run = [user, system].map(|cycles| cycles.parse().expect("a number of cycles"));
        runs.entry(name).or_default().push(run);
    }
    runs.into_iter().map(|(name, runs)| (name.to_owned(), best_user_cycles(&runs))).collect()
}

/// The kernel measures CPU time exactly but only samples its split into user and system time, so
/// the split is taken over all the runs.
fn best_user_cycles(runs: &[[u64; 2]]) -> u64 {
    let totals = || runs.iter().map(|[user, system]| user + system);
    let user: u64 = runs.iter().map(|[user, _]| user).sum();
    (totals().min().unwrap_or(0) as f64 * user as f64 / totals().sum::<u64>() as f64) as u64
}

/// Of a whole program, or of one round of a kernel once its caches are warm.
fn costs(dir: &Scratch, case: &Case, options: &Options) -> Costs {
    let mut emul = with_fixed_environment(dir.emul());
    emul.args(["-q", "--out-file=profile", &format!("--machine={}", options.machine)]);
    match &case.subject {
        Subject::Program(program) => {
            emul.args(["--tool=cachegrind", "--"]);
            program.run(dir, emul);
        }
        Subject::Kernel(executable) => {
            emul.arg(kernels::LAST_ROUND).arg(executable).args([&case.name, "2"]).succeed();
        }
    }
    dir.profile("profile").totals()
}
