//! Turns the meter's state into [`Counts`].

use emul_callgraph::{ContextId, ContextInfo, Origin, Site};
use rustc_hash::FxHashMap;

use super::{Meter, TICKS_PER_INSTRUCTION};
use crate::{
    BlockId, CallCounts, Context, ContextOrigin, Counts, Executions, InstructionId, ThreadId,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Reported,
    /// It ran while collection was off.
    Dropped,
    /// It belongs to another thread.
    Kept,
}

impl Meter {
    pub(crate) fn take_counts(&mut self, thread: Option<ThreadId>) -> Counts {
        for thread in self.waiting.iter_mut().flatten().chain([&mut self.thread]) {
            self.graph.settle(&mut thread.strand);
        }
        let fate_of = |context: &ContextInfo| match context.mode {
            mode if !mode.collecting => Fate::Dropped,
            mode if thread.zip(mode.thread).is_some_and(|(wanted, own)| wanted.0 != own) => {
                Fate::Kept
            }
            _ => Fate::Reported,
        };
        let fates: Vec<Fate> = self.graph.contexts().iter().map(fate_of).collect();
        let fate = |context: ContextId| fates[context.0 as usize];
        let taken = |context| fate(context) != Fate::Kept;

        let mut extras = self.ledger.take_extras(taken);
        extras.retain(|extra| fate(extra.context) == Fate::Reported);
        let mut jumps = self.ledger.take_jumps(taken);
        jumps.retain(|jump| fate(jump.context) == Fate::Reported);
        let (mut calls, mut uncollected) = (Vec::new(), Vec::new());
        self.graph.take_edges(taken, |edge| {
            if fate(edge.caller) == Fate::Dropped {
                uncollected.push((edge.caller, instruction(edge.site), edge.callee, edge.calls));
            } else {
                let mut inclusive = edge.inclusive.to_vec();
                inclusive[0] /= TICKS_PER_INSTRUCTION;
                let site = instruction(edge.site);
                calls.push(CallCounts {
                    caller: edge.caller,
                    site,
                    callee: edge.callee,
                    calls: edge.calls,
                    inclusive,
                });
            }
        });
        self.count_calls_that_were_open(&mut calls, &uncollected);
        Counts {
            events: self.events.clone(),
            blocks: self.code.blocks.clone(),
            instructions: self.code.instructions.clone(),
            contexts: self.graph.contexts().iter().map(context).collect(),
            executions: self.take_executions(fate),
            extras,
            calls,
            jumps,
        }
    }

    /// A frame that was open when collection began has cost but no collected call, and
    /// `callgrind_annotate` takes such cost for the caller's own. It gets the uncollected calls.
    fn count_calls_that_were_open(
        &self,
        calls: &mut [CallCounts],
        uncollected: &[(ContextId, Option<InstructionId>, ContextId, u64)],
    ) {
        if uncollected.is_empty() {
            return;
        }
        let name = |context: ContextId| {
            let info = &self.graph.contexts()[context.0 as usize];
            (info.function, info.recursion, &*info.callers, info.mode.thread)
        };
        let key = |call: &CallCounts| (name(call.caller), call.site, name(call.callee));
        let mut spare: FxHashMap<_, u64> = FxHashMap::default();
        for &(caller, site, callee, count) in uncollected {
            *spare.entry((name(caller), site, name(callee))).or_default() += count;
        }
        for call in calls.iter().filter(|call| call.calls != 0) {
            spare.remove(&key(call));
        }
        for call in calls {
            call.calls += spare.remove(&key(call)).unwrap_or(0);
        }
    }

    fn take_executions(&mut self, fate: impl Fn(ContextId) -> Fate) -> Vec<Executions> {
        let mut executions = Vec::new();
        let root = self.graph.context(&self.thread.strand);
        let corrections = &mut self.ledger.executions;
        let mut add = |context, block, count: u64| match fate(context) {
            Fate::Reported => {
                let count =
                    count.wrapping_add_signed(corrections.remove(&(context, block)).unwrap_or(0));
                executions.extend((count != 0).then_some(Executions { context, block, count }));
            }
            Fate::Kept => *corrections.entry((context, block)).or_default() += count as i64,
            Fate::Dropped => {}
        };
        self.graph
            .take_block_counts(1, |context, block, count| add(context, BlockId(block), count));
        for (block, count) in std::mem::take(&mut self.flat_executions).into_iter().enumerate() {
            if count != 0 {
                add(root, BlockId(block as u32), count);
            }
        }
        let mut rest: Vec<_> = corrections.extract_if(|key, _| fate(key.0) != Fate::Kept).collect();
        rest.retain(|&((context, _), count)| count != 0 && fate(context) == Fate::Reported);
        rest.sort_unstable();
        executions.extend(rest.into_iter().map(|((context, block), count)| Executions {
            context,
            block,
            count: count as u64,
        }));
        executions
    }
}

fn instruction(site: Site) -> Option<InstructionId> {
    (site != Site::NONE).then_some(InstructionId(site.0))
}

fn context(info: &ContextInfo) -> Context {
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
        callers: info.callers.clone(),
        thread: info.mode.thread.map(ThreadId),
    }
}
