//! `--collect-systime`.

use emul_cachesim::Event;
use emul_emulator::{Guest, SyscallRecord};

use crate::TimeUnit;

#[derive(Default)]
pub(super) struct SystemTime {
    /// Nanoseconds that have not yet made up a whole unit. Most calls take less than one.
    remainder: u64,
}

impl SystemTime {
    pub(super) fn charge(&mut self, call: &SyscallRecord, unit: TimeUnit, guest: &mut dyn Guest) {
        let elapsed = self.remainder + call.elapsed.as_nanos() as u64;
        self.remainder = elapsed % unit.nanoseconds();
        guest.charge(Event::SysCount, 1);
        guest.charge(Event::SysTime, elapsed / unit.nanoseconds());
        if unit == TimeUnit::Nanoseconds {
            guest.charge(Event::SysCpuTime, call.cpu_time.as_nanos() as u64);
        }
    }
}
