//! The time that sleeps and timeouts follow: the host's, or one that advances with executed work.

use syscalls::Errno;

use super::host::{self, SysResult};

pub(super) const NANOSECONDS: u64 = 1_000_000_000;
/// The simulated machine runs at 3 GHz.
pub(super) const CYCLES_PER_NANOSECOND: u64 = 3;
/// It has been up for an hour when the program starts.
const UPTIME: u64 = 3600 * NANOSECONDS;
/// That is at midnight UTC on 1 January 2036. The date is later than any real file's, so that `make`
/// finds nothing from the future, and 32 bits still hold it.
pub(super) const START_DATE: u64 = 2_082_758_400 * NANOSECONDS;
pub(super) const BOOT_DATE: u64 = START_DATE - UPTIME;

/// Nanoseconds on the guest's `CLOCK_MONOTONIC`.
pub(super) type Instant = u64;

#[derive(Clone, Copy)]
pub(super) struct Clock {
    is_simulated: bool,
    /// The furthest that any thread's own clock has come.
    cycles: u64,
    /// What all threads together have executed.
    busy_cycles: u64,
}

impl Clock {
    pub(super) fn new(is_simulated: bool, cycles: u64) -> Self {
        Self { is_simulated, cycles, busy_cycles: 0 }
    }

    pub(super) fn is_simulated(&self) -> bool {
        self.is_simulated
    }

    pub(super) fn cycles(&self) -> u64 {
        self.cycles
    }

    pub(super) fn advance_to(&mut self, cycles: u64) {
        self.cycles = self.cycles.max(cycles);
    }

    pub(super) fn count_busy(&mut self, cycles: u64) {
        self.busy_cycles += cycles;
    }

    /// The process's simulated CPU time, in nanoseconds.
    pub(super) fn cpu_time(&self) -> u64 {
        self.busy_cycles / CYCLES_PER_NANOSECOND
    }

    pub(super) fn after_fork(&mut self) {
        self.busy_cycles = 0;
    }

    pub(super) fn now(&self) -> Instant {
        match self.is_simulated {
            true => UPTIME + self.cycles / CYCLES_PER_NANOSECOND,
            false => host::monotonic_time(),
        }
    }

    /// When the simulated machine reaches `instant`.
    pub(super) fn cycles_at(instant: Instant) -> u64 {
        instant.saturating_sub(UPTIME).saturating_mul(CYCLES_PER_NANOSECOND)
    }

    /// Whether `id` is a clock that follows real time, as opposed to the CPU time of something.
    pub(super) fn is_wall_clock(id: i32) -> bool {
        (0..=libc::CLOCK_TAI).contains(&id)
            && ![libc::CLOCK_PROCESS_CPUTIME_ID, libc::CLOCK_THREAD_CPUTIME_ID, 10].contains(&id)
    }

    /// What a wall clock or the process's CPU clock says, in nanoseconds.
    pub(super) fn read(&self, id: i32) -> u64 {
        use libc::{CLOCK_REALTIME, CLOCK_REALTIME_ALARM, CLOCK_REALTIME_COARSE, CLOCK_TAI};
        match id {
            libc::CLOCK_MONOTONIC => self.now(),
            _ if !self.is_simulated => host::clock_time(id),
            libc::CLOCK_PROCESS_CPUTIME_ID => self.cpu_time(),
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_REALTIME_ALARM | CLOCK_TAI => {
                BOOT_DATE + self.now()
            }
            _ => self.now(),
        }
    }

    pub(super) fn after(&self, nanoseconds: u64) -> Instant {
        self.now().saturating_add(nanoseconds)
    }

    /// When the wall clock `id` will say `time`.
    pub(super) fn when(&self, id: i32, time: u64) -> Instant {
        let remaining = time.saturating_sub(self.read(id));
        self.after(remaining)
    }
}

pub(super) fn from_timespec([seconds, nanoseconds]: [u64; 2]) -> SysResult {
    if (seconds as i64) < 0 || nanoseconds >= NANOSECONDS {
        return Err(Errno::EINVAL);
    }
    Ok(seconds.saturating_mul(NANOSECONDS).saturating_add(nanoseconds))
}

pub(super) fn from_timeval([seconds, microseconds]: [u64; 2]) -> SysResult {
    from_timespec([seconds, microseconds.saturating_mul(1000)])
}

pub(super) fn to_timespec(nanoseconds: u64) -> [u64; 2] {
    [nanoseconds / NANOSECONDS, nanoseconds % NANOSECONDS]
}

pub(super) fn to_timeval(nanoseconds: u64) -> [u64; 2] {
    [nanoseconds / NANOSECONDS, nanoseconds % NANOSECONDS / 1000]
}
