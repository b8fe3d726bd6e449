//! Emits a guest instruction that transfers no control. Most are copied. Those that name `rip` or
//! `gs` are rewritten, since both belong to the translator.

use iced_x86::{Code, Instruction, MemoryOperand, Mnemonic, Register};

use super::Emitter;
use crate::native::accesses::{self, Address, Segment};
use crate::native::asm::{Alu, Mem, Size};
use crate::native::decode::{self, GuestInstruction, Stretch};
use crate::native::header::{Header, T0, slot};
use crate::registers::Gpr;

/// These need no REX prefix, so they can stand beside `ah` and its fellows.
const LENDABLE: [(Gpr, Register); 6] = [
    (Gpr::Rsi, Register::RSI),
    (Gpr::Rdi, Register::RDI),
    (Gpr::Rbx, Register::RBX),
    (Gpr::Rbp, Register::RBP),
    (Gpr::Rcx, Register::RCX),
    (Gpr::Rdx, Register::RDX),
];

impl Emitter<'_, '_> {
    pub(super) fn relocate(&mut self, stretch: &Stretch, instruction: &GuestInstruction) {
        let (decoded, bytes) = (&instruction.decoded, stretch.bytes_of(instruction));
        self.prepare_flags(instruction, self.live_before(self.block.index + 1));
        let has_gs_prefix = decoded.segment_prefix() == Register::GS;
        let in_gs = has_gs_prefix
            && decoded.mnemonic() != Mnemonic::Lea
            && accesses::has_memory_operand(decoded);
        match decoded.mnemonic() {
            Mnemonic::Nop | Mnemonic::Endbr64 => {}
            Mnemonic::Rdgsbase | Mnemonic::Wrgsbase | Mnemonic::Wrfsbase => {
                self.segment_base(instruction, bytes)
            }
            _ if has_gs_prefix && let Some(pointer) = accesses::prefixed_pointer(decoded) => {
                self.with_rebased_pointer(instruction, pointer)
            }
            _ if in_gs => self.through_lent_register(instruction),
            _ if decoded.is_ip_rel_memory_operand() => self.relative_to_rip(instruction, bytes),
            _ => {
                self.prepare_registers(instruction);
                if !decode::cannot_fault(decoded) {
                    self.may_fault();
                }
                self.cache.hot.raw(bytes);
            }
        }
        if decoded.mnemonic() != Mnemonic::Nop {
            self.executed(instruction, bytes);
        }
    }

    fn segment_base(&mut self, instruction: &GuestInstruction, bytes: &[u8]) {
        let operand = instruction.decoded.op0_register();
        let register = decode::gpr(operand).expect("the operand is a general register");
        let size = if operand.is_gpr64() { Size::Qword } else { Size::Dword };
        self.prepare_registers(instruction);
        let base = match instruction.decoded.mnemonic() {
            Mnemonic::Rdgsbase => return self.cache.hot.load(size, register, slot!(guest_gs)),
            Mnemonic::Wrgsbase => slot!(guest_gs),
            _ => {
                self.may_fault();
                self.cache.hot.raw(bytes);
                slot!(guest_fs)
            }
        };
        self.cache.hot.store_constant(Size::Qword, base, 0);
        self.cache.hot.store(size, base, register);
    }

    fn relative_to_rip(&mut self, instruction: &GuestInstruction, bytes: &[u8]) {
        let decoded = &instruction.decoded;
        let target = decoded.ip_rel_memory_address();
        if let Some(offset) =
            self.within_reach(target).filter(|_| decoded.memory_base() == Register::RIP)
        {
            self.prepare_registers(instruction);
            self.may_fault();
            let (before, rest) = bytes.split_at(instruction.displacement_offset.into());
            let end = self.cache.hot.here().0 + bytes.len() as u32;
            self.cache.hot.raw(before);
            self.cache.hot.raw(&(offset - end as i32).to_le_bytes());
            self.cache.hot.raw(&rest[4..]);
        } else if let (Code::Lea_r64_m, Some(register)) =
            (decoded.code(), decode::gpr(decoded.op0_register()))
        {
            self.prepare_registers(instruction);
            self.cache.hot.constant(register, target);
        } else if i32::try_from(target).is_ok() {
            let mut absolute = *decoded;
            absolute.set_memory_base(Register::None);
            absolute.set_memory_displ_size(8);
            self.prepare_registers(instruction);
            self.may_fault();
            self.encode(&absolute);
        } else {
            self.through_lent_register(instruction);
        }
    }

    /// Computes the whole address in a register that the instruction does not use.
    fn through_lent_register(&mut self, instruction: &GuestInstruction) {
        let mut address = Address::of(&instruction.decoded);
        let mut rewritten = instruction.decoded;
        if address.segment == Some(Segment::Gs) && rewritten.mnemonic() != Mnemonic::Lea {
            rewritten.set_segment_prefix(Register::None);
        } else {
            address.segment = None;
        }
        let (lent, name) = LENDABLE
            .into_iter()
            .find(|&(register, _)| !instruction.uses(register))
            .expect("no instruction uses all six");
        rewritten.set_code(with_general_address(rewritten.code()));
        rewritten.set_memory_base(name);
        if !rewritten.is_vsib() {
            rewritten.set_memory_index(Register::None);
            rewritten.set_memory_index_scale(1);
        }
        rewritten.set_memory_displacement64(0);
        rewritten.set_memory_displ_size(0);

        let operand = self.operand(address);
        self.cache.hot.lea(Size::Qword, T0, operand);
        self.cache.hot.save(slot!(lent), lent);
        self.cache.hot.mov(lent, T0);
        self.prepare_registers(instruction);
        self.state.lent = Some(lent);
        self.may_fault();
        self.encode(&rewritten);
        self.state.lent = None;
        self.cache.hot.mov(lent, slot!(lent));
    }

    /// Adds the gs base to an implicit pointer while the instruction runs, which may move it.
    fn with_rebased_pointer(&mut self, instruction: &GuestInstruction, pointer: Gpr) {
        let mut rewritten = instruction.decoded;
        rewritten.set_segment_prefix(Register::None);
        self.borrow(T0);
        self.cache.hot.mov(T0, slot!(guest_gs));
        self.cache.hot.lea(Size::Qword, pointer, Mem::at(pointer, 0).indexed(T0, 1));
        self.state.rebased = Some(pointer);
        self.may_fault();
        self.encode(&rewritten);
        self.state.rebased = None;
        // Subtracts without changing the flags.
        self.encode(
            &Instruction::with1(Code::Not_rm64, Register::RAX + T0 as u32).expect("it is 64 bits"),
        );
        self.cache.hot.lea(Size::Qword, pointer, Mem::at(pointer, 1).indexed(T0, 1));
    }

    /// Keeps the `xsave` family to the components that the guest is shown: its buffer has room for
    /// no others.
    pub(super) fn relocate_masked(
        &mut self,
        stretch: &Stretch,
        instruction: &GuestInstruction,
        mask: u32,
    ) {
        let address = Address::of(&instruction.decoded);
        let rewritten = address.segment.is_some()
            || address.constant().is_some_and(|at| self.within_reach(at).is_none());
        if rewritten || address.base == Some(Gpr::Rax) || address.index == Some(Gpr::Rax) {
            return self.relocate(stretch, instruction);
        }
        self.free_flags_recoverably(self.live_before(self.block.index));
        self.cache.hot.save(slot!(lent), Gpr::Rax);
        self.cache.hot.alu_constant(Alu::And, Size::Dword, Gpr::Rax, mask as i32);
        self.state.lent = Some(Gpr::Rax);
        self.relocate(stretch, instruction);
        self.state.lent = None;
        self.cache.hot.mov(Gpr::Rax, slot!(lent));
    }

    /// A gather or scatter clears its mask as it goes.
    pub(super) fn save_gather_mask(&mut self, gather: &Instruction) {
        let address = self.arena_start + std::mem::offset_of!(Header, before_gather) as u64;
        let place = MemoryOperand::with_base_displ(Register::RIP, address as i64);
        let store = match gather.op_mask() {
            Register::None => Instruction::with2(
                Code::VEX_Vmovdqu_ymmm256_ymm,
                place,
                Register::YMM0 + gather.op2_register().number() as u32,
            ),
            mask => Instruction::with2(Code::VEX_Kmovw_m16_kr, place, mask),
        };
        self.may_fault();
        self.encode(&store.expect("the operands suit the instruction"));
    }

    fn encode(&mut self, instruction: &Instruction) {
        let encoder = &mut self.translator.encoder;
        let encoded =
            encoder.encode(instruction, self.arena_start + u64::from(self.cache.hot.here().0));
        let mut bytes = encoder.take_buffer();
        match encoded {
            Ok(_) => self.cache.hot.raw(&bytes),
            Err(error) => {
                self.context.meter.note(format!(
                    "the instruction at {:#x} cannot be moved, and raises SIGILL: {error}",
                    instruction.ip()
                ));
                self.cache.hot.undefined();
            }
        }
        bytes.clear();
        encoder.set_buffer(bytes);
    }
}

/// The accumulator's moves to and from a 64-bit constant address have no other way to name memory.
fn with_general_address(code: Code) -> Code {
    match code {
        Code::Mov_AL_moffs8 => Code::Mov_r8_rm8,
        Code::Mov_AX_moffs16 => Code::Mov_r16_rm16,
        Code::Mov_EAX_moffs32 => Code::Mov_r32_rm32,
        Code::Mov_RAX_moffs64 => Code::Mov_r64_rm64,
        Code::Mov_moffs8_AL => Code::Mov_rm8_r8,
        Code::Mov_moffs16_AX => Code::Mov_rm16_r16,
        Code::Mov_moffs32_EAX => Code::Mov_rm32_r32,
        Code::Mov_moffs64_RAX => Code::Mov_rm64_r64,
        other => other,
    }
}
