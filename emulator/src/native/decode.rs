//! Reads guest code a basic block at a time: from an address that control arrived at, up to the next
//! transfer. Where a block ends depends on the guest's code alone, never on the mode or on what
//! is already translated, because cycle costs are defined on blocks.

use iced_x86::{
    Code, Decoder, DecoderError, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    Mnemonic, OpAccess, OpKind, Register,
};

use super::accesses::{self, DataAccess};
use super::bulk::BulkKind;
use super::exits::Reason;
use super::flags::FlagEffects;
use crate::GuestAddr;
use crate::execution::Query;
use crate::linux::{CodeRegion, GuestMemory};
use crate::registers::Gpr;

const LONGEST_BLOCK: usize = 200;
pub(super) const LONGEST_INSTRUCTION: usize = 15;
const READ_AHEAD: usize = 128;

/// Four rotations of rdi that add up to nothing, then `xchg rbx, rbx`.
const CLIENT_REQUEST: [u8; 19] = [
    0x48, 0xc1, 0xc7, 3, 0x48, 0xc1, 0xc7, 13, 0x48, 0xc1, 0xc7, 61, 0x48, 0xc1, 0xc7, 51, 0x48,
    0x87, 0xdb,
];

/// A bit for each general register.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct GprSet(pub u16);

impl GprSet {
    pub(super) fn contains(self, register: Gpr) -> bool {
        self.0 >> register as u8 & 1 != 0
    }

    pub(super) fn insert(&mut self, register: Gpr) {
        self.0 |= 1 << register as u8;
    }
}

pub(super) fn gpr(register: Register) -> Option<Gpr> {
    register.is_gpr().then(|| Gpr::ALL[register.full_register().number()])
}

#[derive(Clone, Copy, Debug)]
pub(super) struct GuestInstruction {
    pub decoded: Instruction,
    /// Where its bytes are in the block's.
    pub offset: u16,
    pub length: u8,
    /// Where a displacement from `rip` is in its bytes.
    pub displacement_offset: u8,
    /// Includes those that it writes only in part, or only sometimes.
    pub reads: GprSet,
    pub writes: GprSet,
    pub flags: FlagEffects,
    pub accesses: [Option<DataAccess>; 2],
}

impl GuestInstruction {
    pub(super) fn address(&self) -> GuestAddr {
        GuestAddr(self.decoded.ip())
    }

    pub(super) fn next(&self) -> GuestAddr {
        self.address() + self.length.into()
    }

    pub(super) fn uses(&self, register: Gpr) -> bool {
        self.reads.contains(register) || self.writes.contains(register)
    }
}

/// What a block's last instruction does.
#[derive(Clone, Copy, Debug)]
pub(super) enum End {
    /// Nothing special: the block just stops here.
    Falls,
    Jump(GuestAddr),
    Branch(GuestAddr),
    Call(GuestAddr),
    IndirectJump,
    IndirectCall,
    Return {
        popped: u32,
    },
    /// `xbegin`, whose transaction always aborts.
    Abort(GuestAddr),
    Pause,
    Syscall,
    /// Reads the time, the CPU's number or a random number.
    MachineState(Query),
    /// The engine does its work.
    Emulated(Reason),
    /// It is alone in its block, and makes a number of accesses that only the engine can tell.
    Bulk(BulkKind),
    /// It always raises a signal.
    Traps,
}

#[derive(Default)]
pub(super) struct BasicBlock {
    pub instructions: Vec<GuestInstruction>,
    /// Those that follow, if it has been cut at the edge of an inlined copy. They bear on its price.
    pub cut_off: Vec<GuestInstruction>,
    pub bytes: Vec<u8>,
    /// Whether its bytes can change without notice.
    pub volatile: bool,
}

impl BasicBlock {
    pub(super) fn last(&self) -> &GuestInstruction {
        self.instructions.last().expect("a block is never empty")
    }

    /// Keeps the instructions that start in the first `length` bytes, and gives how it then ends.
    pub(super) fn cut(&mut self, length: u64, end: End) -> End {
        let kept = self.instructions.partition_point(|it| u64::from(it.offset) < length);
        self.cut_off.extend(self.instructions.drain(kept..));
        if self.cut_off.is_empty() { end } else { End::Falls }
    }

    pub(super) fn bytes_of(&self, instruction: &GuestInstruction) -> &[u8] {
        &self.bytes[instruction.offset.into()..][..instruction.length.into()]
    }
}

pub(super) struct BlockDecoder {
    info: InstructionInfoFactory,
    regions: Option<CodeRegion>,
}

impl BlockDecoder {
    pub(super) fn new() -> Self {
        Self { info: InstructionInfoFactory::new(), regions: None }
    }

    /// The mappings may have changed since the last call.
    pub(super) fn forget_regions(&mut self) {
        self.regions = None;
    }

    pub(super) fn region(&mut self, pc: GuestAddr, memory: &dyn GuestMemory) -> Option<CodeRegion> {
        if !self.regions.as_ref().is_some_and(|region| region.range.contains(&pc)) {
            self.regions = memory.code_region(pc);
        }
        self.regions.clone()
    }

    /// Fails if not even one instruction can be run.
    pub(super) fn decode(
        &mut self,
        pc: GuestAddr,
        memory: &dyn GuestMemory,
        block: &mut BasicBlock,
    ) -> Result<End, Reason> {
        block.instructions.clear();
        block.cut_off.clear();
        block.bytes.clear();
        block.volatile = false;
        let mut offset = 0;
        loop {
            let complete = self.fetch(pc, memory, block);
            let BasicBlock { instructions, bytes, .. } = block;
            let mut decoder =
                Decoder::with_ip(64, &bytes[offset..], pc.0 + offset as u64, DecoderOptions::NONE);
            while complete || bytes.len() - offset >= CLIENT_REQUEST.len().max(LONGEST_INSTRUCTION)
            {
                let decoded = decoder.decode();
                let is_request = bytes[offset..].starts_with(&CLIENT_REQUEST);
                let end = match decoder.last_error() {
                    DecoderError::NoMoreBytes => {
                        Err(Reason::Unfetchable((bytes.len() - offset) as u8))
                    }
                    _ if is_request => Ok(Some(End::Emulated(Reason::ClientRequest))),
                    _ => classify(&decoded),
                };
                let end = match end {
                    Err(_) | Ok(Some(End::Bulk(_))) if !instructions.is_empty() => {
                        return Ok(End::Falls);
                    }
                    end => end?,
                };
                let mut instruction = self.describe(decoded, offset, end);
                if is_request {
                    instruction.length = CLIENT_REQUEST.len() as u8;
                    instruction.flags = FlagEffects::default();
                } else if decoded.is_ip_rel_memory_operand() {
                    instruction.displacement_offset =
                        decoder.get_constant_offsets(&decoded).displacement_offset() as u8;
                }
                offset += usize::from(instruction.length);
                instructions.push(instruction);
                if let Some(end) =
                    end.or((instructions.len() == LONGEST_BLOCK).then_some(End::Falls))
                {
                    return Ok(end);
                }
            }
        }
    }

    /// Appends more bytes, and says whether there are none beyond them.
    fn fetch(
        &mut self,
        start: GuestAddr,
        memory: &dyn GuestMemory,
        block: &mut BasicBlock,
    ) -> bool {
        let known = block.bytes.len();
        let from = start + known as u64;
        let Some(region) = self.region(from, memory) else { return true };
        let wanted = READ_AHEAD.min((region.range.end - from) as usize);
        block.volatile |= region.volatile;
        block.bytes.resize(known + wanted, 0);
        let read = memory.read_prefix(from, &mut block.bytes[known..]);
        block.bytes.truncate(known + read);
        read < wanted
    }

    fn describe(
        &mut self,
        decoded: Instruction,
        offset: usize,
        end: Option<End>,
    ) -> GuestInstruction {
        let info = self.info.info(&decoded);
        let (mut reads, mut writes) = (GprSet::default(), GprSet::default());
        for used in info.used_registers() {
            let Some(register) = gpr(used.register()) else { continue };
            if used.access() != OpAccess::Write || used.register().size() < 4 {
                reads.insert(register);
            }
            if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                writes.insert(register);
            }
        }
        let has_plain_accesses =
            !matches!(end, Some(End::Bulk(_) | End::Traps | End::Syscall | End::Emulated(_)));
        GuestInstruction {
            decoded,
            offset: offset as u16,
            length: decoded.len().max(1) as u8,
            displacement_offset: 0,
            reads,
            writes,
            flags: FlagEffects::of(&decoded),
            accesses: if has_plain_accesses {
                accesses::of(&decoded, info.used_memory())
            } else {
                [None; 2]
            },
        }
    }
}

/// How an instruction ends its block, if it does.
fn classify(instruction: &Instruction) -> Result<Option<End>, Reason> {
    use Mnemonic::*;
    let target = GuestAddr(instruction.near_branch_target());
    let destination = || gpr(instruction.op0_register()).unwrap_or(Gpr::Rax);
    let refused = Err(Reason::Refused(instruction.mnemonic()));
    let end = match instruction.flow_control() {
        FlowControl::Next => match instruction.mnemonic() {
            Pause => End::Pause,
            Cpuid => End::Emulated(Reason::Query(Query::Cpuid)),
            Xgetbv => End::Emulated(Reason::Query(Query::Xgetbv)),
            Rdtsc => End::MachineState(Query::Rdtsc),
            Rdtscp => End::MachineState(Query::Rdtscp),
            Rdpid => End::MachineState(Query::Rdpid(destination())),
            Rdrand | Rdseed => End::MachineState(Query::Random {
                into: destination(),
                bytes: instruction.op0_register().size() as u8,
            }),
            // Loading a selector would change the base that the translator relies on.
            Mov | Pop if matches!(instruction.op0_register(), Register::FS | Register::GS) => {
                return refused;
            }
            Lfs | Lgs => return refused,
            // Adding the base to a pointer would be undone by cutting it to 32 bits.
            _ if instruction.segment_prefix() == Register::GS
                && accesses::is_implicit(instruction)
                && accesses::has_narrow_pointer(instruction) =>
            {
                return refused;
            }
            _ => return Ok(BulkKind::of(instruction).map(End::Bulk)),
        },
        FlowControl::ConditionalBranch => End::Branch(target),
        FlowControl::Interrupt
            if instruction.code() == Code::Int_imm8 && instruction.immediate8() == 0x80 =>
        {
            End::Emulated(Reason::LegacySyscall)
        }
        FlowControl::Interrupt | FlowControl::Exception => End::Traps,
        FlowControl::XbeginXabortXend if instruction.mnemonic() == Xbegin => End::Abort(target),
        FlowControl::XbeginXabortXend => return Ok(None),
        _ => match instruction.code() {
            Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => End::Jump(target),
            Code::Call_rel32_64 => End::Call(target),
            Code::Jmp_rm64 => End::IndirectJump,
            Code::Call_rm64 => End::IndirectCall,
            Code::Retnq => End::Return { popped: 8 },
            Code::Retnq_imm16 => End::Return { popped: 8 + u32::from(instruction.immediate16()) },
            Code::Syscall => End::Syscall,
            _ if instruction.is_privileged() => End::Traps,
            _ => return refused,
        },
    };
    Ok(Some(end))
}

/// Whether an instruction works on general registers alone, and so can raise no signal.
pub(super) fn cannot_fault(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let is_simple = |operand| match instruction.op_kind(operand) {
        OpKind::Register => instruction.op_register(operand).is_gpr(),
        OpKind::Memory => matches!(instruction.mnemonic(), Lea | Nop),
        _ => true,
    };
    matches!(
        instruction.mnemonic(),
        Mov | Movzx
            | Movsx
            | Movsxd
            | Lea
            | Nop
            | Add
            | Sub
            | And
            | Or
            | Xor
            | Cmp
            | Test
            | Shl
            | Shr
            | Sar
            | Imul
            | Inc
            | Dec
    ) && (0..instruction.op_count()).all(is_simple)
}

/// Whether a block has an instruction whose result the manuals give only to within an error, so that
/// processors differ.
pub(super) fn depends_on_vendor(block: &BasicBlock) -> bool {
    use Mnemonic::*;
    block.instructions.iter().map(|instruction| instruction.decoded.mnemonic()).any(|mnemonic| {
        matches!(mnemonic, Rcpps | Rcpss | Rsqrtps | Rsqrtss)
            || matches!(mnemonic, Vrcpps | Vrcpss | Vrsqrtps | Vrsqrtss)
            || matches!(mnemonic, Fsin | Fcos | Fsincos | Fptan | Fpatan | F2xm1 | Fyl2x | Fyl2xp1)
    })
}
