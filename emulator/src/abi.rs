//! Where each architecture keeps arguments, results and client requests.

use crate::GuestAddr;
use crate::linux::AddressSpace;
use crate::registers::{Gpr, Registers};

const X86_ARGUMENTS: [Gpr; 6] = [Gpr::Rdi, Gpr::Rsi, Gpr::Rdx, Gpr::Rcx, Gpr::R8, Gpr::R9];

impl Registers {
    pub(crate) fn program_counter(&self) -> GuestAddr {
        match self {
            Self::X86(registers) => registers.rip,
        }
    }

    pub(crate) fn stack_pointer(&self) -> GuestAddr {
        match self {
            Self::X86(registers) => GuestAddr(registers[Gpr::Rsp]),
        }
    }

    /// An integer argument of the function just entered, or else its place on the stack.
    pub(crate) fn argument(&self, index: usize) -> Result<u64, GuestAddr> {
        match self {
            Self::X86(registers) => match X86_ARGUMENTS.get(index) {
                Some(&register) => Ok(registers[register]),
                None => Err(self.stack_pointer() + 8 * (index - X86_ARGUMENTS.len() + 1) as u64),
            },
        }
    }

    pub(crate) fn return_value(&self) -> u64 {
        match self {
            Self::X86(registers) => registers[Gpr::Rax],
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
        }
        is_readable
    }

    /// The address of a client request's six words.
    pub(crate) fn client_request(&self) -> GuestAddr {
        match self {
            Self::X86(registers) => GuestAddr(registers[Gpr::Rax]),
        }
    }

    pub(crate) fn answer_client_request(&mut self, answer: u64) {
        match self {
            Self::X86(registers) => registers[Gpr::Rdx] = answer,
        }
    }
}
