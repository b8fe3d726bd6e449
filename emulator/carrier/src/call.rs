//! Raw system calls.
//!
//! A call is a number and six integers, so what it may do to emul's memory is settled where it is
//! made: by a check in [`HostCall::new`], by a promise in [`HostCall::unchecked`], or by its being
//! the guest's own in [`HostCall::for_guest`].

use core::arch::{asm, global_asm};
use core::ops::Range;
use core::sync::atomic::AtomicU32;

use linux_raw_sys::general::{
    F_DUPFD, F_GETFL, F_SETFD, F_SETFL, FUTEX_CMD_MASK, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE,
    MAP_ANONYMOUS, MAP_PRIVATE, MAP_STACK, PROT_READ, PROT_WRITE,
};
use syscalls::{Errno, Sysno};

pub type SysResult<T = u64> = Result<T, Errno>;

/// Not an error for the guest: a signal came first, and the call is to be made again after it.
pub const RESTART: Errno = Errno::ERESTARTSYS;

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct HostCall {
    pub(crate) number: u64,
    pub(crate) arguments: [u64; 6],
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
pub(crate) fn window() -> Range<u64> {
    pointer(&emul_window_start)..pointer(&emul_window_end)
}

pub(crate) fn window_abort() -> u64 {
    pointer(&emul_window_abort)
}

impl HostCall {
    /// A call that writes no memory and changes no mapping, so that any address is harmless in it.
    /// Panics if it is not known to be one.
    #[track_caller]
    pub fn new<const N: usize>(name: Sysno, given: [u64; N]) -> Self {
        // SAFETY: the call is only returned if it passes the check.
        let call = unsafe { Self::unchecked(name, given) };
        assert!(only_reads(name, call.arguments), "{name} may write to memory");
        call
    }

    /// # Safety
    ///
    /// Whatever the call writes, unmaps or protects must be free for that whenever it is made.
    pub unsafe fn unchecked<const N: usize>(name: Sysno, given: [u64; N]) -> Self {
        let mut arguments = [0; 6];
        arguments[..N].copy_from_slice(&given);
        Self { number: name.id() as u64, arguments }
    }

    /// A call that the guest has made, with addresses that are the guest's or in a carrier's
    /// staging area. The guest shares our address space, so the kernel can do nothing there that
    /// guest code could not.
    pub fn for_guest(number: u64, arguments: [u64; 6]) -> Self {
        Self { number, arguments }
    }

    /// Makes the call on whichever kernel thread this is.
    pub fn run(&self) -> SysResult {
        let [first, second, third, fourth, fifth, sixth] = self.arguments;
        let result;
        // SAFETY: the registers are those of the kernel's ABI, and each constructor answers for
        // what its calls do to memory.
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
    pub(crate) fn run_unless(&self, caught: &AtomicU32) -> SysResult {
        // SAFETY: the routine follows the C ABI, and reads only its two arguments.
        decode(unsafe { emul_interruptible_call(caught, self) })
    }
}

fn only_reads(name: Sysno, arguments: [u64; 6]) -> bool {
    use Sysno::*;
    let operation = arguments[1] as u32;
    match name {
        getpid | getppid | gettid | getpgid | getsid | getuid | geteuid | getgid | getegid
        | sched_yield | exit | exit_group | execve | execveat | kill | tkill | rt_sigqueueinfo
        | rt_tgsigqueueinfo | close | close_range | dup3 | memfd_create | write | pwrite64
        | faccessat | mlock | mlock2 | setsockopt => true,
        fcntl => matches!(operation, F_DUPFD | F_SETFD | F_GETFL | F_SETFL),
        futex => {
            matches!(operation & FUTEX_CMD_MASK as u32, FUTEX_WAIT | FUTEX_WAIT_BITSET | FUTEX_WAKE)
        }
        // These write through one argument, which must be null.
        brk | set_robust_list => arguments[0] == 0,
        rt_sigprocmask | rt_sigaction | fgetxattr => arguments[2] == 0,
        prlimit64 | timerfd_settime | timer_settime => arguments[3] == 0,
        _ => false,
    }
}

/// Maps zeroed memory for a stack, and returns its lowest address.
pub(crate) fn map_stack(size: u64) -> SysResult {
    let (protection, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK);
    let arguments = [0, size, protection.into(), flags.into(), u64::MAX];
    // SAFETY: without `MAP_FIXED`, nothing is replaced.
    unsafe { HostCall::unchecked(Sysno::mmap, arguments) }.run()
}

pub(crate) fn decode(raw: u64) -> SysResult {
    Errno::from_ret(raw as usize).map(|value| value as u64)
}

pub(crate) fn encode(result: SysResult) -> u64 {
    result.unwrap_or_else(|error| -i64::from(error.into_raw()) as u64)
}

/// An argument through which the kernel reads `value`.
pub fn pointer<T: ?Sized>(value: &T) -> u64 {
    core::ptr::from_ref(value).expose_provenance() as u64
}

/// An argument through which the kernel writes `value`, for [`HostCall::unchecked`].
pub fn pointer_mut<T: ?Sized>(value: &mut T) -> u64 {
    core::ptr::from_mut(value).expose_provenance() as u64
}
