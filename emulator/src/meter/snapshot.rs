//! Turns the meter's state into [`Counts`].

use emul_cachesim::{Event, Ticks};
use emul_callgraph::{ContextId, ContextInfo, Mode, Origin, Site};
use rustc_hash::FxHashMap;

use super::dealing::{Row, brought_by, deal};
use super::{Blocks, Calls, Ledger, Meter};
use crate::{CallCounts, Context, ContextOrigin, Counts, Executions, InstructionId, ThreadId};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Reported,
    /// It ran while collection was off.
    Dropped,
    /// It belongs to another thread.
    Kept,
}

impl Fate {
    /// When the counts of one thread are taken, or with `None` of all.
    fn of(mode: Mode, thread: Option<ThreadId>) -> Self {
        match thread.zip(mode.thread) {
            _ if !mode.collecting => Self::Dropped,
            Some((wanted, own)) if wanted.0 != own => Self::Kept,
            _ => Self::Reported,
        }
    }
}

impl Meter {
    /// Takes the collected costs of one thread's contexts, or of all. With `just_entered`, the call
    /// that opened the top frame is left for the next time.
    pub(crate) fn take_counts(&mut self, thread: Option<ThreadId>, just_entered: bool) -> Counts {
        let is_deferred = just_entered && self.calls.uncount_top();
        self.complete_part();
        let mut counts = self.take_all_counts(thread);
        counts.estimates = self.start_part(thread);
        if is_deferred {
            self.calls.count_top();
        }
        counts
    }

    /// Every forked child starts with this, so it estimates no stacks.
    pub(crate) fn discard_counts(&mut self) {
        self.calls.take_block_counts(1, |_, _, _| {});
        self.ledger = Ledger::default();
        self.calls.take(|_| true, &[], |_| {});
        self.restart_sampling();
    }

    /// Makes room for naming the counts. Nothing may run afterwards.
    pub(crate) fn release(&mut self) {
        (self.blocks, self.sampling) = (Blocks::default(), None);
        self.calls = Calls::new(&self.plan, &self.columns);
    }

    fn take_all_counts(&mut self, thread: Option<ThreadId>) -> Counts {
        let mut executions = self.take_executions(thread);
        let shapes = self.blocks.shapes.executed(&executions, self.blocks.len());
        let fate = |context| Fate::of(self.calls.mode(context), thread);
        let mut extras = self.ledger.take_extras(|context| fate(context) != Fate::Kept);
        extras.retain(|extra| fate(extra.context) == Fate::Reported);
        let mut jumps = self.ledger.take_jumps(|context| fate(context) != Fate::Kept);
        jumps.retain(|jump| fate(jump.context) == Fate::Reported);

        let mut is_dealt = vec![false; self.columns.events().len()];
        self.note_dealt_columns(&executions, &mut is_dealt);
        self.note_dealt_columns(&extras, &mut is_dealt);
        // Only a few instructions count their accesses as they run. Those go as instructions do.
        let accesses = [Event::Dr, Event::Dw].into_iter().filter_map(|it| self.columns.of(it));
        accesses.for_each(|column| is_dealt[column] = false);
        let dealt: Vec<_> = (0..is_dealt.len()).filter(|&column| is_dealt[column]).collect();
        let (mut calls, wanted) = (Vec::new(), |mode| Fate::of(mode, thread) != Fate::Kept);
        let (contexts, shares) = self.calls.take(wanted, &dealt, |edge| {
            let mut inclusive = edge.inclusive.to_vec();
            inclusive[0] = Ticks(inclusive[0]).instructions().0;
            let (caller, site, callee) = (edge.caller, instruction(edge.site), edge.callee);
            calls.push(CallCounts { caller, site, callee, calls: edge.calls, inclusive });
        });
        let is_uncollected = |it: &mut CallCounts| !contexts[it.caller.0 as usize].mode.collecting;
        let uncollected: Vec<_> = calls.extract_if(.., is_uncollected).collect();
        count_calls_that_were_open(&contexts, &mut calls, &uncollected);

        let sampled_instructions = deal(&mut executions, &shares, &self.blocks, &self.columns);
        deal(&mut extras, &shares, &self.blocks, &self.columns);
        self.blocks.make_extras(&mut executions, &mut extras);
        let (blocks, instructions) = self.blocks.share();
        Counts {
            events: self.columns.events().to_vec(),
            blocks,
            instructions,
            contexts: contexts.into_iter().map(context).collect(),
            executions,
            extras,
            calls,
            jumps,
            sampled_instructions,
            shapes,
            miss_samples: self.sampled_misses.take(thread.is_some()),
            estimates: Vec::new(),
        }
    }

    fn note_dealt_columns(&self, rows: &[impl Row], is_dealt: &mut [bool]) {
        for row in rows.iter().filter(|row| self.calls.is_sampled(row.context())) {
            let column = row.column(&self.blocks, &self.columns);
            is_dealt[column] = true;
            is_dealt[brought_by(column, &self.columns).unwrap_or(column)] = true;
        }
    }

    pub(super) fn take_executions(&mut self, thread: Option<ThreadId>) -> Vec<Executions> {
        let (mut executions, root) = (Vec::new(), self.calls.context());
        let mut add = |context, block, count| executions.push(Executions { context, block, count });
        self.calls.take_block_counts(1, &mut add);
        self.ledger.take_flat_executions().for_each(|(block, count)| add(root, block, count));
        let fate = |context| Fate::of(self.calls.mode(context), thread);
        executions.retain_mut(|Executions { context, block, count }| match fate(*context) {
            Fate::Reported => {
                *count = count.wrapping_add_signed(self.ledger.take_correction(*context, *block));
                *count != 0
            }
            Fate::Kept => {
                self.ledger.add_executions(*context, *block, *count as i64);
                false
            }
            Fate::Dropped => false,
        });
        let rest = self.ledger.take_executions(|context| fate(context) != Fate::Kept);
        executions.extend(rest.into_iter().filter(|it| fate(it.context) == Fate::Reported));
        executions
    }
}

/// A frame that was open when collection began has cost but no collected call, and
/// `callgrind_annotate` takes such cost for the caller's own. It gets the uncollected calls.
fn count_calls_that_were_open(
    contexts: &[ContextInfo],
    calls: &mut [CallCounts],
    uncollected: &[CallCounts],
) {
    if uncollected.is_empty() {
        return;
    }
    let name = |context: ContextId| {
        let info = &contexts[context.0 as usize];
        (info.function, info.recursion, &*info.callers, info.mode.thread)
    };
    let key = |call: &CallCounts| (name(call.caller), call.site, name(call.callee));
    let mut spare: FxHashMap<_, u64> = FxHashMap::default();
    for call in uncollected {
        *spare.entry(key(call)).or_default() += call.calls;
    }
    for call in calls.iter().filter(|call| call.calls != 0) {
        spare.remove(&key(call));
    }
    for call in calls {
        call.calls += spare.remove(&key(call)).unwrap_or(0);
    }
}

fn instruction(site: Site) -> Option<InstructionId> {
    (site != Site::NONE).then_some(InstructionId(site.0))
}

fn context(info: ContextInfo) -> Context {
    Context {
        function: info.function,
        origin: match info.origin {
            Origin::Root => ContextOrigin::Root,
            Origin::Call { caller, site } => {
                ContextOrigin::Call { caller, site: instruction(site) }
            }
            Origin::Shared => ContextOrigin::Shared,
        },
        recursion: info.recursion,
        callers: info.callers,
        thread: info.mode.thread.map(ThreadId),
        sampled: info.sampled,
    }
}
