//! The highest-scoring of the values that a run's processes offer, in the memory that they share.
//!
//! A process can be killed while it holds the lock. Waiting is therefore bounded, and from then on
//! there is no value, which is better than a wrong one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

const LOCK: usize = 0;
const SCORE: usize = 1;
const VALUE: usize = 2;

const FREE: u64 = 0;
const HELD: u64 = 1;
const BROKEN: u64 = 2;
const MOST_WAITS: u32 = 1000;

pub(super) struct Best<'a>(pub &'a [AtomicU64]);

impl Best<'_> {
    pub(super) const WORDS: usize = 1 << 13;

    /// `value` is made only if it has a chance.
    pub(super) fn offer<T: Serialize>(&self, score: u64, value: impl FnOnce() -> T) {
        let is_best = || score > self.0[SCORE].load(Relaxed);
        if !is_best() {
            return;
        }
        let mut bytes = postcard::to_stdvec(&Some(value())).unwrap_or_default();
        if bytes.is_empty() || bytes.len() > (Self::WORDS - VALUE) * 8 {
            // Reads as `None`.
            bytes = vec![0];
        }
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        self.locked(|| {
            if is_best() {
                self.0[SCORE].store(score, Relaxed);
                let words = self.0[VALUE..].iter().zip(bytes.as_chunks().0);
                words.for_each(|(word, &bytes)| word.store(u64::from_le_bytes(bytes), Relaxed));
            }
        });
    }

    pub(super) fn get<T: DeserializeOwned>(&self) -> Option<T> {
        let bytes = || self.0[VALUE..].iter().flat_map(|word| word.load(Relaxed).to_le_bytes());
        postcard::from_bytes::<Option<T>>(&self.locked(|| Vec::from_iter(bytes()))?).ok()?
    }

    fn locked<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        for _ in 0..MOST_WAITS {
            match self.0[LOCK].compare_exchange(FREE, HELD, Acquire, Relaxed) {
                Ok(_) => {
                    let result = work();
                    _ = self.0[LOCK].compare_exchange(HELD, FREE, Release, Relaxed);
                    return Some(result);
                }
                Err(BROKEN) => return None,
                Err(_) => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        self.0[LOCK].store(BROKEN, Relaxed);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_score_wins_and_a_value_that_does_not_fit_leaves_none() {
        let words: Vec<_> = (0..Best::WORDS).map(|_| AtomicU64::new(0)).collect();
        let best = Best(&words);
        assert_eq!(best.get::<String>(), None);
        for (score, value) in [(5, "a longer one"), (9, "best"), (7, "late")] {
            best.offer(score, || value);
        }
        assert_eq!(best.get::<String>().as_deref(), Some("best"));
        best.offer(10, || "x".repeat(Best::WORDS * 8));
        assert_eq!(best.get::<String>(), None);
    }
}
