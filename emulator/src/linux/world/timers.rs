//! `alarm`, interval timers, POSIX timers and timer descriptors, on the simulated clock.

use std::collections::BTreeMap;
use std::os::fd::RawFd;

use syscalls::Errno;

use crate::linux::clock::{Clock, Instant};
use crate::linux::host::SysResult;
use crate::linux::signal::SignalInfo;

/// Stands for a timer's id in the signal of an interval timer.
const NO_ID: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::linux) enum Key {
    /// One of the three `ITIMER_*`.
    Interval(i32),
    Posix(i32),
    Descriptor(RawFd),
}

#[derive(Clone, Copy)]
struct Timer {
    clock: i32,
    notice: Notice,
    /// What `clock` will say when it next expires.
    expiry: Option<u64>,
    period: u64,
    /// While its signal is on the way, how often it has expired again.
    overruns: Option<u64>,
    /// What that had come to when its last signal was taken.
    last_overruns: u64,
}

#[derive(Clone, Copy)]
pub(in crate::linux) enum Notice {
    None,
    Signal {
        signal: i32,
        value: u64,
        thread: Option<i32>,
    },
    /// The host's timer is told that it has expired.
    Readable(RawFd),
}

/// A timer has expired `count` times.
pub(in crate::linux) struct Expiry {
    pub notice: Notice,
    /// What its signal is to say that it is.
    pub id: i32,
    pub count: u64,
}

/// The period and the time left, in nanoseconds; the latter is 0 if the timer is off.
pub(in crate::linux) type Setting = [u64; 2];

#[derive(Default)]
pub(in crate::linux) struct Timers(BTreeMap<Key, Timer>);

impl Timers {
    pub(in crate::linux) fn create(&mut self, key: Key, clock: i32, notice: Notice) {
        let is_cpu_time = !Clock::is_wall_clock(clock);
        let clock = if is_cpu_time { libc::CLOCK_PROCESS_CPUTIME_ID } else { clock };
        let (expiry, overruns) = (None, None);
        self.0.insert(key, Timer { clock, notice, expiry, period: 0, overruns, last_overruns: 0 });
    }

    /// Notes that a POSIX timer's signal has reached the guest, and gives its count of overruns.
    pub(super) fn signal_taken(&mut self, id: i32) -> u32 {
        let Some(timer) = self.0.get_mut(&Key::Posix(id)) else { return 0 };
        timer.last_overruns = timer.overruns.take().unwrap_or(0).min(i32::MAX as u64);
        timer.last_overruns as u32
    }

    /// What the kernel would have put in a timer's signal.
    pub(super) fn complete_signal(&mut self, mut info: SignalInfo) -> SignalInfo {
        let id = info.0[2] as i32;
        if id == NO_ID {
            return SignalInfo::new(info.signal(), libc::SI_KERNEL, &[]);
        }
        info.0[2] = u64::from(id as u32) | u64::from(self.signal_taken(id)) << 32;
        info
    }

    pub(super) fn create_descriptor(&mut self, descriptor: RawFd, clock: i32) {
        self.create(Key::Descriptor(descriptor), clock, Notice::Readable(descriptor));
    }

    /// Says whether there was such a timer.
    pub(in crate::linux) fn remove(&mut self, key: Key) -> bool {
        self.0.remove(&key).is_some()
    }

    /// The lowest id that no POSIX timer has.
    pub(in crate::linux) fn free_id(&self) -> Option<i32> {
        (0..i32::MAX).find(|&id| !self.0.contains_key(&Key::Posix(id)))
    }

    pub(in crate::linux) fn overruns(&self, key: Key) -> Option<u64> {
        self.0.get(&key).map(|timer| timer.last_overruns)
    }

    /// When the next timer on a wall clock expires.
    pub(in crate::linux) fn next_expiry(&self, clock: &Clock) -> Option<Instant> {
        let timers = self.0.values().filter(|timer| Clock::is_wall_clock(timer.clock));
        timers.filter_map(|timer| Some(clock.when(timer.clock, timer.expiry?))).min()
    }

    /// Moves on the first timer that has expired. `is_queued` says whether a signal is still
    /// pending, for a thread or else for the process: one that was sent may have been discarded.
    pub(super) fn take_expiry(
        &mut self,
        clock: &Clock,
        is_queued: impl Fn(i32, Option<i32>) -> bool,
    ) -> Option<Expiry> {
        let (&key, timer, expiry, now) = self.0.iter_mut().find_map(|(key, timer)| {
            let (expiry, now) = (timer.expiry?, clock.read(timer.clock));
            (expiry <= now).then_some((key, timer, expiry, now))
        })?;
        let missed = (now - expiry).checked_div(timer.period);
        let count = missed.unwrap_or(0) + 1;
        timer.expiry = missed.map(|_| expiry.saturating_add(count.saturating_mul(timer.period)));
        let (notice, overruns) = match (timer.overruns, timer.notice) {
            (Some(earlier), Notice::Signal { signal, thread, .. }) if is_queued(signal, thread) => {
                (Notice::None, earlier.saturating_add(count))
            }
            (_, notice) => (notice, count - 1),
        };
        let id = if let Key::Posix(id) = key { id } else { NO_ID };
        timer.overruns = (id != NO_ID).then_some(overruns);
        Some(Expiry { notice, id, count })
    }

    pub(in crate::linux) fn setting(&self, key: Key, clock: &Clock) -> SysResult<Setting> {
        let timer = self.0.get(&key).ok_or(Errno::EINVAL)?;
        let now = clock.read(timer.clock);
        Ok([timer.period, timer.expiry.map_or(0, |expiry| expiry.saturating_sub(now).max(1))])
    }

    /// Returns the old setting.
    pub(in crate::linux) fn set(
        &mut self,
        key: Key,
        [period, time]: Setting,
        is_absolute: bool,
        clock: &Clock,
    ) -> SysResult<Setting> {
        let old = self.setting(key, clock)?;
        let timer = self.0[&key];
        let start = if is_absolute { 0 } else { clock.read(timer.clock) };
        let expiry = (time != 0).then(|| start.saturating_add(time));
        self.0.insert(key, Timer { expiry, period, ..timer });
        Ok(old)
    }

    pub(in crate::linux) fn interval_timer(&mut self, which: i32) -> SysResult<Key> {
        let (clock, signal) = match which {
            libc::ITIMER_REAL => (libc::CLOCK_MONOTONIC, libc::SIGALRM),
            libc::ITIMER_VIRTUAL => (libc::CLOCK_PROCESS_CPUTIME_ID, libc::SIGVTALRM),
            libc::ITIMER_PROF => (libc::CLOCK_PROCESS_CPUTIME_ID, libc::SIGPROF),
            _ => return Err(Errno::EINVAL),
        };
        let key = Key::Interval(which);
        if !self.0.contains_key(&key) {
            self.create(key, clock, Notice::Signal { signal, value: 0, thread: None });
        }
        Ok(key)
    }

    /// The setting of `alarm`'s timer, which survives `exec`.
    pub(in crate::linux) fn alarm(&self, clock: &Clock) -> Setting {
        self.setting(Key::Interval(libc::ITIMER_REAL), clock).unwrap_or_default()
    }

    pub(in crate::linux) fn set_alarm(
        &mut self,
        setting: Setting,
        clock: &Clock,
    ) -> SysResult<Setting> {
        let key = self.interval_timer(libc::ITIMER_REAL)?;
        self.set(key, setting, false, clock)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linux::clock::CYCLES_PER_NANOSECOND;

    const KEY: Key = Key::Posix(3);

    fn at(nanoseconds: u64) -> Clock {
        Clock::new(true, nanoseconds * CYCLES_PER_NANOSECOND)
    }

    /// It expires after 100 ns, and then every 10.
    fn periodic() -> Timers {
        let mut timers = Timers::default();
        let notice = Notice::Signal { signal: libc::SIGALRM, value: 0, thread: None };
        timers.create(KEY, libc::CLOCK_MONOTONIC, notice);
        timers.set(KEY, [10, 100], false, &at(0)).unwrap();
        timers
    }

    #[test]
    fn a_late_timer_expires_once_and_keeps_its_phase() {
        let mut timers = periodic();
        assert!(timers.take_expiry(&at(99), |_, _| false).is_none());
        assert_eq!(timers.take_expiry(&at(125), |_, _| false).map(|it| it.count), Some(3));
        assert!(timers.take_expiry(&at(125), |_, _| false).is_none());
        assert_eq!(timers.setting(KEY, &at(125)), Ok([10, 5]));
    }

    #[test]
    fn expiries_while_the_signal_is_pending_are_overruns() {
        let mut timers = periodic();
        let notices =
            [100, 120].map(|now| timers.take_expiry(&at(now), |_, _| true).unwrap().notice);
        assert!(matches!(notices, [Notice::Signal { .. }, Notice::None]));
        assert_eq!(timers.signal_taken(3), 2);
    }
}
