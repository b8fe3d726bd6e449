//! The data accesses that an instruction counts as making.

use emul_cachesim::AccessKind;
use iced_x86::{CodeSize, Instruction, Mnemonic, OpAccess, OpKind, Register, UsedMemory};

use super::decode::gpr;
use crate::registers::{Gpr, X86Registers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Read,
    /// A read and a write of one place, which is a single access.
    Modify,
    Write,
}

impl Direction {
    pub(super) fn kind(self, modify_counts_as: AccessKind) -> AccessKind {
        match self {
            Self::Read => AccessKind::Read,
            Self::Modify => modify_counts_as,
            Self::Write => AccessKind::Write,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Segment {
    Fs,
    Gs,
}

/// An address as the guest's registers give it before the instruction runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub base: Option<Gpr>,
    pub index: Option<Gpr>,
    pub scale: u8,
    pub displacement: u64,
    pub segment: Option<Segment>,
    /// The sum is cut to 32 bits.
    pub narrow: bool,
    /// The index is `al`, as in `xlat`.
    pub byte_index: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct DataAccess {
    pub address: Address,
    pub size: u8,
    pub direction: Direction,
}

impl Address {
    /// An instruction's explicit memory operand. A vector index is left out.
    pub(super) fn of(instruction: &Instruction) -> Self {
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        Self {
            base: gpr(base),
            index: gpr(index),
            scale: instruction.memory_index_scale() as u8,
            displacement: instruction.memory_displacement64(),
            segment: segment(instruction.memory_segment()),
            narrow: base.is_gpr32() || index.is_gpr32(),
            byte_index: false,
        }
    }

    pub(super) fn in_register(base: Gpr) -> Self {
        let (base, index, segment) = (Some(base), None, None);
        Self { base, index, scale: 1, displacement: 0, segment, narrow: false, byte_index: false }
    }

    /// Its value, if that depends on no register.
    pub(super) fn constant(self) -> Option<u64> {
        (self.base.is_none() && self.index.is_none() && self.segment.is_none())
            .then_some(self.displacement)
    }

    /// `offset` is added before the sum is cut.
    pub(super) fn evaluate(self, registers: &X86Registers, offset: u64) -> u64 {
        let [base, index] = [self.base, self.index]
            .map(|register| register.map_or(0, |register| registers[register]));
        let sum = base
            .wrapping_add(index.wrapping_mul(self.scale.into()))
            .wrapping_add(self.displacement)
            .wrapping_add(offset);
        let sum = if self.narrow { sum & u64::from(u32::MAX) } else { sum };
        sum.wrapping_add(segment_base(self.segment, registers))
    }
}

pub(super) fn segment(register: Register) -> Option<Segment> {
    match register {
        Register::FS => Some(Segment::Fs),
        Register::GS => Some(Segment::Gs),
        _ => None,
    }
}

pub(super) fn segment_base(segment: Option<Segment>, registers: &X86Registers) -> u64 {
    match segment {
        Some(Segment::Fs) => registers.fs_base,
        Some(Segment::Gs) => registers.gs_base,
        None => 0,
    }
}

pub(super) fn has_memory_operand(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

/// Whether an instruction's memory operand cannot be rewritten as `[register]`.
pub(super) fn is_implicit(instruction: &Instruction) -> bool {
    instruction.is_string_instruction()
        || instruction.is_vsib()
        || matches!(
            instruction.mnemonic(),
            Mnemonic::Xlatb | Mnemonic::Maskmovq | Mnemonic::Maskmovdqu | Mnemonic::Vmaskmovdqu
        )
}

pub(super) fn has_narrow_pointer(instruction: &Instruction) -> bool {
    let narrow = |kind| matches!(kind, OpKind::MemorySegESI | OpKind::MemorySegEDI);
    instruction.memory_base().is_gpr32() || instruction.op_kinds().any(narrow)
}

/// The register that holds an implicit operand's address, if a segment prefix applies to it.
pub(super) fn prefixed_pointer(instruction: &Instruction) -> Option<Gpr> {
    instruction.op_kinds().find_map(|kind| match kind {
        OpKind::MemorySegRSI => Some(Gpr::Rsi),
        OpKind::MemorySegRDI => Some(Gpr::Rdi),
        OpKind::Memory if instruction.mnemonic() == Mnemonic::Xlatb => Some(Gpr::Rbx),
        _ => None,
    })
}

/// In the order in which they happen.
pub(super) fn of(instruction: &Instruction, used: &[UsedMemory]) -> [Option<DataAccess>; 2] {
    use Mnemonic::*;
    if used.is_empty()
        || matches!(
            instruction.mnemonic(),
            Clflush | Clflushopt | Clwb | Cldemote | Monitorx | Umonitor
        )
    {
        return [None; 2];
    }
    let mut accesses = used.iter().filter_map(access);
    let mut pair = [accesses.next(), accesses.next()];
    if let [Some(first), Some(second)] = pair {
        let compares = first.direction == Direction::Read && second.direction == Direction::Read;
        if first.direction == Direction::Write && second.direction == Direction::Read
            || compares && second.address.base == Some(Gpr::Rdi)
        {
            pair.swap(0, 1);
        }
    }
    pair
}

fn access(used: &UsedMemory) -> Option<DataAccess> {
    let direction = match used.access() {
        OpAccess::Read | OpAccess::CondRead => Direction::Read,
        OpAccess::ReadWrite | OpAccess::ReadCondWrite => Direction::Modify,
        OpAccess::Write | OpAccess::CondWrite => Direction::Write,
        _ => return None,
    };
    let address = Address {
        base: gpr(used.base()),
        index: gpr(used.index()),
        scale: used.scale() as u8,
        displacement: used.displacement(),
        segment: segment(used.segment()),
        narrow: used.address_size() == CodeSize::Code32,
        byte_index: used.index() == Register::AL,
    };
    Some(DataAccess {
        address,
        size: used.memory_size().size().clamp(1, u8::MAX.into()) as u8,
        direction,
    })
}

/// Whether it counts as a global bus event.
pub(super) fn locks_bus(instruction: &Instruction) -> bool {
    instruction.has_lock_prefix()
        || matches!(instruction.mnemonic(), Mnemonic::Cmpxchg8b)
        || instruction.mnemonic() == Mnemonic::Xchg && has_memory_operand(instruction)
}
