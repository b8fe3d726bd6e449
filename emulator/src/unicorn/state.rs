//! Moves a thread's registers into Unicorn and out again.

use unicorn_engine_sys::{RegisterARM64 as Arm, RegisterRISCV as Riscv, RegisterX86 as X86};

use super::vm::Cpu;
use crate::registers::{ForeignRegisters, Registers, X86Registers, XsaveArea};
use crate::{Architecture, Foreign, GuestAddr};

/// Offsets in the part of an [`XsaveArea`] that `fxsave` has too.
const X87_CONTROL: usize = 0;
const X87_STATUS: usize = 2;
const X87_TAGS: usize = 4;
const X87_STACK: usize = 32;
const X87_AND_SSE: u8 = 3;
const EMPTY_TAG: u64 = 3;

/// Unicorn's numbers for an architecture's registers.
pub(super) struct RegisterFile {
    pub architecture: Architecture,
    pub pc: i32,
    pub stack_pointer: i32,
    /// In the order of the instruction encoding.
    pub general: Vec<i32>,
    first_vector: i32,
}

/// Does what a kernel does before it lets programs use floating point.
pub(super) fn enable_features(cpu: Cpu, architecture: Architecture) {
    const OSFXSR_AND_OSXMMEXCPT: u64 = 3 << 9;
    const FLOAT_STATE_DIRTY: u64 = 3 << 13;
    let (register, bits) = match architecture {
        Architecture::X86_64 => (X86::CR4 as i32, OSFXSR_AND_OSXMMEXCPT),
        Architecture::Foreign(Foreign::Riscv64) => (Riscv::MSTATUS as i32, FLOAT_STATE_DIRTY),
        Architecture::Foreign(Foreign::Aarch64) => return,
    };
    cpu.write(register, cpu.read(register) | bits);
}

pub(super) fn x86_flags(cpu: Cpu) -> u64 {
    cpu.read(X86::RFLAGS as i32)
}

pub(super) fn x86_count(cpu: Cpu) -> u64 {
    cpu.read(X86::RCX as i32)
}

impl RegisterFile {
    pub(super) fn of(architecture: Architecture) -> Self {
        let (pc, stack, general, first_vector): (_, _, Vec<i32>, _) = match architecture {
            Architecture::X86_64 => {
                let first = [
                    X86::RAX,
                    X86::RCX,
                    X86::RDX,
                    X86::RBX,
                    X86::RSP,
                    X86::RBP,
                    X86::RSI,
                    X86::RDI,
                ];
                let all =
                    first.map(|it| it as i32).into_iter().chain(X86::R8 as i32..=X86::R15 as i32);
                (X86::RIP as i32, X86::RSP as i32, all.collect(), X86::XMM0 as i32)
            }
            Architecture::Foreign(Foreign::Aarch64) => {
                let last = [Arm::X29, Arm::X30, Arm::SP].map(|it| it as i32);
                let all = (Arm::X0 as i32..=Arm::X28 as i32).chain(last);
                (Arm::PC as i32, Arm::SP as i32, all.collect(), Arm::Q0 as i32)
            }
            Architecture::Foreign(Foreign::Riscv64) => {
                let all = Riscv::X0 as i32..=Riscv::X31 as i32;
                (Riscv::PC as i32, Riscv::X2 as i32, all.collect(), Riscv::F0 as i32)
            }
        };
        Self { architecture, pc, stack_pointer: stack, general, first_vector }
    }

    pub(super) fn load(&self, cpu: Cpu, registers: &mut Registers) {
        self.each_word(registers, |register, value| cpu.write(register, *value));
        match registers {
            Registers::X86(registers) => load_floats(cpu, &registers.extended),
            Registers::Foreign(registers) => (self.first_vector..)
                .zip(registers.vector)
                .for_each(|(it, value)| cpu.write(it, value)),
        }
    }

    pub(super) fn store(&self, cpu: Cpu, registers: &mut Registers, pc: GuestAddr) {
        self.each_word(registers, |register, value| *value = cpu.read(register));
        match registers {
            Registers::X86(registers) => {
                registers.rip = pc;
                store_floats(cpu, &mut registers.extended);
            }
            Registers::Foreign(registers) => {
                registers.pc = pc;
                registers.vector =
                    std::array::from_fn(|it| cpu.read_wide(self.first_vector + it as i32));
            }
        }
    }

    fn each_word(&self, registers: &mut Registers, mut visit: impl FnMut(i32, &mut u64)) {
        let general: &mut [u64] = match registers {
            Registers::X86(X86Registers { general, rflags, fs_base, gs_base, .. }) => {
                visit(X86::RFLAGS as i32, rflags);
                visit(X86::FS_BASE as i32, fs_base);
                visit(X86::GS_BASE as i32, gs_base);
                general
            }
            Registers::Foreign(registers) => {
                let ForeignRegisters { general, float_status, .. } = &mut **registers;
                if self.architecture == Architecture::Foreign(Foreign::Riscv64) {
                    visit(Riscv::FCSR as i32, float_status);
                    return self
                        .general
                        .iter()
                        .zip(general)
                        .for_each(|(&it, value)| visit(it, value));
                }
                visit(Arm::FPSR as i32, float_status);
                visit(Arm::FPCR as i32, &mut registers.float_control);
                visit(Arm::NZCV as i32, &mut registers.flags);
                visit(Arm::TPIDR_EL0 as i32, &mut registers.thread_pointer);
                &mut registers.general
            }
        };
        self.general.iter().zip(general).for_each(|(&register, value)| visit(register, value));
    }
}

/// Each x87 and SSE register but the tags: its number, and its offset and size in the area.
fn x86_floats(x87_status: u64) -> impl Iterator<Item = (i32, usize, usize)> {
    let top = (x87_status >> 11) as usize;
    let stack =
        (0..8).map(move |it| (X86::FP0 as i32 + ((top + it) % 8) as i32, X87_STACK + 16 * it, 10));
    let vectors = (0..16).map(|it| (X86::XMM0 as i32 + it as i32, XsaveArea::XMM + 16 * it, 16));
    let controls = [
        (X86::FPCW, X87_CONTROL, 2),
        (X86::FPSW, X87_STATUS, 2),
        (X86::MXCSR, XsaveArea::MXCSR, 4),
    ];
    controls
        .map(|(register, offset, size)| (register as i32, offset, size))
        .into_iter()
        .chain(stack)
        .chain(vectors)
}

fn load_floats(cpu: Cpu, area: &XsaveArea) {
    let field = |offset: usize, size: usize| {
        let mut bytes = [0; 16];
        bytes[..size].copy_from_slice(&area.0[offset..][..size]);
        u128::from_le_bytes(bytes)
    };
    for (register, offset, size) in x86_floats(field(X87_STATUS, 2) as u64) {
        cpu.write(register, field(offset, size));
    }
    let empty = (0..8).filter(|it| area.0[X87_TAGS] >> it & 1 == 0);
    cpu.write(X86::FPTAG as i32, empty.map(|it| EMPTY_TAG << (2 * it)).sum::<u64>());
}

fn store_floats(cpu: Cpu, area: &mut XsaveArea) {
    for (register, offset, size) in x86_floats(cpu.read(X86::FPSW as i32)) {
        area.0[offset..][..size].copy_from_slice(&cpu.read_wide(register).to_le_bytes()[..size]);
    }
    let tags = cpu.read(X86::FPTAG as i32);
    area.0[X87_TAGS] =
        (0..8).filter(|it| tags >> (2 * it) & 3 != EMPTY_TAG).map(|it| 1 << it).sum();
    area.0[XsaveArea::HEADER] = X87_AND_SSE;
}
