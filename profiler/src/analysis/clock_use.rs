//! Notices whether the program has any way to tell the time, so that `emul check` need not run one
//! that has none again with a faster clock.

use emul_emulator::{ProcessEvent, ToolEvent};
use emul_profile::{Note, NoteKind};

use super::{Analysis, Dump, Run};
use crate::Settings;
use crate::convert::Part;

const CALLS: [&str; 13] = [
    "alarm",
    "clock_gettime",
    "clock_nanosleep",
    "getrusage",
    "gettimeofday",
    "nanosleep",
    "pselect6",
    "select",
    "setitimer",
    "time",
    "timer_settime",
    "timerfd_settime",
    "times",
];

#[derive(Default)]
pub(super) struct ClockUse {
    has_called: bool,
    /// Outside the loader, which times itself.
    time_stamps: u64,
}

impl ClockUse {
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        settings.measurements.clock_use.then(Self::default)
    }

    /// A static C library reads one time stamp as it starts.
    fn is_used(&self) -> bool {
        self.has_called || self.time_stamps > 1
    }
}

impl Analysis for ClockUse {
    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        match event {
            _ if self.is_used() => {}
            ToolEvent::Process(ProcessEvent::SyscallStarting { name, .. }) => {
                self.has_called = CALLS.contains(&name);
            }
            ToolEvent::Process(ProcessEvent::TimeStampRead { .. }) => {
                let function = run.code.function_called_at(run.guest.place().address);
                self.time_stamps += u64::from(!run.code.is_in_loader(function));
            }
            _ => {}
        }
    }

    fn add_to(&mut self, part: &mut Part, _: &mut Dump<'_>) {
        if let Some(profile) = part.companion.as_mut().filter(|_| self.is_used()) {
            profile
                .notes
                .push(Note::new(NoteKind::ClockUse, "the program used the simulated clock"));
        }
    }
}
