//! What passes between the Linux layer and whatever executes and measures guest code.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::registers::Gpr;
use crate::{GuestAddr, Note};

/// A guest thread's number: 1 for the first, then the lowest that is free, as in Valgrind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ThreadId(pub u32);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Slice {
    pub thread: ThreadId,
    /// The slice ends at the first call, return, indirect jump or taken backward jump after this
    /// many instructions. Nothing else interrupts generated code.
    pub instructions: u64,
    /// Whether `pause` stops the thread.
    pub others_runnable: bool,
    /// Set where cores are simulated.
    pub placement: Option<Placement>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    pub core: u32,
    /// The thread's time.
    pub clock: u64,
    /// The scheduler works out its waits, so what it sees too early is no reason for one.
    pub is_paced: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SliceReport {
    pub has_read: bool,
    pub has_written: bool,
    /// It wrote a line that its core did not own.
    pub has_claimed: bool,
    /// It used a line that cores fight over.
    pub is_contended: bool,
    pub has_waited_for_bandwidth: bool,
    /// Another core has written a line that it polls, and it has yet to look.
    pub has_unread_news: bool,
    /// The tool saw it get something done.
    pub has_progressed: bool,
    pub locks: LockReport,
    /// Cycles spent on page faults and bandwidth, and waiting for writes that it saw too early.
    pub delay: u64,
    /// The waiting cores whose lines it wrote, and when.
    pub disturbed: Vec<(u32, u64)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LockReport {
    pub acquisitions: u64,
    pub has_collided: bool,
    /// The last lock that it tried to take, and whether it failed.
    pub last: Option<GuestAddr>,
    pub is_refused: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work {
    pub instructions: u64,
    /// `Cy` where it is modelled, otherwise the instructions.
    pub cycles: u64,
}

/// Why a thread stopped. Except after a `Fault`, the instruction is counted and the program
/// counter is past it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    SliceOver,
    /// A spin loop's hint.
    Pause,
    /// On x86-64, rcx and r11 already hold the return address and the flags.
    Syscall,
    /// `int $0x80`, the 32-bit system call.
    LegacySyscall,
    /// An instruction whose answer depends on the modelled machine.
    Query(Query),
    /// The registers are as the kernel would show them to a handler.
    Fault(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Query {
    Cpuid,
    Xgetbv,
    Rdtsc,
    Rdtscp,
    Rdpid(Gpr),
    /// `rdrand` or `rdseed`.
    Random {
        into: Gpr,
        bytes: u8,
    },
    /// AArch64's `mrs` or RISC-V's `csrr`, of a register that the kernel supplies.
    #[cfg(feature = "unicorn")]
    SystemRegister {
        number: u16,
        into: Option<u8>,
    },
}

/// A synchronous signal, in the kernel's terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Fault {
    pub signal: i32,
    pub code: i32,
    pub address: GuestAddr,
    pub trap_number: u64,
    pub error_code: u64,
}

/// The address space that the Linux layer keeps free for generated code.
pub(crate) const ARENA_SIZE: u32 = 512 << 20;

/// The most engines that a process has.
pub(crate) const MOST_ENGINES: usize = 512;

/// What an engine needs to know about the process before it runs anything.
#[derive(Clone, Debug)]
pub(crate) struct EngineSetup {
    /// Unmapped, never given to the guest, and within 2 GiB of its program and first libraries.
    /// Only the first engine of a process has it. The others reach the guest's globals more slowly.
    pub arena: Option<Range<u64>>,
    /// The XCR0 that the guest is shown.
    pub xcr0: u64,
    /// Whether reading the time, the CPU number or random numbers is a [`Query`].
    pub virtual_machine_state: bool,
}

/// Chosen by the tool for one mapping of one file, so that counts outlive the mapping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectId(pub u32);

/// An executable mapping, for naming the code in it.
#[derive(Clone, Debug)]
pub struct CodeMapping {
    pub range: Range<GuestAddr>,
    /// `None` for anonymous memory. The vDSO is `[vdso]`, and its image is in guest memory.
    /// A file without a name has the link in `/proc` to the descriptor that it was mapped from.
    pub path: Option<std::path::PathBuf>,
    pub file_offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exit(u8),
    Signal(i32),
}

#[derive(Clone, Copy, Debug)]
pub struct SyscallRecord {
    pub name: &'static str,
    pub arguments: [u64; 6],
    /// A negated error number on failure.
    pub result: i64,
    /// Both are zero unless the launch asked for timing.
    pub elapsed: Duration,
    pub cpu_time: Duration,
}

/// What a user can have a running process do.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Order {
    Status,
    /// The tool gets it once for each thread.
    Backtrace,
    Dump {
        label: Option<String>,
    },
    Zero,
    Instrument {
        on: bool,
    },
    /// Once the tool has replied, the process ends as by `SIGKILL` from within the run.
    Kill,
}

impl Order {
    /// The label becomes one line of a header, so it is made fit for that.
    pub fn dump(label: Option<&str>) -> Self {
        let line = |text: &str| text.replace(char::is_control, " ").chars().take(1000).collect();
        Self::Dump { label: label.map(line) }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum ProcessEvent<'a> {
    /// Sent before the thread's first instruction; for the first thread, before any other event.
    ThreadStarted {
        parent: Option<ThreadId>,
    },
    ThreadEnded,
    /// Follows the first thread's start, and a fork.
    Identified {
        /// The id that the guest knows its process by.
        pid: u32,
        /// In a deterministic run, the seconds since 1970 on the simulated clock.
        simulated_date: Option<u64>,
    },
    /// Replaces whatever was mapped there.
    CodeMapped(&'a CodeMapping),
    /// The registers are those of the handler's first instruction.
    SignalDelivered {
        interrupted_stack: GuestAddr,
    },
    /// The registers are the restored ones.
    SignalReturned,
    SyscallStarting {
        name: &'static str,
        first_argument: u64,
    },
    /// Sent when the call has its result, so never for `exit` or a successful `exec`.
    Syscall(&'a SyscallRecord),
    /// In a deterministic run, `rdtsc` or else `rdtscp` has been answered.
    TimeStampRead {
        is_ordered: bool,
    },
    /// Sent in the child, where this is the only thread left.
    Forked,
    /// The last chance to open files: credentials, root or sandbox are about to change.
    LosingPrivileges,
    /// The image is about to be replaced. If the kernel then refuses, the run goes on.
    Replacing {
        is_followed: bool,
    },
    /// The guest is about to wait, or has waited until the time that the tool last gave. Without a
    /// time, the tool hears no more of it until the guest has run again.
    Waiting {
        remind_at: &'a Cell<Option<Instant>>,
    },
    /// The user has given an order from outside the run. The reply is text, or why it was refused.
    Ordered {
        order: &'a Order,
        reply: &'a OnceCell<Result<String, String>>,
    },
    /// The last event.
    Ending(Ending),
    Note(&'a Note),
}
