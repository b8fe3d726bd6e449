//! The call graph, and the shadow stack of every thread.
//!
//! Methods act on the current thread unless they take an id. Each shadow stack also holds its
//! thread's running totals, in the order of [`Columns`], with Ir in ticks.

mod follow;
mod routes;

use emul_cachesim::Ticks;
use emul_callgraph::layout::Bases;
use emul_callgraph::{
    Amounts, CallGraph, ContextId, ContextInfo, EdgeCosts, FunctionId, FunctionTraits, Lazy, Left,
    Limits, Mode, Parent, PlaceKind, ShadowStack, Shares, Site, SkippedWork,
};

pub(crate) use self::follow::{Position, Transfer};
pub(crate) use self::routes::Owed;
use super::columns::{Columns, MOST_FIXED_EVENTS};
use super::threads::PerThread;
use crate::{BlockId, CodeOracle, GuestAddr, Plan, ThreadId};

pub(crate) struct Calls {
    graph: CallGraph,
    stacks: PerThread<ShadowStack>,
    /// Without call tracking no frame is ever opened, and a root has all the cost.
    is_tracked: bool,
    new_threads: NewThreads,
    fixed_events: usize,
}

#[derive(Clone, Copy)]
struct NewThreads {
    collect: bool,
    are_separate: bool,
}

impl NewThreads {
    fn mode(self, id: ThreadId) -> Mode {
        Mode { collecting: self.collect, thread: self.are_separate.then_some(id.0) }
    }
}

impl Calls {
    pub(super) fn new(plan: &Plan, columns: &Columns) -> Self {
        let limits = plan.calls.filter(|calls| calls.stacks).map(|calls| {
            let usual = Limits::default();
            Limits { depth: calls.depth_limit.unwrap_or(usual.depth), ..usual }
        });
        let (events, fixed_events) = (columns.events().len(), columns.fixed().len());
        let mut graph = CallGraph::new(events, fixed_events, limits);
        let new_threads = NewThreads {
            collect: plan.collect_at_start,
            are_separate: plan.calls.is_some_and(|calls| calls.separate_threads),
        };
        let stacks = PerThread::new(graph.new_stack(new_threads.mode(ThreadId(1))));
        Self { graph, stacks, is_tracked: plan.calls.is_some(), new_threads, fixed_events }
    }

    // Threads.

    pub(super) fn switch_to(&mut self, id: ThreadId) {
        self.stacks.switch_to(id, || self.graph.new_stack(self.new_threads.mode(id)));
    }

    pub(super) fn end_thread(&mut self) {
        self.close_frames();
        self.graph.settle(self.stacks.current_mut());
        self.stacks.end_current();
    }

    pub(crate) fn close_frames(&mut self) {
        self.graph.close_all(self.stacks.current_mut());
    }

    pub(super) fn close_frames_of_all_threads(&mut self) {
        self.stacks.iter_mut().for_each(|stack| self.graph.close_all(stack));
    }

    pub(crate) fn is_collecting(&self, id: ThreadId) -> bool {
        self.stacks.get(id).is_some_and(ShadowStack::is_collecting)
    }

    /// `just_entered` counts the current thread's top frame as a call under the new setting.
    pub(crate) fn set_collecting(&mut self, id: ThreadId, on: bool, just_entered: bool) {
        let is_current = id == self.stacks.current_id();
        if let Some(stack) = self.stacks.get_mut(id).filter(|_| self.is_tracked) {
            self.graph.set_collecting(stack, on, is_current && just_entered);
        }
    }

    /// See [`CallGraph::veil`].
    pub(super) fn veil(&mut self) {
        self.graph.veil(self.stacks.current_mut());
    }

    /// Whether what the current thread runs now is collected.
    pub(super) fn is_exposed(&self) -> bool {
        self.stacks.current().is_collecting() && !self.stacks.current().is_veiled()
    }

    // Where the current thread is.

    #[inline]
    pub(crate) fn context(&self) -> ContextId {
        self.graph.context(self.stacks.current())
    }

    /// The function that has the top frame, and so the cost of whatever runs.
    pub(crate) fn function(&self) -> Option<FunctionId> {
        self.graph.function(self.stacks.current())
    }

    #[inline]
    pub(crate) fn depth(&self) -> usize {
        self.stacks.current().depth()
    }

    /// The open frames, innermost first.
    pub(crate) fn backtrace(&self) -> impl Iterator<Item = (FunctionId, Site)> {
        self.graph.backtrace(self.stacks.current())
    }

    /// See [`CallGraph::ends_of`].
    pub(super) fn ends_of(&self, edge: u32) -> (FunctionId, Option<FunctionId>) {
        self.graph.ends_of(edge)
    }

    /// See [`CallGraph::caller_at`].
    pub(super) fn caller_at(&self, depth: u32, function: FunctionId) -> Option<FunctionId> {
        self.graph.caller_at(self.stacks.current(), depth as usize, function)
    }

    /// Has the engine stop when the top frame returns.
    pub(crate) fn watch_return(&mut self) {
        self.stacks.current_mut().watch_return();
    }

    /// The hooked frames that have closed since the last time.
    pub(crate) fn take_left(&mut self) -> Vec<Left> {
        self.graph.take_left()
    }

    /// Whether [`Self::take_left`] has anything to give.
    pub(crate) fn has_left(&self) -> bool {
        self.graph.has_left()
    }

    // What translation asks.

    pub(crate) fn traits(
        &mut self,
        function: FunctionId,
        tool: &mut dyn CodeOracle,
    ) -> FunctionTraits {
        self.graph.traits(function, || tool.traits(function))
    }

    /// The function that a call to `target` enters. The graph knows its traits from then on.
    pub(crate) fn function_at(
        &mut self,
        target: GuestAddr,
        tool: &mut dyn CodeOracle,
    ) -> FunctionId {
        let function = tool.function_at(target);
        self.traits(function, tool);
        function
    }

    /// See [`CallGraph::counter`].
    pub(crate) fn counter(&mut self, function: FunctionId, block: BlockId, wide: bool) -> u32 {
        self.graph.counter(function, block.0, wide)
    }

    /// See [`CallGraph::last_edge`].
    pub(crate) fn last_edge(&mut self, function: FunctionId, block: BlockId) -> u32 {
        self.graph.last_edge(function, block.0)
    }

    // What generated code does itself.

    /// The tables that generated code works on. They may move when anything here is next changed.
    pub(crate) fn bases(&mut self) -> Bases {
        self.graph.bases(self.stacks.current_mut())
    }

    /// Catches up with the calls and returns that generated code has made.
    pub(crate) fn set_depth(&mut self, depth: usize) {
        self.stacks.current_mut().set_depth(depth);
    }

    /// Generated code has logged frames that it opened, each as its depth and edge.
    #[inline(always)]
    pub(super) fn announce(&mut self, frames: impl Iterator<Item = (u32, u32)>) {
        let stack = self.stacks.current_mut();
        frames.for_each(|(depth, edge)| stack.announce(depth as usize, edge));
    }

    /// The guest has loaded its stack pointer, which may be a switch of stacks.
    pub(crate) fn note_stack_switch(&mut self, from: u64, to: u64) {
        self.graph.note_switch(self.stacks.current_mut(), from, to);
    }

    // Running totals.

    #[inline]
    pub(super) fn advance(&mut self, ticks: Ticks) {
        self.add_to_total(0, ticks.0);
    }

    /// The thread's Ir total.
    pub(crate) fn ticks(&mut self) -> Ticks {
        Ticks(self.total(0))
    }

    #[inline]
    pub(super) fn total(&mut self, column: usize) -> u64 {
        self.stacks.current_mut().totals()[column]
    }

    /// For an engine that keeps its own copy. The place of Ir is left at zero.
    #[inline]
    pub(crate) fn fixed_totals(&mut self) -> [u64; MOST_FIXED_EVENTS] {
        let (totals, fixed) = (self.stacks.current_mut().totals(), 1..self.fixed_events);
        std::array::from_fn(|column| if fixed.contains(&column) { totals[column] } else { 0 })
    }

    #[inline]
    pub(super) fn set_fixed_totals(&mut self, totals: &[u64; MOST_FIXED_EVENTS]) {
        let kept = self.stacks.current_mut().totals();
        for (kept, total) in kept.iter_mut().zip(totals).take(self.fixed_events).skip(1) {
            *kept = *total;
        }
    }

    /// For an event that is a constant of a block. It wraps, so that an amount can be taken back.
    #[inline]
    pub(super) fn add_to_total(&mut self, column: usize, amount: u64) {
        let total = &mut self.stacks.current_mut().totals()[column];
        *total = total.wrapping_add(amount);
    }

    /// Must come before an event that happens now, rather than in a log, is charged.
    pub(super) fn announce_open_frames(&mut self) {
        self.graph.prepare_current_charge(self.stacks.current_mut());
    }

    /// Adds amounts, by column, to the inclusive cost of the frames up to `depth`.
    #[inline(always)]
    pub(super) fn charge<const N: usize>(
        &mut self,
        depth: u32,
        columns: [u8; N],
        amounts: [u64; N],
    ) {
        let stack = self.stacks.current_mut();
        self.graph.prepare_charge(stack, depth as usize);
        let totals = stack.totals();
        for (column, amount) in columns.into_iter().zip(amounts) {
            // The total of a fixed event is below zero while a fault has taken its block back.
            let total = &mut totals[usize::from(column)];
            *total = total.wrapping_add(amount);
        }
        // The second event of a group is the rare one: a miss of the last level.
        if let (Some(&column), Some(1..)) = (columns.get(1), amounts.get(1)) {
            self.note_rare_event(depth, column);
        }
    }

    /// See [`CallGraph::charge_batch`].
    #[inline(always)]
    pub(super) fn charge_batch(&mut self, batch: &[Lazy], unpack: impl Fn(Amounts, &mut [u64])) {
        self.graph.charge_batch(self.stacks.current_mut(), batch, unpack);
    }

    #[inline(always)]
    pub(super) fn note_rare_event(&mut self, depth: u32, column: u8) {
        self.graph.note_rare_event(self.stacks.current_mut(), depth as usize, column.into());
    }

    // Call paths.

    /// How much more the thread may run before its stack is to be sampled.
    #[inline]
    pub(super) fn until_sample(&mut self) -> Option<Ticks> {
        self.graph.until_sample(self.stacks.current_mut()).map(Ticks)
    }

    /// See [`CallGraph::sample`].
    #[inline]
    pub(super) fn sample(&mut self, address: impl FnOnce() -> GuestAddr) {
        self.graph.sample(self.stacks.current_mut(), || address().0);
    }

    /// A context that names the thread's whole stack, now and for the rest of the run.
    pub(crate) fn place(&mut self) -> ContextId {
        self.graph.place(self.stacks.current_mut())
    }

    /// [`Self::place`] for an event that is being replayed.
    #[inline]
    pub(super) fn place_at(
        &mut self,
        depth: u32,
        context: ContextId,
        kind: PlaceKind,
    ) -> ContextId {
        self.graph.place_at(self.stacks.current_mut(), depth as usize, context, kind)
    }

    /// See [`CallGraph::set_parent`], and [`Self::set_collecting`] for `just_entered`.
    pub(crate) fn set_parent(&mut self, id: ThreadId, parent: Option<Parent>, just_entered: bool) {
        let is_current = id == self.stacks.current_id();
        if let Some(stack) = self.stacks.get_mut(id) {
            self.graph.set_parent(stack, parent, is_current && just_entered);
        }
    }

    /// See [`CallGraph::foreign_roots`].
    pub(crate) fn foreign_roots(&self) -> impl Iterator<Item = (ContextId, ContextId)> {
        self.graph.foreign_roots()
    }

    /// See [`CallGraph::lasting_contexts`].
    pub(crate) fn lasting_contexts(&self) -> usize {
        self.graph.lasting_contexts()
    }

    // Skips, and what they are estimated to have cost.

    pub(super) fn begin_skip(&mut self, work: &mut SkippedWork) {
        self.graph.begin_skip(&mut Vec::from_iter(self.stacks.iter_mut()), work);
    }

    pub(super) fn end_skip(&mut self, work: &mut SkippedWork) {
        self.graph.end_skip(&mut Vec::from_iter(self.stacks.iter_mut()), work);
    }

    /// See [`CallGraph::add_estimates`].
    pub(super) fn add_estimates(
        &mut self,
        work: &SkippedWork,
        column: (usize, bool),
        own: impl IntoIterator<Item = (ContextId, u64)>,
    ) {
        self.graph.add_estimates(&mut Vec::from_iter(self.stacks.iter_mut()), work, column, own);
    }

    // Reading the costs out.

    /// Takes back the call that has just opened the top frame. Says whether it was still counted.
    pub(super) fn uncount_top(&mut self) -> bool {
        self.graph.uncount_top(self.stacks.current())
    }

    pub(super) fn count_top(&mut self) {
        self.graph.count_top(self.stacks.current());
    }

    /// Counts a call for each open frame.
    pub(crate) fn count_open(&mut self) {
        self.graph.count_open(self.stacks.current());
    }

    pub(super) fn mode(&self, context: ContextId) -> Mode {
        self.graph.mode(context)
    }

    pub(super) fn is_sampled(&self, context: ContextId) -> bool {
        self.graph.is_sampled(context)
    }

    /// See [`CallGraph::take`]. All running totals start again from zero.
    pub(super) fn take(
        &mut self,
        wanted: impl Fn(Mode) -> bool,
        dealt: &[usize],
        take: impl FnMut(EdgeCosts<'_>),
    ) -> (Vec<ContextInfo>, Shares) {
        let mut stacks: Vec<_> = self.stacks.iter_mut().collect();
        self.graph.take(&mut stacks, wanted, dealt, take)
    }

    /// Takes each block count of at least `least`.
    pub(super) fn take_block_counts(
        &mut self,
        least: u32,
        mut take: impl FnMut(ContextId, BlockId, u64),
    ) {
        self.graph
            .take_block_counts(least, |context, block, count| take(context, BlockId(block), count));
    }
}

/// The usual cases, which the native engine leaves to generated code.
#[cfg(feature = "unicorn")]
impl Calls {
    /// Adds one to a [`Self::counter`] of the current context.
    #[inline]
    pub(crate) fn count(&mut self, counter: u32) {
        self.graph.count(self.stacks.current(), counter);
    }

    /// Where the top frame's return address is; zero while a switch of stacks is in doubt.
    #[inline]
    pub(crate) fn return_slot(&self) -> u64 {
        self.stacks.current().return_slot()
    }

    /// A call of a function that is not hooked, from the top frame.
    #[inline]
    pub(crate) fn call(&mut self, site: Site, callee: FunctionId, return_slot: u64) {
        self.graph.call(self.stacks.current_mut(), site, callee, return_slot);
    }

    /// Closes the top frame and says so, if this is its return and it has a caller.
    #[inline]
    pub(crate) fn return_to_caller(&mut self, return_slot: u64) -> bool {
        let stack = self.stacks.current_mut();
        return_slot == stack.return_slot()
            && stack.has_caller()
            && self.graph.return_from(stack, return_slot)
    }

    pub(crate) fn is_return_watched(&self) -> bool {
        self.stacks.current().is_return_watched()
    }
}
