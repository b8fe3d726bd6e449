//! Finds the work that made a rank late.
//!
//! Since two ranks were last in step, the late one has spent exactly the wait more than the other.
//! So the causes are its samples in that time less the other's, and its own waiting. Samples are
//! few, but summed over all the waits at a site, what both ranks did cancels out.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use emul_profile::measurements::CodeSite;
use rustc_hash::FxHashMap;

use super::job::{Job, Member};
use super::replay::{Call, WaitKind};

/// The most calls of the late rank that are looked at for one wait. A master has thousands.
const MOST_CALLS: usize = 64;

/// Cycles that the late ranks spent more than those who waited.
#[derive(Default)]
pub(super) struct Excess {
    /// By rank and sample: how many times more that one counts than the one before. Thousands of
    /// ranks may wait for the same samples.
    steps: BTreeMap<(u32, usize), i64>,
    /// By the job's index of a site.
    waiting: FxHashMap<usize, u128>,
}

impl Excess {
    /// The wait in `call`, whose rank was last in step with others at `since`.
    pub(super) fn add(&mut self, waiter: Member, late: Member, call: &Call, mut since: u64) {
        let (until, calls) = (call.waited_until(), &late.history.calls);
        let earlier = calls[..calls.partition_point(|it| it.end <= until)].iter().rev();
        let mut waits = Vec::new();
        for (earlier, seen) in earlier.zip(0..) {
            let cause = earlier.cause.filter(|_| earlier.waiting > 0);
            let was_for_waiter = cause.is_some_and(|(_, rank)| rank == waiter.number);
            if earlier.end <= since || was_for_waiter || seen == MOST_CALLS {
                since = since.max(earlier.end);
                break;
            }
            waits.extend(cause.map(|_| (earlier, earlier.waiting.min(earlier.end - since))));
        }
        // If it waited for longer than it is late, it did less work than the other.
        let all: u64 = waits.iter().map(|it| it.1).sum();
        for (earlier, cycles) in waits {
            let share =
                u128::from(cycles) * u128::from(call.waiting) / u128::from(all.max(call.waiting));
            *self.waiting.entry(late.site_of(earlier)).or_default() += share;
        }
        if all > call.waiting {
            return;
        }
        for (member, sign) in [(late, 1), (waiter, -1)] {
            let samples = &member.history.samples;
            let [first, end] =
                [since, until].map(|time| samples.partition_point(|it| it.time <= time));
            if first < end {
                *self.steps.entry((member.number, first)).or_default() += sign;
                *self.steps.entry((member.number, end)).or_default() -= sign;
            }
        }
    }

    /// By the job's index of a place.
    fn work_by_place(&self, job: &Job) -> FxHashMap<usize, i128> {
        let (mut work, mut times) = (FxHashMap::default(), 0);
        for ((&(rank, first), step), &(_, end)) in self.steps.iter().zip(self.steps.keys().skip(1))
        {
            times += step;
            // It is 0 after each rank's last step.
            let Some(member) = job.member(rank).filter(|_| times != 0) else { continue };
            for sample in &member.history.samples[first..end] {
                let place = member.recorded.places[sample.place as usize];
                *work.entry(place).or_default() += i128::from(times) * i128::from(sample.work);
            }
        }
        work
    }

    /// For each function and its caller, the line with the greatest excess and the function's
    /// excess. The greatest come first.
    pub(super) fn work<'a>(&self, job: &'a Job) -> Vec<(&'a CodeSite, u128)> {
        let mut functions = BTreeMap::new();
        for (place, cycles) in self.work_by_place(job) {
            let site = &job.traces.places[place];
            let key = (site.frames.first().map(|it| &it.function), site.frames.get(1));
            let (sum, line) = functions.entry(key).or_insert((0, (cycles, site)));
            (*sum, *line) = (*sum + cycles, (cycles, site).max(*line));
        }
        let positive = functions.into_values().filter(|it| it.0 > 0);
        let mut work: Vec<_> = positive.map(|(sum, (_, site))| (site, sum as u128)).collect();
        work.sort_by_key(|it| Reverse(it.1));
        work
    }

    /// The other site at which the late ranks themselves waited longest.
    pub(super) fn earlier_wait(&self, own: usize) -> Option<(usize, u128)> {
        let others = self.waiting.iter().filter(|it| *it.0 != own);
        others.map(|(&site, &cycles)| (site, cycles)).max_by_key(|&(site, cycles)| (cycles, site))
    }
}

/// Whether a rank is in step with others when the call returns. Shorter waits are noise.
pub(super) fn is_in_step(call: &Call, shortest_wait: u64) -> bool {
    call.waiting >= shortest_wait || matches!(call.cause, Some((WaitKind::Collective, _)))
}
