//! Stretches of code that an engine counts at once, and the calls that it has inlined in them.

use emul_cachesim::{Instructions, Ticks};
use emul_callgraph::{FunctionId, InlinedCall, InlinedSite, Leg};

use super::Calls;
use crate::BlockId;
use crate::meter::Meter;

/// Something that has happened on a route which was then cut short.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Owed {
    Block(BlockId),
    /// With the number of its return slot.
    Call(InlinedSite, u8),
    Return,
}

impl Calls {
    pub(crate) fn inlined_call(&mut self, function: FunctionId, site: InlinedSite) -> InlinedCall {
        self.graph.inlined_call(function, site)
    }

    /// See [`emul_callgraph::CallGraph::resolve`].
    pub(crate) fn resolve(&mut self, call: InlinedCall) {
        self.graph.resolve(self.stacks.current(), call);
    }
}

impl Meter {
    /// See [`emul_callgraph::CallGraph::route_counter`].
    pub(crate) fn route_counter(&mut self, function: FunctionId, legs: &[Leg]) -> u32 {
        self.calls.graph.route_counter(function, legs, |block, column| {
            let cost = self.blocks.fixed_cost(BlockId(block), self.columns.fixed()[column]);
            if column == 0 { Instructions(cost).ticks().0 } else { cost }
        })
    }

    /// Counts what is `owed`, in order. The meter has already advanced past it, and by `later`.
    pub(crate) fn pay(&mut self, owed: &[Owed], return_slots: &[u64], later: Instructions) {
        let ticks = |owed: &Owed| match *owed {
            Owed::Block(block) => Instructions(self.blocks.block(block).length.into()).ticks(),
            _ => Ticks(0),
        };
        let lengths = Vec::from_iter(owed.iter().map(ticks));
        // Frames must open and close at the totals of their own time.
        let all = lengths.iter().fold(later.ticks(), |sum, &length| sum + length);
        self.calls.add_to_total(0, all.0.wrapping_neg());
        for (&owed, length) in owed.iter().zip(lengths) {
            self.calls.advance(length);
            let (graph, stack) = (&mut self.calls.graph, self.calls.stacks.current_mut());
            match owed {
                Owed::Block(block) => self.add_executions(block, 1),
                Owed::Call(call, slot) => {
                    graph.open_inlined(stack, call, return_slots[usize::from(slot)])
                }
                Owed::Return => graph.close_inlined(stack),
            }
        }
        self.calls.advance(later.ticks());
    }
}
