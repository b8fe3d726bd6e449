//! Leaves one call's costs uncollected, in a time that does not grow with the stack.
//!
//! Turning collection off moves every open frame under another root, and turning it on moves them
//! back. A *veil* moves none. The top frame keeps its edge but runs in an uncollected context, as its
//! callees then do, and when it closes the running totals go back to what they were.

use crate::{CallGraph, Mode, ShadowStack, Site};

#[derive(Default)]
pub(crate) struct Veil {
    /// That of its frame, or zero if there is none.
    pub depth: usize,
    totals: Vec<u64>,
}

impl ShadowStack {
    pub fn is_veiled(&self) -> bool {
        self.veil.depth != 0
    }
}

impl CallGraph {
    /// Veils the top frame if it can: generated code must not be able to close it. The veil ends when
    /// the frame closes or moves for any reason, and [`Self::place_at`] is not for use until then.
    pub fn veil(&mut self, stack: &mut ShadowStack) {
        let is_fit = stack.is_collecting() && stack.is_return_watched() && stack.switch.is_none();
        let Some(function) = self.function(stack).filter(|_| is_fit && !stack.is_veiled()) else {
            return;
        };
        self.prepare_current_charge(stack);
        stack.veil.depth = stack.depth;
        stack.veil.totals.clone_from(&stack.totals);
        let context = self.veiled.entry((function, stack.mode.thread)).or_insert_with(|| {
            let root = self.contexts.root(Mode { collecting: false, ..stack.mode }, None);
            let root_entry = self.contexts.get(root).entry;
            let entry = self.contexts.entries.callee(root_entry, (Site::NONE, function), 0, &[]);
            self.contexts.callee(root, Site::NONE, entry)
        });
        stack.frames[stack.depth].context = context.0;
    }

    /// Turns collection off in its place, if there is one.
    pub(crate) fn replace_veil(&mut self, stack: &mut ShadowStack) {
        if stack.is_veiled() {
            self.set_collecting(stack, false, false);
        }
    }

    /// The veiled frame is about to close.
    pub(crate) fn end_veil(&mut self, stack: &mut ShadowStack) {
        let depth = std::mem::take(&mut stack.veil.depth);
        self.prepare_charge(stack, depth);
        stack.totals.copy_from_slice(&stack.veil.totals);
    }
}
