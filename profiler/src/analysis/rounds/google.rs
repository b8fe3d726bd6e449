//! Google Benchmark runs rounds of 1, 10, 100 and more iterations until one takes long enough, and
//! repeats that one. Each thread of a round has a `State`, whose methods start and stop its timer.

use emul_emulator::{GuestAddr, ThreadId};
use rustc_hash::FxHashSet;

use super::{Cue, Harness, Stopwatch, backdate};
use crate::analysis::Run;
use crate::guest_text::read_word;

const START: &str = "StartKeepRunning";
const FINISH: &str = "FinishKeepRunning";
const PAUSE: &str = "PauseTiming";
const RESUME: &str = "ResumeTiming";
const SKIPS: [&str; 2] = ["SkipWithError", "SkipWithMessage"];

/// Offsets in `State`. The header's inline loop fixes them, and they have not changed since 1.4.
const BATCH_LEFTOVER: u64 = 8;
const MAX_ITERATIONS: u64 = 16;

#[derive(Default)]
pub(super) struct Google {
    wanted: u64,
    /// Of all the threads of the round.
    iterations: u64,
    /// The threads that are in their loops, those whose timers run, and those that are starting them.
    looping: FxHashSet<ThreadId>,
    timed: FxHashSet<ThreadId>,
    starting: FxHashSet<ThreadId>,
}

impl Google {
    pub(super) fn new(wanted: u64) -> Self {
        Self { wanted, ..Self::default() }
    }

    fn entered(&mut self, method: &str, stopwatch: &mut Stopwatch, run: &mut Run<'_>) {
        let (thread, state) = (run.guest.thread(), run.guest.argument(0));
        let field = |run: &Run<'_>, offset| {
            read_word(run.guest, GuestAddr(state.wrapping_add(offset))).unwrap_or(0)
        };
        self.timed.remove(&thread);
        match method {
            START => {
                if self.looping.is_empty() {
                    self.iterations = 0;
                    stopwatch.begin_round(run);
                }
                self.iterations = self.iterations.saturating_add(field(run, MAX_ITERATIONS));
                self.looping.insert(thread);
                self.starting.insert(thread);
            }
            FINISH if self.looping.remove(&thread) => {
                self.iterations = self.iterations.saturating_add(field(run, BATCH_LEFTOVER));
                if self.looping.is_empty() {
                    stopwatch.end_round(self.iterations, false, run);
                }
            }
            _ if SKIPS.contains(&method) => stopwatch.spoil("it was skipped, or failed"),
            _ => {}
        }
    }
}

impl Harness for Google {
    fn hooks(&self, function: &str) -> bool {
        let method = method(function);
        [START, FINISH, PAUSE, RESUME].contains(&method) || SKIPS.contains(&method)
    }

    fn on(&mut self, cue: Cue<'_>, stopwatch: &mut Stopwatch, run: &mut Run<'_>) {
        let thread = run.guest.thread();
        match cue {
            // It prints the date before its first round.
            Cue::Wrote(_) | Cue::ClockRead { .. } if !run.guest.is_instrumenting() => {
                run.guest.set_instrumenting(true);
            }
            // Rounds grow tenfold, so this is the nearest.
            Cue::ClockRead { time, .. }
                if self.starting.contains(&thread) && self.iterations > self.wanted / 3 =>
            {
                backdate(run, time, 1000);
            }
            Cue::Entered(function) => self.entered(method(function), stopwatch, run),
            Cue::Left(function, _) => {
                let starts = match method(function) {
                    START => self.starting.remove(&thread),
                    RESUME => self.looping.contains(&thread) && !self.starting.contains(&thread),
                    _ => false,
                };
                self.timed.extend(starts.then_some(thread));
            }
            _ => return,
        }
        stopwatch.set_running(!self.timed.is_empty(), run);
    }
}

/// Empty for a function that is no method of `State`, or only a cold part of one.
fn method(function: &str) -> &str {
    let rest = function.strip_prefix("benchmark::State::").filter(|it| !it.contains(".cold"));
    rest.and_then(|rest| rest.split('(').next()).unwrap_or_default()
}
