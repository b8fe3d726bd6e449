//! Findings about locks and cache lines. The account has only their sums, which are divided among
//! the locks and objects by what each is known to have cost.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use emul_profile::measurements::{
    Category, ContendedLock, DataObject, LineUse, SharedLine, Sharing, Storage, ThreadProfile,
};

use super::super::account::Entries;
use super::super::{sum, words};
use super::Finding;
use super::causes::{at, largest_sites};
use crate::text::{compact, counted, grouped};

/// Data that changes hands less often is not what a lock is there for.
const LEAST_MISSES: u64 = 8;
const MANY_LINES: u64 = 16;

/// Those of one kind that each lose less than `large` are joined.
pub(super) fn findings(losses: &Entries, large: u64) -> Vec<Finding> {
    let (run, coherence) = (losses.run, losses.under(Category::Coherence));
    let named = run.sharing.iter().filter(|it| !it.is_internal && !it.examples.is_empty());
    let (passed_on, fought_over): (Vec<_>, Vec<_>) = named.partition(|it| is_passed_on(it));
    let visible = || fought_over.iter().copied();
    let on_lines = Division::new(coherence.cycles(), sum(visible().map(|it| it.cycles)));
    let waiting = losses.under(Category::Locks);
    let at_locks = Division::new(waiting.cycles(), sum(run.locks.iter().map(|it| it.waiting)));
    let guard_of = |sharing| run.locks.iter().position(|lock| guards(lock, sharing));

    let locks = run.locks.iter().enumerate().filter(|it| !is_only_for_results(it.1, run));
    let locks = locks.map(|(index, lock)| {
        let guarded: Vec<_> = visible().filter(|it| guard_of(it) == Some(index)).collect();
        let moving = on_lines.part(sum(guarded.iter().map(|sharing| sharing.cycles)));
        at_lock(lock, &guarded, at_locks.part(lock.waiting).saturating_add(moving))
    });
    let lines = visible().filter(|it| guard_of(it).is_none());
    let lines = lines.map(|sharing| in_line(sharing, on_lines.part(sharing.cycles)));
    let mut findings = join_small(locks.chain(lines).collect(), large);
    findings.push(unnamed(
        (&waiting, at_locks.rest()),
        ("lock", "Threads wait for locks"),
        "The table of waits has their lines.",
    ));
    findings.push(unnamed(
        (&coherence, on_lines.rest()),
        ("coherence", "Data moves between the cores' caches"),
        &match objects(passed_on.into_iter().flat_map(uses)) {
            none if none.is_empty() => "One thread uses lines that another used before.".to_owned(),
            some => format!("One thread uses what another wrote, as in {}.", words::list(&some, 3)),
        },
    ));
    findings
}

/// Whether it is an array that one thread fills and another reads, which no copy would cure.
fn is_passed_on(sharing: &Sharing) -> bool {
    let has_one_writer = |line: &SharedLine| {
        let mut writers = main_uses(line).filter(|usage| usage.writes).map(|usage| usage.thread);
        writers.next().is_none_or(|first| writers.all(|other| other == first))
    };
    !sharing.is_false && sharing.lines >= MANY_LINES && sharing.examples.iter().any(has_one_writer)
}

/// Divides a sum of the account among things whose own costs are known.
struct Division {
    whole: u64,
    known: u64,
    /// What those get.
    divided: u64,
}

impl Division {
    /// If they make up most of it, the rest is the waiting that they caused.
    fn new(whole: u64, known: u64) -> Self {
        Self { whole, known, divided: if known >= whole / 2 { whole } else { known } }
    }

    fn part(&self, cost: u64) -> u64 {
        (u128::from(self.divided) * u128::from(cost) / u128::from(self.known.max(1))) as u64
    }

    fn rest(&self) -> u64 {
        self.whole - self.divided
    }
}

fn join_small(mut findings: Vec<Finding>, large: u64) -> Vec<Finding> {
    findings.sort_by_key(|finding| (finding.kind, Reverse(finding.lost)));
    let mut joined: Vec<(Finding, u64)> = Vec::new();
    for finding in findings {
        match joined.last_mut().filter(|it| it.0.kind == finding.kind && finding.lost < large) {
            Some((first, others)) => {
                *others += u64::from(finding.lost >= first.lost / 100);
                first.lost = first.lost.saturating_add(finding.lost);
            }
            None => joined.push((finding, 0)),
        }
    }
    let finish = |(mut finding, others): (Finding, u64)| {
        if others > 0 {
            let noun =
                if finding.category == Category::Locks { "other lock" } else { "other object" };
            finding.explanation += &format!(" The cost includes {}.", counted(others, noun));
        }
        finding
    };
    joined.into_iter().map(finish).collect()
}

/// The part of a category that no lock or line is known for.
fn unnamed(
    (entries, lost): (&Entries, u64),
    (kind, title): (&'static str, &str),
    explanation: &str,
) -> Finding {
    Finding {
        category: entries.all.first().map_or(Category::Coherence, |entry| entry.category),
        kind,
        lost,
        site: entries.main_site().cloned().unwrap_or_default(),
        title: format!("{title}{}", at(entries)),
        explanation: format!("{explanation}{}", largest_sites(entries)),
        advice: "",
    }
}

fn uses(sharing: &Sharing) -> impl Iterator<Item = &LineUse> {
    sharing.examples.iter().flat_map(|line| &line.uses)
}

/// Those that only clear the line or add it up are beside the point.
pub(in crate::threads) fn main_uses(line: &SharedLine) -> impl Iterator<Item = &LineUse> {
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

pub(in crate::threads) fn lock_name(lock: &ContendedLock) -> String {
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

fn at_lock(lock: &ContendedLock, guarded: &[&Sharing], lost: u64) -> Finding {
    let site = lock.sites.first().map(|(site, _)| site.clone()).unwrap_or_default();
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
            && usage.object.storage != Storage::Other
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
        category: Category::Locks,
        kind: "lock",
        lost,
        title: format!("{name} serialises the threads, at {}", words::site(&site)),
        site,
        explanation,
        advice: "Do less while holding it, or let each thread work on its own copy and combine them \
                 at the end.",
    }
}

fn in_line(sharing: &Sharing, lost: u64) -> Finding {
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
    let (kind, what, advice) = match sharing.is_false {
        true => (
            "false sharing",
            ["False", "different bytes of"],
            "Pad or align each thread's data to a line of its own (64 bytes), or work in a local \
             variable and store it once.",
        ),
        false if is_schedule => (
            "true sharing",
            ["True", "the same bytes of"],
            "Give the loop's schedule a larger chunk size.",
        ),
        false => (
            "true sharing",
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
        category: Category::Coherence,
        kind,
        lost,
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
