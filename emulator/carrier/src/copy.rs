//! Copies to and from guest memory that survive a bad address.

use core::arch::global_asm;

use crate::call::{pointer, pointer_mut};

// After a fault the handler resumes at the end label, with the bytes not copied still in rcx.
global_asm!(
    ".globl emul_copy, emul_copy_instruction, emul_copy_end",
    "emul_copy:",
    "mov rcx, rdx",
    "emul_copy_instruction:",
    "rep movsb",
    "emul_copy_end:",
    "mov rax, rdx",
    "sub rax, rcx",
    "ret",
);

unsafe extern "C" {
    fn emul_copy(to: u64, from: u64, length: usize) -> usize;
    safe static emul_copy_instruction: u8;
    safe static emul_copy_end: u8;
}

/// Where to resume after a fault at `program_counter`, if it is a copy's.
pub(crate) fn recovery_point(program_counter: u64) -> Option<u64> {
    (program_counter == pointer(&emul_copy_instruction)).then(|| pointer(&emul_copy_end))
}

/// Returns how many bytes were copied.
pub fn copy_from_guest(from: u64, to: &mut [u8]) -> usize {
    // SAFETY: the destination is ours, and a fault on the source ends the copy.
    unsafe { emul_copy(pointer_mut(to), from, to.len()) }
}

/// Returns how many bytes were copied.
pub fn copy_to_guest(to: u64, from: &[u8]) -> usize {
    // SAFETY: the guest could store to the same address itself, and a fault ends the copy.
    unsafe { emul_copy(to, pointer(from), from.len()) }
}
