//! `--syscalls`: the guest's system calls, by thread and by the function that caused them.

use emul_emulator::{Guest, ProcessEvent, SyscallRecord, ThreadId, ToolEvent};
use emul_profile::measurements::SystemCalls;
use rustc_hash::FxHashMap;

use super::function_stacks::FunctionStacks;
use super::{Analysis, Dump, Run};
use crate::Settings;
use crate::code::Code;
use crate::convert::Part;

/// Results from this up to -1 are errors.
const LAST_ERROR: i64 = -4095;

#[derive(Default)]
pub(super) struct SyscallMeter {
    stacks: FunctionStacks,
    totals: FxHashMap<(ThreadId, &'static str, usize), SystemCalls>,
}

impl Analysis for SyscallMeter {
    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        if let ToolEvent::Process(ProcessEvent::Syscall(call)) = event {
            self.returned(call, run.code, run.guest);
        }
    }

    fn reset(&mut self) {
        self.totals.clear();
    }

    fn add_to(&mut self, part: &mut Part, dump: &mut Dump<'_>) {
        if let Some(companion) = &mut part.companion {
            companion.measurements.system_calls = self.take(dump.code);
        }
    }
}

impl SyscallMeter {
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        settings.measurements.syscalls.then(Self::default)
    }

    fn returned(&mut self, call: &SyscallRecord, code: &Code, guest: &dyn Guest) {
        if !guest.is_collecting(guest.thread()) {
            return;
        }
        let stack = self.stacks.current(code, guest);
        let totals = self.totals.entry((guest.thread(), call.name, stack)).or_default();
        totals.calls += 1;
        totals.errors += u64::from((LAST_ERROR..0).contains(&call.result));
        totals.nanoseconds += call.elapsed.as_nanos() as u64;
    }

    fn take(&mut self, code: &mut Code) -> Vec<SystemCalls> {
        let mut totals: Vec<_> = self.totals.drain().collect();
        totals.sort_unstable_by_key(|&(key, _)| key);
        let stacks = self.stacks.take(code, None);
        let rows = totals.into_iter().map(|((thread, name, stack), totals)| SystemCalls {
            thread: thread.0,
            name: name.to_owned(),
            caller: SystemCalls::START_UP.to_owned(),
            stack: stacks[stack].clone(),
            ..totals
        });
        rows.collect()
    }
}
