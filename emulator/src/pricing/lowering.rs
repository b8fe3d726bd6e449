//! Turns an x86 instruction into the [`Operation`] that the cycle model prices.

use std::ops::Range;

use emul_cachesim::{
    Class, Machine, MemoryOperand, Operation, PER_CYCLE, Registers, Sum, Transfer,
};
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register, RflagsBits, UsedMemory,
};

use super::classes::{Classes, Kind};
use super::{Flow, InstructionSet, flops};

/// What a round of a string instruction costs when it cannot move whole lines.
const STRING_ROUND: u32 = 3 * PER_CYCLE;

/// How registers are numbered for the model, after the 16 general ones.
const FIRST_VECTOR: usize = 16;
const FIRST_MASK: usize = FIRST_VECTOR + 32;
const FIRST_MMX: usize = FIRST_MASK + 8;
/// The whole x87 stack is one register, since which is which depends on its top.
const X87_STACK: usize = FIRST_MMX + 8;
/// Cores rename these three groups of flags apart.
const FLAGS: [(u32, Registers); 3] = [
    (RflagsBits::CF, Registers::one(Registers::FIRST_FLAG)),
    (RflagsBits::OF, Registers::one(Registers::FIRST_FLAG + 1)),
    (RflagsBits::ZF | RflagsBits::SF | RflagsBits::PF, Registers::one(Registers::FIRST_FLAG + 2)),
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

    fn flow(instruction: &Instruction) -> Option<Flow> {
        Some(match instruction.flow_control() {
            FlowControl::Next => return None,
            FlowControl::UnconditionalBranch => Flow::Jump(instruction.near_branch_target()),
            FlowControl::ConditionalBranch => Flow::Branch(instruction.near_branch_target()),
            FlowControl::Call if instruction.is_call_near() => {
                Flow::Call(instruction.near_branch_target())
            }
            FlowControl::Return => Flow::Return,
            FlowControl::IndirectBranch => Flow::IndirectJump,
            FlowControl::IndirectCall => Flow::IndirectCall,
            _ => Flow::Elsewhere,
        })
    }

    fn knows(&mut self, instruction: &Instruction) -> bool {
        self.classes.kind(instruction.mnemonic()) != Kind::Unknown
    }

    fn string_round(instruction: &Instruction, machine: &Machine) -> Option<u32> {
        use Mnemonic::*;
        let repeats = instruction.has_rep_prefix() || instruction.has_repne_prefix();
        (repeats && instruction.is_string_instruction()).then(|| match instruction.mnemonic() {
            Movsb | Movsw | Movsd | Movsq | Stosb | Stosw | Stosd | Stosq => {
                machine.string_element(instruction.memory_size().size() as u32)
            }
            _ => STRING_ROUND,
        })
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
            _ if has_many_targets(instruction) => Transfer::Indirect,
            _ => Transfer::Taken,
        };
        if operation.vector_bits > 0 {
            operation.flops = flops(instruction);
        }
        operation.sets = sum_set_by(instruction);
        operation.values = few_values(instruction);
        operation.prefetches = prefetches(instruction.mnemonic());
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
    let (base, index, bytes) = (used.base(), used.index(), used.memory_size().size());
    let address =
        sum(base, index, used.scale(), used.displacement()).map(|address| match used.segment() {
            Register::FS | Register::GS => Sum { constant: address.constant ^ 1 << 62, ..address },
            _ => address,
        });
    MemoryOperand {
        loads: matches!(used.access(), Read | CondRead | ReadWrite | ReadCondWrite),
        stores: matches!(used.access(), Write | CondWrite | ReadWrite | ReadCondWrite),
        is_non_temporal: is_non_temporal(instruction.mnemonic()),
        is_complex: index != Register::None && (has_three_parts(instruction) || used.scale() > 1),
        is_misaligned: base.is_gpr() && !used.displacement().is_multiple_of(bytes.max(1) as u64),
        bytes: bytes as u16,
        registers: registers(base) | registers(index),
        // A masked access may touch any part of its operand.
        address: address.filter(|_| matches!(used.access(), Read | Write | ReadWrite)),
    }
}

fn is_non_temporal(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(mnemonic, Movnti | Movntdq | Movntps | Movntpd | Vmovntdq | Vmovntps | Vmovntpd)
}

fn prefetches(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(mnemonic, Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchnta | Prefetchw | Prefetch)
}

fn merge(first: MemoryOperand, second: MemoryOperand) -> MemoryOperand {
    MemoryOperand {
        loads: first.loads || second.loads,
        stores: first.stores || second.stores,
        registers: first.registers | second.registers,
        address: None,
        ..first
    }
}

/// `None` if the index is a vector.
fn sum(base: Register, index: Register, scale: u32, constant: u64) -> Option<Sum> {
    let number = |it: Register| it.is_gpr().then(|| it.full_register().number() as u8);
    let sum = Sum { base: number(base), index: number(index), scale: scale as u8, constant };
    (!index.is_vector_register()).then_some(sum)
}

/// The general register that an instruction sets to a plain sum.
fn sum_set_by(instruction: &Instruction) -> Option<(u8, Sum)> {
    let (to, from) = (instruction.op0_register(), instruction.op1_register());
    let plus = |base, constant: i64| sum(base, Register::None, 1, constant as u64);
    if instruction.is_stack_instruction() {
        let moved = plus(Register::RSP, instruction.stack_pointer_increment().into())?;
        return Some((moved.base?, moved));
    }
    let constant = || instruction.try_immediate(1).ok().map(|it| i64::from(it as i32));
    let value = match instruction.mnemonic() {
        _ if !to.is_gpr32() && !to.is_gpr64() => None,
        Mnemonic::Lea => {
            let (base, index) = (instruction.memory_base(), instruction.memory_index());
            sum(base, index, instruction.memory_index_scale(), instruction.memory_displacement64())
        }
        Mnemonic::Add if from.is_gpr() => sum(to, from, 1, 0),
        Mnemonic::Add => plus(to, constant()?),
        Mnemonic::Sub => plus(to, -constant()?),
        Mnemonic::Inc => plus(to, 1),
        Mnemonic::Dec => plus(to, -1),
        Mnemonic::Movsxd if from.is_gpr() => plus(from, 0),
        _ => None,
    };
    value.map(|value| (to.full_register().number() as u8, value))
}

/// How many results a small mask leaves, or 0.
fn few_values(instruction: &Instruction) -> u8 {
    let mask = (instruction.mnemonic() == Mnemonic::And).then(|| instruction.try_immediate(1).ok());
    mask.flatten().filter(|mask| (1..8).contains(mask)).map_or(0, |mask| 1 << mask.count_ones())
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
        (_, Mnemonic::Movzx) if has_memory => return None,
        (_, Mnemonic::Xor | Mnemonic::Sub) | (Class::VectorAlu, _) if is_zeroing => return None,
        (_, Mnemonic::Xchg) if has_memory => Class::Atomic,
        (_, Mnemonic::Lea) if has_three_parts(instruction) => Class::LongAddress,
        (_, Mnemonic::Lea) if instruction.memory_index_scale() > 1 => Class::Address,
        (_, Mnemonic::Imul) if instruction.op_count() == 1 => Class::MultiplyWide,
        (_, Mnemonic::Jmp) if has_many_targets(instruction) => Class::Call,

        (Class::Divide64, _) if first_operand_bytes(instruction) < 8 => Class::Divide32,
        (Class::ToVector, _) if has_memory => Class::Shuffle,
        (Class::Shuffle, Mnemonic::Movddup | Mnemonic::Vmovddup) if has_memory => return None,
        (Class::Shuffle, Mnemonic::Vbroadcastss | Mnemonic::Vbroadcastsd) if has_memory => {
            return None;
        }
        (Class::Shuffle, _) if widens_across_lanes(instruction) => Class::Permute,
        (Class::MaskedStore, _) if instruction.op0_kind() == OpKind::Register => Class::Blend,
        _ => class,
    })
}

/// A jump through one fixed pointer, as in a PLT stub, is predicted like a direct one.
fn has_many_targets(jump: &Instruction) -> bool {
    matches!(jump.flow_control(), FlowControl::IndirectBranch | FlowControl::IndirectCall)
        && !jump.is_ip_rel_memory_operand()
}

fn widens_across_lanes(instruction: &Instruction) -> bool {
    let (to, from) = (instruction.op0_register(), instruction.op1_register());
    from.is_vector_register() && to.size() > from.size()
}

fn has_three_parts(instruction: &Instruction) -> bool {
    instruction.memory_base() != Register::None
        && instruction.memory_index() != Register::None
        && instruction.memory_displacement64() != 0
}

fn first_operand_bytes(instruction: &Instruction) -> usize {
    match instruction.op0_kind() {
        OpKind::Register => instruction.op0_register().size(),
        _ => instruction.memory_size().size(),
    }
}
