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
/// One part in this many of the shortest may be from two hardware threads of one core.
const OUTLIERS: usize = 20;

/// The distance between cores that share a cache.
#[derive(Clone, Copy)]
pub(crate) struct Near(pub f64);

impl Near {
    pub(crate) fn among(distances: &mut [f64]) -> Self {
        distances.sort_by(f64::total_cmp);
        Self(distances.get(distances.len() / OUTLIERS).copied().unwrap_or(f64::NAN))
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
