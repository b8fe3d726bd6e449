//! Follows the calls, returns and jumps that an engine does not follow itself.

use emul_callgraph::{FunctionId, FunctionTraits, GuestStack, Site};

use super::Meter;
use super::code::CodeTable;
use crate::linux::AddressSpace;
use crate::{CodeEvent, GuestAddr, InstructionId, JumpKind, ThreadId, Tool};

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

struct ReturnAddresses<'a> {
    code: &'a CodeTable,
    memory: &'a AddressSpace,
    at: Position,
}

impl GuestStack for ReturnAddresses<'_> {
    fn returns_to(&self, slot: u64, site: Site) -> bool {
        let call = self.code.instruction(InstructionId(site.0));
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

impl Meter {
    pub(crate) fn traits(&mut self, function: FunctionId, tool: &mut dyn Tool) -> FunctionTraits {
        self.graph.traits(function, || tool.traits(function))
    }

    /// The function that has the top frame, and so the cost of whatever runs.
    pub(crate) fn function(&self) -> Option<FunctionId> {
        self.graph.function(&self.thread.strand)
    }

    /// Follows a transfer to `to`, and gives the hooked function that it entered, if any.
    pub(crate) fn follow(
        &mut self,
        transfer: Transfer,
        to: Position,
        tool: &mut dyn Tool,
        memory: &AddressSpace,
    ) -> Option<CodeEvent> {
        let from = self.function()?;
        let stack = ReturnAddresses { code: &self.code, memory, at: to };
        let strand = &mut self.thread.strand;
        self.graph.complete_switch(strand, matches!(transfer, Transfer::Call { .. }), &stack);
        match transfer {
            Transfer::Call { site } => {
                let function = self.function_at(to.pc, tool);
                self.graph.call(&mut self.thread.strand, site, function, to.stack_pointer);
                self.entered(function, tool)
            }
            Transfer::Return { site, return_slot } => {
                let expected = self.graph.return_from(strand, return_slot);
                let is_lost = !expected && self.graph.is_at_bottom(strand);
                self.arrive(from, site, to, is_lost, tool)
            }
            Transfer::Jump { site } => {
                self.graph.unwind(strand, to.stack_pointer);
                if self.function() == Some(from) && self.traits(from, tool).leaves_by_jump {
                    let function = self.function_at(to.pc, tool);
                    self.graph.replace_top(&mut self.thread.strand, function);
                    return self.entered(function, tool);
                }
                self.arrive(from, site, to, false, tool)
            }
        }
    }

    /// Gives a thread with no frames one for the function that it is in.
    pub(crate) fn ensure_frame(&mut self, at: Position, tool: &mut dyn Tool) {
        if self.thread.strand.depth() == 0 {
            let function = self.function_at(at.pc, tool);
            let is_start = self.instructions == 0;
            self.graph.begin(&mut self.thread.strand, function, at.stack_pointer, None, is_start);
        }
    }

    pub(crate) fn enter_handler(
        &mut self,
        interrupted_stack: u64,
        at: Position,
        tool: &mut dyn Tool,
    ) -> Option<CodeEvent> {
        self.graph.interrupt(&mut self.thread.strand, interrupted_stack);
        self.begin_call(at, tool)
    }

    pub(crate) fn leave_handler(&mut self, at: Position, memory: &AddressSpace) {
        let stack = ReturnAddresses { code: &self.code, memory, at };
        self.graph.end_interrupt(&mut self.thread.strand, at.stack_pointer, &stack);
    }

    /// `just_entered` counts the current thread's top frame as a call under the new setting.
    pub(crate) fn set_collecting(&mut self, id: ThreadId, on: bool, just_entered: bool) {
        let is_current = id == self.thread.id;
        let thread = if is_current {
            Some(&mut self.thread)
        } else {
            self.waiting.get_mut(id.0 as usize).and_then(Option::as_mut)
        };
        if let Some(thread) = thread.filter(|_| self.plan.calls.is_some()) {
            self.graph.set_collecting(&mut thread.strand, on, is_current && just_entered);
        }
    }

    pub(crate) fn set_instrumenting(&mut self, on: bool) {
        self.instrumenting = on;
        if !on {
            for thread in self.waiting.iter_mut().flatten().chain([&mut self.thread]) {
                self.graph.close_all(&mut thread.strand);
            }
        }
    }

    /// After a fork, in the child.
    pub(crate) fn end_other_threads(&mut self) {
        for mut thread in self.waiting.drain(..).flatten() {
            self.graph.close_all(&mut thread.strand);
            self.graph.settle(&mut thread.strand);
        }
        self.graph.take_left();
    }

    pub(crate) fn function_at(&mut self, target: GuestAddr, tool: &mut dyn Tool) -> FunctionId {
        let function = tool.function_at(target);
        self.traits(function, tool);
        function
    }

    /// Control has left `from` other than by a call. `is_lost` says that it has returned past
    /// the oldest frame that is known.
    fn arrive(
        &mut self,
        from: FunctionId,
        site: Site,
        to: Position,
        is_lost: bool,
        tool: &mut dyn Tool,
    ) -> Option<CodeEvent> {
        let top = self.function();
        match (top, tool.classify_jump(top.unwrap_or(from), to.pc)) {
            (Some(_), JumpKind::Enters(function)) => {
                self.traits(function, tool);
                self.graph.tail_call(&mut self.thread.strand, site, function);
                return self.entered(function, tool);
            }
            (None, JumpKind::Enters(_)) => return self.begin_call(to, tool),
            (Some(_), JumpKind::Rejoins(function)) => {
                self.graph.rejoin(&mut self.thread.strand, function)
            }
            (Some(top), JumpKind::Within) if is_lost && top != tool.function_at(to.pc) => {
                self.graph.close_all(&mut self.thread.strand);
            }
            _ => {}
        }
        None
    }

    /// A function is starting on a stack that has no frames.
    fn begin_call(&mut self, at: Position, tool: &mut dyn Tool) -> Option<CodeEvent> {
        let function = self.function_at(at.pc, tool);
        self.graph.begin(
            &mut self.thread.strand,
            function,
            at.stack_pointer,
            Some(at.stack_pointer),
            true,
        );
        self.entered(function, tool)
    }

    fn entered(&mut self, function: FunctionId, tool: &mut dyn Tool) -> Option<CodeEvent> {
        let outermost = self.thread.strand.open_frames(function) == 1;
        self.traits(function, tool).hooked.then_some(CodeEvent::Entered { function, outermost })
    }
}
