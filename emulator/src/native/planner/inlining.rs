//! Lets a tree run through short calls.
//!
//! An inlined call pushes its return address and does no more: the host makes no call, and the shadow
//! stack gets no frame. Its return compares that address and goes on. What it adds to the call graph
//! is part of the path's count. If the path ends before the return, the frames are opened then.
//!
//! Each inlined transfer has guards, and falls back on the real thing. The outermost call is made only
//! if the slice cannot end within it, so slices end and samples fall where they always do.

use emul_callgraph::layout::MOST_INLINED_FRAMES;
use emul_callgraph::{FunctionId, InlinedSite, Leg, Site};

use super::{BlockPlan, Draft, Ending, InlinedFrame, Inlining, Next};
use crate::native::decode::{BasicBlock, End};
use crate::native::map::EntryKind;
use crate::native::routines::PLAIN_RETURN;
use crate::{GuestAddr, JumpKind, Optimisation};

/// The most instructions on one path through an outermost inlined call.
pub(in crate::native) const LONGEST_INLINED_PATH: usize = 200;
/// A callee is inlined if this share of its calls return within so many instructions, counting
/// those of all the paths that are followed.
const LEAST_RETURNING: f32 = 0.85;
const MOST_SCOUTED: usize = 100;
/// A path through a callee is followed if this share of the calls take it.
pub(super) const LEAST_FOLLOWED: f32 = 0.03;

/// An inlined call that has not returned.
#[derive(Clone, Copy)]
pub(super) struct OpenCall {
    pub frame: InlinedFrame,
    pub caller: Option<FunctionId>,
    /// `None` if a jump has opened it.
    returns_to: Option<GuestAddr>,
}

/// Where the transfer that ends a block is expected to lead.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    target: GuestAddr,
    /// The function that it would open a frame for.
    callee: Option<FunctionId>,
}

impl Draft<'_, '_> {
    /// Decides whether the tree is to run through the transfer that ends a block.
    pub(super) fn expect(&mut self, block: &BlockPlan, end: End) -> Option<Expected> {
        let (tree, mode, open) = (self.tree.as_ref()?, &self.cache.mode, &self.planner.path.calls);
        // These look at every transfer, or have counters too wide for a route.
        let is_watched = mode.jumps || mode.inlined_copies || self.context.meter.plan().flops;
        if is_watched || !mode.uses(Optimisation::TreeInlining) {
            return None;
        }
        let (start, last) = (block.start(), block.code.last());
        match end {
            End::Call(target) => self.expect_call(target, last.next()),
            End::IndirectCall => self.expect_call(tree.usual_target(start)?, last.next()),
            _ if open.is_empty() => None,
            End::Return { popped: PLAIN_RETURN } => {
                let target = open.iter().rev().find_map(|call| call.returns_to)?;
                Some(Expected { target, callee: None })
            }
            End::Jump(target) => match self.classify_jump(last.address(), target) {
                JumpKind::Enters(function) => self.expect_frame(target, function),
                _ => None,
            },
            End::IndirectJump => self.expect_jump(tree.usual_target(start)?),
            _ => None,
        }
    }

    fn expect_call(&mut self, target: GuestAddr, next: GuestAddr) -> Option<Expected> {
        let (tree, depth) = (self.tree.as_ref()?, self.planner.path.calls.len());
        let has_room = depth < MOST_INLINED_FRAMES && (depth > 0 || tree.may_inline(self.blocks));
        if !(has_room && (tree.takes_every_chance() || self.returns_soon(target))) {
            return None;
        }
        let Some(owner) = self.owner else { return Some(Expected { target, callee: None }) };
        // A call of code that is not there would make up a function.
        self.planner.decoder.region(target, self.context.memory)?;
        (self.context.tool.classify_jump(owner, next) == JumpKind::Within).then_some(())?;
        let function = self.context.tool.function_at(target);
        self.expect_frame(target, function)
    }

    fn expect_jump(&mut self, target: GuestAddr) -> Option<Expected> {
        let within = Some(Expected { target, callee: None });
        let Some(owner) = self.owner else { return within };
        if self.context.meter.calls_mut().traits(owner, self.context.tool).leaves_by_jump {
            return None;
        }
        match self.context.tool.classify_jump(owner, target) {
            JumpKind::Within => within,
            JumpKind::Enters(function) => self.expect_frame(target, function),
            JumpKind::Rejoins(_) => None,
        }
    }

    fn expect_frame(&mut self, target: GuestAddr, function: FunctionId) -> Option<Expected> {
        let traits = self.context.meter.calls_mut().traits(function, self.context.tool);
        let open = &self.planner.path.calls;
        let callers = open.iter().map(|call| call.caller).chain([self.owner]);
        let recurses = callers.into_iter().any(|caller| caller == Some(function));
        // The edge of a function that records its callers may depend on frames further down.
        let is_plain = !traits.hooked && traits.callers == 0;
        (is_plain && !recurses && open.len() < MOST_INLINED_FRAMES)
            .then_some(Expected { target, callee: Some(function) })
    }

    fn returns_soon(&mut self, callee: GuestAddr) -> bool {
        if let Some(&answer) = self.planner.scouted.get(&callee) {
            return answer;
        }
        let mut budget = MOST_SCOUTED;
        let returning = self.scout(callee, 1.0, &mut budget, &mut BasicBlock::default());
        self.planner.scouted.insert(callee, returning >= LEAST_RETURNING);
        returning >= LEAST_RETURNING
    }

    /// Of the `share` of a function's calls that reach `pc`, gives that which return within the budget.
    fn scout(
        &mut self,
        pc: GuestAddr,
        share: f32,
        budget: &mut usize,
        code: &mut BasicBlock,
    ) -> f32 {
        let Some(tree) = self.tree.as_ref().filter(|_| share >= LEAST_FOLLOWED) else { return 0.0 };
        let Ok(end) = self.planner.decoder.decode(pc, self.context.memory, code) else {
            return 0.0;
        };
        let Some(rest) = budget.checked_sub(code.instructions.len()) else { return 0.0 };
        *budget = rest;
        let (next, usual, [fell, taken]) =
            (code.last().next(), tree.usual_target(pc), tree.odds(pc));
        let mut scout = |pc, share| self.scout(pc, share, budget, code);
        match (end, usual) {
            (End::Return { popped: PLAIN_RETURN }, _) => share,
            (End::Falls, _) => scout(next, share),
            (End::Jump(target), _) | (End::IndirectJump, Some(target)) => scout(target, share),
            (End::Branch(target), _) if taken > fell => {
                scout(target, share * taken) + scout(next, share * fell)
            }
            (End::Branch(target), _) => scout(next, share * fell) + scout(target, share * taken),
            (End::Call(target), _) | (End::IndirectCall, Some(target)) => {
                let returning = scout(target, share);
                scout(next, returning)
            }
            _ => 0.0,
        }
    }

    /// Plans the transfer, which has a `fallback`, and follows it on the path.
    pub(super) fn inline(
        &mut self,
        block: &BlockPlan,
        Expected { target, callee }: Expected,
        fallback: Ending,
    ) -> (Ending, Next) {
        let counts = match fallback {
            // Its edge has them.
            Ending::Jump(_) => Vec::new(),
            _ => self.path_counts(false),
        };
        self.set_fallback_aside();
        let within = self.planner.path.innermost();
        let site = Site(block.first.0 + block.instructions.len() as u32 - 1);
        let opens = callee.zip(self.counting_function()).map(|(callee, function)| {
            let site = InlinedSite { within, site, callee };
            (self.context.meter.calls_mut().inlined_call(function, site), site)
        });
        let pushes = matches!(fallback, Ending::Call { .. } | Ending::IndirectCall { .. });
        let returns_to = pushes.then(|| block.code.last().next());
        if let Some(pc) = returns_to {
            // A path that leaves the callee returns there.
            self.planner.plan.candidates.push(self.key(pc, EntryKind::Return));
        }
        let path = &mut self.planner.path;
        if pushes || opens.is_some() {
            if path.calls.is_empty() {
                (path.share, path.inlined_instructions) = (1.0, 0);
            }
            let pushed = path.calls.last().map_or(0, |it| it.frame.pushed) + u8::from(pushes);
            let frame = InlinedFrame { call: opens.map(|it| it.0), pushed };
            path.calls.push(OpenCall { frame, caller: self.owner, returns_to });
            self.owner = callee;
        } else if matches!(fallback, Ending::Return { .. }) {
            while let Some(OpenCall { frame, caller, returns_to }) = path.calls.pop() {
                path.uncounted.extend(frame.call.map(Leg::Return));
                self.owner = caller;
                if returns_to.is_some() {
                    break;
                }
            }
            path.has_returned = path.calls.is_empty();
        }
        let frames = path.calls.iter().map(|call| call.frame).collect();
        let inlining = Inlining { target, opens, frames, fallback, counts };
        (Ending::Inlined(Box::new(inlining)), Some((target, EntryKind::Plain)))
    }
}
