//! All that the Linux layer needs to know about a guest's architecture.

pub(super) mod cache;
pub(super) mod foreign;
pub(super) mod x86_64;

use self::cache::Cache;
use self::foreign::ForeignCpu;
use super::address_space::AddressSpace;
use super::call::Call;
use super::clock::Clock;
use super::host::SysResult;
use super::signal::{HandlerEntry, SavedSignalState};
use crate::execution::Query;
use crate::registers::{Gpr, Registers};
use crate::{Architecture, CpuLevel, EngineKind, Foreign, GuestAddr, HostCpu, Launch, LaunchError};

/// The processor that the guest is shown.
pub(super) enum Cpu {
    X86(x86_64::X86Cpu),
    Foreign(ForeignCpu),
}

impl Cpu {
    pub(super) fn new(architecture: Architecture, launch: &Launch) -> Result<Self, LaunchError> {
        match architecture {
            Architecture::Foreign(foreign) => Ok(Self::Foreign(ForeignCpu::new(foreign))),
            _ if launch.engine == EngineKind::Unicorn && launch.cpu != CpuLevel::V2 => {
                let (wanted, only) = (launch.cpu, CpuLevel::V2);
                Err(LaunchError::Setup(format!("the Unicorn engine offers {only}, not {wanted}")))
            }
            Architecture::X86_64 => {
                if launch.engine == EngineKind::Native {
                    HostCpu::get().check().map_err(LaunchError::Setup)?;
                }
                x86_64::X86Cpu::new(launch.cpu).map(Self::X86)
            }
        }
    }

    pub(super) fn foreign(&self) -> Option<Foreign> {
        match self {
            Self::X86(_) => None,
            Self::Foreign(cpu) => Some(cpu.architecture),
        }
    }

    pub(super) fn xcr0(&self) -> u64 {
        match self {
            Self::X86(cpu) => cpu.xcr0(),
            Self::Foreign(_) => 0,
        }
    }

    /// From the first level to the last.
    pub(super) fn caches(&mut self) -> Vec<Cache> {
        match self {
            Self::X86(cpu) => cpu.caches(),
            Self::Foreign(_) => x86_64::fixed_caches(),
        }
    }

    /// Maps the code that the kernel lends to every process, apart from the vDSO.
    pub(super) fn map_support_code(&mut self, memory: &mut AddressSpace) -> SysResult<()> {
        match self {
            Self::X86(_) => Ok(()),
            Self::Foreign(cpu) => cpu.map_signal_return(memory),
        }
    }

    pub(super) fn initial_registers(&self, entry: GuestAddr, stack: GuestAddr) -> Registers {
        match self {
            Self::X86(_) => Registers::X86(x86_64::initial_registers(entry, stack)),
            Self::Foreign(cpu) => Registers::Foreign(cpu.initial_registers(entry, stack)),
        }
    }

    /// The values of `AT_PLATFORM`, `AT_HWCAP`, `AT_HWCAP2` and `AT_MINSIGSTKSZ`.
    pub(super) fn auxiliary_values(&mut self) -> AuxiliaryValues {
        match self {
            Self::X86(cpu) => cpu.auxiliary_values(),
            Self::Foreign(cpu) => cpu.auxiliary_values(),
        }
    }

    /// Saves the registers on the guest's stack, and sets them up to run a signal handler.
    pub(super) fn enter_handler(
        &self,
        registers: &mut Registers,
        memory: &AddressSpace,
        entry: &HandlerEntry,
    ) -> SysResult<()> {
        match (self, registers) {
            (Self::Foreign(cpu), Registers::Foreign(registers)) => {
                foreign::push_signal_frame(registers, memory, entry, cpu.signal_return)
            }
            (_, registers) => {
                x86_64::push_signal_frame(registers.x86(), memory, entry, self.xcr0())
            }
        }
    }

    /// The registers and signal state in the frame that `rt_sigreturn` was called on.
    pub(super) fn leave_handler(
        &self,
        registers: &Registers,
        memory: &AddressSpace,
    ) -> SysResult<(Registers, SavedSignalState)> {
        match registers {
            Registers::X86(registers) => x86_64::read_signal_frame(registers, memory, self.xcr0())
                .map(|(restored, state)| (Registers::X86(restored), state)),
            Registers::Foreign(registers) => foreign::read_signal_frame(registers, memory)
                .map(|(restored, state)| (Registers::Foreign(Box::new(restored)), state)),
        }
    }
}

/// What a thread may ask the machine about, beside its processor.
pub(super) struct MachineState<'a> {
    pub clock: &'a Clock,
    pub core: u32,
    /// How many the thread has executed.
    #[cfg(feature = "unicorn")]
    pub instructions: u64,
    pub random: &'a mut dyn FnMut() -> u64,
}

impl Cpu {
    /// Gives a thread the result of an instruction that asks about the machine.
    pub(super) fn answer(&mut self, query: Query, registers: &mut Registers, state: MachineState) {
        match (self, query) {
            #[cfg(feature = "unicorn")]
            (_, Query::SystemRegister { number, into }) => {
                foreign::system_registers::read(number, into, registers, &state)
            }
            (Self::X86(cpu), _) => x86_64::answer(cpu, query, registers.x86(), state),
            (Self::Foreign(_), _) => {}
        }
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
        match self {
            Self::X86(registers) => x86_64::pending_call(registers),
            Self::Foreign(registers) => foreign::pending_call(registers),
        }
    }

    pub(super) fn set_call_result(&mut self, result: u64) {
        match self {
            Self::X86(registers) => registers[Gpr::Rax] = result,
            Self::Foreign(registers) => registers.general[registers.roles().argument] = result,
        }
    }

    /// The general registers as `ptrace` gives them, which only x86-64 guests may use.
    pub(super) fn as_traced(&self) -> Vec<u8> {
        match self {
            Self::X86(registers) => x86_64::traced_registers(registers),
            Self::Foreign(_) => Vec::new(),
        }
    }

    /// How a seccomp filter knows the architecture.
    pub(super) fn audit_architecture(&self) -> u32 {
        const LITTLE_ENDIAN_64_BITS: u32 = 0xc000_0000;
        let machine = match self.architecture() {
            Architecture::X86_64 => libc::EM_X86_64,
            Architecture::Foreign(Foreign::Aarch64) => libc::EM_AARCH64,
            Architecture::Foreign(Foreign::Riscv64) => libc::EM_RISCV,
        };
        LITTLE_ENDIAN_64_BITS | u32::from(machine)
    }

    /// The size of the instruction that makes a system call.
    pub(super) fn call_instruction_size(&self) -> u64 {
        if matches!(self, Self::X86(_)) { 2 } else { 4 }
    }

    /// The bytes below the stack pointer that a signal frame must leave alone.
    pub(super) fn red_zone(&self) -> u64 {
        if matches!(self, Self::X86(_)) { 128 } else { 0 }
    }

    pub(super) fn set_program_counter(&mut self, address: GuestAddr) {
        match self {
            Self::X86(registers) => registers.rip = address,
            Self::Foreign(registers) => registers.pc = address,
        }
    }

    pub(super) fn set_stack_pointer(&mut self, address: GuestAddr) {
        match self {
            Self::X86(registers) => registers[Gpr::Rsp] = address.0,
            Self::Foreign(registers) => registers.general[registers.roles().stack] = address.0,
        }
    }

    pub(super) fn set_thread_pointer(&mut self, address: u64) {
        const RISCV_TP: usize = 4;
        match self {
            Self::X86(registers) => registers.fs_base = address,
            Self::Foreign(registers) => match registers.architecture {
                Foreign::Aarch64 => registers.thread_pointer = address,
                Foreign::Riscv64 => registers.general[RISCV_TP] = address,
            },
        }
    }
}
