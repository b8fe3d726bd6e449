//! Decides which stretches of a run are simulated.
//!
//! Lengths are in collected instructions, so a region gets as many windows as a whole run of its
//! length would. They come from a fixed seed, so a deterministic run repeats.

use std::num::NonZeroU64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// The start of a run or a part, so that a short one needs no estimate.
    Whole,
    /// Lets I1, D1 and the predictors recover from a skip.
    WarmUp,
    /// Gives the rates by which skips are estimated.
    Window,
    Skip,
    /// A skip for as long as nothing is collected.
    Idle,
}

impl Phase {
    pub(super) fn is_simulated(self) -> bool {
        !matches!(self, Self::Skip | Self::Idle)
    }
}

/// Until they have the full period, windows are this many times closer than the part is long.
const WINDOWS_PER_LENGTH: u64 = 32;

/// Simulating a miss takes as long as this many instructions.
const MISS_EFFORT: f64 = 60.0;
const MOST_DOUBLINGS: u32 = 4;
const MOST_EFFORT: f64 = 8.0;

pub(super) struct Schedule {
    /// From one window to the next, in a long run. All other lengths follow from it.
    period: u64,
    phase: Phase,
    /// What is left of the phase, and of the start that is simulated whole.
    left: u64,
    whole_left: u64,
    in_part: u64,
    /// Since the last instruction that was collected.
    uncollected: u64,
    /// What simulating an instruction has lately taken, where one that hits takes 1.
    effort: f64,
    warm_up_doublings: u32,
    random: fastrand::Rng,
}

impl Schedule {
    pub(super) fn new(period: NonZeroU64) -> Self {
        let mut schedule = Self {
            period: period.get(),
            phase: Phase::Whole,
            left: 0,
            whole_left: 0,
            in_part: 0,
            uncollected: 0,
            effort: 1.0,
            warm_up_doublings: 0,
            random: fastrand::Rng::with_seed(0),
        };
        schedule.start_run();
        schedule
    }

    fn whole(&self) -> u64 {
        self.period.saturating_mul(5)
    }

    fn warm_up(&self) -> u64 {
        self.window().div_ceil(2) << self.warm_up_doublings
    }

    fn window(&self) -> u64 {
        (self.period as f64 / 80.0 / self.effort).ceil() as u64
    }

    fn present_period(&self) -> u64 {
        (self.in_part / WINDOWS_PER_LENGTH)
            .min(self.period)
            .max(4 * (self.warm_up() + self.window()))
    }

    pub(super) fn phase(&self) -> Phase {
        self.phase
    }

    /// How many instructions each of a window's now stands for.
    pub(super) fn weight(&self) -> f64 {
        self.present_period() as f64 / self.window() as f64
    }

    /// Where misses are dense, a shorter window sees as many. Its length goes by the windows before
    /// it, since going by its own misses would bias the rates.
    pub(super) fn window_has_seen(&mut self, misses_per_instruction: f64) {
        let effort = (1.0 + MISS_EFFORT * misses_per_instruction).min(MOST_EFFORT);
        self.effort += (effort - self.effort) / 4.0;
    }

    pub(super) fn warm_up_for_longer(&mut self) {
        self.warm_up_doublings = MOST_DOUBLINGS.min(self.warm_up_doublings + 2);
    }

    /// All counts have been discarded.
    pub(super) fn start_run(&mut self) {
        self.whole_left = self.whole();
        self.start_part();
    }

    /// A part is estimated from its own windows alone, so it needs some soon.
    pub(super) fn start_part(&mut self) {
        (self.in_part, self.whole_left) = (0, self.whole_left.max(self.period.div_ceil(2)));
        match self.phase {
            Phase::Whole | Phase::Window => {
                (self.phase, self.left) = (Phase::Whole, self.whole_left)
            }
            Phase::Skip => self.left = 0,
            Phase::WarmUp | Phase::Idle => {}
        }
    }

    #[inline]
    pub(super) fn advance(&mut self, instructions: u64, are_collected: bool) {
        if are_collected {
            self.left = self.left.saturating_sub(instructions);
            self.whole_left = self.whole_left.saturating_sub(instructions);
            (self.in_part, self.uncollected) = (self.in_part + instructions, 0);
        } else {
            self.uncollected += instructions;
        }
    }

    /// The most that a thread may run before the next phase is due.
    #[inline]
    pub(super) fn left(&self, is_collecting: bool) -> u64 {
        match self.phase {
            Phase::Idle if is_collecting => 0,
            _ if is_collecting => self.left,
            Phase::Idle | Phase::Skip => u64::MAX,
            _ => self.whole().saturating_sub(self.uncollected),
        }
    }

    pub(super) fn next(&mut self) {
        (self.phase, self.left) = match self.phase {
            Phase::Skip | Phase::Idle => (Phase::WarmUp, self.warm_up()),
            _ if self.left > 0 => (Phase::Idle, 0),
            _ if self.whole_left > 0 => (Phase::Whole, self.whole_left),
            Phase::Whole | Phase::WarmUp => (Phase::Window, self.window()),
            Phase::Window => {
                // Skips of one length could keep step with the program's own period.
                let mean = self.present_period() - self.warm_up() - self.window();
                (Phase::Skip, mean / 2 + self.random.u64(1..=mean))
            }
        };
        self.uncollected = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::Phase::*;
    use super::*;

    const PERIOD: u64 = 64_000;

    fn schedule() -> Schedule {
        Schedule::new(NonZeroU64::new(PERIOD).unwrap())
    }

    /// Each stretch's phase, length and weight.
    fn run(schedule: &mut Schedule, mut rest: u64, collects: bool) -> Vec<(Phase, u64, f64)> {
        let mut stretches = Vec::new();
        while rest > 0 {
            if schedule.left(collects) == 0 {
                schedule.next();
            }
            let length = schedule.left(collects).min(rest);
            schedule.advance(length, collects);
            stretches.push((schedule.phase(), length, schedule.weight()));
            rest -= length;
        }
        stretches
    }

    fn phases(stretches: &[(Phase, u64, f64)]) -> Vec<Phase> {
        stretches.iter().map(|it| it.0).collect()
    }

    #[test]
    fn the_windows_stand_for_the_whole_run() {
        let stretches = run(&mut schedule(), 1000 * PERIOD, true);
        assert_eq!(phases(&stretches[..5]), [Whole, Window, Skip, WarmUp, Window]);
        let windows = stretches.iter().filter(|it| it.0 == Window);
        let represented: f64 = windows.map(|it| it.1 as f64 * it.2).sum();
        assert!((represented / (1000 * PERIOD) as f64 - 1.0).abs() < 0.03, "{represented}");
    }

    #[test]
    fn a_part_has_a_window_before_its_first_skip() {
        for length in (6 * PERIOD..7 * PERIOD).step_by(101) {
            let mut schedule = schedule();
            run(&mut schedule, length, true);
            schedule.start_part();
            let mut next = phases(&run(&mut schedule, PERIOD, true));
            next.retain(|&phase| phase != WarmUp);
            assert_eq!(next[..3], [Whole, Window, Skip]);
        }
    }

    #[test]
    fn a_short_region_is_simulated_whole_after_a_long_wait_for_it() {
        let mut schedule = schedule();
        assert_eq!(phases(&run(&mut schedule, 100 * PERIOD, false)), [Whole, Idle]);
        assert_eq!(phases(&run(&mut schedule, 2 * PERIOD, true)), [WarmUp, Whole]);
    }
}
