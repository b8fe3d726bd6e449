//! Go resets its timer before each round, and `-test.benchtime` fixes the length of the last.
//!
//! Two things would let an unrelated change move a case's cost, so both are held still. Cases seed
//! their inputs from the date. And each map takes its hash seed from a generator that the runtime
//! also draws from as it walks stacks, so that a new function anywhere reseeds every map.

use emul_emulator::GuestAddr;

use super::{Cue, Harness, Stopwatch};
use crate::analysis::Run;

const ROUND: &str = "testing.(*B).runN";
const RESET: &str = "testing.(*B).ResetTimer";
const START: &str = "testing.(*B).StartTimer";
const STOP: &str = "testing.(*B).StopTimer";

/// What the code that makes a map calls for its seed, in one version or another.
const GENERATORS: [&str; 3] = ["runtime.fastrand", "runtime.rand", "runtime.rand32"];
/// Before 1.22 these have the generator inlined.
const MAKERS: [&str; 2] = ["runtime.makemap", "runtime.makemap_small"];
/// In every version these four bytes of a map are its seed, or a half of it.
const SEED_IN_MAP: u64 = 12;
const NANOSECONDS_IN_TIME: u64 = 8;

pub(super) struct Go {
    iterations: u64,
    /// Those given out since the round began.
    seeds: u64,
}

impl Go {
    pub(super) fn new(iterations: u64) -> Self {
        Self { iterations, seeds: 0 }
    }

    fn next_seed(&mut self) -> u64 {
        self.seeds += 1;
        self.seeds.wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

impl Harness for Go {
    fn hooks(&self, function: &str) -> bool {
        [&[ROUND, RESET, START, STOP][..], &GENERATORS, &MAKERS]
            .iter()
            .any(|it| it.contains(&function))
    }

    fn on(&mut self, cue: Cue<'_>, stopwatch: &mut Stopwatch, run: &mut Run<'_>) {
        match cue {
            // Nothing that it does beforehand says that the benchmarks are about to run.
            Cue::Launched => run.guest.set_instrumenting(true),
            Cue::Entered(ROUND) => self.seeds = 0,
            Cue::Left(RESET, _) => stopwatch.begin_round(run),
            Cue::Left(START, _) => stopwatch.set_running(true, run),
            // The round goes on if the timer starts again.
            Cue::Entered(STOP) if stopwatch.is_running() => {
                stopwatch.end_round(self.iterations, false, run);
            }
            // Go measures and waits by another clock, so whole seconds do.
            Cue::ClockRead { time, is_date: true } => {
                run.guest.write(time + NANOSECONDS_IN_TIME, &[0; 8]);
            }
            Cue::Entered(function) if GENERATORS.contains(&function) && is_for_a_map(run) => {
                run.guest.answer(self.next_seed());
            }
            Cue::Left(function, true) if MAKERS.contains(&function) => {
                let seed = GuestAddr(run.guest.return_value().wrapping_add(SEED_IN_MAP));
                run.guest.write(seed, &(self.next_seed() as u32).to_le_bytes());
            }
            _ => {}
        }
    }
}

/// Compiled code calls a generator only for a map. The standard library has other uses too.
fn is_for_a_map(run: &mut Run<'_>) -> bool {
    let Some(&(_, Some(site))) = run.guest.backtrace(1).first() else { return false };
    let caller = run.code.function_called_at(site);
    let name = run.code.name(caller);
    name.contains("map") && !name.contains("maphash")
        || !["runtime.", "math/rand", "hash/", "internal/", "sync.", "net.", "os."]
            .iter()
            .any(|package| name.starts_with(package))
}
