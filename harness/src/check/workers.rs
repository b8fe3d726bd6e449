//! Runs many benchmarks, a few at a time.

use std::num::NonZeroUsize;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

pub(super) struct Workers<'a> {
    pub(super) count: NonZeroUsize,
    pub(super) stop: &'a AtomicBool,
    /// Is told how many items are done, and of how many.
    pub(super) progress: &'a (dyn Fn(usize, usize) + Sync),
}

impl Workers<'_> {
    /// In the order of `items`. `None` if they were stopped.
    pub(super) fn map<T: Sync, R: Send + Sync>(
        &self,
        items: &[T],
        work: impl Fn(&T) -> R + Sync,
    ) -> Option<Vec<R>> {
        let results: Vec<_> = items.iter().map(|_| OnceLock::new()).collect();
        let (next, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let work_on = || {
            while let index = next.fetch_add(1, Ordering::Relaxed)
                && let Some(item) = items.get(index)
                && !self.stop.load(Ordering::Relaxed)
            {
                results[index].get_or_init(|| work(item));
                (self.progress)(done.fetch_add(1, Ordering::Relaxed) + 1, items.len());
            }
        };
        (self.progress)(0, items.len());
        thread::scope(|scope| {
            for _ in 0..self.count.get().min(items.len()) {
                scope.spawn(work_on);
            }
        });
        let results: Option<Vec<_>> = results.into_iter().map(OnceLock::into_inner).collect();
        results.filter(|_| !self.stop.load(Ordering::Relaxed))
    }
}
