//! Leaves out of a run what depends on other processes' real timing, such as MPI's polling.
//!
//! An excluded thread's costs are not collected, whatever the tool has asked for otherwise. Where
//! cores are simulated, the time of an excluded call is also cut out of the clock that tools see.
//! Time in which another thread worked is never cut: the caller is then seen to spin.

use super::Meter;
use crate::{Activity, GuestAddr, Observation, Place, ThreadId};

/// Only a wait that began before so many cuts can be placed too early.
const MOST_CUTS: usize = 1 << 16;

struct Excluded {
    thread: ThreadId,
    /// What holds again afterwards.
    is_collecting: bool,
    /// When its call began, on the shared clock. `None` if it is excluded for life.
    since: Option<u64>,
}

/// A stretch of the shared clock.
#[derive(Clone, Copy, Default)]
struct Cut {
    start: u64,
    end: u64,
    /// The length of all earlier ones.
    before: u64,
}

#[derive(Default)]
pub(super) struct Exclusions {
    threads: Vec<Excluded>,
    /// The last ends at `u64::MAX` while a call is open.
    cuts: Vec<Cut>,
    worked_until: u64,
}

impl Exclusions {
    fn of(&self, thread: ThreadId) -> Option<usize> {
        self.threads.iter().position(|it| it.thread == thread)
    }

    fn open_cut(&mut self) -> Option<&mut Cut> {
        self.cuts.last_mut().filter(|cut| cut.end == u64::MAX)
    }

    fn begin_cut(&mut self, now: u64) {
        if self.open_cut().is_none() {
            let last = self.cuts.last().copied().unwrap_or_default();
            let start = now.max(self.worked_until).max(last.end);
            if self.cuts.len() == MOST_CUTS {
                self.cuts.drain(..MOST_CUTS / 2);
            }
            self.cuts.push(Cut {
                start,
                end: u64::MAX,
                before: last.before + last.end - last.start,
            });
        }
    }

    fn end_cut(&mut self, now: u64) {
        let is_last_call = self.threads.iter().all(|it| it.since.is_none());
        if let Some(cut) = self.open_cut().filter(|_| is_last_call) {
            cut.end = now.max(cut.start);
        }
    }

    /// What a time on the shared clock is without the cuts.
    fn shown(&self, time: u64) -> u64 {
        let begun = self.cuts.partition_point(|cut| cut.start <= time);
        self.cuts.get(begun.saturating_sub(1)).map_or(time, |cut| {
            time.saturating_sub(cut.before + time.clamp(cut.start, cut.end) - cut.start)
        })
    }

    /// Makes a thread's observations what tools are to see.
    pub(super) fn apply(&mut self, thread: ThreadId, observations: &mut Vec<Observation>) {
        if self.of(thread).is_some() {
            return observations.retain(|it| {
                !matches!(
                    it,
                    Observation::Span { .. }
                        | Observation::Lock { .. }
                        | Observation::Shared { .. }
                )
            });
        }
        for observation in observations {
            match observation {
                Observation::Span { from, to, activity, .. } => {
                    if *activity == Activity::Working {
                        self.worked_until = self.worked_until.max(*to);
                        self.open_cut().into_iter().for_each(|it| it.start = it.start.max(*to));
                    }
                    (*from, *to) = (self.shown(*from), self.shown(*to));
                }
                Observation::Lock { time, .. } => *time = self.shown(*time),
                _ => {}
            }
        }
    }
}

impl Meter {
    /// The shared clock, less the time of excluded calls.
    pub(crate) fn shown_clock(&self) -> u64 {
        self.exclusions.shown(self.shared_clock().0)
    }

    /// Excludes the current thread, for a call or else for life.
    pub(crate) fn exclude(&mut self, is_call: bool) {
        let (thread, now) = (self.thread(), self.shared_clock().0);
        if self.exclusions.of(thread).is_none() {
            let (is_collecting, since) = (self.calls.is_collecting(thread), is_call.then_some(now));
            self.exclusions.threads.push(Excluded { thread, is_collecting, since });
            if is_call && self.plan.cores {
                self.exclusions.begin_cut(now);
            }
        }
        // These ask for places, or go by whether the thread collects.
        let plan = &self.plan;
        let is_watched =
            plan.cores || plan.data_misses || plan.allocations || plan.sample_period.is_some();
        if is_call && !is_watched {
            self.calls.veil();
        }
        self.keep_excluded();
    }

    /// Must come before the thread runs, since a veil ends with its frame or at a signal.
    #[inline]
    pub(crate) fn keep_excluded(&mut self) {
        if self.exclusions.of(self.thread()).is_some() && self.calls.is_exposed() {
            self.calls.set_collecting(self.thread(), false, false);
        }
    }

    pub(crate) fn include(&mut self, pc: GuestAddr) {
        let (thread, now) = (self.thread(), self.shared_clock().0);
        let Some(index) = self.exclusions.of(thread) else { return };
        let Excluded { is_collecting, since, .. } = self.exclusions.threads.swap_remove(index);
        self.calls.set_collecting(thread, is_collecting, false);
        self.exclusions.end_cut(now);
        let is_uncut = |&from: &u64| self.exclusions.shown(from) < self.exclusions.shown(now);
        if let Some(from) = since.filter(|_| self.plan.cores).filter(is_uncut) {
            let place = Place { context: self.calls.place(), address: pc };
            let activity = Activity::Spinning(GuestAddr(0));
            self.observations.push(Observation::Span { from, to: now, activity, place });
        }
    }

    /// The current thread has ended.
    pub(super) fn end_exclusion(&mut self) {
        let (thread, now) = (self.thread(), self.shared_clock().0);
        self.exclusions.threads.retain(|it| it.thread != thread);
        self.exclusions.end_cut(now);
    }

    /// As the tool has set it, exclusion aside.
    pub(crate) fn is_collecting(&self, thread: ThreadId) -> bool {
        let excluded = self.exclusions.of(thread).map(|index| &self.exclusions.threads[index]);
        excluded.map_or_else(|| self.calls.is_collecting(thread), |it| it.is_collecting)
    }

    /// See [`super::Calls::set_collecting`].
    pub(crate) fn set_collecting(&mut self, thread: ThreadId, on: bool, just_entered: bool) {
        match self.exclusions.of(thread) {
            Some(index) => self.exclusions.threads[index].is_collecting = on,
            None => self.calls.set_collecting(thread, on, just_entered),
        }
    }
}

#[cfg(test)]
mod tests {
    use emul_callgraph::ContextId;

    use super::*;

    #[test]
    fn a_call_is_cut_out_from_when_the_other_threads_have_stopped_working() {
        let mut exclusions = Exclusions::default();
        exclusions.begin_cut(100);
        exclusions.end_cut(300);
        exclusions.begin_cut(400);
        let place = Place { context: ContextId(0), address: GuestAddr(0) };
        let work = Observation::Span { from: 350, to: 450, activity: Activity::Working, place };
        exclusions.apply(ThreadId(2), &mut vec![work]);
        assert_eq!(exclusions.shown(9000), 250);
        exclusions.end_cut(1000);
        let shown = [50, 200, 350, 450, 700, 1010].map(|time| exclusions.shown(time));
        assert_eq!(shown, [50, 100, 150, 250, 250, 260]);
    }
}
