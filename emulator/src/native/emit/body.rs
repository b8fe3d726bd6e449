//! A stretch's instructions, each with what goes before it, and the counting of the whole.

use emul_callgraph::layout::Frame;
use iced_x86::{Mnemonic, OpKind};

use super::Emitter;
use crate::BlockId;
use crate::native::accesses::Direction;
use crate::native::asm::{Alu, Condition, Mem, Size};
use crate::native::bulk::BulkKind;
use crate::native::decode::{End, GprSet, GuestInstruction, Stretch};
use crate::native::exits::Exit;
use crate::native::header::{CLOCK, T0, T1, TICKS_PER_INSTRUCTION, slot};
use crate::registers::Gpr::{Rbp, Rsp};

impl Emitter<'_, '_> {
    /// Emits all but the last instruction itself.
    pub(super) fn body(&mut self, stretch: &Stretch, end: End) {
        let count_at = self.counting_point(stretch, end);
        let (mut verified, mut run, mut near_stack) = (0, 0, GprSet::default());
        near_stack.insert(Rsp);
        near_stack.insert(Rbp);
        let ticks = self.block.length as i32 * TICKS_PER_INSTRUCTION;
        self.cache.hot.lea(Size::Qword, CLOCK, Mem::at(CLOCK, ticks));
        self.plan_stamps(stretch);
        for (index, instruction) in stretch.instructions.iter().enumerate() {
            self.block.index = index;
            if stretch.volatile && index == verified {
                verified = self.verify_bytes(stretch, index);
            }
            self.probe_fetch(instruction);
            if count_at == Some(index) {
                self.free_flags(self.live_before(index));
                self.count();
            }
            self.probe_sharing(instruction);
            self.probe_accesses(stretch, &mut run);
            if index + 1 < stretch.instructions.len() {
                if self.cache.mode.calls && loads_stack_pointer(instruction, &mut near_stack) {
                    self.watch_stack_switch(stretch, instruction);
                } else {
                    self.relocate(stretch, instruction);
                }
            }
        }
    }

    /// Where the flags are free for counting. It is as late as can be, so that a fault seldom
    /// finds dead flags overwritten.
    fn counting_point(&self, stretch: &Stretch, end: End) -> Option<usize> {
        match end {
            End::Bulk(BulkKind::Repeat) => None,
            _ if self.cache.mode.simulates_caches() || stretch.volatile => Some(0),
            End::Return { .. } | End::IndirectJump | End::IndirectCall => None,
            _ => (0..stretch.instructions.len()).rfind(|&index| self.live_before(index) == 0),
        }
        .filter(|_| self.cache.mode.counts)
    }

    /// Counts an execution of the block, unless that is done, and adds it to the running totals.
    pub(super) fn count(&mut self) {
        if !self.cache.mode.counts || std::mem::replace(&mut self.block.counted, true) {
            return;
        }
        let flags_free = self.state.flags_are_free();
        if flags_free {
            self.free_flags(0);
        }
        let (size, counter) = self.counter(self.block.id, false);
        self.add(size, counter, 1, flags_free);
        for index in 0..self.cache.mode.totals.len() {
            let (column, event) = self.cache.mode.totals[index];
            let amount: u64 =
                self.translator.costs.iter().map(|instruction| instruction.fixed_cost(event)).sum();
            self.add(Size::Qword, slot!(totals).plus(column * 8), amount as i32, flags_free);
        }
    }

    /// With contexts the operand is based on `T1`.
    pub(super) fn counter(&mut self, block: BlockId, wide: bool) -> (Size, Mem) {
        let Some(owner) = self.owner else {
            return (Size::Qword, Mem::arena(self.cache.counter(block).0 as i32));
        };
        let offset = self.context.meter.calls_mut().counter(owner, block, wide);
        self.borrow(T1);
        self.cache.hot.mov(T1, slot!(page));
        (if wide { Size::Qword } else { Size::Dword }, Mem::at(T1, offset as i32))
    }

    fn add(&mut self, size: Size, to: Mem, amount: i32, flags_free: bool) {
        match amount {
            0 => {}
            1 if flags_free => self.cache.hot.increment(size, to),
            _ if flags_free => self.cache.hot.alu_constant(Alu::Add, size, to, amount),
            _ => {
                self.borrow(T0);
                self.cache.hot.load(size, T0, to);
                self.cache.hot.lea(size, T0, Mem::at(T0, amount));
                self.cache.hot.store(size, to, T0);
            }
        }
    }

    /// Counts the block if need be, and brings the clock back.
    pub(super) fn complete_block(&mut self) {
        self.count();
        self.borrow(CLOCK);
    }

    /// Checks that the guest's code is still what was translated, from one instruction up to and
    /// including the next that could change it. Gives the index after that one.
    fn verify_bytes(&mut self, stretch: &Stretch, first: usize) -> usize {
        let stores = |instruction: &GuestInstruction| {
            instruction.accesses.iter().flatten().any(|access| access.direction != Direction::Read)
                && instruction.decoded.mnemonic() != Mnemonic::Push
        };
        let rest = &stretch.instructions[first..];
        let last = &rest[rest.iter().position(stores).unwrap_or(rest.len() - 1)];
        let bytes = &stretch.bytes
            [rest[0].offset.into()..usize::from(last.offset) + usize::from(last.length)];

        self.free_flags_recoverably(self.live_before(first));
        self.borrow_all();
        let stale = self.cache.stub(Exit::Stale(self.point()));
        self.cache.hot.constant(T1, rest[0].address().0);
        let width = 1 << bytes.len().min(8).ilog2();
        // The last piece overlaps the one before.
        for offset in (0..bytes.len()).step_by(width).map(|offset| offset.min(bytes.len() - width))
        {
            let expected = bytes[offset..][..width]
                .iter()
                .rev()
                .fold(0, |value, &byte| value << 8 | u64::from(byte));
            let size = [Size::Byte, Size::Word, Size::Dword, Size::Qword][width.ilog2() as usize];
            self.cache.hot.constant(T0, expected);
            if offset == 0 || rest[0].address().page_start() != (last.next() - 1).page_start() {
                self.may_fault();
            }
            self.cache.hot.alu(Alu::Cmp, size, T0, Mem::at(T1, offset as i32));
            self.cache.hot.jump_if(Condition::NOT_EQUAL, stale);
        }
        first + rest.iter().position(stores).map_or(rest.len(), |index| index + 1)
    }

    /// Emits an instruction that loads the stack pointer. Unless that only frees part of the top
    /// frame, the engine is told.
    fn watch_stack_switch(&mut self, stretch: &Stretch, instruction: &GuestInstruction) {
        self.cache.hot.save(slot!(old_stack_pointer), Rsp);
        self.relocate(stretch, instruction);
        self.free_flags(self.live_before(self.block.index + 1));
        self.borrow_all();
        let hot = &mut self.cache.hot;
        hot.alu(Alu::Cmp, Size::Qword, Rsp, slot!(old_stack_pointer));
        let below = hot.skip_if(Condition::BELOW);
        hot.mov(T1, slot!(top_frame));
        hot.alu(Alu::Cmp, Size::Qword, Rsp, Mem::at(T1, Frame::STACK_POINTER));
        let above = hot.skip_if(Condition::ABOVE);
        let resume = hot.here();
        let stub = self.cache.stub(Exit::StackSwitch { resume });
        self.cache.hot.point(below, stub);
        self.cache.hot.point(above, stub);
    }
}

/// Whether an instruction gives the stack pointer a value that does not come from it or the frame
/// pointer. `near_stack` follows the registers whose values do.
fn loads_stack_pointer(instruction: &GuestInstruction, near_stack: &mut GprSet) -> bool {
    let decoded = &instruction.decoded;
    let from_memory = instruction.accesses[0].is_some();
    let derived = !from_memory
        && instruction.reads.0 & near_stack.0 != 0
        && decoded.mnemonic() != Mnemonic::Xchg;
    near_stack.0 = if derived {
        near_stack.0 | instruction.writes.0
    } else {
        near_stack.0 & !instruction.writes.0
    };
    near_stack.insert(Rsp);
    let is_stack_pointer = |operand| {
        decoded.op_kind(operand) == OpKind::Register
            && decoded.op_register(operand) == iced_x86::Register::RSP
    };
    !derived
        && match decoded.mnemonic() {
            Mnemonic::Mov | Mnemonic::Lea | Mnemonic::Pop => is_stack_pointer(0),
            Mnemonic::Xchg => is_stack_pointer(0) || is_stack_pointer(1),
            _ => false,
        }
}
