//! Where the time of all the cores went.

use serde::{Deserialize, Serialize};

use super::{CodeSite, ThreadProfile, WaitKind};

/// What a core's cycle was spent on, or lost to.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub enum Category {
    #[default]
    Work,
    /// The other cores, while one thread runs code that no other shares in.
    Serial,
    /// Waiting for threads that had more work.
    Imbalance,
    Locks,
    /// Waiting for an earlier iteration, or for another thread's signal in a region.
    Ordering,
    /// What barriers take although all threads come together.
    Barriers,
    /// Creating, finding and waiting for tasks.
    Tasks,
    /// Creating, waking and joining threads, and opening and closing regions.
    Forking,
    Coherence,
    Bandwidth,
    PageFaults,
    /// Sleeps, timeouts and system calls that block.
    Sleeping,
    /// A thread was ready, and could not have a core that did no work.
    NoCore,
    /// The cores beyond the size of a team.
    FewThreads,
}

/// One process's cores times its elapsed time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// They add up to the whole, unless the account is partial.
    pub entries: Vec<AccountEntry>,
    /// It was estimated from a file of the first release.
    pub is_partial: bool,
    /// Time counted only while a `--region` was open.
    pub is_of_region: bool,
    /// The threads outside OpenMP that shared the work, with what each did beside others.
    pub team: Vec<(u32, u64)>,
    pub tasks: Vec<TaskConstruct>,
    pub traffic: Vec<MemoryTraffic>,
    /// The machine's GB/s to LL and to RAM.
    pub bandwidth: [u32; 2],
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccountEntry {
    pub category: Category,
    /// An index into the parallel regions.
    pub region: Option<u32>,
    /// Without frames where only the region is known.
    pub site: CodeSite,
    /// It belongs to starting or ending the process or its first team, so more input adds nothing.
    pub is_start_up: bool,
    /// Of all cores together.
    pub cycles: u64,
    /// For what was lost at a barrier: how many times the team passed it.
    pub phases: u64,
}

/// All the OpenMP tasks of one directive.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskConstruct {
    pub site: CodeSite,
    pub count: u64,
    /// In their own code, without the tasks that they create or wait for.
    pub work: u64,
    /// The work of the largest.
    pub longest: u64,
    /// In the runtime, to create them.
    pub creation: u64,
}

/// What one region, or the code outside regions, moved. Each pair is for LL and for RAM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryTraffic {
    pub region: Option<u32>,
    pub bytes: [u64; 2],
    pub stalls: [u64; 2],
}

impl Category {
    pub const ALL: [Self; 14] = {
        use Category::*;
        [
            Work, Serial, Imbalance, Locks, Ordering, Barriers, Tasks, Forking, Coherence,
            Bandwidth, PageFaults, Sleeping, NoCore, FewThreads,
        ]
    };

    pub fn name(self) -> &'static str {
        let names = [
            "work",
            "serial code",
            "imbalance",
            "locks",
            "ordering",
            "barriers",
            "tasks",
            "forking",
            "coherence",
            "bandwidth",
            "page faults",
            "sleeping",
            "lack of a core",
            "too few threads",
        ];
        names[self as usize]
    }
}

impl Account {
    pub fn total(&self, category: Category) -> u64 {
        let entries = self.entries.iter().filter(|entry| entry.category == category);
        entries.fold(0, |sum, entry| sum.saturating_add(entry.cycles))
    }

    pub(crate) fn sites_mut(&mut self) -> impl Iterator<Item = &mut CodeSite> {
        let of_entries = self.entries.iter_mut().map(|entry| &mut entry.site);
        of_entries.chain(self.tasks.iter_mut().map(|task| &mut task.site))
    }

    pub(super) fn is_consistent(&self, regions: usize) -> bool {
        let used = self.entries.iter().map(|it| it.region);
        let mut used = used.chain(self.traffic.iter().map(|it| it.region)).flatten();
        used.all(|region| (region as usize) < regions)
    }

    /// The parts that a file without an account tells. It does not say why cores were idle.
    pub(crate) fn estimated(run: &ThreadProfile) -> Self {
        let entry = |category, cycles| AccountEntry { category, cycles, ..Default::default() };
        let at = |category, site: &CodeSite, cycles| AccountEntry {
            site: site.clone(),
            ..entry(category, cycles)
        };
        let at_once = |threads: usize| (threads as u64).min(run.cores.into());
        let mut entries = vec![
            entry(Category::Work, run.work().saturating_sub(run.stalled())),
            entry(Category::Coherence, run.stalled()),
        ];
        let others = u64::from(run.cores.saturating_sub(1));
        let serial = run.serial_sites.iter();
        entries.extend(serial.map(|it| at(Category::Serial, &it.0, it.1.saturating_mul(others))));
        entries.extend(run.regions.iter().zip(0..).map(|(region, index)| AccountEntry {
            region: Some(index),
            ..entry(
                Category::Imbalance,
                region.imbalance.saturating_mul(at_once(region.work.len())),
            )
        }));
        let at_locks = run.locks.iter().fold(0, |sum, lock| lock.waiting.saturating_add(sum));
        entries.push(entry(Category::Locks, at_locks));

        // Outside OpenMP, it is the time for which any created thread worked that shows imbalance.
        let created = run.threads.iter().filter(|it| it.created_at.is_some());
        let team: Vec<_> = created.filter(|thread| !thread.is_in_openmp_team).collect();
        let slowest = team.iter().max_by_key(|thread| thread.work);
        if let Some((site, _)) = slowest.and_then(|thread| thread.busiest.first()) {
            let (time, work) = team.iter().fold((0_u64, at_locks), |sums, thread| {
                (sums.0.saturating_add(thread.lead), sums.1.saturating_add(thread.work))
            });
            let idle = time.saturating_mul(at_once(team.len())).saturating_sub(work);
            entries.push(at(Category::Imbalance, site, idle));
        }
        entries.retain(|entry| entry.cycles > 0);
        let team = team.iter().map(|thread| (thread.number, thread.work)).collect();
        Self { entries, team, is_partial: true, ..Self::default() }
    }
}

impl WaitKind {
    /// Writes the nearest kind that the first release has. The true one goes with the account.
    pub(super) fn as_first_stored<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Ordering => Self::Lock,
            Self::Task => Self::Join,
            other => other,
        }
        .serialize(out)
    }
}
