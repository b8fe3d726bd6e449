//! Times the calls of a hooked function that has a [`Timing`], without leaving generated code.
//!
//! The entry and the return each log the part of the thread's time that is a constant of blocks,
//! and the replay adds what the misses before them cost. If nothing was logged between the two,
//! generated code takes the entry back, and only counts the call among its [`Repeats`].
//!
//! All of this lasts for one run of the engine. A call that is open when it ends is handed to the
//! tool. Its frame is hooked like any other, so the tool hears when that closes.

use emul_cachesim::{Event, PER_CYCLE, Ticks};

use super::{Meter, Occurrence, Record};
use crate::{CallProgress, TimedCall};

/// The detail of a record of the kind `Timing`.
#[derive(Clone, Copy)]
pub(crate) enum TimingStep {
    /// The value is the next argument of the call that is about to be entered.
    Argument,
    /// The value is the fixed time, and the extra is the edge.
    Entered,
    EnteredWithArguments,
    /// The value is the fixed time, and the extra is the result.
    Returned,
    /// The value and the extra are those of a [`Repeats`].
    Repeated,
}

impl TimingStep {
    const ALL: [Self; 5] =
        [Self::Argument, Self::Entered, Self::EnteredWithArguments, Self::Returned, Self::Repeated];
}

/// Calls along one edge that took the same fixed time, and had no other cost.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Repeats {
    /// The time in the upper half, and the edge in the lower.
    pub key: u64,
    pub calls: u64,
}

#[derive(Default)]
pub(super) struct TimedCalls {
    /// Of the call that is about to be entered.
    arguments: Vec<u64>,
    /// Of the shadow stack, when those were logged.
    depth: u32,
    open: Vec<TimedCall>,
    /// Not yet told to the tool.
    untold: Vec<TimedCall>,
}

/// The running totals whose sum is the fixed time. Without cycles it is the ticks.
pub(crate) const FIXED_TIME: [Event; 2] = [Event::CyExec, Event::CyBranch];

impl Meter {
    pub(super) fn timing_logged(&mut self, at: Occurrence, record: &Record) {
        match TimingStep::ALL[usize::from(record.detail())] {
            TimingStep::Argument => {
                self.timed.arguments.push(record.value);
                self.timed.depth = at.depth;
            }
            TimingStep::Entered | TimingStep::EnteredWithArguments => {
                let since = self.time_at(record.value);
                let mut call = self.call_along(record.extra as u32, CallProgress::Open { since });
                let TimedCalls { arguments, depth, open, .. } = &mut self.timed;
                if !arguments.is_empty() {
                    call.caller = self.calls.caller_at(*depth, call.function);
                    call.arguments
                        .iter_mut()
                        .zip(arguments.drain(..))
                        .for_each(|(to, it)| *to = it);
                }
                open.push(call);
            }
            TimingStep::Returned => {
                let now = self.time_at(record.value);
                if let Some(call) = self.timed.open.pop()
                    && let CallProgress::Open { since } = call.progress
                {
                    let (time_each, result) = (now - since, record.extra);
                    let progress = CallProgress::Returned { calls: 1, time_each, result };
                    self.timed.untold.push(TimedCall { progress, ..call });
                }
            }
            TimingStep::Repeated => {
                self.repeated(Repeats { key: record.value, calls: record.extra })
            }
        }
    }

    /// A run of the engine has ended, and its log has been replayed.
    pub(crate) fn stop_timing(&mut self, repeats: &mut [Repeats]) {
        for repeats in repeats {
            self.repeated(*repeats);
            repeats.calls = 0;
        }
        self.timed.untold.append(&mut self.timed.open);
    }

    /// Exchanges an empty buffer for the calls that have been timed since the last time.
    pub(crate) fn swap_timed_calls(&mut self, buffer: &mut Vec<TimedCall>) {
        std::mem::swap(&mut self.timed.untold, buffer);
    }

    fn repeated(&mut self, Repeats { key, calls }: Repeats) {
        if calls != 0 {
            let time_each = self.in_hundredths(key >> 32);
            let call =
                self.call_along(key as u32, CallProgress::Returned { calls, time_each, result: 0 });
            self.timed.untold.push(call);
        }
    }

    fn call_along(&self, edge: u32, progress: CallProgress) -> TimedCall {
        let (function, caller) = self.calls.ends_of(edge);
        TimedCall { function, caller, arguments: [0; _], progress }
    }

    /// The thread's time has every miss that has been replayed, and the fixed time of the run's start.
    fn time_at(&mut self, fixed: u64) -> u64 {
        let at_start = match FIXED_TIME.map(|event| self.columns.of(event)) {
            [Some(execution), Some(branches)] => {
                self.calls.total(execution).wrapping_add(self.calls.total(branches))
            }
            _ => self.calls.ticks().0,
        };
        self.threads.current().time + self.in_hundredths(fixed.wrapping_sub(at_start))
    }

    fn in_hundredths(&self, fixed: u64) -> u64 {
        match self.plan.cycles {
            Some(_) => fixed,
            None => Ticks(fixed).instructions().0 * u64::from(PER_CYCLE),
        }
    }
}
