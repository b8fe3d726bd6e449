//! Emits a guest instruction that transfers no control. Most are copied. Those that name `rip` or
//! `gs` are rewritten, since both belong to the translator.

use iced_x86::{Code, Instruction, MemoryOperand, Mnemonic, Register};

use super::Planned;
use crate::native::accesses::{self, Address, Segment};
use crate::native::asm::{Alu, Size};
use crate::native::decode::{self, GuestInstruction};
use crate::native::header::{Header, T0, slot};
use crate::native::masm::Masm;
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

pub(super) fn emit(Planned { instruction, bytes, plan }: Planned<'_>, masm: &mut Masm<'_>) {
    let decoded = &instruction.decoded;
    masm.prepare_flags(instruction, plan.live_after);
    let has_gs_prefix = decoded.segment_prefix() == Register::GS;
    let in_gs = has_gs_prefix
        && decoded.mnemonic() != Mnemonic::Lea
        && accesses::has_memory_operand(decoded);
    match decoded.mnemonic() {
        Mnemonic::Nop | Mnemonic::Endbr64 => {}
        Mnemonic::Rdgsbase | Mnemonic::Wrgsbase | Mnemonic::Wrfsbase => {
            segment_base(instruction, bytes, masm)
        }
        _ if has_gs_prefix && let Some(pointer) = accesses::prefixed_pointer(decoded) => {
            with_rebased_pointer(instruction, pointer, masm)
        }
        _ if in_gs => through_lent_register(instruction, masm),
        _ if decoded.is_ip_rel_memory_operand() => relative_to_rip(instruction, bytes, masm),
        _ => {
            masm.prepare_registers(instruction);
            if !decode::cannot_fault(decoded) {
                masm.may_fault();
            }
            masm.asm().raw(bytes);
        }
    }
    if decoded.mnemonic() != Mnemonic::Nop {
        masm.executed(instruction, bytes);
    }
    plan.masked_lanes.iter().for_each(|masked| masm.count_lanes(masked, plan.live_after));
}

fn segment_base(instruction: &GuestInstruction, bytes: &[u8], masm: &mut Masm<'_>) {
    let operand = instruction.decoded.op0_register();
    let register = decode::gpr(operand).expect("the operand is a general register");
    let size = if operand.is_gpr64() { Size::Qword } else { Size::Dword };
    masm.prepare_registers(instruction);
    let base = match instruction.decoded.mnemonic() {
        Mnemonic::Rdgsbase => return masm.asm().load(size, register, slot!(guest_gs)),
        Mnemonic::Wrgsbase => slot!(guest_gs),
        _ => {
            masm.may_fault();
            masm.asm().raw(bytes);
            slot!(guest_fs)
        }
    };
    masm.asm().store_constant(Size::Qword, base, 0);
    masm.asm().store(size, base, register);
}

fn relative_to_rip(instruction: &GuestInstruction, bytes: &[u8], masm: &mut Masm<'_>) {
    let decoded = &instruction.decoded;
    let target = decoded.ip_rel_memory_address();
    if let Some(offset) =
        masm.within_reach(target).filter(|_| decoded.memory_base() == Register::RIP)
    {
        masm.prepare_registers(instruction);
        masm.may_fault();
        let (before, rest) = bytes.split_at(instruction.displacement_offset.into());
        let end = masm.asm().here().0 + bytes.len() as u32;
        masm.asm().raw(before);
        masm.asm().raw(&(offset - end as i32).to_le_bytes());
        masm.asm().raw(&rest[4..]);
    } else if let (Code::Lea_r64_m, Some(register)) =
        (decoded.code(), decode::gpr(decoded.op0_register()))
    {
        masm.prepare_registers(instruction);
        masm.asm().constant(register, target);
    } else if i32::try_from(target).is_ok() {
        let mut absolute = *decoded;
        absolute.set_memory_base(Register::None);
        absolute.set_memory_displ_size(8);
        masm.prepare_registers(instruction);
        masm.may_fault();
        masm.encode(&absolute);
    } else {
        through_lent_register(instruction, masm);
    }
}

/// Computes the whole address in a register that the instruction does not use.
fn through_lent_register(instruction: &GuestInstruction, masm: &mut Masm<'_>) {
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

    let operand = masm.operand(address);
    masm.asm().lea(Size::Qword, T0, operand);
    masm.with_lent(lent, |masm| {
        masm.asm().mov(lent, T0);
        masm.prepare_registers(instruction);
        masm.may_fault();
        masm.encode(&rewritten);
    });
}

/// For an instruction whose pointer is implicit.
fn with_rebased_pointer(instruction: &GuestInstruction, pointer: Gpr, masm: &mut Masm<'_>) {
    let mut rewritten = instruction.decoded;
    rewritten.set_segment_prefix(Register::None);
    masm.with_rebased(pointer, |masm| {
        masm.may_fault();
        masm.encode(&rewritten);
    });
}

/// Keeps the `xsave` family to the components that the guest is shown: its buffer has room for
/// no others.
pub(super) fn emit_masked(planned: Planned<'_>, mask: u32, masm: &mut Masm<'_>) {
    let address = Address::of(&planned.instruction.decoded);
    let rewritten = address.segment.is_some()
        || address.constant().is_some_and(|at| masm.within_reach(at).is_none());
    if rewritten || address.base == Some(Gpr::Rax) || address.index == Some(Gpr::Rax) {
        return emit(planned, masm);
    }
    masm.free_flags_recoverably(planned.plan.live_before);
    masm.with_lent(Gpr::Rax, |masm| {
        masm.asm().alu_constant(Alu::And, Size::Dword, Gpr::Rax, mask as i32);
        emit(planned, masm);
    });
}

/// A gather or scatter clears its mask as it goes.
pub(super) fn save_gather_mask(gather: &Instruction, masm: &mut Masm<'_>) {
    let address = masm.address_in_arena(std::mem::offset_of!(Header, before_gather));
    let place = MemoryOperand::with_base_displ(Register::RIP, address as i64);
    let store = match gather.op_mask() {
        Register::None => Instruction::with2(
            Code::VEX_Vmovdqu_ymmm256_ymm,
            place,
            Register::YMM0 + gather.op2_register().number() as u32,
        ),
        mask => Instruction::with2(Code::VEX_Kmovw_m16_kr, place, mask),
    };
    masm.may_fault();
    masm.encode(&store.expect("the operands suit the instruction"));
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
