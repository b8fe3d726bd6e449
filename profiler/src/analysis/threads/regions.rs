//! OpenMP parallel regions: their visits, and how evenly each *phase*, from one barrier to the
//! next, divides its work.

use std::collections::{BTreeMap, VecDeque};

use emul_callgraph::FunctionId;
use emul_emulator::Place;
use emul_profile::measurements::ParallelRegion;

use crate::analysis::sites::Namer;

/// No thread is this many barriers behind another.
const OPEN_PHASES: usize = 8;

pub(super) struct Region {
    body: FunctionId,
    /// The first call that forked it.
    place: Place,
    work: BTreeMap<u32, u64>,
    pub totals: ParallelRegion,
}

/// A thread's part in a visit.
struct Member {
    thread: u32,
    phase: usize,
    /// Its total work when that phase began.
    work_before: u64,
}

struct Visit {
    region: usize,
    master: u32,
    /// What the body is passed.
    data: u64,
    start: u64,
    members: Vec<Member>,
    /// The greatest and the total work in each phase that is not yet closed.
    phases: VecDeque<(u64, u64)>,
    closed_phases: usize,
}

#[derive(Default)]
pub(super) struct Regions {
    pub all: Vec<Region>,
    by_body: BTreeMap<FunctionId, usize>,
    open: Vec<Visit>,
}

impl Regions {
    pub(super) fn fork(
        &mut self,
        body: FunctionId,
        place: Place,
        master: u32,
        data: u64,
        start: u64,
    ) {
        let region = *self.by_body.entry(body).or_insert_with(|| {
            self.all.push(Region {
                body,
                place,
                work: BTreeMap::new(),
                totals: Default::default(),
            });
            self.all.len() - 1
        });
        let (members, phases) = Default::default();
        self.open.push(Visit { region, master, data, start, members, phases, closed_phases: 0 });
    }

    pub(super) fn is_any_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// A thread that has done `work` so far starts on a body. Gives the region.
    pub(super) fn join(
        &mut self,
        body: FunctionId,
        data: u64,
        thread: u32,
        work: u64,
    ) -> Option<usize> {
        let region = *self.by_body.get(&body)?;
        let lacks_it = |visit: &&mut Visit| {
            visit.region == region && visit.members.iter().all(|member| member.thread != thread)
        };
        let visits = self.open.iter_mut().filter(lacks_it);
        let visit = visits.max_by_key(|visit| (visit.master == thread, visit.data == data))?;
        visit.members.push(Member { thread, phase: 0, work_before: work });
        Some(region)
    }

    pub(super) fn pass_barrier(&mut self, thread: u32, work: u64) {
        let found = self.open.iter_mut().rev().find_map(|visit| {
            Some((visit.members.iter().position(|member| member.thread == thread)?, visit))
        });
        if let Some((member, visit)) = found {
            let region = &mut self.all[visit.region];
            visit.end_phase(member, work, region);
            visit.close_phases(OPEN_PHASES, region);
        }
    }

    /// The latest fork of `master` has returned. `work_of` gives a thread's total work. Gives the
    /// team.
    pub(super) fn finish(
        &mut self,
        master: u32,
        end: u64,
        work_of: impl Fn(u32) -> u64,
    ) -> Option<Vec<u32>> {
        let mut visit = self.open.remove(self.open.iter().rposition(|it| it.master == master)?);
        let region = &mut self.all[visit.region];
        for member in 0..visit.members.len() {
            visit.end_phase(member, work_of(visit.members[member].thread), region);
        }
        visit.close_phases(0, region);
        region.totals.visits += 1;
        region.totals.elapsed += end.saturating_sub(visit.start);
        Some(visit.members.iter().map(|member| member.thread).collect())
    }

    pub(super) fn open_masters(&self) -> Vec<u32> {
        self.open.iter().rev().map(|visit| visit.master).collect()
    }

    /// In the order of `all`.
    pub(super) fn describe(&self, namer: &mut Namer) -> Vec<ParallelRegion> {
        namer.prepare(self.all.iter().map(|region| region.place));
        let describe = |region: &Region| {
            let site = namer.region(region.place, region.body);
            let work = region.work.iter().map(|(&thread, &work)| (thread, work)).collect();
            ParallelRegion { site, work, ..region.totals.clone() }
        };
        self.all.iter().map(describe).collect()
    }
}

impl Visit {
    fn end_phase(&mut self, member: usize, work: u64, region: &mut Region) {
        let member = &mut self.members[member];
        let done = work.saturating_sub(std::mem::replace(&mut member.work_before, work));
        *region.work.entry(member.thread).or_default() += done;
        let index = member.phase.saturating_sub(self.closed_phases);
        member.phase += 1;
        self.phases.resize(self.phases.len().max(index + 1), (0, 0));
        let (greatest, total) = self.phases[index];
        self.phases[index] = (greatest.max(done), total + done);
    }

    fn close_phases(&mut self, kept: usize, region: &mut Region) {
        for (greatest, total) in self.phases.drain(..self.phases.len().saturating_sub(kept)) {
            region.totals.imbalance += greatest.saturating_sub(total / self.members.len() as u64);
            self.closed_phases += 1;
        }
    }
}
