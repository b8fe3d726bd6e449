//! Raw system calls.
//!
//! A call's arguments are plain integers, most of them the guest's, and the kernel may write
//! wherever they point. That is no more than guest code can do by itself, so making a call is not
//! marked `unsafe`. Calls that could unmap emul's memory are vetted by the address space.

#![allow(unsafe_code)]

use std::arch::{asm, global_asm};
use std::ops::Range;
use std::sync::atomic::AtomicU32;

use syscalls::{Errno, Sysno};

pub(in crate::linux) type SysResult<T = u64> = Result<T, Errno>;

/// Not an error for the guest: a signal came first, and the call is to be made again after it.
pub(in crate::linux) const RESTART: Errno = Errno::ERESTARTSYS;

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(in crate::linux) struct HostCall {
    pub number: u64,
    pub arguments: [u64; 6],
}

// A signal that arrives between the test of `caught` and the kernel's going to sleep must not be
// slept through. The handler therefore moves a program counter in the window to the abort label.
// The kernel restarts a call by stepping back into the window, which has the same effect.
global_asm!(
    ".globl emul_interruptible_call, emul_window_start, emul_window_end, emul_window_abort",
    "emul_interruptible_call:",
    "mov r11, rdi",
    "mov rax, [rsi]",
    "mov rdi, [rsi + 8]",
    "mov rdx, [rsi + 24]",
    "mov r10, [rsi + 32]",
    "mov r8, [rsi + 40]",
    "mov r9, [rsi + 48]",
    "mov rsi, [rsi + 16]",
    "emul_window_start:",
    "cmp dword ptr [r11], 0",
    "jne emul_window_abort",
    "syscall",
    "emul_window_end:",
    "ret",
    "emul_window_abort:",
    "mov rax, -512",
    "ret",
);

unsafe extern "C" {
    fn emul_interruptible_call(caught: &AtomicU32, call: &HostCall) -> u64;
    safe static emul_window_start: u8;
    safe static emul_window_end: u8;
    safe static emul_window_abort: u8;
}

/// The instructions of an interruptible call before it takes effect.
pub(super) fn window() -> Range<u64> {
    pointer(&emul_window_start)..pointer(&emul_window_end)
}

pub(super) fn window_abort() -> u64 {
    pointer(&emul_window_abort)
}

impl HostCall {
    pub(in crate::linux) fn new<const N: usize>(name: Sysno, given: [u64; N]) -> Self {
        let mut arguments = [0; 6];
        arguments[..N].copy_from_slice(&given);
        Self { number: name.id() as u64, arguments }
    }

    /// Makes the call on whichever kernel thread this is. Uses no thread-local storage.
    pub(in crate::linux) fn run(&self) -> SysResult {
        let [first, second, third, fourth, fifth, sixth] = self.arguments;
        let result;
        // SAFETY: the registers are those of the kernel's ABI; see the module's note on memory.
        unsafe {
            asm!(
                "syscall",
                inlateout("rax") self.number => result,
                in("rdi") first, in("rsi") second, in("rdx") third,
                in("r10") fourth, in("r8") fifth, in("r9") sixth,
                lateout("rcx") _, lateout("r11") _,
                options(nostack),
            );
        }
        decode(result)
    }

    /// Fails with [`RESTART`] if `caught` is set before the call takes effect.
    pub(super) fn run_unless(&self, caught: &AtomicU32) -> SysResult {
        // SAFETY: the routine follows the C ABI, and reads only its two arguments.
        decode(unsafe { emul_interruptible_call(caught, self) })
    }
}

pub(super) fn decode(raw: u64) -> SysResult {
    Errno::from_ret(raw as usize).map(|value| value as u64)
}

pub(super) fn encode(result: SysResult) -> u64 {
    result.unwrap_or_else(|error| -i64::from(error.into_raw()) as u64)
}

/// An argument through which the kernel reads `value`.
pub(in crate::linux) fn pointer<T: ?Sized>(value: &T) -> u64 {
    std::ptr::from_ref(value).expose_provenance() as u64
}

/// An argument through which the kernel writes `value`.
pub(in crate::linux) fn pointer_mut<T: ?Sized>(value: &mut T) -> u64 {
    std::ptr::from_mut(value).expose_provenance() as u64
}

pub(in crate::linux) fn errno_of(error: std::io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EINVAL, Errno::new)
}

/// Nanoseconds on `CLOCK_MONOTONIC`, through the vDSO.
pub(in crate::linux) fn monotonic_time() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: writes only to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// An entry of the auxiliary vector that emul itself was given, or 0.
pub(in crate::linux) fn auxiliary_value(kind: u64) -> u64 {
    // SAFETY: only reads the C library's copy of the vector.
    unsafe { libc::getauxval(kind) }
}
