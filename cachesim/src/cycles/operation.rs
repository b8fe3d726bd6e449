//! An instruction, reduced to what its timing depends on.

use std::ops::{BitOr, BitOrAssign};

use super::{Class, mix};

/// A set of registers, numbered as the architecture likes. The flags are registers too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers(u128);

impl Registers {
    /// Registers are numbered below this.
    pub const COUNT: usize = 128;
    /// Each from here on is a group of flags that is renamed by itself.
    pub const FIRST_FLAG: usize = 96;
    pub(super) const FLAGS: Self = Self(u128::MAX << Self::FIRST_FLAG);
    pub const NONE: Self = Self(0);

    pub const fn one(number: usize) -> Self {
        Self(1 << number)
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(super) fn among(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(super) fn count(self) -> u32 {
        self.0.count_ones()
    }

    pub(super) fn numbers(self) -> impl Iterator<Item = usize> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let number = (rest != 0).then(|| rest.trailing_zeros() as usize);
            rest &= rest.wrapping_sub(1);
            number
        })
    }
}

impl BitOr for Registers {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Registers {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// `base + index * scale + constant`, with registers by their numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sum {
    pub base: Option<u8>,
    pub index: Option<u8>,
    pub scale: u8,
    pub constant: u64,
}

impl Sum {
    /// For an address of which only the registers and a hash of the spelling are known. It then
    /// equals those that are written alike, and lies far from the rest.
    pub fn spelt(registers: Registers, hash: u64) -> Self {
        let mut numbers = registers.numbers().map(|number| number as u8);
        Self { base: numbers.next(), index: numbers.next(), scale: 1, constant: hash }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryOperand {
    pub loads: bool,
    pub stores: bool,
    /// A store that goes past the caches.
    pub is_non_temporal: bool,
    /// It takes a step more: to add three parts or to scale the index.
    pub is_complex: bool,
    /// Its offset is no multiple of its size, so it is likely to straddle lines.
    pub is_misaligned: bool,
    pub bytes: u16,
    /// What the address is computed from.
    pub registers: Registers,
    /// From the registers as they are before the operation. `None` if it is not a plain sum.
    pub address: Option<Sum>,
}

/// Where control goes after an operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transfer {
    #[default]
    None,
    Taken,
    /// A loop's branch that is not taken, within the round of a loop around that one.
    LeavesLoop,
    /// A conditional branch whose direction is not known.
    Either,
    /// A call or jump with many possible targets.
    Indirect,
}

/// The floating-point operations of an instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flops {
    pub lanes: u8,
    /// In each lane.
    pub each: u8,
}

impl Flops {
    /// For an instruction that does what its class says in every lane.
    pub fn of_class(class: Option<Class>, lanes: u8) -> Self {
        use Class::*;
        match class {
            Some(FloatMultiplyAdd) => Self { lanes, each: 2 },
            Some(FloatAdd | FloatMultiply | FloatSelect) => Self { lanes, each: 1 },
            Some(FloatDivide32 | FloatDivide64 | SquareRoot32 | SquareRoot64) => {
                Self { lanes, each: 1 }
            }
            _ => Self::default(),
        }
    }

    pub fn total(self) -> u8 {
        self.lanes * self.each
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operation {
    /// `None` for what needs no unit: a no-op, a copy, or a plain load or store.
    pub class: Option<Class>,
    /// Without those that only form the address.
    pub inputs: Registers,
    pub outputs: Registers,
    pub memory: Option<MemoryOperand>,
    /// A register that it sets to a plain sum, as a copy, an increment or a push does.
    pub sets: Option<(u8, Sum)>,
    /// It is a software prefetch.
    pub prefetches: bool,
    /// The width of its widest vector or floating-point register, or 0.
    pub vector_bits: u16,
    pub flops: Flops,
    /// Its result is cut down to one of so few values, if this is not 0.
    pub values: u8,
    /// Issued as one with the operation before it, as a branch is with its comparison.
    pub fused: bool,
    pub transfer: Transfer,
}

impl Operation {
    pub fn bytes_moved(&self) -> u16 {
        self.memory.map_or(0, |it| it.bytes * (u16::from(it.loads) + u16::from(it.stores)))
    }

    pub(super) fn load(&self) -> Option<&MemoryOperand> {
        self.memory.as_ref().filter(|memory| memory.loads)
    }

    pub(super) fn store(&self) -> Option<&MemoryOperand> {
        self.memory.as_ref().filter(|memory| memory.stores)
    }
}

/// Tells a block of code from others by what it does, and so stays the same wherever it lies.
/// It leaves out constants, which may be addresses, and the no-ops that align code.
pub fn signature(operations: &[Operation]) -> u64 {
    let acts = |it: &&Operation| it.class.is_some() || it.memory.is_some() || it.outputs.0 != 0;
    operations.iter().filter(acts).fold(0, |hash, operation| {
        let memory = operation.memory.unwrap_or_default();
        let class = operation.class.map_or(0, |class| class as u64 + 1);
        let sets = [operation.inputs, operation.outputs, memory.registers];
        let sets = sets.map(|set| set.0 as u64 ^ (set.0 >> 64) as u64);
        sets.into_iter().fold(mix(hash, class << 16 | u64::from(memory.bytes)), mix)
    })
}
