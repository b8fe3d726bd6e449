//! Opening and closing frames.

use rustc_hash::FxHashMap;

use crate::contexts::Contexts;
use crate::edges::{BY_ENTRY, EdgeId, EdgeKey, Edges};
use crate::entries::Mode;
use crate::lazy::Sums;
use crate::pages::Slot;
use crate::places::Places;
use crate::routes::Routes;
use crate::shadow_stack::{BOTTOM, Frame, HOOKED, MOST_INLINED_FRAMES, SavedFrame, ShadowStack};
use crate::stacks::{Limits, Stacks};
use crate::switching::Suspended;
use crate::{ContextId, FunctionId, FunctionTraits, Site};

/// Tail calls nest, so a loop of them would grow the stack for ever. A longer chain is cut back.
const LONGEST_JUMP_CHAIN: usize = 256;
const KEPT_OF_JUMP_CHAIN: usize = 8;

/// A hooked frame that has closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Left {
    pub function: FunctionId,
    pub outermost: bool,
    pub returned: bool,
}

/// The tables' addresses, which hold until the graph or the stack is next changed.
pub struct Bases {
    pub edges: *mut u64,
    pub buckets: *const u32,
    pub bucket_mask: u32,
    pub pages: *mut u32,
    /// Each context's page, as a byte offset into `pages`.
    pub page_starts: *const u32,
    pub current_page: *mut u32,
    /// Each function's open frames.
    pub open: *mut u32,
    pub frames: *mut Frame,
    /// The last [`MOST_INLINED_FRAMES`] of these are kept for inlined calls.
    pub frame_capacity: usize,
}

pub struct CallGraph {
    pub(crate) contexts: Contexts,
    pub(crate) edges: Edges,
    pub(crate) suspended: Suspended,
    pub(crate) eager_events: usize,
    pub(crate) events: usize,
    pub(crate) stacks: Stacks,
    pub(crate) places: Places,
    pub(crate) routes: Routes,
    pub(crate) sums: Sums,
    /// The context that a function runs in under a veil, by thread where those are kept apart.
    pub(crate) veiled: FxHashMap<(FunctionId, Option<u32>), ContextId>,
    left: Vec<Left>,
}

impl CallGraph {
    /// Of the `events`, the first `eager_events` are applied at every call and return. Without
    /// `limits` there are no paths, and every context is shared.
    pub fn new(events: usize, eager_events: usize, limits: Option<Limits>) -> Self {
        Self {
            contexts: Contexts::new(limits),
            edges: Edges::new(events),
            suspended: Suspended::default(),
            eager_events,
            events,
            stacks: Stacks::new(limits.unwrap_or_default(), events + 1),
            places: Places::default(),
            routes: Routes::default(),
            sums: Sums::default(),
            veiled: FxHashMap::default(),
            left: Vec::new(),
        }
    }

    pub fn new_stack(&mut self, mode: Mode) -> ShadowStack {
        ShadowStack::new(mode, self.contexts.root(mode, None), self.events)
    }

    /// A function's traits, which `ask` supplies the first time.
    pub fn traits(
        &mut self,
        function: FunctionId,
        ask: impl FnOnce() -> FunctionTraits,
    ) -> FunctionTraits {
        self.contexts.entries.declared(function).unwrap_or_else(|| {
            let traits = ask();
            self.contexts.entries.declare(function, traits);
            traits
        })
    }

    pub fn mode(&self, context: ContextId) -> Mode {
        self.contexts.mode(context)
    }

    /// Whether the context's counts are to be dealt out to sampled paths.
    pub fn is_sampled(&self, context: ContextId) -> bool {
        self.contexts.is_sampled(context)
    }

    /// The byte offset of a block's counter in the function's pages: a `u32`, or if `wide` a `u64`.
    pub fn counter(&mut self, function: FunctionId, block: u32, wide: bool) -> u32 {
        self.contexts
            .pages
            .slot(function, if wide { Slot::WideCount(block) } else { Slot::Count(block) })
    }

    /// The byte offset in the function's pages of a `u32` where generated code keeps the edge that
    /// the block's call last took.
    pub fn last_edge(&mut self, function: FunctionId, block: u32) -> u32 {
        self.contexts.pages.slot(function, Slot::LastEdge(block))
    }

    /// Adds one to a [`Self::counter`] of the current context.
    #[inline]
    pub fn count(&mut self, stack: &ShadowStack, counter: u32) {
        let pages = &mut self.contexts.pages;
        let offset = pages.starts[stack.top().context as usize] + counter;
        pages.words[offset as usize / size_of::<u32>()] += 1;
    }

    pub fn bases(&mut self, stack: &mut ShadowStack) -> Bases {
        if stack.open.len() < self.contexts.entries.functions() {
            stack.open.resize(self.contexts.entries.functions(), 0);
        }
        let current = self.contexts.pages.starts[self.context(stack).0 as usize];
        let pages = self.contexts.pages.words.as_mut_ptr();
        Bases {
            edges: self.edges.words.as_mut_ptr(),
            buckets: self.edges.buckets.as_ptr(),
            bucket_mask: self.edges.buckets.len() as u32 - 1,
            pages,
            page_starts: self.contexts.pages.starts.as_ptr(),
            current_page: pages.wrapping_byte_add(current as usize),
            open: stack.open.as_mut_ptr(),
            frames: stack.frames.as_mut_ptr(),
            frame_capacity: stack.frames.len(),
        }
    }

    pub fn context(&self, stack: &ShadowStack) -> ContextId {
        ContextId(stack.top().context)
    }

    /// The function of the top frame.
    pub fn function(&self, stack: &ShadowStack) -> Option<FunctionId> {
        (stack.depth > 0).then(|| self.edges.key(stack.top().edge()).function)
    }

    /// The open frames, innermost first.
    pub fn backtrace<'a>(
        &'a self,
        stack: &'a ShadowStack,
    ) -> impl Iterator<Item = (FunctionId, Site)> + 'a {
        (1..=stack.depth)
            .rev()
            .map(|depth| self.saved(stack, depth))
            .map(|frame| (frame.function, frame.site))
    }

    /// Opens a stack's first frame. It is a call if the function is at its start, and it can
    /// return if `return_slot` is given.
    pub fn begin(
        &mut self,
        stack: &mut ShadowStack,
        function: FunctionId,
        stack_pointer: u64,
        return_slot: Option<u64>,
        called: bool,
    ) {
        stack.stack_top = stack_pointer;
        // Generated code cannot run without a frame, so it must not close this one.
        let slot = return_slot.map_or(BOTTOM, |slot| slot | HOOKED);
        self.enter(stack, Site::NONE, function, slot, called);
    }

    /// A call that has put its return address at `return_slot`.
    pub fn call(
        &mut self,
        stack: &mut ShadowStack,
        site: Site,
        function: FunctionId,
        return_slot: u64,
    ) {
        self.unwind(stack, return_slot.saturating_add(1));
        self.enter(stack, site, function, return_slot, true);
    }

    /// A jump that opens a frame, which will close with the one below it.
    pub fn tail_call(&mut self, stack: &mut ShadowStack, site: Site, function: FunctionId) {
        let slot = stack.top().stack_pointer;
        let in_chain = |frame: &&Frame| frame.return_slot() == slot & !HOOKED;
        let chain = stack.frames[1..=stack.depth].iter().rev().take_while(in_chain).count();
        if chain > LONGEST_JUMP_CHAIN {
            let jumper = self.saved(stack, stack.depth);
            for _ in KEPT_OF_JUMP_CHAIN..chain {
                self.leave(stack, false);
            }
            self.push(stack, jumper, false);
        }
        self.enter(stack, site, function, slot, true);
    }

    /// A jump from the top frame that takes its place: the lazy-binding resolver's last act.
    pub fn replace_top(&mut self, stack: &mut ShadowStack, function: FunctionId) {
        let old = self.saved(stack, stack.depth);
        self.leave(stack, false);
        self.enter(stack, old.site, function, old.stack_pointer, true);
    }

    /// A jump from a function's cold part back into it.
    pub fn rejoin(&mut self, stack: &mut ShadowStack, function: FunctionId) {
        let slot = stack.top().return_slot();
        let mut chain =
            (1..stack.depth).rev().take_while(|&depth| stack.frames[depth].return_slot() == slot);
        if let Some(depth) = chain.find(|&depth| self.saved(stack, depth).function == function) {
            while stack.depth > depth {
                self.leave(stack, false);
            }
        }
    }

    /// A `ret` through `return_slot`. Says whether that was a frame's; if not, it is a jump.
    pub fn return_from(&mut self, stack: &mut ShadowStack, return_slot: u64) -> bool {
        let slot = return_slot & !HOOKED;
        self.unwind(stack, slot);
        let matched = stack.top().return_slot() == slot;
        while stack.depth > 0 && stack.top().return_slot() == slot {
            self.leave(stack, true);
        }
        matched
    }

    /// Whether nothing is known of the frames that the current code will return to.
    pub fn is_at_bottom(&self, stack: &ShadowStack) -> bool {
        stack.top().return_slot() == BOTTOM
    }

    /// Closes the frames whose return addresses lie below `stack_pointer`.
    pub fn unwind(&mut self, stack: &mut ShadowStack, stack_pointer: u64) {
        while stack.depth > 0 && stack.top().return_slot() < stack_pointer.min(BOTTOM) {
            self.leave(stack, false);
        }
    }

    pub fn close_all(&mut self, stack: &mut ShadowStack) {
        self.cancel_switch(stack);
        while stack.depth > 0 {
            self.leave(stack, false);
        }
    }

    /// Whether [`Self::take_left`] has anything to give.
    pub fn has_left(&self) -> bool {
        !self.left.is_empty()
    }

    /// The hooked frames closed since the last call.
    pub fn take_left(&mut self) -> Vec<Left> {
        std::mem::take(&mut self.left)
    }

    /// Moves the open frames under another root. `count_top` moves the top one's call too.
    pub fn set_collecting(&mut self, stack: &mut ShadowStack, collecting: bool, count_top: bool) {
        if stack.mode.collecting != collecting {
            (stack.mode.collecting, stack.interval) = (collecting, None);
            self.change_root(stack, count_top);
        }
    }

    /// Moves the open frames under the root that the stack's mode and parent now call for.
    pub(crate) fn change_root(&mut self, stack: &mut ShadowStack, count_top: bool) {
        let is_counted = count_top && self.uncount_top(stack);
        let switch = self.cancel_switch(stack);
        let frames = self.lift(stack, 0);
        stack.frames[0].context = self.contexts.root(stack.mode, stack.parent).0;
        self.lower(stack, &frames);
        if is_counted {
            self.count_top(stack);
        }
        if let Some(switch) = switch {
            self.note_switch(stack, switch.from, switch.to);
        }
    }

    /// Takes back the call that has just opened the top frame. Says whether it was still counted.
    pub fn uncount_top(&mut self, stack: &ShadowStack) -> bool {
        let is_counted = stack.depth > 0 && *self.edges.calls(stack.top().edge()) > 0;
        if is_counted {
            *self.edges.calls(stack.top().edge()) -= 1;
        }
        is_counted
    }

    pub fn count_top(&mut self, stack: &ShadowStack) {
        *self.edges.calls(stack.top().edge()) += 1;
    }

    pub fn count_open(&mut self, stack: &ShadowStack) {
        stack.frames[1..=stack.depth].iter().for_each(|frame| *self.edges.calls(frame.edge()) += 1);
    }

    /// Must come before a lazy event at `depth` is added to the stack's totals.
    #[inline]
    pub fn prepare_charge(&mut self, stack: &mut ShadowStack, depth: usize) {
        if stack.unchanged != depth || stack.charged.len() != depth {
            let lazy = &stack.totals[self.eager_events..];
            let unchanged = stack.unchanged.min(depth);
            for edge in stack.charged.drain(unchanged..) {
                self.edges.close(edge, self.eager_events, lazy);
            }
            for &edge in &stack.announced[unchanged..depth] {
                self.edges.open(edge, self.eager_events, lazy);
                stack.charged.push(edge);
            }
            stack.unchanged = depth;
        }
    }

    /// [`Self::prepare_charge`] for an event that happens now.
    pub fn prepare_current_charge(&mut self, stack: &mut ShadowStack) {
        stack.announce_open_frames();
        self.prepare_charge(stack, stack.depth);
    }

    pub(crate) fn saved(&self, stack: &ShadowStack, depth: usize) -> SavedFrame {
        let frame = stack.frames[depth];
        let key = self.edges.key(frame.edge());
        SavedFrame { stack_pointer: frame.stack_pointer, site: key.site, function: key.function }
    }

    /// Closes the frames above `depth` without ending them.
    pub(crate) fn lift(&mut self, stack: &mut ShadowStack, depth: usize) -> Vec<SavedFrame> {
        let frames = (depth + 1..=stack.depth).map(|depth| self.saved(stack, depth)).collect();
        while stack.depth > depth {
            self.pop(stack);
        }
        frames
    }

    pub(crate) fn lower(&mut self, stack: &mut ShadowStack, frames: &[SavedFrame]) {
        for &frame in frames {
            self.push(stack, frame, false);
        }
    }

    pub(crate) fn enter(
        &mut self,
        stack: &mut ShadowStack,
        site: Site,
        function: FunctionId,
        slot: u64,
        counted: bool,
    ) {
        let hook = if self.contexts.entries.traits(function).hooked { HOOKED } else { 0 };
        self.push(stack, SavedFrame { stack_pointer: slot | hook, site, function }, counted);
    }

    fn leave(&mut self, stack: &mut ShadowStack, returned: bool) {
        let function = self.pop(stack);
        if self.contexts.entries.traits(function).hooked {
            self.left.push(Left {
                function,
                outermost: stack.open_frames(function) == 0,
                returned,
            });
        }
    }

    /// The edge along which `frame` would open on top of the stack.
    pub(crate) fn edge(&mut self, stack: &ShadowStack, frame: SavedFrame) -> EdgeId {
        let SavedFrame { site, function, .. } = frame;
        let most = self.contexts.entries.traits(function).most_already_open();
        let variant = stack.open_frames(function).min(most);
        let key = EdgeKey { caller: self.context(stack), site, function, variant };
        self.edges.find(key).unwrap_or_else(|| self.unusual_edge(stack, key))
    }

    fn unusual_edge(&mut self, stack: &ShadowStack, mut key: EdgeKey) -> EdgeId {
        let (entries, caller) = (&self.contexts.entries, self.contexts.get(key.caller).entry);
        let known = entries.callers_via(caller, key.function);
        let depends_on_stack = known.is_none();
        let callers =
            known.unwrap_or_else(|| entries.callers_among(key.function, self.functions(stack)));
        let entry =
            self.contexts.entries.callee(caller, (key.site, key.function), key.variant, &callers);
        if depends_on_stack {
            key.variant = BY_ENTRY | entry.0;
            if let Some(edge) = self.edges.find(key) {
                return edge;
            }
        }
        let callee = self.contexts.callee(key.caller, key.site, entry);
        let edge = self.edges.add(key, callee);
        self.edges.set_needs_witness(edge, self.contexts.is_sampled(callee));
        edge
    }

    /// The functions of the open frames, innermost first. It may leave out direct recursion.
    fn functions<'a>(&'a self, stack: &'a ShadowStack) -> impl Iterator<Item = FunctionId> + 'a {
        let entry = |depth: usize| {
            self.contexts
                .entries
                .get(self.contexts.get(ContextId(stack.frames[depth].context)).entry)
        };
        let (mut depth, mut seen) = (stack.depth, Vec::new());
        std::iter::from_fn(move || {
            let function = entry(depth).function?;
            // If all its frames lie together, a deep recursion is passed in one step.
            let lowest = (depth + 1).saturating_sub(stack.open_frames(function) as usize);
            let is_outermost =
                entry(lowest).function == Some(function) && entry(lowest).already_open == 0;
            let is_innermost = !seen.contains(&function);
            seen.extend(is_innermost.then_some(function));
            depth = if is_innermost && is_outermost { lowest } else { depth } - 1;
            Some(function)
        })
    }

    pub(crate) fn push(&mut self, stack: &mut ShadowStack, frame: SavedFrame, counted: bool) {
        let edge = self.edge(stack, frame);
        *self.edges.calls(edge) += u64::from(counted);
        self.edges.open(edge, 0, &stack.totals[..self.eager_events]);
        let function = frame.function.0 as usize;
        if stack.open.len() <= function {
            stack.open.resize(function + 1, 0);
        }
        stack.open[function] += 1;
        stack.depth += 1;
        if stack.depth + 1 + MOST_INLINED_FRAMES >= stack.frames.len() {
            stack.frames.resize(stack.frames.len() * 2, Frame::default());
        }
        stack.frames[stack.depth] = Frame::new(frame.stack_pointer, edge, self.edges.callee(edge));
        if self.edges.needs_witness(edge) {
            self.witness(stack, stack.depth, edge);
        }
    }

    pub(crate) fn pop(&mut self, stack: &mut ShadowStack) -> FunctionId {
        if stack.depth == stack.veil.depth {
            self.end_veil(stack);
        }
        let edge = stack.top().edge();
        self.edges.close(edge, 0, &stack.totals[..self.eager_events]);
        let function = self.edges.key(edge).function;
        stack.open[function.0 as usize] -= 1;
        stack.depth -= 1;
        function
    }
}
