//! From a thread's shadow stack to its path: for a sample, for a witness, and for a hot path that
//! is to get counters of its own.

use crate::edges::EdgeId;
use crate::paths::PathId;
use crate::samples::{Sample, Sampler, Witness};
use crate::{CallGraph, ContextId, ShadowStack};

/// A path may get counters of its own once this many samples have ended on it.
const HOT: u8 = 3;
/// Each time the run doubles in length, hot paths get this fraction of the first budget...
const BUDGET_PER_DOUBLING: usize = 8;
/// ...until they have had this many times the budget.
const MOST_BUDGETS: usize = 4;
/// The most frames that one sample gives counters, and the most that it moves to do so.
const PROMOTED_PER_SAMPLE: usize = 32;
const MOVED_PER_SAMPLE: usize = 4096;
/// A sample that has to follow this many new frames counts as one more, so that sampling stays
/// cheap where stacks are deep and change fast.
const FRAMES_PER_SAMPLE: usize = 64;

/// What may be spent on call paths.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Recursion deeper than this is folded, where that loses no call. So is shallower recursion,
    /// once the samples outgrow their nodes.
    pub depth: u32,
    /// Memory for counting the first paths exactly.
    pub bytes: usize,
    /// The most samples that are kept. At least half as many stand for a run.
    pub samples: usize,
    /// The work between samples at first, in the unit of the first event.
    pub first_interval: u64,
    /// The nodes of the tree that samples may keep in a small program.
    pub nodes: usize,
    /// The contexts that places of one kind may add to keep their whole stacks.
    pub places: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            depth: 512,
            bytes: 4 << 20,
            samples: 1 << 14,
            first_interval: 8192,
            nodes: 1 << 15,
            places: 1 << 15,
        }
    }
}

/// What the graph keeps in order to find paths.
pub(crate) struct Stacks {
    pub sampler: Sampler,
    /// Some collected cost has run in a shared context, so sampling has begun.
    is_sampling: bool,
    /// The memory that hot paths may still take.
    credit: isize,
    pub limits: Limits,
}

impl Stacks {
    pub(crate) fn new(limits: Limits, events: usize) -> Self {
        let credit = (limits.bytes / BUDGET_PER_DOUBLING) as isize;
        Self { sampler: Sampler::new(limits, events), is_sampling: false, credit, limits }
    }
}

impl CallGraph {
    /// How much more the thread may add to its first total before [`Self::sample`] is due.
    #[inline]
    pub fn until_sample(&mut self, stack: &mut ShadowStack) -> Option<u64> {
        if !self.stacks.is_sampling || !stack.mode.collecting || stack.is_veiled() {
            return None;
        }
        let now = stack.totals[0];
        let interval = stack.interval.get_or_insert_with(|| self.stacks.sampler.interval_from(now));
        Some(interval.due.saturating_sub(now))
    }

    /// Takes a sample if one is due. The frames must not have changed since it fell due, and every
    /// lazy event must have been charged. `address` is where the thread is in its function.
    #[inline]
    pub fn sample(&mut self, stack: &mut ShadowStack, address: impl FnOnce() -> u64) {
        if self.until_sample(stack) == Some(0) {
            self.take_sample(stack, address());
        }
    }

    #[inline(never)]
    fn take_sample(&mut self, stack: &mut ShadowStack, address: u64) {
        let Some(interval) = &mut stack.interval else { return };
        let (count, weight) = self.stacks.sampler.pass(interval, stack.totals[0]);
        let limits = self.stacks.limits;
        let earned = count * 2 * limits.bytes / BUDGET_PER_DOUBLING / limits.samples;
        self.stacks.credit += earned as isize;
        if !self.contexts.is_sampled(self.context(stack)) {
            return;
        }
        stack.announce_open_frames();
        let new_frames = stack.depth.saturating_sub(stack.paths.len().min(stack.unchanged_paths));
        self.stacks.sampler.count_as_intervals(new_frames / FRAMES_PER_SAMPLE);
        let path = self.path(stack, stack.depth);
        self.stacks.sampler.samples.push(Sample { path, address, weight });
        let hits = &mut self.contexts.paths.nodes[path.index()].hits;
        *hits = hits.saturating_add(1);
        let is_hot = *hits >= HOT;
        let has_room =
            self.stacks.credit > 0 && self.contexts.bytes() < MOST_BUDGETS * limits.bytes;
        if is_hot && has_room && stack.switch.is_none() {
            let before = self.contexts.bytes();
            self.promote(stack);
            self.stacks.credit -= (self.contexts.bytes() - before) as isize;
        }
    }

    /// Gives the stack's outermost shared frames contexts of their own, from now on.
    fn promote(&mut self, stack: &mut ShadowStack) {
        let path_of = |graph: &Self, context| graph.contexts.get(context).path;
        let frames = &stack.frames[1..=stack.depth];
        let known = frames.partition_point(|it| path_of(self, ContextId(it.context)).is_some());
        if stack.depth - known > MOVED_PER_SAMPLE {
            return;
        }
        for (index, frame) in self.lift(stack, known).into_iter().enumerate() {
            let edge = self.edge(stack, frame);
            let (key, callee) = (self.edges.key(edge), self.contexts.get(self.edges.callee(edge)));
            let parent = path_of(self, key.caller).filter(|_| index < PROMOTED_PER_SAMPLE);
            if let (Some(parent), None) = (parent, callee.path) {
                let path = self.contexts.paths.child(parent, key.site, callee.entry);
                self.unresolve(edge);
                self.edges.add(key, self.contexts.running_on(path, false));
                self.contexts.pages.forget_edges(key.caller);
            }
            self.push(stack, frame, false);
        }
    }

    /// Tells of one occurrence, charged at `depth`, of an event that samples of work would miss.
    #[inline]
    pub fn note_rare_event(&mut self, stack: &mut ShadowStack, depth: usize, event: usize) {
        match &mut self.stacks.sampler.series[event].gap {
            0 => self.sample_rare_event(stack, depth, event),
            gap => *gap -= 1,
        }
    }

    #[inline(never)]
    fn sample_rare_event(&mut self, stack: &mut ShadowStack, depth: usize, event: usize) {
        let edge = stack.announced[..depth].last();
        let is_sampled = |&edge| self.contexts.is_sampled(self.edges.callee(edge));
        if edge.is_some_and(is_sampled) && !stack.is_veiled() {
            let path = self.path(stack, depth);
            self.stacks.sampler.add_to_series(event, path);
        }
    }

    /// Notes the path to the frame at `depth`, whose edge has [no witness](crate::edges).
    pub(crate) fn witness(&mut self, stack: &mut ShadowStack, depth: usize, edge: EdgeId) {
        self.edges.set_needs_witness(edge, false);
        stack.announce_open_frames();
        let path = self.path(stack, depth);
        self.stacks.sampler.witnesses.push(Witness { path, edge });
        self.stacks.is_sampling = true;
    }

    /// The path to the announced frame at `depth`. Only the frames that are new cost any time.
    pub(crate) fn path(&mut self, stack: &mut ShadowStack, depth: usize) -> PathId {
        self.stacks.sampler.make_room(&mut self.contexts);
        let generation = self.contexts.paths.generation;
        let is_current = std::mem::replace(&mut stack.generation, generation) == generation;
        let unchanged = std::mem::replace(&mut stack.unchanged_paths, usize::MAX);
        stack.paths.truncate(if is_current { unchanged } else { 0 });
        let root = self.contexts.get(ContextId(stack.frames[0].context)).path;
        let mut path = stack.paths.last().copied().or(root).expect("a sampled stack has a path");
        for &edge in stack.announced[..depth].iter().skip(stack.paths.len()) {
            let callee = self.contexts.get(self.edges.callee(edge));
            path = callee.path.unwrap_or_else(|| {
                self.contexts.paths.child(path, self.edges.key(edge).site, callee.entry)
            });
            stack.paths.push(path);
        }
        stack.paths[depth - 1]
    }
}
