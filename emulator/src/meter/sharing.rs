//! With several cores, or when data misses are observed: charges coherence, and makes the
//! [`Observation`]s.

use emul_cachesim::{
    Access, AccessKind, Cycles, Event, Instructions, Misses, Moment, PER_CYCLE, Transfers, Use,
};
use emul_callgraph::PlaceKind;

use super::Meter;
use super::calls::Calls;
use super::clock::Clock;
use super::columns::Columns;
use super::events::Occurrence;
use super::locks::{Attempt, Exchange, LockEvent};
use super::machine::{CoherenceMiss, Now, Site};
use super::record::{Cost, Group};
use super::threads::Thread;
use crate::counts::Role;
use crate::execution::{Placement, SliceReport};
use crate::{Activity, GuestAddr, MissCost, Observation, Place};

/// More than this in one charge could overflow the ledger's sums.
const LARGEST_CHARGE: u64 = 1 << 30;

fn now(clock: Clock, thread: &Thread, calls: &mut Calls, columns: &Columns) -> Now {
    let mut total = |event| columns.of(event).map_or(0, |column| calls.total(column));
    Now {
        stamp: clock.ticks(),
        instructions: clock.instructions(),
        cycles: thread.cycles(),
        executed: Cycles::of_hundredths(total(Event::CyExec)),
        accesses: [total(Event::Dr), total(Event::Dw)],
    }
}

impl Meter {
    pub(crate) fn begin_on_core(&mut self, placement: Placement, length: Instructions) {
        let now = self.progress();
        self.machine.begin_slice(placement, length, now);
        self.locks.begin_slice(Cycles(placement.clock));
    }

    pub(crate) fn end_on_core(&mut self) -> SliceReport {
        let now = self.progress();
        let mut report = self.machine.end_slice(now);
        report.locks = self.locks.end_slice();
        // Without instrumentation there is no knowing, and the thread must not be taken to spin.
        report.has_read |= !self.is_instrumenting;
        report.has_written |= !self.is_instrumenting;
        report
    }

    /// The current thread's time, between two runs of generated code.
    pub(crate) fn shared_clock(&self) -> Cycles {
        let now = Now { cycles: self.threads.current().cycles(), ..Now::default() };
        self.machine.time_at(now, now.executed)
    }

    /// The current thread has spent some time. `is_running` says that its core is the current one.
    pub(crate) fn spent(
        &mut self,
        [from, to]: [u64; 2],
        activity: Activity,
        pc: GuestAddr,
        is_running: bool,
    ) {
        if is_running {
            let works = matches!(activity, Activity::Working | Activity::Creating);
            let since = (!works).then_some(Cycles(from));
            self.machine.set_resting(self.clock.ticks(), since);
        }
        let activity = match activity {
            Activity::Spinning(_) => Activity::Spinning(self.threads.current().last_shared),
            other => other,
        };
        let place = Place { context: self.calls.place(), address: pc };
        self.observations.push(Observation::Span { from, to, activity, place });
    }

    /// The core writes a line that it is not known to own.
    pub(super) fn claim_for_write(
        &mut self,
        at: Occurrence,
        access: Access,
        usage: Use,
        executed: Cycles,
    ) {
        let now = self.progress();
        let site = Site { instruction: self.blocks.instruction(at.instruction), time: at.time };
        if let Some(miss) = self.machine.claim_for_write(site, (access, usage), now, executed) {
            let cycles = miss.cycles * PER_CYCLE;
            self.charge_coherence_miss(at, access, miss);
            self.charge_group(at, Group::of(access.kind), Cost::cycles(cycles));
            self.observe_miss(at, access, MissCost { coherence: 1, cycles, ..MissCost::default() });
        }
        self.observe_delays(at);
    }

    /// Does for a bulk instruction's access what generated code does for the others.
    pub(super) fn share_bulk_access(&mut self, at: Occurrence, access: Access) {
        if !self.machine.has_cores() {
            return;
        }
        let now = self.progress();
        let usage = if access.kind == AccessKind::Write { Use::Store } else { Use::Read };
        if usage == Use::Store {
            self.claim_for_write(at, access, usage, now.executed);
        }
        if self.machine.unwatch(access.address) {
            self.sample_watched(at, access, usage, now.moment());
        }
    }

    /// Charges a data miss that takes more than counting.
    #[inline(never)]
    pub(super) fn charge_observed_miss(&mut self, at: Occurrence, access: Access, misses: Misses) {
        let site = Site { instruction: self.blocks.instruction(at.instruction), time: at.time };
        let now = || now(self.clock, self.threads.current(), &mut self.calls, &self.columns);
        let last_level = misses.last_level;
        let (cycles, transfer) = self.machine.shared_memory_cycles(site, access, last_level, now);
        let cost = MissCost {
            first_level: true,
            last_level,
            coherence: transfer.is_some().into(),
            cycles,
        };
        if let Some(miss) = transfer {
            self.charge_coherence_miss(at, access, miss);
        }
        self.charge_miss(at, access.kind, misses, cycles);
        self.observe_miss(at, access, cost);
        self.observe_delays(at);
    }

    /// An access to a watched line.
    pub(super) fn sample_watched(
        &mut self,
        at: Occurrence,
        access: Access,
        usage: Use,
        when: Moment,
    ) {
        let is_atomic = self.blocks.instruction(at.instruction).role == Role::Atomic;
        let usage = if is_atomic && usage == Use::Modify { Use::Atomic } else { usage };
        let Some((was_lost, owed)) = self.machine.sample_watched(access.address, usage, when)
        else {
            return;
        };
        if was_lost {
            self.first_level_missed(at, access);
        }
        if owed.misses > 0 {
            let [coherence, cycles] = [owed.misses, owed.cycles * u64::from(PER_CYCLE)]
                .map(|amount| amount.min(LARGEST_CHARGE) as u32);
            self.charge_group(at, Group::of(access.kind), Cost::cycles(cycles));
            self.charge_event(at, Event::Cm, owed.misses);
            self.observe_miss(at, access, MissCost { coherence, cycles, ..MissCost::default() });
        }
        self.observe_sharing(at, access, usage, owed);
    }

    /// An atomic exchange on `word`, made when the thread's `CyExec` total was `executed`.
    pub(super) fn exchanged(
        &mut self,
        at: Occurrence,
        word: GuestAddr,
        exchange: Exchange,
        executed: Cycles,
    ) {
        let now = self.progress();
        let (time, place) = (self.machine.time_at(now, executed), self.place(at));
        match self.locks.exchanged(Attempt { word, instructions: at.time, time }, exchange) {
            Some(LockEvent::Changed(change)) => {
                let time = time.0;
                self.observations.push(Observation::Lock { address: word, change, time, place });
            }
            Some(LockEvent::Refused { spinning_since }) => {
                self.threads.current_mut().last_shared = word;
                if let Some(from) = spinning_since {
                    self.observe_span(at, from..time, Activity::Spinning(word));
                }
            }
            None => {}
        }
    }

    /// Charges all but its cycles.
    fn charge_coherence_miss(&mut self, at: Occurrence, access: Access, miss: CoherenceMiss) {
        let address = GuestAddr(access.address);
        self.threads.current_mut().last_shared = address;
        if !miss.wait.is_empty() {
            self.observe_span(at, miss.wait, Activity::Early(address));
        }
        self.charge_event(at, Event::Cm, 1);
        if miss.was_in_use {
            let cost = Transfers { misses: 1, cycles: miss.cycles.into() };
            self.observe_sharing(at, access, miss.usage, cost);
        } else if let Some(Observation::Migrated { cycles, .. }) = self.observations.last_mut() {
            *cycles += u64::from(miss.cycles);
        } else {
            let place = self.place_of(at, PlaceKind::Miss);
            self.observations.push(Observation::Migrated { cycles: miss.cycles.into(), place });
        }
    }

    #[inline]
    fn observe_delays(&mut self, at: Occurrence) {
        let Some(delays) = self.machine.take_delays() else { return };
        if delays.page_fault > 0 {
            let place = self.place(at);
            self.observations.push(Observation::PageFault { cycles: delays.page_fault, place });
        }
        self.observations.extend(delays.traffic.map(Observation::Traffic));
    }

    fn observe_span(&mut self, at: Occurrence, span: std::ops::Range<Cycles>, activity: Activity) {
        let (from, to, place) = (span.start.0, span.end.0, self.place(at));
        self.observations.push(Observation::Span { from, to, activity, place });
    }

    fn observe_sharing(&mut self, at: Occurrence, access: Access, usage: Use, cost: Transfers) {
        let place = self.place(at);
        self.observations.push(Observation::Shared {
            address: GuestAddr(access.address),
            size: access.size as u8,
            writes: usage != Use::Read,
            misses: cost.misses,
            cycles: cost.cycles,
            place,
        });
    }

    fn observe_miss(&mut self, at: Occurrence, access: Access, cost: MissCost) {
        if self.plan.data_misses && self.calls.is_collecting(self.thread()) {
            let (address, place) = (GuestAddr(access.address), self.place_of(at, PlaceKind::Miss));
            self.observations.push(Observation::Missed { address, cost, place });
        }
    }

    fn place(&mut self, at: Occurrence) -> Place {
        self.place_of(at, PlaceKind::Other)
    }

    pub(super) fn place_of(&mut self, at: Occurrence, kind: PlaceKind) -> Place {
        Place {
            context: self.calls.place_at(at.depth, at.context, kind),
            address: self.blocks.instruction(at.instruction).address,
        }
    }

    fn progress(&mut self) -> Now {
        now(self.clock, self.threads.current(), &mut self.calls, &self.columns)
    }
}
