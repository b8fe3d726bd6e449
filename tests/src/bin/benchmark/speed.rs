//! The tables of time and memory: one for each mode, then their geometric means.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use emul_tests::{Scratch, cache_dir};

use crate::measure::{Launcher, Measurement, measure};
use crate::modes::{Mode, words};
use crate::programs::{Length, Workload};
use crate::{Options, Profilers};

/// A run of a few milliseconds is too noisy to be taken once.
const START_UP_RUNS: u32 = 3;

struct Row<'a> {
    workload: &'a Workload,
    native: Measurement,
    valgrind: Measurement,
    emul: Measurement,
}

impl Row<'_> {
    fn speed_up(&self) -> f64 {
        self.valgrind.seconds / self.emul.seconds
    }

    fn slow_down(&self) -> f64 {
        self.emul.seconds / self.native.seconds
    }
}

/// Gives whether every run succeeded and printed what the native run did.
pub(crate) fn compare(
    profilers: &Profilers,
    workloads: &[Workload],
    modes: &[&Mode],
    options: &Options,
) -> bool {
    let tables: Vec<_> = modes.iter().map(|m| table(profilers, workloads, m, options)).collect();
    if !modes.is_empty() {
        println!("\n### Geometric means\n");
        println!(
            "| Mode | Valgrind / emul | Lowest | Start-up | emul / native, long runs \
             | Most memory, emul / Valgrind |\n|---|--:|--:|--:|--:|--:|"
        );
        modes.iter().zip(&tables).for_each(|(mode, rows)| summarise(mode, rows));
    }
    tables.iter().all(|rows| rows.len() == workloads.len())
}

fn table<'a>(
    profilers: &Profilers,
    workloads: &'a [Workload],
    mode: &Mode,
    options: &Options,
) -> Vec<Row<'a>> {
    let valgrind = Launcher { profiler: &profilers.valgrind, options: words(mode.valgrind) };
    let mut emul = match mode.emul {
        Some(own) => Launcher { profiler: &profilers.emul, options: words(own) },
        None => Launcher { profiler: &profilers.emul_as_valgrind, options: words(mode.valgrind) },
    };
    emul.options.extend(options.emul_options.iter().map(String::as_str));

    let rival = mode.emul.map_or("emul under the same name and options".into(), |own| {
        format!("`{}`", format!("emul {own}").trim_end())
    });
    println!("\n### {}\n\n`valgrind {}` against {rival}.\n", mode.name, mode.valgrind);
    println!(
        "| Program | Native | Valgrind | emul | Valgrind / emul | emul / native \
         | Valgrind MB | emul MB |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    );
    let rows = workloads.iter().filter_map(|workload| {
        let row = row(workload, &valgrind, &emul, options);
        row.inspect(print_row).inspect_err(|why| println!("| {} | {why} |", workload.name)).ok()
    });
    rows.collect()
}

fn row<'a>(
    workload: &'a Workload,
    valgrind: &Launcher,
    emul: &Launcher,
    options: &Options,
) -> Result<Row<'a>, String> {
    let runs = options.runs.max(if workload.length == Length::StartUp { START_UP_RUNS } else { 1 });
    let timed = |who, launcher| {
        fastest(launcher, workload, runs).map_err(|why| format!("FAILED {who}, {why}"))
    };
    let native = timed("natively", None)?;
    let emul = timed("under emul", Some(emul))?;
    if emul.output != native.output {
        return Err("FAILED under emul, the output differs".into());
    }
    let key = (valgrind.profiler, &valgrind.options, &workload.command);
    let key = BuildHasherDefault::<DefaultHasher>::new().hash_one(key);
    let kept = cache_dir("benchmark").join(format!("valgrind-{key:016x}"));
    let earlier = fs::read_to_string(&kept).ok().filter(|_| options.reuse_valgrind);
    let valgrind = match earlier.as_deref().and_then(parse_figures) {
        Some((seconds, megabytes)) => Measurement { seconds, megabytes, ..native },
        None => timed("under Valgrind", Some(valgrind))?,
    };
    fs::write(kept, format!("{} {}", valgrind.seconds, valgrind.megabytes))
        .expect("the cache is writable");
    Ok(Row { workload, native, valgrind, emul })
}

fn parse_figures(text: &str) -> Option<(f64, f64)> {
    let (seconds, megabytes) = text.split_once(' ')?;
    Some((seconds.parse().ok()?, megabytes.parse().ok()?))
}

fn fastest(
    launcher: Option<&Launcher>,
    workload: &Workload,
    runs: u32,
) -> Result<Measurement, String> {
    let all = (0..runs).map(|_| measure(&Scratch::new(), launcher, workload));
    let all = all.collect::<Result<Vec<_>, _>>()?.into_iter();
    Ok(all.min_by(|a, b| a.seconds.total_cmp(&b.seconds)).expect("there is at least one run"))
}

fn print_row(row: &Row) {
    let Row { workload, native, valgrind, emul } = row;
    println!(
        "| {} | {:.3} | {:.2} | {:.3} | {:.1}× | {:.1}× | {:.0} | {:.0} |",
        workload.name,
        native.seconds,
        valgrind.seconds,
        emul.seconds,
        row.speed_up(),
        row.slow_down(),
        valgrind.megabytes,
        emul.megabytes,
    );
}

fn summarise(mode: &Mode, rows: &[Row]) {
    let of =
        |lengths: &'static [Length]| rows.iter().filter(|r| lengths.contains(&r.workload.length));
    let working = of(&[Length::Long, Length::Short]);
    let memory = |row: &Row| row.emul.megabytes / row.valgrind.megabytes;
    let named = |row: Option<&Row>, figure: &dyn Fn(&Row) -> f64| {
        row.map_or(String::new(), |row| format!("{:.1}× ({})", figure(row), row.workload.name))
    };
    let slowest = working.clone().min_by(|a, b| a.speed_up().total_cmp(&b.speed_up()));
    let largest = rows.iter().max_by(|a, b| memory(a).total_cmp(&memory(b)));
    println!(
        "| {} | {} | {} | {} | {} | {} |",
        mode.name,
        geometric_mean(working.map(Row::speed_up)),
        named(slowest, &|row| row.speed_up()),
        geometric_mean(of(&[Length::StartUp]).map(Row::speed_up)),
        geometric_mean(of(&[Length::Long]).map(Row::slow_down)),
        named(largest, &memory),
    );
}

fn geometric_mean(ratios: impl Iterator<Item = f64>) -> String {
    let logarithms: Vec<f64> = ratios.map(f64::ln).collect();
    match logarithms.len() {
        0 => String::new(),
        count => format!("{:.1}×", (logarithms.iter().sum::<f64>() / count as f64).exp()),
    }
}
