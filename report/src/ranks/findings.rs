//! What holds an MPI job up, in plain words. A finding's cost is the mean over all ranks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use emul_profile::measurements::CodeSite;

use super::causes::{Excess, is_in_step};
use super::job::Job;
use super::replay::WaitKind;
use super::totals::by_site;
use super::{places, words};
use crate::text::{compact, counted, grouped};

/// The shares of the elapsed time, in per cent, from which waiting and the network's time at one
/// site are findings. Below `LEAST_COST` neither is.
const WAITING_SHARE: u64 = 1;
const TRANSFER_SHARE: u64 = 5;
const LEAST_COST: u64 = 10_000;
/// A shorter wait is counted, but its cause is not looked for.
const SHORTEST_WAIT: u64 = 2000;
/// A cause is named if it explains one part in this many.
const NOTABLE: u128 = 10;
const MOST_CAUSES: usize = 3;

pub(super) struct Finding<'a> {
    /// `None` for the network's time.
    pub kind: Option<WaitKind>,
    pub cycles: u64,
    pub site: &'a CodeSite,
    pub title: String,
    pub explanation: String,
    pub advice: &'static str,
    /// The work that the late ranks did more than those who waited, and its share of `cycles`.
    pub causes: Vec<(&'a CodeSite, u64)>,
    /// The ranks that did most of the waiting, and those that they waited for.
    pub waiting: Vec<u32>,
    pub late: Vec<u32>,
}

impl Finding<'_> {
    pub(super) fn name(&self) -> &'static str {
        self.kind.map_or("transfer", WaitKind::name)
    }
}

#[derive(Default)]
struct Waits {
    cycles: u128,
    calls: u64,
    by_waiter: BTreeMap<u32, u128>,
    by_late: BTreeMap<u32, u128>,
    excess: Excess,
}

/// The costliest first.
pub(super) fn findings(job: &Job) -> Vec<Finding<'_>> {
    let least = |share: u64| (job.elapsed() / 100 * share).max(LEAST_COST);
    let waits =
        waits(job).into_iter().filter(|(_, it)| job.mean(it.cycles) >= least(WAITING_SHARE));
    let mut findings: Vec<_> =
        waits.map(|((site, kind), it)| of_waiting(job, site, kind, &it)).collect();
    findings.extend(of_transfers(job, least(TRANSFER_SHARE)));
    findings.sort_by_key(|finding| Reverse(finding.cycles));
    findings
}

fn waits(job: &Job) -> BTreeMap<(usize, WaitKind), Waits> {
    let mut all = BTreeMap::<_, Waits>::new();
    for member in job.members() {
        let mut in_step_at = 0;
        for call in &member.history.calls {
            if let Some((kind, late)) = call.cause.filter(|_| call.waiting > 0) {
                let (waits, cycles) = (
                    all.entry((member.site_of(call), kind)).or_default(),
                    u128::from(call.waiting),
                );
                (waits.cycles, waits.calls) = (waits.cycles + cycles, waits.calls + 1);
                *waits.by_waiter.entry(member.number).or_default() += cycles;
                *waits.by_late.entry(late).or_default() += cycles;
                if let Some(late) = job.member(late).filter(|_| call.waiting >= SHORTEST_WAIT) {
                    waits.excess.add(member, late, call, in_step_at);
                }
            }
            if is_in_step(call, SHORTEST_WAIT) {
                in_step_at = call.end;
            }
        }
    }
    all
}

/// Those with at least a tenth as much as the first.
fn chief(amounts: &BTreeMap<u32, u128>) -> Vec<u32> {
    let most = amounts.values().max().copied().unwrap_or(0);
    amounts.iter().filter(|it| *it.1 >= most / NOTABLE).map(|it| *it.0).collect()
}

fn of_waiting<'a>(job: &'a Job, index: usize, kind: WaitKind, waits: &Waits) -> Finding<'a> {
    let at = &job.traces.sites[index];
    let (waiting, late) = (chief(&waits.by_waiter), chief(&waits.by_late));
    let mut explanation = format!(
        "In {}, {} {}{} {}.",
        counted(waits.calls, "call"),
        words::ranks(&waiting),
        if waiting.len() == 1 { "waits" } else { "wait" },
        if kind == WaitKind::Collective { ", last of all for" } else { " for" },
        words::ranks(&late),
    );
    let is_notable = |cycles: u128| cycles >= waits.cycles / NOTABLE;
    let work = waits.excess.work(job);
    // Samples are coarse, and must not explain more than there is.
    let whole = work.iter().map(|it| it.1).sum::<u128>().max(waits.cycles);
    let scaled = |cycles: u128| (cycles as f64 / whole as f64 * waits.cycles as f64) as u128;
    let causes =
        work.iter().map(|&(site, cycles)| (site, scaled(cycles))).filter(|it| is_notable(it.1));
    let causes: Vec<_> =
        causes.take(MOST_CAUSES).map(|(site, cycles)| (site, job.mean(cycles))).collect();
    if !causes.is_empty() {
        let places: Vec<_> = causes.iter().map(|it| places::with_caller(it.0)).collect();
        explanation += &format!(
            " The work that makes {} late is at {}.",
            words::ranks(&late),
            places.join("; and at ")
        );
    }
    if let Some((earlier, _)) = waits.excess.earlier_wait(index).filter(|it| is_notable(it.1)) {
        let earlier = &job.traces.sites[earlier];
        explanation += &format!(
            " {} delay is passed on from {}.",
            if causes.is_empty() { "The" } else { "Some of the" },
            earlier.words()
        );
    }
    let (title, advice) = match kind {
        WaitKind::LateSender => (
            "Late sender",
            "Even out that work, send earlier, or post the receive and work meanwhile.",
        ),
        WaitKind::LateReceiver => (
            "Late receiver",
            "A large or synchronous send needs its receive. Post that earlier, or use MPI_Isend and work meanwhile.",
        ),
        WaitKind::Collective => {
            ("Waiting at a collective", "Even out the work before it, or synchronise less often.")
        }
        WaitKind::OneSided => {
            ("Waiting for a window", "Keep locks and epochs short, and work outside them.")
        }
    };
    let title = format!("{title}: {}", at.words());
    Finding {
        kind: Some(kind),
        cycles: job.mean(waits.cycles),
        site: &at.site,
        title,
        explanation,
        advice,
        causes,
        waiting,
        late,
    }
}

fn of_transfers(job: &Job, least: u64) -> impl Iterator<Item = Finding<'_>> {
    by_site(job).into_iter().filter_map(move |(at, totals)| {
        let cycles = Some(job.mean(totals.cycles - totals.waiting)).filter(|&it| it >= least)?;
        let calls = totals.calls - totals.failed_polls;
        let transfers = totals.cycles - totals.waiting - totals.polling;
        let sizes = totals
            .known_bytes()
            .map(|bytes| format!(", of {} bytes on average", grouped(bytes / calls.max(1))));
        let (title, explanation, advice) = if totals.polling > transfers {
            let polls = counted(totals.failed_polls, "call");
            ("Polling", format!("That is {polls} that found nothing."), "Poll less often.")
        } else {
            let explanation = format!(
                "That is the network's time, with nobody late: {} cycles for each of {}{}.",
                compact((transfers / u128::from(calls.max(1))) as u64),
                counted(calls, "call"),
                sizes.unwrap_or_default()
            );
            let advice = "Join small messages, send less, or work while they travel.";
            ("Communication", explanation, advice)
        };
        Some(Finding {
            kind: None,
            cycles,
            site: &at.site,
            title: format!("{title}: {}", at.words()),
            explanation,
            advice,
            causes: Vec::new(),
            waiting: Vec::new(),
            late: Vec::new(),
        })
    })
}
