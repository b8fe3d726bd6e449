//! Reading the costs out of the graph, which starts a new part of the run.

use std::sync::Arc;

use crate::entries::{EntryId, Mode};
use crate::paths::PathId;
use crate::{CallGraph, ContextId, FunctionId, ShadowStack, Shares, Site};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Root,
    /// The first frame of a thread that works for another has that one's place as its caller.
    Call {
        caller: ContextId,
        site: Site,
    },
    /// Its callers are not known.
    Shared,
}

#[derive(Clone, Debug)]
pub struct ContextInfo {
    pub origin: Origin,
    pub function: Option<FunctionId>,
    pub recursion: u16,
    pub callers: Arc<[FunctionId]>,
    pub mode: Mode,
    /// Not all the calls on its path were counted in it.
    pub sampled: bool,
}

pub struct EdgeCosts<'a> {
    pub caller: ContextId,
    pub site: Site,
    pub callee: ContextId,
    pub calls: u64,
    pub inclusive: &'a [u64],
}

impl CallGraph {
    /// Credits a stack's open frames with their cost so far, and restarts its totals from zero.
    pub fn settle(&mut self, stack: &mut ShadowStack) {
        self.replace_veil(stack);
        let (eager, lazy) = stack.totals.split_at(self.eager_events);
        for frame in &stack.frames[1..=stack.depth] {
            self.edges.close(frame.edge(), 0, eager);
        }
        for &edge in &stack.charged {
            self.edges.close(edge, self.eager_events, lazy);
        }
        stack.totals.fill(0);
        stack.interval = None;
    }

    /// Takes the costs of the `wanted` modes, leaving zeros. `stacks` must be all that there are,
    /// and the block counts must have been taken.
    ///
    /// Each edge that has a cost goes to `take`. Gives the contexts by id, those of the graph first
    /// and then those of sampled paths, and how to deal the counts of shared contexts out to them
    /// in each of the `dealt` events. Any other event goes by the first.
    pub fn take(
        &mut self,
        stacks: &mut [&mut ShadowStack],
        wanted: impl Fn(Mode) -> bool,
        dealt: &[usize],
        mut take: impl FnMut(EdgeCosts<'_>),
    ) -> (Vec<ContextInfo>, Shares) {
        stacks.iter_mut().for_each(|stack| self.settle(stack));
        let (contexts, sampler) = (&self.contexts, &mut self.stacks.sampler);
        let mut edges: Vec<_> = self.edges.all().collect();
        edges.retain(|&edge| wanted(contexts.mode(self.edges.callee(edge))));
        let is_wanted = |path| wanted(contexts.entries.get(contexts.paths.get(path).entry).mode);
        let seen = sampler.take(&contexts.paths, is_wanted);

        let mut names = Names::new(self);
        let mut shares = Shares::default();
        if !seen.witnesses.is_empty() && !dealt.is_empty() {
            let mut collected = edges.clone();
            collected.retain(|&edge| self.mode(self.edges.callee(edge)).collecting);
            shares = self.estimate(seen, &collected, dealt, |path| names.sampled(path));
        }
        let contexts = names.contexts;

        for edge in edges {
            let (key, callee) = (self.edges.key(edge), self.edges.callee(edge));
            if self.contexts.is_sampled(callee) {
                self.unresolve(edge);
                self.edges.set_needs_witness(edge, true);
            }
            let calls = std::mem::take(self.edges.calls(edge));
            let inclusive = self.edges.costs(edge);
            if calls != 0 || inclusive.iter().any(|&cost| cost != 0) {
                take(EdgeCosts { caller: key.caller, site: key.site, callee, calls, inclusive });
                inclusive.fill(0);
            }
        }
        if self.stacks.sampler.witnesses.is_empty() {
            self.stacks.sampler.restart();
        }
        for stack in stacks {
            for depth in 1..=stack.depth {
                let edge = stack.frames[depth].edge();
                if self.edges.needs_witness(edge) {
                    self.witness(stack, depth, edge);
                }
            }
        }
        (contexts, shares)
    }

    /// Takes each block count of at least `least`, as (context, block, count). A counter has 32
    /// bits, so the large ones must be taken at least every 2^31 instructions.
    pub fn take_block_counts(&mut self, least: u32, take: impl FnMut(ContextId, u32, u64)) {
        self.fold_all_routes();
        self.contexts.pages.harvest(least, take);
    }
}

/// Describes the graph's contexts, and adds one for each path that needs it.
struct Names<'a> {
    graph: &'a CallGraph,
    contexts: Vec<ContextInfo>,
    of_path: Vec<Option<ContextId>>,
}

impl<'a> Names<'a> {
    fn new(graph: &'a CallGraph) -> Self {
        let of_path = graph.contexts.paths.nodes.iter().map(|node| node.context()).collect();
        let mut names = Self { graph, contexts: Vec::new(), of_path };
        for context in &graph.contexts.all {
            let origin = context
                .path
                .map_or_else(|| names.origin_of_shared(context.entry), |it| names.origin(it));
            names.add(context.entry, origin, !context.is_complete);
        }
        names
    }

    fn sampled(&mut self, path: PathId) -> ContextId {
        let frames = self.graph.contexts.paths.frames(path);
        let missing: Vec<_> =
            frames.take_while(|(it, _)| self.of_path[it.index()].is_none()).collect();
        for (path, node) in missing.into_iter().rev() {
            self.of_path[path.index()] = Some(self.add(node.entry, self.origin(path), true));
        }
        let context = self.context(path);
        self.contexts[context.0 as usize].sampled = true;
        context
    }

    fn context(&self, path: PathId) -> ContextId {
        self.of_path[path.index()].expect("callers are named first")
    }

    fn origin(&self, path: PathId) -> Origin {
        let paths = &self.graph.contexts.paths;
        let node = paths.get(path);
        let Some(caller) = node.caller() else { return self.origin_of_first(node.entry) };
        // A root with a parent is only a joint between two threads.
        let parent = paths.get(caller).parent().filter(|_| paths.get(caller).caller().is_none());
        Origin::Call { caller: self.context(parent.unwrap_or(caller)), site: node.site }
    }

    fn origin_of_shared(&self, entry: EntryId) -> Origin {
        let contexts = &self.graph.contexts;
        let call = contexts.entries.get(entry).charged_to.and_then(|(caller, site)| {
            Some(Origin::Call { caller: contexts.shared(caller)?, site })
        });
        call.unwrap_or_else(|| self.origin_of_first(entry))
    }

    fn origin_of_first(&self, entry: EntryId) -> Origin {
        self.graph.contexts.entries.get(entry).function.map_or(Origin::Root, |_| Origin::Shared)
    }

    fn add(&mut self, entry: EntryId, origin: Origin, sampled: bool) -> ContextId {
        let entries = &self.graph.contexts.entries;
        let entry = entries.get(entry);
        let traits = entry.function.map(|function| entries.traits(function)).unwrap_or_default();
        let callers =
            entry.callers.get(..traits.callers.into()).filter(|it| it.len() < entry.callers.len());
        self.contexts.push(ContextInfo {
            origin,
            function: entry.function,
            recursion: (entry.already_open as u16 + 1).min(traits.recursion_levels.max(1)),
            callers: callers.map_or_else(|| entry.callers.clone(), Arc::from),
            mode: entry.mode,
            sampled,
        });
        ContextId(self.contexts.len() as u32 - 1)
    }
}
