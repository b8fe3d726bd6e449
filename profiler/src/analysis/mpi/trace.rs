//! A rank's trace while it grows. The steps go to a nameless file, so memory stays bounded.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use emul_callgraph::FunctionId;
use emul_emulator::{Guest, GuestAddr, HiddenFile, Place};
use emul_profile::Rank;
use emul_profile::measurements::mpi::{
    MpiSite, MpiTrace, Network, Step, StepEvent, Steps, TraceEnding,
};
use rustc_hash::FxHashMap;

use crate::analysis::calls::{NO_CALLER, caller};
use crate::analysis::sites::Namer;
use crate::code::Code;

const BUFFER: usize = 1 << 18;
/// Half of what a reader takes.
const MOST_BYTES: u64 = 2 << 30;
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
    buffer: Vec<u8>,
    /// With the length of what it holds.
    file: Option<(HiddenFile, u64)>,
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
            buffer: Vec::new(),
            file: None,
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
            Step { work: clock.saturating_sub(self.clock), event }.encode(&mut self.buffer);
            self.clock = self.clock.max(clock);
            if self.buffer.len() >= BUFFER && self.spill().is_none() {
                self.ending = TraceEnding::CutOff;
            }
        }
    }

    pub(super) fn end(&mut self, ending: TraceEnding) {
        self.ending = self.ending.max(ending);
    }

    fn spill(&mut self) -> Option<()> {
        if self.file.is_none() {
            self.file = Some((tempfile::tempfile().and_then(HiddenFile::duplicate).ok()?, 0));
        }
        let (file, length) = self.file.as_mut().filter(|(_, length)| *length < MOST_BYTES)?;
        file.with_file(|file| file.write_all_at(&self.buffer, *length)).ok()?;
        *length += self.buffer.len() as u64;
        self.buffer.clear();
        Some(())
    }

    /// Its work has gone on until `clock`. `None` if its file cannot be opened again.
    pub(super) fn named(&self, rank: Rank, clock: u64, namer: &mut Namer) -> Option<MpiTrace> {
        let mut latest = self.buffer.clone();
        if self.ending != TraceEnding::CutOff {
            Step { work: clock.saturating_sub(self.clock), event: StepEvent::End }
                .encode(&mut latest);
        }
        let earlier = self.file.as_ref();
        let earlier =
            earlier.map(|(file, length)| file.with_file(File::try_clone).map(|it| (it, *length)));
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
            steps: Steps::new(earlier.transpose().ok()?, latest),
        })
    }
}
