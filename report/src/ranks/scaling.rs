//! What `emul scale` keeps of each run of an MPI job, and what limits its speed-up.

use std::collections::BTreeMap;

use serde_json::Value;

use super::job::Job;
use super::totals::by_site;
use crate::text::percent;
use crate::threads::words::function;

/// A run has no limit while it loses less than one part in this many of its time.
const LIMITING: u64 = 20;

#[derive(Clone, Debug)]
pub struct JobRun {
    pub(crate) cores: u32,
    pub(crate) elapsed: u64,
    pub(crate) limit: String,
    pub(crate) json: Value,
    /// The cycles for which cores were kept outside MPI: in all, and by samples in each function.
    work: u128,
    functions: BTreeMap<String, u128>,
}

impl JobRun {
    /// `cores` is the number of ranks, or else of each one's threads. `base` has the fewest.
    pub fn new(job: &Job, cores: u32, is_over_ranks: bool, base: Option<&Self>) -> Self {
        let threads = if is_over_ranks { 1 } else { u128::from(cores) };
        let mut functions = BTreeMap::<String, u128>::new();
        for member in job.members() {
            for sample in &member.history.samples {
                let place = &job.traces.places[member.recorded.places[sample.place as usize]];
                let name = place.frames.first().map_or("", |frame| &frame.function);
                *functions.entry(name.to_owned()).or_default() += u128::from(sample.work) * threads;
            }
        }
        let (elapsed, work) = (job.elapsed(), job.total_work() * threads);
        let mut run = Self {
            cores,
            elapsed,
            limit: String::new(),
            json: job.summary_json(),
            work,
            functions,
        };
        run.json["cores"] = cores.into();
        run.limit = run.limit(job, threads, base.unwrap_or(&run)).unwrap_or_default();
        run
    }

    /// The greatest of three losses, which add up to the time that is not the base's work.
    fn limit(&self, job: &Job, threads: u128, base: &Self) -> Option<String> {
        let sites = by_site(job);
        let in_mpi = |what: &str, amount: fn(&super::totals::Totals) -> u128| {
            let (most, _) = sites.iter().max_by_key(|it| amount(&it.1))?;
            let cycles = job.mean(sites.iter().map(|it| amount(&it.1)).sum());
            Some((cycles, format!("{what}, most in {} at {}", most.function, most.position())))
        };
        let growth = |(name, work): &(&String, &u128)| {
            work.saturating_sub(base.functions.get(*name).copied().unwrap_or(0))
        };
        let grown = self.functions.iter().max_by_key(growth).filter(|it| growth(it) > 0);
        let grown =
            grown.map(|(name, _)| format!(", most in {}", function(name))).unwrap_or_default();
        let extra = job.mean(self.work.saturating_sub(base.work) / threads);
        let losses = [
            in_mpi("waiting", |it| it.waiting)?,
            in_mpi("communication", |it| it.cycles - it.waiting)?,
            (extra, format!("work that is not shared out{grown}")),
        ];
        let lost = losses.iter().fold(0, |sum: u64, it| sum.saturating_add(it.0));
        let (cycles, what) = losses.into_iter().max().filter(|_| lost > self.elapsed / LIMITING)?;
        Some(format!("{what} ({})", percent(cycles, self.elapsed)))
    }
}
