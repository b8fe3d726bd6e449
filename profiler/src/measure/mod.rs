//! `--calls`, `--io` and `--syscalls`: statistics of single calls, taken from outside, without wrappers.

mod call;
mod calls;
mod expression;
mod io;
mod sizes;
mod syscalls;

use emul_emulator::{Guest, SyscallRecord};
use emul_profile::Companion;

use crate::Settings;
use crate::code::Code;
use crate::observe::Observer;
use calls::CallMeter;
pub use calls::CallPattern;
use io::IoMeter;
use syscalls::SyscallMeter;

pub(crate) struct Meters {
    pub calls: CallMeter,
    pub observer: Option<Observer>,
    io: Option<IoMeter>,
    syscalls: Option<SyscallMeter>,
}

impl Meters {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            calls: CallMeter::default(),
            observer: Observer::new(settings),
            io: settings.measurements.io.then(IoMeter::default),
            syscalls: settings.measurements.syscalls.then(SyscallMeter::default),
        }
    }

    pub(crate) fn syscall_returned(
        &mut self,
        call: &SyscallRecord,
        code: &mut Code,
        guest: &dyn Guest,
    ) {
        self.calls.syscall_returned(call, guest.thread());
        self.syscalls.iter_mut().for_each(|meter| meter.returned(call, code, guest));
        if let Some(io) = &mut self.io {
            io.syscall_returned(call, &self.calls, code, guest);
        }
    }

    /// Hands over what has been measured since the last time.
    pub(crate) fn empty_into(&mut self, companion: &mut Companion, code: &mut Code) {
        companion.measured_calls = self.calls.take(code);
        companion.system_calls = self.syscalls.as_mut().map(|it| it.take(code)).unwrap_or_default();
        companion.transfers =
            self.io.as_mut().map(|io| io.take(&self.calls, code)).unwrap_or_default();
    }

    pub(crate) fn clear(&mut self) {
        self.calls.clear();
        self.io.iter_mut().for_each(IoMeter::clear);
        self.syscalls.iter_mut().for_each(SyscallMeter::clear);
        self.observer.iter_mut().for_each(Observer::clear);
    }
}
