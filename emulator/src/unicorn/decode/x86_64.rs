//! x86-64 instructions. This shares no decisions with the native engine, which it is to check.

use emul_cachesim::Machine;
use iced_x86::{
    Code, ConditionCode, CpuidFeature, DecoderError, DecoderOptions, FlowControl, Instruction,
    InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::{Decoder, Direction, Emulation, End, LONGEST_BLOCK, Operand, PIECE, Step};
use crate::GuestAddr;
use crate::execution::{Fault, Query, Stop};
use crate::linux::AddressSpace;
use crate::pricing::{Pricer, flops};
use crate::unicorn::blocks::BasicBlock;
use crate::unicorn::state::{x86_count, x86_flags};
use crate::unicorn::vm::Cpu;

const CLIENT_REQUEST: &[u8] =
    b"\x48\xc1\xc7\x03\x48\xc1\xc7\x0d\x48\xc1\xc7\x3d\x48\xc1\xc7\x33\x48\x87\xdb";
const BREAKPOINT: u64 = 3;
const GENERAL_PROTECTION: u64 = 13;

pub(super) struct X86Decoder {
    effects: InstructionInfoFactory,
    pricer: Option<Pricer>,
}

impl X86Decoder {
    pub(super) fn new(machine: Option<&Machine>) -> Self {
        Self { effects: InstructionInfoFactory::new(), pricer: machine.map(Pricer::new) }
    }

    fn operands(&mut self, instruction: &Instruction) -> [Option<Operand>; 2] {
        use Mnemonic::*;
        let whole_state = |direction| Operand { pieces: 8, ..Operand::new(direction, PIECE) };
        match instruction.mnemonic() {
            Clflush => return [None; 2],
            Fxsave | Fxsave64 => return [Some(whole_state(Direction::Write)), None],
            Fxrstor | Fxrstor64 => return [Some(whole_state(Direction::Read)), None],
            _ => {}
        }
        let mut operands = self.effects.info(instruction).used_memory().iter().filter_map(|used| {
            let direction = match used.access() {
                OpAccess::Read | OpAccess::CondRead => Direction::Read,
                OpAccess::ReadWrite | OpAccess::ReadCondWrite => Direction::Modify,
                OpAccess::Write | OpAccess::CondWrite => Direction::Write,
                _ => return None,
            };
            let size = match () {
                () if is_bit_string(instruction) => 1,
                () if instruction.is_string_instruction() => instruction.memory_size().size(),
                () => used.memory_size().size(),
            };
            Some(Operand::new(direction, size.clamp(1, 255) as u8))
        });
        match [operands.next(), operands.next()] {
            [first, Some(second)] if second.direction == Direction::Read => [Some(second), first],
            pair => pair,
        }
    }
}

impl Decoder for X86Decoder {
    fn block(&mut self, bytes: &[u8], address: u64, memory: &AddressSpace) -> super::Decoded {
        let mut decoder = iced_x86::Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
        let (mut steps, mut instructions) = (Vec::<Step>::new(), Vec::new());
        while steps.len() < LONGEST_BLOCK && steps.last().is_none_or(|last| last.end.is_none()) {
            let is_request = bytes[decoder.position()..].starts_with(CLIENT_REQUEST);
            let instruction = decoder.decode();
            let end = if is_request {
                Some(End::Emulated(Emulation::ClientRequest))
            } else {
                end(&instruction)
            };
            // Such an instruction is a block by itself.
            let stands_alone = matches!(end, Some(End::Repeat { .. } | End::Falls));
            if decoder.last_error() == DecoderError::NoMoreBytes
                || stands_alone && !steps.is_empty()
            {
                break;
            }
            let runs = !matches!(end, Some(End::Emulated(_) | End::Syscall));
            steps.push(Step {
                address: instruction.ip(),
                length: if is_request { CLIENT_REQUEST.len() } else { instruction.len().max(1) }
                    as u8,
                end,
                operands: if runs { self.operands(&instruction) } else { [None; 2] },
                flops: flops(&instruction).total(),
                is_atomic: is_atomic(&instruction),
                loads_stack_pointer: loads_stack_pointer(&instruction),
            });
            instructions.push(instruction);
        }
        super::with_prices(steps, self.pricer.as_mut(), &instructions, memory)
    }

    fn describe_unsupported(&mut self, bytes: &[u8], address: u64) -> Option<String> {
        let instruction =
            iced_x86::Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
        let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
        let feature = instruction.cpuid_features().first()?;
        (instruction.flow_control() != FlowControl::Exception)
            .then(|| format!("the {feature:?} instruction `{name}`"))
    }

    fn is_taken(&self, cpu: Cpu, block: &BasicBlock, memory: &AddressSpace) -> bool {
        let branch = instruction_at(block.last, memory);
        let [carry, parity, zero, sign, overflow] =
            [0, 2, 6, 7, 11].map(|bit| x86_flags(cpu) >> bit & 1 != 0);
        let less = sign != overflow;
        let tests = [overflow, carry, zero, carry || zero, sign, parity, less, less || zero];
        let holds = match branch.condition_code() {
            ConditionCode::None => true,
            code => tests[(code as usize - 1) / 2] == (code as usize % 2 == 1),
        };
        match () {
            () if branch.is_jcx_short() => x86_count(cpu) == 0,
            () if branch.is_jcc_short_or_near() => holds,
            () => holds && x86_count(cpu) != 0,
        }
    }
}

fn instruction_at(address: u64, memory: &AddressSpace) -> Instruction {
    let mut bytes = [0; 15];
    memory.read_prefix(GuestAddr(address), &mut bytes);
    iced_x86::Decoder::with_ip(64, &bytes, address, DecoderOptions::NONE).decode()
}

/// Whether it is in x86-64-v2, and Unicorn gets it right.
fn is_supported(instruction: &Instruction) -> bool {
    use CpuidFeature::*;
    use Mnemonic::*;
    let is_advertised = |feature: &CpuidFeature| {
        matches!(feature, INTEL8086 | INTEL186 | INTEL286 | INTEL386 | INTEL486 | X64 | CMOV | CX8)
            || matches!(feature, FPU | FPU287 | FPU387 | MMX | FXSR | SSE | SSE2 | SSE3 | SSSE3)
            || matches!(feature, SSE4_1 | SSE4_2 | POPCNT | CMPXCHG16B | CLFSH | CPUID | SYSCALL)
            || matches!(feature, TSC | RDTSCP | PAUSE | MULTIBYTENOP | PREFETCHW | CET_IBT)
    };
    let has_narrow_count = instruction.is_string_instruction()
        && instruction
            .op_kinds()
            .any(|it| matches!(it, OpKind::MemorySegESI | OpKind::MemoryESEDI));
    match instruction.mnemonic() {
        // Compilers use these on any processor: an old one runs them as `bsf` and `nop`.
        Tzcnt | Rdsspd | Rdsspq => true,
        // Unicorn works these out in double precision.
        F2xm1 | Fyl2x | Fyl2xp1 | Fptan | Fpatan | Fsin | Fcos | Fsincos | Fprem | Fprem1 => false,
        Lfs | Lgs | Lss | Sgdt | Sidt | Sldt | Str | Smsw => false,
        Mov | Pop if instruction.op0_register().is_segment_register() => false,
        _ => !has_narrow_count && instruction.cpuid_features().iter().all(is_advertised),
    }
}

fn end(instruction: &Instruction) -> Option<End> {
    use Mnemonic::*;
    let target = instruction.near_branch_target();
    let stop = |stop| End::Emulated(Emulation::Stop(stop));
    let trap = |signal, trap_number| Fault {
        signal,
        code: libc::SI_KERNEL,
        trap_number,
        ..Fault::default()
    };
    let repeats = instruction.has_repe_prefix() || instruction.has_repne_prefix();
    Some(match (instruction.code(), instruction.mnemonic()) {
        (_, Int3) => stop(Stop::Fault(trap(libc::SIGTRAP, BREAKPOINT))),
        (_, Int) if instruction.immediate8() == 3 => {
            stop(Stop::Fault(trap(libc::SIGTRAP, BREAKPOINT)))
        }
        (_, Int) if instruction.immediate8() == 0x80 => stop(Stop::LegacySyscall),
        (_, name) if name == Int || instruction.is_privileged() => {
            End::Emulated(Emulation::Fault(trap(libc::SIGSEGV, GENERAL_PROTECTION)))
        }
        _ if instruction.is_invalid() || !is_supported(instruction) => {
            End::Emulated(Emulation::Illegal)
        }
        (_, Pause) => stop(Stop::Pause),
        (_, Cpuid) => stop(Stop::Query(Query::Cpuid)),
        (_, Rdtsc) => stop(Stop::Query(Query::Rdtsc)),
        (_, Rdtscp) => stop(Stop::Query(Query::Rdtscp)),
        (_, Syscall) => End::Syscall,
        (_, Fxsave | Fxsave64 | Fxrstor | Fxrstor64) => End::Falls,
        _ if is_bit_string(instruction) => End::Falls,
        _ if repeats && instruction.is_string_instruction() => {
            let compares = instruction.rflags_written() != 0;
            End::Repeat { goes_on_while: compares.then_some(instruction.has_repe_prefix()) }
        }
        (Code::Jmp_rel8_64 | Code::Jmp_rel32_64, _) => End::Jump(target),
        (Code::Call_rel32_64, _) => End::Call(target),
        (Code::Jmp_rm64, _) => End::IndirectJump,
        (Code::Call_rm64, _) => End::IndirectCall,
        (Code::Retnq | Code::Retnq_imm16, _) => {
            End::Return { popped: instruction.stack_pointer_increment() as u32 }
        }
        _ => match instruction.flow_control() {
            FlowControl::Next => return None,
            FlowControl::ConditionalBranch => End::Branch(target),
            _ => End::Emulated(Emulation::Illegal),
        },
    })
}

fn is_bit_string(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc)
        && [instruction.op0_kind(), instruction.op1_kind()] == [OpKind::Memory, OpKind::Register]
}

fn is_atomic(instruction: &Instruction) -> bool {
    match instruction.mnemonic() {
        Mnemonic::Xchg => instruction.op0_kind() == OpKind::Memory,
        name => name == Mnemonic::Cmpxchg8b || instruction.has_lock_prefix(),
    }
}

fn loads_stack_pointer(instruction: &Instruction) -> bool {
    let (to, from) = (instruction.op0_register(), instruction.op1_register());
    let is_far = |register| !matches!(register, Register::RSP | Register::RBP);
    match instruction.mnemonic() {
        Mnemonic::Mov | Mnemonic::Pop => to == Register::RSP && is_far(from),
        Mnemonic::Lea => to == Register::RSP && is_far(instruction.memory_base()),
        Mnemonic::Xchg => to == Register::RSP || from == Register::RSP,
        _ => false,
    }
}
