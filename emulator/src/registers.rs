//! A guest thread's registers as plain data, which any host thread can run.

use crate::{Architecture, Foreign, GuestAddr};

#[derive(Clone)]
pub(crate) enum Registers {
    X86(X86Registers),
    Foreign(Box<ForeignRegisters>),
}

impl Registers {
    pub(crate) fn architecture(&self) -> Architecture {
        match self {
            Self::X86(_) => Architecture::X86_64,
            Self::Foreign(registers) => Architecture::Foreign(registers.architecture),
        }
    }

    /// For what only an x86-64 guest can ask for.
    pub(crate) fn x86(&mut self) -> &mut X86Registers {
        match self {
            Self::X86(registers) => registers,
            Self::Foreign(_) => unreachable!("a process has one architecture"),
        }
    }
}

/// AArch64 and RISC-V have much the same registers, and differ in what each is for.
#[derive(Clone)]
pub(crate) struct ForeignRegisters {
    pub architecture: Foreign,
    /// On AArch64 the last is the stack pointer.
    pub general: [u64; 32],
    pub pc: GuestAddr,
    /// On RISC-V only the lower halves exist.
    pub vector: [u128; 32],
    /// `fpsr`, or RISC-V's `fcsr`.
    pub float_status: u64,
    /// The rest are AArch64's alone: `fpcr`, `nzcv` and `tpidr_el0`.
    pub float_control: u64,
    pub flags: u64,
    pub thread_pointer: u64,
}

/// The general registers, numbered as the instruction encoding does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gpr {
    Rax,
    Rcx,
    Rdx,
    Rbx,
    Rsp,
    Rbp,
    Rsi,
    Rdi,
    R8,
    R9,
    R10,
    R11,
    R12,
    R13,
    R14,
    R15,
}

impl Gpr {
    pub(crate) const ALL: [Self; 16] = {
        use Gpr::*;
        [Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi, R8, R9, R10, R11, R12, R13, R14, R15]
    };
}

#[derive(Clone)]
pub(crate) struct X86Registers {
    pub general: [u64; 16],
    pub rip: GuestAddr,
    pub rflags: u64,
    pub fs_base: u64,
    pub gs_base: u64,
    pub extended: Box<XsaveArea>,
}

/// x87, SSE, AVX and AVX-512 state in `xsave`'s standard format. `xrstor` loads it as it is, so
/// whoever fills it from guest memory first checks the header and MXCSR.
#[derive(Clone)]
#[repr(C, align(64))]
pub(crate) struct XsaveArea(pub [u8; Self::SIZE]);

impl XsaveArea {
    /// Up to the end of zmm16-31.
    pub(crate) const SIZE: usize = 2688;
    /// The components that it holds, as bits of XCR0.
    pub(crate) const COMPONENTS: u64 = 0xe7;
    pub(crate) const MXCSR: usize = 24;
    pub(crate) const XMM: usize = 160;
    pub(crate) const HEADER: usize = 512;

    /// The state at the start of a program or a signal handler.
    pub(crate) fn initial() -> Self {
        let mut bytes = [0; Self::SIZE];
        bytes[..2].copy_from_slice(&0x037f_u16.to_le_bytes());
        bytes[Self::MXCSR..][..4].copy_from_slice(&0x1f80_u32.to_le_bytes());
        Self(bytes)
    }
}

impl std::ops::Index<Gpr> for X86Registers {
    type Output = u64;

    fn index(&self, register: Gpr) -> &u64 {
        &self.general[register as usize]
    }
}

impl std::ops::IndexMut<Gpr> for X86Registers {
    fn index_mut(&mut self, register: Gpr) -> &mut u64 {
        &mut self.general[register as usize]
    }
}
