//! Contexts that name a stack for the rest of the run, for tools that say where something happened.
//!
//! Such a context keeps its path from being pruned, so their number is limited. Past the limit a
//! new place keeps only its innermost frames, and past twice the limit only half of those.
//! So does one where costs are not being collected, since no paths are followed there.

use rustc_hash::FxHashMap;

use crate::edges::EdgeId;
use crate::{CallGraph, ContextId, ShadowStack, Site};

const INNERMOST: usize = 8;

/// Each kind has a limit to itself, so that the many misses leave room for the rest.
#[derive(Clone, Copy, Debug)]
pub enum PlaceKind {
    Miss,
    Other,
    Allocation,
}

impl PlaceKind {
    /// As a multiple of the usual limit. Allocations are counted by their places, not just named.
    fn room(self) -> usize {
        if matches!(self, Self::Allocation) { 8 } else { 1 }
    }
}

/// The place that a thread works for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parent {
    Own(ContextId),
    /// In another graph, and numbered as the caller likes. See [`CallGraph::foreign_roots`].
    Foreign(ContextId),
}

#[derive(Default)]
pub(crate) struct Places {
    /// The contexts that each kind has added.
    added: [usize; 3],
    by_innermost_edges: FxHashMap<[EdgeId; INNERMOST], ContextId>,
}

impl CallGraph {
    /// The place where the thread is now.
    pub fn place(&mut self, stack: &mut ShadowStack) -> ContextId {
        self.replace_veil(stack);
        stack.announce_open_frames();
        self.place_at(stack, stack.depth, self.context(stack), PlaceKind::Other)
    }

    /// The place of a lazy event, which happened at `depth` in `context`.
    #[inline]
    pub fn place_at(
        &mut self,
        stack: &mut ShadowStack,
        depth: usize,
        context: ContextId,
        kind: PlaceKind,
    ) -> ContextId {
        let is_uncollected = depth > 0 && self.contexts.is_uncollected(context);
        if !self.contexts.is_sampled(context) && !is_uncollected {
            return context;
        }
        let before = self.contexts.all.len();
        let kept =
            match self.places.added[kind as usize] / (self.stacks.limits.places * kind.room()) {
                0 => depth,
                1 => INNERMOST,
                _ => INNERMOST / 2,
            };
        let kept = if is_uncollected { kept.min(depth).min(INNERMOST) } else { kept };
        let place = if depth <= kept && !is_uncollected {
            let path = self.path(stack, depth);
            self.contexts.of_path(path)
        } else {
            self.place_of_edges(&stack.announced[depth - kept..depth])
        };
        self.places.added[kind as usize] += self.contexts.all.len() - before;
        place
    }

    fn place_of_edges(&mut self, edges: &[EdgeId]) -> ContextId {
        let key = std::array::from_fn(|index| edges.get(index).copied().unwrap_or_default());
        *self.places.by_innermost_edges.entry(key).or_insert_with(|| {
            let mut path = None;
            for &edge in edges {
                let (entry, paths) =
                    (self.contexts.get(self.edges.callee(edge)).entry, &mut self.contexts.paths);
                path = Some(match path {
                    Some(caller) => paths.child(caller, self.edges.key(edge).site, entry),
                    None => paths.root(None, entry),
                });
            }
            self.contexts.of_path(path.expect("a place has frames"))
        })
    }

    /// From now on the thread's paths hang from a place in another thread, for which it works, or
    /// with `None` from nothing. The calls and their inclusive costs are not affected. `count_top`
    /// moves the top frame's call too.
    pub fn set_parent(&mut self, stack: &mut ShadowStack, parent: Option<Parent>, count_top: bool) {
        if std::mem::replace(&mut stack.parent, parent) != parent {
            self.change_root(stack, count_top);
        }
    }

    /// Each root that stands for a [`Parent::Foreign`], and that place.
    pub fn foreign_roots(&self) -> impl Iterator<Item = (ContextId, ContextId)> {
        let roots = self.contexts.paths.nodes.iter().filter(|node| node.parent().is_none());
        let foreign = roots.filter(|root| root.site != Site::NONE);
        foreign.filter_map(|root| Some((root.context()?, ContextId(root.site.0))))
    }

    /// How many contexts have their ids for good. [`Self::take`] may describe more.
    pub fn lasting_contexts(&self) -> usize {
        self.contexts.all.len()
    }
}
