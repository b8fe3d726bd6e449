//! `emul scale`: one program on several numbers of cores.

use emul_profile::measurements::{Category, ParallelRegion, ThreadProfile};
use serde_json::{Value, json};

use super::account::Entries;
use super::findings::findings;
use super::{account_json, findings_json, sum, words};
use crate::JSON_VERSION;
use crate::ranks::JobRun;
use crate::text::{Cell, Column, Style, Terminal, TextTable, grouped, indented, percent};

/// A run has no limit while it loses less than one part in this many of its time.
const LIMITING: u64 = 10;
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
                |other: &ParallelRegion| other.site.frames.first() == region.site.frames.first();
            let runs = self.runs.iter().filter_map(|run| {
                let index = run.regions.iter().position(is_same)?;
                Some((Entries::of(run).in_region(index), run.regions[index].elapsed))
            });
            let Some((base, _)) = runs.clone().next() else { continue };
            let points = runs.map(|(entries, elapsed)| {
                let limit = limit(&entries, &base, |category| category.name().to_owned());
                (entries.run.cores, elapsed, limit)
            });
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
            .map(|run| json!({ "cores": run.cores, "account": account_json(run), "findings": findings_json(run) }));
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

/// The part of the account that has grown most since the run on the fewest cores. Those growths add
/// up to all that the speed-up falls short by.
fn limit(entries: &Entries, base: &Entries, name: impl Fn(Category) -> String) -> String {
    let is_base = entries.run.cores == base.run.cores;
    if is_base && base.run.cores == 1 {
        return String::new();
    }
    let growth = |category| {
        let before = base.under(category).cycles();
        let before = if is_base && category != Category::Work { 0 } else { before };
        (entries.under(category).cycles().saturating_sub(before), category)
    };
    let (parts, whole) = (Category::ALL.map(growth), entries.cycles());
    // However small it is, it is the limit when many such parts together are large.
    let is_limited = sum(parts.map(|part| part.0)) > whole / LIMITING;
    let worst = parts.into_iter().max().filter(|_| is_limited);
    worst.map_or_else(String::new, |(cycles, category)| {
        let what = match category {
            Category::Work => "more work than on fewer cores".to_owned(),
            _ => name(category),
        };
        format!("{what} ({})", percent(cycles, whole))
    })
}

fn program_limit(run: &ThreadProfile, first: &ThreadProfile) -> String {
    let entries = Entries::of(run);
    limit(&entries, &Entries::of(first), |category| {
        let (own, name) = (entries.under(category), category.name());
        let lasting = own.only(|entry| !entry.is_start_up);
        if lasting.cycles() < own.cycles() / 2 {
            return format!("{name} at start-up");
        }
        let finding = findings(run).into_iter().find(|finding| finding.category == category);
        let (name, position) = match finding {
            Some(it) if category == Category::Coherence => (it.kind, it.site.position()),
            Some(it) => (name, it.site.position()),
            None => (name, lasting.main_site().map(|site| site.position()).unwrap_or_default()),
        };
        if position.is_empty() { name.to_owned() } else { format!("{name} at {position}") }
    })
}
