//! AArch64 and RISC-V guests.

pub(in crate::linux) mod calls;
mod signal_frame;
#[cfg(feature = "unicorn")]
pub(super) mod system_registers;

use super::AuxiliaryValues;
use crate::address::PAGE_SIZE;
use crate::linux::address_space::{AddressSpace, MapRequest};
use crate::linux::call::Call;
use crate::linux::host::SysResult;
use crate::registers::ForeignRegisters;
use crate::{Foreign, GuestAddr};
use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
pub(super) use signal_frame::{push_signal_frame, read_signal_frame};
use syscalls::Sysno;

/// As on a Neoverse N1: from `HWCAP_FP` to `HWCAP_ASIMDRDM` without the event stream, and then
/// `HWCAP_LRCPC` and `HWCAP_ASIMDDP`.
const AARCH64_CAPABILITIES: u64 = 0x1ffb | 1 << 15 | 1 << 20;
const RISCV_EXTENSIONS: &[u8] = b"imafdc";

/// `nop`, then `rt_sigreturn`. Unwinders know a signal frame by these very instructions, and look
/// at the address before them.
const AARCH64_SIGNAL_RETURN: [u32; 3] = [0xd503_201f, 0xd280_1168, 0xd400_0001];
const RISCV_SIGNAL_RETURN: [u32; 3] = [0x0000_0013, 0x08b0_0893, 0x0000_0073];

pub(in crate::linux) struct ForeignCpu {
    pub(super) architecture: Foreign,
    /// Where a signal handler returns to.
    pub(super) signal_return: GuestAddr,
}

impl ForeignCpu {
    pub(super) fn new(architecture: Foreign) -> Self {
        Self { architecture, signal_return: GuestAddr(0) }
    }

    pub(super) fn map_signal_return(&mut self, memory: &mut AddressSpace) -> SysResult<()> {
        let code = match self.architecture {
            Foreign::Aarch64 => AARCH64_SIGNAL_RETURN,
            Foreign::Riscv64 => RISCV_SIGNAL_RETURN,
        };
        let page = memory.map(MapRequest::anonymous(0..PAGE_SIZE, PROT_READ | PROT_WRITE, 0))?;
        memory.write(GuestAddr(page), code.map(u32::to_le_bytes).as_flattened())?;
        self.signal_return = GuestAddr(page + 4);
        memory.protect(page..page + PAGE_SIZE, PROT_READ | PROT_EXEC)
    }

    pub(super) fn initial_registers(
        &self,
        pc: GuestAddr,
        stack: GuestAddr,
    ) -> Box<ForeignRegisters> {
        let mut general = [0; 32];
        general[self.architecture.roles().stack] = stack.0;
        Box::new(ForeignRegisters {
            architecture: self.architecture,
            general,
            pc,
            vector: [0; 32],
            float_status: 0,
            float_control: 0,
            flags: 0,
            thread_pointer: 0,
        })
    }

    pub(super) fn auxiliary_values(&self) -> AuxiliaryValues {
        AuxiliaryValues {
            platform: self.architecture.machine(),
            capabilities: match self.architecture {
                Foreign::Aarch64 => AARCH64_CAPABILITIES,
                Foreign::Riscv64 => RISCV_EXTENSIONS.iter().map(|it| 1 << (it - b'a')).sum(),
            },
            more_capabilities: 0,
            signal_stack_size: signal_frame::largest_size(self.architecture),
        }
    }
}

pub(super) fn pending_call(registers: &ForeignRegisters) -> Call {
    let roles = registers.roles();
    let number = registers.general[roles.system_call] as u32 as usize;
    let name = match registers.architecture {
        Foreign::Aarch64 => syscalls::aarch64::Sysno::new(number).map(|call| call.name()),
        Foreign::Riscv64 => syscalls::riscv64::Sysno::new(number).map(|call| call.name()),
    };
    Call {
        name: name.and_then(|name| match name {
            "fstatat" => Some(Sysno::newfstatat),
            _ => name.parse().ok(),
        }),
        number: number as u64,
        arguments: std::array::from_fn(|index| registers.general[roles.argument + index]),
    }
}
