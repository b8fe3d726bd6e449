//! Frees rax, rcx, rdx and rbx for code that needs more than the two scratch registers.
//!
//! The guest's values go to the header. The code may neither fault nor stop until they are back.

use crate::native::asm::{Asm, Mem};
use crate::native::header::slot;
use crate::registers::Gpr;

/// The first so many of the four. Every way out of the code must [restore](Self::restore) them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(in crate::native) struct Spilled(usize);

impl Spilled {
    pub(in crate::native) const NONE: Self = Self(0);
    pub(in crate::native) const RAX: Self = Self(1);
    pub(in crate::native) const UP_TO_RCX: Self = Self(2);
    pub(in crate::native) const ALL: Self = Self(4);

    /// Saves those of `more` that are not saved yet.
    pub(in crate::native) fn extend(self, asm: &mut Asm, more: Self) -> Self {
        Gpr::ALL[self.0..more.0].iter().for_each(|&register| asm.save(home(register), register));
        more
    }

    /// Leaves the flags alone.
    pub(in crate::native) fn restore(self, asm: &mut Asm) {
        Gpr::ALL[..self.0].iter().for_each(|&register| asm.mov(register, home(register)));
    }
}

/// Saves the registers around `body`, which is given what to restore if it has another way out.
pub(in crate::native) fn with_spilled<T>(
    asm: &mut Asm,
    registers: Spilled,
    body: impl FnOnce(&mut Asm, Spilled) -> T,
) -> T {
    let spilled = Spilled::NONE.extend(asm, registers);
    let result = body(asm, spilled);
    spilled.restore(asm);
    result
}

fn home(register: Gpr) -> Mem {
    slot!(spills).plus(register as usize * 8)
}
