//! Whose costs are being kept.
//!
//! Two things flip a thread's collection: a toggle, which is the thread's own, and a region, which
//! is open for every thread of every process while any of them is inside it. Another process's
//! region is noticed at each system call and slice, so at once by a thread that waited for it.

use emul_emulator::{Guest, GuestControl, ThreadId};
use rustc_hash::FxHashMap;

use crate::Collection;
use crate::process_tree::{Counter, ProcessTree};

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

    pub(crate) fn toggle(&mut self, guest: &mut dyn GuestControl) {
        self.state(guest).toggled ^= true;
        self.apply(guest.thread(), guest);
    }

    /// A handler is no part of the function that it interrupts.
    pub(crate) fn enter_handler(&mut self, guest: &mut dyn GuestControl) {
        if self.has_toggles {
            let state = self.state(guest);
            state.interrupted.truncate(MOST_HANDLERS);
            state.interrupted.push(std::mem::take(&mut state.toggled));
            self.apply(guest.thread(), guest);
        }
    }

    pub(crate) fn leave_handler(&mut self, guest: &mut dyn GuestControl) {
        let state = self.state(guest);
        if let Some(toggled) = state.interrupted.pop() {
            state.toggled = toggled;
            self.apply(guest.thread(), guest);
        }
    }

    pub(crate) fn enter_region(&mut self, processes: &ProcessTree, guest: &mut dyn GuestControl) {
        self.state(guest).regions += 1;
        processes.add(Counter::OpenRegions, 1);
        self.follow_regions(processes, guest);
    }

    pub(crate) fn leave_region(&mut self, processes: &ProcessTree, guest: &mut dyn GuestControl) {
        let state = self.state(guest);
        if state.regions > 0 {
            state.regions -= 1;
            processes.subtract(Counter::OpenRegions, 1);
        }
        self.follow_regions(processes, guest);
    }

    pub(crate) fn follow_regions(&mut self, processes: &ProcessTree, guest: &mut dyn GuestControl) {
        if self.has_regions && self.region_is_open != (processes.get(Counter::OpenRegions) > 0) {
            self.region_is_open ^= true;
            guest.threads().into_iter().for_each(|thread| self.apply(thread, guest));
        }
    }

    pub(crate) fn thread_started(&mut self, processes: &ProcessTree, guest: &mut dyn GuestControl) {
        self.follow_regions(processes, guest);
        self.apply(guest.thread(), guest);
    }

    pub(crate) fn thread_ended(&mut self, processes: &ProcessTree, guest: &mut dyn GuestControl) {
        if let Some(state) = self.threads.remove(&guest.thread()) {
            processes.subtract(Counter::OpenRegions, state.regions);
            self.follow_regions(processes, guest);
        }
    }

    /// The child has its own copy of the one thread's open frames.
    pub(crate) fn forked(&mut self, processes: &ProcessTree, guest: &dyn Guest) {
        self.threads.retain(|&thread, _| thread == guest.thread());
        processes.add(Counter::OpenRegions, self.open_regions());
    }

    /// The program is ending, and its frames with it.
    pub(crate) fn close_regions(&mut self, processes: &ProcessTree) {
        processes.subtract(Counter::OpenRegions, self.open_regions());
    }

    /// Undoes [`Self::close_regions`] after an `exec` that failed.
    pub(crate) fn reopen_regions(&mut self, processes: &ProcessTree) {
        processes.add(Counter::OpenRegions, self.open_regions());
    }

    fn open_regions(&self) -> u64 {
        self.threads.values().map(|state| state.regions).sum()
    }

    fn state(&mut self, guest: &dyn Guest) -> &mut ThreadState {
        self.threads.entry(guest.thread()).or_default()
    }

    fn apply(&self, thread: ThreadId, guest: &mut dyn GuestControl) {
        let toggled = self.threads.get(&thread).is_some_and(|state| state.toggled);
        let on = (self.at_start || self.region_is_open) != toggled;
        if guest.is_collecting(thread) != on {
            guest.set_collecting(thread, on);
        }
    }
}
