//! Tells the call graph of calls, returns and jumps, without leaving Unicorn.
//!
//! The graph knows a frame by where its return address is. With a link register that is taken to
//! be the word below the stack pointer at the call, as if the call had pushed it.

use emul_callgraph::{FunctionId, Site};

use super::RunContext;
use super::blocks::BasicBlock;
use super::decode::End;
use super::run::{Halt, Run};
use crate::abi::RETURN_SLOT;
use crate::engine::Outcome;
use crate::meter::{Position, Transfer};
use crate::{Architecture, GuestAddr, JumpKind};

/// A function can call another without moving the stack pointer, by keeping its link register in
/// another. Such frames are this far apart, within the word below the first one's slot.
const NESTING: u64 = 2;

impl Run<'_, '_> {
    #[inline(always)]
    pub(super) fn follow(&mut self, block: &BasicBlock, taken: bool, to: u64) {
        let Some(owner) = self.owner else { return };
        if block.stays_within[usize::from(taken)].get() != Some(owner) {
            self.follow_closely(block, owner, taken, to);
        }
    }

    fn follow_closely(&mut self, block: &BasicBlock, owner: FunctionId, taken: bool, to: u64) {
        let has_link_register = self.file.architecture != Architecture::X86_64;
        let stack_pointer = self.cpu.read(self.file.stack_pointer);
        if block.loads_stack_pointer {
            self.watch_stack_switch(block, stack_pointer, has_link_register);
        }
        let (site, top) =
            (Site(block.last_instruction().0), self.context.meter.calls().return_slot());
        // The graph keeps a flag in a slot's lowest bit.
        let mut slot =
            stack_pointer.wrapping_sub(if has_link_register { RETURN_SLOT } else { 0 }) & !1;
        let is_at_top = has_link_register && slot.wrapping_sub(top) < RETURN_SLOT;
        let transfer = match block.end {
            End::Call(_) | End::IndirectCall => {
                if is_at_top && slot - top + NESTING < RETURN_SLOT {
                    slot = top - NESTING;
                }
                Transfer::Call { site }
            }
            End::Return { .. } if is_at_top => Transfer::Return { site, return_slot: top },
            End::Return { popped } => {
                Transfer::Return { site, return_slot: slot.wrapping_sub(popped.into()) }
            }
            End::Jump(_) | End::Branch(_) | End::IndirectJump => {
                if self.jump_stays(block, owner, taken, to, is_at_top || slot <= top) {
                    return;
                }
                // A jump out of the top frame, as in `longjmp`, has left the frame that was called
                // with this stack pointer too.
                if top < slot {
                    slot = if is_at_top { top } else { stack_pointer & !1 };
                }
                Transfer::Jump { site }
            }
            _ => return,
        };
        self.settle_totals();
        self.context.meter.sample_before(transfer);
        let at = Position { pc: GuestAddr(to), stack_pointer: slot, has_link_register };
        let was_watched = self.context.meter.calls().is_return_watched();
        let unusual = self.follow_if_usual(transfer, at, top);
        let RunContext { meter, tool, memory } = self.context;
        let entered = unusual.and_then(|transfer| meter.follow(transfer, at, *tool, *memory));
        // A frame that has run an inlined copy is watched. Control may be leaving one, or returning to one.
        let may_leave_copy = meter.plan().watches_inlined_copies()
            && (was_watched || unusual.is_some() || meter.calls().is_return_watched());
        if entered.is_some() || meter.calls().has_left() || may_leave_copy {
            return self.halt(to, Halt::Outcome(Outcome::Hooked(entered)));
        }
        meter.ensure_frame(at, *tool);
        self.owner = meter.calls().function();
    }

    /// Counts a jump if that is wanted, and says whether it leaves the frames as they are.
    fn jump_stays(
        &mut self,
        block: &BasicBlock,
        owner: FunctionId,
        taken: bool,
        to: u64,
        is_in_frame: bool,
    ) -> bool {
        let (is_direct, is_inner) =
            (!matches!(block.end, End::IndirectJump), self.is_inner(owner, to));
        let RunContext { meter, tool, .. } = self.context;
        let is_counted = meter.plan().jumps && taken && (is_inner || !is_direct);
        if is_counted {
            let at = meter.now(block.last_instruction());
            meter.jumped(at, GuestAddr(to), 1);
        } else if is_direct && is_inner && !block.loads_stack_pointer {
            block.stays_within[usize::from(taken)].set(Some(owner));
        }
        is_inner
            && (is_direct || is_in_frame && !meter.calls_mut().traits(owner, *tool).leaves_by_jump)
    }

    #[inline]
    fn is_inner(&mut self, owner: FunctionId, to: u64) -> bool {
        let known = &mut self.blocks.inner_targets;
        known.contains(&(owner, to))
            || self.context.tool.classify_jump(owner, GuestAddr(to)) == JumpKind::Within
                && known.insert((owner, to))
    }

    /// Makes the usual call or return without asking the tool again. Gives what is left to follow.
    #[inline]
    fn follow_if_usual(&mut self, transfer: Transfer, at: Position, top: u64) -> Option<Transfer> {
        let RunContext { meter, tool, .. } = self.context;
        match transfer {
            Transfer::Call { site } if at.stack_pointer < top => {
                let Some(&callee) = self.blocks.callees.get(&at.pc.0) else {
                    let callee = meter.calls_mut().function_at(at.pc, *tool);
                    if !meter.calls_mut().traits(callee, *tool).hooked {
                        self.blocks.callees.insert(at.pc.0, callee);
                    }
                    return Some(transfer);
                };
                meter.calls_mut().call(site, callee, at.stack_pointer);
                None
            }
            Transfer::Return { site, return_slot }
                if meter.calls_mut().return_to_caller(return_slot) =>
            {
                let caller = meter.calls().function()?;
                (!self.is_inner(caller, at.pc.0)).then_some(Transfer::Jump { site })
            }
            _ => Some(transfer),
        }
    }

    /// Unless loading the stack pointer only freed part of the top frame, the graph is told.
    fn watch_stack_switch(
        &mut self,
        block: &BasicBlock,
        stack_pointer: u64,
        has_link_register: bool,
    ) {
        let (old, new) = match block.end {
            _ if has_link_register => (
                self.old_stack_pointer.wrapping_sub(RETURN_SLOT),
                stack_pointer.wrapping_sub(RETURN_SLOT),
            ),
            End::Call(_) | End::IndirectCall => {
                (self.old_stack_pointer, stack_pointer.wrapping_add(RETURN_SLOT))
            }
            End::Return { popped } => {
                (self.old_stack_pointer, stack_pointer.wrapping_sub(popped.into()))
            }
            _ => (self.old_stack_pointer, stack_pointer),
        };
        let meter = &mut *self.context.meter;
        if new < old || new > meter.calls().return_slot() {
            meter.calls_mut().note_stack_switch(old, new);
        }
    }
}
