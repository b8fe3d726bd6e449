//! Runs each thread on its own core's models, and prices the lines that move between cores.

use std::mem::swap;
use std::ops::Range;

use emul_cachesim::{
    Access, AccessKind, Claim, Coherence, Cycles, Instructions, MemoryTiming, Moment, PER_CYCLE,
    SliceTimes, Ticks, Traffic, Transfers, Use,
};

use super::{SimulatedMachine, Site};
use crate::Plan;
use crate::execution::{Placement, SliceReport};

/// One access to a watched line is sampled for so many instructions, within these bounds.
const INSTRUCTIONS_PER_SAMPLE: u64 = 96;
const FEWEST_SAMPLES: u64 = 6;
const MOST_SAMPLES: u64 = 64;
/// The speed of execution is kept as the cycles for this many instructions.
const SPEED_UNIT: u64 = 16;
/// A slice this short says nothing about that speed.
const SHORT_SLICE: Instructions = Instructions(32);

/// How far the current thread had come when generated code was last entered or left.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::meter) struct Now {
    /// These two are the whole run's.
    pub stamp: Ticks,
    pub instructions: Instructions,
    /// The thread's `Cy`, and its running total of `CyExec`.
    pub cycles: Cycles,
    pub executed: Cycles,
    /// Its running totals of `Dr` and `Dw`.
    pub accesses: [u64; 2],
}

impl Now {
    pub(in crate::meter) fn moment(self) -> Moment {
        Moment { stamp: self.stamp.0, executed: self.executed.0 }
    }
}

/// A line had to come from another core.
#[derive(Clone, Debug)]
pub(in crate::meter) struct CoherenceMiss {
    pub usage: Use,
    pub cycles: u32,
    /// The other core had just used the line.
    pub was_in_use: bool,
    /// On the shared clock. Empty unless the thread came too early for the write that it saw.
    pub wait: Range<Cycles>,
}

/// What an access has put on its thread's clock, though not in `Cy`.
#[derive(Clone, Copy, Default)]
pub(in crate::meter) struct Delays {
    pub page_fault: u32,
    pub traffic: Option<Traffic>,
}

pub(super) struct Cores {
    coherence: Coherence,
    /// The shared clock, less the running thread's own cycles. It wraps.
    origin: Cycles,
    /// The start of the current slice: for its thread, and on the shared clock.
    began: Now,
    start: Cycles,
    is_paced: bool,
    /// `CyExec` for [`SPEED_UNIT`] instructions, in the last slice.
    speed: u64,
    /// A write is priced before it is probed, and its miss must not pay for the line again.
    last_paid: PaidLine,
    report: SliceReport,
    /// Not yet observed.
    delays: Option<Delays>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct PaidLine {
    line: u64,
    time: Instructions,
}

/// An access that needs a line which another core has.
struct Contest<'a> {
    site: Site<'a>,
    access: Access,
    usage: Use,
    claim: Claim,
    /// On the shared clock.
    time: Cycles,
}

impl Cores {
    pub(super) fn new(plan: &Plan) -> Option<Self> {
        let (machine, caches) = plan.cycles.as_ref().zip(plan.caches).filter(|_| plan.cores)?;
        Some(Self {
            coherence: Coherence::new(machine, caches),
            origin: Cycles(0),
            began: Now::default(),
            start: Cycles(0),
            is_paced: false,
            speed: SPEED_UNIT,
            last_paid: PaidLine::default(),
            report: SliceReport::default(),
            delays: None,
        })
    }

    pub(super) fn empty_caches(&mut self) {
        self.coherence.empty_caches();
    }

    pub(super) fn prefetch(&self, address: u64) -> u32 {
        if address == 0 { 0 } else { self.coherence.peek(address) }
    }

    /// The shared clock when the thread's `CyExec` total was `executed`, which is now or later.
    fn time_at(&self, now: Now, executed: Cycles) -> Cycles {
        self.origin.wrapping_add(now.cycles) + executed.saturating_sub(now.executed)
    }

    /// The kernel's work is part of the thread's time, but not of `Cy`.
    fn fault_in(&mut self, claim: Claim) {
        if claim.is_new_page {
            let cycles = self.coherence.costs().page_fault;
            self.delay(Cycles(cycles.into()));
            self.delays.get_or_insert_default().page_fault += cycles;
        }
    }

    /// The record of a miss has no `CyExec` total, so that is estimated.
    fn time_of_miss(&self, site: Site<'_>, now: Now) -> Cycles {
        let since = site.time.saturating_sub(now.instructions).0 * self.speed / SPEED_UNIT;
        self.time_at(now, now.executed + Cycles(since))
    }

    fn share_bandwidth(&mut self, time: Cycles) {
        let traffic = self.coherence.share_bandwidth(time.0);
        let stall = traffic.stalls.map(u64::from).iter().sum();
        self.delay(Cycles(stall));
        self.report.has_waited_for_bandwidth |= stall > 0;
        self.delays.get_or_insert_default().traffic = Some(traffic);
    }

    fn delay(&mut self, cycles: Cycles) {
        self.origin = self.origin.wrapping_add(cycles);
        self.report.delay += cycles.0;
    }

    /// Claims the one or two lines of an access that has missed.
    fn claim_lines(&mut self, access: Access) -> Claim {
        let writes = access.kind == AccessKind::Write;
        let last_byte = access.address.wrapping_add(u64::from(access.size) - 1);
        let [first, last] = [access.address, last_byte].map(|byte| self.coherence.line_of(byte));
        let mut claim = self.coherence.claim(first, writes);
        if last != first {
            let upper = self.coherence.claim(last, writes);
            claim = if claim.is_coherence_miss || claim.is_new_page { claim } else { upper };
        }
        self.fault_in(claim);
        claim
    }

    fn transfer(&mut self, contest: Contest<'_>, memory: &mut MemoryTiming) -> CoherenceMiss {
        let Contest { site, access, usage, claim, time } = contest;
        let latency = self.coherence.costs().line_transfer;
        let mut cycles =
            memory.miss_in_other_core(site.miss(access, false), latency).div_ceil(PER_CYCLE);
        let is_atomic = site.instruction.role == crate::counts::Role::Atomic;
        if claim.is_contested || is_atomic {
            cycles = self.coherence.contested_transfer(usage) as u32;
        }
        let wait = time..if self.is_paced { time } else { time.max(Cycles(claim.written_at)) };
        self.delay(wait.end - wait.start);
        let disturbed = self.coherence.take_disturbed();
        self.report.disturbed.extend(disturbed.map(|core| (core as u32, wait.end.0)));
        CoherenceMiss { usage, cycles, was_in_use: claim.was_in_use, wait }
    }
}

impl SimulatedMachine {
    /// Swaps in the models of the core that the thread is to run on, for about `length`.
    pub(in crate::meter) fn begin_slice(&mut self, on: Placement, length: Instructions, now: Now) {
        let Self { cores: Some(cores), timing: Some(timing), tables, .. } = self else { return };
        cores.coherence.switch_to(on.core as usize, |other| {
            swap(tables, &mut other.tables);
            timing.memory.swap_cores(&mut other.memory);
        });
        let samples = (length.0 / INSTRUCTIONS_PER_SAMPLE).clamp(FEWEST_SAMPLES, MOST_SAMPLES);
        cores.coherence.begin_slice(now.stamp.0, samples as u32, tables);
        (cores.began, cores.start, cores.is_paced) = (now, Cycles(on.clock), on.is_paced);
        cores.origin = cores.start.wrapping_sub(now.cycles);
    }

    pub(in crate::meter) fn end_slice(&mut self, now: Now) -> SliceReport {
        let Some(cores) = &mut self.cores else { return SliceReport::default() };
        let (began, end) = (cores.began, cores.time_at(now, now.executed));
        let times = SliceTimes {
            began: began.moment(),
            ended: now.moment(),
            start: cores.start.0,
            end: end.0,
        };
        cores.report.is_contended |= cores.coherence.end_slice(times, &mut self.tables);
        let length = (now.stamp - began.stamp).instructions();
        if length > SHORT_SLICE {
            cores.speed = (now.executed - began.executed).0 * SPEED_UNIT / length.0;
        }
        let [has_read, has_written] = [0, 1].map(|kind| now.accesses[kind] != began.accesses[kind]);
        let has_unread_news = cores.coherence.has_unread_news();
        SliceReport { has_read, has_written, has_unread_news, ..std::mem::take(&mut cores.report) }
    }

    /// The shared clock when the thread's `CyExec` total was `executed`, which is now or later.
    /// Without cores it is the thread's own.
    pub(in crate::meter) fn time_at(&self, now: Now, executed: Cycles) -> Cycles {
        self.cores.as_ref().map_or(now.cycles, |cores| cores.time_at(now, executed))
    }

    /// The running core waits from this time on, or with `None` works again.
    pub(in crate::meter) fn set_resting(&mut self, stamp: Ticks, since: Option<Cycles>) {
        if let Some(cores) = &mut self.cores {
            cores.coherence.set_resting(stamp.0, since.map(|since| since.0));
        }
    }

    /// The core writes a line that it is not known to own.
    pub(in crate::meter) fn claim_for_write(
        &mut self,
        site: Site<'_>,
        (access, usage): (Access, Use),
        now: Now,
        executed: Cycles,
    ) -> Option<CoherenceMiss> {
        let (cores, timing) = self.cores.as_mut().zip(self.timing.as_mut())?;
        let line = cores.coherence.line_of(access.address);
        let claim = cores.coherence.claim(line, true);
        cores.report.has_claimed = true;
        cores.coherence.count_write(line, claim);
        cores.fault_in(claim);
        claim.is_coherence_miss.then(|| {
            cores.last_paid = PaidLine { line, time: site.time };
            let time = cores.time_at(now, executed);
            cores.transfer(Contest { site, access, usage, claim, time }, &mut timing.memory)
        })
    }

    /// [`Self::memory_cycles`] for a data access that may have to get its line from another core.
    #[inline]
    pub(in crate::meter) fn shared_memory_cycles(
        &mut self,
        site: Site<'_>,
        access: Access,
        missed_last_level: bool,
        now: impl FnOnce() -> Now,
    ) -> (u32, Option<CoherenceMiss>) {
        if let Some((cores, timing)) = self.cores.as_mut().zip(self.timing.as_mut()) {
            let claim = cores.claim_lines(access);
            if claim.is_coherence_miss {
                let time = cores.time_of_miss(site, now());
                let usage = if access.kind == AccessKind::Write { Use::Modify } else { Use::Read };
                let contest = Contest { site, access, usage, claim, time };
                let miss = cores.transfer(contest, &mut timing.memory);
                return (miss.cycles * PER_CYCLE, Some(miss));
            }
            let line = cores.coherence.line_of(access.address);
            if cores.last_paid == (PaidLine { line, time: site.time }) {
                return (0, None);
            }
            if cores.coherence.count_miss((line, claim), missed_last_level, &mut timing.memory) {
                cores.share_bandwidth(cores.time_of_miss(site, now()));
            }
        }
        (self.memory_cycles(site, access, missed_last_level), None)
    }

    #[inline]
    pub(in crate::meter) fn take_delays(&mut self) -> Option<Delays> {
        self.cores.as_mut()?.delays.take()
    }

    pub(crate) fn note_progress(&mut self) {
        self.cores.iter_mut().for_each(|cores| cores.report.has_progressed = true);
    }

    pub(in crate::meter) fn has_cores(&self) -> bool {
        self.cores.is_some()
    }

    /// Stops watching the line at `address`, and says whether it was watched.
    pub(in crate::meter) fn unwatch(&mut self, address: u64) -> bool {
        let Some(cores) = &self.cores else { return false };
        self.tables.set_watched(cores.coherence.line_of(address), false)
    }

    /// An access to a watched line. See [`Coherence::sample`].
    pub(in crate::meter) fn sample_watched(
        &mut self,
        address: u64,
        usage: Use,
        at: Moment,
    ) -> Option<(bool, Transfers)> {
        let coherence = &mut self.cores.as_mut()?.coherence;
        Some(coherence.sample(coherence.line_of(address), usage, at))
    }
}
