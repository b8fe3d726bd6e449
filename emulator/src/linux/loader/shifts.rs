//! How far a deterministic run's seed moves the stack, the heap and the mappings, as the kernel's
//! randomisation would. Runs with several seeds then show how much of a cost is the layout's luck.

use crate::address::PAGE_SIZE;
use crate::linux::address_space::MemoryPlan;
use crate::linux::random::Random;

/// Enough to reach every set of a large cache.
const MOST_PAGES: u64 = 512;
const STACK_ALIGNMENT: u64 = 16;

#[derive(Clone, Copy, Default)]
pub(super) struct Shifts {
    pub stack: u64,
    pub heap: u64,
    mappings: u64,
}

impl Shifts {
    /// The default seed, 0, moves nothing.
    pub(super) fn of(seed: Option<u64>) -> Self {
        let Some(seed @ 1..) = seed else { return Self::default() };
        let mut random = Random::new(seed);
        Self {
            stack: random.next() % (2 * PAGE_SIZE / STACK_ALIGNMENT) * STACK_ALIGNMENT,
            heap: random.next() % MOST_PAGES * PAGE_SIZE,
            mappings: random.next() % MOST_PAGES * PAGE_SIZE,
        }
    }

    pub(super) fn move_mappings(self, mut plan: MemoryPlan) -> MemoryPlan {
        match plan.ascending {
            true => plan.mapping_area.start += self.mappings,
            false => plan.mapping_area.end -= self.mappings,
        }
        plan
    }
}
