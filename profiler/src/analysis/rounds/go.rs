//! Go resets its timer before each round, and `-test.benchtime` fixes the length of the last.

use super::{Cue, Harness, Stopwatch};
use crate::analysis::Run;

const RESET: &str = "testing.(*B).ResetTimer";
const START: &str = "testing.(*B).StartTimer";
const STOP: &str = "testing.(*B).StopTimer";

pub(super) struct Go {
    iterations: u64,
}

impl Go {
    pub(super) fn new(iterations: u64) -> Self {
        Self { iterations }
    }
}

impl Harness for Go {
    fn hooks(&self, function: &str) -> bool {
        [RESET, START, STOP].contains(&function)
    }

    fn on(&mut self, cue: Cue<'_>, stopwatch: &mut Stopwatch, run: &mut Run<'_>) {
        match cue {
            // Nothing that it does beforehand says that the benchmarks are about to run.
            Cue::Launched => run.guest.set_instrumenting(true),
            Cue::Left(RESET) => stopwatch.begin_round(run),
            Cue::Left(START) => stopwatch.set_running(true, run),
            // The round goes on if the timer starts again.
            Cue::Entered(STOP) if stopwatch.is_running() => {
                stopwatch.end_round(self.iterations, false, run);
            }
            _ => {}
        }
    }
}
