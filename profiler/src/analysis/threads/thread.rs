//! What one thread is doing, as far as its hooked calls tell.

use emul_callgraph::FunctionId;
use emul_emulator::Place;
use emul_profile::measurements::Category;
use rustc_hash::FxHashMap;

use super::books::{Heading, Key};
use super::locks::Held;
use super::phases::{Stint, Tally};
use super::regions::VisitId;
use super::sweep::Stance;

/// An open call of an OpenMP runtime, or of a body that it has called back.
#[derive(Clone, Copy)]
pub(super) enum Call {
    Fork,
    Body {
        start: u64,
    },
    /// With its place, in the master.
    Barrier(Option<Place>),
    Gather,
    /// With the index of the construct.
    Spawn(Option<usize>),
    TaskWait,
    Task {
        construct: usize,
        work: u64,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Membership {
    pub id: VisitId,
    pub is_master: bool,
    pub has_left_body: bool,
    /// `u64::MAX` until the master has closed the visit. A worker may be reported later.
    pub end: u64,
}

/// What a phase needs to know, since the last barrier.
#[derive(Clone, Copy, Default)]
pub(super) struct Recent {
    pub has_tasks: bool,
    work: u64,
    work_before_single: Option<u64>,
    longest: Option<(u64, Place)>,
}

/// Time in the thread's next span that is not work, and the place of the latest of it.
#[derive(Clone, Copy, Default)]
pub(super) struct Stall {
    pub cycles: u64,
    pub place: Option<Place>,
}

#[derive(Default)]
pub(super) struct Stalls {
    pub page_faults: Stall,
    pub bandwidth: Stall,
    pub coherence: Stall,
}

#[derive(Default)]
pub(super) struct Thread {
    /// `None` until its first span.
    pub start: Option<u64>,
    /// All its time until then is accounted for.
    pub clock: u64,
    /// The same on the cores' clock, which goes on while no `--region` is open.
    pub cores_clock: u64,
    /// All the time in which it did not wait, and the part of that spent on contended lines.
    pub work: u64,
    pub stalled: u64,
    pub lead: u64,
    pub is_alive: bool,
    pub created_at: Option<Place>,
    /// When its creator began on the threads that it was created with.
    pub batch_start: u64,
    pub last_place: Option<Place>,
    /// Where it was last stopped at work, if it has not waited or met a hook since.
    pub last_sample: Option<Place>,
    /// The end and address of its last wait.
    pub last_wait: Option<(u64, u64)>,
    pub samples: FxHashMap<Place, u64>,
    pub held: Held,
    /// The lock of the hooked call that it is in, and how many such calls are open.
    pub lock_call: (u64, u32),
    pub calls: Vec<(FunctionId, Call)>,
    /// The innermost last.
    pub teams: Vec<Membership>,
    /// An OpenMP runtime has created it.
    pub is_pooled: bool,
    pub is_in_team: bool,
    pub last_construct: Option<usize>,
    pub stalls: Stalls,
    /// Of the time for which it was in a team, or other threads were alive.
    pub tally: Tally,
    pub recent: Recent,
    /// What the sweep was last told, and for which time.
    pub state: Option<(Stance, Key)>,
    pub changed_at: u64,
}

impl Thread {
    pub(super) fn team(&self) -> Option<Membership> {
        self.teams.last().copied().filter(|team| self.clock < team.end)
    }

    pub(super) fn call(&self) -> Option<Call> {
        self.calls.last().map(|call| call.1)
    }

    /// What its time is for, while it is running.
    pub(super) fn heading(&self) -> Heading {
        Heading::Of(match (self.call(), self.team()) {
            (Some(Call::Body { .. } | Call::Task { .. }), _) => Category::Work,
            (Some(Call::Spawn(_) | Call::TaskWait), _) => Category::Tasks,
            (Some(Call::Fork), Some(team)) if !team.has_left_body => Category::Forking,
            (_, Some(_)) => return Heading::Meeting,
            (_, None) if self.is_pooled => Category::Forking,
            (_, None) => Category::Work,
        })
    }

    /// Its time so far, for the end of a phase.
    pub(super) fn take_stint(&mut self) -> Stint {
        let Recent { has_tasks, work, work_before_single, longest } =
            std::mem::take(&mut self.recent);
        Stint {
            length: self.clock,
            tally: self.tally,
            is_master: false,
            is_in_single: work_before_single.is_some_and(|before| before < work / 2),
            has_tasks,
            busiest: longest.map(|it| it.1),
        }
    }
}

impl Stall {
    pub(super) fn add(&mut self, cycles: u64, place: Place) {
        *self = Self { cycles: self.cycles + cycles, place: Some(place) };
    }
}

impl Recent {
    pub(super) fn add_work(&mut self, cycles: u64, place: Place) {
        self.work += cycles;
        self.longest = self.longest.max(Some((cycles, place)));
    }

    pub(super) fn begin_single(&mut self) {
        self.work_before_single = Some(self.work);
    }
}
