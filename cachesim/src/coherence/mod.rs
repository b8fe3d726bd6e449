//! Several cores' private caches, kept coherent.
//!
//! A line has one writer or any number of readers. A *coherence miss* is a read of a line that
//! another core's D1 or L2 holds modified, or a write to a line that another holds at all. One core
//! runs at a time, and whoever drives it has its models meanwhile.

mod bandwidth;
mod contention;
mod directory;

pub use bandwidth::Traffic;
pub use contention::{Moment, SliceTimes, Transfers};

use crate::{Caches, CoreTables, Machine, MemoryTiming, ThreadCosts};
use bandwidth::Bandwidth;
use contention::Contention;
use directory::{Directory, Entry, Holders};

/// The store buffer hides all but one part in this many of a store's wait for its line.
const BUFFERED_STORES: u64 = 8;
/// A line is in use if its core has touched it in about this many ticks of its own.
const RECENT: u64 = 8000;
/// A write this many ticks before a thread waits is taken to announce that it does.
const JUST_BEFORE: u64 = 2000;
const LOST_LINES: usize = 2048;
const PAGE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Read,
    Modify,
    Store,
    /// A `Modify` that cannot wait in the store buffer with others.
    Atomic,
}

pub struct CoreModels {
    pub tables: CoreTables,
    pub memory: MemoryTiming,
}

/// What it took to get a line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    pub is_coherence_miss: bool,
    /// No core has used it before, and none has used its page.
    pub is_new_line: bool,
    pub is_new_page: bool,
    /// Another core had just used it.
    pub was_in_use: bool,
    /// That core is still at work, so no prefetch could have kept the line.
    pub is_contested: bool,
    /// It was written by a core that has waited since this time. One that reads it earlier has only
    /// been run too late.
    pub written_at: u64,
}

struct Core {
    /// `None` for the running core.
    models: Option<Box<CoreModels>>,
    /// Watched lines that are still in D1, though another core has written them.
    lost: Vec<u64>,
    /// The stamps at the start of its last slice, and of two earlier ones.
    slice_began: u64,
    marks: [u64; 2],
    ticks_since_mark: u64,
    /// The stamp and the time at which it stopped working, if it has.
    rests_since: Option<(u64, u64)>,
    /// The lines that it has lost while it waited. It was told when those were written.
    polled: Vec<u64>,
}

pub struct Coherence {
    machine: Machine,
    caches: Caches,
    directory: Directory,
    contention: Contention,
    bandwidth: Bandwidth,
    cores: Vec<Core>,
    running: usize,
    /// The waiting cores that have lost a line which they were polling.
    disturbed: Vec<usize>,
}

impl Core {
    fn new(models: Option<Box<CoreModels>>) -> Self {
        let lost = vec![0; LOST_LINES];
        Self {
            models,
            lost,
            slice_began: 0,
            marks: [0; 2],
            ticks_since_mark: 0,
            rests_since: None,
            polled: Vec::new(),
        }
    }
}

impl Coherence {
    pub const MOST_CORES: u32 = 256;

    /// Core 0 is running.
    pub fn new(machine: &Machine, caches: Caches) -> Self {
        Self {
            machine: machine.clone(),
            caches,
            directory: Directory::default(),
            contention: Contention::default(),
            bandwidth: Bandwidth::new(&machine.threads, caches.d1.line_bits()),
            cores: vec![Core::new(None)],
            running: 0,
            disturbed: Vec::new(),
        }
    }

    pub fn costs(&self) -> &ThreadCosts {
        &self.machine.threads
    }

    /// The cycles for a line that another core is using.
    pub fn contested_transfer(&self, usage: Use) -> u64 {
        u64::from(self.costs().line_transfer)
            / if usage == Use::Store { BUFFERED_STORES } else { 1 }
    }

    /// `exchange` swaps the running core's models for those of `core`.
    pub fn switch_to(&mut self, core: usize, exchange: impl FnOnce(&mut CoreModels)) {
        while self.cores.len() <= core {
            let mut tables = CoreTables::new(&self.caches);
            tables.tabulate_contests();
            self.cores.push(Core::new(Some(Box::new(CoreModels {
                tables,
                memory: MemoryTiming::new(&self.machine, self.caches.ll),
            }))));
        }
        if let Some(mut models) = self.cores[core].models.take() {
            exchange(&mut models);
            self.cores[self.running].models = Some(models);
            self.running = core;
        }
    }

    /// Empties the caches of the cores that are not running.
    pub fn empty_caches(&mut self) {
        for models in self.cores.iter_mut().filter_map(|core| core.models.as_mut()) {
            models.tables.empty_caches();
            models.memory.empty(&self.machine);
        }
    }

    /// `allowance` is how many accesses to watched lines are to be sampled.
    pub fn begin_slice(&mut self, stamp: u64, allowance: u32, tables: &mut CoreTables) {
        let core = &mut self.cores[self.running];
        core.slice_began = stamp;
        if core.ticks_since_mark >= RECENT {
            (core.marks, core.ticks_since_mark) = ([core.marks[1], stamp], 0);
        }
        tables.allow_watching(allowance);
        self.contention.begin_slice(allowance);
    }

    /// Says whether the slice used a watched line.
    pub fn end_slice(&mut self, slice: SliceTimes, tables: &mut CoreTables) -> bool {
        self.cores[self.running].ticks_since_mark += slice.ended.stamp - slice.began.stamp;
        let has_samples = self.contention.has_samples();
        self.contention.end_slice(self.running, slice, &self.machine.threads, tables);
        has_samples
    }

    /// The running core waits from this time on, or with `None` works again.
    pub fn set_resting(&mut self, stamp: u64, since: Option<u64>) {
        let Core { rests_since, polled, .. } = &mut self.cores[self.running];
        if since.is_none() {
            polled.clear();
        }
        *rests_since = since.map(|since| rests_since.unwrap_or((stamp, since)));
    }

    /// Whether the running core has lost a line while it waited, and has not read it again.
    pub fn has_unread_news(&self) -> bool {
        !self.cores[self.running].polled.is_empty()
    }

    pub fn take_disturbed(&mut self) -> impl Iterator<Item = usize> {
        self.disturbed.drain(..)
    }

    pub fn line_of(&self, address: u64) -> u64 {
        address & !u64::from(self.caches.d1.line() - 1)
    }

    /// A value of no meaning, whose reading makes the host fetch what a claim will need.
    #[inline]
    pub fn peek(&self, address: u64) -> u32 {
        self.directory.peek(address >> self.caches.d1.line_bits())
    }

    /// The running core has missed on a line, or writes one that it is not known to own.
    #[inline]
    pub fn claim(&mut self, line: u64, writes: bool) -> Claim {
        let own = self.running;
        let bits = self.caches.d1.line_bits();
        let entry = self.directory.entry(line >> bits);
        let holders = match entry.holders() {
            Holders::Writer(core) if core == own => return Claim::default(),
            Holders::Nobody if !writes => Holders::Reader(own),
            Holders::Reader(core) if !writes && core == own => return Claim::default(),
            Holders::Reader(_) | Holders::Readers if !writes => Holders::Readers,
            Holders::Nobody => Holders::Writer(own),
            Holders::Reader(core) if core == own => Holders::Writer(own),
            _ => return self.take_from_others(line, writes),
        };
        let before = std::mem::replace(entry, Entry::new(holders, entry.heat()));
        let is_new_line = before.holders() == Holders::Nobody;
        let is_new_page =
            is_new_line && self.directory.is_alone(line >> bits, (PAGE >> bits).max(1));
        Claim { is_new_line, is_new_page, ..Claim::default() }
    }

    /// The running core writes a line for the first time in a while.
    #[inline]
    pub fn count_write(&mut self, line: u64, claim: Claim) {
        self.bandwidth.wrote(line, claim.is_new_line);
    }

    /// Counts the traffic of a first-level miss, before `memory` has served it. Says whether it is
    /// time to [`Self::share_bandwidth`].
    #[inline]
    pub fn count_miss(
        &mut self,
        (line, claim): (u64, Claim),
        missed_last_level: bool,
        memory: &mut MemoryTiming,
    ) -> bool {
        (missed_last_level || !memory.snoop(line, false))
            && self.bandwidth.fetched(line, missed_last_level, claim.is_new_line)
    }

    /// Moves the lines that have been counted, at this time on the shared clock.
    pub fn share_bandwidth(&mut self, time: u64) -> Traffic {
        self.bandwidth.settle(time)
    }

    /// An access to a watched line. Gives whether the core had lost the line, and what the access
    /// pays for the transfers that switches of core do not show.
    pub fn sample(&mut self, line: u64, usage: Use, at: Moment) -> (bool, Transfers) {
        let index = self.lost_index(line);
        let lost = &mut self.cores[self.running].lost[index];
        let was_lost = *lost == line;
        if was_lost {
            *lost = 0;
        }
        (was_lost, self.contention.sample((self.running, line), usage, at, &self.machine.threads))
    }

    fn lost_index(&self, line: u64) -> usize {
        (line >> self.caches.d1.line_bits()) as usize % LOST_LINES
    }

    #[inline(never)]
    fn take_from_others(&mut self, line: u64, writes: bool) -> Claim {
        let (number, lost_index) = (line >> self.caches.d1.line_bits(), self.lost_index(line));
        let entry = *self.directory.entry(number);
        let others = match entry.holders() {
            Holders::Reader(core) | Holders::Writer(core) => core..core + 1,
            _ => 0..self.cores.len(),
        };
        let polled = &mut self.cores[self.running].polled;
        let was_polling =
            polled.iter().position(|&it| it == line).map(|it| polled.swap_remove(it)).is_some();
        let mut claim = Claim::default();
        for other in others {
            let core = &mut self.cores[other];
            let Some(models) = &mut core.models else { continue };
            models.tables.disown(line);
            claim.is_coherence_miss |= models.memory.snoop(line, writes);
            let Some(stamp) = models.tables.last_use(line) else { continue };
            claim.is_coherence_miss = true;
            let is_in_use = stamp >= core.marks[0];
            claim.was_in_use |= is_in_use;
            claim.is_contested |= is_in_use && core.rests_since.is_none();
            if is_in_use && entry.heat() == Entry::HOT {
                models.tables.set_watched(line, true);
                if writes {
                    core.lost[lost_index] = line;
                }
            } else if writes {
                models.tables.invalidate(line);
            }
            let Some((rest_stamp, rest_time)) = core.rests_since else { continue };
            // One round of a spin may take several slices, as when it pauses and then yields.
            if writes && stamp >= core.slice_began.min(rest_stamp) {
                self.disturbed.push(other);
                if !core.polled.contains(&line) {
                    core.polled.push(line);
                }
            }
            if !was_polling
                && entry.holders() == Holders::Writer(other)
                && stamp + JUST_BEFORE >= rest_stamp
                && !self.contention.is_busy_with(other, line)
            {
                claim.written_at = rest_time;
            }
        }
        let holders = match (writes, claim.is_coherence_miss) {
            (true, _) => Holders::Writer(self.running),
            (false, true) => Holders::Readers,
            (false, false) => Holders::Reader(self.running),
        };
        let heat = if claim.was_in_use { entry.heat() + 1 } else { 0 };
        *self.directory.entry(number) = Entry::new(holders, heat);
        claim
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::{Access, AccessKind};

    /// With so few lines nothing is evicted, so the textbook protocol needs no caches.
    #[test]
    fn misses_are_those_of_the_plain_protocol() {
        let machine = Machine::default();
        let mut coherence = Coherence::new(&machine, machine.caches);
        let mut tables = CoreTables::new(&machine.caches);
        let mut lines: BTreeMap<u64, (BTreeSet<usize>, bool)> = BTreeMap::new();
        let (mut state, mut seen) = (1_u64, [0; 2]);
        for step in 1..20_000 {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let (core, writes) = ((state >> 40) as usize % 5, state >> 62 == 0);
            let (line, stamp) = (0x10_0000 + (state >> 20) % 40 * 64, step * 4);
            coherence.switch_to(core, |models| std::mem::swap(&mut models.tables, &mut tables));
            let usage = if writes { Use::Store } else { Use::Read };
            let was_lost = tables.set_watched(line, false)
                && coherence.sample(line, usage, Moment::default()).0;
            let access = Access { address: line, size: 8, kind: AccessKind::Read };
            let missed = tables.data_misses(access, stamp) || was_lost;
            let is_coherence_miss =
                (missed || writes) && coherence.claim(line, writes).is_coherence_miss;

            let (holders, is_dirty) = lines.entry(line).or_default();
            let is_elsewhere = holders.iter().any(|&holder| holder != core);
            assert_eq!(missed, !holders.contains(&core), "step {step}");
            assert_eq!(is_coherence_miss, is_elsewhere && (writes || *is_dirty), "step {step}");
            *is_dirty = writes || *is_dirty && !is_elsewhere;
            holders.retain(|_| !writes);
            holders.insert(core);
            seen[usize::from(is_coherence_miss)] += 1;
        }
        assert!(seen.iter().all(|&count| count > 1000), "{seen:?}");
    }
}
