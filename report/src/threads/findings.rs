//! What is wrong with a parallel run, in plain words.
//!
//! A finding's cost is the elapsed cycles that it accounts for: what its threads lost together,
//! divided by how many of them run at once.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use emul_profile::measurements::{
    CodeSite, ContendedLock, DataObject, LineUse, ParallelRegion, SharedLine, Sharing, Storage,
    ThreadProfile, WaitKind,
};

use super::{sum, teams, words};
use crate::text::{compact, grouped, percent};

/// Below this no cost is worth a finding, whatever its share.
const LEAST_COST: u64 = 50_000;
/// Data that changes hands less often is not what a lock is there for.
const LEAST_MISSES: u64 = 8;
/// With fewer, creating the threads could be all of a region's overhead.
const MANY_VISITS: u64 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    FalseSharing,
    TrueSharing,
    Lock,
    Imbalance,
    Barrier,
    Overhead,
}

impl Fault {
    pub(crate) fn name(self) -> &'static str {
        ["false sharing", "true sharing", "lock", "imbalance", "barrier", "overhead"][self as usize]
    }

    /// The share of the elapsed time that it must cost, in per cent. Threads that cooperate have to
    /// share some data and meet at some barriers.
    fn threshold(self) -> u64 {
        [2, 10, 3, 1, 15, 15][self as usize]
    }
}

pub(crate) struct Finding {
    pub fault: Fault,
    pub cycles: u64,
    pub site: CodeSite,
    pub title: String,
    pub explanation: String,
    pub advice: &'static str,
}

/// The costliest first.
pub(crate) fn findings(thread_profile: &ThreadProfile) -> Vec<Finding> {
    let visible =
        || thread_profile.sharing.iter().filter(|it| !it.is_internal && !it.examples.is_empty());
    let guard_of = |sharing| thread_profile.locks.iter().position(|lock| guards(lock, sharing));
    let locks = thread_profile
        .locks
        .iter()
        .enumerate()
        .filter(|it| !is_only_for_results(it.1, thread_profile));
    let locks = locks.map(|(index, lock)| {
        let guarded: Vec<_> = visible().filter(|it| guard_of(it) == Some(index)).collect();
        at_lock(thread_profile, lock, &guarded)
    });
    let lines = visible().filter(|it| guard_of(it).is_none()).map(|it| in_line(thread_profile, it));
    let regions = thread_profile.regions.iter().filter_map(in_region);
    let overheads =
        thread_profile.regions.iter().filter_map(|region| overhead(thread_profile, region));
    let mut findings: Vec<_> = locks.chain(lines).chain(regions).chain(overheads).collect();
    let teams = teams::imbalances(thread_profile);
    let uneven = sum(teams.iter().map(|finding| finding.cycles));
    findings.extend(at_barriers(thread_profile).filter(|finding| finding.cycles / 2 > uneven));
    findings.extend(teams);
    findings.retain(|it| {
        it.cycles >= LEAST_COST.max(thread_profile.elapsed / 100 * it.fault.threshold())
    });
    findings.sort_by_key(|finding| Reverse(finding.cycles));
    findings
}

fn at_once(thread_profile: &ThreadProfile, threads: usize) -> u64 {
    (threads as u64).max(2).min(thread_profile.cores.into())
}

fn uses(sharing: &Sharing) -> impl Iterator<Item = &LineUse> {
    sharing.examples.iter().flat_map(|line| &line.uses)
}

/// Those that only clear the line or add it up are beside the point.
pub(super) fn main_uses(line: &SharedLine) -> impl Iterator<Item = &LineUse> {
    let costliest = line.uses.first().map_or(0, |usage| usage.cycles);
    line.uses.iter().filter(move |usage| usage.cycles >= costliest / 16)
}

/// Threads that finish together, and each hold a lock for a moment to hand in a result, cannot help
/// meeting there.
fn is_only_for_results(lock: &ContendedLock, thread_profile: &ThreadProfile) -> bool {
    let is_brief = lock.holding.is_some_and(|holding| holding < lock.waiting / 64);
    is_brief && lock.acquisitions <= 2 * thread_profile.threads.len() as u64
}

/// Whether the line is truly shared by a function that takes the lock.
fn guards(lock: &ContendedLock, sharing: &Sharing) -> bool {
    let takes_it = |function: &str| {
        let mut takers = lock.sites.iter().filter_map(|(site, _)| site.frames.first());
        takers.any(|taker| taker.function == function)
    };
    let is_inside =
        |usage: &LineUse| usage.site.frames.iter().take(2).any(|it| takes_it(&it.function));
    let is_serious = lock.waiting >= sharing.cycles / 8;
    !sharing.is_false && is_serious && uses(sharing).take(4).any(is_inside)
}

pub(super) fn lock_name(lock: &ContendedLock) -> String {
    let callee = lock.sites.first().map_or("", |(site, _)| &*site.callee);
    let object = words::object(&lock.object);
    match object.strip_prefix(".gomp_critical_user_").map(|name| name.trim_end_matches(".var")) {
        Some(name) if !name.is_empty() => format!("omp critical({name})"),
        _ if callee.contains("critical") => "omp critical".to_owned(),
        _ if callee.contains("GOMP_atomic") => "omp atomic".to_owned(),
        _ if lock.locks > 1 => format!("{} locks in {}", grouped(lock.locks), quoted(&lock.object)),
        _ if lock.object.storage == Storage::Global && lock.offset == 0 => object,
        _ if lock.object.storage == Storage::Global => format!("{object} + {}", lock.offset),
        _ => format!("lock in {}", quoted(&lock.object)),
    }
}

fn quoted(object: &DataObject) -> String {
    match (object.storage, words::object(object)) {
        (Storage::Global, name) => match name.split_once(" in ") {
            Some((name, scope)) => format!("`{name}` (static in {scope})"),
            None => format!("`{name}`"),
        },
        (Storage::Other, name) => name,
        (_, name) => format!("the {name}"),
    }
}

/// The costliest first.
fn objects<'a>(uses: impl Iterator<Item = &'a LineUse>) -> Vec<String> {
    let mut names = Vec::new();
    for name in uses.map(|usage| quoted(&usage.object)) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

fn at_lock(thread_profile: &ThreadProfile, lock: &ContendedLock, guarded: &[&Sharing]) -> Finding {
    let site = lock.sites.first().map(|(site, _)| site.clone()).unwrap_or_default();
    let moving = sum(guarded.iter().map(|sharing| sharing.cycles));
    let name = match lock_name(lock) {
        name if name.starts_with("lock in ") => format!("The {name}"),
        name if lock.locks > 1 => format!("Each of {name}"),
        name => format!("The lock `{name}`"),
    };
    let held =
        lock.holding.map(|cycles| format!(" and held for {} cycles in all", compact(cycles)));
    let mut explanation = format!(
        "It was taken {} times{}. Threads spent {} cycles waiting for it and waking each other.",
        grouped(lock.acquisitions),
        held.unwrap_or_default(),
        compact(lock.waiting),
    );
    let is_data = |usage: &&LineUse| {
        let callee = usage.site.callee.to_lowercase();
        let is_lock = usage.object == lock.object && usage.offset == lock.offset;
        usage.writes
            && !is_lock
            && !["lock", "mutex", "critical"].iter().any(|it| callee.contains(it))
    };
    let busy = guarded.iter().filter(|sharing| sharing.misses >= LEAST_MISSES);
    let lines = busy.flat_map(|sharing| &sharing.examples);
    let data = objects(lines.flat_map(main_uses).filter(is_data));
    if !data.is_empty() {
        let data = words::list(&data, 3);
        explanation +=
            &format!(" What it guards, {data}, is true sharing, which padding cannot cure.");
    }
    Finding {
        fault: Fault::Lock,
        cycles: lock.waiting.saturating_add(moving)
            / at_once(thread_profile, lock.threads as usize),
        title: format!("{name} serialises the threads, at {}", words::site(&site)),
        site,
        explanation,
        advice: "Do less while holding it, or let each thread work on its own copy and combine them \
                 at the end.",
    }
}

fn in_line(thread_profile: &ThreadProfile, sharing: &Sharing) -> Finding {
    let line = &sharing.examples[0];
    let main_uses: Vec<_> = main_uses(line).collect();
    let blamed = main_uses.iter().find(|usage| usage.writes).or(main_uses.first());
    let site = blamed.map(|usage| usage.site.clone()).unwrap_or_default();
    let mut by_bytes = BTreeMap::<_, Vec<u32>>::new();
    for usage in &main_uses {
        by_bytes.entry((&usage.bytes, usage.writes)).or_default().push(usage.thread);
    }
    let parts = by_bytes.into_iter().map(|((bytes, writes), threads)| {
        let (threads, verb) = (words::threads(threads), if writes { "write" } else { "read" });
        let ending = if threads.starts_with("threads") { "" } else { "s" };
        format!("{threads} {verb}{ending} bytes {}", words::bytes(bytes))
    });
    let lines = match sharing.lines {
        1 => "one cache line".to_owned(),
        lines => format!("{} cache lines", grouped(lines)),
    };
    let is_schedule = ["GOMP_loop_", "_dispatch_"].iter().any(|it| site.callee.contains(it));
    let (fault, what, advice) = match sharing.is_false {
        true => (
            Fault::FalseSharing,
            ["False", "different bytes of"],
            "Pad or align each thread's data to a line of its own (64 bytes), or work in a local \
             variable and store it once.",
        ),
        false if is_schedule => (
            Fault::TrueSharing,
            ["True", "the same bytes of"],
            "Give the loop's schedule a larger chunk size.",
        ),
        false => (
            Fault::TrueSharing,
            ["True", "the same bytes of"],
            "Padding will not help. Update it less often, or give each thread a copy and combine \
             them at the end.",
        ),
    };
    let objects = match is_schedule {
        true => "the counter that hands out a loop's iterations".to_owned(),
        false => words::list(&objects(main_uses.iter().copied()), 3),
    };
    Finding {
        fault,
        cycles: sharing.cycles / at_once(thread_profile, sharing.threads as usize),
        title: format!("{} sharing of {objects}, at {}", what[0], words::site(&site)),
        explanation: format!(
            "Threads use {} {lines}: {}{}. That caused {} coherence misses.",
            what[1],
            if sharing.lines > 1 { "in the costliest, " } else { "" },
            words::list(&parts.collect::<Vec<_>>(), 4),
            grouped(sharing.misses),
        ),
        site,
        advice,
    }
}

fn in_region(region: &ParallelRegion) -> Option<Finding> {
    (region.imbalance >= region.elapsed / 10).then(|| Finding {
        fault: Fault::Imbalance,
        cycles: region.imbalance,
        site: region.site.clone(),
        title: format!("Load imbalance in the parallel region at {}", words::site(&region.site)),
        explanation: format!(
            "{} Waiting for the slowest thread at barriers takes {} of the region's time.",
            teams::shares(&region.work),
            percent(region.imbalance, region.elapsed),
        ),
        advice: "Spread the work evenly: for a loop, try schedule(dynamic) or schedule(static, 1).",
    })
}

/// What a region takes beyond its work and its other faults.
fn overhead(thread_profile: &ThreadProfile, region: &ParallelRegion) -> Option<Finding> {
    let busy = sum(region.work.iter().map(|it| it.1).chain([region.lock_waiting, region.sharing]));
    let explained =
        (busy / at_once(thread_profile, region.work.len())).saturating_add(region.imbalance);
    let cycles = region.elapsed.saturating_sub(explained);
    (cycles > region.elapsed / 2 && region.visits >= MANY_VISITS).then(|| Finding {
        fault: Fault::Overhead,
        cycles,
        site: region.site.clone(),
        title: format!("The parallel region at {} is too short", words::site(&region.site)),
        explanation: format!(
            "It runs {} times, for {} cycles each, of which forking and joining take {}.",
            grouped(region.visits),
            compact(region.elapsed / region.visits),
            percent(cycles, region.elapsed),
        ),
        advice: "Move the region outside the loop around it, or run it serially when it has little work.",
    })
}

/// Those outside OpenMP regions, whose own imbalance is known.
fn at_barriers(thread_profile: &ThreadProfile) -> impl Iterator<Item = Finding> {
    let in_team = |number| {
        thread_profile.threads.iter().any(|it| it.number == number && it.is_in_openmp_team)
    };
    let mut by_site = BTreeMap::<_, Vec<_>>::new();
    for wait in
        thread_profile.waits.iter().filter(|it| it.kind == WaitKind::Barrier && !in_team(it.thread))
    {
        by_site.entry(wait.site.frames.first()).or_default().push(wait);
    }
    by_site.into_values().map(|waits| {
        let (cycles, count) =
            (sum(waits.iter().map(|it| it.cycles)), sum(waits.iter().map(|it| it.count)));
        Finding {
            fault: Fault::Barrier,
            cycles: cycles / at_once(thread_profile, waits.len()),
            site: waits[0].site.clone(),
            title: format!("Threads lose time at the barrier at {}", words::site(&waits[0].site)),
            explanation: format!(
                "They waited there {} times, for {} cycles on average.",
                grouped(count),
                compact(cycles / count.max(1)),
            ),
            advice: "Give every thread the same work between barriers, and more of it.",
        }
    })
}
