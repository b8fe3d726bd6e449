//! Everything that emul counts.

macro_rules! events {
    ($($variant:ident $name:literal $description:literal,)*) => {
        /// A kind of cost. Those that Valgrind has keep its name and meaning.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Event {
            $(#[doc = $description] $variant,)*
        }

        impl Event {
            pub const ALL: &[Event] = &[$(Event::$variant,)*];
            pub const COUNT: usize = Self::ALL.len();

            /// The name in a profile's `events:` line.
            pub fn name(self) -> &'static str {
                [$($name,)*][self as usize]
            }

            /// Whether it is a part of `Cy`, and so is counted in [hundredths](crate::PER_CYCLE).
            pub fn is_cycles(self) -> bool {
                matches!(self, Self::CyExec | Self::CyMem | Self::CyBranch)
            }

            /// Whether `--heap` counts it.
            pub fn is_of_heap(self) -> bool {
                (Self::Allocations..=Self::Lifetimes).contains(&self)
            }

            pub fn description(self) -> &'static str {
                [$($description,)*][self as usize]
            }
        }
    };
}

events! {
    Ir "Ir" "Instructions",
    I1mr "I1mr" "I1 fetch misses",
    ILmr "ILmr" "LL fetch misses",
    Dr "Dr" "Data reads",
    D1mr "D1mr" "D1 read misses",
    DLmr "DLmr" "LL read misses",
    Dw "Dw" "Data writes",
    D1mw "D1mw" "D1 write misses",
    DLmw "DLmw" "LL write misses",
    ILdmr "ILdmr" "LL fetch misses that evict a dirty line",
    DLdmr "DLdmr" "LL read misses that evict a dirty line",
    DLdmw "DLdmw" "LL write misses that evict a dirty line",
    Bc "Bc" "Conditional branches",
    Bcm "Bcm" "Mispredicted conditional branches",
    Bi "Bi" "Indirect branches",
    Bim "Bim" "Mispredicted indirect branches",
    AcCost1 "AcCost1" "L1 access cost",
    SpLoss1 "SpLoss1" "L1 spatial loss",
    AcCost2 "AcCost2" "LL access cost",
    SpLoss2 "SpLoss2" "LL spatial loss",
    Ge "Ge" "Global bus events",
    SysCount "sysCount" "System calls",
    SysTime "sysTime" "Elapsed time in system calls",
    SysCpuTime "sysCpuTime" "CPU time in system calls",
    CyExec "CyExec" "Cycles executing",
    CyMem "CyMem" "Cycles waiting for memory",
    CyBranch "CyBranch" "Cycles lost to mispredicted branches",
    Cm "Cm" "Coherence misses",
    Flops "Flops" "Floating-point operations",
    Allocations "allocations" "Heap blocks allocated",
    AllocatedBytes "allocated_bytes" "Heap bytes allocated",
    PeakHeap "peak_heap" "Heap bytes in use at the peak",
    UnfreedBytes "unfreed_bytes" "Heap bytes in use at the end",
    Temporaries "temporaries" "Heap blocks freed before the next was allocated",
    Lifetimes "lifetimes" "Lifetimes of heap blocks, in instructions",
}
