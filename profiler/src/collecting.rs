//! Whose costs are being kept.
//!
//! Two things flip a thread's collection: a toggle, which is the thread's own, and a region, which
//! is open for every thread of every process while any of them is inside it. Another process's
//! region is noticed at each system call and slice, so at once by a thread that waited for it.

use emul_emulator::{Guest, ThreadId};
use rustc_hash::FxHashMap;

use crate::Collection;
use crate::family::{Counter, Family};

/// Bounds what is kept about handlers that never return.
const MOST_HANDLERS: usize = 64;

#[derive(Default)]
struct ThreadState {
    toggled: bool,
    /// Whether the code that each open signal handler interrupted was toggled, outermost first.
    interrupted: Vec<bool>,
    /// Region functions that it is inside.
    regions: u64,
}

pub(crate) struct Collecting {
    at_start: bool,
    has_toggles: bool,
    has_regions: bool,
    region_is_open: bool,
    threads: FxHashMap<ThreadId, ThreadState>,
}

impl Collecting {
    pub(crate) fn new(collection: &Collection) -> Self {
        Self {
            at_start: collection.collect_at_start,
            has_toggles: !collection.toggles.is_empty(),
            has_regions: !collection.regions.is_empty(),
            region_is_open: false,
            threads: FxHashMap::default(),
        }
    }

    pub(crate) fn toggle(&mut self, guest: &mut dyn Guest) {
        self.state(guest).toggled ^= true;
        self.apply(guest.thread(), guest);
    }

    /// A handler is no part of the function that it interrupts.
    pub(crate) fn enter_handler(&mut self, guest: &mut dyn Guest) {
        if self.has_toggles {
            let state = self.state(guest);
            state.interrupted.truncate(MOST_HANDLERS);
            state.interrupted.push(std::mem::take(&mut state.toggled));
            self.apply(guest.thread(), guest);
        }
    }

    pub(crate) fn leave_handler(&mut self, guest: &mut dyn Guest) {
        let state = self.state(guest);
        if let Some(toggled) = state.interrupted.pop() {
            state.toggled = toggled;
            self.apply(guest.thread(), guest);
        }
    }

    pub(crate) fn enter_region(&mut self, family: &Family, guest: &mut dyn Guest) {
        self.state(guest).regions += 1;
        family.add(Counter::OpenRegions, 1);
        self.follow_regions(family, guest);
    }

    pub(crate) fn leave_region(&mut self, family: &Family, guest: &mut dyn Guest) {
        let state = self.state(guest);
        if state.regions > 0 {
            state.regions -= 1;
            family.subtract(Counter::OpenRegions, 1);
        }
        self.follow_regions(family, guest);
    }

    pub(crate) fn follow_regions(&mut self, family: &Family, guest: &mut dyn Guest) {
        if self.has_regions && self.region_is_open != (family.get(Counter::OpenRegions) > 0) {
            self.region_is_open ^= true;
            guest.threads().into_iter().for_each(|thread| self.apply(thread, guest));
        }
    }

    pub(crate) fn thread_started(&mut self, family: &Family, guest: &mut dyn Guest) {
        self.follow_regions(family, guest);
        self.apply(guest.thread(), guest);
    }

    pub(crate) fn thread_ended(&mut self, family: &Family, guest: &mut dyn Guest) {
        if let Some(state) = self.threads.remove(&guest.thread()) {
            family.subtract(Counter::OpenRegions, state.regions);
            self.follow_regions(family, guest);
        }
    }

    /// The child has its own copy of the one thread's open frames.
    pub(crate) fn forked(&mut self, family: &Family, guest: &dyn Guest) {
        self.threads.retain(|&thread, _| thread == guest.thread());
        family.add(Counter::OpenRegions, self.open_regions());
    }

    /// The program is ending, and its frames with it.
    pub(crate) fn close_regions(&mut self, family: &Family) {
        family.subtract(Counter::OpenRegions, self.open_regions());
    }

    /// Undoes [`Self::close_regions`] after an `exec` that failed.
    pub(crate) fn reopen_regions(&mut self, family: &Family) {
        family.add(Counter::OpenRegions, self.open_regions());
    }

    fn open_regions(&self) -> u64 {
        self.threads.values().map(|state| state.regions).sum()
    }

    fn state(&mut self, guest: &dyn Guest) -> &mut ThreadState {
        self.threads.entry(guest.thread()).or_default()
    }

    fn apply(&self, thread: ThreadId, guest: &mut dyn Guest) {
        let toggled = self.threads.get(&thread).is_some_and(|state| state.toggled);
        let on = (self.at_start || self.region_is_open) != toggled;
        if guest.is_collecting(thread) != on {
            guest.set_collecting(thread, on);
        }
    }
}
