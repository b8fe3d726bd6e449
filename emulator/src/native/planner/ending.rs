//! Plans a block's last instruction: what each way out does, and whether the fragment follows it.

use super::liveness::LiveOut;
use super::{BlockPlan, CallSite, Contest, Counting, Draft, Edge, Ending, HostCall, Next, Onward};
use crate::native::bulk::BulkKind;
use crate::native::decode::End;
use crate::native::exits::Reason;
use crate::native::heat::Subject;
use crate::native::map::{EntryKind, Key, Link};
use crate::{BlockId, GuestAddr, InstructionId, JumpKind, Optimisation};

/// How control leaves a block for a known address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    /// No jump is made, so running into another function opens no frame.
    Falls,
    Jump,
    Abort,
    Taken,
    NotTaken,
}

impl Draft<'_, '_> {
    pub(super) fn plan_ending(
        &mut self,
        block: &BlockPlan,
        end: End,
        live: LiveOut,
    ) -> (Ending, Next) {
        let (last, mode) = (block.code.last(), &self.cache.mode);
        let ending = match end {
            End::Jump(target) => Ending::Jump(self.edge(block, Way::Jump, target, live.taken)),
            End::Abort(target) => Ending::Abort(self.edge(block, Way::Abort, target, live.taken)),
            End::Branch(target) => return self.plan_branch(block, target, live),
            End::Call(target) => {
                let (site, (host_call, next)) = (self.call_site(block.id), self.host_call(block));
                let callee = Key::new(target, EntryKind::Call, None);
                return (Ending::Call { callee, live: live.taken, site, host_call }, next);
            }
            End::IndirectCall => {
                let (site, (host_call, next)) = (self.call_site(block.id), self.host_call(block));
                return (Ending::IndirectCall { site, host_call }, next);
            }
            End::IndirectJump => {
                let site = self.call_site(block.id);
                let (calls, tool) = (self.context.meter.calls_mut(), &mut *self.context.tool);
                let leaves = self.owner.is_some_and(|it| calls.traits(it, tool).leaves_by_jump);
                Ending::IndirectJump {
                    site,
                    mark: self.copy_mark(last.address()),
                    is_expected: !leaves,
                }
            }
            End::Return { popped } => Ending::Return { popped },
            End::Syscall => {
                let index = block.instructions.len() as u32 - 1;
                Ending::Emulated(Reason::Syscall(InstructionId(block.first.0 + index)))
            }
            End::Emulated(reason) => Ending::Emulated(reason),
            End::MachineState(query) if mode.virtual_machine_state => {
                Ending::Emulated(Reason::Query(query))
            }
            End::Traps => Ending::Traps,
            End::Pause => Ending::Pause(self.fall(block, live)),
            End::Bulk(BulkKind::Repeat) => Ending::Repeat(self.plan_repeat(block, live)),
            End::Bulk(BulkKind::Gather) if mode.probes_gathers() => {
                Ending::Gather { lane: self.lane_count(block), next: self.fall(block, live) }
            }
            End::Bulk(kind) => {
                Ending::Bulk(kind, (!mode.sees_accesses()).then(|| self.fall(block, live)))
            }
            End::Falls | End::MachineState(_) => Ending::Falls(self.fall(block, live)),
        };
        let onward = match &ending {
            Ending::Falls(edge)
            | Ending::Jump(edge)
            | Ending::Pause(edge)
            | Ending::Gather { next: edge, .. }
            | Ending::Bulk(_, Some(edge)) => Some(edge),
            Ending::Repeat(Some(repeat)) => Some(&repeat.next),
            _ => None,
        };
        let next = onward.and_then(Edge::next);
        if matches!(end, End::Syscall | End::Emulated(_) | End::MachineState(_) | End::Bulk(_))
            && (onward.is_none() || matches!(end, End::Bulk(_)) && self.cache.mode.logs())
            && !matches!(ending, Ending::Gather { .. })
        {
            // The engine goes on from there.
            self.note_exit_to(last.next());
        }
        (ending, next)
    }

    fn plan_branch(
        &mut self,
        block: &BlockPlan,
        target: GuestAddr,
        live: LiveOut,
    ) -> (Ending, Next) {
        let taken = self.edge(block, Way::Taken, target, live.taken);
        let not_taken = self.edge(block, Way::NotTaken, block.code.last().next(), live.not_taken);
        let leads = self.tree.as_ref().map(|tree| tree.expects_taken(block, target));
        let is_taken = leads == Some(true);
        let (first, other) = if is_taken { (&taken, &not_taken) } else { (&not_taken, &taken) };
        self.set_aside(block, other, !is_taken);
        let next = first.next();
        (Ending::Branch { taken, not_taken, leads }, next)
    }

    pub(super) fn fall(&mut self, block: &BlockPlan, live: LiveOut) -> Edge {
        self.edge(block, Way::Falls, block.code.last().next(), live.not_taken)
    }

    fn edge(&mut self, block: &BlockPlan, way: Way, to: GuestAddr, live: u8) -> Edge {
        let from = block.code.last().address();
        let kind = if way == Way::Falls { JumpKind::Within } else { self.classify_jump(from, to) };
        let is_taken = !matches!(way, Way::Falls | Way::NotTaken);
        let (is_backward, is_within) = (is_taken && to <= from, kind == JumpKind::Within);
        let link = match kind {
            JumpKind::Enters(function) => {
                Link::to(Key::new(to, EntryKind::TailCall, Some(function)))
            }
            _ if is_backward => Link {
                key: self.key(to, EntryKind::Loop),
                loop_length: (from - to).min(u16::MAX.into()) as u16,
            },
            _ => Link::to(self.key(to, EntryKind::Plain)),
        };
        let goes_on = is_within
            && !is_backward
            && !matches!(way, Way::Taken | Way::Abort)
            && (self.loop_body.contains(&to) || !self.is_translated(link.key));
        let crosses = self.copy_mark(from) != self.copy_mark(to);
        let waits = goes_on && way == Way::NotTaken && !crosses && self.waits_for(to);
        self.planner.plan.may_be_extended |= waits;
        let outcome = matches!(way, Way::Taken | Way::NotTaken).then_some(is_taken);
        let gauge = match way {
            Way::NotTaken => self.gauge(Subject::fall_throughs(block.start())),
            _ => None,
        };
        let mode = &self.cache.mode;
        let mut edge = Edge {
            to,
            live,
            predicted: outcome.filter(|_| mode.predicts()),
            contest: Contest::Cold,
            gauge,
            settles: None,
            is_logged: is_taken && is_within && mode.jumps,
            site: (crosses || !is_within).then(|| self.call_site(block.id)),
            rejoins: match kind {
                JumpKind::Rejoins(function) => Some(self.declared(function)),
                _ => None,
            },
            onward: match goes_on && !waits {
                _ if crosses => Onward::ByEngine,
                true => Onward::Follows,
                false => Onward::Link(link),
            },
        };
        self.graft(block, &mut edge, outcome, link);
        edge
    }

    /// Whether the code past a branch is left to an extension.
    fn waits_for(&self, to: GuestAddr) -> bool {
        let uses = |optimisation| self.cache.mode.uses(optimisation);
        self.tree.is_none()
            && !self.has_called
            && !self.loop_body.contains(&to)
            && uses(Optimisation::Fragments)
            && uses(Optimisation::Extensions)
    }

    /// A jump from a function to itself does not rejoin it, whichever has the frame.
    pub(super) fn classify_jump(&mut self, from: GuestAddr, to: GuestAddr) -> JumpKind {
        let Some(owner) = self.owner else { return JumpKind::Within };
        match self.context.tool.classify_jump(owner, to) {
            kind @ JumpKind::Rejoins(_) if kind == self.context.tool.classify_jump(owner, from) => {
                JumpKind::Within
            }
            kind => kind,
        }
    }

    fn call_site(&mut self, block: BlockId) -> CallSite {
        let calls = self.context.meter.calls_mut();
        CallSite { last_edge: self.owner.map(|owner| calls.last_edge(owner, block)) }
    }

    /// The fragment goes on where the call returns to, if the call is its own.
    fn host_call(&mut self, block: &BlockPlan) -> (HostCall, Next) {
        let call = block.code.last();
        let key = self.key(call.address(), EntryKind::CallInstruction);
        // In code that can change, the other copy may be of another call.
        let region = self.planner.decoder.region(call.address(), self.context.memory);
        let may_share = region.is_some_and(|region| !region.volatile);
        if block.counting == Counting::Deferred {
            // This is the fallback of an inlined call.
            let shares = may_share && self.cache.map.get(key).is_some();
            return (if shares { HostCall::Shared(key) } else { HostCall::Private }, None);
        }
        if may_share && self.is_translated(key) {
            return (HostCall::Shared(key), None);
        }
        self.planner.entries.push(key);
        self.has_called = true;
        let returns_here = self.owner.is_none_or(|owner| {
            !matches!(self.context.tool.classify_jump(owner, call.next()), JumpKind::Enters(_))
        });
        let goes_on = returns_here
            && (self.tree.is_some()
                || !self.is_translated(self.key(call.next(), EntryKind::Return)));
        (HostCall::Own(key), goes_on.then_some((call.next(), EntryKind::Return)))
    }
}
