//! Follows each thread's time on simulated cores.

use emul_callgraph::FunctionId;
use emul_emulator::{Activity, Guest, GuestAddr, LockChange, Observation, Place, ThreadId};
use emul_profile::measurements::{ThreadProfile, ThreadTime};
use rustc_hash::FxHashMap;

use super::lines::{Lines, Touch};
use super::locks::{Held, Locks};
use super::regions::Regions;
use super::roles::Role;
use super::timeline::{Recording, Subject};
use super::waits::{Cause, Stage, WaitTable, address_of, at_address};
use crate::analysis::largest;
use crate::analysis::objects::Objects;
use crate::analysis::sites::Namer;
use crate::code::Code;

/// Past this, a new thread continues the record of the last one that had its id.
const MOST_THREADS: usize = 4096;
/// Waits with less work than this between them are one.
const BETWEEN_WAITS: u64 = 1000;
/// Code is serial if less than one part in this many of it runs beside other threads.
const BESIDE_OTHERS: u64 = 50;
const SAMPLED_PLACES: usize = 48;

/// What the summary says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Prediction {
    pub cores: u32,
    pub threads: u64,
    pub elapsed: u64,
    /// Less the stalls on contended lines.
    pub useful_work: u64,
}

#[derive(Default)]
struct Thread {
    /// `None` until its first span.
    start: Option<u64>,
    /// All its time until then is accounted for.
    clock: u64,
    work: u64,
    stalled: u64,
    lead: u64,
    is_alive: bool,
    created_at: Option<Place>,
    last_place: Option<Place>,
    /// The end and address of its last wait.
    last_wait: Option<(u64, u64)>,
    samples: FxHashMap<Place, u64>,
    held: Held,
    /// The lock of the hooked call that it is in, and how many such calls are open.
    lock_call: (u64, u32),
    /// The bodies that it is in, each with its region and start.
    bodies: Vec<Option<(usize, u64)>>,
    /// The region whose body it left last, and when that ended, if it has.
    after_body: Option<(usize, u64)>,
    is_in_team: bool,
}

impl Thread {
    /// Without the stalls on contended lines.
    fn work_at(&self, time: u64) -> u64 {
        (self.work + time.saturating_sub(self.clock)).saturating_sub(self.stalled)
    }

    fn stage_at(&self, time: u64) -> Stage {
        match (self.after_body, self.bodies.last()) {
            (Some((region, end)), _) if time < end => Stage::AtEnd(region),
            (_, Some(&Some((region, _)))) => Stage::InBody(region),
            _ => Stage::Outside,
        }
    }
}

pub(super) struct Account {
    cores: u32,
    line_length: u32,
    /// By number, less 1.
    all: Vec<Thread>,
    /// Numbers by id.
    numbers: Vec<u32>,
    created: u64,
    /// The latest time that a thread other than the first has worked until.
    others_worked: u64,
    serial: FxHashMap<Place, u64>,
    waits: WaitTable,
    locks: Locks,
    lines: Lines,
    regions: Regions,
    timeline: Option<Recording>,
}

impl Account {
    pub(super) fn new(cores: u32, line_length: u32, has_timeline: bool) -> Self {
        Self {
            cores,
            line_length,
            all: Vec::new(),
            numbers: Vec::new(),
            created: 0,
            others_worked: 0,
            serial: FxHashMap::default(),
            waits: WaitTable::default(),
            locks: Locks::default(),
            lines: Lines::new(line_length),
            regions: Regions::default(),
            timeline: has_timeline.then(Recording::default),
        }
    }

    /// In a fork's child.
    pub(super) fn restart(&mut self, survivor: ThreadId) {
        *self = Self::new(self.cores, self.line_length, self.timeline.is_some());
        self.started(survivor, None);
    }

    /// Gives the thread's number.
    pub(super) fn started(&mut self, id: ThreadId, parent: Option<ThreadId>) -> u32 {
        let created_at = parent.and_then(|parent| self.thread(self.number(parent)).last_place);
        let index = id.0 as usize;
        self.numbers.resize(self.numbers.len().max(index + 1), 0);
        if self.all.len() < MOST_THREADS || self.numbers[index] == 0 {
            self.all.push(Thread { created_at, ..Thread::default() });
            self.numbers[index] = self.all.len() as u32;
        }
        self.created += 1;
        self.numbers[index]
    }

    pub(super) fn ended(&mut self, id: ThreadId) {
        self.thread(self.number(id)).is_alive = false;
    }

    fn number(&self, id: ThreadId) -> u32 {
        self.numbers[id.0 as usize]
    }

    fn thread(&mut self, number: u32) -> &mut Thread {
        &mut self.all[number as usize - 1]
    }

    /// Brings a thread's account up to a hook, and gives its number.
    fn at_hook(&mut self, guest: &mut dyn Guest) -> u32 {
        let number = self.number(guest.thread());
        self.work_until(number, guest.clock(), guest.place());
        number
    }

    pub(super) fn fork(&mut self, body: FunctionId, guest: &mut dyn Guest) {
        let number = self.at_hook(guest);
        self.regions.fork(body, guest.place(), number, guest.argument(1), guest.clock());
    }

    pub(super) fn entered(&mut self, role: Role, function: FunctionId, guest: &mut dyn Guest) {
        let (number, now) = (self.number(guest.thread()), guest.clock());
        let thread = &mut self.all[number as usize - 1];
        match role {
            Role::Body => {
                let region =
                    self.regions.join(function, guest.argument(0), number, thread.work_at(now));
                thread.bodies.push(region.map(|region| (region, now)));
                (thread.after_body, thread.is_in_team) = (None, true);
            }
            Role::Acquire { lock, .. } | Role::Release { lock } => {
                let (outer, open) = thread.lock_call;
                let address = if open == 0 { guest.argument(lock) } else { outer };
                thread.lock_call = (address, open + 1);
                if open == 0 && matches!(role, Role::Release { .. }) {
                    self.locks.change(address, LockChange::Released, now, &mut thread.held, false);
                }
            }
            _ => {}
        }
    }

    pub(super) fn left(&mut self, role: Role, returned: bool, guest: &mut dyn Guest) {
        let (number, now) = (self.number(guest.thread()), guest.clock());
        let thread = &mut self.all[number as usize - 1];
        match role {
            Role::Fork { .. } => self.finish_region(number, now),
            Role::Barrier => self.regions.pass_barrier(number, thread.work_at(now)),
            Role::Body => {
                let Some(Some((region, start))) = thread.bodies.pop() else { return };
                thread.after_body = Some((region, u64::MAX));
                if let Some(timeline) = self.timeline.as_mut().filter(|_| thread.bodies.is_empty())
                {
                    timeline.add(number, Subject::Region(region), start, now.max(start));
                }
            }
            Role::Acquire { .. } | Role::Release { .. } => {
                let (address, open) = thread.lock_call;
                thread.lock_call.1 = open.saturating_sub(1);
                if let (Role::Acquire { status, .. }, 1, true) = (role, open, returned)
                    && (!status || guest.return_value() as u32 == 0)
                {
                    self.locks.change(address, LockChange::Taken, now, &mut thread.held, true);
                }
            }
        }
    }

    fn finish_region(&mut self, master: u32, now: u64) {
        let work_of = |number: u32| {
            self.all[number as usize - 1].work_at(if number == master { now } else { 0 })
        };
        let team = self.regions.finish(master, now, work_of).unwrap_or_default();
        for member in team {
            self.thread(member).after_body.iter_mut().for_each(|after| after.1 = after.1.min(now));
        }
    }

    pub(super) fn observe(
        &mut self,
        id: ThreadId,
        observation: Observation,
        objects: &Objects,
        code: &Code,
    ) {
        let number = self.number(id);
        let thread = &mut self.all[number as usize - 1];
        match observation {
            Observation::Span { from, to, activity, place } => {
                if !std::mem::replace(&mut thread.is_alive, true) {
                    thread.clock = thread.clock.max(from);
                    thread.start.get_or_insert(from);
                }
                thread.last_place = Some(place);
                if activity == Activity::Working {
                    return self.work_until(number, to, place);
                }
                self.work_until(number, from, place);
                self.wait_until(number, to, (activity, place), objects, code);
            }
            Observation::Lock { address, change, time, .. } if thread.lock_call.1 == 0 => {
                let after_waiting = (thread.last_wait)
                    .is_some_and(|(end, at)| at == address.0 && time < end + BETWEEN_WAITS);
                self.locks.change(address.0, change, time, &mut thread.held, after_waiting);
            }
            Observation::Shared { address, size, writes, misses, cycles, place } => {
                if let Stage::InBody(region) = thread.stage_at(thread.clock) {
                    self.regions.all[region].totals.sharing += cycles;
                }
                thread.stalled += cycles;
                let touch = Touch { address: address.0, size, writes, thread: number, place };
                self.lines.add(touch, [misses, cycles], || objects.find(address, code));
            }
            _ => {}
        }
    }

    fn work_until(&mut self, number: u32, end: u64, place: Place) {
        let thread = &mut self.all[number as usize - 1];
        let start = thread.clock;
        if end <= start || !thread.is_alive {
            return;
        }
        (thread.clock, thread.work) = (end, thread.work + end - start);
        *thread.samples.entry(place).or_default() += end - start;
        if number != 1 {
            thread.lead += end.saturating_sub(start.max(self.others_worked));
            self.others_worked = self.others_worked.max(end);
        } else if self.others_worked < start.max(1) && !self.regions.is_any_open() {
            *self.serial.entry(place).or_default() += end - start;
        }
        if let Some(timeline) = &mut self.timeline {
            timeline.add(number, Subject::Work(place.context), start, end);
        }
    }

    fn wait_until(
        &mut self,
        number: u32,
        end: u64,
        (activity, place): (Activity, Place),
        objects: &Objects,
        code: &Code,
    ) {
        let thread = &mut self.all[number as usize - 1];
        let (hooked_lock, is_in_lock_call) = (thread.lock_call.0, thread.lock_call.1 > 0);
        let address = address_of(activity).map(|it| if is_in_lock_call { hooked_lock } else { it });
        let lock = address.filter(|&address| {
            self.locks.wait_at(address, is_in_lock_call, || objects.find(GuestAddr(address), code))
        });
        let activity = at_address(activity, lock.unwrap_or(0));
        let mut is_new =
            thread.last_wait.is_none_or(|(last, _)| thread.clock >= last + BETWEEN_WAITS);
        while thread.clock < end {
            let (start, stage) = (thread.clock, thread.stage_at(thread.clock));
            let region_end = thread.after_body.map(|it| it.1).filter(|&it| it > start);
            thread.clock = end.min(region_end.unwrap_or(end));
            let cause = Cause { thread: number, place, activity, stage };
            let id = self.waits.add(cause, is_new, thread.clock - start);
            if let Some(timeline) = &mut self.timeline {
                timeline.add(number, Subject::Wait(place.context, id), start, thread.clock);
            }
            is_new = true;
        }
        thread.last_wait = Some((end, address.unwrap_or(0)));
    }

    fn origin(&self) -> u64 {
        self.all.first().and_then(|thread| thread.start).unwrap_or(0)
    }

    pub(super) fn prediction(&self) -> Prediction {
        let end = self.all.iter().map(|thread| thread.clock).max().unwrap_or(0);
        Prediction {
            cores: self.cores,
            threads: self.created,
            elapsed: end.saturating_sub(self.origin()),
            useful_work: self.all.iter().map(|thread| thread.work_at(0)).sum(),
        }
    }

    pub(super) fn named(&mut self, command: &str, namer: &mut Namer) -> ThreadProfile {
        let (origin, elapsed) = (self.origin(), self.prediction().elapsed);
        for master in self.regions.open_masters() {
            self.finish_region(master, self.all[master as usize - 1].clock);
        }
        // Where the first thread also worked beside others, it was only the last of them to finish.
        let first = &self.all[0].samples;
        self.serial.retain(|place, alone| first[place] - *alone < *alone / BESIDE_OTHERS);
        let mut regions = self.regions.describe(namer);
        let explained = self.waits.explain(&self.locks, &mut regions, namer);
        let labels: Vec<_> =
            regions.iter().map(|it| format!("region at {}", it.site.position())).collect();
        regions.sort_by_key(|region| std::cmp::Reverse(region.elapsed));
        let busiest = |samples: &FxHashMap<Place, u64>| {
            largest(samples.iter().map(|(&place, &cycles)| (place, cycles)), SAMPLED_PLACES)
        };
        let samples: Vec<_> = self.all.iter().map(|thread| busiest(&thread.samples)).collect();
        let creations = self.all.iter().filter_map(|thread| thread.created_at);
        namer.prepare(samples.iter().flatten().map(|it| it.0).chain(creations));
        let threads =
            self.all.iter().zip(samples).zip(1..).filter_map(|((thread, samples), number)| {
                Some(ThreadTime {
                    number,
                    start: thread.start?.saturating_sub(origin),
                    end: thread.clock.saturating_sub(origin),
                    work: thread.work,
                    stalled: thread.stalled,
                    lead: thread.lead,
                    is_in_openmp_team: thread.is_in_team,
                    created_at: thread.created_at.map(|place| namer.site(place)),
                    busiest: namer.sites(&samples),
                })
            });
        ThreadProfile {
            command: command.to_owned(),
            cores: self.cores,
            elapsed,

            threads: threads.collect(),
            locks: self.locks.describe(&explained.at_locks, namer),
            sharing: self.lines.take(namer),
            serial: self.serial.values().sum(),
            serial_sites: namer.sites(&busiest(&self.serial)),
            timeline: self
                .timeline
                .as_ref()
                .map(|it| it.finish(origin, &explained.labels, &labels, namer)),
            waits: explained.waits,
            regions,
        }
    }
}
