//! What the Linux layer needs of whatever executes and measures guest code.

use std::ops::Range;
use std::path::Path;

use emul_carrier::Carrier;

use super::address_space::AddressSpace;
use crate::execution::{Slice, SliceReport, Stop, Work};
use crate::registers::Registers;
use crate::{Activity, ExecPlan, GuestAddr, ProcessEvent, ThreadId};

pub(crate) trait Executor {
    /// Runs a thread until it needs the Linux layer or its slice is over. The report is empty
    /// unless cores are simulated.
    fn run(
        &mut self,
        slice: Slice,
        registers: &mut Registers,
        memory: &AddressSpace,
    ) -> (Stop, SliceReport);

    /// All that a thread has executed so far.
    fn work(&self, thread: ThreadId) -> Work;

    /// A thread has spent the time from the start of `span` to its end.
    fn spent(
        &mut self,
        thread: ThreadId,
        registers: &Registers,
        memory: &AddressSpace,
        span: [u64; 2],
        activity: Activity,
    );

    /// The contents or permissions of a range that is, was or is now executable have changed.
    fn code_changed(&mut self, range: Range<GuestAddr>, memory: &AddressSpace);

    /// `thread` is the one that the event happened to, with its registers at that moment.
    fn notify(
        &mut self,
        thread: ThreadId,
        registers: &Registers,
        memory: &AddressSpace,
        event: ProcessEvent<'_>,
    );

    /// How to run the program that the guest is about to `exec`.
    fn plan_exec(
        &mut self,
        program: &Path,
        arguments: &[std::ffi::OsString],
        can_follow: bool,
    ) -> ExecPlan;

    /// Whether a thread can run on its own carrier, beside the Linux layer and other threads.
    fn can_send_off(&mut self, thread: ThreadId) -> bool;

    /// Has such a thread do so. The carrier asks for attention when the thread has halted.
    fn send_off(&mut self, thread: ThreadId, registers: &Registers, carrier: Carrier, yields: bool);

    /// Halts a thread that was sent off, and gives its registers and the nanoseconds that it ran.
    fn bring_back(&mut self, thread: ThreadId, memory: &AddressSpace) -> (Registers, u64);

    /// Does for a thread that was brought back what [`Self::run`] does at the end of a slice.
    fn finish_slice(
        &mut self,
        thread: ThreadId,
        registers: &mut Registers,
        memory: &AddressSpace,
    ) -> Stop;

    /// Threads that were sent off have questions about code. These are answered now, and while
    /// `wait` runs.
    fn answer_while(&mut self, memory: &AddressSpace, wait: fn());
}
