//! The state of the modelled machine. It says what an access or a branch costs, and charges nothing.

mod batch;
mod cores;

use emul_cachesim::{
    Access, AccessKind, CoreTables, Event, Hierarchy, Instructions, L1Miss, Machine, MemoryTiming,
    MissSample, Misses, TableLayout, Ticks,
};
use emul_callgraph::ContextId;

pub(super) use self::batch::{Costs, MOST_RECORDS, Selection};
use self::cores::Cores;
pub(super) use self::cores::{CoherenceMiss, Now};
use crate::{GuestAddr, Instruction, InstructionId, Optimisation, Plan};

pub(crate) struct SimulatedMachine {
    /// The running core's predictors, and with inline caches its I1 and D1.
    tables: CoreTables,
    has_inline_caches: bool,
    /// LL, and without inline caches I1 and D1 too.
    hierarchy: Option<Hierarchy>,
    timing: Option<Timing>,
    cores: Option<Box<Cores>>,
}

/// The running core's share of the cycle model.
struct Timing {
    memory: MemoryTiming,
    description: Machine,
}

/// The instruction that makes an access, and when.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub instruction: &'a Instruction,
    pub time: Instructions,
}

impl Site<'_> {
    #[inline(always)]
    fn miss(self, access: Access, missed_last_level: bool) -> L1Miss {
        let Instruction { address, hint, .. } = *self.instruction;
        L1Miss { access, instruction: address.0, time: self.time.0, hint, missed_last_level }
    }
}

/// Who loaded a line, and is charged for its use.
pub(super) type Loader = (ContextId, InstructionId);

impl SimulatedMachine {
    pub(super) fn new(plan: &Plan) -> Self {
        let inline = plan
            .caches
            .filter(|caches| TableLayout::suits(caches) && plan.uses(Optimisation::InlineCaches));
        let mut tables = CoreTables::new(&inline.unwrap_or_default());
        if plan.cycles.is_some() {
            tables.tabulate_contests();
        }
        Self {
            tables,
            has_inline_caches: inline.is_some(),
            hierarchy: plan.caches.map(Hierarchy::new),
            timing: plan.cycles.as_ref().zip(plan.caches).map(|(description, caches)| Timing {
                memory: MemoryTiming::new(description, caches.ll),
                description: description.clone(),
            }),
            cores: Cores::new(plan).map(Box::new),
        }
    }

    /// `None` unless generated code is to simulate I1 and D1.
    #[inline]
    pub(crate) fn inline_layout(&self) -> Option<TableLayout> {
        self.has_inline_caches.then(|| self.tables.layout())
    }

    /// The running core's tables, for generated code to work on.
    pub(crate) fn tables_base(&mut self) -> *mut u8 {
        self.tables.base()
    }

    /// Generated code keeps its own copy of the branch histories while it runs.
    pub(crate) fn histories(&self) -> [u64; 2] {
        self.tables.histories()
    }

    pub(crate) fn set_histories(&mut self, histories: [u64; 2]) {
        self.tables.set_histories(histories);
    }

    /// Empties the inline caches of every core.
    pub(crate) fn empty_first_levels(&mut self) {
        self.tables.empty_caches();
        self.cores.iter_mut().for_each(|cores| cores.empty_caches());
    }

    pub(super) fn empty_caches(&mut self) {
        self.empty_first_levels();
        if let Some(timing) = &mut self.timing {
            timing.memory.empty(&timing.description);
        }
        self.hierarchy.iter_mut().for_each(Hierarchy::empty);
    }

    /// A line was used while nothing was simulated, so its next use is not its first.
    #[inline]
    pub(super) fn note_used(&mut self, address: u64) {
        self.timing.iter_mut().for_each(|timing| timing.memory.note_used(address));
    }

    /// Makes lines the most recent beyond the first level, one after the other, at no cost.
    pub(super) fn catch_up(&mut self, lines: &[u64]) {
        for &address in lines {
            self.first_level_missed(Access { address, size: 1, kind: AccessKind::Read });
        }
        if let Some(Timing { memory, description }) = &mut self.timing {
            let latest = lines.len().saturating_sub(2 * description.l2.lines() as usize);
            lines[latest..].iter().for_each(|&address| memory.catch_up(address));
        }
    }

    /// Simulates an access at every level. For a machine without inline caches.
    #[inline]
    pub(super) fn access(&mut self, access: Access, (context, instruction): Loader) -> Misses {
        let owner = u64::from(context.0) << 32 | u64::from(instruction.0);
        self.hierarchy.as_mut().map_or_else(Misses::default, |all| all.access(access, owner))
    }

    /// The use of the lines that have left a cache since the last time.
    #[inline]
    pub(super) fn take_line_use(&mut self) -> impl Iterator<Item = (Loader, Event, u64)> {
        self.hierarchy.iter_mut().flat_map(Hierarchy::take_use_charges).map(|charge| {
            let loader =
                (ContextId((charge.owner >> 32) as u32), InstructionId(charge.owner as u32));
            (loader, charge.event, charge.amount)
        })
    }

    /// Without inline caches, a data access has faulted.
    pub(super) fn access_faulted(&mut self, access: Access) {
        self.hierarchy.iter_mut().for_each(|hierarchy| hierarchy.faulted(access));
    }

    /// Does to the inline D1 what generated code does.
    pub(super) fn inline_data_misses(&mut self, access: Access, stamp: Ticks) -> bool {
        self.tables.data_misses(access, stamp.0)
    }

    /// Takes back the misses in the inline D1 of an instruction that has faulted. They are given
    /// latest first, as the lines (loaded, evicted).
    pub(super) fn undo_data_misses(&mut self, misses: &[(u64, u64)]) {
        self.tables.undo_data_misses(misses);
    }

    /// Simulates the rest of an access that missed in the inline caches.
    #[inline(always)]
    pub(super) fn first_level_missed(&mut self, access: Access) -> Misses {
        let hierarchy = self.hierarchy.as_mut().expect("only a cache can miss");
        hierarchy.first_level_missed(access)
    }

    /// What a first-level miss adds to `CyMem`, in hundredths of a cycle.
    #[inline(always)]
    pub(super) fn memory_cycles(
        &mut self,
        site: Site<'_>,
        access: Access,
        missed_last_level: bool,
    ) -> u32 {
        let Some(timing) = &mut self.timing else { return 0 };
        timing.memory.miss(site.miss(access, missed_last_level))
    }

    /// The samples of misses that have not been taken away, unless there are none.
    #[inline]
    pub(super) fn miss_samples(&mut self) -> Option<&mut Vec<MissSample>> {
        self.timing.as_mut().map(|timing| timing.memory.samples()).filter(|it| !it.is_empty())
    }

    /// Runs Cachegrind's conditional predictor.
    #[inline]
    pub(super) fn mispredicts_direction(&mut self, branch: GuestAddr, taken: bool) -> bool {
        self.tables.mispredicts(branch.0, taken)
    }

    /// Makes the host start to fetch what a miss at `address` will need. The result has no meaning,
    /// but must be used, or the compiler drops the reads.
    #[inline(always)]
    pub(super) fn prefetch(&self, address: u64, instruction: &Instruction) -> u32 {
        let last_level = self.hierarchy.as_ref().map_or(0, |hierarchy| hierarchy.peek(address));
        let code = self.timing.as_ref().map_or(0, |_| instruction.length);
        last_level
            ^ self.cores.as_ref().map_or(0, |cores| cores.prefetch(address))
            ^ u32::from(code)
    }
}

/// The rest of what generated code does for a branch.
#[cfg(feature = "unicorn")]
impl SimulatedMachine {
    #[inline]
    pub(super) fn mispredicts_target(&mut self, branch: GuestAddr, to: GuestAddr) -> bool {
        self.tables.mispredicts_target(branch.0, to.0)
    }

    /// The cycle model's predictor is part of these.
    #[inline]
    pub(super) fn tables_mut(&mut self) -> &mut CoreTables {
        &mut self.tables
    }
}
