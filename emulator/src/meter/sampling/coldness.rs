//! Whether the branch predictor is still learning when a window begins.
//!
//! The caches are brought up to date after a skip, but the predictor cannot be, and a program with
//! thousands of hard branches takes millions of instructions to teach it again. Its mispredictions
//! then fall slowly, so a window has about as many too many as its warm-up has more than it.

/// It takes this many windows to tell, and a difference of this many standard errors.
const LEAST_WINDOWS: f64 = 10.0;
const SIGNIFICANT: f64 = 2.0;
/// The share of all cycles that the excess may be.
const TOLERABLE: f64 = 0.01;

/// All costs are for one instruction.
#[derive(Default)]
pub(super) struct Coldness {
    /// The mispredictions' cost in the last warm-up.
    in_warm_up: Option<f64>,
    windows: f64,
    /// Over those: the sums of the differences, of their squares, and of all cycles.
    differences: f64,
    squares: f64,
    cycles: f64,
    excess: f64,
}

impl Coldness {
    pub(super) fn end_warm_up(&mut self, mispredictions: f64) {
        self.in_warm_up = Some(mispredictions);
    }

    /// Says whether warm-ups should be longer, and then starts to judge those.
    pub(super) fn end_window(&mut self, mispredictions: f64, cycles: f64) -> bool {
        let Some(difference) = self.in_warm_up.take().map(|it| it - mispredictions) else {
            return false;
        };
        self.windows += 1.0;
        self.differences += difference;
        self.squares += difference * difference;
        self.cycles += cycles;
        if self.windows < LEAST_WINDOWS {
            return false;
        }
        let mean = self.differences / self.windows;
        let variance = (self.squares / self.windows - mean * mean).max(0.0) / (self.windows - 1.0);
        self.excess = if mean > SIGNIFICANT * variance.sqrt() { mean } else { 0.0 };
        let is_too_cold = self.excess > TOLERABLE * self.cycles / self.windows;
        if is_too_cold {
            *self = Self { excess: self.excess, ..Self::default() };
        }
        is_too_cold
    }

    /// What a window's mispredictions are taken to cost too much.
    pub(super) fn excess(&self) -> f64 {
        self.excess
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_steady_excess_asks_for_longer_warm_ups() {
        let requests = |excess: f64, noise: f64| {
            let (mut coldness, mut random) = (Coldness::default(), fastrand::Rng::with_seed(1));
            let asks = |_: &u32| {
                coldness.end_warm_up(20.0 + excess + noise * random.f64());
                coldness.end_window(20.0 + noise * random.f64(), 50.0)
            };
            (0..100).filter(asks).count()
        };
        assert_eq!([requests(3.0, 1.0), requests(0.2, 0.1), requests(0.0, 2.0)], [10, 0, 0]);
    }
}
