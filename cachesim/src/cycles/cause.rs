//! The model's reasons: what it takes some cycles to be spent on.

use super::Class;
use super::class::Unit;

/// Causes that have one remedy in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bottleneck {
    Chain,
    Unit,
    Mispredictions,
    L2,
    LastLevel,
    Ram,
    Coherence,
    Tlb,
    Fetch,
    /// Misses of which none was sampled.
    Memory,
}

macro_rules! causes {
    ($($(#[$doc:meta])* $variant:ident $name:literal $bottleneck:ident,)*) => {
        /// Profiles store a cause's position, so new ones go at the end.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Cause {
            $($(#[$doc])* $variant,)*
        }

        impl Cause {
            pub const ALL: &[Cause] = &[$(Cause::$variant,)*];
            pub const COUNT: usize = Self::ALL.len();

            /// For programs to read.
            pub fn name(self) -> &'static str {
                [$($name,)*][self as usize]
            }

            pub fn bottleneck(self) -> Bottleneck {
                [$(Bottleneck::$bottleneck,)*][self as usize]
            }
        }
    };
}

causes! {
    #[default]
    Issue "issue" Unit,
    /// The front end, at taken branches, calls and returns.
    Jumps "jumps" Unit,
    IntegerUnits "integer_units" Unit,
    Multiplier "multiplier" Unit,
    Divider "divider" Unit,
    VectorUnits "vector_units" Unit,
    Shuffles "shuffles" Unit,
    Loads "loads" Unit,
    Stores "stores" Unit,
    FailedForwarding "failed_forwarding" Unit,
    Atomics "atomics" Unit,
    Microcode "microcode" Unit,
    StringInstruction "string_instruction" Unit,
    IntegerChain "integer_chain" Chain,
    MultiplyChain "multiply_chain" Chain,
    DivideChain "divide_chain" Chain,
    FloatChain "float_chain" Chain,
    VectorChain "vector_chain" Chain,
    /// Each load's address comes from the load before.
    LoadChain "load_chain" Chain,
    /// A value is stored and loaded again.
    MemoryChain "memory_chain" Chain,
    CallChain "call_chain" Chain,
    Mispredictions "mispredictions" Mispredictions,
    L2Latency "l2_latency" L2,
    L2Bandwidth "l2_bandwidth" L2,
    LastLevelLatency "ll_latency" LastLevel,
    LastLevelBandwidth "ll_bandwidth" LastLevel,
    RamLatency "ram_latency" Ram,
    RamBandwidth "ram_bandwidth" Ram,
    Coherence "coherence" Coherence,
    PageWalks "page_walks" Tlb,
    Fetch "fetch" Fetch,
    Misses "misses" Memory,
}

impl Cause {
    pub fn numbered(number: u8) -> Option<Self> {
        Self::ALL.get(usize::from(number)).copied()
    }

    /// Whether it is charged only with what it takes beyond the work that goes on meanwhile.
    pub fn hides_execution(self) -> bool {
        use Cause::*;
        matches!(self, CallChain | L2Bandwidth | LastLevelBandwidth | RamBandwidth)
    }

    /// Of waiting for the result of such an operation.
    pub(super) fn waiting_for(class: Class) -> Self {
        match class.unit() {
            Unit::Microcode => Self::queuing_for(class),
            Unit::Multiplier => Self::MultiplyChain,
            Unit::Divider | Unit::VectorDivider => Self::DivideChain,
            _ if class.is_float() => Self::FloatChain,
            unit if unit.is_vector() => Self::VectorChain,
            _ => Self::IntegerChain,
        }
    }

    /// Of waiting for the unit that does it.
    pub(super) fn queuing_for(class: Class) -> Self {
        match class.unit() {
            Unit::Alu | Unit::Shifter => Self::IntegerUnits,
            Unit::Multiplier => Self::Multiplier,
            Unit::Divider | Unit::VectorDivider => Self::Divider,
            Unit::Brancher => Self::Jumps,
            Unit::VectorAlu | Unit::VectorAdder | Unit::VectorMultiplier => Self::VectorUnits,
            Unit::Shuffler => Self::Shuffles,
            Unit::Microcode if class == Class::Atomic => Self::Atomics,
            Unit::Microcode => Self::Microcode,
        }
    }

    /// The one with the greatest sum.
    pub(super) fn heaviest(parts: impl Iterator<Item = (Self, u64)>) -> Self {
        let mut sums = [0; Self::COUNT];
        parts.for_each(|(cause, weight)| sums[cause as usize] += weight);
        Self::ALL.iter().rev().copied().max_by_key(|&it| sums[it as usize]).unwrap_or_default()
    }
}
