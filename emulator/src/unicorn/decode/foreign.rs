//! What decoding AArch64 and RISC-V have in common.
//!
//! Transfers of control and system instructions are told by their bits. Capstone names the rest,
//! and their operands are read from its text, as it has no reliable account of their effects.

use std::ops::Range;

use capstone::{Arch, Capstone, ExtraMode, Mode};
use emul_cachesim::{Class, Machine, MemoryOperand, Operation, Registers, Sum, Transfer};
use rustc_hash::FxHashMap;

use super::{Decoder, Direction, Emulation, End, LONGEST_BLOCK, Operand, Step, aarch64, riscv64};
use crate::execution::Fault;
use crate::linux::AddressSpace;
use crate::pricing::{Flow, InstructionSet, Pricer};
use crate::{Foreign, GuestAddr};

/// What an instruction does, wherever it is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Effects {
    pub operation: Operation,
    pub operand: Option<Operand>,
    pub is_atomic: bool,
    pub loads_stack_pointer: bool,
    /// It has a class of its own in the cycle model.
    pub is_known: bool,
}

/// An architecture's part of the work.
pub(super) struct Dialect {
    /// Four shifts that do nothing, and a marker.
    pub client_request: [u32; 5],
    pub length: fn(first_byte: u8) -> u8,
    pub end: fn(word: u32, address: u64) -> Option<End>,
    pub effects: fn(mnemonic: &str, operands: &str) -> Effects,
    /// What kind of unsupported instruction this is; `None` if it is meant to be illegal.
    pub extension: fn(word: u32) -> Option<&'static str>,
}

#[derive(Clone, Copy)]
struct Decoded {
    step: Step,
    effects: Effects,
}

struct Reader {
    dialect: &'static Dialect,
    capstone: Capstone,
    known: FxHashMap<u32, Effects>,
}

impl Reader {
    fn new(architecture: Foreign) -> Result<Self, capstone::Error> {
        let (dialect, arch, mode, extra) = match architecture {
            Foreign::Aarch64 => (&aarch64::DIALECT, Arch::ARM64, Mode::Arm, None),
            Foreign::Riscv64 => {
                (&riscv64::DIALECT, Arch::RISCV, Mode::RiscV64, Some(ExtraMode::RiscVC))
            }
        };
        let capstone = Capstone::new_raw(arch, mode, extra.into_iter(), None)?;
        Ok(Self { dialect, capstone, known: FxHashMap::default() })
    }

    /// The first instruction's bits and length.
    fn word(&self, bytes: &[u8]) -> Option<(u32, u8)> {
        let length = (self.dialect.length)(*bytes.first()?);
        let bytes = bytes.get(..length.into())?;
        Some((bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte)), length))
    }

    /// The mnemonic and the operands.
    fn text(&self, word: u32) -> Option<(String, String)> {
        let decoded = self.capstone.disasm_count(&word.to_le_bytes(), 0, 1).ok()?;
        let instruction = decoded.first()?;
        Some((instruction.mnemonic()?.to_owned(), instruction.op_str()?.to_owned()))
    }

    fn read(&mut self, bytes: &[u8], address: u64) -> Option<Decoded> {
        let (word, mut length) = self.word(bytes)?;
        let mut effects = self.known.get(&word).copied().unwrap_or_else(|| {
            let text = self.text(word).unwrap_or_default();
            *self.known.entry(word).or_insert((self.dialect.effects)(&text.0, &text.1))
        });
        let mut end = (self.dialect.end)(word, address);
        let request = self.dialect.client_request.map(u32::to_le_bytes);
        if bytes.starts_with(request.as_flattened()) {
            (end, length) =
                (Some(End::Emulated(Emulation::ClientRequest)), size_of_val(&request) as u8);
        }
        let (class, transfer) = match end {
            None | Some(End::Emulated(_)) => (effects.operation.class, Transfer::None),
            Some(End::Branch(_)) => (Some(Class::Branch), Transfer::Either),
            Some(End::Jump(_)) => (Some(Class::Branch), Transfer::Taken),
            Some(End::Syscall) => (Some(Class::SystemCall), Transfer::Taken),
            Some(End::IndirectJump | End::IndirectCall) => (Some(Class::Call), Transfer::Indirect),
            Some(_) => (Some(Class::Call), Transfer::Taken),
        };
        effects.operation = Operation { class, transfer, ..effects.operation };
        effects.is_known |= end.is_some();
        let Effects { operand, is_atomic, loads_stack_pointer, .. } = effects;
        let operands = [operand.filter(|_| end.is_none()), None];
        Some(Decoded {
            step: Step {
                address,
                length,
                end,
                operands,
                is_atomic,
                loads_stack_pointer,
                flops: effects.operation.flops.total(),
            },
            effects,
        })
    }
}

impl InstructionSet for Reader {
    type Instruction = Decoded;

    fn decode(&mut self, bytes: &[u8], address: u64) -> impl Iterator<Item = Decoded> {
        let mut offset = 0;
        std::iter::from_fn(move || {
            let decoded = self.read(&bytes[offset..], address + offset as u64)?;
            offset += usize::from(decoded.step.length);
            Some(decoded)
        })
    }

    fn extent(Decoded { step, .. }: &Decoded) -> Range<u64> {
        step.address..step.address + u64::from(step.length)
    }

    fn flow(instruction: &Decoded) -> Option<Flow> {
        Some(match instruction.step.end? {
            End::Emulated(Emulation::Stop(_) | Emulation::ClientRequest) => return None,
            End::Jump(target) => Flow::Jump(target),
            End::Branch(target) => Flow::Branch(target),
            End::Call(target) => Flow::Call(target),
            End::Return { .. } => Flow::Return,
            End::IndirectJump => Flow::IndirectJump,
            End::IndirectCall => Flow::IndirectCall,
            _ => Flow::Elsewhere,
        })
    }

    fn lower(&mut self, instruction: &Decoded, _: Option<&Decoded>) -> Operation {
        instruction.effects.operation
    }

    fn knows(&mut self, instruction: &Decoded) -> bool {
        instruction.effects.is_known
    }
}

pub(super) struct ForeignDecoder {
    reader: Reader,
    pricer: Option<Pricer<Reader>>,
}

impl ForeignDecoder {
    pub(super) fn new(
        architecture: Foreign,
        machine: Option<&Machine>,
    ) -> Result<Self, capstone::Error> {
        let pricer =
            machine.map(|machine| Reader::new(architecture).map(|it| Pricer::with(machine, it)));
        Ok(Self { reader: Reader::new(architecture)?, pricer: pricer.transpose()? })
    }
}

impl Decoder for ForeignDecoder {
    fn block(&mut self, bytes: &[u8], address: u64, memory: &AddressSpace) -> super::Decoded {
        let mut block = Vec::new();
        for instruction in self.reader.decode(bytes, address).take(LONGEST_BLOCK) {
            block.push(instruction);
            if instruction.step.end.is_some() {
                break;
            }
        }
        let steps = block.iter().map(|instruction| instruction.step).collect();
        super::with_prices(steps, self.pricer.as_mut(), &block, memory)
    }

    fn describe_unsupported(&mut self, bytes: &[u8], _: u64) -> Option<String> {
        let (word, _) = self.reader.word(bytes)?;
        let kind = (self.reader.dialect.extension)(word)?;
        Some(match self.reader.text(word) {
            Some((mnemonic, operands)) => {
                format!("the {kind} `{}`", format!("{mnemonic} {operands}").trim_end())
            }
            None => format!("the {kind} {word:#010x}"),
        })
    }
}

/// The class of the first rule that has the mnemonic. A `*` stands for any ending.
pub(super) fn class_by(rules: &[(Option<Class>, &str)], mnemonic: &str) -> Option<Option<Class>> {
    rules.iter().find(|(_, patterns)| is_among(mnemonic, patterns)).map(|rule| rule.0)
}

pub(super) fn is_among(mnemonic: &str, patterns: &str) -> bool {
    patterns.split(' ').any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => mnemonic.starts_with(prefix),
        None => mnemonic == pattern,
    })
}

/// `text` is how the address is written, unless the instruction changes what that means.
pub(super) fn memory_operand(
    operand: Operand,
    registers: Registers,
    text: Option<&str>,
) -> MemoryOperand {
    use std::hash::BuildHasher;
    MemoryOperand {
        loads: operand.direction != Direction::Write,
        stores: operand.direction != Direction::Read,
        bytes: operand.size.into(),
        registers,
        is_non_temporal: false,
        is_complex: false,
        is_misaligned: false,
        address: text.map(|text| Sum::spelt(registers, rustc_hash::FxBuildHasher.hash_one(text))),
    }
}

pub(super) fn breakpoint(address: u64) -> End {
    let (signal, code) = (libc::SIGTRAP, libc::TRAP_BRKPT);
    End::Emulated(Emulation::Fault(Fault {
        signal,
        code,
        address: GuestAddr(address),
        ..Fault::default()
    }))
}

/// `address` plus the signed number in the low `bits` of `offset`.
pub(super) fn relative(address: u64, offset: u32, bits: u32) -> u64 {
    address.wrapping_add_signed(((offset << (32 - bits)) as i32 >> (32 - bits)).into())
}
