//! How far apart the two cores are that two threads get just now.
//!
//! A virtual machine's cores move about on its host, and a line takes four times as long between
//! two chiplets as within one. A busy machine may put both threads on one core.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const DURATION: Duration = Duration::from_millis(3);
/// Reading the clock at every look would add to the distance.
const LOOKS: u32 = 4096;
const OVER: u64 = u64::MAX;

/// Distances within this factor are those of one placement.
const SPREAD: f64 = 1.5;
const CYCLES_PER_NANOSECOND: f64 = 3.0;

/// The distance between the modelled cores, which share one LL.
#[derive(Clone, Copy)]
pub(crate) struct Near(pub f64);

impl Near {
    /// Passing a turn moves the line twice: to be written, and to be read.
    pub(crate) fn of(machine_file: &str) -> Option<Self> {
        let (_, rest) = machine_file.split_once("line_transfer = ")?;
        let cycles: f64 = rest.split_whitespace().next()?.parse().ok()?;
        Some(Self(2.0 * cycles / CYCLES_PER_NANOSECOND))
    }

    pub(crate) fn contains(self, distance: f64) -> bool {
        (self.0 / SPREAD..=self.0 * SPREAD).contains(&distance)
    }
}

/// The nanoseconds that it takes to pass a turn through a word.
pub(crate) fn measure() -> f64 {
    let turn = AtomicU64::new(0);
    let play = |side: u64| {
        let (start, mut last) = (Instant::now(), 0);
        while start.elapsed() < DURATION {
            for _ in 0..LOOKS {
                match turn.load(Relaxed) {
                    OVER => return last,
                    now if now % 2 == side => {
                        last = now;
                        turn.store(now + 1, Relaxed);
                    }
                    _ => {}
                }
            }
        }
        turn.store(OVER, Relaxed);
        last
    };
    let turns = std::thread::scope(|scope| {
        scope.spawn(|| play(1));
        play(0)
    });
    DURATION.as_nanos() as f64 / turns.max(1) as f64
}
