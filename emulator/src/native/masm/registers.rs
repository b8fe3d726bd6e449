//! Borrowing registers and flags from the guest, and giving them back.
//!
//! Everything is lazy: a register goes to the header only when instrumentation needs it, and
//! comes back only when a guest instruction does. Between blocks the state is always the same, so
//! that any block can jump to any other: r9, r10 and r11 are borrowed, and the flags are the
//! guest's unless they are dead.
//!
//! Nothing here changes the processor's flags, except to restore the guest's.

use super::paths::PathState;
use super::{Masm, Spilled, with_spilled};
use crate::execution::ARENA_SIZE;
use crate::native::accesses::{Address, Segment};
use crate::native::asm::{Asm, Mem, Size};
use crate::native::decode::{GprSet, GuestInstruction};
use crate::native::exits::{BORROWED, SavedRegisters};
use crate::native::header::{CLOCK, T0, T1, slot};
use crate::registers::Gpr;

/// Where the guest's value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Location {
    Processor,
    Both,
    Header,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flags {
    At(Location),
    /// Overwritten, but the recipe will set them again.
    Recomputable,
    /// Overwritten while nothing needed them.
    Lost,
}

/// The `cmp` or `test` that set the flags, while its operands are unchanged. Running it again is
/// a tenth of the work of saving and restoring them.
#[derive(Clone, Copy, Debug)]
struct Recipe {
    bytes: [u8; 8],
    length: u8,
    operands: GprSet,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct State {
    pub path: PathState,
    registers: [Location; 3],
    flags: Flags,
    recipe: Option<Recipe>,
    lent: Option<Gpr>,
    rebased: Option<Gpr>,
}

impl State {
    pub(super) const BETWEEN_BLOCKS: Self = Self {
        path: PathState::START,
        registers: [Location::Header; 3],
        flags: Flags::At(Location::Processor),
        recipe: None,
        lent: None,
        rebased: None,
    };
    const AT_INDIRECT: Self = Self { flags: Flags::At(Location::Header), ..Self::BETWEEN_BLOCKS };

    pub(super) fn saved(&self) -> SavedRegisters {
        let borrowed =
            (0..3).map(|index| u8::from(self.registers[index] == Location::Header) << index).sum();
        SavedRegisters {
            borrowed,
            flags_saved: self.flags == Flags::At(Location::Header),
            lent: self.lent,
            rebased: self.rebased,
        }
    }

    /// Recovery cannot follow a recipe.
    pub(super) fn is_recoverable(&self) -> bool {
        self.flags != Flags::Recomputable
    }

    /// Whether the flags can be overwritten at no cost.
    pub(super) fn flags_are_free(&self) -> bool {
        self.flags != Flags::At(Location::Processor)
    }
}

fn index(register: Gpr) -> usize {
    register as usize - Gpr::R9 as usize
}

fn home(register: Gpr) -> Mem {
    slot!(borrowed).plus(index(register) * 8)
}

impl Masm<'_> {
    /// For code that other blocks jump to.
    pub(in crate::native) fn assume_between_blocks(&mut self) {
        self.state = State::BETWEEN_BLOCKS;
    }

    /// For code that returns and indirect transfers lead to. They leave the flags in the header.
    pub(in crate::native) fn assume_indirect(&mut self) {
        self.state = State::AT_INDIRECT;
    }

    /// Takes any other register for the code of `body`, which may fault.
    pub(in crate::native) fn with_lent(&mut self, register: Gpr, body: impl FnOnce(&mut Self)) {
        self.code.hot.save(slot!(lent), register);
        self.state.lent = Some(register);
        body(self);
        self.state.lent = None;
        self.code.hot.mov(register, slot!(lent));
    }

    /// Adds the guest's gs base to a pointer for the code of `body`, which may fault or move it.
    pub(in crate::native) fn with_rebased(&mut self, pointer: Gpr, body: impl FnOnce(&mut Self)) {
        self.borrow(T0);
        self.code.hot.mov(T0, slot!(guest_gs));
        self.code.hot.lea(Size::Qword, pointer, Mem::at(pointer, 0).indexed(T0, 1));
        self.state.rebased = Some(pointer);
        body(self);
        self.state.rebased = None;
        // Subtracts without changing the flags.
        self.code.hot.not(T0);
        self.code.hot.lea(Size::Qword, pointer, Mem::at(pointer, 1).indexed(T0, 1));
    }

    fn write_back(&mut self, register: Gpr) {
        let place = &mut self.state.registers[index(register)];
        if *place == Location::Processor {
            *place = Location::Both;
            self.code.hot.save(home(register), register);
        }
    }

    /// Takes a scratch register from the guest, or brings the clock back into its own.
    pub(in crate::native) fn borrow(&mut self, register: Gpr) {
        self.write_back(register);
        let place = std::mem::replace(&mut self.state.registers[index(register)], Location::Header);
        if register == CLOCK && place != Location::Header {
            self.code.hot.mov(CLOCK, slot!(parked_clock));
        }
    }

    pub(in crate::native) fn borrow_all(&mut self) {
        BORROWED.into_iter().for_each(|register| self.borrow(register));
    }

    fn give_back(&mut self, register: Gpr, with_value: bool) {
        if self.state.registers[index(register)] == Location::Header {
            if register == CLOCK {
                self.code.hot.save(slot!(parked_clock), CLOCK);
            }
            if with_value {
                self.code.hot.mov(register, home(register));
                self.state.registers[index(register)] = Location::Both;
            }
        }
    }

    /// Lets instrumentation overwrite the flags, of which `live` are still needed.
    pub(in crate::native) fn free_flags(&mut self, live: u8) {
        self.state.flags = match self.state.flags {
            Flags::At(Location::Processor) if live == 0 => Flags::Lost,
            Flags::At(Location::Processor) if self.state.recipe.is_some() => Flags::Recomputable,
            Flags::At(Location::Processor) => return self.save_flags(),
            Flags::At(_) => Flags::At(Location::Header),
            overwritten => overwritten,
        };
    }

    /// Puts the flags in the header, and lets instrumentation overwrite the processor's.
    pub(in crate::native) fn save_flags(&mut self) {
        self.recompute_flags();
        if matches!(self.state.flags, Flags::At(Location::Processor) | Flags::Lost) {
            self.with_rax(|asm| {
                asm.flags_to_ax();
                asm.store(Size::Dword, slot!(flags), Gpr::Rax);
            });
        }
        self.state.flags = Flags::At(Location::Header);
    }

    pub(in crate::native) fn restore_flags(&mut self) {
        self.recompute_flags();
        if self.state.flags == Flags::At(Location::Header) {
            self.with_rax(|asm| {
                asm.load(Size::Dword, Gpr::Rax, slot!(flags));
                asm.flags_from_ax();
            });
            self.state.flags = Flags::At(Location::Both);
        }
    }

    /// Needed before anything that can stop, since recovery cannot follow a recipe.
    pub(in crate::native) fn recompute_flags(&mut self) {
        if let Some(recipe) = self.state.recipe.filter(|_| self.state.flags == Flags::Recomputable)
        {
            self.code.hot.raw(&recipe.bytes[..recipe.length.into()]);
            self.state.flags = Flags::At(Location::Processor);
        }
    }

    /// [`Self::free_flags`] for code that can stop while it has them.
    pub(in crate::native) fn free_flags_recoverably(&mut self, live: u8) {
        self.recompute_flags();
        self.state.recipe = None;
        self.free_flags(live);
    }

    /// `T0` must hold nothing but perhaps the guest's value.
    fn with_rax(&mut self, body: impl FnOnce(&mut Asm)) {
        let asm = &mut self.code.hot;
        if self.state.registers[index(T0)] == Location::Header {
            asm.mov(T0, Gpr::Rax);
            body(asm);
            asm.mov(Gpr::Rax, T0);
        } else {
            with_spilled(asm, Spilled::RAX, |asm, _| body(asm));
        }
    }

    /// Restores the flags if the instruction reads them, or changes some and passes others on.
    pub(in crate::native) fn prepare_flags(
        &mut self,
        instruction: &GuestInstruction,
        live_after: u8,
    ) {
        let effects = instruction.flags;
        if effects.read != 0 || effects.changed != 0 && live_after & !effects.killed != 0 {
            self.restore_flags();
        }
        self.recompute_flags();
    }

    pub(in crate::native) fn prepare_registers(&mut self, instruction: &GuestInstruction) {
        for register in BORROWED.into_iter().filter(|&register| instruction.uses(register)) {
            self.give_back(register, instruction.reads.contains(register));
        }
    }

    /// Follows what a guest instruction has just done.
    pub(in crate::native) fn executed(&mut self, instruction: &GuestInstruction, bytes: &[u8]) {
        for register in
            BORROWED.into_iter().filter(|&register| instruction.writes.contains(register))
        {
            self.state.registers[index(register)] = Location::Processor;
        }
        if instruction.flags.changed != 0 {
            self.state.flags = Flags::At(Location::Processor);
            self.state.recipe = recipe(instruction, bytes);
        } else if self
            .state
            .recipe
            .is_some_and(|recipe| recipe.operands.0 & instruction.writes.0 != 0)
        {
            self.state.recipe = None;
        }
    }

    /// Reaches the state between blocks.
    pub(in crate::native) fn leave_block(&mut self, live: u8) {
        if live != 0 {
            self.restore_flags();
        }
        self.borrow_all();
    }

    /// A guest address as an operand relative to `rip`, if all of the arena can reach it.
    pub(in crate::native) fn within_reach(&self, address: u64) -> Option<i32> {
        let offset = i32::try_from(address.wrapping_sub(self.code.arena_start()) as i64).ok()?;
        offset.checked_sub(ARENA_SIZE as i32).map(|_| offset)
    }

    /// An operand for a guest address. Borrows every register, and may fill both scratch ones.
    pub(in crate::native) fn operand(&mut self, address: Address) -> Mem {
        self.write_back(T0);
        self.write_back(T1);
        self.borrow(CLOCK);
        let operand = match address.constant() {
            Some(constant) => self.constant_operand(constant),
            None => self.register_operand(address),
        };
        self.borrow_all();
        let Some(segment) = address.segment else { return operand };
        let asm = &mut self.code.hot;
        asm.lea(Size::Qword, T0, operand);
        asm.mov(T1, if segment == Segment::Fs { slot!(guest_fs) } else { slot!(guest_gs) });
        Mem::at(T0, 0).indexed(T1, 1)
    }

    fn constant_operand(&mut self, address: u64) -> Mem {
        if let Ok(address) = i32::try_from(address as i64) {
            Mem::absolute(address)
        } else if let Some(offset) = self.within_reach(address) {
            Mem::arena(offset)
        } else {
            self.code.hot.constant(T0, address);
            Mem::at(T0, 0)
        }
    }

    fn register_operand(&mut self, address: Address) -> Mem {
        let spare = if address.base == Some(T0) || address.index == Some(T0) { T1 } else { T0 };
        let [base, mut index] = [address.base, address.index].map(|register| {
            register.map(|register| match register {
                CLOCK => {
                    self.code.hot.mov(spare, home(CLOCK));
                    spare
                }
                T0 | T1 => {
                    self.give_back(register, true);
                    register
                }
                _ => register,
            })
        });
        if address.byte_index {
            self.code.hot.load(Size::Byte, T0, Gpr::Rax);
            index = Some(T0);
        }
        let mut operand = match base {
            Some(base) => Mem::at(base, address.displacement as i32),
            None if index.is_none() => return self.constant_operand(address.displacement),
            None => Mem::absolute(address.displacement as i32),
        };
        if let Some(index) = index {
            operand = operand.indexed(index, address.scale);
        }
        if address.narrow {
            self.code.hot.lea(Size::Dword, T0, operand);
            return Mem::at(T0, 0);
        }
        operand
    }

    /// Borrows every register, and puts the guest's value of one in `T0`.
    pub(in crate::native) fn load_guest_register(&mut self, register: Gpr) {
        let is_present = !BORROWED.contains(&register)
            || register != CLOCK && self.state.registers[index(register)] != Location::Header;
        self.borrow_all();
        if !is_present {
            self.code.hot.mov(T0, home(register));
        } else if register != T0 {
            self.code.hot.mov(T0, register);
        }
    }
}

fn recipe(instruction: &GuestInstruction, bytes: &[u8]) -> Option<Recipe> {
    use iced_x86::Mnemonic::{Cmp, Test};
    let repeatable = matches!(instruction.decoded.mnemonic(), Cmp | Test)
        && instruction.accesses[0].is_none()
        && !BORROWED.into_iter().any(|register| instruction.uses(register));
    let mut recipe =
        Recipe { bytes: [0; 8], length: instruction.length, operands: instruction.reads };
    recipe.bytes.get_mut(..bytes.len()).filter(|_| repeatable)?.copy_from_slice(bytes);
    Some(recipe)
}
