//! `emul scale`: one program on several numbers of cores.

use emul_profile::measurements::{ParallelRegion, ThreadProfile};
use serde_json::{Value, json};

use super::findings::findings;
use super::{findings_json, sum, words};
use crate::JSON_VERSION;
use crate::ranks::JobRun;
use crate::text::{Cell, Column, Style, Terminal, TextTable, grouped, indented, percent};

/// What costs less than one part in this many of the time is no limit.
const LIMITING: u64 = 20;
/// Nor is a region shown that takes less than one part in this many.
const NOTICEABLE: u64 = 200;

#[derive(Clone, Debug)]
pub struct Scaling {
    /// By number of cores. Speed-ups are over the first.
    pub(crate) runs: Vec<ThreadProfile>,
    /// In place of those, for an MPI job.
    job_runs: Vec<JobRun>,
}

/// The program or one of its regions.
struct Curve {
    name: String,
    points: Vec<Point>,
}

struct Point {
    cores: u32,
    elapsed: u64,
    speed_up: f64,
    efficiency: f64,
    limit: String,
}

impl Scaling {
    /// `None` without any run.
    pub fn new(mut runs: Vec<ThreadProfile>) -> Option<Self> {
        runs.sort_by_key(|thread_profile| thread_profile.cores);
        (!runs.is_empty()).then_some(Self { runs, job_runs: Vec::new() })
    }

    /// The runs must be in order.
    pub fn of_job(job_runs: Vec<JobRun>) -> Option<Self> {
        (!job_runs.is_empty()).then_some(Self { runs: Vec::new(), job_runs })
    }

    /// The program comes first.
    fn curves(&self) -> Vec<Curve> {
        let Some(first) = self.runs.first() else {
            let points =
                self.job_runs.iter().map(|run| (run.cores, run.elapsed, run.limit.clone()));
            return vec![Curve::new("The MPI job, without starting MPI".into(), points)];
        };
        let whole = self.runs.iter().map(|run| (run.cores, run.elapsed, program_limit(run, first)));
        let mut curves = vec![Curve::new(first.command.clone(), whole)];
        let last = &self.runs[self.runs.len() - 1];
        for region in last.regions.iter().filter(|it| it.elapsed >= last.elapsed / NOTICEABLE) {
            let is_same =
                |other: &&ParallelRegion| other.site.frames.first() == region.site.frames.first();
            let runs = self
                .runs
                .iter()
                .filter_map(|run| Some((run.cores, run.regions.iter().find(is_same)?)));
            let base = runs.clone().next().map_or(0, |(_, region)| work(region));
            let points = runs.map(|(cores, it)| (cores, it.elapsed, region_limit(it, cores, base)));
            curves.push(Curve::new(format!("Region at {}", words::site(&region.site)), points));
        }
        curves
    }

    pub fn text(&self, terminal: Terminal) -> String {
        let inner = Terminal { width: terminal.width.map(|it| it.saturating_sub(2)), ..terminal };
        let curves = self.curves().into_iter().map(|curve| {
            let numbers = ["Cores", "Elapsed cycles", "Speed-up", "Efficiency"].map(Column::number);
            let mut table =
                TextTable::new(numbers.into_iter().chain([Column::code("Limited by")]).collect());
            for Point { cores, elapsed, speed_up, efficiency, limit } in curve.points {
                let style = if efficiency < 0.5 { Style::Hot } else { Style::Plain };
                table.push(vec![
                    cores.to_string().into(),
                    grouped(elapsed).into(),
                    Cell::styled(format!("{speed_up:.2}x"), style),
                    format!("{:.0}%", 100.0 * efficiency).into(),
                    limit.into(),
                ]);
            }
            terminal.line(Style::Strong, &curve.name) + &indented(&table.render(inner))
        });
        curves.collect::<Vec<_>>().join("\n")
    }

    pub fn json(&self) -> Value {
        let mut curves = self.curves().into_iter().map(|curve| {
            let points = curve.points.iter().map(|point| {
                json!({
                    "cores": point.cores,
                    "elapsed": point.elapsed,
                    "speed_up": point.speed_up,
                    "efficiency": point.efficiency,
                    "limit": point.limit,
                })
            });
            json!({ "name": curve.name, "points": points.collect::<Value>() })
        });
        let findings = self
            .runs
            .iter()
            .map(|run| json!({ "cores": run.cores, "findings": findings_json(run) }));
        let program = curves.next();
        json!({
            "version": JSON_VERSION,
            "program": program,
            "regions": curves.collect::<Value>(),
            "runs": findings.chain(self.job_runs.iter().map(|run| run.json.clone())).collect::<Value>(),
        })
    }
}

impl Curve {
    fn new(name: String, runs: impl Iterator<Item = (u32, u64, String)>) -> Self {
        let mut base = None;
        let points = runs.map(|(cores, elapsed, limit)| {
            let (base_cores, base_elapsed) = *base.get_or_insert((cores, elapsed));
            let speed_up = base_elapsed as f64 / elapsed.max(1) as f64;
            let efficiency = speed_up * f64::from(base_cores) / f64::from(cores);
            Point { cores, elapsed, speed_up, efficiency, limit }
        });
        Self { name, points: points.collect() }
    }
}

fn work(region: &ParallelRegion) -> u64 {
    sum(region.work.iter().map(|it| it.1))
}

/// The costliest cause. What no cause accounts for goes by the name of `rest`.
fn limit(mut causes: Vec<(u64, String)>, rest: &str, elapsed: u64, ideal: u64) -> String {
    let unexplained =
        elapsed.saturating_sub(ideal).saturating_sub(sum(causes.iter().map(|it| it.0)));
    causes.push((unexplained, rest.to_owned()));
    let worst = causes.into_iter().max().filter(|&(cycles, _)| cycles > elapsed / LIMITING);
    worst
        .map(|(cycles, what)| format!("{what} ({})", percent(cycles.min(elapsed), elapsed)))
        .unwrap_or_default()
}

fn program_limit(run: &ThreadProfile, first: &ThreadProfile) -> String {
    let cores = u64::from(run.cores);
    if cores == 1 {
        return String::new();
    }
    let findings = findings(run).into_iter();
    let mut causes: Vec<_> = findings
        .map(|it| (it.cycles, format!("{} at {}", it.fault.name(), it.site.position())))
        .collect();
    let site = run.serial_sites.first().map(|(site, _)| format!(", most at {}", site.position()));
    causes.push((
        run.serial - run.serial / cores,
        format!("serial code{}", site.unwrap_or_default()),
    ));
    let extra = run.work().saturating_sub(first.work()).saturating_sub(run.stalled());
    causes.push((extra / cores, "more work than on fewer cores".to_owned()));
    let busy_threads =
        run.threads.iter().filter(|thread| thread.work > run.elapsed / LIMITING).count();
    let rest = if (busy_threads as u64) < cores {
        "fewer busy threads than cores"
    } else {
        "starting and waking threads"
    };
    limit(causes, rest, run.elapsed, first.work() / cores)
}

fn region_limit(region: &ParallelRegion, cores: u32, base_work: u64) -> String {
    let (cores, team) = (u64::from(cores), region.work.len() as u64);
    if cores == 1 {
        return String::new();
    }
    let at_once = team.clamp(1, cores);
    let extra = work(region).saturating_sub(base_work);
    let causes = [
        (region.imbalance, "imbalance"),
        (region.lock_waiting / at_once, "waiting for locks"),
        (region.sharing / at_once, "contended cache lines"),
        (extra / at_once, "more work than on fewer cores"),
        (base_work / at_once - base_work / cores, "fewer threads than cores"),
    ];
    let causes = causes.map(|(cycles, what)| (cycles, what.to_owned())).into();
    limit(causes, "forking, barriers and joining", region.elapsed, base_work / cores)
}
