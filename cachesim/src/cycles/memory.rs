//! `CyMem`: the cycles that first-level misses add to execution.
//!
//! A miss is served by L2, LL or RAM, and then costs one of three things. Part of a stream that
//! the prefetcher has found, it costs the time to move the line. If the program cannot go on
//! without it, it costs the whole latency. Otherwise it shares the latency with the misses that
//! fit in the instruction window beside it. Work done meanwhile hides some of the first and last.

use super::machine::MemoryParameters;
use super::residency::{FreshPages, PAGE_BITS, Prefetcher, Tags};
use super::{Machine, TICKS_PER_CYCLE};
use crate::{Access, AccessKind};

/// Two misses this few instructions apart are taken to be in one round of their loop.
const ONE_ROUND: u32 = 32;
const TLB_WAYS: u32 = 4;
/// Stores leave in order, so fewer of their misses overlap.
const PARALLEL_WRITES: u32 = 4;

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
}

/// What the code around an access says about the cost of its misses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MemoryHint {
    dependence: Dependence,
    /// The ticks that an instruction takes around here.
    pace: u8,
}

impl MemoryHint {
    pub(super) fn new(dependence: Dependence, ticks_per_instruction: u64) -> Self {
        Self { dependence, pace: u8::try_from(ticks_per_instruction).unwrap_or(u8::MAX) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct L1Miss {
    pub access: Access,
    /// The address of the instruction.
    pub instruction: u64,
    /// The running instruction count.
    pub time: u64,
    pub hint: MemoryHint,
    pub missed_last_level: bool,
}

/// A core's L2, TLB and prefetcher, and the misses that it has in flight.
#[derive(Clone)]
pub struct MemoryTiming {
    parameters: MemoryParameters,
    load_latency: u32,
    /// The instructions that get under way behind a miss: half the window, since other queues
    /// fill first.
    reach: u32,
    line_bits: u32,
    l2: Tags,
    tlb: Tags,
    prefetcher: Prefetcher,
    fresh_pages: FreshPages,
    last_data_miss: u64,
    /// The instruction and latency of the last read miss, if that was beside a chase.
    beside_chase: (u64, u32),
}

impl MemoryTiming {
    pub fn new(machine: &Machine) -> Self {
        Self {
            parameters: machine.memory,
            load_latency: machine.core.load_latency,
            reach: machine.core.window.div_ceil(2),
            line_bits: machine.l2.line_bits(),
            l2: Tags::new(machine.l2.sets(), machine.l2.ways()),
            tlb: Tags::new(machine.memory.tlb_entries.div_ceil(TLB_WAYS), TLB_WAYS),
            prefetcher: Prefetcher::new(machine.l2.line_bits()),
            fresh_pages: FreshPages::new(),
            last_data_miss: 0,
            beside_chase: (0, 0),
        }
    }

    /// The cycles that a miss adds. Call it for each, in program order.
    #[inline(always)]
    pub fn miss(&mut self, miss: L1Miss) -> u32 {
        let (latency, transfer) = self.serve(miss.access.address, miss.missed_last_level);
        self.price(miss, latency, transfer)
    }

    /// The same for a line that comes from another core, with this latency.
    pub fn miss_in_other_core(&mut self, miss: L1Miss, latency: u32) -> u32 {
        self.serve(miss.access.address, false);
        self.price(miss, latency, latency / self.parameters.parallel_misses)
    }

    /// Whether L2 holds a line. With `removes`, it then no longer does.
    pub(crate) fn snoop(&mut self, address: u64, removes: bool) -> bool {
        self.l2.snoop(address >> self.line_bits, removes)
    }

    /// Exchanges all that is a core's own. Which pages are new is the same for every core.
    pub fn swap_cores(&mut self, other: &mut Self) {
        std::mem::swap(self, other);
        std::mem::swap(&mut self.fresh_pages, &mut other.fresh_pages);
    }

    #[inline(always)]
    fn price(&mut self, miss: L1Miss, latency: u32, transfer: u32) -> u32 {
        let Access { address, kind, .. } = miss.access;
        let streams = self.prefetcher.continues_stream(address);
        if kind == AccessKind::Fetch {
            // The branch predictor runs ahead of the decoder, and fetches as it goes.
            return if streams { transfer } else { latency / 2 };
        }
        let since = miss.time.wrapping_sub(std::mem::replace(&mut self.last_data_miss, miss.time));
        let gap = since.min(self.reach.into()) as u32;
        let work = gap * u32::from(miss.hint.pace) / TICKS_PER_CYCLE;
        let strides = self.prefetcher.continues_stride(miss.instruction, address);
        if streams || strides {
            return transfer.saturating_sub(work / 2);
        }
        match miss.hint.dependence {
            Dependence::Store => (latency / PARALLEL_WRITES).saturating_sub(work / 2),
            Dependence::Chasing | Dependence::BesideChase => self.chase(&miss, latency, gap),
            // From a third of the latency in a burst of misses, to two thirds alone.
            Dependence::Unknown => latency * (self.reach + gap) / (3 * self.reach),
            Dependence::Independent => {
                let queued = transfer.max(latency / self.parameters.parallel_misses);
                queued.max(latency * gap / self.reach).saturating_sub(work)
            }
        }
    }

    /// The latency beyond that of a hit, and the time to move a line, from where the line is.
    #[inline(always)]
    fn serve(&mut self, address: u64, missed_last_level: bool) -> (u32, u32) {
        let memory = &self.parameters;
        let in_l2 = self.l2.touch(address >> self.line_bits);
        let (latency, transfer) = if missed_last_level && !self.fresh_pages.first_use(address) {
            (memory.ram_latency, memory.ram_transfer)
        } else if in_l2 {
            (memory.l2_latency, memory.l2_transfer)
        } else {
            (memory.ll_latency, memory.ll_transfer)
        };
        let walk = if self.tlb.touch(address >> PAGE_BITS) { 0 } else { memory.page_walk };
        ((latency + walk).saturating_sub(self.load_latency), transfer)
    }

    /// The loads that one round makes from one pointer overlap each other, but not the next round.
    fn chase(&mut self, miss: &L1Miss, latency: u32, gap: u32) -> u32 {
        let is_beside = miss.hint.dependence == Dependence::BesideChase;
        let in_flight = (miss.instruction, if is_beside { latency } else { 0 });
        let (other, its_latency) = std::mem::replace(&mut self.beside_chase, in_flight);
        let overlaps = other != miss.instruction && gap < ONE_ROUND;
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
                instruction: 0x1000,
                time: step * gap,
                hint: MemoryHint::new(dependence, 25),
                missed_last_level: from_ram || step < LINES,
            }))
        });
        (Vec::from_iter(costs)[LINES as usize..].iter().sum::<u64>() + LINES / 2) / LINES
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
    fn only_the_first_use_of_a_new_line_is_spared_the_trip_to_ram() {
        let mut pages = FreshPages::new();
        let uses = [0x5000, 0x5040, 0x5008, 0x5040].map(|address| pages.first_use(address));
        assert_eq!(uses, [true, true, false, false]);
    }
}
