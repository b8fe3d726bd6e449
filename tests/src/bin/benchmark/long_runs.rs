//! What `--sample` and `--parallel` save, and how far the estimates are off.

use emul_tests::{ParallelSample, ProfileText, Scratch, Source};

use crate::measure::{Launcher, Measurement, measure};
use crate::programs::{
    Length, Program, Workload, built, command, installed, interpreter, own, read, text,
};
use crate::{Options, Profilers};

const fn long(name: &'static str, command: crate::programs::Recipe) -> Program {
    Program::new(name, Length::Long, command)
}

/// Each takes 5 s or more natively. `bzip2`, `xz` and `cache-hostile` use about as much memory as
/// LL holds.
const SAMPLED: [Program; 10] = [
    long("bzip2", || repeated(&[installed("bzip2", "bzip2")?, "-c".into()], &[text(5000)], 16)),
    long("xz", || repeated(&[installed("xz", "xz-utils")?, "-1cT1".into()], &[text(5000)], 16)),
    long("zstd", || {
        let options = [
            installed("zstd", "zstd")?,
            "-19c".into(),
            "--single-thread".into(),
            "--no-asyncio".into(),
        ];
        repeated(&options, &[text(5000)], 3)
    }),
    long("sqlite3", || {
        repeated(
            &[installed("sqlite3", "sqlite3")?, ":memory:".into()],
            &[".open".into(), read("queries.sql")],
            16,
        )
    }),
    long("python3", command![interpreter()?, "-Sc", PYTHON_ROUNDS, own("interpreter.py")]),
    long("perl", || repeated(&[installed("perl", "perl")?, own("words.pl")], &[text(5000)], 12)),
    long(
        "gnugo",
        command![installed("/usr/games/gnugo", "gnugo")?, "--benchmark=32", "--seed=1", "--quiet"],
    ),
    long("bc", command![installed("bc", "bc")?, "-lq", own("pi.bc")]),
    long("fortran-stencil", command![resized("heat.f90", "gfortran -cpp -O3 -DSTEPS=20000")]),
    long("cache-hostile", command![resized("scatter.c", "cc -O2 -DBITS=20 -DUPDATES=3000000000")]),
];
const PYTHON_ROUNDS: &str =
    "import runpy, sys\nfor _ in range(18): runpy.run_path(sys.argv[1], run_name='__main__')";

/// Each keeps two threads busy.
const THREADED: [Program; 3] = [
    long("openmp", || sample("sim-gcc", &["imbalance", "fixed", "800"])),
    long("rayon", || sample("rayon", &["imbalance", "2", "fixed", "400"])),
    long("go", command![installed("go", "golang-go").map(|_| built("mandel.go"))?]),
];

fn repeated(start: &[String], round: &[String], times: usize) -> Result<Vec<String>, String> {
    Ok(start.iter().chain(round.iter().cycle().take(times * round.len())).cloned().collect())
}

fn resized(name: &str, compiler: &str) -> String {
    let source = Source::file(own(name)).command(&format!("{compiler} -g $SRC -o $OUT"));
    source.build().display().to_string()
}

fn sample(name: &str, arguments: &[&str]) -> Result<Vec<String>, String> {
    let program =
        ParallelSample::build(name).ok_or("libeigen3-dev")?.executable.display().to_string();
    Ok([program].into_iter().chain(arguments.iter().map(|&it| it.to_owned())).collect())
}

/// Gives whether every run succeeded.
pub(crate) fn sampled(profilers: &Profilers, options: &Options) -> bool {
    let heading = "### Sampling\n\n| Program | Native | Exact | `--sample` | Times native | Error of `Cy` | \
        Margin | Worst share, in points |\n|---|--:|--:|--:|--:|--:|--:|--:|";
    table(heading, &SAMPLED, options, |workload| {
        let native = measure(&Scratch::new(), None, workload)?;
        let run = |choice| profiled(profilers, &["--deterministic", choice], workload);
        let ((whole, exact), (part, estimate)) = (run("--sample=no")?, run("--sample")?);
        let [cycles, estimated] = [&exact, &estimate].map(|it| it.totals()["Cy"] as f64);
        let margin = estimate
            .header("desc: Sampled")
            .and_then(|line| line.split_once(": Cy ")?.1.split(',').next()?.parse::<f64>().ok());
        let (mut costliest, estimates) = (Vec::from_iter(exact.functions()), estimate.functions());
        costliest.sort_by_key(|(_, costs)| std::cmp::Reverse(costs["Cy"]));
        let shifts = costliest.iter().take(10).map(|(name, costs)| {
            let own = estimates.get(name).map_or(0, |costs| costs["Cy"]);
            (costs["Cy"] as f64 / cycles - own as f64 / estimated).abs()
        });
        let ratio = part.seconds / native.seconds;
        let cells = format!(
            "{:.1} | {:.1} | {:.1} | {ratio:.2}× | {:+.2}% | ±{:.2}% | {:.2}",
            native.seconds,
            whole.seconds,
            part.seconds,
            100.0 * (estimated / cycles - 1.0),
            100.0 * margin.unwrap_or(0.0) / cycles,
            100.0 * shifts.fold(0.0, f64::max),
        );
        Ok((cells, ratio))
    })
}

/// The same.
pub(crate) fn parallel(profilers: &Profilers, options: &Options) -> bool {
    let heading = "### Threads at once\n\nElapsed seconds.\n\n\
        | Program | In turns | MB | `--parallel` | MB | Ratio |\n|---|--:|--:|--:|--:|--:|";
    table(heading, &THREADED, options, |workload| {
        let run = |choice| profiled(profilers, &[choice], workload).map(|it| it.0);
        let (turns, at_once) = (run("--parallel=no")?, run("--parallel")?);
        let figures = |it: Measurement| format!("{:.2} | {:.0}", it.elapsed, it.megabytes);
        let ratio = at_once.elapsed / turns.elapsed;
        Ok((format!("{} | {} | {ratio:.2}", figures(turns), figures(at_once)), ratio))
    })
}

fn profiled(
    profilers: &Profilers,
    options: &[&str],
    workload: &Workload,
) -> Result<(Measurement, ProfileText), String> {
    let (dir, options) = (Scratch::new(), [options, &["-o", "out"]].concat());
    let measured = measure(&dir, Some(&Launcher { profiler: &profilers.emul, options }), workload)?;
    Ok((measured, dir.profile("out")))
}

/// `row` gives a program's cells, and its ratio.
fn table(
    heading: &str,
    programs: &[Program],
    options: &Options,
    row: impl Fn(&Workload) -> Result<(String, f64), String>,
) -> bool {
    println!("\n{heading}");
    let chosen = programs.iter().filter(|it| {
        options.programs.is_empty() || options.programs.iter().any(|name| name == it.name)
    });
    let (mut logarithms, mut passed) = (Vec::new(), true);
    for workload in chosen.filter_map(Program::prepare) {
        let outcome = row(&workload).inspect(|(_, ratio)| logarithms.push(ratio.ln()));
        passed &= outcome.is_ok();
        let cells = outcome.map_or_else(|why| format!("FAILED, {why}"), |it| it.0);
        println!("| {} | {cells} |", workload.name);
    }
    let mean = (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp();
    println!("\nThe geometric mean of the ratios is {mean:.2}.");
    passed
}
