//! Where each architecture keeps arguments, results and client requests.

use crate::linux::AddressSpace;
use crate::registers::{ForeignRegisters, Gpr, Registers};
use crate::{Foreign, GuestAddr};

const X86_ARGUMENTS: [Gpr; 6] = [Gpr::Rdi, Gpr::Rsi, Gpr::Rdx, Gpr::Rcx, Gpr::R8, Gpr::R9];

const FOREIGN_ARGUMENTS: usize = 8;
/// The size of a return address.
pub(crate) const RETURN_SLOT: u64 = 8;

/// The numbers of the general registers that have a role.
pub(crate) struct Roles {
    pub stack: usize,
    pub link: usize,
    /// The first argument, and the result. The other arguments follow it.
    pub argument: usize,
    pub system_call: usize,
    request: usize,
    answer: usize,
}

impl Foreign {
    pub(crate) const fn roles(self) -> Roles {
        match self {
            Self::Aarch64 => {
                Roles { stack: 31, link: 30, argument: 0, system_call: 8, request: 4, answer: 3 }
            }
            Self::Riscv64 => {
                Roles { stack: 2, link: 1, argument: 10, system_call: 17, request: 14, answer: 13 }
            }
        }
    }
}

impl ForeignRegisters {
    pub(crate) fn roles(&self) -> Roles {
        self.architecture.roles()
    }
}

impl Registers {
    pub(crate) fn program_counter(&self) -> GuestAddr {
        match self {
            Self::X86(registers) => registers.rip,
            Self::Foreign(registers) => registers.pc,
        }
    }

    pub(crate) fn stack_pointer(&self) -> GuestAddr {
        match self {
            Self::X86(registers) => GuestAddr(registers[Gpr::Rsp]),
            Self::Foreign(registers) => GuestAddr(registers.general[registers.roles().stack]),
        }
    }

    /// How far below the stack pointer the call graph takes a function's return address to be on
    /// entry. With a link register, that is where a call would have pushed it.
    pub(crate) fn return_slot_offset(&self) -> u64 {
        if matches!(self, Self::X86(_)) { 0 } else { RETURN_SLOT }
    }

    /// An integer argument of the function just entered, or else its place on the stack.
    pub(crate) fn argument(&self, index: usize) -> Result<u64, GuestAddr> {
        match self {
            Self::X86(registers) => match X86_ARGUMENTS.get(index) {
                Some(&register) => Ok(registers[register]),
                None => Err(self.stack_pointer() + 8 * (index - X86_ARGUMENTS.len() + 1) as u64),
            },
            Self::Foreign(registers) => match index.checked_sub(FOREIGN_ARGUMENTS) {
                None => Ok(registers.general[registers.roles().argument + index]),
                Some(place) => Err(self.stack_pointer() + 8 * place as u64),
            },
        }
    }

    pub(crate) fn return_value(&self) -> u64 {
        match self {
            Self::X86(registers) => registers[Gpr::Rax],
            Self::Foreign(registers) => registers.general[registers.roles().argument],
        }
    }

    /// Does what a `ret` at a function's first instruction would, with this result. Says whether
    /// the return address could be read.
    pub(crate) fn return_from_entry(&mut self, result: u64, memory: &AddressSpace) -> bool {
        let mut address = [0; 8];
        let is_readable = memory.read(self.stack_pointer(), &mut address).is_ok();
        match self {
            Self::X86(registers) if is_readable => {
                registers.rip = GuestAddr(u64::from_le_bytes(address));
                registers[Gpr::Rsp] += 8;
                registers[Gpr::Rax] = result;
            }
            Self::X86(_) => {}
            Self::Foreign(registers) => {
                let roles = registers.roles();
                registers.pc = GuestAddr(registers.general[roles.link]);
                registers.general[roles.argument] = result;
                return true;
            }
        }
        is_readable
    }

    /// The address of a client request's six words.
    pub(crate) fn client_request(&self) -> GuestAddr {
        match self {
            Self::X86(registers) => GuestAddr(registers[Gpr::Rax]),
            Self::Foreign(registers) => GuestAddr(registers.general[registers.roles().request]),
        }
    }

    pub(crate) fn answer_client_request(&mut self, answer: u64) {
        match self {
            Self::X86(registers) => registers[Gpr::Rdx] = answer,
            Self::Foreign(registers) => registers.general[registers.roles().answer] = answer,
        }
    }
}
