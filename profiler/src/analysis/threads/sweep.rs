//! Shares out the time of idle cores, by going through all threads' changes of state in order.
//!
//! At any moment, a core that does no work goes to a thread that is ready and has none, or else to
//! one that is *held* by something with a name, such as a lock. The cores left over are *spare*.
//! They are divided among all the *active* threads, since whatever keeps those from finishing keeps
//! the rest waiting. If no thread is active, all cores go to the wait that ends first.
//!
//! Threads are reported a turn apart, so changes wait in a buffer until they are old. Each takes
//! constant time: a thread's share is the difference between two readings of running sums.

/// The changes that are kept back, for each core and at least.
const KEPT_PER_CORE: usize = 512;
const LEAST_KEPT: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Stance {
    Busy,
    Queued,
    Held,
    /// It has nothing to do until another thread gives it something, or has ended.
    #[default]
    Passive,
}

/// A stance, and the row that gets the thread's share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct State {
    pub stance: Stance,
    pub row: u32,
}

/// What the threads of one row have been given, in cycles.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Share {
    /// Of the idle cores that they would have used themselves.
    pub own: f64,
    pub spare: f64,
    /// The elapsed time, divided among the active threads.
    pub elapsed: f64,
    /// How long they were active, and how long the only such thread.
    pub active: f64,
    pub alone: f64,
}

/// What one thread would have been given since the start.
#[derive(Clone, Copy, Default)]
struct Sums {
    /// `own` is a held thread's.
    share: Share,
    queued: f64,
}

pub(super) struct Sweep {
    cores: u32,
    /// Each with its time and thread.
    changes: Vec<(u64, u32, State)>,
    /// `None` before the first change.
    now: Option<u64>,
    /// By stance. Passive threads are not counted.
    counts: [u32; 3],
    sums: Sums,
    /// By thread, with the sums when it began.
    states: Vec<(State, Sums)>,
    shares: Vec<Share>,
}

impl Sweep {
    pub(super) fn new(cores: u32) -> Self {
        let (changes, sums, states, shares) = Default::default();
        Self { cores, changes, now: None, counts: [0; 3], sums, states, shares }
    }

    /// One thread's changes must come in order of time.
    pub(super) fn change(&mut self, thread: u32, time: u64, state: State) {
        self.changes.push((time, thread, state));
    }

    fn kept(&self) -> usize {
        LEAST_KEPT.max(KEPT_PER_CORE * self.cores as usize)
    }

    pub(super) fn is_full(&self) -> bool {
        self.changes.len() >= 2 * self.kept()
    }

    /// The time up to which [`Self::catch_up`] will go.
    pub(super) fn horizon(&mut self) -> u64 {
        self.changes.sort_by_key(|change| change.0);
        self.changes.get(self.changes.len().saturating_sub(self.kept())).map_or(0, |it| it.0)
    }

    pub(super) fn catch_up(&mut self) {
        self.apply(self.changes.len().saturating_sub(self.kept()));
    }

    /// Gives the shares by row. Rows that got nothing may be missing from the end.
    pub(super) fn finish(&mut self, end: u64) -> &[Share] {
        self.changes.iter_mut().for_each(|change| change.0 = change.0.min(end));
        self.apply(self.changes.len());
        for thread in 0..self.states.len() {
            self.step(end, thread, self.states[thread].0);
        }
        &self.shares
    }

    fn apply(&mut self, count: usize) {
        let mut changes = std::mem::take(&mut self.changes);
        changes.sort_by_key(|change| change.0);
        for (time, thread, state) in changes.drain(..count) {
            self.step(time, thread as usize, state);
        }
        self.changes = changes;
    }

    fn step(&mut self, time: u64, thread: usize, state: State) {
        if self.states.len() <= thread {
            self.states.resize(thread + 1, Default::default());
        }
        let unclaimed = self.pass_time(time);
        let (old, then) = std::mem::replace(&mut self.states[thread], (state, self.sums));
        if self.shares.len() <= old.row as usize {
            self.shares.resize(old.row as usize + 1, Share::default());
        }
        let (share, now) = (&mut self.shares[old.row as usize], self.sums);
        share.own += match old.stance {
            Stance::Busy => 0.0,
            Stance::Queued => now.queued - then.queued,
            Stance::Held => now.share.own - then.share.own,
            Stance::Passive => unclaimed,
        };
        if let Some(count) = self.counts.get_mut(old.stance as usize) {
            *count -= 1;
            share.spare += now.share.spare - then.share.spare;
            share.elapsed += now.share.elapsed - then.share.elapsed;
            share.active += now.share.active - then.share.active;
            share.alone += now.share.alone - then.share.alone;
        }
        if let Some(count) = self.counts.get_mut(state.stance as usize) {
            *count += 1;
        }
    }

    /// Gives the cycles of all cores if no thread was active.
    fn pass_time(&mut self, time: u64) -> f64 {
        let now = self.now.get_or_insert(time);
        let length = time.saturating_sub(*now) as f64;
        *now = time.max(*now);
        let [busy, queued, held] = self.counts;
        let active = busy + queued + held;
        if active == 0 {
            return length * f64::from(self.cores);
        }
        let mut idle = self.cores.saturating_sub(busy);
        let mut claim = |threads: u32| {
            let cores = threads.min(idle);
            idle -= cores;
            length * f64::from(cores) / f64::from(threads.max(1))
        };
        let Sums { share, queued: of_queued } = &mut self.sums;
        *of_queued += claim(queued);
        share.own += claim(held);
        let part = length / f64::from(active);
        share.spare += part * f64::from(idle);
        share.elapsed += part;
        share.active += length;
        share.alone += if active == 1 { length } else { 0.0 };
        0.0
    }
}

#[cfg(test)]
mod tests {
    use super::Stance::*;
    use super::*;

    #[test]
    fn every_idle_cycle_goes_to_one_row_whatever_the_order_of_reports() {
        let mut sweep = Sweep::new(4);
        let changes = [
            (2, 100, Held, 2),
            (2, 150, Busy, 3),
            (2, 200, Passive, 4),
            (2, 330, Busy, 3),
            (1, 0, Busy, 1),
            (1, 300, Passive, 5),
        ];
        for (thread, time, stance, row) in changes {
            sweep.change(thread, time, State { stance, row });
        }
        let shares = sweep.finish(340);
        let idle = Vec::from_iter(shares.iter().map(|it| (it.own, it.spare)));
        let expected = [(0.0, 700.0), (50.0, 50.0), (0.0, 80.0), (120.0, 0.0), (0.0, 0.0)];
        assert_eq!((&idle[1..], shares[1].alone), (&expected[..], 200.0));
    }
}
