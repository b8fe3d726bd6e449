//! The guest's permissions, and the signals that its instructions raise.

use libc::{PROT_EXEC, PROT_READ, PROT_WRITE, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
use unicorn_engine_sys::uc_error;

use super::blocks::fetch;
use super::decode::End;
use super::run::Run;
use super::vm::Hooks;
use crate::execution::{Fault, Stop};
use crate::{Architecture, Foreign, GuestAddr, Note};

const SEGV_MAPERR: i32 = 1;
const SEGV_ACCERR: i32 = 2;
const ILL_ILLOPC: i32 = 1;
const ILL_ILLOPN: i32 = 2;
const FPE_INTDIV: i32 = 1;

/// x86's trap numbers.
const DIVIDE_ERROR: u32 = 0;
const DEBUG: u32 = 1;
const INVALID_OPCODE: u32 = 6;
const PAGE_FAULT: u64 = 14;
/// Unicorn's numbers for the exceptions of the others.
const ARM_UNDEFINED: u32 = 1;
const ARM_SYSTEM_CALL: u32 = 2;
const RISCV_ILLEGAL: u32 = 2;
const RISCV_SYSTEM_CALL: u32 = 8;

/// AArch64 ignores the top byte of a data address.
const UNTAGGED: u64 = u64::MAX >> 8;

impl Run<'_, '_> {
    pub(super) fn untagged(&self, address: u64) -> u64 {
        let is_arm = self.file.architecture == Architecture::Foreign(Foreign::Aarch64);
        if is_arm { address & UNTAGGED } else { address }
    }

    pub(super) fn look_up(&mut self, address: u64, wanted: i32) -> Option<(u64, i32)> {
        let address = if wanted == PROT_EXEC { address } else { self.untagged(address) };
        let rights = self.pages.rights(address, wanted, self.context.memory);
        if rights.is_none() {
            self.denied = Some((self.page_fault(address, wanted), wanted));
        }
        Some((address, rights?))
    }

    pub(super) fn page_fault(&self, address: u64, wanted: i32) -> Fault {
        let rights = self.context.memory.rights(GuestAddr(address));
        let (signal, code) = match rights {
            Some(it) if it.protection == 0 || (it.protection | PROT_READ) & wanted == 0 => {
                (SIGSEGV, SEGV_ACCERR)
            }
            Some(it) if it.is_from_file => (SIGBUS, libc::BUS_ADRERR),
            _ => (SIGSEGV, SEGV_MAPERR),
        };
        let kind = match wanted {
            PROT_WRITE => 0x6,
            PROT_EXEC => 0x14,
            _ => 0x4,
        };
        let error_code =
            kind | u64::from(code == SEGV_ACCERR && rights.is_some_and(|it| it.protection != 0));
        Fault { signal, code, address: GuestAddr(address), trap_number: PAGE_FAULT, error_code }
    }

    /// The instruction at `pc` has raised a signal instead of running.
    pub(super) fn fault(&mut self, pc: u64, fault: Fault) {
        self.cut_short(pc);
        self.halt(pc, Stop::Fault(fault));
    }

    pub(super) fn refuse(&mut self, pc: u64) {
        let bytes = fetch(pc, self.context.memory);
        if let Some(what) = self.blocks.decoder.describe_unsupported(&bytes, pc) {
            let function = self.context.tool.function_name(GuestAddr(pc));
            self.context.meter.note(Note::Refusal(format!(
                "{what}, at {pc:#x} in {function}, is not supported by the Unicorn engine, and raised SIGILL"
            ).into()));
        }
        let code =
            if self.file.architecture == Architecture::X86_64 { ILL_ILLOPN } else { ILL_ILLOPC };
        let (address, trap_number) = (GuestAddr(pc), INVALID_OPCODE.into());
        self.fault(pc, Fault { signal: SIGILL, code, address, trap_number, error_code: 0 });
    }

    pub(super) fn take_exception(&mut self, number: u32) {
        use Architecture::{Foreign as Other, X86_64};
        let architecture = self.file.architecture;
        // On RISC-V Unicorn has moved on by four bytes, whatever the instruction's size.
        let moved = if architecture == Other(Foreign::Riscv64) { 4 } else { 0 };
        let pc = self.cpu.read(self.file.pc).wrapping_sub(moved);
        let is_call = self.current.as_ref().is_some_and(|it| matches!(it.end, End::Syscall));
        let (signal, code, address) = match (architecture, number) {
            (Other(Foreign::Aarch64), ARM_SYSTEM_CALL)
            | (Other(Foreign::Riscv64), RISCV_SYSTEM_CALL)
                if is_call =>
            {
                return self.system_call();
            }
            (Other(Foreign::Aarch64), ARM_UNDEFINED)
            | (Other(Foreign::Riscv64), RISCV_ILLEGAL)
            | (X86_64, INVALID_OPCODE) => return self.refuse(pc),
            (X86_64, DIVIDE_ERROR) => (SIGFPE, FPE_INTDIV, pc),
            (X86_64, DEBUG) => (SIGTRAP, libc::TRAP_TRACE, pc),
            (X86_64, _) => (SIGSEGV, libc::SI_KERNEL, 0),
            // Permissions are not Unicorn's business, which leaves misaligned atomics.
            (Other(_), _) => (SIGBUS, libc::BUS_ADRALN, pc),
        };
        let (address, trap_number) = (GuestAddr(address), number.into());
        self.fault(pc, Fault { signal, code, address, trap_number, error_code: 0 });
    }

    /// Unicorn has returned without being asked to.
    pub(super) fn stopped_by_itself(&mut self, status: uc_error) {
        let pc = self.cpu.read(self.file.pc);
        match self.denied.take() {
            Some((mut fault, PROT_EXEC)) => {
                // Unicorn names only the page.
                fault.address = fault.address.max(GuestAddr(pc));
                match &self.current {
                    Some(block) if block.code.contains(&pc) => self.cut_short(pc),
                    _ => self.leave(pc),
                }
                self.halt(pc, Stop::Fault(fault));
            }
            Some((fault, _)) => self.fault(pc, fault),
            None if status == uc_error::INSN_INVALID => self.refuse(pc),
            None => panic!("Unicorn stopped at {pc:#x} for no known reason: {status}"),
        }
    }
}
