//! Turns an x86 instruction into the [`Operation`] that the cycle model prices.

use std::ops::Range;

use emul_cachesim::{Class, MemoryOperand, Operation, Registers, Transfer};
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register, RflagsBits, UsedMemory,
};

use super::classes::{Classes, Kind};
use super::{InstructionSet, Successors};

/// How registers are numbered for the model, after the 16 general ones.
const FIRST_VECTOR: usize = 16;
const FIRST_MASK: usize = FIRST_VECTOR + 32;
const FIRST_MMX: usize = FIRST_MASK + 8;
/// The whole x87 stack is one register, since which is which depends on its top.
const X87_STACK: usize = FIRST_MMX + 8;
/// Cores rename these three groups of flags apart.
const FLAGS: [(u32, Registers); 3] = [
    (RflagsBits::CF, Registers::one(X87_STACK + 1)),
    (RflagsBits::OF, Registers::one(X87_STACK + 2)),
    (RflagsBits::ZF | RflagsBits::SF | RflagsBits::PF, Registers::one(X87_STACK + 3)),
];

pub(crate) struct Lowering {
    classes: Classes,
    effects: InstructionInfoFactory,
}

impl InstructionSet for Lowering {
    type Instruction = Instruction;

    fn decode(&mut self, bytes: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
        let decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
        decoder.into_iter().take_while(|instruction| !instruction.is_invalid())
    }

    fn extent(instruction: &Instruction) -> Range<u64> {
        instruction.ip()..instruction.next_ip()
    }

    fn successors(instruction: &Instruction) -> Option<Successors> {
        let target = || Some(instruction.near_branch_target());
        Some(match instruction.flow_control() {
            FlowControl::Next => return None,
            FlowControl::UnconditionalBranch => [target(), None],
            FlowControl::ConditionalBranch => [Some(instruction.next_ip()), target()],
            _ => [None, None],
        })
    }

    fn knows(&mut self, instruction: &Instruction) -> bool {
        self.classes.kind(instruction.mnemonic()) != Kind::Unknown
    }

    fn lower(&mut self, instruction: &Instruction, previous: Option<&Instruction>) -> Operation {
        let mut operation = self.operands(instruction);
        operation.class = match self.classes.kind(instruction.mnemonic()) {
            _ if instruction.has_lock_prefix() => Some(Class::Atomic),
            Kind::Free => class_of_move(instruction, &operation),
            Kind::Of(class) => refine(class, instruction, &operation),
            Kind::Unknown if operation.vector_bits > 0 => Some(Class::VectorMultiply),
            Kind::Unknown => Some(Class::Multiply),
        };
        operation.transfer = match instruction.flow_control() {
            FlowControl::Next => Transfer::None,
            FlowControl::ConditionalBranch => Transfer::Either,
            _ => Transfer::Taken,
        };
        operation.fused = instruction.is_jcc_short_or_near() && previous.is_some_and(fuses);
        operation
    }
}

impl Lowering {
    pub(super) fn new() -> Self {
        Self { classes: Classes::new(), effects: InstructionInfoFactory::new() }
    }

    fn operands(&mut self, instruction: &Instruction) -> Operation {
        let effects = self.effects.info(instruction);
        let memory = effects.used_memory().iter().map(|it| memory_operand(instruction, it));
        let mut operation = Operation { memory: memory.reduce(merge), ..Operation::default() };
        let address = operation.memory.map_or(Registers::NONE, |memory| memory.registers);
        for used in effects.used_registers() {
            let register = used.register();
            // The stack engine moves the stack pointer for free.
            if register == Register::RSP && instruction.is_stack_instruction() {
                continue;
            }
            let set = registers(register);
            let merges = register.is_gpr8() || register.is_gpr16();
            let (reads, writes) = match used.access() {
                OpAccess::Read | OpAccess::CondRead => (!set.intersects(address), false),
                OpAccess::Write => (merges, true),
                OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite => (true, true),
                OpAccess::None | OpAccess::NoMemAccess => (false, false),
            };
            operation.inputs |= if reads { set } else { Registers::NONE };
            operation.outputs |= if writes { set } else { Registers::NONE };
        }
        let (read, modified) = (instruction.rflags_read(), instruction.rflags_modified());
        for (bits, set) in FLAGS {
            operation.inputs |= if read & bits != 0 { set } else { Registers::NONE };
            operation.outputs |= if modified & bits != 0 { set } else { Registers::NONE };
        }
        let widths = (0..instruction.op_count()).map(|it| vector_bits(instruction.op_register(it)));
        operation.vector_bits = widths.max().unwrap_or(0);
        operation
    }
}

fn registers(register: Register) -> Registers {
    let number = match register {
        _ if register.is_gpr() => register.full_register().number(),
        _ if register.is_vector_register() => FIRST_VECTOR + register.number(),
        _ if register.is_k() => FIRST_MASK + register.number(),
        _ if register.is_mm() => FIRST_MMX + register.number(),
        _ if register.is_st() => X87_STACK,
        _ => return Registers::NONE,
    };
    Registers::one(number)
}

fn vector_bits(register: Register) -> u16 {
    let is_vector = register.is_vector_register() || register.is_mm() || register.is_st();
    if is_vector { register.size() as u16 * 8 } else { 0 }
}

fn memory_operand(instruction: &Instruction, used: &UsedMemory) -> MemoryOperand {
    use OpAccess::*;
    let parts = [used.segment() as u8, used.base() as u8, used.index() as u8, used.scale() as u8];
    let expression = used.displacement().rotate_left(32) ^ u64::from(u32::from_le_bytes(parts));
    MemoryOperand {
        loads: matches!(used.access(), Read | CondRead | ReadWrite | ReadCondWrite),
        stores: matches!(used.access(), Write | CondWrite | ReadWrite | ReadCondWrite),
        bytes: used.memory_size().size() as u16,
        registers: registers(used.base()) | registers(used.index()),
        expression: (!instruction.is_stack_instruction()).then_some(expression),
    }
}

fn merge(first: MemoryOperand, second: MemoryOperand) -> MemoryOperand {
    MemoryOperand {
        loads: first.loads || second.loads,
        stores: first.stores || second.stores,
        bytes: first.bytes,
        registers: first.registers | second.registers,
        expression: None,
    }
}

fn fuses(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Cmp | Test | Add | Sub | And | Or | Xor | Inc | Dec)
}

fn class_of_move(instruction: &Instruction, operation: &Operation) -> Option<Class> {
    let (to, from) = (instruction.op0_register(), instruction.op1_register());
    match operation.vector_bits {
        _ if operation.memory.is_some() || instruction.op_count() < 2 => None,
        0 if to.size() >= 4 && from.is_gpr() => None,
        0 => Some(Class::Alu),
        _ if to.is_gpr() => Some(Class::FromVector),
        _ if from.is_gpr() => Some(Class::ToVector),
        _ => None,
    }
}

/// The class of a mnemonic whose cost depends on its operands.
fn refine(class: Class, instruction: &Instruction, operation: &Operation) -> Option<Class> {
    let has_memory = operation.memory.is_some();
    let is_zeroing = operation.inputs == Registers::NONE && !has_memory;
    Some(match (class, instruction.mnemonic()) {
        (_, Mnemonic::Movzx | Mnemonic::Movsx | Mnemonic::Movsxd) if has_memory => return None,
        (_, Mnemonic::Xor | Mnemonic::Sub) | (Class::VectorAlu, _) if is_zeroing => return None,
        (_, Mnemonic::Xchg) if has_memory => Class::Atomic,
        (_, Mnemonic::Lea) if is_complex_address(instruction) => Class::Address,
        (_, Mnemonic::Imul) if instruction.op_count() == 1 => Class::MultiplyWide,
        (_, Mnemonic::Jmp) if has_many_targets(instruction) => Class::Call,

        (Class::Divide64, _) if first_operand_bytes(instruction) < 8 => Class::Divide32,
        (Class::Shuffle, _) if widens_across_lanes(instruction) => Class::Permute,
        (Class::MaskedStore, _) if instruction.op0_kind() == OpKind::Register => Class::Blend,
        _ => class,
    })
}

/// A jump through one fixed pointer, as in a PLT stub, is predicted like a direct one.
fn has_many_targets(jump: &Instruction) -> bool {
    jump.flow_control() == FlowControl::IndirectBranch && !jump.is_ip_rel_memory_operand()
}

fn widens_across_lanes(instruction: &Instruction) -> bool {
    let (to, from) = (instruction.op0_register(), instruction.op1_register());
    from.is_vector_register() && to.size() > from.size()
}

fn is_complex_address(instruction: &Instruction) -> bool {
    let has_all_parts = instruction.memory_base() != Register::None
        && instruction.memory_index() != Register::None
        && instruction.memory_displacement64() != 0;
    has_all_parts || instruction.memory_index_scale() > 1
}

fn first_operand_bytes(instruction: &Instruction) -> usize {
    match instruction.op0_kind() {
        OpKind::Register => instruction.op0_register().size(),
        _ => instruction.memory_size().size(),
    }
}
