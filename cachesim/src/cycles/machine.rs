//! The parameters of a modelled machine.

use std::ops::RangeInclusive;

use super::{Class, PER_CYCLE};
use crate::{Caches, Geometry};

/// Raised whenever the same code on the same machine file gets another estimate.
const MODEL_VERSION: u32 = 2;

/// A whole number in a machine file.
pub(super) struct Parameter<Section> {
    pub(super) key: &'static str,
    pub(super) meaning: &'static str,
    pub(super) range: RangeInclusive<u32>,
    pub(super) get: fn(&Section) -> u32,
    pub(super) set: fn(&mut Section, u32),
}

macro_rules! section {
    ($visibility:vis $name:ident { $($key:ident in $range:expr => $meaning:literal,)* }) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        $visibility struct $name {
            $(#[doc = $meaning] $visibility $key: u32,)*
        }

        impl $name {
            pub(super) const PARAMETERS: &[Parameter<Self>] = &[$(Parameter {
                key: stringify!($key),
                meaning: $meaning,
                range: $range,
                get: |section| section.$key,
                set: |section, value| section.$key = value,
            },)*];
        }
    };
}

section!(pub(super) CoreParameters {
    width in 1..=32 => "operations issued a cycle",
    window in 1..=4096 => "operations in flight",
    scheduler in 1..=4096 => "operations that can wait for their inputs",
    integer_units in 1..=32 => "integer operations a cycle",
    vector_units in 1..=32 => "vector and floating-point operations a cycle",
    vector_bits in 64..=2048 => "wider operations take several passes",
    taken_branches in 1..=4 => "taken branches a cycle",
    loads in 1..=16 => "loads a cycle",
    stores in 1..=16 => "stores a cycle",
    vector_loads in 1..=16 => "how many of the loads can be of vectors or floats",
    vector_stores in 1..=16 => "how many of the stores can be",
    load_latency in 1..=100 => "cycles for a load that hits D1",
    vector_load_latency in 1..=100 => "the same for a vector or float",
    complex_address in 0..=100 => "what an index with a scale or an offset adds to those",
    two_flags in 0..=100 => "what a condition of two flags adds to a conditional move",
    float_add_bypass in 0..=100 => "cycles saved where one floating-point sum feeds another",
    store_forward in 0..=100 => "cycles from a store to a load of the same integer",
    narrow_store_forward in 0..=100 => "the same for 1 or 2 bytes",
    vector_store_forward in 0..=100 => "the same for a vector or float",
    failed_forward in 0..=100 => "cycles for a load that is only in part from a recent store",
    string_start in 0..=1000 => "cycles to start a block copy or fill",
    string_bytes in 1..=1024 => "bytes that it then moves a cycle",
    mispredict in 0..=1000 => "cycles lost to a mispredicted branch on a value just loaded",
});

section!(pub(super) MemoryParameters {
    l2_latency in 1..=10_000 => "cycles for a load that hits L2",
    ll_latency in 1..=10_000 => "the same for LL",
    ram_latency in 1..=100_000 => "the same for a load that misses LL",
    l2_transfer in 0..=10_000 => "cycles a line for a prefetched stream from L2",
    ll_transfer in 0..=10_000 => "the same from LL",
    ram_transfer in 0..=10_000 => "the same from RAM",
    parallel_misses in 1..=256 => "independent misses that can overlap",
    first_tlb_entries in 1..=1_048_576 => "4 KiB pages that the first TLB holds",
    tlb_latency in 0..=10_000 => "cycles for a miss in it",
    tlb_entries in 1..=1_048_576 => "4 KiB pages that the last TLB holds",
    page_walk in 0..=10_000 => "cycles for a miss in it, if the page table is cached",
});

section!(pub ThreadCosts {
    line_transfer in 1..=10_000 => "cycles to get a line from another core",
    line_tenure in 1..=10_000 => "cycles for which a core keeps a line that others want",
    page_fault in 0..=1_000_000 => "cycles in the kernel at the first use of a page",
    futex_call in 0..=1_000_000 => "cycles in the kernel to wait on a futex or wake it",
    wake_call in 0..=1_000_000 => "what waking a thread adds to that",
    wake_latency in 0..=1_000_000 => "cycles until the woken thread runs",
    thread_creation in 0..=1_000_000 => "cycles in the kernel to create a thread",
    thread_start in 0..=1_000_000 => "cycles until the new thread runs",
    ll_bandwidth in 1..=1_000_000 => "GB/s that all cores together get from LL, at 3 GHz",
    ram_bandwidth in 1..=1_000_000 => "the same from and to RAM",
});

section!(pub NetworkCosts {
    latency in 0..=1_000_000_000 => "cycles for an empty MPI message to arrive",
    overhead in 0..=1_000_000 => "cycles that a rank spends on each call or message",
    poll in 0..=1_000_000 => "the same for a test or probe between pieces of work that finds nothing",
    kibibyte in 0..=1_000_000 => "cycles for each 1,024 bytes",
    eager_limit in 0..=u32::MAX => "a send of more bytes waits for its receive",
});

/// What one operation of a class costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ClassCost {
    /// Cycles until its result is ready.
    pub(super) latency: u32,
    /// Issue slots.
    pub(super) uops: u32,
    /// Hundredths of a cycle until its unit can start another.
    pub(super) interval: u32,
}

/// A core and its memory: a preset, or a file that changes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub name: String,
    pub description: String,
    /// What I1, D1 and LL are unless the user sets them.
    pub caches: Caches,
    pub l2: Geometry,
    /// Used only where cores are simulated.
    pub threads: ThreadCosts,
    /// Used only to replay MPI calls, so it is no part of the identity.
    pub network: NetworkCosts,
    pub(super) core: CoreParameters,
    pub(super) memory: MemoryParameters,
    pub(super) costs: [ClassCost; Class::COUNT],
}

impl Machine {
    /// Such as `zen3 v1 5f0c2a91`. Cycles are comparable only between runs of one identity.
    pub fn identity(&self) -> String {
        let fnv = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let digest = self.parameters_as_toml(false).bytes().fold(0x811c_9dc5, fnv);
        format!("{} v{MODEL_VERSION} {digest:08x}", self.name)
    }

    /// The hundredths of a cycle to start a repeated string instruction.
    pub fn string_start(&self) -> u32 {
        self.core.string_start * PER_CYCLE
    }

    /// The same for each element of a block copy or fill whose lines are all in D1.
    pub fn string_element(&self, bytes: u32) -> u32 {
        (bytes * PER_CYCLE + self.core.string_bytes / 2) / self.core.string_bytes
    }

    /// The most that a core does in a cycle: operations on 64-bit floats, and then the bytes that it
    /// gets from D1, L2, LL and RAM. All are in hundredths, and 0 is no limit.
    pub fn roofs(&self) -> [u32; 5] {
        let (core, memory) = (&self.core, &self.memory);
        let rate = |amount: u32, interval: u32| {
            (amount * PER_CYCLE * PER_CYCLE).checked_div(interval).unwrap_or(0)
        };
        let lines = |cycles: u32| rate(self.l2.line(), cycles * PER_CYCLE);
        [
            rate(2 * core.vector_bits / 64, self.cost(Class::FloatMultiplyAdd).interval),
            core.vector_loads * core.vector_bits / 8 * PER_CYCLE,
            lines(memory.l2_transfer),
            lines(memory.ll_transfer),
            lines(memory.ram_transfer),
        ]
    }

    pub(super) fn cost(&self, class: Class) -> ClassCost {
        self.costs[class as usize]
    }
}
