//! What the Linux layer needs of whatever executes and measures guest code.

use std::ops::Range;
use std::path::Path;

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
    fn code_changed(&mut self, range: Range<GuestAddr>);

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
}
