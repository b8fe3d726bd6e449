//! Follows the calls, returns and jumps that an engine does not follow itself.

use emul_callgraph::{FunctionId, GuestStack, Site};

use super::Calls;
use crate::linux::GuestMemory;
use crate::meter::blocks::Blocks;
use crate::{CodeEvent, CodeOracle, GuestAddr, InstructionId, JumpKind};

/// A transfer of control that the guest has just made.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Transfer {
    /// The return address is at the stack pointer.
    Call {
        site: Site,
    },
    Return {
        site: Site,
        return_slot: u64,
    },
    Jump {
        site: Site,
    },
}

impl Transfer {
    pub(in crate::meter) fn site(self) -> Site {
        let (Self::Call { site } | Self::Return { site, .. } | Self::Jump { site }) = self;
        site
    }
}

struct ReturnAddresses<'a> {
    blocks: &'a Blocks,
    memory: &'a dyn GuestMemory,
    at: Position,
}

impl GuestStack for ReturnAddresses<'_> {
    fn returns_to(&self, slot: u64, site: Site) -> bool {
        let call = self.blocks.instruction(InstructionId(site.0));
        let next = call.address + call.length.into();
        let holds_it = |slot: u64| {
            let mut word = [0; 8];
            self.memory.read(GuestAddr(slot), &mut word).is_ok() && word == next.0.to_le_bytes()
        };
        if !self.at.has_link_register {
            return holds_it(slot);
        }
        // The callee saves a link register where it likes in its frame, or not at all.
        const WORDS_SEARCHED: u64 = 128;
        self.at.pc == next || (0..WORDS_SEARCHED).any(|word| holds_it(slot.wrapping_sub(word * 8)))
    }
}

/// Where a thread is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub pc: GuestAddr,
    pub stack_pointer: u64,
    /// Calls push nothing, and `stack_pointer` is a word lower than the real one.
    pub has_link_register: bool,
}

impl Position {
    /// The guest's stack as it is here.
    pub(in crate::meter) fn stack<'a>(
        self,
        blocks: &'a Blocks,
        memory: &'a dyn GuestMemory,
    ) -> impl GuestStack + 'a {
        ReturnAddresses { blocks, memory, at: self }
    }
}

impl Calls {
    /// Follows a transfer to `to`, and gives the hooked function that it entered, if any.
    pub(in crate::meter) fn follow(
        &mut self,
        transfer: Transfer,
        to: Position,
        tool: &mut dyn CodeOracle,
        guest_stack: &dyn GuestStack,
    ) -> Option<CodeEvent> {
        let from = self.function()?;
        let stack = self.stacks.current_mut();
        self.graph.complete_switch(stack, matches!(transfer, Transfer::Call { .. }), guest_stack);
        match transfer {
            Transfer::Call { site } => {
                let function = self.function_at(to.pc, tool);
                self.graph.call(self.stacks.current_mut(), site, function, to.stack_pointer);
                self.entered(function, tool)
            }
            Transfer::Return { site, return_slot } => {
                let expected = self.graph.return_from(stack, return_slot);
                let is_lost = !expected && self.graph.is_at_bottom(stack);
                self.arrive(from, site, to, is_lost, tool)
            }
            Transfer::Jump { site } => {
                self.graph.unwind(stack, to.stack_pointer);
                if self.function() == Some(from) && self.traits(from, tool).leaves_by_jump {
                    let function = self.function_at(to.pc, tool);
                    self.graph.replace_top(self.stacks.current_mut(), function);
                    return self.entered(function, tool);
                }
                self.arrive(from, site, to, false, tool)
            }
        }
    }

    /// Gives a thread with no frames one for the function that it is in. That counts as a call
    /// only at the start of the run.
    pub(in crate::meter) fn ensure_frame(
        &mut self,
        at: Position,
        is_start: bool,
        tool: &mut dyn CodeOracle,
    ) {
        if self.depth() == 0 {
            let function = self.function_at(at.pc, tool);
            self.graph.begin(self.stacks.current_mut(), function, at.stack_pointer, None, is_start);
        }
    }

    pub(crate) fn enter_handler(
        &mut self,
        interrupted_stack: u64,
        at: Position,
        tool: &mut dyn CodeOracle,
    ) -> Option<CodeEvent> {
        self.graph.interrupt(self.stacks.current_mut(), interrupted_stack);
        self.begin_call(at, tool)
    }

    pub(in crate::meter) fn leave_handler(&mut self, at: Position, guest_stack: &dyn GuestStack) {
        self.graph.end_interrupt(self.stacks.current_mut(), at.stack_pointer, guest_stack);
    }

    /// Control has left `from` other than by a call. `is_lost` says that it has returned past
    /// the oldest frame that is known.
    fn arrive(
        &mut self,
        from: FunctionId,
        site: Site,
        to: Position,
        is_lost: bool,
        tool: &mut dyn CodeOracle,
    ) -> Option<CodeEvent> {
        let top = self.function();
        match (top, tool.classify_jump(top.unwrap_or(from), to.pc)) {
            (Some(_), JumpKind::Enters(function)) => {
                self.traits(function, tool);
                self.graph.tail_call(self.stacks.current_mut(), site, function);
                return self.entered(function, tool);
            }
            (None, JumpKind::Enters(_)) => return self.begin_call(to, tool),
            (Some(_), JumpKind::Rejoins(function)) => {
                self.graph.rejoin(self.stacks.current_mut(), function)
            }
            (Some(top), JumpKind::Within) if is_lost && top != tool.function_at(to.pc) => {
                self.graph.close_all(self.stacks.current_mut());
            }
            _ => {}
        }
        None
    }

    /// A function is starting on a stack that has no frames.
    fn begin_call(&mut self, at: Position, tool: &mut dyn CodeOracle) -> Option<CodeEvent> {
        let function = self.function_at(at.pc, tool);
        self.graph.begin(
            self.stacks.current_mut(),
            function,
            at.stack_pointer,
            Some(at.stack_pointer),
            true,
        );
        self.entered(function, tool)
    }

    fn entered(&mut self, function: FunctionId, tool: &mut dyn CodeOracle) -> Option<CodeEvent> {
        let outermost = self.stacks.current().open_frames(function) == 1;
        self.traits(function, tool).hooked.then_some(CodeEvent::Entered { function, outermost })
    }
}
