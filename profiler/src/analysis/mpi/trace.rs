//! A rank's trace while it grows.

use std::collections::BTreeMap;

use emul_callgraph::FunctionId;
use emul_emulator::{Guest, GuestAddr, Place};
use emul_profile::Rank;
use emul_profile::measurements::mpi::{
    MpiSite, MpiTrace, Network, Polls, Step, StepEvent, TraceEnding,
};
use rustc_hash::FxHashMap;

use super::spool::Spool;
use crate::analysis::calls::{NO_CALLER, caller};
use crate::analysis::sites::Namer;
use crate::code::Code;

/// Past this, a sample is put down to the first place that its context had.
const MOST_PLACES: usize = 1 << 13;

pub(super) struct Site {
    pub stored: MpiSite,
    caller: Option<FunctionId>,
    /// The program has been seen to stop polling here without success.
    pub gives_up: bool,
}

pub(super) struct Trace {
    pub network: Network,
    pub ending: TraceEnding,
    pub sites: Vec<Site>,
    is_in_cycles: bool,
    start: u64,
    /// The work clock at the last step.
    clock: u64,
    site_ids: FxHashMap<(Place, bool), u32>,
    places: Vec<Place>,
    place_ids: FxHashMap<Place, u32>,
    omissions: BTreeMap<String, u64>,
    steps: Spool,
    polls: Spool,
    /// Those since the last step.
    latest_polls: Vec<Polls>,
    steps_since_polls: u64,
}

impl Trace {
    pub(super) fn new(network: Network, is_in_cycles: bool) -> Self {
        Self {
            network,
            ending: TraceEnding::Unfinished,
            sites: Vec::new(),
            is_in_cycles,
            start: 0,
            clock: 0,
            site_ids: FxHashMap::default(),
            places: Vec::new(),
            place_ids: FxHashMap::default(),
            omissions: BTreeMap::new(),
            steps: Spool::default(),
            polls: Spool::default(),
            latest_polls: Vec::new(),
            steps_since_polls: 0,
        }
    }

    /// Forgets what came before, which was the loading of MPI's libraries.
    pub(super) fn start_at(&mut self, clock: u64) {
        if self.sites.is_empty() {
            *self = Self { start: clock, clock, ..Self::new(self.network, self.is_in_cycles) };
        }
    }

    /// That of the call which has just been entered.
    pub(super) fn site(&mut self, function: &str, code: &mut Code, guest: &mut dyn Guest) -> u32 {
        let key @ (place, is_collected) = (guest.place(), guest.is_collecting(guest.thread()));
        self.site_ids.get(&key).copied().unwrap_or_else(|| {
            let (function, place) = (function.to_owned(), self.place(place));
            let stored = MpiSite { function, place, is_collected, ..MpiSite::default() };
            self.sites.push(Site { stored, caller: caller(false, code, guest), gives_up: false });
            *self.site_ids.entry(key).or_insert(self.sites.len() as u32 - 1)
        })
    }

    fn place(&mut self, place: Place) -> u32 {
        *self.place_ids.entry(place).or_insert_with(|| {
            self.places.push(place);
            self.places.len() as u32 - 1
        })
    }

    pub(super) fn sample(&mut self, clock: u64, place: Place) {
        let anywhere = Place { address: GuestAddr(0), ..place };
        let is_full = self.places.len() >= MOST_PLACES;
        let known =
            self.place_ids.get(&place).or(self.place_ids.get(&anywhere).filter(|_| is_full));
        let place = known.copied().unwrap_or_else(|| self.place(place));
        self.place_ids.entry(anywhere).or_insert(place);
        self.add(clock, StepEvent::Sample { place });
    }

    pub(super) fn omit(&mut self, what: &str) {
        match self.omissions.get_mut(what) {
            Some(count) => *count += 1,
            None => _ = self.omissions.insert(what.to_owned(), 1),
        }
    }

    pub(super) fn add(&mut self, clock: u64, event: StepEvent) {
        if self.ending != TraceEnding::CutOff {
            let step = Step { work: clock.saturating_sub(self.clock), event };
            self.clock = self.clock.max(clock);
            let polls = self.latest_polls.drain(..).try_for_each(|it| self.polls.add(&it));
            self.steps_since_polls += 1;
            if polls.and(self.steps.add(&step)).is_none() {
                self.ending = TraceEnding::CutOff;
            }
        }
    }

    /// Polls have failed, and work has followed each.
    pub(super) fn add_polls(&mut self, site: u32, count: u64) {
        match self.latest_polls.iter_mut().find(|polls| polls.site == site) {
            Some(polls) => polls.count += count,
            None => {
                let steps = std::mem::take(&mut self.steps_since_polls);
                self.latest_polls.push(Polls { steps, site, count });
            }
        }
    }

    pub(super) fn end(&mut self, ending: TraceEnding) {
        self.ending = self.ending.max(ending);
    }

    /// Its work has gone on until `clock`. `None` if its file cannot be opened again.
    pub(super) fn named(&self, rank: Rank, clock: u64, namer: &mut Namer) -> Option<MpiTrace> {
        let end = Step { work: clock.saturating_sub(self.clock), event: StepEvent::End };
        let sites = self.sites.iter().map(|site| MpiSite {
            caller: site.caller.map_or(NO_CALLER, |caller| namer.code.name(caller)).to_owned(),
            ..site.stored.clone()
        });
        let sites = sites.collect();
        namer.prepare(self.places.iter().copied());
        Some(MpiTrace {
            rank,
            network: self.network,
            is_in_cycles: self.is_in_cycles,
            start: self.start,
            ending: self.ending,
            sites,
            omissions: self.omissions.clone().into_iter().collect(),
            threads: None,
            work_beside: 0,
            places: self.places.iter().map(|&place| namer.site(place).stack).collect(),
            steps: self.steps.stream(Some(end).filter(|_| self.ending != TraceEnding::CutOff))?,
            polls: self.polls.stream(self.latest_polls.iter().copied())?,
        })
    }
}
