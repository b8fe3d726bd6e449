//! Follows each thread's time on simulated cores, and enters it in the books and tables.
//!
//! One thread's hooks and observations come in order of time, but different threads' come up to a
//! turn apart. Times here are those of the [`Window`], unless they are said to be the cores'.

mod hooks;
mod naming;
mod waiting;

use std::ops::RangeInclusive;

use emul_cachesim::ThreadCosts;
use emul_callgraph::ContextId;
use emul_emulator::{Activity, Observation, Place, ThreadId};
use emul_profile::measurements::{Category, MemoryTraffic, WaitKind};
use rustc_hash::FxHashMap;

use super::books::{Books, Heading, Key};
use super::lines::{Lines, Touch};
use super::locks::Locks;
use super::regions::Regions;
use super::sweep::Stance;
use super::tasks::Tasks;
use super::thread::{Call, Thread};
use super::timeline::{Recording, Subject};
use super::waits::WaitTable;
use super::window::Window;
pub(crate) use naming::Prediction;
pub(super) use waiting::Surroundings;

/// Past this, a new thread continues the record of the last one that had its id.
const MOST_THREADS: usize = 4096;
/// Waits with less work than this between them are one.
const BETWEEN_WAITS: u64 = 1000;
/// Threads that are created this soon after each other are one batch.
const BETWEEN_CREATIONS: u64 = 200_000;

#[derive(Clone, Copy)]
pub(super) struct Setup {
    pub cores: u32,
    pub line_length: u32,
    pub costs: ThreadCosts,
    pub has_timeline: bool,
    pub has_region: bool,
}

pub(super) struct Tracker {
    setup: Setup,
    window: Window,
    /// By number, less 1.
    all: Vec<Thread>,
    /// Numbers by id.
    numbers: Vec<u32>,
    created: u64,
    alive: u64,
    /// When the latest batch of threads began, and when its latest was created.
    batch: Option<(u64, u64)>,
    /// From the end of start-up until the call of `exit`. A time yet to come is `u64::MAX`.
    main: RangeInclusive<u64>,
    work: u64,
    /// The latest time that a thread other than the first has worked until.
    others_worked: u64,
    /// The account's, once it has been drawn up.
    useful_work: Option<u64>,
    books: Books,
    /// What the names of the open functions say about a wait.
    wait_kinds: FxHashMap<ContextId, Option<WaitKind>>,
    waits: WaitTable,
    locks: Locks,
    lines: Lines,
    regions: Regions,
    tasks: Tasks,
    /// Outside regions.
    traffic: MemoryTraffic,
    timeline: Option<Recording>,
}

impl Tracker {
    pub(super) fn new(setup: Setup) -> Self {
        Self {
            setup,
            window: Window::new(!setup.has_region),
            all: Vec::new(),
            numbers: Vec::new(),
            created: 0,
            alive: 0,
            batch: None,
            main: u64::MAX..=u64::MAX,
            work: 0,
            others_worked: 0,
            useful_work: None,
            books: Books::new(setup.cores),
            wait_kinds: FxHashMap::default(),
            waits: WaitTable::default(),
            locks: Locks::default(),
            lines: Lines::new(setup.line_length),
            regions: Regions::default(),
            tasks: Tasks::default(),
            traffic: MemoryTraffic::default(),
            timeline: setup.has_timeline.then(Recording::default),
        }
    }

    /// In a fork's child.
    pub(super) fn restart(&mut self, survivor: ThreadId) {
        let window = Window::new(self.window.is_open());
        *self = Self { main: 0..=u64::MAX, window, ..Self::new(self.setup) };
        self.started(survivor, None);
    }

    /// Opens or closes the window, at the thread's time.
    pub(super) fn follow_region(&mut self, id: ThreadId, is_open: bool) {
        if is_open != self.window.is_open()
            && let Some(&number @ 1..) = self.numbers.get(id.0 as usize)
        {
            self.window.toggle(self.all[number as usize - 1].cores_clock);
        }
    }

    /// Gives the thread's number.
    pub(super) fn started(&mut self, id: ThreadId, parent: Option<ThreadId>) -> u32 {
        let parent = parent.map(|parent| &self.all[self.number(parent) as usize - 1]);
        let (now, cores_clock) = parent.map_or((0, 0), |it| (it.clock, it.cores_clock));
        let created_at = parent.and_then(|parent| parent.last_place);
        let is_pooled = parent.is_some_and(|parent| matches!(parent.call(), Some(Call::Fork)));
        let has_parent = parent.is_some();
        let batch = self.batch.filter(|batch| now < batch.1 + BETWEEN_CREATIONS);
        let batch_start = batch.map_or(now, |batch| batch.0);

        let index = id.0 as usize;
        self.numbers.resize(self.numbers.len().max(index + 1), 0);
        if self.all.len() < MOST_THREADS || self.numbers[index] == 0 {
            self.all.push(Thread { created_at, batch_start, ..Thread::default() });
            self.numbers[index] = self.all.len() as u32;
        }
        let number = self.numbers[index];
        (self.created, self.alive) = (self.created + 1, self.alive + 1);
        if has_parent {
            // A program without a C library has no `main` that we know of.
            self.main = now.min(*self.main.start())..=*self.main.end();
            self.batch = Some((batch_start, now));
            let thread = self.thread(number);
            (thread.is_pooled, thread.cores_clock) = (is_pooled, cores_clock);
            thread.tally[Category::Forking as usize] += now.saturating_sub(batch_start);
            self.change(number, now, Stance::Held, self.creation_key(is_pooled, created_at));
        }
        number
    }

    /// The threads that it takes to fill the cores are part of start-up.
    fn creation_key(&self, is_pooled: bool, place: Option<Place>) -> Key {
        Key {
            region: self.regions.latest.filter(|_| is_pooled).map(|it| it.region as u32),
            place: place.filter(|_| !is_pooled),
            is_start_up: self.created <= u64::from(self.setup.cores) + 1,
            ..Key::of(Category::Forking)
        }
    }

    pub(super) fn ended(&mut self, id: ThreadId) {
        let number = self.number(id);
        let thread = self.thread(number);
        (thread.is_alive, thread.lock_call) = (false, (0, 0));
        thread.teams.clear();
        let now = thread.clock;
        self.alive = self.alive.saturating_sub(1);
        self.change(number, now, Stance::Passive, Key::of(Category::Forking));
    }

    fn number(&self, id: ThreadId) -> u32 {
        self.numbers[id.0 as usize]
    }

    fn thread(&mut self, number: u32) -> &mut Thread {
        &mut self.all[number as usize - 1]
    }

    pub(super) fn observe(&mut self, observations: &[Observation], around: &mut Surroundings<'_>) {
        let number = self.number(around.guest.thread());
        for &observation in observations {
            match observation {
                Observation::Span { from, to, activity, place } => {
                    self.span(number, [from, to], (activity, place), around)
                }
                other if self.window.is_open() => self.count(number, other, around),
                _ => {}
            }
        }
        if self.books.sweep.is_full() {
            let horizon = self.books.sweep.horizon();
            self.release_workers(horizon);
            self.books.sweep.catch_up();
        }
    }

    /// The times are the cores'.
    fn span(
        &mut self,
        number: u32,
        [from, to]: [u64; 2],
        (activity, place): (Activity, Place),
        around: &mut Surroundings<'_>,
    ) {
        let thread = &mut self.all[number as usize - 1];
        if !std::mem::replace(&mut thread.is_alive, true) {
            thread.clock = thread.clock.max(self.window.read(from));
            thread.start.get_or_insert(thread.clock);
        }
        thread.last_place = Some(place);
        match activity {
            Activity::Working => {
                thread.last_sample = Some(place);
                self.work_until(number, to, place);
            }
            Activity::Creating => {
                self.work_until(number, from, place);
                let is_pooled = matches!(self.thread(number).call(), Some(Call::Fork));
                let key = self.creation_key(is_pooled, Some(place));
                if let Some((start, cycles)) = self.advance(number, to, place) {
                    self.change(number, start, Stance::Busy, key);
                    self.enter(number, key, cycles);
                }
            }
            _ => {
                self.work_until(number, from, place);
                self.wait_until(number, to, (activity, place), around);
            }
        }
    }

    fn count(&mut self, number: u32, observation: Observation, around: &Surroundings<'_>) {
        let thread = &mut self.all[number as usize - 1];
        let region = thread.team().map(|team| &mut self.regions.all[team.id.region]);
        match observation {
            Observation::Lock { address, change, time, .. } if thread.lock_call.1 == 0 => {
                let time = self.window.read(time);
                let after_waiting = (thread.last_wait)
                    .is_some_and(|(end, at)| at == address.0 && time < end + BETWEEN_WAITS);
                self.locks.change(address.0, change, time, &mut thread.held, after_waiting);
            }
            Observation::Shared { address, size, writes, misses, cycles, place } => {
                if let Some(region) = region.filter(|_| thread.heading() != Heading::Meeting) {
                    region.totals.sharing += cycles;
                }
                thread.stalled += cycles;
                if cycles > 0 {
                    thread.stalls.coherence.add(cycles, place);
                }
                let touch = Touch { address: address.0, size, writes, thread: number, place };
                self.lines
                    .add(touch, [misses, cycles], || around.objects.find(address, around.code));
            }
            Observation::Migrated { cycles, place } => thread.stalls.coherence.add(cycles, place),
            Observation::PageFault { cycles, place } => {
                thread.stalls.page_faults.add(cycles.into(), place)
            }
            Observation::Traffic(traffic) => {
                let sums = region.map_or(&mut self.traffic, |region| &mut region.traffic);
                for level in 0..2 {
                    sums.bytes[level] += u64::from(traffic.bytes[level]);
                    sums.stalls[level] += u64::from(traffic.stalls[level]);
                    thread.stalls.bandwidth.cycles += u64::from(traffic.stalls[level]);
                }
            }
            _ => {}
        }
    }

    /// The thread has run until this time on the cores' clock. Gives the start and the length.
    fn advance(&mut self, number: u32, until: u64, place: Place) -> Option<(u64, u64)> {
        let thread = &mut self.all[number as usize - 1];
        thread.cores_clock = thread.cores_clock.max(until);
        let (start, end) = (thread.clock, self.window.read(until));
        if end <= start || !thread.is_alive {
            return None;
        }
        (thread.clock, thread.work) = (end, thread.work + end - start);
        self.work += end - start;
        *thread.samples.entry(place).or_default() += end - start;
        if number != 1 {
            thread.lead += end.saturating_sub(start.max(self.others_worked));
            self.others_worked = self.others_worked.max(end);
        }
        if let Some(timeline) = &mut self.timeline {
            timeline.add(number, Subject::Work(place.context), start, end);
        }
        Some((start, end - start))
    }

    /// The row for what a thread is doing now, without a place.
    fn key(&self, number: u32, heading: Heading) -> Key {
        let thread = &self.all[number as usize - 1];
        // Between regions, a pool is getting ready for the next or recovering from the last.
        let visit = thread.team().map(|team| team.id);
        let visit = visit.or(self.regions.latest.filter(|_| thread.is_pooled));
        let is_forking = heading == Heading::Of(Category::Forking);
        Key {
            heading,
            region: visit.map(|visit| visit.region as u32),
            thread: 0,
            place: None,
            is_start_up: !self.main.contains(&thread.clock)
                || is_forking && visit.is_some_and(|it| it.is_start_up()),
        }
    }

    /// The row for the cores that a running thread leaves spare.
    fn busy_key(&self, number: u32, key: Key, place: Place) -> Key {
        let thread = &self.all[number as usize - 1];
        match key.region {
            Some(_) => self.key(number, Heading::Of(Category::Forking)),
            None if thread.is_pooled => key,
            None => {
                let heading = Heading::Of(Category::Work);
                Key { heading, thread: number, place: Some(place), ..key }
            }
        }
    }

    /// The time is the cores'.
    fn work_until(&mut self, number: u32, until: u64, place: Place) {
        if until <= self.thread(number).cores_clock {
            return;
        }
        let heading = self.thread(number).heading();
        let key = self.key(number, heading);
        let busy = self.busy_key(number, key, place);
        let Some((start, mut cycles)) = self.advance(number, until, place) else { return };
        self.change(number, start, Stance::Busy, busy);

        let stalls = &mut self.thread(number).stalls;
        let stalls = [
            (Category::PageFaults, &mut stalls.page_faults),
            (Category::Bandwidth, &mut stalls.bandwidth),
            (Category::Coherence, &mut stalls.coherence),
        ];
        let mut left = cycles;
        let stalls = stalls.map(|(category, stall)| {
            let taken = left.min(stall.cycles);
            (left, stall.cycles) = (left - taken, stall.cycles - taken);
            (Heading::Of(category), stall.place, taken)
        });
        // What a runtime's own data costs is part of the service that it is for.
        if heading == Heading::Of(Category::Work) {
            for (heading, place, taken) in stalls.into_iter().filter(|stall| stall.2 > 0) {
                self.enter(number, Key { heading, place, ..key }, taken);
            }
            cycles = left;
        }
        self.enter(number, key, cycles);

        let thread = &mut self.all[number as usize - 1];
        match thread.calls.last_mut() {
            Some((_, Call::Task { work, .. })) => *work += cycles,
            Some((_, Call::Spawn(Some(index)))) => self.tasks.all[*index].totals.creation += cycles,
            Some((_, Call::Body { .. })) => thread.recent.add_work(cycles, place),
            _ => {}
        }
    }

    fn enter(&mut self, number: u32, key: Key, cycles: u64) {
        self.books.add_running(key, cycles);
        self.tally(number, key.heading, cycles);
    }

    fn tally(&mut self, number: u32, heading: Heading, cycles: u64) {
        let thread = &mut self.all[number as usize - 1];
        if let (Heading::Of(category), true) = (heading, self.alive > 1 || !thread.teams.is_empty())
        {
            thread.tally[category as usize] += cycles;
        }
    }

    fn change(&mut self, number: u32, time: u64, stance: Stance, key: Key) {
        let thread = &mut self.all[number as usize - 1];
        if thread.state != Some((stance, key)) {
            (thread.state, thread.changed_at) = (Some((stance, key)), time.max(thread.changed_at));
            self.books.change(number, thread.changed_at, stance, key);
        }
    }

    /// A worker whose region has ended may not run again for long, and has nothing to do meanwhile.
    fn release_workers(&mut self, horizon: u64) {
        for number in 1..=self.all.len() as u32 {
            let thread = self.thread(number);
            let is_meeting = thread.state.is_some_and(|(_, key)| key.heading == Heading::Meeting);
            if let Some(team) = thread.teams.last().filter(|it| is_meeting && it.end <= horizon) {
                let end = team.end;
                self.change(number, end, Stance::Passive, Key::of(Category::Forking));
            }
        }
    }
}
