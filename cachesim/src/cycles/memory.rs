//! `CyMem`: the cycles that first-level misses add to execution.
//!
//! A miss is served by L2, LL or RAM, and then costs one of three things. Part of a stream that
//! the prefetcher has found, it costs the time to move the line. If the program cannot go on
//! without it, it costs the whole latency. Otherwise it shares the latency with the misses that
//! fit in the instruction window beside it. Work done meanwhile hides some of the first and last.

use super::residency::{FreshPages, PAGE_BITS, Pattern, Prefetcher, Tags};
use super::samples::Sampler;
use super::{Cause, Machine, MissSample, PER_CYCLE, Stride};
use crate::{Access, AccessKind};

/// Two misses this few instructions apart are taken to be in one round of their loop.
const ONE_ROUND: u32 = 32;
const TLB_WAYS: u32 = 4;
/// Of a page table.
const ENTRIES_PER_LINE: u64 = 8;
const HIDDEN_LATENCY: u32 = 4 * PER_CYCLE;
/// The levels that serve a miss.
const L2: usize = 0;
const LL: usize = 1;
const RAM: usize = 2;

/// What waits for an access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Dependence {
    /// It is not in a loop that we can see.
    #[default]
    Unknown,
    /// The next round of its loop can start without it.
    Independent,
    /// It yields the next address, as `node->next` does in a walk along a list.
    Chasing,
    /// Its address comes from such a load, as that of `node->value` does.
    BesideChase,
    /// It only stores. The kind of an access cannot say so, since the tools disagree on that of a
    /// read-modify-write.
    Store,
    /// It stores past the caches.
    NonTemporal,
    /// It is independent, and its loop prefetches. That is taken to be for this load, and in time.
    Prefetched,
}

/// What the code around an access says about the cost of its misses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MemoryHint {
    dependence: Dependence,
    /// The hundredths of a cycle that an instruction takes around here.
    pace: u8,
    /// Stands for the instruction's address, which would move with the layout.
    key: u8,
}

impl MemoryHint {
    pub(super) fn new(dependence: Dependence, pace: u64, key: u8) -> Self {
        Self { dependence, pace: u8::try_from(pace).unwrap_or(u8::MAX), key }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct L1Miss {
    pub access: Access,
    pub instruction: u64,
    /// The running instruction count.
    pub time: u64,
    pub hint: MemoryHint,
    pub missed_last_level: bool,
}

/// The times of a line from one level, in hundredths of a cycle.
#[derive(Clone, Copy)]
struct Source {
    /// Beyond that of a hit in D1.
    latency: u32,
    /// To move it, if nothing waits.
    transfer: u32,
    /// For each of many misses that overlap.
    queued: u32,
}

impl Source {
    fn new(machine: &Machine, latency: u32, transfer: u32) -> Self {
        let latency = latency.saturating_sub(machine.core.load_latency) * PER_CYCLE;
        let transfer = transfer * PER_CYCLE;
        Self { latency, transfer, queued: transfer.max(latency / machine.memory.parallel_misses) }
    }
}

/// A core's L2, TLB and prefetcher, and the misses that it has in flight.
#[derive(Clone)]
pub struct MemoryTiming {
    /// L2, LL and RAM.
    sources: [Source; 3],
    /// A page walk, if its entry is in L2 and if it is not.
    walks: [u32; 2],
    /// Code from beyond L2 has dropped out of the branch target buffer too.
    cold_code: u32,
    parallel_misses: u32,
    /// The instructions that get under way behind a miss: a third of the window, since other
    /// queues fill first.
    reach: u32,
    line_bits: u32,
    l2: Tags,
    tlb: Tags,
    prefetcher: Prefetcher,
    fresh_pages: FreshPages,
    sampler: Sampler,
    last_data_miss: u64,
    /// The key and latency of the last read miss, if that was beside a chase.
    beside_chase: (u8, u32),
}

impl MemoryTiming {
    pub fn new(machine: &Machine) -> Self {
        let memory = &machine.memory;
        Self {
            sources: [
                Source::new(machine, memory.l2_latency, memory.l2_transfer),
                Source::new(machine, memory.ll_latency, memory.ll_transfer),
                Source::new(machine, memory.ram_latency, memory.ram_transfer),
            ],
            walks: [0, 2 * memory.ll_latency].map(|more| (memory.page_walk + more) * PER_CYCLE),
            cold_code: machine.core.mispredict * PER_CYCLE * 5 / 2,
            parallel_misses: memory.parallel_misses,
            reach: machine.core.window.div_ceil(3),
            line_bits: machine.l2.line_bits(),
            l2: Tags::new(machine.l2.sets(), machine.l2.ways()),
            tlb: Tags::new(memory.tlb_entries.div_ceil(TLB_WAYS), TLB_WAYS),
            prefetcher: Prefetcher::new(machine.l2.line_bits()),
            fresh_pages: FreshPages::new(),
            sampler: Sampler::default(),
            last_data_miss: 0,
            beside_chase: (0, 0),
        }
    }

    /// The hundredths of a cycle that a miss adds. Call it for each, in program order.
    #[inline(always)]
    pub fn miss(&mut self, miss: L1Miss) -> u32 {
        let Access { address, kind, .. } = miss.access;
        let (level, walk) = self.serve(address, miss.missed_last_level);
        let source = self.sources[level];
        let (cycles, pattern) = match kind {
            // The branch predictor runs ahead of the decoder, and fetches as it goes.
            AccessKind::Fetch if level == L2 => {
                ((source.latency + walk) * 2 / 5, Pattern::Scattered)
            }
            AccessKind::Fetch => {
                let runs_on = self.prefetcher.continues_stream(address);
                (
                    source.latency + walk + if runs_on { 0 } else { self.cold_code },
                    Pattern::Scattered,
                )
            }
            _ => self.price(miss, source, walk),
        };
        if self.sampler.is_due(cycles) {
            self.sample(miss, cycles, self.cause(miss, level, walk, pattern));
        }
        cycles
    }

    /// Those since the last time.
    #[inline]
    pub fn samples(&mut self) -> &mut Vec<MissSample> {
        &mut self.sampler.taken
    }

    #[cold]
    fn cause(&self, miss: L1Miss, level: usize, walk: u32, pattern: Pattern) -> Cause {
        use Cause::*;
        let walk_share = walk * 100 / (walk + self.sources[level].latency).max(1);
        match pattern {
            _ if miss.access.kind == AccessKind::Fetch => Fetch,
            _ if miss.hint.dependence == Dependence::NonTemporal => RamBandwidth,
            Pattern::Stream => [L2Bandwidth, LastLevelBandwidth, RamBandwidth][level],
            _ if self.sampler.chance() < walk_share => PageWalks,
            _ => [L2Latency, LastLevelLatency, RamLatency][level],
        }
    }

    #[cold]
    fn sample(&mut self, miss: L1Miss, cycles: u32, cause: Cause) {
        let stride = match self.prefetcher.repeated_step(miss.hint.key) {
            Some(step) if step.unsigned_abs() > 1 << self.line_bits => Stride::of_step(step as u64),
            None if !cause.hides_execution() => Stride::Irregular,
            _ => Stride::Unknown,
        };
        let (instruction, cycles) = (miss.instruction, cycles.into());
        self.sampler.take(MissSample { instruction, cause, stride, cycles });
    }

    /// The same for data that comes from another core, with this latency in cycles.
    pub fn miss_in_other_core(&mut self, miss: L1Miss, latency: u32) -> u32 {
        self.serve(miss.access.address, false);
        let (latency, queued) = (latency * PER_CYCLE, latency * PER_CYCLE / self.parallel_misses);
        let (cycles, _) = self.price(miss, Source { latency, transfer: queued, queued }, 0);
        if self.sampler.is_due(cycles) {
            self.sample(miss, cycles, Cause::Coherence);
        }
        cycles
    }

    /// Whether L2 holds a line. With `removes`, it then no longer does.
    pub(crate) fn snoop(&mut self, address: u64, removes: bool) -> bool {
        self.l2.snoop(address >> self.line_bits, removes)
    }

    /// Exchanges all that is a core's own. Which pages are new is the same for every core.
    pub fn swap_cores(&mut self, other: &mut Self) {
        std::mem::swap(self, other);
        std::mem::swap(&mut self.fresh_pages, &mut other.fresh_pages);
        std::mem::swap(&mut self.sampler, &mut other.sampler);
    }

    /// The shares of a latency here were fitted to the accuracy benchmark.
    #[inline(always)]
    fn price(&mut self, miss: L1Miss, source: Source, walk: u32) -> (u32, Pattern) {
        let MemoryHint { dependence, pace, key } = miss.hint;
        let since = miss.time.wrapping_sub(std::mem::replace(&mut self.last_data_miss, miss.time));
        let gap = since.min(self.reach.into()) as u32;
        let work = gap * u32::from(pace);
        let pattern = self.prefetcher.pattern(key, miss.access.address);
        if dependence == Dependence::NonTemporal {
            return (self.sources[RAM].transfer.saturating_sub(work), pattern);
        }
        if pattern == Pattern::Stream {
            return (source.transfer.saturating_sub(work * 2 / 5), pattern);
        }
        let (latency, is_one_set) = (source.latency + walk, pattern == Pattern::OneSet);
        // Even from RAM it is the cache that such lines queue for.
        let one_set = u32::from(is_one_set) * source.latency.min(self.sources[LL].latency) / 4;
        let queued = (source.queued + walk / self.parallel_misses).max(one_set);
        let part = |of: u32| (u64::from(of) * u64::from(gap) / u64::from(self.reach)) as u32;
        // Where no loop shows a chain, the scheduler finds other work for this long.
        let exposed = latency.saturating_sub(HIDDEN_LATENCY);
        let cycles = match dependence {
            Dependence::Store | Dependence::NonTemporal => {
                (if is_one_set { latency / 2 } else { latency / 7 }).saturating_sub(work / 2)
            }
            Dependence::Chasing => self.chase(miss.hint, latency, gap),
            Dependence::BesideChase => self.chase(miss.hint, latency, gap).min(exposed),
            // From a third of the latency in a burst of misses, to all of it alone.
            Dependence::Unknown => exposed / 3 + part(exposed) * 2 / 3,
            Dependence::Independent => queued.max(part(latency)).saturating_sub(work * 3 / 4),
            Dependence::Prefetched => queued,
        };
        (cycles, pattern)
    }

    /// The level that has the line, and the time for a page walk.
    #[inline(always)]
    fn serve(&mut self, address: u64, missed_last_level: bool) -> (usize, u32) {
        let in_l2 = self.l2.touch(address >> self.line_bits);
        let level = match missed_last_level {
            true if !self.fresh_pages.first_use(address) => RAM,
            _ => usize::from(!in_l2),
        };
        let page = address >> PAGE_BITS;
        if self.tlb.touch(page) {
            return (level, 0);
        }
        // The page tables compete with the program for L2, under line numbers that it cannot have.
        (level, self.walks[usize::from(!self.l2.touch(1 << 62 | (page / ENTRIES_PER_LINE)))])
    }

    /// The loads that one round makes from one pointer overlap each other, but not the next round.
    fn chase(&mut self, hint: MemoryHint, latency: u32, gap: u32) -> u32 {
        let is_beside = hint.dependence == Dependence::BesideChase;
        let in_flight = (hint.key, if is_beside { latency } else { 0 });
        let (other, its_latency) = std::mem::replace(&mut self.beside_chase, in_flight);
        let overlaps = other != hint.key && gap < ONE_ROUND;
        latency.saturating_sub(if overlaps { its_latency } else { 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINES: u64 = 1000;

    /// The mean cost of reads `gap` instructions apart, in a second pass over the same lines.
    fn cost(lines: fn(u64) -> u64, dependence: Dependence, gap: u64, from_ram: bool) -> u64 {
        let mut timing = MemoryTiming::new(&Machine::default());
        let costs = (0..2 * LINES).map(|step| {
            let address = (1 << 30) + 64 * lines(step % LINES);
            u64::from(timing.miss(L1Miss {
                access: Access { address, size: 8, kind: AccessKind::Read },
                instruction: 0,
                time: step * gap,
                hint: MemoryHint::new(dependence, 25, 0),
                missed_last_level: from_ram || step < LINES,
            }))
        });
        let mean = Vec::from_iter(costs)[LINES as usize..].iter().sum::<u64>() / LINES;
        (mean + u64::from(PER_CYCLE / 2)) / u64::from(PER_CYCLE)
    }

    /// Over 256 KiB, in an order with no stride.
    fn scattered(step: u64) -> u64 {
        (step * 1021 + step * (step + 1) * 37) / 2 % 4096
    }

    /// All in one set of L2.
    fn conflicting(step: u64) -> u64 {
        step * 1024
    }

    #[test]
    fn a_chase_pays_the_latency_of_the_level_that_serves_it() {
        assert_eq!(cost(scattered, Dependence::Chasing, 4, false), 12 - 4);
        assert!((340..=356).contains(&cost(scattered, Dependence::Chasing, 4, true)));
        assert!(cost(conflicting, Dependence::Chasing, 4, false) > 50, "LL and a page walk");
    }

    #[test]
    fn independent_misses_overlap_while_they_fit_in_the_window() {
        let [dense, sparse] =
            [4, 500].map(|gap| cost(scattered, Dependence::Independent, gap, true));
        assert!(dense < 40 && sparse > 300, "{dense} and {sparse}");
    }

    #[test]
    fn streams_and_strides_cost_only_their_transfer() {
        for lines in [|step| step, |step| LINES - step, |step| step * 7] {
            assert!((10..=11).contains(&cost(lines, Dependence::Chasing, 4, true)));
        }
    }

    #[test]
    fn lines_that_are_whole_pages_apart_overlap_little() {
        let [pages, padded] = [|step| step * 128, |step| step * 129]
            .map(|lines| cost(lines, Dependence::Independent, 4, false));
        assert!(pages >= 10 && padded <= 2, "{pages} and {padded}");
    }

    #[test]
    fn a_page_walk_costs_more_when_the_page_table_is_not_cached() {
        let mut timing = MemoryTiming::new(&Machine::default());
        let walks = [0, 1, 0, 8].map(|page| timing.serve(page << PAGE_BITS, false).1 / PER_CYCLE);
        assert_eq!(walks, [150, 50, 0, 150]);
    }

    #[test]
    fn a_prefetched_load_and_a_non_temporal_store_cost_only_their_turn() {
        assert!((25..=27).contains(&cost(scattered, Dependence::Prefetched, 500, true)));
        assert_eq!(cost(scattered, Dependence::NonTemporal, 4, false), 10 - 1);
    }

    #[test]
    fn only_the_first_use_of_a_new_line_is_spared_the_trip_to_ram() {
        let mut pages = FreshPages::new();
        let uses = [0x5000, 0x5040, 0x5008, 0x5040].map(|address| pages.first_use(address));
        assert_eq!(uses, [true, true, false, false]);
    }
}
