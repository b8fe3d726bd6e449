//! What a run measures. Each mode pays only for its own events.

use std::num::NonZeroU64;
use std::ops::Deref;

use emul_cachesim::{AccessKind, Caches, Event, Machine, TableLayout};

/// Options that go together. They can be read, and not changed.
#[derive(Clone, Debug)]
pub struct Plan(PlanOptions);

/// Why some options make no plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("cycles cannot be estimated without caches")]
    CyclesNeedCaches,
    #[error("data misses cannot be observed without caches")]
    DataMissesNeedCaches,
    #[error("cores cannot be simulated without cycles")]
    CoresNeedCycles,
    #[error("cores cannot be simulated without the optimisation inline-caches")]
    CoresNeedInlineCaches,
    #[error("cores cannot be simulated with caches of this shape")]
    CoresNeedSuitableCaches,
    #[error("cores, data misses, allocations and turning collection off all need call tracking")]
    NeedsCalls,
    #[error("only caches can be sampled")]
    SamplingNeedsCaches,
    #[error("cores, data misses, dirty lines and the use of lines cannot be sampled")]
    NeedsEveryAccess,
    #[error("cores and allocations can be observed only while threads take turns")]
    NeedsTurns,
}

/// What a tool asks for. [`Plan::new`] has the rules.
#[derive(Clone, Debug)]
pub struct PlanOptions {
    /// With `false`, only each thread's instruction total is kept until a tool asks for more.
    pub instrument_at_start: bool,
    /// Whether a new thread's costs are kept.
    pub collect_at_start: bool,
    pub caches: Option<Caches>,
    /// Where a read-modify-write is booked: Cachegrind says `Read`, Callgrind `Write`.
    pub modify_counts_as: AccessKind,
    /// Cachegrind's predictors.
    pub branches: bool,
    /// The machine that `CyExec`, `CyMem` and `CyBranch` are estimated for.
    pub cycles: Option<Machine>,
    /// `Ge`.
    pub bus_events: bool,
    pub flops: bool,
    /// Events that the tool charges itself, through [`crate::Guest::charge`].
    pub tool_events: Vec<Event>,
    /// Without it there is one context, a root.
    pub calls: Option<CallPlan>,
    /// Count taken jumps by source and target.
    pub jumps: bool,
    /// Give each of the launch's cores its own caches and predictors, and make observations about
    /// threads.
    pub cores: bool,
    /// Observe every data miss.
    pub data_misses: bool,
    /// Observe the calls of the functions that [`crate::CodeOracle::heap_function_at`] names.
    pub allocations: bool,
    /// Run the caches and predictors only in windows, which come to be this many instructions apart.
    pub sample_period: Option<NonZeroU64>,
    /// Run threads at once, each with an engine, caches and predictors of its own.
    pub parallel: bool,
    pub disabled: Vec<Optimisation>,
}

/// Counts instructions, and nothing else.
impl Default for PlanOptions {
    fn default() -> Self {
        Self {
            instrument_at_start: true,
            collect_at_start: true,
            caches: None,
            modify_counts_as: AccessKind::Read,
            branches: false,
            cycles: None,
            bus_events: false,
            flops: false,
            tool_events: Vec::new(),
            calls: None,
            jumps: false,
            cores: false,
            data_misses: false,
            allocations: false,
            sample_period: None,
            parallel: false,
            disabled: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CallPlan {
    /// Give each thread number contexts of its own.
    pub separate_threads: bool,
    /// Keep whole call stacks, and not only Callgrind's callers and callees.
    pub stacks: bool,
    /// Recursion deeper than this is folded, where that loses no call.
    pub depth_limit: Option<u32>,
    /// Follow threads through the code that [`crate::CodeOracle::inlined_copy_at`] marks.
    pub inlined_copies: bool,
    /// Some functions may have a [`emul_callgraph::Timing`].
    pub timing: bool,
}

/// A step that makes a run faster and changes no count. Tests turn each off and compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Optimisation {
    /// Test for first-level hits in generated code, instead of logging every access.
    InlineCaches,
    /// Look past a block's end to learn that the flags need not be kept.
    FlagLookahead,
    /// Translate on through calls and branches not taken.
    Fragments,
    /// Translate the code past a branch only once that is not taken, and append it then.
    Extensions,
    /// Do not probe a line of code that the block before has just fetched.
    SharedFetches,
    /// Predict branches in one routine, rather than in code of their own.
    SharedContests,
    /// Probe only the first and last of a run of pushes or pops.
    StackRuns,
    /// Do not probe the place that the access before has just probed.
    RepeatedAccesses,
    /// Probe both ends of a wide access, rather than call a routine when it straddles two lines.
    WideProbes,
    /// Replay the log one model at a time.
    StagedReplay,
    /// Probe the rounds of a short `rep movs` or `rep stos` in generated code.
    ShortRepeats,
    /// Translate hot code again, as trees of blocks.
    Trees,
    /// Keep trees for hot code. Without this, all code is translated as trees.
    FirstTier,
    /// Let code run thousands of times before it counts as hot, and not twice.
    WarmUp,
    /// Count the blocks of a path through a tree, and move the clock, once at its end.
    TreePaths,
    /// Along a tree's path, leave out the probes and stamps that an access's neighbours make needless.
    TreeNeighbours,
    /// Copy the body of a short loop several times into its tree.
    TreeUnrolling,
    /// Probe the lanes of a gather or scatter in generated code.
    InlineGathers,
    /// Time a call in generated code, rather than stop at its entry and its return.
    TimedCalls,
    /// Let a tree run through short calls, which then open no frame.
    TreeInlining,
}

impl Optimisation {
    pub const ALL: &[(&str, Optimisation)] = &[
        ("inline-caches", Self::InlineCaches),
        ("flag-lookahead", Self::FlagLookahead),
        ("fragments", Self::Fragments),
        ("extensions", Self::Extensions),
        ("shared-fetches", Self::SharedFetches),
        ("shared-contests", Self::SharedContests),
        ("stack-runs", Self::StackRuns),
        ("repeated-accesses", Self::RepeatedAccesses),
        ("wide-probes", Self::WideProbes),
        ("staged-replay", Self::StagedReplay),
        ("short-repeats", Self::ShortRepeats),
        ("trees", Self::Trees),
        ("first-tier", Self::FirstTier),
        ("warm-up", Self::WarmUp),
        ("tree-paths", Self::TreePaths),
        ("tree-neighbours", Self::TreeNeighbours),
        ("tree-unrolling", Self::TreeUnrolling),
        ("inline-gathers", Self::InlineGathers),
        ("timed-calls", Self::TimedCalls),
        ("tree-inlining", Self::TreeInlining),
    ];
}

impl Deref for Plan {
    type Target = PlanOptions;

    fn deref(&self) -> &PlanOptions {
        &self.0
    }
}

impl Plan {
    pub fn new(options: PlanOptions) -> Result<Self, PlanError> {
        use PlanError::*;
        let plan = Self(options);
        let PlanOptions { caches, calls, cores, data_misses, collect_at_start, .. } = *plan;
        let extras = caches.map(|it| it.extras).unwrap_or_default();
        let (samples, sees_all) =
            (plan.sample_period.is_some(), extras.write_back || extras.line_use);
        let broken = [
            (samples && caches.is_none(), SamplingNeedsCaches),
            (samples && (cores || data_misses || sees_all), NeedsEveryAccess),
            (plan.parallel && (cores || plan.allocations), NeedsTurns),
            (plan.cycles.is_some() && caches.is_none(), CyclesNeedCaches),
            (data_misses && caches.is_none(), DataMissesNeedCaches),
            (cores && plan.cycles.is_none(), CoresNeedCycles),
            (cores && !plan.uses(Optimisation::InlineCaches), CoresNeedInlineCaches),
            (cores && !caches.as_ref().is_some_and(TableLayout::suits), CoresNeedSuitableCaches),
            ((cores || data_misses || !collect_at_start) && calls.is_none(), NeedsCalls),
            (plan.allocations && calls.is_none(), NeedsCalls),
        ];
        broken.into_iter().find(|rule| rule.0).map_or(Ok(plan), |(_, error)| Err(error))
    }

    #[cfg(feature = "unicorn")]
    pub(crate) fn without(mut self, optimisation: Optimisation) -> Result<Self, PlanError> {
        self.0.disabled.push(optimisation);
        Self::new(self.0)
    }

    /// Without what only the native engine can do to save time.
    #[cfg(feature = "unicorn")]
    pub(crate) fn whole_and_serial(self) -> Self {
        Self(PlanOptions { sample_period: None, parallel: false, ..self.0 })
    }

    pub(crate) fn uses(&self, optimisation: Optimisation) -> bool {
        !self.disabled.contains(&optimisation)
    }

    pub(crate) fn watches_inlined_copies(&self) -> bool {
        self.calls.is_some_and(|calls| calls.inlined_copies)
    }

    /// The events that are constants of a block, Ir first, and then those that vary.
    pub(crate) fn events(&self) -> (Vec<Event>, Vec<Event>) {
        use Event::*;
        let extras = self.caches.map(|caches| caches.extras).unwrap_or_default();
        let groups: [(bool, &[Event], &[Event]); 10] = [
            (true, &[Ir], &[]),
            (self.caches.is_some(), &[Dr, Dw], &[I1mr, D1mr, D1mw, ILmr, DLmr, DLmw]),
            (extras.write_back && !extras.line_use, &[], &[ILdmr, DLdmr, DLdmw]),
            (self.branches, &[Bc, Bi], &[Bcm, Bim]),
            (extras.line_use, &[], &[AcCost1, SpLoss1, AcCost2, SpLoss2]),
            (self.bus_events, &[Ge], &[]),
            (true, &[], &self.tool_events),
            (self.cycles.is_some(), &[CyExec, CyBranch], &[CyMem]),
            (self.cores, &[], &[Cm]),
            (self.flops, &[Flops], &[]),
        ];
        let counted = || groups.iter().filter(|group| group.0);
        (
            counted().flat_map(|group| group.1).copied().collect(),
            counted().flat_map(|group| group.2).copied().collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_that_do_not_go_together_make_no_plan() {
        use PlanError::*;
        let with = |change: fn(&mut PlanOptions)| {
            let mut options = PlanOptions {
                caches: Some(Caches::default()),
                cycles: Some(Machine::default()),
                calls: Some(CallPlan::default()),
                cores: true,
                data_misses: true,
                ..PlanOptions::default()
            };
            change(&mut options);
            Plan::new(options).err()
        };
        assert_eq!(with(|_| {}), None);
        assert_eq!(with(|it| *it = PlanOptions::default()), None);
        assert_eq!(with(|it| it.caches = None), Some(CyclesNeedCaches));
        assert_eq!(with(|it| (it.caches, it.cycles) = (None, None)), Some(DataMissesNeedCaches));
        assert_eq!(with(|it| it.cycles = None), Some(CoresNeedCycles));
        assert_eq!(
            with(|it| it.disabled.push(Optimisation::InlineCaches)),
            Some(CoresNeedInlineCaches)
        );
        let write_back =
            |it: &mut PlanOptions| it.caches.as_mut().unwrap().extras.write_back = true;
        assert_eq!(with(write_back), Some(CoresNeedSuitableCaches));
        assert_eq!(with(|it| it.calls = None), Some(NeedsCalls));
    }
}
