//! The model's reasons: what it takes some cycles to be spent on.

use super::Class;
use super::class::Unit;

macro_rules! causes {
    ($($(#[$doc:meta])* $variant:ident $name:literal,)*) => {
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
        }
    };
}

causes! {
    #[default]
    Issue "issue",
    /// The front end, at taken branches, calls and returns.
    Jumps "jumps",
    IntegerUnits "integer_units",
    Multiplier "multiplier",
    Divider "divider",
    VectorUnits "vector_units",
    Shuffles "shuffles",
    Loads "loads",
    Stores "stores",
    FailedForwarding "failed_forwarding",
    Atomics "atomics",
    Microcode "microcode",
    StringInstruction "string_instruction",
    IntegerChain "integer_chain",
    MultiplyChain "multiply_chain",
    DivideChain "divide_chain",
    FloatChain "float_chain",
    VectorChain "vector_chain",
    /// Each load's address comes from the load before.
    LoadChain "load_chain",
    /// A value is stored and loaded again.
    MemoryChain "memory_chain",
    CallChain "call_chain",
    Mispredictions "mispredictions",
    L2Latency "l2_latency",
    L2Bandwidth "l2_bandwidth",
    LastLevelLatency "ll_latency",
    LastLevelBandwidth "ll_bandwidth",
    RamLatency "ram_latency",
    RamBandwidth "ram_bandwidth",
    Coherence "coherence",
    PageWalks "page_walks",
    Fetch "fetch",
    /// Those of which none was sampled.
    Misses "misses",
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

    pub fn waits_for_data(self) -> bool {
        (Self::L2Latency..=Self::RamBandwidth).contains(&self) || self == Self::PageWalks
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
