//! An instruction, reduced to what its timing depends on.

use std::ops::{BitOr, BitOrAssign};

use super::Class;

/// A set of registers, numbered as the architecture likes. The flags are registers too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers(u128);

impl Registers {
    /// Registers are numbered below this.
    pub const COUNT: usize = 128;
    pub const NONE: Self = Self(0);

    pub const fn one(number: usize) -> Self {
        Self(1 << number)
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryOperand {
    pub loads: bool,
    pub stores: bool,
    pub bytes: u16,
    /// What the address is computed from.
    pub registers: Registers,
    /// Equal for operands that are written alike, so that they have one address as long as the
    /// registers keep their values. `None` when that cannot be said, as for a push.
    pub expression: Option<u64>,
}

/// Where control goes after an operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transfer {
    #[default]
    None,
    Taken,
    /// A conditional branch whose direction is not known.
    Either,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operation {
    /// `None` for what needs no unit: a no-op, a copy, or a plain load or store.
    pub class: Option<Class>,
    /// Without those that only form the address.
    pub inputs: Registers,
    pub outputs: Registers,
    pub memory: Option<MemoryOperand>,
    /// The width of its widest vector or floating-point register, or 0.
    pub vector_bits: u16,
    /// Issued as one with the operation before it, as a branch is with its comparison.
    pub fused: bool,
    pub transfer: Transfer,
}

impl Operation {
    pub(super) fn load(&self) -> Option<&MemoryOperand> {
        self.memory.as_ref().filter(|memory| memory.loads)
    }

    pub(super) fn store(&self) -> Option<&MemoryOperand> {
        self.memory.as_ref().filter(|memory| memory.stores)
    }
}
