//! Compares the predicted speed-up on two threads with the native one, for the parallel samples,
//! and measures what simulating cores costs.

mod distance;

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use clap::Parser;
use emul_tests::{ParallelSample, Run, Scratch, emul_built_in};
use serde_json::Value;
use wait4::Wait4;

use distance::Near;

const TOLERANCE: f64 = 0.25;
/// A shorter native run is mostly the start of a process, so its scale is raised.
const SHORTEST_RUN: f64 = 0.08;
const COST_REPEATS: usize = 3;

/// Prints a Markdown table. It needs two idle cores, and fails if a fault is not predicted to be
/// slower than its fix.
#[derive(Parser)]
struct Options {
    /// The samples whose names contain one of these [default: all]
    names: Vec<String>,
    /// How often each native run is repeated; the lower quartile counts
    #[arg(long, default_value_t = 5)]
    repeats: usize,
    /// The samples' own SCALE, which is raised for short phases
    #[arg(long, default_value_t = 8)]
    scale: u32,
    /// Give the native runs real-time priority with `chrt`, on a busy machine
    #[arg(long)]
    real_time: bool,
    /// The seconds to go on trying for native runs on cores that share a cache
    #[arg(long, default_value_t = 600)]
    patience: u64,
    /// Only print the nanoseconds that two threads take to pass a turn
    #[arg(long)]
    distance: bool,
}

struct Bench {
    options: Options,
    dir: Scratch,
}

/// The seconds on one thread and on two, and the two cores' distance before and after.
struct Timing {
    seconds: [f64; 2],
    distances: [f64; 2],
}

struct Case<'a> {
    sample: &'a ParallelSample,
    phase: &'a str,
    is_fixed: bool,
    scale: u32,
    bench: &'a Bench,
    timings: Vec<Timing>,
}

/// The value that one part in `parts` of them lie below.
fn quantile(mut values: Vec<f64>, parts: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / parts).copied().unwrap_or(f64::NAN)
}

fn median(values: Vec<f64>) -> f64 {
    quantile(values, 2)
}

impl Bench {
    fn native(&self, program: &Path) -> Command {
        if !self.options.real_time {
            return self.dir.command(program);
        }
        let mut command = self.dir.command("chrt");
        command.args(["--fifo", "1"]).arg(program);
        command
    }

    fn distance(&self) -> f64 {
        let own = std::env::current_exe().expect("the running binary has a path");
        self.native(&own).arg("--distance").succeed().stdout.trim().parse().expect("it is a number")
    }

    /// The model's cores share one LL, so the native ones must. Goes round the cases until each
    /// has its runs on such cores.
    fn time_natively(&self, cases: &mut [Case], near: Near) {
        let deadline = Instant::now() + Duration::from_secs(self.options.patience);
        loop {
            let mut is_done = true;
            for case in cases.iter_mut() {
                let (is_patient, before) = (Instant::now() < deadline, self.distance());
                let count = if is_patient { case.near(near).count() } else { case.timings.len() };
                if count >= self.options.repeats.max(1) {
                    continue;
                }
                is_done = false;
                let pause = if near.contains(before) || !is_patient {
                    let two = case.native_seconds(2);
                    let distances = [before, self.distance()];
                    case.timings.push(Timing { seconds: [case.native_seconds(1), two], distances });
                    two / 4.0
                } else {
                    SHORTEST_RUN
                };
                // The kernel throttles real-time threads that leave it no time.
                std::thread::sleep(Duration::from_secs_f64(pause));
            }
            if is_done {
                return;
            }
        }
    }
}

impl Case<'_> {
    fn complete(&self, command: &mut Command, threads: u32, scale: u32) {
        self.sample.add_arguments(command, self.phase, threads, self.is_fixed);
        command.arg(scale.to_string());
    }

    fn native_seconds(&self, threads: u32) -> f64 {
        let mut command = self.bench.native(&self.sample.executable);
        self.complete(&mut command, threads, self.scale);
        let start = Instant::now();
        assert!(command.output().is_ok_and(|it| it.status.success()), "{command:?} failed");
        start.elapsed().as_secs_f64()
    }

    fn lengthen(&mut self) {
        let seconds = self.native_seconds(1).min(self.native_seconds(1));
        self.scale = (f64::from(self.scale) * (SHORTEST_RUN / seconds).max(1.0)) as u32;
    }

    fn near(&self, near: Near) -> impl Iterator<Item = &Timing> {
        self.timings
            .iter()
            .filter(move |timing| timing.distances.iter().all(|&it| near.contains(it)))
    }

    /// Noise only adds time, but the least would favour a run in which contending threads happened
    /// not to overlap.
    fn native_speed_up(&self, near: Near) -> f64 {
        let mut timings = Vec::from_iter(self.near(near));
        if timings.is_empty() {
            timings.extend(&self.timings);
        }
        let [one, two] =
            [0, 1].map(|at| quantile(timings.iter().map(|it| it.seconds[at]).collect(), 4));
        one / two
    }

    fn predicted_cycles(&self, emul: &Path, threads: u32) -> f64 {
        let dir = &self.bench.dir;
        let mut command = dir.command(emul);
        command.args(["-q", "--deterministic", "-o", "out", &format!("--cores={threads}")]);
        self.complete(command.arg(&self.sample.executable), threads, self.scale);
        command.succeed();
        let report = dir.command(emul).args(["report", "--threads", "--json", "out"]).succeed();
        let report: Value = serde_json::from_str(&report.stdout).expect("the report is JSON");
        report["processes"][0]["elapsed"].as_f64().expect("the report has the elapsed time")
    }

    /// The CPU time of four threads with `--cores=4`, over that without.
    fn cost_of_cores(&self, emul: &Path) -> f64 {
        let seconds = |options: &[&str]| {
            let mut command = self.bench.dir.command(emul);
            command.args(["-q", "-o", "out"]).args(options).arg(&self.sample.executable);
            self.complete(command.stdout(Stdio::null()), 4, self.bench.options.scale);
            let ended = command.spawn().and_then(Wait4::wait4).expect("emul starts");
            assert!(ended.status.success(), "{command:?} failed");
            (ended.rusage.utime + ended.rusage.stime).as_secs_f64()
        };
        median((0..COST_REPEATS).map(|_| seconds(&["--cores=4"]) / seconds(&[])).collect())
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if options.distance {
        println!("{}", distance::measure());
        return ExitCode::SUCCESS;
    }
    let is_wanted =
        |name: &&str| options.names.is_empty() || options.names.iter().any(|it| name.contains(it));
    let names = ParallelSample::NAMES.into_iter().filter(is_wanted);
    let samples: Vec<_> = names.filter_map(ParallelSample::build).collect();
    let (bench, emul) = (&Bench { options, dir: Scratch::new() }, emul_built_in("release"));
    let mut cases = Vec::new();
    for sample in &samples {
        for &(phase, _) in sample.phases {
            cases.extend([false, true].map(|is_fixed| {
                let (scale, timings) = (bench.options.scale, Vec::new());
                Case { sample, phase, is_fixed, scale, bench, timings }
            }));
        }
    }
    cases.iter_mut().for_each(Case::lengthen);
    let machine = bench.dir.command(&emul).args(["machines", "default"]).succeed().stdout;
    let near = Near::of(&machine).expect("the machine has a line_transfer");
    bench.time_natively(&mut cases, near);

    let (mut errors, mut costs, mut misranked) = (Vec::new(), Vec::new(), 0);
    println!("| Program | Phase | Native | Predicted | Error | Cost of cores |");
    println!("|---|---|--:|--:|--:|--:|");
    for twins in cases.chunks(2) {
        let [faulty, fixed] = [&twins[0], &twins[1]].map(|case| {
            let native = case.native_speed_up(near);
            let [one, two] = [1, 2].map(|threads| case.predicted_cycles(&emul, threads));
            let (predicted, twin) = (one / two, if case.is_fixed { " fixed" } else { "" });
            let error = predicted / native - 1.0;
            let (name, phase, cost) = (&case.sample.name, case.phase, case.cost_of_cores(&emul));
            println!(
                "| {name} | {phase}{twin} | {native:.2} | {predicted:.2} | {:+.0}% | {cost:.2}× |",
                100.0 * error
            );
            errors.push(error.abs());
            costs.push(cost);
            two / f64::from(case.scale)
        });
        misranked += usize::from(faulty <= fixed);
    }
    let (close, count) = (errors.iter().filter(|&&error| error <= TOLERANCE).count(), errors.len());
    let error = 100.0 * median(errors);
    println!("\n{close} of {count} are within 25%; the median error is {error:.0}%.");
    let far = cases.iter().filter(|case| case.near(near).count() == 0).count();
    println!("Native cores passed a turn in about {:.0} ns, except in {far} cases.", near.0);
    println!("{misranked} faults are predicted to be no slower than their fixes.");
    let most = costs.iter().copied().fold(0.0, f64::max);
    println!("The median cost of cores is {:.2}×, and the greatest {most:.2}×.", median(costs));
    ExitCode::from(u8::from(misranked > 0))
}
