//! One run of one command: its CPU time, its peak memory, and a digest of what it printed.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{BufRead, BufReader};
use std::path::Path;

use emul_tests::Scratch;
use wait4::Wait4;

use crate::Options;
use crate::programs::{Length, Workload};

/// The same for every run, since the environment moves the stack and seeds hash tables.
const ENVIRONMENT: [(&str, &str); 6] = [
    ("PATH", "/usr/bin:/bin"),
    ("LC_ALL", "C"),
    ("PYTHONHASHSEED", "0"),
    ("PERL_HASH_SEED", "0"),
    ("OMP_NUM_THREADS", "2"),
    ("OPENBLAS_NUM_THREADS", "1"),
];

/// A run of a few milliseconds is too noisy to be taken once.
const START_UP_RUNS: u32 = 3;

#[derive(Clone, Copy)]
pub(crate) struct Measurement {
    /// CPU time.
    pub(crate) seconds: f64,
    pub(crate) elapsed: f64,
    pub(crate) megabytes: f64,
    pub(crate) output: u64,
}

/// What goes before the workload's command line.
#[derive(Clone)]
pub(crate) struct Launcher<'a> {
    pub(crate) profiler: &'a Path,
    pub(crate) options: Vec<&'a str>,
}

/// The fastest of as many runs as were asked for, each in a new folder.
pub(crate) fn fastest(
    launcher: Option<&Launcher>,
    workload: &Workload,
    options: &Options,
) -> Result<Measurement, String> {
    let runs = options.runs.max(if workload.length == Length::StartUp { START_UP_RUNS } else { 1 });
    let all = (0..runs).map(|_| measure(&Scratch::new(), launcher, workload));
    let all = all.collect::<Result<Vec<_>, _>>()?.into_iter();
    Ok(all.min_by(|a, b| a.seconds.total_cmp(&b.seconds)).expect("there is at least one run"))
}

/// Runs `workload` in `dir`, natively without a launcher. An error ends with its last message.
pub(crate) fn measure(
    dir: &Scratch,
    launcher: Option<&Launcher>,
    workload: &Workload,
) -> Result<Measurement, String> {
    let mut command = dir.command(launcher.map_or(workload.command[0].as_ref(), |l| l.profiler));
    if let Some(launcher) = launcher {
        command.args(&launcher.options).arg(&workload.command[0]);
    }
    let capture = |name| File::create(dir.path().join(name)).expect("the folder is writable");
    command.args(&workload.command[1..]).env_clear().envs(ENVIRONMENT);
    command.stdout(capture("stdout")).stderr(capture("stderr"));
    let started = std::time::Instant::now();
    let ended = command.spawn().and_then(Wait4::wait4).map_err(|error| error.to_string())?;
    if !ended.status.success() {
        let log = dir.read("stderr");
        return Err(format!("{}: {}", ended.status, log.lines().last().unwrap_or("")));
    }
    Ok(Measurement {
        seconds: (ended.rusage.utime + ended.rusage.stime).as_secs_f64(),
        elapsed: started.elapsed().as_secs_f64(),
        megabytes: ended.rusage.maxrss as f64 / 1e6,
        output: digest(&dir.path().join("stdout")),
    })
}

/// Reads in pieces, because a child's peak memory starts at its parent's.
fn digest(path: &Path) -> u64 {
    let file = BufReader::new(File::open(path).expect("the output was captured"));
    let mut hasher = DefaultHasher::new();
    for line in file.split(b'\n') {
        hasher.write(&line.expect("the output reads back"));
        hasher.write_u8(b'\n');
    }
    hasher.finish()
}
