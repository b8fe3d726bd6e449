//! The memory that holds generated code and its data, and the way into it.

#![allow(unsafe_code)]

use std::arch::asm;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::asm::CodeAddr;
use super::header::Header;
use crate::execution::{ARENA_SIZE, MOST_ENGINES};

/// Where each arena starts, and then zeros. The fault handler has no other way to find them.
static STARTS: [AtomicU64; MOST_ENGINES] = [const { AtomicU64::new(0) }; _];

/// The start of the arena that holds `address`. May be called from a signal handler.
pub(super) fn start_of_arena_at(address: u64) -> Option<u64> {
    let starts = STARTS.iter().map(|start| start.load(Ordering::SeqCst));
    starts.take_while(|&it| it != 0).find(|&it| address.wrapping_sub(it) < ARENA_SIZE.into())
}

pub(super) struct Arena {
    start: *mut u8,
}

// SAFETY: an arena is the only owner of its mapping.
unsafe impl Send for Arena {}

impl Arena {
    /// Without a range, it goes wherever the kernel likes.
    pub(super) fn map(range: Option<Range<u64>>) -> std::io::Result<Self> {
        assert!(range.as_ref().is_none_or(|it| it.end - it.start >= u64::from(ARENA_SIZE)));
        let (wanted, fixed) = range.map_or((0, 0), |it| (it.start, libc::MAP_FIXED_NOREPLACE));
        let protection = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | fixed;
        // SAFETY: MAP_FIXED_NOREPLACE leaves every existing mapping alone.
        let start =
            unsafe { libc::mmap(wanted as *mut _, ARENA_SIZE as usize, protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(std::io::Error::last_os_error());
        }
        let claim = |place: &AtomicU64| {
            place.compare_exchange(0, start as u64, Ordering::SeqCst, Ordering::SeqCst).is_ok()
        };
        assert!(STARTS.iter().any(claim), "there are too many engines");
        Ok(Self { start: start.cast() })
    }

    pub(super) fn address(&self, place: CodeAddr) -> u64 {
        self.start as u64 + u64::from(place.0)
    }

    pub(super) fn place(&self, address: u64) -> CodeAddr {
        CodeAddr((address - self.start as u64) as u32)
    }

    /// Saves page faults and TLB misses where the host allows it.
    pub(super) fn prefer_huge_pages(&mut self, range: Range<u32>) {
        let bytes = self.bytes(range);
        // SAFETY: the advice changes no contents.
        unsafe { libc::madvise(bytes.as_mut_ptr().cast(), bytes.len(), libc::MADV_HUGEPAGE) };
    }

    /// Leaves zeros that take no memory.
    pub(super) fn release(&mut self, range: Range<u32>) {
        let bytes = self.bytes(range);
        // SAFETY: this is a write to bytes that are borrowed mutably.
        unsafe { libc::madvise(bytes.as_mut_ptr().cast(), bytes.len(), libc::MADV_DONTNEED) };
    }

    pub(super) fn header(&mut self) -> &mut Header {
        // SAFETY: the mapping is aligned, starts as zeros, which suit every field, and lasts as long
        // as the process. Generated code runs only inside `enter`, which borrows the arena too.
        unsafe { &mut *self.start.cast() }
    }

    pub(super) fn write(&mut self, place: CodeAddr, bytes: &[u8]) {
        self.bytes(place.0..place.0 + bytes.len() as u32).copy_from_slice(bytes);
    }

    pub(super) fn read<const N: usize>(&mut self, place: CodeAddr) -> [u8; N] {
        let bytes = self.bytes(place.0..place.0 + N as u32);
        std::array::from_fn(|index| bytes[index])
    }

    pub(super) fn words(&mut self, place: CodeAddr, count: usize) -> &mut [u64] {
        assert!(place.0.is_multiple_of(8));
        let bytes = self.bytes(place.0..place.0 + count as u32 * 8);
        // SAFETY: the bytes are aligned, and any of them make a `u64`.
        unsafe { std::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), count) }
    }

    fn bytes(&mut self, range: Range<u32>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= ARENA_SIZE);
        // SAFETY: the range lies in the mapping; see `header`.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start as usize), range.len()) }
    }

    /// Runs generated code until it exits. Writing to the arena is safe only because this is not:
    /// nothing else runs those bytes, or follows the header's pointers.
    ///
    /// # Safety
    ///
    /// `routine` must be the entry routine. All code that it can reach must be as the translator
    /// emitted it, and every pointer in the header valid for what that code does with it.
    pub(super) unsafe fn enter(&mut self, routine: CodeAddr) {
        self.header().host_fs = emul_carrier::thread_pointer();
        // SAFETY: the entry routine saves the stack pointer, and the exit routine restores it along
        // with fs, the flags and MXCSR before jumping to the address pushed here. Jumps are used
        // both ways so that the host's return predictor keeps the guest's calls.
        unsafe {
            asm!(
                "push rbx", "push rbp", "lea rbx, [rip + 2f]", "push rbx", "jmp rax",
                "2:", "pop rbp", "pop rbx",
                inout("rax") self.address(routine) => _,
                out("r12") _, out("r13") _, out("r14") _, out("r15") _,
                clobber_abi("C"),
            );
        }
    }
}

/// What the host processor and kernel offer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Host {
    pub xcr0: u64,
    pub fsgsbase: bool,
    pub bmi2: bool,
}

impl Host {
    pub(super) fn detect() -> Self {
        let crate::HostCpu { xcr0, fsgsbase, bmi2 } = crate::HostCpu::get();
        Self { xcr0, fsgsbase, bmi2 }
    }
}
