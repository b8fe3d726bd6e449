//! What the engine needs to know of each instruction, whatever its architecture.

mod aarch64;
pub(super) mod atomic;
mod foreign;
mod riscv64;
mod x86_64;

use emul_cachesim::Machine;

use super::blocks::BasicBlock;
use super::vm::Cpu;
use crate::execution::{Fault, Stop};
use crate::linux::AddressSpace;
use crate::pricing::{BlockPrice, InstructionSet, Price, Pricer};
use crate::{Architecture, GuestAddr};

/// In instructions, as in the native engine.
pub(super) const LONGEST_BLOCK: usize = 200;
/// The distance between the pieces of an [`Operand`].
pub(super) const PIECE: u8 = 64;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Step {
    pub address: u64,
    pub length: u8,
    pub end: Option<End>,
    /// In the order in which they are touched.
    pub operands: [Option<Operand>; 2],
    pub is_atomic: bool,
    pub flops: u8,
    /// Gives the stack pointer a value that comes neither from it nor from the frame pointer.
    pub loads_stack_pointer: bool,
}

/// How an instruction ends its block.
#[derive(Clone, Copy, Debug)]
pub(super) enum End {
    /// The block just stops here.
    Falls,
    Jump(u64),
    Branch(u64),
    Call(u64),
    /// A call that links to another register than the usual. It opens no frame.
    Detour,
    IndirectJump,
    IndirectCall,
    Return {
        popped: u32,
    },
    Syscall,
    /// x86's string instructions. One that compares goes on while the zero flag is as given.
    Repeat {
        goes_on_while: Option<bool>,
    },
    /// Unicorn must not run it.
    Emulated(Emulation),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Emulation {
    /// It counts as run, and the Linux layer does the rest.
    Stop(Stop),
    ClientRequest,
    Fault(Fault),
    Illegal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Read,
    /// A read and a write of one place, which is a single access.
    Modify,
    Write,
}

/// The memory that an instruction counts as touching.
#[derive(Clone, Copy, Debug)]
pub(super) struct Operand {
    pub direction: Direction,
    pub size: u8,
    /// It starts on a multiple of this, whichever byte Unicorn reports first.
    pub alignment: u8,
    /// How many accesses it counts as.
    pub pieces: u8,
}

impl Operand {
    fn new(direction: Direction, size: u8) -> Self {
        Self { direction, size, alignment: 1, pieces: 1 }
    }
}

/// Each instruction of a block with its price, and the price of the whole.
pub(super) type Decoded = (Vec<Step>, Vec<Price>, BlockPrice);

pub(super) trait Decoder {
    /// The block at the start of `bytes`. It is empty if they end within its first instruction.
    fn block(&mut self, bytes: &[u8], address: u64, memory: &AddressSpace) -> Decoded;

    /// Names an instruction that has raised `SIGILL`, unless it would on any processor.
    fn describe_unsupported(&mut self, bytes: &[u8], address: u64) -> Option<String>;

    /// Decides about a conditional branch whose two ways lead to the same place.
    fn is_taken(&self, _: Cpu, _: &BasicBlock, _: &AddressSpace) -> bool {
        false
    }
}

pub(super) fn for_architecture(
    architecture: Architecture,
    machine: Option<&Machine>,
) -> Result<Box<dyn Decoder>, String> {
    Ok(match architecture {
        Architecture::X86_64 => Box::new(x86_64::X86Decoder::new(machine)),
        Architecture::Foreign(foreign) => Box::new(
            foreign::ForeignDecoder::new(foreign, machine)
                .map_err(|error| format!("cannot start Capstone: {error}"))?,
        ),
    })
}

fn with_prices<Set: InstructionSet>(
    steps: Vec<Step>,
    pricer: Option<&mut Pricer<Set>>,
    block: &[Set::Instruction],
    memory: &AddressSpace,
) -> Decoded {
    let mut prices = vec![Price::default(); block.len()];
    let code = |address, bytes: &mut [u8]| memory.read_prefix(GuestAddr(address), bytes);
    let pricer = pricer.filter(|_| !block.is_empty());
    let whole = pricer.map(|pricer| pricer.price(block, &code, &mut prices));
    (steps, prices, whole.unwrap_or_default())
}
