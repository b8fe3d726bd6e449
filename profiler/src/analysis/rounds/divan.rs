//! With `--timer=tsc`, divan starts each sample with `rdtsc` and ends it with `rdtscp`. It times its
//! own overheads in the same way before the first sample, and nothing after the last.

use super::{Cue, Harness, Stopwatch, starts_with};
use crate::analysis::Run;

/// The starts of the names of the functions that time divan's overheads. They only need to be known
/// for speed, as they run for many millions of instructions.
const CALIBRATION: [&str; 2] = ["divan::time::", "std::sync::"];

pub(super) struct Divan {
    iterations: u64,
    /// Before that, it reads the counter in other patterns.
    has_found_precision: bool,
    /// The guest's instructions when the last sample ended. The next one's inputs are made then.
    last_end: u64,
}

impl Divan {
    pub(super) fn new(iterations: u64) -> Self {
        Self { iterations, has_found_precision: false, last_end: 0 }
    }
}

impl Harness for Divan {
    fn on(&mut self, cue: Cue<'_>, stopwatch: &mut Stopwatch, run: &mut Run<'_>) {
        match cue {
            Cue::Wrote(text) if starts_with(run, text, "Timer precision") => {
                self.has_found_precision = true;
            }
            Cue::TimeStampRead { .. } if !self.has_found_precision => {}
            Cue::TimeStampRead { is_ordered: false }
                if !stopwatch.is_running() && !is_calibrating(run) =>
            {
                run.guest.set_instrumenting(true);
                stopwatch.begin_round(run);
                stopwatch.date_round_from(self.last_end);
                stopwatch.set_running(true, run);
            }
            Cue::TimeStampRead { is_ordered: true } => {
                if stopwatch.is_running() {
                    stopwatch.end_round(self.iterations, false, run);
                } else if !is_calibrating(run) {
                    stopwatch.spoil("it executes `rdtscp`, which hides divan's timing");
                }
                self.last_end = run.guest.instructions();
            }
            _ => {}
        }
    }
}

fn is_calibrating(run: &mut Run<'_>) -> bool {
    let function = run.code.function_called_at(run.guest.place().address);
    let name = run.code.name(function).trim_start_matches('<');
    CALIBRATION.iter().any(|start| name.starts_with(start))
}
