//! `--calls` and `--io`: statistics of single calls, taken from outside, without wrappers.

mod call;
mod calls;
mod expression;
mod io;
mod sizes;

use emul_emulator::{Guest, SyscallRecord};
use emul_profile::Companion;

use crate::Measurements;
use crate::code::Code;
use calls::CallMeter;
pub use calls::CallPattern;
use io::IoMeter;

pub(crate) struct Meters {
    pub calls: CallMeter,
    io: Option<IoMeter>,
}

impl Meters {
    pub(crate) fn new(measurements: &Measurements) -> Self {
        Self { calls: CallMeter::default(), io: measurements.io.then(IoMeter::default) }
    }

    pub(crate) fn syscall_returned(
        &mut self,
        call: &SyscallRecord,
        code: &mut Code,
        guest: &dyn Guest,
    ) {
        self.calls.syscall_returned(call, guest.thread());
        if let Some(io) = &mut self.io {
            io.syscall_returned(call, &self.calls, code, guest);
        }
    }

    /// Hands over what has been measured since the last time.
    pub(crate) fn empty_into(&mut self, companion: &mut Companion, code: &mut Code) {
        companion.measured_calls = self.calls.take(code);
        companion.transfers =
            self.io.as_mut().map(|io| io.take(&self.calls, code)).unwrap_or_default();
    }

    pub(crate) fn clear(&mut self) {
        self.calls.clear();
        self.io.iter_mut().for_each(IoMeter::clear);
    }
}
