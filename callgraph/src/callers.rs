//! Who made a call, as a user would say it.

use crate::edges::EdgeId;
use crate::shadow_stack::{Frame, ShadowStack};
use crate::{CallGraph, FunctionId, Timing};

impl CallGraph {
    /// The function that a frame's edge enters, and its nearest caller that is not skipped.
    pub fn ends_of(&self, edge: u32) -> (FunctionId, Option<FunctionId>) {
        let (key, entries) = (self.edges.key(EdgeId(edge & !Frame::MARK)), &self.contexts.entries);
        let caller = entries.get(self.contexts.get(key.caller).entry);
        let caller = caller.charged_to.map_or(caller, |(entry, _)| entries.get(entry));
        (key.function, caller.function.filter(|&it| !entries.traits(it).skipped))
    }

    /// That caller of the announced frame at `depth`, which is `function`'s. An allocator's is the
    /// nearest that does not allocate for its own caller.
    pub fn caller_at(
        &self,
        stack: &ShadowStack,
        depth: usize,
        function: FunctionId,
    ) -> Option<FunctionId> {
        let traits = |function| self.contexts.entries.traits(function);
        let allocates =
            matches!(traits(function).timing, Some(Timing::Arguments { allocates: true, .. }));
        let below = stack.announced[..depth - 1].iter().rev().take(Timing::CALLER_SEARCH - 1);
        below.map(|&edge| self.edges.key(edge).function).find(|&caller| {
            let caller = traits(caller);
            !(caller.skipped || allocates && caller.allocates_for_its_caller)
        })
    }
}
