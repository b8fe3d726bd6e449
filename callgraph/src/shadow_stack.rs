//! One thread's shadow stack and running totals.
//!
//! Totals come in two parts. The *eager* ones are constants of blocks, and every call and return
//! applies them to its edge. The *lazy* ones (misses, mispredictions) are worked out later from a
//! log, and cost a call nothing: they are applied to `charged`, a copy of the stack that is brought
//! up to date only when such an event happens. A frame is `marked` once the copy has been told of
//! it, and all frames below a marked one are marked.

use crate::edges::EdgeId;
use crate::entries::Mode;
use crate::paths::PathId;
use crate::samples::Interval;
use crate::switching::Switch;
use crate::veil::Veil;
use crate::{ContextId, FunctionId, Site};

/// The stack pointer of frames that no `ret` is expected to close.
pub(crate) const BOTTOM: u64 = u64::MAX - 1;
/// Set in a frame's stack pointer, so that generated code leaves its return to the slow path.
pub const HOOKED: u64 = 1;

/// How deep [inlined calls](crate::routes) may nest. There is always room to give them frames.
pub const MOST_INLINED_FRAMES: usize = 4;

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Frame {
    /// Where its return address is. A frame that a jump opened has that of the frame below.
    pub stack_pointer: u64,
    edge_and_mark: u32,
    /// The edge's callee, here so that a return need not wait for the edge.
    pub(crate) context: u32,
}

impl Frame {
    pub const STACK_POINTER: i32 = std::mem::offset_of!(Self, stack_pointer) as i32;
    /// `u32`: the edge's byte offset, and the mark.
    pub const EDGE: i32 = std::mem::offset_of!(Self, edge_and_mark) as i32;
    pub const MARK: u32 = 1;
    /// `u32`.
    pub const CONTEXT: i32 = std::mem::offset_of!(Self, context) as i32;

    pub(crate) fn new(stack_pointer: u64, edge: EdgeId, context: ContextId) -> Self {
        Self { stack_pointer, edge_and_mark: edge.0, context: context.0 }
    }

    pub(crate) fn edge(self) -> EdgeId {
        EdgeId(self.edge_and_mark & !Self::MARK)
    }

    /// Says whether it was not marked yet.
    pub(crate) fn mark(&mut self) -> bool {
        let before = self.edge_and_mark;
        self.edge_and_mark |= Self::MARK;
        before != self.edge_and_mark
    }

    pub(crate) fn return_slot(self) -> u64 {
        self.stack_pointer & !HOOKED
    }
}

/// A frame apart from any context.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SavedFrame {
    pub stack_pointer: u64,
    pub site: Site,
    pub function: FunctionId,
}

pub struct ShadowStack {
    /// Index 0 stands for the root; those past `depth` are spare.
    pub(crate) frames: Vec<Frame>,
    pub(crate) depth: usize,
    /// The open frames of each function.
    pub(crate) open: Vec<u32>,
    /// One more than there are events, as a place to add those that are not counted.
    pub(crate) totals: Vec<u64>,
    pub(crate) mode: Mode,
    /// The highest address known to be on the current guest stack.
    pub(crate) stack_top: u64,
    pub(crate) switch: Option<Switch>,
    /// The edges on which the lazy totals are open, from depth 1.
    pub(crate) charged: Vec<EdgeId>,
    /// The edges of the marked frames, from depth 1.
    pub(crate) announced: Vec<EdgeId>,
    /// No frame up to this depth has been announced since `charged` was brought up to date.
    pub(crate) unchanged: usize,
    /// The paths to the announced frames, from depth 1, in this `generation` of the tree.
    pub(crate) paths: Vec<PathId>,
    pub(crate) generation: u64,
    /// No frame up to this depth has been announced since `paths` was brought up to date.
    pub(crate) unchanged_paths: usize,
    /// The next sample, by the first of the totals.
    pub(crate) interval: Option<Interval>,
    /// The place in another thread that this one works for.
    pub(crate) parent: Option<crate::Parent>,
    pub(crate) veil: Veil,
}

impl ShadowStack {
    pub(crate) fn new(mode: Mode, root: ContextId, events: usize) -> Self {
        let mut frames = vec![Frame::default(); 64];
        frames[0] = Frame::new(BOTTOM, EdgeId::default(), root);
        frames[0].mark();
        Self {
            frames,
            depth: 0,
            open: Vec::new(),
            totals: vec![0; events + 1],
            mode,
            stack_top: 0,
            switch: None,
            charged: Vec::new(),
            announced: Vec::new(),
            unchanged: 0,
            paths: Vec::new(),
            generation: 0,
            unchanged_paths: 0,
            interval: None,
            parent: None,
            veil: Veil::default(),
        }
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    /// Follows the calls and returns that generated code has made.
    pub fn set_depth(&mut self, depth: usize) {
        self.depth = depth;
    }

    pub fn is_collecting(&self) -> bool {
        self.mode.collecting
    }

    #[inline]
    pub fn totals(&mut self) -> &mut [u64] {
        &mut self.totals
    }

    pub fn open_frames(&self, function: FunctionId) -> u32 {
        self.open.get(function.0 as usize).copied().unwrap_or(0)
    }

    /// Takes note of a frame that generated code has marked.
    #[inline]
    pub fn announce(&mut self, depth: usize, edge: u32) {
        if self.announced.len() < depth {
            self.announced.resize(depth, EdgeId::default());
        }
        self.announced[depth - 1] = EdgeId(edge);
        self.unchanged = self.unchanged.min(depth - 1);
        self.unchanged_paths = self.unchanged_paths.min(depth - 1);
    }

    /// Marks and announces the frames that are new. Generated code must have none in its log.
    pub(crate) fn announce_open_frames(&mut self) {
        for depth in (1..=self.depth).rev() {
            if !self.frames[depth].mark() {
                break;
            }
            self.announce(depth, self.frames[depth].edge().0);
        }
    }

    /// Where the top frame's return address is; zero while a switch of stacks is in doubt.
    #[inline]
    pub fn return_slot(&self) -> u64 {
        self.top().return_slot()
    }

    /// Has generated code leave the top frame's return to the slow path, as it does a hooked one's.
    /// A frame that a tail call opens on top of it inherits that.
    pub fn watch_return(&mut self) {
        self.frames[self.depth].stack_pointer |= HOOKED;
    }

    pub fn is_return_watched(&self) -> bool {
        self.top().stack_pointer & HOOKED != 0
    }

    /// Whether a return from the top frame leaves any.
    #[inline]
    pub fn has_caller(&self) -> bool {
        self.frames[1].return_slot() != self.return_slot()
    }

    pub(crate) fn top(&self) -> Frame {
        self.frames[self.depth]
    }
}
