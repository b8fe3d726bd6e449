//! `CyMem`: the cycles that first-level misses add to execution.
//!
//! A miss is served by L2, LL or RAM, and then costs one of three things. Part of a stream that
//! the prefetcher has found, it costs the time to move the line, less the work done since the last
//! one. If the program cannot go on without it, it costs the whole latency. Otherwise it overlaps
//! the misses that fit in the instruction window with it.

use super::machine::MemoryParameters;
use super::{Machine, TICKS_PER_CYCLE};
use crate::{Access, AccessKind, Geometry};

const PAGE_BITS: u32 = 12;
const STRIDE_ENTRIES: usize = 64;
const STREAM_ENTRIES: usize = 32;
/// How far from a page's last miss the next can be and still continue a stream, in lines.
const STREAM_REACH: u64 = 2;
/// Beyond this many lines, a stride is not prefetched.
const LONGEST_STRIDE: u64 = 64;

/// What a load's address waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Dependence {
    #[default]
    Unknown,
    /// The next round of its loop can start without it.
    Independent,
    /// It comes from an earlier load, as in a walk along a list.
    Chained,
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

    fn cycles_for(self, instructions: u64) -> u32 {
        instructions.min(u16::MAX.into()) as u32 * u32::from(self.pace) / TICKS_PER_CYCLE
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

/// The tags of an LRU cache, each set ordered from the most recent.
#[derive(Clone)]
struct Tags {
    tags: Vec<u32>,
    ways: usize,
    sets: u64,
}

impl Tags {
    fn new(sets: u32, ways: u32) -> Self {
        Self { tags: vec![0; (sets * ways) as usize], ways: ways as usize, sets: sets.into() }
    }

    /// Whether it was there already.
    fn touch(&mut self, number: u64) -> bool {
        let sets = self.sets;
        let set = if sets.is_power_of_two() { number & (sets - 1) } else { number % sets };
        let tag = !(number ^ number >> 32) as u32;
        let mut displaced = tag;
        for way in &mut self.tags[set as usize * self.ways..][..self.ways] {
            displaced = std::mem::replace(way, displaced);
            if displaced == tag {
                return true;
            }
        }
        false
    }
}

#[derive(Clone, Copy, Default)]
struct Stride {
    address: u64,
    step: u64,
}

/// Finds strides by instruction, and runs of neighbouring lines by page.
#[derive(Clone)]
struct Prefetcher {
    strides: [Stride; STRIDE_ENTRIES],
    last_lines: [u64; STREAM_ENTRIES],
    line_bits: u32,
}

impl Prefetcher {
    fn foresaw(&mut self, instruction: u64, address: u64) -> bool {
        let stride = &mut self.strides[slot(instruction, STRIDE_ENTRIES)];
        let step = address.wrapping_sub(stride.address);
        let short = (step as i64).unsigned_abs() >> self.line_bits <= LONGEST_STRIDE;
        let strided = short & (step == stride.step);
        *stride = Stride { address, step };

        let line = address >> self.line_bits;
        let last_line = &mut self.last_lines[slot(address >> PAGE_BITS, STREAM_ENTRIES)];
        let streamed =
            line.abs_diff(std::mem::replace(last_line, line)).wrapping_sub(1) < STREAM_REACH;
        strided | streamed
    }
}

fn slot(key: u64, slots: usize) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - slots.ilog2())) as usize
}

/// A core's L2, TLB and prefetcher, and the misses that it has in flight.
#[derive(Clone)]
pub struct MemoryTiming {
    parameters: MemoryParameters,
    load_latency: u32,
    window: u64,
    l2_shape: Geometry,
    l2: Tags,
    tlb: Tags,
    prefetcher: Prefetcher,
    last_miss: u64,
    /// When the oldest miss in flight began, and the longest latency among them.
    group_start: u64,
    group_latency: u32,
}

impl MemoryTiming {
    pub fn new(machine: &Machine) -> Self {
        Self {
            parameters: machine.memory,
            load_latency: machine.core.load_latency,
            window: machine.core.window.into(),
            l2_shape: machine.l2,
            l2: Tags::new(machine.l2.sets(), machine.l2.ways()),
            tlb: Tags::new(machine.memory.tlb_entries, 1),
            prefetcher: Prefetcher {
                strides: [Stride::default(); STRIDE_ENTRIES],
                last_lines: [0; STREAM_ENTRIES],
                line_bits: machine.l2.line_bits(),
            },
            last_miss: 0,
            group_start: 0,
            group_latency: 0,
        }
    }

    /// The cycles that a miss adds. Call it for each, in program order.
    pub fn miss(&mut self, miss: L1Miss) -> u32 {
        let address = miss.access.address;
        let memory = &self.parameters;
        let (latency, transfer) = match self.l2.touch(address >> self.l2_shape.line_bits()) {
            _ if miss.missed_last_level => (memory.ram_latency, memory.ram_transfer),
            true => (memory.l2_latency, memory.l2_transfer),
            false => (memory.ll_latency, memory.ll_transfer),
        };
        let walk = if self.tlb.touch(address >> PAGE_BITS) { 0 } else { memory.page_walk };
        let latency = (latency + walk).saturating_sub(self.load_latency);
        let since_last = miss.time.wrapping_sub(std::mem::replace(&mut self.last_miss, miss.time));
        let work = miss.hint.cycles_for(since_last);
        if self.prefetcher.foresaw(miss.instruction, address) {
            return transfer.saturating_sub(work);
        }
        let queued = transfer.max(latency / memory.parallel_misses).saturating_sub(work);
        match (miss.access.kind, miss.hint.dependence) {
            (AccessKind::Fetch, _) => latency / 2,
            (AccessKind::Write, _) => queued,
            (AccessKind::Read, Dependence::Chained) => latency,
            (AccessKind::Read, Dependence::Unknown) => latency / 2,
            (AccessKind::Read, Dependence::Independent) => self.overlap(&miss, latency).max(queued),
        }
    }

    /// The part of an independent miss's latency that neither work nor another miss hides.
    fn overlap(&mut self, miss: &L1Miss, latency: u32) -> u32 {
        if miss.time.wrapping_sub(self.group_start) > self.window / 2 {
            self.group_start = miss.time;
            self.group_latency = miss.hint.cycles_for(self.window / 2);
        }
        let exposed = latency.saturating_sub(self.group_latency);
        self.group_latency += exposed;
        exposed
    }
}
