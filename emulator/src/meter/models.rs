//! Feeds accesses and branches to the modelled machine, and charges what they cost.

use emul_cachesim::{
    Access, AccessKind, BranchTiming, CoreTables, Event, Hierarchy, L1Miss, MemoryTiming, Misses,
    PackedCache, Surprise, TableLayout,
};
use emul_callgraph::ContextId;

use super::group_table::Group;
use super::{Meter, TICKS_PER_INSTRUCTION};
use crate::{InstructionId, Optimisation, Plan};

pub(crate) struct Models {
    pub tables: CoreTables,
    /// Whether I1 and D1 are those of `tables` rather than of `hierarchy`.
    pub inline_caches: bool,
    hierarchy: Option<Hierarchy>,
    pub(super) memory_timing: Option<MemoryTiming>,
    pub(super) branch_timing: Option<BranchTiming>,
}

/// One execution of an instruction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Occurrence {
    pub instruction: InstructionId,
    pub context: ContextId,
    /// Of the shadow stack.
    pub depth: u32,
    /// The instructions that all threads had executed by the end of its block.
    pub time: u64,
}

impl Models {
    pub(super) fn new(plan: &Plan) -> Self {
        let inline = plan
            .caches
            .filter(|caches| TableLayout::suits(caches) && plan.uses(Optimisation::InlineCaches));
        Self {
            tables: CoreTables::new(&inline.unwrap_or_default()),
            inline_caches: inline.is_some(),
            hierarchy: plan.caches.map(Hierarchy::new),
            memory_timing: plan.cycles.as_ref().map(MemoryTiming::new),
            branch_timing: plan.cycles.as_ref().map(BranchTiming::new),
        }
    }

    /// Needs [`Meter::has_plain_misses`].
    pub(crate) fn last_level(&mut self) -> &mut PackedCache {
        self.hierarchy.as_mut().and_then(Hierarchy::packed_last_level).expect("misses are plain")
    }
}

impl Meter {
    /// Whether a first-level miss takes no more than [`Models::last_level`] and
    /// [`Self::memory_cycles`].
    pub(crate) fn has_plain_misses(&mut self) -> bool {
        let last_level = self.models.hierarchy.as_mut().and_then(Hierarchy::packed_last_level);
        last_level.is_some() && !self.observes_misses
    }

    /// Simulates an access at every level, and says whether it missed the first. With inline
    /// caches it must be a data access, between two blocks.
    pub(crate) fn access(&mut self, at: Occurrence, access: Access) -> bool {
        if self.models.inline_caches {
            self.share_bulk_access(at, access);
            let missed = self.models.tables.data_misses(access, self.clock + 1);
            self.clock += TICKS_PER_INSTRUCTION;
            if missed {
                self.first_level_missed(at, access);
            }
            return missed;
        }
        let owner = u64::from(at.context.0) << 32 | u64::from(at.instruction.0);
        let Some(hierarchy) = &mut self.models.hierarchy else { return false };
        let misses = hierarchy.access(access, owner);
        self.charge_line_use();
        if misses.first_level {
            self.charge_misses(at, access, misses);
        }
        misses.first_level
    }

    /// Without inline caches, a data access has faulted.
    pub(crate) fn access_faulted(&mut self, access: Access) {
        if let Some(hierarchy) = &mut self.models.hierarchy {
            hierarchy.faulted(access);
        }
    }

    /// Simulates the rest of an access that missed in the inline tables.
    #[inline(always)]
    pub(crate) fn first_level_missed(&mut self, at: Occurrence, access: Access) {
        if let Some(hierarchy) = &mut self.models.hierarchy {
            let misses = hierarchy.first_level_missed(access);
            self.charge_misses(at, access, misses);
        }
    }

    /// A value of no meaning, whose reading makes the host fetch what a miss will need. Doing so
    /// for a whole batch first lets those fetches overlap.
    #[inline(always)]
    pub(crate) fn peek(&self, context: ContextId, instruction: InstructionId, address: u64) -> u32 {
        let last_level =
            self.models.hierarchy.as_ref().map_or(0, |hierarchy| hierarchy.peek(address));
        let code = self
            .models
            .memory_timing
            .as_ref()
            .map_or(0, |_| self.code.instruction(instruction).length);
        let directory = self.cores.as_ref().map_or(0, |cores| cores.peek(address));
        last_level ^ directory ^ u32::from(code) ^ self.ledger.peek(context, instruction)
    }

    #[inline(always)]
    pub(crate) fn peek_ledger(&self, context: ContextId, instruction: InstructionId) -> u32 {
        self.ledger.peek(context, instruction)
    }

    /// One of Cachegrind's predictors was wrong.
    pub(crate) fn mispredicted(&mut self, at: Occurrence, indirect: bool) {
        self.charge_group(at, Group::Branch, [u32::from(!indirect), u32::from(indirect), 0]);
    }

    /// A branch did not do what it last did on this path.
    pub(crate) fn surprised(&mut self, at: Occurrence, surprise: Surprise) {
        let cycles = self.branch_cycles(at.instruction, surprise);
        if cycles != 0 {
            self.charge_group(at, Group::Branch, [0, 0, cycles]);
        }
    }

    #[inline(always)]
    pub(crate) fn branch_cycles(&mut self, instruction: InstructionId, surprise: Surprise) -> u32 {
        let Some(timing) = &mut self.models.branch_timing else { return 0 };
        timing.resolve(self.code.instruction(instruction).address.0, surprise)
    }

    #[inline(always)]
    pub(crate) fn memory_cycles(
        &mut self,
        at: Occurrence,
        access: Access,
        missed_last_level: bool,
    ) -> u32 {
        let Some(timing) = &mut self.models.memory_timing else { return 0 };
        let instruction = self.code.instruction(at.instruction);
        timing.miss(L1Miss {
            access,
            instruction: instruction.address.0,
            time: at.time,
            hint: instruction.hint,
            missed_last_level,
        })
    }

    pub(crate) fn empty_caches(&mut self) {
        self.models.tables.empty_caches();
        self.empty_other_cores();
        self.models.memory_timing = self.plan.cycles.as_ref().map(MemoryTiming::new);
        if let Some(hierarchy) = &mut self.models.hierarchy {
            hierarchy.empty();
        }
        self.charge_line_use();
    }

    /// Lines are charged for their use when they leave, so at the end they all do.
    pub(crate) fn finish_line_use(&mut self) {
        if self.plan.caches.is_some_and(|caches| caches.extras.line_use) {
            self.empty_caches();
        }
    }

    #[inline(always)]
    fn charge_misses(&mut self, at: Occurrence, access: Access, misses: Misses) {
        if self.observes_misses && access.kind != AccessKind::Fetch {
            return self.charge_observed_miss(at, access, misses);
        }
        let cycles = self.memory_cycles(at, access, misses.last_level);
        self.charge_group(
            at,
            Group::ALL[access.kind as usize],
            [1, misses.last_level.into(), cycles],
        );
        if misses.evicted_dirty_line {
            self.charge_dirty_eviction(at, access.kind);
        }
    }

    #[cold]
    pub(super) fn charge_dirty_eviction(&mut self, at: Occurrence, kind: AccessKind) {
        let event = [Event::ILdmr, Event::DLdmr, Event::DLdmw][kind as usize];
        self.ledger.add(at.context, at.instruction, event, 1);
        if let Some(column) = self.columns[event as usize] {
            self.thread.add_to_total(column.into(), event, 1);
        }
    }

    /// These go to the line's loader, whose frames may be long gone, so they are self cost only.
    fn charge_line_use(&mut self) {
        for charge in self.models.hierarchy.iter_mut().flat_map(Hierarchy::take_use_charges) {
            let (context, instruction) =
                (ContextId((charge.owner >> 32) as u32), InstructionId(charge.owner as u32));
            self.ledger.add(context, instruction, charge.event, charge.amount);
        }
    }
}
