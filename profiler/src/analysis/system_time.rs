//! `--collect-systime`.

use emul_cachesim::Event;
use emul_emulator::{ProcessEvent, ToolEvent};

use super::{Analysis, Run};
use crate::{Settings, TimeUnit};

pub(super) struct SystemTime {
    unit: TimeUnit,
    /// Nanoseconds that have not yet made up a whole unit. Most calls take less than one.
    remainder: u64,
}

impl SystemTime {
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        settings.simulation.system_time.map(|unit| Self { unit, remainder: 0 })
    }
}

impl Analysis for SystemTime {
    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        let ToolEvent::Process(ProcessEvent::Syscall(call)) = event else { return };
        let elapsed = self.remainder + call.elapsed.as_nanos() as u64;
        self.remainder = elapsed % self.unit.nanoseconds();
        run.guest.charge(Event::SysCount, 1);
        run.guest.charge(Event::SysTime, elapsed / self.unit.nanoseconds());
        if self.unit == TimeUnit::Nanoseconds {
            run.guest.charge(Event::SysCpuTime, call.cpu_time.as_nanos() as u64);
        }
    }
}
