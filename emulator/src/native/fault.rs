//! Turns a fault in generated code into an ordinary exit from it. This runs in a signal handler
//! with the guest's fs, so it touches only the header and the signal's own context.

#![allow(unsafe_code)]

use emul_carrier::SignalInfo;

use super::arena::start_of_arena_at;
use super::exits::ExitId;
use super::header::Header;
use super::routines::EXIT_ROUTINE;
use crate::GuestAddr;
use crate::execution::Fault;

const TRAP_FLAG: i64 = 0x100;
const ALIGNMENT_CHECK_FLAG: i64 = 0x4_0000;

/// Says whether the fault was in generated code. If so, the handler has only to return.
///
/// # Safety
///
/// Only the handler may call it, with the registers of the code that it has interrupted.
pub(crate) unsafe fn intercept_fault(info: &SignalInfo, registers: &mut [i64; 23]) -> bool {
    let pc = registers[libc::REG_RIP as usize] as u64;
    let Some(start) = start_of_arena_at(pc) else { return false };
    // SAFETY: this thread was running generated code, so its engine holds no reference to the header.
    let header = unsafe { &mut *(start as *mut Header) };
    if step_over_misalignment(info, &mut registers[libc::REG_EFL as usize], header) {
        return true;
    }
    if registers[libc::REG_EFL as usize] & TRAP_FLAG != 0 {
        registers[libc::REG_EFL as usize] &= !TRAP_FLAG;
        header.trap_flag_seen = 1;
        if (info.signal(), info.code()) == (libc::SIGTRAP, libc::TRAP_TRACE) {
            return true;
        }
    }
    header.fault = Fault {
        signal: info.signal(),
        code: info.code(),
        address: GuestAddr(info.address()),
        trap_number: registers[libc::REG_TRAPNO as usize] as u64,
        error_code: registers[libc::REG_ERR as usize] as u64,
    };
    header.fault_address_in_code = pc;
    header.exit = ExitId::FAULT.0;
    registers[libc::REG_RIP as usize] = (start + u64::from(EXIT_ROUTINE.0)) as i64;
    true
}

/// Generated code makes misaligned accesses of its own, so a guest that sets the alignment-check
/// flag, as the JVM does to identify the processor, gets no faults from it. Each such instruction
/// is stepped over with the flag clear. Says whether that was all there was to this signal.
fn step_over_misalignment(info: &SignalInfo, flags: &mut i64, header: &mut Header) -> bool {
    let cause = (info.signal(), info.code());
    if std::mem::take(&mut header.alignment_check_suspended) != 0 {
        *flags = *flags & !TRAP_FLAG | ALIGNMENT_CHECK_FLAG;
        return cause == (libc::SIGTRAP, libc::TRAP_TRACE);
    }
    let is_checked =
        *flags & ALIGNMENT_CHECK_FLAG != 0 && cause == (libc::SIGBUS, libc::BUS_ADRALN);
    if is_checked {
        *flags = *flags & !ALIGNMENT_CHECK_FLAG | TRAP_FLAG;
        header.alignment_check_suspended = 1;
    }
    is_checked
}
