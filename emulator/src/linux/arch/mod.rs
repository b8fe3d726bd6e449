//! All that the Linux layer needs to know about a guest's architecture.

pub(super) mod x86_64;

use syscalls::Sysno;

use super::AddressSpace;
use super::host::SysResult;
use super::signal::{HandlerEntry, SavedSignalState};
use crate::GuestAddr;
use crate::registers::{Gpr, Registers};

/// A system call as the guest made it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Call {
    /// The host's name for it; `None` for one that is newer than emul.
    pub name: Option<Sysno>,
    /// In the guest's numbering.
    pub number: u64,
    pub arguments: [u64; 6],
}

impl Call {
    pub(super) fn address(&self, index: usize) -> GuestAddr {
        GuestAddr(self.arguments[index])
    }

    /// An argument that the kernel declares as `int`.
    pub(super) fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }
}

/// The processor that the guest is shown.
pub(super) enum Cpu {
    X86(x86_64::X86Cpu),
}

impl Cpu {
    pub(super) fn initial_registers(&self, entry: GuestAddr, stack: GuestAddr) -> Registers {
        let Self::X86(_) = self;
        Registers::X86(x86_64::initial_registers(entry, stack))
    }

    /// The values of `AT_PLATFORM`, `AT_HWCAP`, `AT_HWCAP2` and `AT_MINSIGSTKSZ`.
    pub(super) fn auxiliary_values(&mut self) -> AuxiliaryValues {
        let Self::X86(cpu) = self;
        cpu.auxiliary_values()
    }

    /// Saves the registers on the guest's stack, and sets them up to run a signal handler.
    pub(super) fn enter_handler(
        &self,
        registers: &mut Registers,
        memory: &AddressSpace,
        entry: &HandlerEntry,
    ) -> SysResult<()> {
        let (Self::X86(cpu), Registers::X86(registers)) = (self, registers);
        x86_64::push_signal_frame(registers, memory, entry, cpu.xcr0())
    }

    /// The registers and signal state in the frame that `rt_sigreturn` was called on.
    pub(super) fn leave_handler(
        &self,
        registers: &Registers,
        memory: &AddressSpace,
    ) -> SysResult<(Registers, SavedSignalState)> {
        let (Self::X86(cpu), Registers::X86(registers)) = (self, registers);
        let (restored, state) = x86_64::read_signal_frame(registers, memory, cpu.xcr0())?;
        Ok((Registers::X86(restored), state))
    }
}

pub(super) struct AuxiliaryValues {
    pub platform: &'static str,
    pub capabilities: u64,
    pub more_capabilities: u64,
    pub signal_stack_size: u64,
}

impl Registers {
    pub(super) fn pending_call(&self) -> Call {
        let Self::X86(registers) = self;
        x86_64::pending_call(registers)
    }

    pub(super) fn set_call_result(&mut self, result: u64) {
        let Self::X86(registers) = self;
        registers[Gpr::Rax] = result;
    }

    /// The general registers as `ptrace` gives them.
    pub(super) fn as_traced(&self) -> Vec<u8> {
        let Self::X86(registers) = self;
        x86_64::traced_registers(registers)
    }

    /// How a seccomp filter knows the architecture.
    pub(super) fn audit_architecture(&self) -> u32 {
        let Self::X86(_) = self;
        0xc000_003e
    }

    /// The size of the instruction that makes a system call.
    pub(super) fn call_instruction_size(&self) -> u64 {
        let Self::X86(_) = self;
        2
    }

    /// The bytes below the stack pointer that a signal frame must leave alone.
    pub(super) fn red_zone(&self) -> u64 {
        let Self::X86(_) = self;
        128
    }

    pub(super) fn resume_address(&self) -> GuestAddr {
        let Self::X86(registers) = self;
        registers.rip
    }

    pub(super) fn set_resume_address(&mut self, address: GuestAddr) {
        let Self::X86(registers) = self;
        registers.rip = address;
    }

    pub(super) fn stack_address(&self) -> GuestAddr {
        let Self::X86(registers) = self;
        GuestAddr(registers[Gpr::Rsp])
    }

    pub(super) fn set_stack_address(&mut self, address: GuestAddr) {
        let Self::X86(registers) = self;
        registers[Gpr::Rsp] = address.0;
    }

    pub(super) fn set_thread_pointer(&mut self, address: u64) {
        let Self::X86(registers) = self;
        registers.fs_base = address;
    }
}
