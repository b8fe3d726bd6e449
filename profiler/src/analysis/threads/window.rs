//! `--region`: a clock that stands still while no region is open. All else goes by that clock.

use std::collections::VecDeque;

/// No thread is this many openings behind another.
const REMEMBERED: usize = 4096;

struct Opening {
    start: u64,
    end: u64,
    /// The length of all earlier ones.
    before: u64,
}

/// The latest openings, in order.
pub(super) struct Window(VecDeque<Opening>);

impl Window {
    pub(super) fn new(is_open: bool) -> Self {
        Self([Opening { start: 0, end: if is_open { u64::MAX } else { 0 }, before: 0 }].into())
    }

    pub(super) fn is_open(&self) -> bool {
        self.0.back().is_some_and(|last| last.end == u64::MAX)
    }

    pub(super) fn toggle(&mut self, time: u64) {
        let Some(last) = self.0.back_mut() else { return };
        if last.end == u64::MAX {
            last.end = time.max(last.start);
            return;
        }
        let (start, before) = (time.max(last.end), last.before + last.end - last.start);
        self.0.push_back(Opening { start, end: u64::MAX, before });
        self.0.drain(..self.0.len().saturating_sub(REMEMBERED));
    }

    /// For how long it has been open, by this time on the cores' clock.
    #[inline]
    pub(super) fn read(&self, time: u64) -> u64 {
        let index = self.0.partition_point(|opening| opening.start <= time).saturating_sub(1);
        let Opening { start, end, before } = self.0[index];
        before + (time.clamp(start, end) - start)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn time_passes_only_while_it_is_open() {
        let mut window = super::Window::new(false);
        [100, 150, 400].into_iter().for_each(|time| window.toggle(time));
        assert_eq!([50, 120, 300, 410].map(|time| window.read(time)), [0, 20, 50, 60]);
    }
}
