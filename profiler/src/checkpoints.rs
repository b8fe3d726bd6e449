//! When to save the costs so far, against a SIGKILL from outside the run.

use std::time::{Duration, Instant};

use crate::Checkpoints;

/// A shorter run is cheap to repeat.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(5);
/// The program runs this many times as long as a checkpoint takes, which keeps them under 2%.
const RUN_PER_CHECKPOINT: u32 = 70;
/// A checkpoint is made by a fork, after which the first write to each page faults.
const FAULT: Duration = Duration::from_micros(1);
/// What a first checkpoint is expected to take, for each page that the process has in memory.
const WRITING: Duration = Duration::from_micros(20);
/// Memory beyond that is mostly data, which takes no time to write about.
const LONGEST_GUESS: Duration = Duration::from_secs(2);
const STARTING_INSTRUCTIONS: u64 = 100_000;

pub(crate) struct Schedule {
    wanted: Checkpoints,
    /// When the program began, or its last checkpoint ended.
    since: Instant,
    /// What that checkpoint took.
    took: Option<Duration>,
    /// No checkpoint is due before this has passed.
    interval: Duration,
    /// How many instructions the guest had executed at the last one.
    saved: Option<u64>,
    /// And when it last waited.
    waited_at: Option<u64>,
}

impl Schedule {
    pub(crate) fn new(wanted: Checkpoints) -> Self {
        let interval = match wanted {
            Checkpoints::Never => Duration::MAX,
            Checkpoints::Automatic => SHORTEST_INTERVAL,
            Checkpoints::Every(interval) => interval,
        };
        Self { wanted, since: Instant::now(), took: None, interval, saved: None, waited_at: None }
    }

    pub(crate) fn is_due(&mut self) -> bool {
        let elapsed = self.since.elapsed();
        if elapsed >= self.interval && self.wanted == Checkpoints::Automatic {
            self.interval = automatic_interval(self.took, resident_pages());
        }
        elapsed >= self.interval
    }

    /// When the next is due, for a guest that waits after so many instructions. `None` if it has
    /// nothing new to save.
    pub(crate) fn next_while_waiting(&mut self, instructions: u64) -> Option<Instant> {
        if self.saved == Some(instructions) {
            return None;
        }
        // It is only reading its libraries, unless it is still there a moment later.
        let is_starting = self.waited_at.replace(instructions) != Some(instructions)
            && instructions < STARTING_INSTRUCTIONS;
        match self.is_due() && is_starting {
            true => Some(Instant::now() + Duration::from_millis(100)),
            false => self.since.checked_add(self.interval),
        }
    }

    pub(crate) fn restart_after(&mut self, took: Duration, instructions: u64) {
        *self = Self { took: Some(took), saved: Some(instructions), ..Self::new(self.wanted) };
    }
}

fn automatic_interval(took: Option<Duration>, pages: u32) -> Duration {
    let cost = took.unwrap_or(LONGEST_GUESS.min(WRITING * pages)) + FAULT * pages;
    SHORTEST_INTERVAL.max(cost * RUN_PER_CHECKPOINT)
}

fn resident_pages() -> u32 {
    let sizes = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    sizes.split(' ').nth(1).and_then(|pages| pages.parse().ok()).unwrap_or(0)
}
