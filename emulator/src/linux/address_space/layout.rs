//! Where things go in each [`Layout`].

use std::ops::Range;

use crate::Layout;
use crate::address::PAGE_SIZE;

const ARENA_SIZE: u64 = crate::execution::ARENA_SIZE as u64;
/// The kernel puts emul and its memory above this.
const TOP: u64 = 0x7000_0000_0000;

#[derive(Clone, Debug)]
pub(in crate::linux) struct MemoryPlan {
    /// Where a position-independent program goes.
    pub program_base: u64,
    /// Kept for the engine.
    pub arena: Range<u64>,
    /// Kept for the main stack, which grows down into it.
    pub stack: Range<u64>,
    /// Where mappings without an address go.
    pub mapping_area: Range<u64>,
    pub ascending: bool,
    /// If set, the heap is a mapping area's worth of this size, instead of following the program.
    pub heap_size: Option<u64>,
}

impl MemoryPlan {
    pub(in crate::linux) fn new(layout: Layout) -> Self {
        match layout {
            Layout::Native => {
                let program_base = 0x6f00_0000_0000;
                let arena = program_base - ARENA_SIZE..program_base;
                Self {
                    program_base,
                    stack: TOP - (256 << 30)..TOP - PAGE_SIZE,
                    mapping_area: 1 << 32..arena.start,
                    arena,
                    ascending: false,
                    heap_size: None,
                }
            }
            Layout::Valgrind => Self {
                program_base: 0x400_0000,
                arena: 0x5800_0000..0x5800_0000 + ARENA_SIZE,
                stack: 0x1e_0000_0000..0x1f_ff00_1000,
                mapping_area: 0x400_0000..TOP,
                ascending: true,
                heap_size: Some(8 << 20),
            },
        }
    }
}
