//! Counters that stand for more than one block, and calls that open no frame.
//!
//! A *route* is a stretch of code that generated code counts at once, in the page of the function
//! where it starts. It may run through *inlined calls*, which then cost nothing as they happen: their
//! blocks, calls and inclusive costs are all constants of the route, and are added when it is *folded*.
//!
//! That needs each such call to take one edge for as long as the counter runs. So it has a word in the
//! same page, which is zero until the call is [resolved](CallGraph::resolve), and then its edge. It
//! is only for a callee that has no other frame open. The context's routes are folded, and its words
//! cleared, before any of those edges is replaced or needs a witness.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::edges::{EdgeId, EdgeKey};
use crate::pages::Slot;
use crate::shadow_stack::SavedFrame;
use crate::{CallGraph, ContextId, FunctionId, ShadowStack, Site};

/// The byte offset of its word in the pages of the function that it is inlined in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InlinedCall(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InlinedSite {
    /// The inlined call that makes it, unless the function itself does.
    pub within: Option<InlinedCall>,
    pub site: Site,
    pub callee: FunctionId,
}

/// A part of a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Leg {
    Block {
        within: Option<InlinedCall>,
        block: u32,
    },
    /// The call returns. One that does not is counted when it gets a frame.
    Return(InlinedCall),
}

struct Route {
    counter: u32,
    /// In [`Parts`].
    blocks: Range<u32>,
    shares: Range<u32>,
}

/// A block's counter, in the page of the call that it is within.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct BlockCounter {
    /// An [`InlinedCall`], or zero for none.
    within: u32,
    counter: u32,
}

/// What a route adds to an inlined call's edge.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Share {
    call: InlinedCall,
    calls: u32,
}

/// The parts of routes, end to end. A program has tens of thousands.
#[derive(Default, Hash)]
struct Parts {
    blocks: Vec<BlockCounter>,
    shares: Vec<Share>,
    /// For each share, what it adds to each eager total.
    costs: Vec<u32>,
}

impl Parts {
    /// Gives its index.
    fn share(&mut self, call: InlinedCall, events: usize) -> usize {
        self.shares.iter().position(|share| share.call == call).unwrap_or_else(|| {
            self.shares.push(Share { call, calls: 0 });
            self.costs.resize(self.shares.len() * events, 0);
            self.shares.len() - 1
        })
    }

    fn add(&mut self, counter: u32, new: &Self) -> Route {
        let (blocks, shares) = (self.blocks.len() as u32, self.shares.len() as u32);
        self.blocks.extend(&new.blocks);
        self.shares.extend(&new.shares);
        self.costs.extend(&new.costs);
        let (blocks, shares) = (blocks..self.blocks.len() as u32, shares..self.shares.len() as u32);
        Route { counter, blocks, shares }
    }

    fn of(&self, route: &Route, events: usize) -> (&[BlockCounter], &[Share], &[u32]) {
        let [blocks, shares] =
            [&route.blocks, &route.shares].map(|it| it.start as usize..it.end as usize);
        let costs = shares.start * events..shares.end * events;
        (&self.blocks[blocks], &self.shares[shares], &self.costs[costs])
    }
}

#[derive(Default)]
struct FunctionRoutes {
    routes: Vec<Route>,
    /// In order.
    calls: Vec<(InlinedCall, InlinedSite)>,
}

impl FunctionRoutes {
    fn site(&self, call: InlinedCall) -> InlinedSite {
        self.calls[self.calls.partition_point(|it| it.0.0 < call.0)].1
    }
}

#[derive(Default)]
pub(crate) struct Routes {
    functions: FxHashMap<FunctionId, FunctionRoutes>,
    parts: Parts,
    /// Among its function's routes, the last one whose parts had a hash.
    by_hash: FxHashMap<(FunctionId, u32), u32>,
    calls: FxHashMap<(FunctionId, InlinedSite), InlinedCall>,
    /// The contexts that have resolved a call to each edge.
    users: FxHashMap<EdgeId, Vec<ContextId>>,
}

impl CallGraph {
    pub fn inlined_call(&mut self, function: FunctionId, site: InlinedSite) -> InlinedCall {
        *self.routes.calls.entry((function, site)).or_insert_with(|| {
            let call = InlinedCall(self.contexts.pages.add_slot(function, Slot::ForRoutes));
            self.routes.functions.entry(function).or_default().calls.push((call, site));
            call
        })
    }

    /// The byte offset in the function's pages of a `u32` that counts a route. `cost` gives what a
    /// block adds to the eager total with an index.
    pub fn route_counter(
        &mut self,
        function: FunctionId,
        legs: &[Leg],
        cost: impl Fn(u32, usize) -> u64,
    ) -> u32 {
        let (pages, events) = (&mut self.contexts.pages, self.eager_events);
        let (own, mut new) = (self.routes.functions.entry(function).or_default(), Parts::default());
        for &leg in legs {
            match leg {
                Leg::Return(call) => {
                    let share = new.share(call, events);
                    new.shares[share].calls += 1;
                }
                Leg::Block { within, block } => {
                    let owner = within.map_or(function, |call| own.site(call).callee);
                    let counter = pages.slot(owner, Slot::Count(block));
                    new.blocks.push(BlockCounter { within: within.map_or(0, |it| it.0), counter });
                    for call in std::iter::successors(within, |&call| own.site(call).within) {
                        let first = new.share(call, events) * events;
                        let sums = new.costs[first..][..events].iter_mut().enumerate();
                        sums.for_each(|(event, sum)| *sum += cost(block, event) as u32);
                    }
                }
            }
        }
        let key = (function, FxBuildHasher.hash_one(&new) as u32);
        let (parts, wanted) = (&mut self.routes.parts, (&*new.blocks, &*new.shares, &*new.costs));
        let known = self.routes.by_hash.get(&key).map(|&index| &own.routes[index as usize]);
        if let Some(route) = known.filter(|route| parts.of(route, events) == wanted) {
            return route.counter;
        }
        let counter = pages.add_slot(function, Slot::ForRoutes);
        self.routes.by_hash.insert(key, own.routes.len() as u32);
        own.routes.push(parts.add(counter, &new));
        counter
    }

    /// Lets the current context make an inlined call, if a real one has found its edge.
    pub fn resolve(&mut self, stack: &ShadowStack, call: InlinedCall) {
        let (context, function) = (self.context(stack), self.function(stack));
        let function = function.expect("generated code has a frame");
        let InlinedSite { within, site, callee } = self.routes.functions[&function].site(call);
        let caller = self.context_within(context, within);
        let edge = self.edges.find(EdgeKey { caller, site, function: callee, variant: 0 });
        if let Some(edge) = edge.filter(|&edge| !self.edges.needs_witness(edge)) {
            *self.contexts.pages.word(context, call.0) = edge.0;
            self.routes.users.entry(edge).or_default().push(context);
        }
    }

    /// Gives an inlined call a frame after all, for a route that was cut short.
    pub fn open_inlined(&mut self, stack: &mut ShadowStack, call: InlinedSite, return_slot: u64) {
        let frame =
            SavedFrame { stack_pointer: return_slot, site: call.site, function: call.callee };
        self.push(stack, frame, true);
    }

    pub fn close_inlined(&mut self, stack: &mut ShadowStack) {
        self.pop(stack);
    }

    pub(crate) fn fold_all_routes(&mut self) {
        for function in Vec::from_iter(self.routes.functions.keys().copied()) {
            for context in self.contexts.pages.contexts_of(function).to_vec() {
                self.fold_routes(context);
            }
        }
    }

    /// Has the inlined calls that take an edge resolved again.
    pub(crate) fn unresolve(&mut self, edge: EdgeId) {
        for context in self.routes.users.remove(&edge).unwrap_or_default() {
            self.fold_routes(context);
            let function = self.contexts.pages.function_of(context);
            for &(call, _) in &self.routes.functions[&function].calls {
                *self.contexts.pages.word(context, call.0) = 0;
            }
        }
    }

    fn fold_routes(&mut self, context: ContextId) {
        let (pages, edges) = (&mut self.contexts.pages, &mut self.edges);
        for route in &self.routes.functions[&pages.function_of(context)].routes {
            let count = std::mem::take(pages.word(context, route.counter));
            if count == 0 {
                continue;
            }
            let (blocks, shares, costs) = self.routes.parts.of(route, self.eager_events);
            for &BlockCounter { within, counter } in blocks {
                let edge = (within != 0).then(|| EdgeId(*pages.word(context, within)));
                *pages.word(edge.map_or(context, |edge| edges.callee(edge)), counter) += count;
            }
            for (share, costs) in shares.iter().zip(costs.chunks(self.eager_events)) {
                let edge = EdgeId(*pages.word(context, share.call.0));
                *edges.calls(edge) += u64::from(share.calls) * u64::from(count);
                for (sum, &cost) in edges.costs(edge).iter_mut().zip(costs) {
                    *sum = sum.wrapping_add(u64::from(cost) * u64::from(count));
                }
            }
        }
    }

    fn context_within(&mut self, context: ContextId, call: Option<InlinedCall>) -> ContextId {
        let edge = call.map(|call| EdgeId(*self.contexts.pages.word(context, call.0)));
        edge.map_or(context, |edge| self.edges.callee(edge))
    }
}
