//! The plugin that `emul check` gives pytest marks its loop by asking for access to made-up files.

use emul_emulator::GuestAddr;

use super::{Cue, Harness, Stopwatch};
use crate::analysis::Run;
use crate::guest_text::read_string;

#[derive(Default)]
pub(super) struct Pytest {
    iterations: u64,
}

impl Harness for Pytest {
    fn on(&mut self, cue: Cue<'_>, stopwatch: &mut Stopwatch, run: &mut Run<'_>) {
        let Cue::OtherCall(call) = cue else { return };
        let (("access", [path, mode, ..]) | ("faccessat", [_, path, mode, ..])) =
            (call.name, call.arguments)
        else {
            return;
        };
        match &*read_string(run.guest, GuestAddr(path)) {
            "/emul/round-begins" => {
                self.iterations = (mode as u32).into();
                run.guest.set_instrumenting(true);
                stopwatch.begin_round(run);
            }
            "/emul/timer-starts" => stopwatch.set_running(true, run),
            "/emul/timer-stops" => stopwatch.set_running(false, run),
            "/emul/round-ends" => stopwatch.end_round(self.iterations, false, run),
            "/emul/case-ends" => run.guest.set_instrumenting(false),
            _ => {}
        }
    }
}
