//! Runs each thread on its own core's models, charges coherence, and makes observations.

use std::mem::swap;

use emul_cachesim::{
    Access, AccessKind, Claim, Coherence, Event, L1Miss, Misses, Moment, SliceTimes, Transfers, Use,
};

use super::group_table::Group;
use super::{Meter, Occurrence, TICKS_PER_INSTRUCTION};
use crate::processor::{Placement, SliceReport};
use crate::{Activity, GuestAddr, LockChange, MissCost, Observation, Place, Plan};

/// One access to a watched line is sampled for so many instructions, within these bounds.
const INSTRUCTIONS_PER_SAMPLE: u64 = 96;
const SAMPLES: (u64, u64) = (6, 64);
/// Two failures to take one lock this few instructions apart are a spin.
const SPIN_ROUND: u64 = 32;

/// What an atomic exchange found and left.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exchange {
    pub was_zero: bool,
    pub is_zero: bool,
    /// It did not ask for a particular value other than zero.
    pub hoped_for_zero: bool,
}

pub(crate) struct Cores {
    coherence: Coherence,
    /// The shared clock, less the running thread's own cycles.
    origin: u64,
    began: Moment,
    start: u64,
    accesses_before: [u64; 2],
    /// Cycles of execution for 16 instructions, in the last slice.
    pace: u64,
    /// The line that a write has just paid for, and when, since its miss comes next.
    paid: (u64, u64),
    /// The address, instruction count and time of the last failure to take a lock.
    refused: (u64, u64, u64),
    report: SliceReport,
}

impl Cores {
    pub(super) fn new(plan: &Plan) -> Option<Box<Self>> {
        let (machine, caches) = plan.cycles.as_ref().zip(plan.caches).filter(|_| plan.cores)?;
        Some(Box::new(Self {
            coherence: Coherence::new(machine, caches),
            origin: 0,
            began: Moment::default(),
            start: 0,
            accesses_before: [0; 2],
            pace: 16,
            paid: (0, 0),
            refused: (0, 0, 0),
            report: SliceReport::default(),
        }))
    }

    /// The kernel's work is part of the thread's time, but not of `Cy`.
    fn fault_in(&mut self, claim: Claim) {
        if claim.is_new_page {
            self.delay(self.coherence.costs().page_fault.into());
        }
    }

    fn delay(&mut self, cycles: u64) {
        self.origin = self.origin.wrapping_add(cycles);
        self.report.delay += cycles;
    }

    pub(super) fn peek(&self, address: u64) -> u32 {
        if address == 0 { 0 } else { self.coherence.peek(address) }
    }
}

impl Meter {
    pub(crate) fn begin_on_core(&mut self, placement: Placement, instructions: u64) {
        let (began, accesses) = (self.moment(), self.accesses());
        let Self { cores: Some(cores), models, .. } = self else { return };
        cores.coherence.switch_to(placement.core as usize, |other| {
            swap(&mut models.tables, &mut other.tables);
            if let Some((memory, branches)) =
                models.memory_timing.as_mut().zip(models.branch_timing.as_mut())
            {
                memory.swap_cores(&mut other.memory);
                swap(branches, &mut other.branches);
            }
        });
        let samples = (instructions / INSTRUCTIONS_PER_SAMPLE).clamp(SAMPLES.0, SAMPLES.1);
        cores.coherence.begin_slice(began.stamp, samples as u32, &mut models.tables);
        cores.origin = placement.clock.wrapping_sub(self.thread.work.cycles);
        (cores.began, cores.start, cores.accesses_before) = (began, placement.clock, accesses);
    }

    pub(crate) fn end_on_core(&mut self) -> SliceReport {
        let (ended, end, accesses) = (self.moment(), self.shared_clock(), self.accesses());
        let Some(cores) = &mut self.cores else { return SliceReport::default() };
        let times = SliceTimes { began: cores.began, ended, start: cores.start, end };
        let is_contended = cores.coherence.end_slice(times, &mut self.models.tables);
        let instructions = (ended.stamp - cores.began.stamp) / TICKS_PER_INSTRUCTION;
        if instructions > SPIN_ROUND {
            cores.pace = (ended.executed - cores.began.executed) * 16 / instructions;
        }
        let changed = |index: usize| accesses[index] != cores.accesses_before[index];
        SliceReport {
            is_contended,
            has_read: changed(0) || !self.instrumenting,
            has_written: changed(1) || !self.instrumenting,
            ..std::mem::take(&mut cores.report)
        }
    }

    /// The current thread's time, between two runs of generated code.
    pub(crate) fn shared_clock(&self) -> u64 {
        self.cores.as_ref().map_or(0, |cores| cores.origin).wrapping_add(self.thread.work.cycles)
    }

    /// The current thread has spent some time. `is_running` says that its core is the current one.
    pub(crate) fn spent(
        &mut self,
        span: [u64; 2],
        activity: Activity,
        pc: GuestAddr,
        is_running: bool,
    ) {
        let [from, to] = span;
        if let Some(cores) = self.cores.as_mut().filter(|_| is_running) {
            let since = (activity != Activity::Working).then_some(from);
            cores.coherence.set_resting(self.clock, since);
        }
        let activity = match activity {
            Activity::Spinning(_) => Activity::Spinning(self.thread.last_shared),
            other => other,
        };
        let place = Place { context: self.graph.context(&self.thread.strand), address: pc };
        self.observations.push(Observation::Span { from, to, activity, place });
    }

    pub(crate) fn empty_other_cores(&mut self) {
        self.cores.iter_mut().for_each(|cores| cores.coherence.empty_caches());
    }

    /// The core writes a line that it is not known to own.
    pub(crate) fn claim_for_write(
        &mut self,
        at: Occurrence,
        access: Access,
        usage: Use,
        executed: u64,
    ) {
        let Some(cores) = &mut self.cores else { return };
        let line = cores.coherence.line_of(access.address);
        let claim = cores.coherence.claim(line, true);
        cores.report.has_claimed = true;
        cores.fault_in(claim);
        if claim.is_coherence_miss {
            cores.paid = (line, at.time);
            let cycles = self.settle_claim(at, access, usage, claim, executed);
            self.charge_group(at, Group::ALL[access.kind as usize], [0, 0, cycles]);
            self.observe_miss(at, access, MissCost { coherence: 1, cycles, ..MissCost::default() });
        }
    }

    /// Does for a bulk instruction's access what generated code does for the others.
    pub(super) fn share_bulk_access(&mut self, at: Occurrence, access: Access) {
        let Some(cores) = &self.cores else { return };
        let (line, now) = (cores.coherence.line_of(access.address), self.moment());
        let usage = if access.kind == AccessKind::Write { Use::Store } else { Use::Read };
        if usage == Use::Store {
            self.claim_for_write(at, access, usage, now.executed);
        }
        if self.models.tables.set_watched(line, false) {
            self.sample_watched(at, access, usage, now);
        }
    }

    /// Takes the place of `charge_misses` for a data access, where there is more to do than count.
    #[inline(never)]
    pub(super) fn charge_observed_miss(&mut self, at: Occurrence, access: Access, misses: Misses) {
        let (mut claim, mut is_paid, mut executed) = (Claim::default(), false, 0);
        if let Some(cores) = &mut self.cores {
            let (coherence, writes) = (&mut cores.coherence, access.kind == AccessKind::Write);
            let line = coherence.line_of(access.address);
            let last = coherence.line_of(access.address.wrapping_add(u64::from(access.size) - 1));
            is_paid = cores.paid == (line, at.time);
            claim = coherence.claim(line, writes);
            if last != line {
                let upper = coherence.claim(last, writes);
                claim = if claim.is_coherence_miss || claim.is_new_page { claim } else { upper };
            }
            cores.fault_in(claim);
            executed = at.time.saturating_sub(self.instructions) * cores.pace / 16;
        }
        let cycles = if claim.is_coherence_miss {
            let usage = if access.kind == AccessKind::Write { Use::Modify } else { Use::Read };
            executed += self.moment().executed;
            self.settle_claim(at, access, usage, claim, executed)
        } else if is_paid {
            0
        } else {
            self.memory_cycles(at, access, misses.last_level)
        };
        let last_level = misses.last_level;
        self.charge_group(at, Group::ALL[access.kind as usize], [1, last_level.into(), cycles]);
        if misses.evicted_dirty_line {
            self.charge_dirty_eviction(at, access.kind);
        }
        let coherence = claim.is_coherence_miss.into();
        self.observe_miss(
            at,
            access,
            MissCost { first_level: true, last_level, coherence, cycles },
        );
    }

    /// An access to a watched line.
    pub(crate) fn sample_watched(
        &mut self,
        at: Occurrence,
        access: Access,
        usage: Use,
        now: Moment,
    ) {
        let Some(cores) = &mut self.cores else { return };
        let line = cores.coherence.line_of(access.address);
        let (was_lost, owed) = cores.coherence.sample(line, usage, now);
        if was_lost {
            self.first_level_missed(at, access);
        }
        if owed.misses > 0 {
            let [coherence, cycles] = [owed.misses, owed.cycles].map(|it| it.min(1 << 30) as u32);
            self.charge_group(at, Group::ALL[access.kind as usize], [0, 0, cycles]);
            self.charge_coherence(at, owed.misses);
            self.observe_miss(at, access, MissCost { coherence, cycles, ..MissCost::default() });
        }
        self.observe_sharing(at, access, usage, owed);
    }

    pub(crate) fn exchanged(
        &mut self,
        at: Occurrence,
        word: u64,
        exchange: Exchange,
        executed: u64,
    ) {
        let (time, place, address) = (self.time_at(executed), self.place(at), GuestAddr(word));
        let change = match exchange {
            Exchange { was_zero: true, is_zero: false, .. } => LockChange::Taken,
            Exchange { was_zero: false, is_zero: true, .. } => LockChange::Released,
            Exchange { was_zero: false, hoped_for_zero: true, .. } => {
                let Some(cores) = &mut self.cores else { return };
                cores.report.has_collided = true;
                let (last, count, from) =
                    std::mem::replace(&mut cores.refused, (word, at.time, time));
                self.thread.last_shared = address;
                if last == word && at.time - count < SPIN_ROUND && from >= cores.start {
                    let activity = Activity::Spinning(address);
                    self.observations.push(Observation::Span { from, to: time, activity, place });
                }
                return;
            }
            _ => return,
        };
        self.observations.push(Observation::Lock { address, change, time, place });
    }

    pub(crate) fn place(&self, at: Occurrence) -> Place {
        Place { context: at.context, address: self.code.instruction(at.instruction).address }
    }

    /// Acts on a coherence miss, and gives its cycles, which are still to be charged.
    fn settle_claim(
        &mut self,
        at: Occurrence,
        access: Access,
        usage: Use,
        claim: Claim,
        executed: u64,
    ) -> u32 {
        let (now, place) = (self.time_at(executed), self.place(at));
        let instruction = self.code.instruction(at.instruction);
        let (is_atomic, hint) = (instruction.bus_events != 0, instruction.hint);
        let miss = L1Miss {
            access,
            instruction: place.address.0,
            time: at.time,
            hint,
            missed_last_level: false,
        };
        let Some((cores, timing)) = self.cores.as_mut().zip(self.models.memory_timing.as_mut())
        else {
            return 0;
        };
        let mut cycles = timing.miss_in_other_core(miss, cores.coherence.costs().line_transfer);
        if claim.is_contested || is_atomic {
            cycles = cores.coherence.contested_transfer(usage) as u32;
        }
        self.thread.last_shared = GuestAddr(access.address);
        let time = now.max(claim.written_at);
        if time > now {
            cores.delay(time - now);
            let activity = Activity::Early(GuestAddr(access.address));
            self.observations.push(Observation::Span { from: now, to: time, activity, place });
        }
        let disturbed = cores.coherence.take_disturbed();
        cores.report.disturbed.extend(disturbed.map(|core| (core as u32, time)));
        self.charge_coherence(at, 1);
        if claim.was_in_use {
            self.observe_sharing(at, access, usage, Transfers { misses: 1, cycles: cycles.into() });
        }
        cycles
    }

    fn charge_coherence(&mut self, at: Occurrence, misses: u64) {
        if let Some(column) = self.columns[Event::Cm as usize] {
            self.graph.prepare_charge(&mut self.thread.strand, at.depth as usize);
            self.thread.add_to_total(column.into(), Event::Cm, misses);
            self.ledger.add(at.context, at.instruction, Event::Cm, misses);
        }
    }

    fn observe_sharing(&mut self, at: Occurrence, access: Access, usage: Use, cost: Transfers) {
        self.observations.push(Observation::Shared {
            address: GuestAddr(access.address),
            size: access.size as u8,
            writes: usage != Use::Read,
            misses: cost.misses,
            cycles: cost.cycles,
            place: self.place(at),
        });
    }

    fn observe_miss(&mut self, at: Occurrence, access: Access, cost: MissCost) {
        if self.plan.data_misses && self.thread.strand.is_collecting() {
            let (address, place) = (GuestAddr(access.address), self.place(at));
            self.observations.push(Observation::Missed { address, cost, place });
        }
    }

    /// The shared clock when the thread's `CyExec` total was `executed`, for a record being replayed.
    fn time_at(&mut self, executed: u64) -> u64 {
        self.shared_clock() + executed.saturating_sub(self.moment().executed)
    }

    fn moment(&mut self) -> Moment {
        Moment { stamp: self.clock, executed: self.total(Event::CyExec) }
    }

    fn accesses(&mut self) -> [u64; 2] {
        [self.total(Event::Dr), self.total(Event::Dw)]
    }

    fn total(&mut self, event: Event) -> u64 {
        let column = self.columns[event as usize];
        column.map_or(0, |column| self.thread.strand.totals()[usize::from(column)])
    }
}
