//! Sums of a replay: by call site, by function and by pair of ranks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use emul_profile::Loaded;
use emul_profile::measurements::{CallTotals, Decade, MeasuredCalls};

use super::job::{Job, Member, Site, Traces};

#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    /// With the tests that found nothing.
    pub calls: u64,
    pub failed_polls: u64,
    pub cycles: u128,
    /// Parts of those.
    pub waiting: u128,
    pub polling: u128,
    /// Of the calls whose size is known, and how many those are.
    pub bytes: u64,
    pub sized: u64,
}

impl Totals {
    fn count(&mut self, bytes: Option<u64>) {
        self.calls += 1;
        self.sized += u64::from(bytes.is_some());
        self.bytes = self.bytes.saturating_add(bytes.unwrap_or(0));
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.failed_polls = self.failed_polls.saturating_add(other.failed_polls);
        self.cycles += other.cycles;
        self.waiting += other.waiting;
        self.polling += other.polling;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.sized += other.sized;
    }

    /// `None` unless every call's size is known.
    pub(super) fn known_bytes(&self) -> Option<u64> {
        (self.sized == self.calls).then_some(self.bytes)
    }
}

/// By the index of the rank's own sites.
fn of_member(member: Member) -> Vec<Totals> {
    let polls = member.recorded.trace.sites.iter().map(|site| site.failed_polls.min(u64::MAX >> 1));
    let mut all: Vec<_> = polls
        .map(|polls| Totals { calls: polls, failed_polls: polls, ..Totals::default() })
        .collect();
    for (&site, &cycles) in &member.history.polling {
        let totals = &mut all[site as usize];
        (totals.cycles, totals.polling) = (cycles.into(), cycles.into());
    }
    for call in &member.history.calls {
        let totals = &mut all[call.site as usize];
        totals.count(call.bytes);
        totals.cycles += u128::from(call.end - call.start);
        totals.waiting += u128::from(call.waiting);
    }
    all
}

/// The longest first.
pub(super) fn by_site(job: &Job) -> Vec<(&Site, Totals)> {
    let mut sites: Vec<_> = job.traces.sites.iter().map(|site| (site, Totals::default())).collect();
    for member in job.members() {
        for (totals, &index) in of_member(member).iter().zip(&member.recorded.sites) {
            sites[index].1.add(totals);
        }
    }
    sites.retain(|it| it.1.calls > 0);
    sites.sort_by_key(|it| Reverse(it.1.cycles));
    sites
}

pub(super) fn by_function(member: Member<'_>) -> BTreeMap<&str, Totals> {
    let mut functions = BTreeMap::<_, Totals>::new();
    for (totals, site) in of_member(member).iter().zip(&member.recorded.trace.sites) {
        functions.entry(&*site.function).or_default().add(totals);
    }
    functions
}

/// The messages from each rank to each. Neighbouring ranks are joined, `block` at a time.
pub(super) fn matrix(job: &Job, block: u32) -> BTreeMap<[u32; 2], Totals> {
    let mut pairs = BTreeMap::<_, Totals>::new();
    for message in &job.replayed.messages {
        pairs.entry([message.from / block, message.to / block]).or_default().count(message.bytes);
    }
    pairs
}

/// Gives the MPI functions in a profile's `--calls` their replayed times, or adds them all if the
/// run measured no calls. The profile may be of some ranks only: the others are looked for beside it.
pub fn replay_measured_calls(loaded: &mut Loaded) {
    let own: Vec<u32> =
        loaded.profile.measurements.mpi_traces.iter().map(|it| it.rank.number).collect();
    let mut traces = Traces::default();
    traces.add(&loaded.profile, &[]);
    if traces.is_empty() {
        return;
    }
    for other in loaded.other_ranks() {
        traces.add(&other, &[]);
    }
    let job = match traces.replay(None) {
        Ok(job) => job,
        Err(why) => return loaded.notes.push(why),
    };
    let rows = &mut loaded.profile.measurements.measured_calls;
    let is_all_wanted = rows.is_empty();
    let mut replayed = replayed_rows(own.iter().filter_map(|&number| job.member(number)));
    // A size of the user's own, or a dump that is left out, makes them other calls than the trace's.
    for (function, more) in &mut replayed {
        let [old, new] = [&*rows, &*more].map(|rows| sums(rows, function));
        let (is_same, is_sized) = (old.calls == new.calls, old.sized == old.calls);
        if is_all_wanted || is_same && (!is_sized || old.bytes == new.bytes) {
            rows.retain(|row| row.function != *function);
            rows.append(more);
        } else if old.calls > 0 {
            loaded.notes.push(format!("The time of {function} is without its waiting."));
        }
    }
    loaded.notes.extend(job.notes.iter().cloned());
    loaded.notes.push(
        "The times of MPI's calls are replayed. Those of their callers leave out waiting.".into(),
    );
}

fn sums(rows: &[MeasuredCalls], function: &str) -> Totals {
    let mut sums = Totals::default();
    for row in rows.iter().filter(|row| row.function == function) {
        let CallTotals { calls, bytes, .. } = row.totals;
        sums.add(&Totals {
            calls,
            bytes,
            sized: row.size.map_or(0, |_| calls.min(1 << 40)),
            ..Totals::default()
        });
    }
    sums
}

fn replayed_rows<'a>(
    members: impl Iterator<Item = Member<'a>>,
) -> BTreeMap<&'a str, Vec<MeasuredCalls>> {
    let mut sums = BTreeMap::<_, CallTotals>::new();
    for member in members {
        let sites = &member.recorded.trace.sites;
        let polls = sites.iter().zip(0..).filter(|(site, _)| site.failed_polls > 0);
        let polls = polls.map(|(site, index)| {
            let time = member.history.polling.get(&index).copied().unwrap_or(0);
            let each = CallTotals::of_one(0, time / site.failed_polls, 0);
            (site, None, CallTotals { calls: site.failed_polls, time, ..each })
        });
        let calls = member.history.calls.iter().map(|call| {
            (
                &sites[call.site as usize],
                call.bytes,
                CallTotals::of_one(call.bytes.unwrap_or(0), call.end - call.start, 0),
            )
        });
        for (site, bytes, totals) in polls.chain(calls).filter(|it| it.0.is_collected) {
            let key = (
                &*site.function,
                &*site.caller,
                bytes.map(Decade::of),
                Decade::of(totals.least_time),
            );
            sums.entry(key).or_default().add(&totals);
        }
    }
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for ((function, caller, size, time), totals) in sums {
        let row =
            MeasuredCalls { function: function.into(), caller: caller.into(), size, time, totals };
        rows.entry(function).or_default().push(row);
    }
    rows
}
