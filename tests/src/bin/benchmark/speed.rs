//! The tables of time and memory: one for each mode, then their geometric means.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;

use emul_tests::{cache_dir, valgrind_link_to};

use crate::measure::{Launcher, Measurement, fastest};
use crate::modes::{Mode, words};
use crate::programs::{Length, Workload};
use crate::{Options, Profilers};

struct Row<'a> {
    workload: &'a Workload,
    native: Measurement,
    valgrind: Measurement,
    emul: Measurement,
    other: Option<Measurement>,
}

impl Row<'_> {
    fn speed_up(&self) -> f64 {
        self.valgrind.seconds / self.emul.seconds
    }

    fn slow_down(&self) -> f64 {
        self.emul.seconds / self.native.seconds
    }

    fn gain(&self) -> Option<f64> {
        Some(self.other?.seconds / self.emul.seconds)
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
            "| Mode | Valgrind / emul | Lowest | Start-up | Lowest narrow program \
             | emul / native, long runs | Most memory, emul / Valgrind | Other emul / emul \
             |\n|---|--:|--:|--:|--:|--:|--:|--:|"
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
    let name = |emul: &PathBuf| mode.emul.map_or_else(|| valgrind_link_to(emul), |_| emul.clone());
    let (own, other) = (name(&profilers.emul), profilers.other.as_ref().map(name));
    let mut emul = Launcher { profiler: &own, options: words(mode.emul.unwrap_or(mode.valgrind)) };
    let other = other.as_ref().map(|profiler| Launcher { profiler, ..emul.clone() });
    emul.options.extend(options.emul_options.iter().map(String::as_str));

    let rival = mode.emul.map_or("emul under the same name and options".into(), |own| {
        format!("`{}`", format!("emul {own}").trim_end())
    });
    println!("\n### {}\n\n`valgrind {}` against {rival}.\n", mode.name, mode.valgrind);
    println!(
        "| Program | Native | Valgrind | emul | Valgrind / emul | emul / native \
         | Valgrind MB | emul MB | Other emul / emul |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|"
    );
    let rows = workloads.iter().filter_map(|workload| {
        let row = row(workload, [&valgrind, &emul], other.as_ref(), options);
        row.inspect(print_row).inspect_err(|why| println!("| {} | {why} |", workload.name)).ok()
    });
    rows.collect()
}

fn row<'a>(
    workload: &'a Workload,
    [valgrind, emul]: [&Launcher; 2],
    other: Option<&Launcher>,
    options: &Options,
) -> Result<Row<'a>, String> {
    let timed = |who, launcher| {
        fastest(launcher, workload, options).map_err(|why| format!("FAILED {who}, {why}"))
    };
    let native = timed("natively", None)?;
    let emul = timed("under emul", Some(emul))?;
    if emul.output != native.output {
        return Err("FAILED under emul, the output differs".into());
    }
    let other = other.map(|other| timed("under the other emul", Some(other))).transpose()?;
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
    Ok(Row { workload, native, valgrind, emul, other })
}

fn parse_figures(text: &str) -> Option<(f64, f64)> {
    let (seconds, megabytes) = text.split_once(' ')?;
    Some((seconds.parse().ok()?, megabytes.parse().ok()?))
}

fn print_row(row: &Row) {
    let Row { workload, native, valgrind, emul, .. } = row;
    println!(
        "| {} | {:.3} | {:.2} | {:.3} | {:.1}× | {:.1}× | {:.0} | {:.0} | {} |",
        workload.name,
        native.seconds,
        valgrind.seconds,
        emul.seconds,
        row.speed_up(),
        row.slow_down(),
        valgrind.megabytes,
        emul.megabytes,
        row.gain().map_or(String::new(), |gain| format!("{gain:.2}×")),
    );
}

fn summarise(mode: &Mode, rows: &[Row]) {
    let of =
        |lengths: &'static [Length]| rows.iter().filter(|r| lengths.contains(&r.workload.length));
    let working = of(&[Length::Long, Length::Short]);
    let memory = |row: &Row| row.emul.megabytes / row.valgrind.megabytes;
    let named = |row: Option<&Row>, figure: &dyn Fn(&Row) -> f64| {
        row.map_or(String::new(), |row| format!("{:.2}× ({})", figure(row), row.workload.name))
    };
    let slowest = |lengths| {
        let slowest = of(lengths).min_by(|a, b| a.speed_up().total_cmp(&b.speed_up()));
        named(slowest, &|row| row.speed_up())
    };
    let largest = rows.iter().max_by(|a, b| memory(a).total_cmp(&memory(b)));
    println!(
        "| {} | {} | {} | {} | {} | {} | {} | {} |",
        mode.name,
        geometric_mean(working.clone().map(Row::speed_up)),
        slowest(&[Length::Long, Length::Short]),
        geometric_mean(of(&[Length::StartUp]).map(Row::speed_up)),
        slowest(&[Length::Narrow]),
        geometric_mean(of(&[Length::Long]).map(Row::slow_down)),
        named(largest, &memory),
        geometric_mean(working.filter_map(Row::gain)),
    );
}

fn geometric_mean(ratios: impl Iterator<Item = f64>) -> String {
    let logarithms: Vec<f64> = ratios.map(f64::ln).collect();
    match logarithms.len() {
        0 => String::new(),
        count => format!("{:.1}×", (logarithms.iter().sum::<f64>() / count as f64).exp()),
    }
}
