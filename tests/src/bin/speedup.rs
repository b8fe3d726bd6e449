//! Compares the predicted speed-up on two threads with the native one, for the parallel samples,
//! and measures what simulating cores costs.

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use clap::Parser;
use emul_tests::{ParallelSample, Run, Scratch, emul_built_in};
use serde_json::Value;
use wait4::Wait4;

const TOLERANCE: f64 = 0.25;

/// Prints a Markdown table. It needs two idle cores, and fails if a fault is not predicted to be
/// slower than its fix.
#[derive(Parser)]
struct Options {
    /// The samples whose names contain one of these [default: all]
    names: Vec<String>,
    /// How often each native run is repeated; the median counts
    #[arg(long, default_value_t = 7)]
    repeats: usize,
    /// The samples' own SCALE
    #[arg(long, default_value_t = 8)]
    scale: u32,
    /// Give the native runs real-time priority with `chrt`, on a busy machine
    #[arg(long)]
    real_time: bool,
}

struct Case<'a> {
    sample: &'a ParallelSample,
    phase: &'a str,
    is_fixed: bool,
    options: &'a Options,
    dir: &'a Scratch,
}

impl Case<'_> {
    fn complete(&self, command: &mut Command, threads: u32) {
        self.sample.add_arguments(command, self.phase, threads, self.is_fixed);
        command.arg(self.options.scale.to_string());
    }

    /// The least time would favour the runs in which contending threads happened not to overlap.
    fn native_seconds(&self, threads: u32) -> f64 {
        let time = |_| {
            let mut command = self.dir.command(&self.sample.executable);
            if self.options.real_time {
                command = self.dir.command("chrt");
                command.args(["--fifo", "1"]).arg(&self.sample.executable);
            }
            self.complete(&mut command, threads);
            let start = Instant::now();
            assert!(command.output().is_ok_and(|it| it.status.success()), "{command:?} failed");
            start.elapsed().as_secs_f64()
        };
        let mut times: Vec<f64> = (0..self.options.repeats.max(1)).map(time).collect();
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    }

    fn predicted_cycles(&self, emul: &Path, threads: u32) -> f64 {
        let mut command = self.dir.command(emul);
        command.args(["-q", "--deterministic", "-o", "out", &format!("--cores={threads}")]);
        self.complete(command.arg(&self.sample.executable), threads);
        command.succeed();
        let report =
            self.dir.command(emul).args(["report", "--threads", "--json", "out"]).succeed();
        let report: Value = serde_json::from_str(&report.stdout).expect("the report is JSON");
        report["processes"][0]["elapsed"].as_f64().expect("the report has the elapsed time")
    }

    /// The CPU time of four threads with `--cores=4`, over that without.
    fn cost_of_cores(&self, emul: &Path) -> f64 {
        let seconds = |options: &[&str]| {
            let mut command = self.dir.command(emul);
            command.args(["-q", "-o", "out"]).args(options).arg(&self.sample.executable);
            self.complete(command.stdout(Stdio::null()), 4);
            let ended = command.spawn().and_then(Wait4::wait4).expect("emul starts");
            assert!(ended.status.success(), "{command:?} failed");
            (ended.rusage.utime + ended.rusage.stime).as_secs_f64()
        };
        seconds(&["--cores=4"]) / seconds(&[])
    }
}

fn main() -> ExitCode {
    let (options, dir, emul) = (Options::parse(), Scratch::new(), emul_built_in("release"));
    let is_wanted =
        |name: &&str| options.names.is_empty() || options.names.iter().any(|it| name.contains(it));
    let (mut errors, mut costs, mut misranked) = (Vec::new(), Vec::new(), 0);
    println!("| Program | Phase | Native | Predicted | Error | Cost of cores |");
    println!("|---|---|--:|--:|--:|--:|");
    for sample in
        ParallelSample::NAMES.into_iter().filter(is_wanted).filter_map(ParallelSample::build)
    {
        for (phase, _) in sample.phases {
            let [faulty, fixed] = [false, true].map(|is_fixed| {
                let case = Case { sample: &sample, phase, is_fixed, options: &options, dir: &dir };
                let native = case.native_seconds(1) / case.native_seconds(2);
                let [one, two] = [1, 2].map(|threads| case.predicted_cycles(&emul, threads));
                let (predicted, twin) = (one / two, if is_fixed { " fixed" } else { "" });
                let error = predicted / native - 1.0;
                let (name, cost) = (&sample.name, case.cost_of_cores(&emul));
                println!(
                    "| {name} | {phase}{twin} | {native:.2} | {predicted:.2} | {:+.0}% | {cost:.2}× |",
                    100.0 * error
                );
                errors.push(error.abs());
                costs.push(cost);
                two
            });
            misranked += usize::from(faulty <= fixed);
        }
    }
    errors.sort_by(f64::total_cmp);
    let close = errors.iter().filter(|&&error| error <= TOLERANCE).count();
    let median = 100.0 * errors.get(errors.len() / 2).unwrap_or(&0.0);
    println!("\n{close} of {} are within 25%; the median error is {median:.0}%.", errors.len());
    println!("{misranked} faults are predicted to be no slower than their fixes.");
    costs.sort_by(f64::total_cmp);
    if let (Some(median), Some(most)) = (costs.get(costs.len() / 2), costs.last()) {
        println!("The median cost of cores is {median:.2}×, and the greatest {most:.2}×.");
    }
    ExitCode::from(u8::from(misranked > 0))
}
