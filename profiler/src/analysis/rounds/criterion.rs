//! With `--profile-time`, criterion runs rounds of 1, 2, 4 and more iterations until a second has
//! passed. A round is a call of one of `Bencher`'s `iter` methods. That reads the clock at its start
//! and its end, and in between at the start and the end of each timed batch.

use super::{Cue, Harness, Stopwatch, backdate, starts_with};
use crate::analysis::Run;

const READS_FOR_ONE_ITERATION: u64 = 4;

pub(super) struct Criterion {
    wanted: u64,
    iterations: u64,
    /// The methods call each other.
    depth: u32,
    reads: u64,
    /// The case reads the clock too, so that the batches cannot be told from what lies between.
    has_own_reads: bool,
    is_batched: bool,
}

impl Criterion {
    pub(super) fn new(wanted: u64) -> Self {
        // The first round is cold.
        let wanted = wanted.max(2);
        Self { wanted, iterations: 1, depth: 0, reads: 0, has_own_reads: false, is_batched: false }
    }

    fn end_round(&mut self, stopwatch: &mut Stopwatch, run: &mut Run<'_>) {
        if self.iterations == 1 {
            self.has_own_reads = self.reads != READS_FOR_ONE_ITERATION;
        } else if !self.has_own_reads
            && (self.reads % 2 == 1 || self.reads > 2 + 2 * self.iterations)
        {
            stopwatch
                .spoil("only some of its iterations read a clock, which hides criterion's timing");
        }
        stopwatch.end_round(self.iterations, self.has_set_up(), run);
        self.iterations = self.iterations.saturating_mul(2);
    }

    fn has_set_up(&self) -> bool {
        (self.has_own_reads || self.iterations == 1) && self.is_batched
    }
}

impl Harness for Criterion {
    fn hooks(&self, function: &str) -> bool {
        function.trim_start_matches('<').split_once("::bencher::").is_some_and(|(krate, rest)| {
            krate.contains("criterion") && !krate.contains(':') && rest.contains(">::iter")
        })
    }

    fn on(&mut self, cue: Cue<'_>, stopwatch: &mut Stopwatch, run: &mut Run<'_>) {
        match cue {
            Cue::Wrote(text) if starts_with(run, text, "Benchmarking") => {
                run.guest.set_instrumenting(true);
            }
            Cue::Entered(function) => {
                self.is_batched |=
                    function.contains("iter_batched") || function.contains("iter_custom");
                self.depth += 1;
                if self.depth == 1 {
                    self.reads = 0;
                    stopwatch.begin_round(run);
                }
            }
            Cue::Left(..) if self.depth > 0 => {
                self.depth -= 1;
                if self.depth == 0 {
                    self.end_round(stopwatch, run);
                }
            }
            Cue::ClockRead { time, .. } if self.depth > 0 => {
                self.reads += 1;
                if self.reads == 1 && self.iterations >= self.wanted {
                    backdate(run, time, 2);
                }
                // Until the first round has shown otherwise, any read may be the case's own.
                let counts_all = self.has_own_reads || self.iterations == 1;
                stopwatch.set_running(counts_all || self.reads.is_multiple_of(2), run);
            }
            _ => {}
        }
    }
}
