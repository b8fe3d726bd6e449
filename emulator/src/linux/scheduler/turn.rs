//! A turn: the slices and system calls that one thread gets before the next is chosen.

use crate::execution::{SliceReport, Stop, Work};
use crate::linux::random::Random;
use crate::{GuestAddr, ThreadId};

/// The most instructions in a turn.
pub(super) const LONGEST_TURN: u64 = 200_000;
/// A turn has at most 2 to the power of this many system calls.
const CALL_BITS: u64 = 11;

#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub thread: ThreadId,
    pub instructions_left: u64,
    pub calls_left: u64,
    /// The thread is to give way, whatever is left.
    pub is_over: bool,
}

impl Turn {
    /// For the only thread of a process.
    pub(super) fn fixed(thread: ThreadId) -> Self {
        Self { thread, instructions_left: LONGEST_TURN, calls_left: u64::MAX, is_over: false }
    }

    /// Turns of one length can keep step with a loop, and always stop a thread while it holds a
    /// lock that others wait for. So the length varies, and so does the number of system calls,
    /// around which programs release their locks.
    pub(super) fn varied(thread: ThreadId, random: &mut Random) -> Self {
        let most_calls = 1 << (random.next() % (CALL_BITS + 1));
        let calls_left = 1 + random.next() % most_calls;
        let instructions_left = LONGEST_TURN - random.next() % (LONGEST_TURN / 4);
        Self { thread, instructions_left, calls_left, is_over: false }
    }
}

/// What a slice did.
pub(in crate::linux) struct Executed {
    pub work: Work,
    pub stop: Stop,
    /// The system call that it stopped at.
    pub call: Option<CallKind>,
    /// Empty unless cores are simulated.
    pub report: SliceReport,
    pub program_counter: GuestAddr,
    /// A hash of the registers, if the slice ran out after reading memory and writing none.
    pub fingerprint: Option<u64>,
}

/// The system calls that the scheduler tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::linux) enum CallKind {
    Yield,
    Futex { address: GuestAddr, waits: bool },
    ExitThread,
    Other,
}
