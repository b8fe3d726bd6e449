//! `CyMem`: the cycles that first-level misses add to execution.
//!
//! A miss is served by L2, LL or RAM, and the core waits for the later of two things.
//!
//! - *Bandwidth.* Each line takes its turn on the way to the core. Work and waiting since the last
//!   miss have given it time for that.
//! - *Latency*, unless the prefetcher has found the stream. A miss opens a *window* of the
//!   instructions that the core can get under way behind it. Their work hides part of its latency,
//!   and their misses wait beside it.

use std::hint::select_unpredictable;

use super::aliases::Aliases;
use super::hint::{Dependence, furthest_reach};
use super::pages::{Frame, Frames, Tlb};
use super::patterns::{CrowdedStores, Pattern, Prefetcher};
use super::samples::Sampler;
use super::tags::Tags;
use super::{Cause, Machine, MemoryHint, MissSample, PER_CYCLE, Stride};
use crate::{Access, AccessKind, Geometry};

/// Two misses this few instructions apart are taken to be in one round of their loop.
const ONE_ROUND: u32 = 32;
/// In instructions. After this many, no miss is still under way.
const LONGEST_GAP: u64 = 1 << 12;
/// Of a page table.
const ENTRIES_PER_LINE: u64 = 8;
/// How many overlap. These and the shares of latencies below were fitted to the accuracy benchmark.
const PARALLEL_WALKS: u32 = 16;
const PARALLEL_WALKS_IN_SET: u32 = 4;
const PARALLEL_LOOK_UPS: u32 = 3;
/// What a jump to code beyond L2 costs the branch predictor.
const COLD_MISPREDICTIONS: u32 = 5;
/// The levels that serve a miss.
const L2: usize = 0;
const LL: usize = 1;
const RAM: usize = 2;
const OTHER_CORE: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct L1Miss {
    pub access: Access,
    /// Its address, which only labels samples.
    pub instruction: u64,
    /// The running instruction count.
    pub time: u64,
    pub hint: MemoryHint,
    pub missed_last_level: bool,
}

/// The times of a line from one level, in hundredths of a cycle.
#[derive(Clone, Copy, Default)]
struct Source {
    /// Beyond that of a hit in D1.
    latency: u32,
    /// Its turn, by [`Pattern`], for a load and for a store.
    turns: [[u32; 3]; 2],
}

impl Source {
    fn new(machine: &Machine, latency: u32, transfer: u32) -> Self {
        let beyond_hit =
            |latency: u32| latency.saturating_sub(machine.core.load_latency) * PER_CYCLE;
        let (memory, latency, transfer) =
            (&machine.memory, beyond_hit(latency), transfer * PER_CYCLE);
        let queued = transfer.max(latency / memory.parallel_misses);
        // Even from RAM it is the cache that the lines of one set queue for.
        let in_set = latency.min(beyond_hit(memory.ll_latency));
        // A line that is written has to leave D1 again, by the same way.
        let written = |turn: u32| turn.max(2 * memory.l2_transfer * PER_CYCLE);
        let loads = [queued, transfer, queued.max(in_set / 4)];
        let stores =
            [queued, transfer, queued.max(in_set / 4 + beyond_hit(memory.l2_latency))].map(written);
        Self { latency, turns: [loads, stores] }
    }
}

/// Where a miss finds its line.
#[derive(Clone, Copy)]
struct Service {
    level: usize,
    /// The times to ask the last TLB, and for a page walk.
    look_up: u32,
    walk: u32,
    frame: Frame,
}

/// The data misses that a core has under way. Times are in hundredths of a cycle.
#[derive(Clone, Copy, Default)]
struct InFlight {
    /// When the last was, in instructions.
    last: u64,
    /// Time in which lines could have come, and none was wanted.
    slack: u32,
    /// The instructions since the window opened, and how long the core has waited in it.
    window: u64,
    waited: u64,
    /// The key of the last miss, if that was beside a chase.
    beside_chase: Option<u8>,
}

impl InFlight {
    /// Gives what is left of a latency that nothing has foreseen, and perhaps opens a window.
    #[inline(always)]
    fn wait(&mut self, hint: MemoryHint, reach: u32, gap: u32, latency: u32) -> u32 {
        // The loads that one round makes from one pointer overlap each other, but not the next round.
        let is_beside = self.beside_chase.is_some_and(|key| key != hint.key) & (gap < ONE_ROUND);
        let opens = !is_beside & (self.window >= reach.into());
        self.window = select_unpredictable(opens, 0, self.window);
        self.waited = select_unpredictable(opens, 0, self.waited);
        let work = u32::from(!hint.is(Dependence::Uncertain)) * hint.reach() * hint.pace();
        u64::from(latency).saturating_sub(u64::from(work) + self.waited) as u32
    }
}

/// A core's L2, TLB and prefetcher, and the misses that it has in flight.
#[derive(Clone)]
pub struct MemoryTiming {
    /// By level.
    sources: [Source; 4],
    /// A page walk, if its entry is in L2 and if it is not.
    walks: [u32; 2],
    tlb_latency: u32,
    /// Code from beyond L2 has dropped out of the branch target buffer too.
    cold_code: u32,
    parallel_misses: u32,
    furthest_reach: u32,
    line_bits: u32,
    l2: Tags,
    tlb: Tlb,
    prefetcher: Prefetcher,
    in_flight: InFlight,
    crowded_stores: CrowdedStores,
    frames: Frames,
    aliases: Aliases,
    sampler: Sampler,
}

impl MemoryTiming {
    /// `ll` is the one that is simulated, which the user may have set.
    pub fn new(machine: &Machine, ll: Geometry) -> Self {
        let memory = &machine.memory;
        Self {
            sources: [
                Source::new(machine, memory.l2_latency, memory.l2_transfer),
                Source::new(machine, memory.ll_latency, memory.ll_transfer),
                Source::new(machine, memory.ram_latency, memory.ram_transfer),
                Source::default(),
            ],
            walks: [0, 2 * memory.ll_latency].map(|more| (memory.page_walk + more) * PER_CYCLE),
            cold_code: machine.core.mispredict * PER_CYCLE * COLD_MISPREDICTIONS,
            parallel_misses: memory.parallel_misses,
            furthest_reach: furthest_reach(&machine.core),
            line_bits: machine.l2.line_bits(),
            l2: Tags::new(machine.l2.sets(), machine.l2.ways()),
            tlb: Tlb::new([memory.first_tlb_entries, memory.tlb_entries]),
            tlb_latency: memory.tlb_latency * PER_CYCLE,
            prefetcher: Prefetcher::new(machine.l2.line_bits()),
            in_flight: InFlight::default(),
            crowded_stores: CrowdedStores::default(),
            frames: Frames::new(),
            aliases: Aliases::new(ll),
            sampler: Sampler::default(),
        }
    }

    pub fn empty(&mut self, machine: &Machine) {
        *self = Self::new(machine, self.aliases.ll());
    }

    /// The hundredths of a cycle that a miss adds. Call it for each, in program order.
    #[inline(always)]
    pub fn miss(&mut self, miss: L1Miss) -> u32 {
        let mut service = self.serve(miss.access, miss.missed_last_level);
        let (cycles, pattern) = match miss.access.kind {
            AccessKind::Fetch => {
                (self.price_fetch(miss.access.address, service), Pattern::Scattered)
            }
            _ => {
                let is_non_temporal = miss.hint.is(Dependence::NonTemporal);
                service.level = if is_non_temporal { RAM } else { service.level };
                self.price(miss, &mut service)
            }
        };
        if self.sampler.is_due(cycles) {
            std::hint::cold_path();
            self.sample(miss, cycles, self.cause(miss, service, pattern));
        }
        cycles
    }

    /// [`Self::miss`] for data that comes from another core, with this latency in cycles.
    pub fn miss_in_other_core(&mut self, miss: L1Miss, latency: u32) -> u32 {
        let mut service =
            Service { level: OTHER_CORE, look_up: 0, walk: 0, ..self.serve(miss.access, false) };
        let (latency, queued) = (latency * PER_CYCLE, latency * PER_CYCLE / self.parallel_misses);
        self.sources[OTHER_CORE] = Source { latency, turns: [[queued; 3]; 2] };
        let (cycles, _) = self.price(miss, &mut service);
        if self.sampler.is_due(cycles) {
            self.sample(miss, cycles, Cause::Coherence);
        }
        cycles
    }

    /// A line has been used unseen, so its next use is not its first.
    #[inline]
    pub fn note_used(&mut self, address: u64) {
        self.frames.note_used(address);
    }

    /// Puts a line in L2 and its page in the TLB, at no cost.
    pub fn catch_up(&mut self, address: u64) {
        self.serve(Access { address, size: 1, kind: AccessKind::Read }, false);
    }

    /// Those that have not been taken away.
    #[inline]
    pub fn samples(&mut self) -> &mut Vec<MissSample> {
        &mut self.sampler.taken
    }

    /// Whether L2 holds a line. With `removes`, it then no longer does.
    pub(crate) fn snoop(&mut self, address: u64, removes: bool) -> bool {
        let place = self.tlb.frame(address).map(|frame| frame.place(address));
        place.is_some_and(|place| self.l2.snoop(place >> self.line_bits, removes))
    }

    /// Exchanges all that is a core's own.
    pub fn swap_cores(&mut self, other: &mut Self) {
        std::mem::swap(self, other);
        std::mem::swap(&mut self.frames, &mut other.frames);
        std::mem::swap(&mut self.aliases, &mut other.aliases);
        std::mem::swap(&mut self.sampler, &mut other.sampler);
    }

    #[inline(always)]
    fn serve(&mut self, Access { address, kind, .. }: Access, missed_last_level: bool) -> Service {
        let (frame, [looks_up, walks]) =
            self.tlb.translate(address, kind == AccessKind::Fetch, &mut self.frames);
        let in_l2 = self.l2.touch(frame.place(address) >> self.line_bits);
        let mut level = usize::from(!in_l2);
        if missed_last_level {
            self.aliases.count_fill();
            level = if self.frames.first_use(frame, address) { level } else { RAM };
        }
        // The page tables compete with the program for L2, under line numbers that it cannot have.
        let entry = || 1 << 62 | (frame.number() / ENTRIES_PER_LINE);
        let walk = if walks { self.walks[usize::from(!self.l2.touch(entry()))] } else { 0 };
        Service { level, look_up: u32::from(looks_up) * self.tlb_latency, walk, frame }
    }

    #[inline(always)]
    fn price_fetch(&mut self, address: u64, Service { level, walk, frame, .. }: Service) -> u32 {
        let latency = self.sources[level].latency + walk;
        match level {
            // The branch predictor runs ahead of the decoder, and fetches as it goes.
            L2 => latency * 3 / 10,
            _ if self.prefetcher.continues_stream(frame, address) => latency,
            _ => latency + self.cold_code,
        }
    }

    /// It corrects the service's level, if the pattern shows that to be wrong.
    #[inline(always)]
    fn price(&mut self, miss: L1Miss, service: &mut Service) -> (u32, Pattern) {
        let pattern = self.prefetcher.pattern(miss.hint.key, service.frame, miss.access.address);
        let cycles = match pattern {
            Pattern::Stream => self.price_as(Pattern::Stream, miss, *service),
            Pattern::Scattered => self.price_as(Pattern::Scattered, miss, *service),
            Pattern::OneSet => {
                let (hint, place) = (miss.hint, service.frame.place(miss.access.address));
                let may_be_kept = service.level == RAM && !hint.is(Dependence::NonTemporal);
                if may_be_kept && self.aliases.is_kept(place) {
                    service.level = LL;
                }
                self.price_as(Pattern::OneSet, miss, *service)
            }
        };
        (cycles, pattern)
    }

    /// Each pattern gets a copy of this, so that none pays for the rules of another.
    #[inline(always)]
    fn price_as(&mut self, pattern: Pattern, miss: L1Miss, service: Service) -> u32 {
        use Dependence::*;
        let (hint, source, flight) = (miss.hint, &self.sources[service.level], &mut self.in_flight);
        let gap = miss.time.wrapping_sub(flight.last).min(LONGEST_GAP) as u32;
        let slack = (flight.slack + gap * hint.pace()).min(source.latency);
        let turns = &source.turns[usize::from(hint.is(Store))];
        flight.window += u64::from(gap);

        let (mut turn, mut for_latency, mut unseen) = (turns[Pattern::Stream as usize], 0, 0);
        // A stream's pages are looked up ahead of it.
        if pattern != Pattern::Stream {
            let Service { look_up, walk, .. } = service;
            let walking = match pattern {
                Pattern::OneSet => walk / PARALLEL_WALKS_IN_SET,
                _ => walk / PARALLEL_WALKS,
            };
            turn = (turns[pattern as usize] + walking).max(look_up / PARALLEL_LOOK_UPS);
            if !(hint.is(NonTemporal) | hint.is(Prefetched)) {
                // A step that repeats shows a loop that the code does not, as one around `memcpy`.
                let is_in_loop =
                    hint.is(Uncertain) && self.prefetcher.repeated_step(hint.key).is_some();
                let reach = if is_in_loop { self.furthest_reach } else { hint.reach() };
                for_latency = flight.wait(hint, reach, gap, source.latency + look_up + walk);
            }
            if (pattern == Pattern::OneSet) & hint.is(Store) {
                unseen = self.crowded_stores.missed(miss.time) * self.sources[L2].latency;
            }
        }
        let cycles = turn.saturating_sub(slack).max(for_latency);
        (flight.last, flight.slack) = (miss.time, slack + cycles - turn);
        flight.waited += u64::from(cycles);
        flight.beside_chase = hint.is(BesideChase).then_some(hint.key);
        cycles + unseen
    }

    #[inline(always)]
    fn cause(&self, miss: L1Miss, Service { level, walk, .. }: Service, pattern: Pattern) -> Cause {
        use Cause::*;
        let whole = u64::from(walk + self.sources[level].latency);
        match pattern {
            _ if miss.access.kind == AccessKind::Fetch => Fetch,
            _ if miss.hint.is(Dependence::NonTemporal) => RamBandwidth,
            Pattern::Stream => [L2Bandwidth, LastLevelBandwidth, RamBandwidth][level],
            _ if u64::from(self.sampler.chance()) * whole < u64::from(walk) * 100 => PageWalks,
            _ => [L2Latency, LastLevelLatency, RamLatency][level],
        }
    }

    #[inline(always)]
    fn sample(&mut self, miss: L1Miss, cycles: u32, cause: Cause) {
        let stride = match self.prefetcher.repeated_step(miss.hint.key) {
            Some(step) if step.unsigned_abs() > 1 << self.line_bits => Stride::of_step(step as u64),
            None if !cause.hides_execution() => Stride::Irregular,
            _ => Stride::Unknown,
        };
        let (instruction, cycles) = (miss.instruction, cycles.into());
        self.sampler.take(MissSample { instruction, cause, stride, cycles });
    }
}

#[cfg(test)]
mod tests {
    use super::super::pages::PAGE_BITS;
    use super::Dependence::*;
    use super::*;

    const LINES: u64 = 1000;

    fn timing() -> MemoryTiming {
        MemoryTiming::new(&Machine::default(), Machine::default().caches.ll)
    }

    fn miss(line: u64, time: u64, dependence: Dependence, missed_last_level: bool) -> L1Miss {
        let access = Access { address: (1 << 30) + 64 * line, size: 8, kind: AccessKind::Read };
        let reach = if matches!(dependence, Independent | Store) { 140 } else { 0 };
        let hint = MemoryHint::new(dependence, reach, 25, 0);
        L1Miss { access, instruction: 0, time, hint, missed_last_level }
    }

    /// The mean cost of misses `gap` instructions apart, in a second pass over the same lines.
    fn cost(lines: fn(u64) -> u64, dependence: Dependence, gap: u64, from_ram: bool) -> u64 {
        let mut timing = timing();
        let costs = (0..2 * LINES).map(|step| {
            let miss = miss(lines(step % LINES), step * gap, dependence, from_ram || step < LINES);
            u64::from(timing.miss(miss))
        });
        let mean = Vec::from_iter(costs)[LINES as usize..].iter().sum::<u64>() / LINES;
        (mean + u64::from(PER_CYCLE / 2)) / u64::from(PER_CYCLE)
    }

    /// Over 256 KiB, in an order with no stride.
    fn scattered(step: u64) -> u64 {
        (step * 1021 + step * (step + 1) * 37) / 2 % 4096
    }

    #[test]
    fn a_chase_pays_the_latency_of_the_level_that_serves_it() {
        assert_eq!(cost(scattered, Chasing, 4, false), 12 - 4);
        assert!((340..=356).contains(&cost(scattered, Chasing, 4, true)));
        assert_eq!(cost(|step| step * 64, Chasing, 4, false), 50 - 4 + 7, "LL and the last TLB");
    }

    #[test]
    fn independent_misses_overlap_while_they_fit_in_the_window() {
        let [dense, sparse] = [4, 500].map(|gap| cost(scattered, Independent, gap, true));
        assert!(dense < 40 && sparse > 300, "{dense} and {sparse}");
    }

    #[test]
    fn a_stream_costs_what_its_transfer_takes_beyond_the_work() {
        for lines in [|step| step, |step| LINES - step, |step| step * 7] {
            assert!((9..=10).contains(&cost(lines, Chasing, 4, true)));
        }
        assert_eq!([20, 40].map(|gap| cost(|step| step, Independent, gap, true)), [5, 0]);
    }

    #[test]
    fn lines_that_are_whole_pages_apart_overlap_little() {
        let [pages, padded] =
            [|step| step * 128, |step| step * 129].map(|lines| cost(lines, Independent, 4, false));
        assert!(pages >= 10 && padded <= 2, "{pages} and {padded}");
    }

    #[test]
    fn a_stride_lets_loads_overlap_though_their_loop_is_not_seen() {
        let [strided, unforeseen] =
            [|step| step * 65, scattered].map(|lines| cost(lines, Uncertain, 36, true));
        assert!(strided < 100 && unforeseen > 340, "{strided} and {unforeseen}");
    }

    #[test]
    fn lines_that_are_whole_pages_apart_stay_in_ll_until_it_has_been_filled() {
        let column = |timing: &mut MemoryTiming| {
            let costs = (0..LINES).map(|row| timing.miss(miss(row << 14, row * 4, Chasing, true)));
            u64::from(costs.sum::<u32>() / PER_CYCLE) / LINES
        };
        let mut timing = timing();
        let [_new, _from_ram, kept] = [(); 3].map(|()| column(&mut timing));
        let capacity = Machine::default().caches.ll.lines().into();
        (0..capacity).for_each(|line| _ = timing.miss(miss(1 << 30 | line, 0, Chasing, true)));
        let evicted = column(&mut timing);
        assert!(kept < 60 && evicted > 340, "{kept} and {evicted}");
    }

    #[test]
    fn the_stores_between_bursts_that_crowd_a_set_miss_too() {
        let tiles = |side: u64| {
            let mut timing = timing();
            let time = |row: u64| (row / side * side * 8 + row % side) * 5;
            let costs = (0..64).map(|row| timing.miss(miss(row * 64, time(row), Store, false)));
            costs.sum::<u32>() / 64 / PER_CYCLE
        };
        assert!(tiles(8) > tiles(4) + 40, "{} and {}", tiles(8), tiles(4));
    }

    #[test]
    fn a_page_walk_costs_more_when_the_page_table_is_not_cached() {
        let mut timing = timing();
        let mut walk =
            |page: u64| timing.serve(miss(page * 64, 0, Chasing, false).access, false).walk;
        assert_eq!([0, 1, 0].map(|page| walk(page) / PER_CYCLE), [150, 50, 0]);
    }

    #[test]
    fn a_prefetched_load_and_a_non_temporal_store_cost_only_their_turn() {
        assert!((25..=27).contains(&cost(scattered, Prefetched, 4, true)));
        assert_eq!(cost(|step| step, NonTemporal, 4, false), 10 - 1);
    }

    #[test]
    fn only_the_first_use_of_a_new_line_is_spared_the_trip_to_ram() {
        let mut timing = timing();
        let mut is_from_ram =
            |line| timing.serve(miss(line, 0, Chasing, true).access, true).level == RAM;
        assert_eq!([0, 1, 0, 1].map(&mut is_from_ram), [false, false, true, true]);
    }

    #[test]
    fn moving_an_array_by_whole_pages_moves_no_cost() {
        let total = |distance: u64| {
            let mut timing = timing();
            // Two arrays that together just fill L2.
            let line =
                |step: u64| scattered(step / 2 % 4000) + step % 2 * (distance << PAGE_BITS) / 64;
            (0..40_000)
                .map(|step| timing.miss(miss(line(step), step * 9, Chasing, false)))
                .sum::<u32>()
        };
        [65, 99, 4096].into_iter().for_each(|distance| assert_eq!(total(distance), total(64)));
    }
}
