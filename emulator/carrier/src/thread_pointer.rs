//! The `fs` base, by which compiled code finds its thread-local storage.

use core::arch::asm;

pub fn thread_pointer() -> u64 {
    let base;
    // SAFETY: the first word of a thread's control block is its own address.
    unsafe { asm!("mov {}, fs:[0]", out(reg) base, options(nostack, readonly, preserves_flags)) };
    base
}
