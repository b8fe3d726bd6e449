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
