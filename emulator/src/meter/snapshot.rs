//! Turns the meter's state into [`Counts`].

use emul_cachesim::Ticks;
use emul_callgraph::{ContextId, ContextInfo, Origin, Site};
use rustc_hash::FxHashMap;

use super::Meter;
use crate::{CallCounts, Context, ContextOrigin, Counts, Executions, InstructionId, ThreadId};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Reported,
    /// It ran while collection was off.
    Dropped,
    /// It belongs to another thread.
    Kept,
}

impl Meter {
    /// Takes the collected costs of one thread's contexts, or of all. With `just_entered`, the call
    /// that opened the top frame is left for the next time.
    pub(crate) fn take_counts(&mut self, thread: Option<ThreadId>, just_entered: bool) -> Counts {
        let is_deferred = just_entered && self.calls.uncount_top();
        let counts = self.take_all_counts(thread);
        if is_deferred {
            self.calls.count_top();
        }
        counts
    }

    fn take_all_counts(&mut self, thread: Option<ThreadId>) -> Counts {
        let fate_of = |context: &ContextInfo| match context.mode {
            mode if !mode.collecting => Fate::Dropped,
            mode if thread.zip(mode.thread).is_some_and(|(wanted, own)| wanted.0 != own) => {
                Fate::Kept
            }
            _ => Fate::Reported,
        };
        let fates: Vec<Fate> = self.calls.contexts().iter().map(fate_of).collect();
        let fate = |context: ContextId| fates[context.0 as usize];
        let taken = |context| fate(context) != Fate::Kept;

        let mut extras = self.ledger.take_extras(taken);
        extras.retain(|extra| fate(extra.context) == Fate::Reported);
        let mut jumps = self.ledger.take_jumps(taken);
        jumps.retain(|jump| fate(jump.context) == Fate::Reported);
        let (mut calls, mut uncollected) = (Vec::new(), Vec::new());
        self.calls.take_edges(taken, |edge| {
            if fate(edge.caller) == Fate::Dropped {
                uncollected.push((edge.caller, instruction(edge.site), edge.callee, edge.calls));
            } else {
                let mut inclusive = edge.inclusive.to_vec();
                inclusive[0] = Ticks(inclusive[0]).instructions().0;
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
        let (blocks, instructions) = self.blocks.share();
        Counts {
            events: self.columns.events().to_vec(),
            blocks,
            instructions,
            contexts: self.calls.contexts().iter().map(context).collect(),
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
            let info = &self.calls.contexts()[context.0 as usize];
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
        let (root, flat) = (self.calls.context(), self.ledger.take_flat_executions());
        let mut add = |context, block, count: u64| match fate(context) {
            Fate::Reported => {
                let count = count.wrapping_add_signed(self.ledger.take_correction(context, block));
                executions.extend((count != 0).then_some(Executions { context, block, count }));
            }
            Fate::Kept => self.ledger.add_executions(context, block, count as i64),
            Fate::Dropped => {}
        };
        self.calls.take_block_counts(1, &mut add);
        flat.for_each(|(block, count)| add(root, block, count));
        let rest = self.ledger.take_executions(|context| fate(context) != Fate::Kept);
        executions.extend(rest.into_iter().filter(|it| fate(it.context) == Fate::Reported));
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
