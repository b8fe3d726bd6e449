//! Tells the call graph of calls, returns and jumps, without leaving Unicorn.
//!
//! The graph knows a frame by where its return address is. With a link register that is taken to
//! be the word below the stack pointer at the call, as if the call had pushed it.

use emul_callgraph::Site;

use super::decode::End;
use super::run::{Halt, Run};
use super::stretch::Stretch;
use crate::abi::RETURN_SLOT;
use crate::engine::Outcome;
use crate::meter::{Position, Transfer};
use crate::{Architecture, GuestAddr, JumpKind};

/// A function can call another without moving the stack pointer, by keeping its link register in
/// another. Such frames are this far apart, within the word below the first one's slot.
const NESTING: u64 = 2;

impl Run<'_, '_> {
    #[inline(always)]
    pub(super) fn follow(&mut self, stretch: &Stretch, taken: bool, to: u64) {
        let meter = &*self.context.meter;
        let is_direct = matches!(stretch.end, End::Jump(_) | End::Branch(_));
        let owner = meter.function();
        let is_known = is_direct && stretch.stays_within[usize::from(taken)].get() == owner;
        if meter.plan.jumps || owner.is_some() && (!is_known || stretch.loads_stack_pointer) {
            self.follow_closely(stretch, taken, to);
        }
    }

    fn follow_closely(&mut self, stretch: &Stretch, taken: bool, to: u64) {
        let Some(owner) = self.context.meter.function() else { return };
        let has_link_register = self.file.architecture != Architecture::X86_64;
        let stack_pointer = self.cpu.read(self.file.stack_pointer);
        let site = Site(stretch.last_instruction().0);
        if stretch.loads_stack_pointer {
            self.watch_stack_switch(stretch, stack_pointer, has_link_register);
        }
        let (meter, tool) = (&mut *self.context.meter, &mut *self.context.tool);
        let top = meter.thread.strand.return_slot();
        // The graph keeps a flag in a slot's lowest bit.
        let mut slot =
            stack_pointer.wrapping_sub(if has_link_register { RETURN_SLOT } else { 0 }) & !1;
        let is_at_top = has_link_register && slot.wrapping_sub(top) < RETURN_SLOT;
        let transfer = match stretch.end {
            End::Call(_) | End::IndirectCall => {
                slot = if is_at_top && slot - top + NESTING < RETURN_SLOT {
                    top - NESTING
                } else {
                    slot
                };
                Transfer::Call { site }
            }
            End::Return { .. } if is_at_top => Transfer::Return { site, return_slot: top },
            End::Return { popped } => {
                Transfer::Return { site, return_slot: slot.wrapping_sub(popped.into()) }
            }
            End::Jump(_) | End::Branch(_) | End::IndirectJump => {
                let is_direct = !matches!(stretch.end, End::IndirectJump);
                let known = &stretch.stays_within[usize::from(taken)];
                let stays = is_direct
                    && (known.get() == Some(owner)
                        || tool.classify_jump(owner, GuestAddr(to)) == JumpKind::Within);
                if meter.plan.jumps && taken && (stays || !is_direct) {
                    let at = meter.now(stretch.last_instruction());
                    meter.jumped(at, GuestAddr(to), 1);
                }
                if stays {
                    return known.set(Some(owner));
                }
                // A jump out of the top frame, as in `longjmp`, has left the frame that was called
                // with this stack pointer too.
                slot = if is_at_top {
                    top
                } else if top < slot {
                    stack_pointer
                } else {
                    slot
                };
                Transfer::Jump { site }
            }
            _ => return,
        };
        let at = Position { pc: GuestAddr(to), stack_pointer: slot, has_link_register };
        let entered = meter.follow(transfer, at, tool, self.context.memory);
        if entered.is_some() || meter.graph.has_left() {
            return self.halt(to, Halt::Outcome(Outcome::Hooked(entered)));
        }
        meter.ensure_frame(at, tool);
    }

    /// Unless loading the stack pointer only freed part of the top frame, the graph is told.
    fn watch_stack_switch(
        &mut self,
        stretch: &Stretch,
        stack_pointer: u64,
        has_link_register: bool,
    ) {
        let (old, new) = match stretch.end {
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
        if new < old || new > meter.thread.strand.return_slot() {
            meter.graph.note_switch(&mut meter.thread.strand, old, new);
        }
    }
}
