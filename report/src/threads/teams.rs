//! Imbalance among threads that OpenMP does not manage.
//!
//! A *team* is threads that live at the same time, and were created at one site or run one
//! function. The first thread joins it for the work that it does in the team's functions.

use std::collections::BTreeMap;

use emul_profile::measurements::{CodeSite, ThreadProfile, ThreadTime, WaitKind, Waits};

use super::findings::{Fault, Finding};
use super::{sum, words};
use crate::text::percent;

/// A team's imbalance is a finding from one part in this many of its time.
const UNEVEN: u64 = 7;
/// A blocking wait that is no longer than this is mostly the time to wake up.
const WAKING: u64 = 40_000;

/// `Thread 2 does 75% of the work and thread 1 25%.`
pub(super) fn shares(work: &[(u32, u64)]) -> String {
    let total = sum(work.iter().map(|it| it.1));
    let ends = work.iter().max_by_key(|it| it.1).zip(work.iter().min_by_key(|it| it.1));
    match ends.filter(|(most, least)| most.1 - least.1 > most.1 / 10) {
        Some((most, least)) => format!(
            "Of {} threads, thread {} does {} of the work and thread {} does {}.",
            work.len(),
            most.0,
            percent(most.1, total),
            least.0,
            percent(least.1, total),
        ),
        None => "The threads do about the same work in all, but at different times.".to_owned(),
    }
}

fn busiest(thread: &ThreadTime) -> Option<&CodeSite> {
    thread.busiest.first().map(|(site, _)| site)
}

fn are_alike(a: &ThreadTime, b: &ThreadTime) -> bool {
    // All lambdas have one name.
    let entry = |thread| {
        let frame = busiest(thread)?.frames.last()?;
        Some((&frame.function, frame.function.starts_with("operator()").then_some(frame.line)))
    };
    a.created_at == b.created_at || entry(a).is_some_and(|function| Some(function) == entry(b))
}

/// Teams that follow each other from one site make one finding.
pub(super) fn imbalances(thread_profile: &ThreadProfile) -> Vec<Finding> {
    let mut teams: Vec<(Vec<&ThreadTime>, u64)> = Vec::new();
    for thread in
        thread_profile.threads.iter().filter(|it| it.created_at.is_some() && !it.is_in_openmp_team)
    {
        let is_its = |(team, end): &&mut (Vec<&ThreadTime>, u64)| {
            thread.start <= *end && are_alike(team[0], thread)
        };
        match teams.iter_mut().rev().find(is_its) {
            Some((team, end)) => {
                team.push(thread);
                *end = thread.end.max(*end);
            }
            None => teams.push((vec![thread], thread.end)),
        }
    }
    let mut by_site = BTreeMap::<_, Vec<_>>::new();
    teams
        .iter()
        .for_each(|(team, _)| by_site.entry(&team[0].created_at).or_default().push(&team[..]));
    by_site.values().filter_map(|teams| imbalance(thread_profile, teams)).collect()
}

fn imbalance(thread_profile: &ThreadProfile, teams: &[&[&ThreadTime]]) -> Option<Finding> {
    let slowest = teams.iter().copied().flatten().max_by_key(|thread| thread.work)?;
    let site = busiest(slowest)?;
    let function =
        |(site, _): &'_ (CodeSite, u64)| site.frames.first().map(|it| it.function.clone());
    let main_parts = slowest.busiest.iter().filter(|it| it.1 > slowest.work / 100);
    let functions: Vec<_> = main_parts.map(function).collect();
    let first = thread_profile.threads.first().filter(|first| first.created_at.is_none())?;
    let in_function = |samples: &[(CodeSite, u64)]| {
        sum(samples.iter().filter(|it| functions.contains(&function(it))).map(|it| it.1))
    };
    let help =
        in_function(&first.busiest).saturating_sub(in_function(&thread_profile.serial_sites));
    let help = help / teams.len() as u64;
    let (mut time, mut lost, mut worst) = (0_u64, 0_u64, (0, Vec::new()));
    for team in teams {
        let mut work: Vec<_> = team.iter().map(|thread| (thread.number, thread.work)).collect();
        work.extend((help > slowest.work / 100).then_some((first.number, help)));
        let at_once = (work.len() as u64).min(thread_profile.cores.into());
        let is_member = |number| work.iter().any(|it| it.0 == number);
        let waits = || thread_profile.waits.iter().filter(|wait| is_member(wait.thread));
        // Locks and lines are unfair, and make some threads finish early too.
        let at_locks = sum(waits().filter(|it| it.kind == WaitKind::Lock).map(|it| it.cycles));
        let stalled = sum(team.iter().map(|thread| thread.stalled));
        let needed = sum(work.iter().map(|it| it.1).chain([at_locks, at_locks, stalled])) / at_once;
        let longest = work.iter().map(|it| it.1).max().unwrap_or(0);
        // Creating and waking threads one after another is no imbalance.
        let stagger = team[team.len() - 1].start.saturating_sub(team[0].start);
        let is_waking = |wait: &&Waits| {
            wait.cycles / wait.count.max(1) < WAKING && wait.spinning < wait.cycles / 2
        };
        let waking = sum(waits().filter(is_waking).map(|it| it.cycles)) / at_once;
        let any_working = sum(team.iter().map(|thread| thread.lead));
        let busy = longest.max(any_working.saturating_sub(stagger).saturating_sub(waking));
        let loss = busy.saturating_sub(needed);
        (time, lost) = (time.saturating_add(busy), lost.saturating_add(loss));
        worst = worst.max((loss, work));
    }
    let created_at = slowest.created_at.as_ref()?;
    (lost >= time / UNEVEN && lost >= thread_profile.elapsed / 20).then(|| Finding {
        fault: Fault::Imbalance,
        cycles: lost,
        site: site.clone(),
        title: format!("Load imbalance among the threads that run {}", words::site(site)),
        explanation: format!(
            "They are created at {}. {} An even division would save {} of their time.",
            created_at.position(),
            shares(&worst.1),
            percent(lost, time),
        ),
        advice: "Divide the work by its cost, or into smaller pieces that threads take as they finish.",
    })
}
