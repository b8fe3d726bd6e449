//! Opening and closing frames.

use crate::contexts::{ContextInfo, Contexts, Mode, Origin};
use crate::edges::{EdgeId, EdgeKey, Edges};
use crate::pages::Slot;
use crate::strand::{BOTTOM, Frame, HOOKED, SavedFrame, Strand};
use crate::switching::Suspended;
use crate::{ContextId, FunctionId, FunctionTraits, Site};

/// Tail calls nest, so a loop of them would grow the stack for ever. A longer chain is cut back.
const LONGEST_JUMP_CHAIN: usize = 256;
const KEPT_OF_JUMP_CHAIN: usize = 8;
/// The most frames that one sample gives contexts of their own.
const PROMOTED_PER_SAMPLE: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub depth: u32,
    /// Memory for the paths that come first. As much again goes to those that prove hot later.
    pub bytes: usize,
}

/// A hooked frame that has closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Left {
    pub function: FunctionId,
    pub outermost: bool,
    pub returned: bool,
}

/// The tables' addresses, which hold until the graph or the strand is next changed.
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
    pub frame_capacity: usize,
}

pub struct CallGraph {
    pub(crate) contexts: Contexts,
    pub(crate) edges: Edges,
    pub(crate) suspended: Suspended,
    pub(crate) eager_events: usize,
    events: usize,
    limits: Limits,
    /// Memory that others hold for contexts, which counts against the limit.
    outside_bytes: usize,
    samples: u64,
    left: Vec<Left>,
}

impl CallGraph {
    /// Of the `events`, the first `eager_events` are applied at every call and return.
    pub fn new(events: usize, eager_events: usize, limits: Limits) -> Self {
        Self {
            contexts: Contexts::default(),
            edges: Edges::new(events),
            suspended: Suspended::default(),
            eager_events,
            events,
            limits,
            outside_bytes: 0,
            samples: 0,
            left: Vec::new(),
        }
    }

    pub fn new_strand(&mut self, mode: Mode) -> Strand {
        Strand::new(mode, self.contexts.root(mode), self.events)
    }

    /// A function's traits, which `ask` supplies the first time.
    pub fn traits(
        &mut self,
        function: FunctionId,
        ask: impl FnOnce() -> FunctionTraits,
    ) -> FunctionTraits {
        self.contexts.declared(function).unwrap_or_else(|| {
            let traits = ask();
            self.contexts.declare(function, traits);
            traits
        })
    }

    pub fn contexts(&self) -> &[ContextInfo] {
        &self.contexts.all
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
    pub fn count(&mut self, strand: &Strand, counter: u32) {
        let pages = &mut self.contexts.pages;
        let offset = pages.starts[strand.top().context as usize] + counter;
        pages.words[offset as usize / size_of::<u32>()] += 1;
    }

    pub fn bases(&mut self, strand: &mut Strand) -> Bases {
        if strand.open.len() < self.contexts.functions() {
            strand.open.resize(self.contexts.functions(), 0);
        }
        let current = self.contexts.pages.starts[self.context(strand).0 as usize];
        let pages = self.contexts.pages.words.as_mut_ptr();
        Bases {
            edges: self.edges.words.as_mut_ptr(),
            buckets: self.edges.buckets.as_ptr(),
            bucket_mask: self.edges.buckets.len() as u32 - 1,
            pages,
            page_starts: self.contexts.pages.starts.as_ptr(),
            current_page: pages.wrapping_byte_add(current as usize),
            open: strand.open.as_mut_ptr(),
            frames: strand.frames.as_mut_ptr(),
            frame_capacity: strand.frames.len(),
        }
    }

    pub fn context(&self, strand: &Strand) -> ContextId {
        ContextId(strand.top().context)
    }

    /// The function of the top frame.
    pub fn function(&self, strand: &Strand) -> Option<FunctionId> {
        (strand.depth > 0).then(|| self.edges.key(strand.top().edge()).function)
    }

    /// The open frames, innermost first.
    pub fn backtrace<'a>(
        &'a self,
        strand: &'a Strand,
    ) -> impl Iterator<Item = (FunctionId, Site)> + 'a {
        (1..=strand.depth)
            .rev()
            .map(|depth| self.saved(strand, depth))
            .map(|frame| (frame.function, frame.site))
    }

    /// Opens a stack's first frame. It is a call if the function is at its start, and it can
    /// return if `return_slot` is given.
    pub fn begin(
        &mut self,
        strand: &mut Strand,
        function: FunctionId,
        stack_pointer: u64,
        return_slot: Option<u64>,
        called: bool,
    ) {
        strand.stack_top = stack_pointer;
        // Generated code cannot run without a frame, so it must not close this one.
        let slot = return_slot.map_or(BOTTOM, |slot| slot | HOOKED);
        self.enter(strand, Site::NONE, function, slot, called);
    }

    /// A call that has put its return address at `return_slot`.
    pub fn call(
        &mut self,
        strand: &mut Strand,
        site: Site,
        function: FunctionId,
        return_slot: u64,
    ) {
        self.unwind(strand, return_slot.saturating_add(1));
        self.enter(strand, site, function, return_slot, true);
    }

    /// A jump that opens a frame, which will close with the one below it.
    pub fn tail_call(&mut self, strand: &mut Strand, site: Site, function: FunctionId) {
        let slot = strand.top().stack_pointer;
        let in_chain = |frame: &&Frame| frame.return_slot() == slot & !HOOKED;
        let chain = strand.frames[1..=strand.depth].iter().rev().take_while(in_chain).count();
        if chain > LONGEST_JUMP_CHAIN {
            let jumper = self.saved(strand, strand.depth);
            for _ in KEPT_OF_JUMP_CHAIN..chain {
                self.leave(strand, false);
            }
            self.push(strand, jumper, false);
        }
        self.enter(strand, site, function, slot, true);
    }

    /// A jump from the top frame that takes its place: the lazy-binding resolver's last act.
    pub fn replace_top(&mut self, strand: &mut Strand, function: FunctionId) {
        let old = self.saved(strand, strand.depth);
        self.leave(strand, false);
        self.enter(strand, old.site, function, old.stack_pointer, true);
    }

    /// A jump from a function's cold part back into it.
    pub fn rejoin(&mut self, strand: &mut Strand, function: FunctionId) {
        let slot = strand.top().return_slot();
        let mut chain =
            (1..strand.depth).rev().take_while(|&depth| strand.frames[depth].return_slot() == slot);
        if let Some(depth) = chain.find(|&depth| self.saved(strand, depth).function == function) {
            while strand.depth > depth {
                self.leave(strand, false);
            }
        }
    }

    /// A `ret` through `return_slot`. Says whether that was a frame's; if not, it is a jump.
    pub fn return_from(&mut self, strand: &mut Strand, return_slot: u64) -> bool {
        let slot = return_slot & !HOOKED;
        self.unwind(strand, slot);
        let matched = strand.top().return_slot() == slot;
        while strand.depth > 0 && strand.top().return_slot() == slot {
            self.leave(strand, true);
        }
        matched
    }

    /// Whether nothing is known of the frames that the current code will return to.
    pub fn is_at_bottom(&self, strand: &Strand) -> bool {
        strand.top().return_slot() == BOTTOM
    }

    /// Closes the frames whose return addresses lie below `stack_pointer`.
    pub fn unwind(&mut self, strand: &mut Strand, stack_pointer: u64) {
        while strand.depth > 0 && strand.top().return_slot() < stack_pointer.min(BOTTOM) {
            self.leave(strand, false);
        }
    }

    pub fn close_all(&mut self, strand: &mut Strand) {
        self.cancel_switch(strand);
        while strand.depth > 0 {
            self.leave(strand, false);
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
    pub fn set_collecting(&mut self, strand: &mut Strand, collecting: bool, count_top: bool) {
        if strand.mode.collecting != collecting {
            let is_counted = count_top && self.uncount_top(strand);
            let frames = self.lift(strand, 0);
            strand.mode.collecting = collecting;
            strand.frames[0].context = self.contexts.root(strand.mode).0;
            self.lower(strand, &frames);
            if is_counted {
                self.count_top(strand);
            }
        }
    }

    /// Takes back the call that has just opened the top frame. Says whether it was still counted.
    pub fn uncount_top(&mut self, strand: &Strand) -> bool {
        let is_counted = strand.depth > 0 && *self.edges.calls(strand.top().edge()) > 0;
        if is_counted {
            *self.edges.calls(strand.top().edge()) -= 1;
        }
        is_counted
    }

    pub fn count_top(&mut self, strand: &Strand) {
        *self.edges.calls(strand.top().edge()) += 1;
    }

    pub fn count_open(&mut self, strand: &Strand) {
        strand.frames[1..=strand.depth]
            .iter()
            .for_each(|frame| *self.edges.calls(frame.edge()) += 1);
    }

    /// Must come before a lazy event at `depth` is added to the strand's totals.
    #[inline]
    pub fn prepare_charge(&mut self, strand: &mut Strand, depth: usize) {
        if strand.unchanged != depth || strand.charged.len() != depth {
            let lazy = &strand.totals[self.eager_events..];
            let unchanged = strand.unchanged.min(depth);
            for edge in strand.charged.drain(unchanged..) {
                self.edges.close(edge, self.eager_events, lazy);
            }
            for &edge in &strand.announced[unchanged..depth] {
                self.edges.open(edge, self.eager_events, lazy);
                strand.charged.push(edge);
            }
            strand.unchanged = depth;
        }
    }

    /// [`Self::prepare_charge`] for an event that happens now.
    pub fn prepare_current_charge(&mut self, strand: &mut Strand) {
        for depth in (1..=strand.depth).rev() {
            if !strand.frames[depth].mark() {
                break;
            }
            strand.announce(depth, strand.frames[depth].edge().0);
        }
        self.prepare_charge(strand, strand.depth);
    }

    /// Sets the memory limit, and how much of it others use for contexts.
    pub fn set_memory(&mut self, limit: usize, outside_bytes: usize) {
        self.limits.bytes = limit;
        self.outside_bytes = outside_bytes;
    }

    /// Called at regular intervals of work. Once memory is short, the paths seen here are the
    /// only ones that still get contexts of their own, so those go where the cost is.
    pub fn sample(&mut self, strand: &mut Strand) {
        self.samples += 1;
        let reserve = (2 * self.limits.bytes).saturating_sub(self.bytes());
        let has_path =
            |frame: &Frame| self.contexts.get(self.edges.callee(frame.edge())).depth.is_some();
        // Sampling slows as the reserve shrinks, which leaves some for a program's later phases.
        let interval = (self.limits.bytes / reserve.max(1)).max(1).pow(2) as u64;
        if reserve == 0
            || strand.depth == 0
            || has_path(&strand.top())
            || !self.samples.is_multiple_of(interval)
        {
            return;
        }
        let known = strand.frames[1..=strand.depth].partition_point(has_path);
        if known >= self.limits.depth as usize
            || strand.depth - known > 4096
            || strand.switch.is_some()
        {
            return;
        }
        for (index, frame) in self.lift(strand, known).into_iter().enumerate() {
            let key = self.key(strand, frame);
            let is_shared =
                |edge| self.contexts.get(self.edges.callee(edge)).origin == Origin::Shared;
            if index < PROMOTED_PER_SAMPLE && self.edges.find(key).is_none_or(is_shared) {
                let callee = self.contexts.callee(key, self.limits.depth);
                if self.contexts.get(callee).origin != Origin::Shared {
                    self.edges.add(key, callee);
                    self.contexts.pages.forget_edges(key.caller);
                }
            }
            self.push(strand, frame, false);
        }
    }

    fn bytes(&self) -> usize {
        let contexts = self.contexts.all.len() * size_of::<ContextInfo>();
        contexts + self.contexts.pages.bytes() + self.edges.bytes() + self.outside_bytes
    }

    pub(crate) fn saved(&self, strand: &Strand, depth: usize) -> SavedFrame {
        let frame = strand.frames[depth];
        let key = self.edges.key(frame.edge());
        SavedFrame { stack_pointer: frame.stack_pointer, site: key.site, function: key.function }
    }

    /// Closes the frames above `depth` without ending them.
    pub(crate) fn lift(&mut self, strand: &mut Strand, depth: usize) -> Vec<SavedFrame> {
        let frames = (depth + 1..=strand.depth).map(|depth| self.saved(strand, depth)).collect();
        while strand.depth > depth {
            self.pop(strand);
        }
        frames
    }

    pub(crate) fn lower(&mut self, strand: &mut Strand, frames: &[SavedFrame]) {
        for &frame in frames {
            self.push(strand, frame, false);
        }
    }

    pub(crate) fn enter(
        &mut self,
        strand: &mut Strand,
        site: Site,
        function: FunctionId,
        slot: u64,
        counted: bool,
    ) {
        let hook = if self.contexts.traits(function).hooked { HOOKED } else { 0 };
        self.push(strand, SavedFrame { stack_pointer: slot | hook, site, function }, counted);
    }

    fn leave(&mut self, strand: &mut Strand, returned: bool) {
        let function = self.pop(strand);
        if self.contexts.traits(function).hooked {
            self.left.push(Left {
                function,
                outermost: strand.open_frames(function) == 0,
                returned,
            });
        }
    }

    fn key(&self, strand: &Strand, frame: SavedFrame) -> EdgeKey {
        let levels = u32::from(self.contexts.traits(frame.function).recursion_levels.max(1));
        let already_open = strand.open_frames(frame.function).min(levels - 1);
        EdgeKey {
            caller: self.context(strand),
            site: frame.site,
            function: frame.function,
            already_open,
        }
    }

    fn edge(&mut self, key: EdgeKey) -> EdgeId {
        self.edges.find(key).unwrap_or_else(|| {
            // Costs that are not collected need no paths.
            let wanted =
                self.contexts.get(key.caller).mode.collecting && self.bytes() < self.limits.bytes;
            let callee = self.contexts.callee(key, if wanted { self.limits.depth } else { 0 });
            self.edges.add(key, callee)
        })
    }

    fn push(&mut self, strand: &mut Strand, frame: SavedFrame, counted: bool) {
        let edge = self.edge(self.key(strand, frame));
        *self.edges.calls(edge) += u64::from(counted);
        self.edges.open(edge, 0, &strand.totals[..self.eager_events]);
        let function = frame.function.0 as usize;
        if strand.open.len() <= function {
            strand.open.resize(function + 1, 0);
        }
        strand.open[function] += 1;
        strand.depth += 1;
        if strand.depth + 1 >= strand.frames.len() {
            strand.frames.resize(strand.frames.len() * 2, Frame::default());
        }
        strand.frames[strand.depth] =
            Frame::new(frame.stack_pointer, edge, self.edges.callee(edge));
    }

    fn pop(&mut self, strand: &mut Strand) -> FunctionId {
        let edge = strand.top().edge();
        self.edges.close(edge, 0, &strand.totals[..self.eager_events]);
        let function = self.edges.key(edge).function;
        strand.open[function.0 as usize] -= 1;
        strand.depth -= 1;
        function
    }
}
