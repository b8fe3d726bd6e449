//! `alarm`, interval timers, POSIX timers and timer descriptors, on the simulated clock.

use std::collections::BTreeMap;
use std::os::fd::RawFd;

use syscalls::{Errno, Sysno};

use crate::GuestAddr;
use crate::linux::arch::Call;
use crate::linux::clock::{
    Clock, Instant, NANOSECONDS, from_timespec, from_timeval, to_timespec, to_timeval,
};
use crate::linux::host::{HostCall, SysResult, pointer, pointer_mut};
use crate::linux::kernel::Kernel;
use crate::linux::procfs;
use crate::linux::signal::{SignalInfo, SignalSet};

/// Stands for a timer's id in the signal of an interval timer.
const NO_ID: i32 = -1;
const TFD_IOC_SET_TICKS: u64 = 0x4008_5400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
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
enum Notice {
    None,
    Signal {
        signal: i32,
        value: u64,
        thread: Option<i32>,
    },
    /// The host's timer is told that it has expired.
    Readable(RawFd),
}

/// The period and the time left, in nanoseconds; the latter is 0 if the timer is off.
type Setting = [u64; 2];

#[derive(Default)]
pub(super) struct Timers(BTreeMap<Key, Timer>);

impl Timers {
    fn create(&mut self, key: Key, clock: i32, notice: Notice) {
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

    pub(super) fn close_descriptor(&mut self, descriptor: RawFd) {
        self.0.remove(&Key::Descriptor(descriptor));
    }
}

impl Kernel<'_> {
    /// When the next timer on a wall clock expires.
    pub(super) fn next_timer(&self) -> Option<Instant> {
        let timers = self.simulation.timers.0.values().filter(|it| Clock::is_wall_clock(it.clock));
        timers.filter_map(|timer| Some(self.clock().when(timer.clock, timer.expiry?))).min()
    }

    pub(in crate::linux) fn fire_timers(&mut self) {
        let keys: Vec<_> = self.simulation.timers.0.keys().copied().collect();
        for key in keys {
            let timer = self.simulation.timers.0[&key];
            let now = self.read_simulated_clock(timer.clock).unwrap_or(0);
            let Some(expiry) = timer.expiry.filter(|&expiry| expiry <= now) else { continue };
            let missed = (now - expiry).checked_div(timer.period);
            let expiry = missed
                .map(|missed| expiry.saturating_add((missed + 1).saturating_mul(timer.period)));
            let missed = missed.unwrap_or(0);
            let overruns = match timer.overruns {
                Some(earlier) if self.is_queued(timer.notice) => earlier.saturating_add(missed + 1),
                _ => {
                    self.give_notice(key, timer.notice, missed);
                    missed
                }
            };
            let overruns = matches!(key, Key::Posix(_)).then_some(overruns);
            self.simulation.timers.0.insert(key, Timer { expiry, overruns, ..timer });
            self.settle();
        }
    }

    /// A signal that was sent may have been discarded since.
    fn is_queued(&self, notice: Notice) -> bool {
        let Notice::Signal { signal, thread, .. } = notice else { return false };
        procfs::pending_signals(thread.map(|tid| self.identities.to_host(tid))).contains(signal)
    }

    fn give_notice(&mut self, key: Key, notice: Notice, missed: u64) {
        match notice {
            Notice::None => {}
            Notice::Readable(descriptor) => add_expirations(descriptor, missed + 1),
            Notice::Signal { signal, value, thread } => {
                let id = if let Key::Posix(id) = key { id } else { NO_ID };
                let info = SignalInfo::new(signal, libc::SI_TIMER, &[(id as u32).into(), value]);
                let (pid, number) = (std::process::id(), signal as u64);
                let call = match thread.map(|tid| self.identities.to_host(tid) as u64) {
                    Some(tid) => HostCall::new(
                        Sysno::rt_tgsigqueueinfo,
                        [pid.into(), tid, number, pointer(&info.0)],
                    ),
                    None => HostCall::new(
                        Sysno::rt_sigqueueinfo,
                        [pid.into(), number, pointer(&info.0)],
                    ),
                };
                let _ = call.run();
                self.await_receiver(signal, self.identities.to_guest(pid as i32), thread);
            }
        }
    }

    fn timer_setting(&self, key: Key) -> SysResult<Setting> {
        let timer = self.simulation.timers.0.get(&key).ok_or(Errno::EINVAL)?;
        let now = self.read_simulated_clock(timer.clock)?;
        Ok([timer.period, timer.expiry.map_or(0, |expiry| expiry.saturating_sub(now).max(1))])
    }

    /// Returns the old setting.
    fn set_timer(
        &mut self,
        key: Key,
        [period, time]: Setting,
        is_absolute: bool,
    ) -> SysResult<Setting> {
        let old = self.timer_setting(key)?;
        let timer = self.simulation.timers.0[&key];
        let start = if is_absolute { 0 } else { self.read_simulated_clock(timer.clock)? };
        let expiry = (time != 0).then(|| start.saturating_add(time));
        self.simulation.timers.0.insert(key, Timer { expiry, period, ..timer });
        Ok(old)
    }

    fn interval_timer(&mut self, which: i32) -> SysResult<Key> {
        let (clock, signal) = match which {
            libc::ITIMER_REAL => (libc::CLOCK_MONOTONIC, libc::SIGALRM),
            libc::ITIMER_VIRTUAL => (libc::CLOCK_PROCESS_CPUTIME_ID, libc::SIGVTALRM),
            libc::ITIMER_PROF => (libc::CLOCK_PROCESS_CPUTIME_ID, libc::SIGPROF),
            _ => return Err(Errno::EINVAL),
        };
        let key = Key::Interval(which);
        if !self.simulation.timers.0.contains_key(&key) {
            self.simulation.timers.create(
                key,
                clock,
                Notice::Signal { signal, value: 0, thread: None },
            );
        }
        Ok(key)
    }

    /// The setting of `alarm`'s timer, which survives `exec`.
    pub(in crate::linux) fn alarm_setting(&self) -> Setting {
        self.timer_setting(Key::Interval(libc::ITIMER_REAL)).unwrap_or_default()
    }

    pub(in crate::linux) fn set_alarm(&mut self, setting: Setting) -> SysResult<Setting> {
        let key = self.interval_timer(libc::ITIMER_REAL)?;
        self.set_timer(key, setting, false)
    }

    fn read_setting(
        &self,
        address: GuestAddr,
        convert: fn([u64; 2]) -> SysResult,
    ) -> SysResult<Setting> {
        Ok([
            convert(self.memory.read_words(address)?)?,
            convert(self.memory.read_words(address + 16)?)?,
        ])
    }

    fn write_setting(
        &self,
        address: GuestAddr,
        setting: Setting,
        convert: fn(u64) -> [u64; 2],
    ) -> SysResult {
        let [[first, second], [third, fourth]] = setting.map(convert);
        self.memory.write_optional(address, [first, second, third, fourth]).map(|()| 0)
    }
}

fn add_expirations(descriptor: RawFd, count: u64) {
    let Some(unread) = procfs::unread_expirations(descriptor) else { return };
    let total = unread.saturating_add(count);
    let set = [descriptor as u64, TFD_IOC_SET_TICKS, pointer(&total)];
    if HostCall::new(Sysno::ioctl, set).run().is_ok() {
        return;
    }
    // A kernel without checkpoint support can only be made to count one.
    let at_once = [0, 0, 0, 1_u64];
    let arm = [descriptor as u64, 0, pointer(&at_once)];
    if HostCall::new(Sysno::timerfd_settime, arm).run().is_ok() {
        let mut entry = descriptor as u64 | (libc::POLLIN as u64) << 32;
        let _ = HostCall::new(Sysno::poll, [pointer_mut(&mut entry), 1, 100]).run();
    }
}

pub(in crate::linux) fn alarm(kernel: &mut Kernel, call: &Call) -> SysResult {
    let [_, left] = kernel.set_alarm([0, u64::from(call.int(0) as u32) * NANOSECONDS])?;
    Ok(((left + NANOSECONDS / 2) / NANOSECONDS).max((left > 0).into()))
}

pub(in crate::linux) fn setitimer(kernel: &mut Kernel, call: &Call) -> SysResult {
    let key = kernel.interval_timer(call.int(0))?;
    let setting = match call.address(1) {
        GuestAddr(0) => [0, 0],
        address => kernel.read_setting(address, from_timeval)?,
    };
    let old = kernel.set_timer(key, setting, false)?;
    kernel.write_setting(call.address(2), old, to_timeval)
}

pub(in crate::linux) fn getitimer(kernel: &mut Kernel, call: &Call) -> SysResult {
    let key = kernel.interval_timer(call.int(0))?;
    kernel.write_setting(call.address(1), kernel.timer_setting(key)?, to_timeval)
}

pub(in crate::linux) fn timer_create(kernel: &mut Kernel, call: &Call) -> SysResult {
    kernel.read_simulated_clock(call.int(0))?;
    let is_free = |&id: &i32| !kernel.simulation.timers.0.contains_key(&Key::Posix(id));
    let id = (0..i32::MAX).find(is_free).ok_or(Errno::EAGAIN)?;
    let by_default = [id as u64, libc::SIGALRM as u64, 0];
    let [value, how, thread] = kernel.memory.read_optional(call.address(1))?.unwrap_or(by_default);
    let signal = how as i32;
    let notice = match (how >> 32) as i32 {
        libc::SIGEV_NONE => Notice::None,
        _ if !SignalSet::ALL.contains(signal) => return Err(Errno::EINVAL),
        libc::SIGEV_THREAD_ID => Notice::Signal { signal, value, thread: Some(thread as i32) },
        libc::SIGEV_SIGNAL | libc::SIGEV_THREAD => Notice::Signal { signal, value, thread: None },
        _ => return Err(Errno::EINVAL),
    };
    kernel.memory.write_u32(call.address(2), id as u32)?;
    kernel.simulation.timers.create(Key::Posix(id), call.int(0), notice);
    Ok(0)
}

fn key_of(call: &Call) -> Key {
    match call.name {
        Some(Sysno::timerfd_settime | Sysno::timerfd_gettime) => Key::Descriptor(call.int(0)),
        _ => Key::Posix(call.int(0)),
    }
}

/// `timer_settime` and `timerfd_settime`.
pub(in crate::linux) fn settime(kernel: &mut Kernel, call: &Call) -> SysResult {
    let (key, setting) = (key_of(call), kernel.read_setting(call.address(2), from_timespec)?);
    if let Key::Descriptor(_) = key {
        if kernel.timer_setting(key).is_err() {
            kernel.note_leak("an inherited or duplicated timer descriptor");
            return kernel.call_nearby(call);
        }
        // Checks the flags, and forgets earlier expirations.
        let [descriptor, flags, ..] = call.arguments;
        HostCall::new(Sysno::timerfd_settime, [descriptor, flags, pointer(&[0_u64; 4])]).run()?;
    }
    let old = kernel.set_timer(key, setting, call.int(1) & libc::TIMER_ABSTIME != 0)?;
    kernel.write_setting(call.address(3), old, to_timespec)
}

/// `timer_gettime` and `timerfd_gettime`.
pub(in crate::linux) fn gettime(kernel: &mut Kernel, call: &Call) -> SysResult {
    match kernel.timer_setting(key_of(call)) {
        Ok(setting) => kernel.write_setting(call.address(1), setting, to_timespec),
        Err(_) => kernel.call_nearby(call),
    }
}

pub(in crate::linux) fn timer_getoverrun(kernel: &mut Kernel, call: &Call) -> SysResult {
    kernel.simulation.timers.0.get(&key_of(call)).map(|it| it.last_overruns).ok_or(Errno::EINVAL)
}

pub(in crate::linux) fn timer_delete(kernel: &mut Kernel, call: &Call) -> SysResult {
    kernel.simulation.timers.0.remove(&key_of(call)).map(|_| 0).ok_or(Errno::EINVAL)
}
