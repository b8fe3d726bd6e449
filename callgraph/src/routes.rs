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

use rustc_hash::FxHashMap;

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
    /// Each block's counter, in the page of the call that it is within.
    blocks: Vec<(Option<InlinedCall>, u32)>,
    shares: Vec<Share>,
}

/// What a route adds to an inlined call's edge.
struct Share {
    call: InlinedCall,
    calls: u64,
    costs: Vec<u64>,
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
    counters: FxHashMap<(FunctionId, Box<[Leg]>), u32>,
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
        let key = (function, Box::from(legs));
        if let Some(&counter) = self.routes.counters.get(&key) {
            return counter;
        }
        let (pages, own) =
            (&mut self.contexts.pages, self.routes.functions.entry(function).or_default());
        let counter = pages.add_slot(function, Slot::ForRoutes);
        let mut route = Route { counter, blocks: Vec::new(), shares: Vec::new() };
        for &leg in legs {
            match leg {
                Leg::Return(call) => route.share(call, self.eager_events).calls += 1,
                Leg::Block { within, block } => {
                    let owner = within.map_or(function, |call| own.site(call).callee);
                    route.blocks.push((within, pages.slot(owner, Slot::Count(block))));
                    for call in std::iter::successors(within, |&call| own.site(call).within) {
                        let costs = route.share(call, self.eager_events).costs.iter_mut();
                        costs.enumerate().for_each(|(event, sum)| *sum += cost(block, event));
                    }
                }
            }
        }
        own.routes.push(route);
        self.routes.counters.insert(key, counter);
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
            for &(within, counter) in &route.blocks {
                let edge = within.map(|call| EdgeId(*pages.word(context, call.0)));
                *pages.word(edge.map_or(context, |edge| edges.callee(edge)), counter) += count;
            }
            for share in &route.shares {
                let edge = EdgeId(*pages.word(context, share.call.0));
                *edges.calls(edge) += share.calls * u64::from(count);
                for (sum, cost) in edges.costs(edge).iter_mut().zip(&share.costs) {
                    *sum = sum.wrapping_add(cost * u64::from(count));
                }
            }
        }
    }

    fn context_within(&mut self, context: ContextId, call: Option<InlinedCall>) -> ContextId {
        let edge = call.map(|call| EdgeId(*self.contexts.pages.word(context, call.0)));
        edge.map_or(context, |edge| self.edges.callee(edge))
    }
}

impl Route {
    fn share(&mut self, call: InlinedCall, events: usize) -> &mut Share {
        let index = self.shares.iter().position(|share| share.call == call).unwrap_or_else(|| {
            self.shares.push(Share { call, calls: 0, costs: vec![0; events] });
            self.shares.len() - 1
        });
        &mut self.shares[index]
    }
}
