//! The second step of translation: turns a [`FragmentPlan`] into code. It asks nobody anything, and
//! changes nothing but the macro-assembler's buffer.
//!
//! Guest instructions are copied as they are wherever possible, and instrumentation goes between
//! them.

mod ending;
mod entry;
mod gather;
mod inlining;
mod relocate;
mod repeat;

use emul_callgraph::InlinedCall;

use super::asm::{Alu, Branch, Condition, Mem, Size};
use super::decode::GuestInstruction;
use super::header::{T0, T1};
use super::map::Link;
use super::masm::{Fork, Masm};
use super::planner::{BlockPlan, Counting, FragmentPlan, InstructionPlan, Step};

pub(super) fn emit(plan: &FragmentPlan, masm: &mut Masm<'_>) {
    // By block.
    let mut asides = Vec::new();
    for step in &plan.steps {
        match *step {
            Step::Enter(ref planned) => entry::emit(planned, masm),
            Step::Join(key) => {
                masm.assume_between_blocks();
                key.into_iter().for_each(|key| masm.entry(key));
            }
            Step::Block(index) => {
                let aside = BlockEmitter { block: &plan.blocks[index], masm }.emit();
                if plan.is_tree {
                    asides.push(aside);
                }
            }
            Step::Aside(index) => {
                let aside = asides[index].take().expect("the block has set a way aside");
                BlockEmitter { block: &plan.blocks[index], masm }.resume(aside);
            }
            Step::Settle { live, ref counts } => masm.settle(counts, live),
            Step::Leave { live, to } => {
                masm.leave_block(live);
                masm.jump_to(Link::to(to));
            }
            Step::Stop { pc, reason } => masm.stop(pc, reason),
        }
    }
}

/// The branches to a way out of a block that is emitted later.
struct Aside {
    fork: Fork,
    /// One more, which is taken if an inlined call is not resolved.
    unresolved: Option<(Branch, InlinedCall)>,
}

struct BlockEmitter<'a, 'm> {
    block: &'a BlockPlan,
    masm: &'a mut Masm<'m>,
}

/// A guest instruction, with its bytes and its plan.
#[derive(Clone, Copy)]
struct Planned<'a> {
    instruction: &'a GuestInstruction,
    bytes: &'a [u8],
    plan: &'a InstructionPlan,
}

impl BlockEmitter<'_, '_> {
    fn emit(mut self) -> Option<Aside> {
        let (block, length) = (self.block, self.block.instructions.len());
        match block.counting {
            Counting::Prompt => self.masm.begin_block(block.id, block.first, length),
            _ => self.masm.begin_block_on_path(block.id, block.first, length),
        }
        for (index, (instruction, plan)) in
            block.code.instructions.iter().zip(&block.instructions).enumerate()
        {
            let planned = Planned { instruction, bytes: block.code.bytes_of(instruction), plan };
            self.masm.begin_instruction(index, plan.live_before);
            self.instrument(planned, block.count_at == Some(index));
            if index + 1 == length {
                return self.end(planned);
            } else if plan.switches_stacks {
                self.masm.watch_stack_switch(plan.live_after, |masm| relocate::emit(planned, masm));
            } else {
                relocate::emit(planned, self.masm);
            }
        }
        unreachable!("a block is never empty")
    }

    /// Emits what goes before an instruction.
    fn instrument(&mut self, Planned { instruction, plan, .. }: Planned<'_>, counts: bool) {
        if !plan.verified.is_empty() {
            self.verify_bytes(instruction, plan);
        }
        for &probe in plan.fetches.iter().flatten() {
            self.masm.probe_fetch(instruction, probe, plan.fetches.iter().flatten().count() as u16);
        }
        if counts {
            self.masm.free_flags(plan.live_before);
            self.count();
        }
        if let Some(function) = plan.enters_allocator {
            self.masm.log_allocator_entry(function);
        }
        if plan.may_leave_allocator {
            self.masm.log_allocator_return();
        }
        if self.masm.mode().cores {
            self.masm.probe_sharing(instruction);
        }
        for (access, probe) in instruction.accesses.iter().zip(plan.accesses) {
            if let (Some(access), Some(probe)) = (access, probe) {
                self.masm.probe_data(access, probe);
            }
        }
    }

    fn count(&mut self) {
        self.masm.count(self.block.count.as_ref(), self.block.gauge);
    }

    /// Counts the block if need be, and brings the clock back, unless both are put off.
    fn complete_block(&mut self) {
        if self.block.counting == Counting::Deferred {
            return self.masm.defer_count();
        }
        self.count();
        self.masm.settle_clock();
    }

    /// Checks that the guest's code, from this instruction on, is still what was translated.
    fn verify_bytes(&mut self, first: &GuestInstruction, plan: &InstructionPlan) {
        let bytes = &self.block.code.bytes[plan.verified.start.into()..plan.verified.end.into()];
        let (masm, start) = (&mut *self.masm, first.address());
        let spans_pages = start.page_start() != (start + (bytes.len() as u64 - 1)).page_start();
        masm.free_flags_recoverably(plan.live_before);
        masm.borrow_all();
        let stale = masm.stale_stub();
        masm.asm().constant(T1, start.0);
        let width: usize = 1 << bytes.len().min(8).ilog2();
        let size = [Size::Byte, Size::Word, Size::Dword, Size::Qword][width.ilog2() as usize];
        // The last piece overlaps the one before.
        for offset in (0..bytes.len()).step_by(width).map(|offset| offset.min(bytes.len() - width))
        {
            let piece = bytes[offset..][..width].iter().rev();
            masm.asm().constant(T0, piece.fold(0, |value, &byte| value << 8 | u64::from(byte)));
            if offset == 0 || spans_pages {
                masm.may_fault();
            }
            masm.asm().alu(Alu::Cmp, size, T0, Mem::at(T1, offset as i32));
            masm.asm().jump_if(Condition::NOT_EQUAL, stale);
        }
    }
}
