//! OpenMP parallel regions: their visits, their teams, and what their phases lose.

use std::collections::{BTreeMap, VecDeque};

use emul_callgraph::FunctionId;
use emul_emulator::Place;
use emul_profile::measurements::{Category, MemoryTraffic, ParallelRegion};
use rustc_hash::FxHashMap;

use super::phases::{self, Stint, Tally};
use crate::analysis::sites::Namer;

/// Only a cancelled region leaves a thread this many barriers behind another.
const OPEN_PHASES: usize = 8;

/// A cause of waiting at a region's barriers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Loss {
    pub category: Category,
    /// `None` for the end of the region.
    pub barrier: Option<Place>,
    /// Where one thread worked alone, and whether that was in a `single`.
    pub alone: Option<(Place, bool)>,
    pub is_start_up: bool,
}

pub(super) struct Region {
    body: FunctionId,
    /// The first call that forked it.
    place: Place,
    work: BTreeMap<u32, u64>,
    open_visits: u32,
    /// The time before this is in `totals.elapsed`, or no visit was open.
    counted: u64,
    latest_end: u64,
    pub totals: ParallelRegion,
    pub traffic: MemoryTraffic,
    /// Each with its cycles and the number of phases.
    pub losses: FxHashMap<Loss, (u64, u64)>,
    /// Outside a `single`, the imbalance of the phases in which one thread worked alone: another
    /// than the master, and the master.
    pub alone: [u64; 2],
    /// The cycles of the cores that had no thread: beside a team of one, and beside a larger one.
    pub unmanned: [u64; 2],
}

/// A thread's part in a visit.
struct Member {
    thread: u32,
    phase: usize,
    /// The time and its tally when that phase began.
    began: (u64, Tally),
}

#[derive(Default)]
struct Phase {
    stints: Vec<Stint>,
    barrier: Option<Place>,
}

struct Visit {
    id: u64,
    region: usize,
    master: u32,
    /// What the body is passed.
    data: u64,
    start: u64,
    members: Vec<Member>,
    phases: VecDeque<Phase>,
    closed_phases: usize,
    /// The most threads that were in any team at once, while it was open.
    most_threads: u32,
}

/// A visit, and its region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct VisitId {
    pub visit: u64,
    pub region: usize,
}

impl VisitId {
    /// The runtime sets itself up during the first.
    pub(super) fn is_start_up(self) -> bool {
        self.visit == 0
    }
}

#[derive(Default)]
pub(super) struct Regions {
    pub all: Vec<Region>,
    /// The one that was forked last.
    pub latest: Option<VisitId>,
    by_body: FxHashMap<FunctionId, usize>,
    open: Vec<Visit>,
    threads_in_teams: u32,
}

impl Regions {
    pub(super) fn fork(
        &mut self,
        (body, data): (FunctionId, u64),
        place: impl FnOnce() -> Place,
        master: u32,
        start: u64,
    ) -> VisitId {
        let index = *self.by_body.entry(body).or_insert_with(|| {
            self.all.push(Region::new(body, place()));
            self.all.len() - 1
        });
        let region = &mut self.all[index];
        if region.open_visits == 0 {
            region.counted = region.counted.max(start);
        }
        region.open_visits += 1;
        let id = self.latest.map_or(0, |latest| latest.visit + 1);
        self.open.push(Visit {
            id,
            region: index,
            master,
            data,
            start,
            members: Vec::new(),
            phases: VecDeque::new(),
            closed_phases: 0,
            most_threads: self.threads_in_teams,
        });
        *self.latest.insert(VisitId { visit: id, region: index })
    }

    /// The visit that a worker is for, when it starts on a body.
    pub(super) fn find(&self, body: FunctionId, data: u64, thread: u32) -> Option<VisitId> {
        let region = *self.by_body.get(&body)?;
        let lacks_it = |visit: &&Visit| {
            visit.region == region && visit.members.iter().all(|member| member.thread != thread)
        };
        // Where nothing tells visits apart, the oldest has waited longest for its workers.
        let visits = self.open.iter().rev().filter(lacks_it);
        let visit = visits.max_by_key(|visit| visit.data == data)?;
        Some(VisitId { visit: visit.id, region })
    }

    /// A thread starts on a body. `is_nested` says that it is in another team already.
    pub(super) fn join(&mut self, id: VisitId, thread: u32, at: (u64, Tally), is_nested: bool) {
        let Some(visit) = self.open.iter_mut().rfind(|visit| visit.id == id.visit) else { return };
        // libgomp has one thread run the body of `teams` for each team in turn.
        if visit.members.iter().any(|member| member.thread == thread) {
            return;
        }
        // Its first phase begins with the fork, so a late start is part of its tally.
        let (now, mut tally) = at;
        let forking = &mut tally[Category::Forking as usize];
        *forking = forking.wrapping_sub(now.saturating_sub(visit.start));
        visit.members.push(Member { thread, phase: 0, began: (visit.start, tally) });
        self.threads_in_teams += u32::from(!is_nested);
        for visit in &mut self.open {
            visit.most_threads = visit.most_threads.max(self.threads_in_teams);
        }
    }

    /// `so_far` has the thread's time as its length, and its whole tally.
    pub(super) fn pass_barrier(
        &mut self,
        id: VisitId,
        thread: u32,
        so_far: Stint,
        barrier: Option<Place>,
    ) {
        let Some(visit) = self.open.iter_mut().rfind(|visit| visit.id == id.visit) else { return };
        let Some(member) = visit.members.iter().position(|it| it.thread == thread) else { return };
        let region = &mut self.all[visit.region];
        let phase = visit.end_stint(member, so_far, region);
        phase.barrier = phase.barrier.or(barrier);
        let is_whole = visit.phases[0].stints.len() == visit.members.len();
        if is_whole || visit.phases.len() > OPEN_PHASES {
            visit.close_phase(Category::Barriers, region);
        }
    }

    /// The fork has returned. `leave` takes a thread out of the team. It gives what
    /// [`Self::pass_barrier`] takes, and whether the thread is in another team too.
    pub(super) fn finish(
        &mut self,
        id: VisitId,
        (end, cores): (u64, u32),
        mut leave: impl FnMut(u32) -> (Stint, bool),
    ) {
        let Some(index) = self.open.iter().rposition(|visit| visit.id == id.visit) else { return };
        let mut visit = self.open.remove(index);
        let region = &mut self.all[visit.region];
        for member in 0..visit.members.len() {
            let (so_far, is_nested) = leave(visit.members[member].thread);
            visit.end_stint(member, Stint { length: end, ..so_far }, region);
            self.threads_in_teams = self.threads_in_teams.saturating_sub((!is_nested).into());
        }
        while !visit.phases.is_empty() {
            visit.close_phase(Category::Forking, region);
        }
        let length = end.saturating_sub(visit.start);
        region.totals.visits += u64::from(length > 0);
        region.unmanned[usize::from(visit.most_threads > 1)] +=
            length * u64::from(cores.saturating_sub(visit.most_threads.max(1)));
        region.latest_end = region.latest_end.max(end);
        region.open_visits -= 1;
        if region.open_visits == 0 {
            region.totals.elapsed += region.latest_end.saturating_sub(region.counted);
            region.counted = region.counted.max(region.latest_end);
        }
    }

    /// Each with its master, the latest first.
    pub(super) fn open_visits(&self) -> Vec<(VisitId, u32)> {
        let id = |visit: &Visit| VisitId { visit: visit.id, region: visit.region };
        self.open.iter().rev().map(|visit| (id(visit), visit.master)).collect()
    }

    /// In the order of `all`.
    pub(super) fn describe(&self, namer: &mut Namer) -> Vec<ParallelRegion> {
        namer.prepare(self.all.iter().map(|region| region.place));
        let describe = |region: &Region| ParallelRegion {
            site: namer.region(region.place, region.body),
            work: region.work.iter().map(|(&thread, &work)| (thread, work)).collect(),
            imbalance: region.totals.imbalance.min(region.totals.elapsed),
            ..region.totals.clone()
        };
        self.all.iter().map(describe).collect()
    }
}

impl Region {
    fn new(body: FunctionId, place: Place) -> Self {
        let (work, totals, traffic, losses, alone, unmanned) = Default::default();
        let (open_visits, counted, latest_end) = (0, 0, 0);
        Self {
            body,
            place,
            work,
            open_visits,
            counted,
            latest_end,
            totals,
            traffic,
            losses,
            alone,
            unmanned,
        }
    }
}

impl Visit {
    fn end_stint(&mut self, member: usize, so_far: Stint, region: &mut Region) -> &mut Phase {
        let member = &mut self.members[member];
        let (start, before) = std::mem::replace(&mut member.began, (so_far.length, so_far.tally));
        let stint = Stint {
            length: so_far.length.saturating_sub(start),
            tally: std::array::from_fn(|it| so_far.tally[it].wrapping_sub(before[it])),
            is_master: member.thread == self.master,
            ..so_far
        };
        *region.work.entry(member.thread).or_default() += stint.tally[Category::Work as usize];
        let index = member.phase.saturating_sub(self.closed_phases);
        member.phase += 1;
        self.phases.resize_with(self.phases.len().max(index + 1), Phase::default);
        self.phases[index].stints.push(stint);
        &mut self.phases[index]
    }

    fn close_phase(&mut self, meeting: Category, region: &mut Region) {
        let Some(Phase { stints, barrier }) = self.phases.pop_front() else { return };
        self.closed_phases += 1;
        let Some(verdict) = phases::judge(&stints, meeting) else { return };
        region.totals.imbalance += verdict.imbalance;
        let serial = verdict.alone.filter(|stint| stint.is_master || stint.is_in_single);
        if let Some(stint) = verdict.alone.filter(|stint| !stint.is_in_single) {
            region.alone[usize::from(stint.is_master)] += verdict.imbalance;
        }
        let alone = serial.and_then(|stint| Some((stint.busiest?, stint.is_in_single)));
        for (category, cycles) in Category::ALL.into_iter().zip(verdict.losses) {
            if cycles > 0 {
                let alone = alone.filter(|_| category == Category::Imbalance);
                let is_start_up = category == Category::Forking && self.id == 0;
                let loss = Loss { category, barrier, alone, is_start_up };
                let sums = region.losses.entry(loss).or_default();
                *sums = (sums.0 + cycles, sums.1 + 1);
            }
        }
    }
}
