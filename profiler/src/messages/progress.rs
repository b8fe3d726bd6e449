//! The line that shows that a long run is getting somewhere.
//!
//! The terminal belongs to the guest, which may have left the cursor in mid-line. So the line is
//! drawn after the cursor without moving it, and is erased before the guest may print. A progress
//! bar that owns its row, as indicatif's does, would wipe out the guest's prompt.

use std::time::{Duration, Instant};

use indicatif::{FormattedDuration, HumanCount};

use super::Log;

const FIRST_AFTER: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_millis(200);

const ERASE_TO_END: &str = "\x1b[K";
/// Saves the cursor, turns wrapping off and dims.
const BEGIN: &str = "\x1b7\x1b[?7l\x1b[2m";
const END: &str = "\x1b[?7h\x1b8";

pub(crate) struct Progress {
    started: Instant,
    /// `None` if the line is never to be shown.
    due: Option<Instant>,
    visible: bool,
}

impl Progress {
    pub(crate) fn new(wanted: bool) -> Self {
        let started = Instant::now();
        Self { started, due: wanted.then_some(started + FIRST_AFTER), visible: false }
    }

    pub(crate) fn update(&mut self, instructions: u64, log: &mut Log) {
        let Some(now) = self.due.and_then(|due| Some(Instant::now()).filter(|&now| now >= due))
        else {
            return;
        };
        let elapsed = FormattedDuration(now - self.started);
        let millions = HumanCount(instructions / 1_000_000);
        log.write(&format!(
            "{BEGIN}[emul {elapsed}, {millions} million instructions]{ERASE_TO_END}{END}"
        ));
        self.due = Some(now + INTERVAL);
        self.visible = true;
    }

    pub(crate) fn erase(&mut self, log: &mut Log) {
        if std::mem::take(&mut self.visible) {
            log.write(ERASE_TO_END);
        }
    }

    /// Erases the line unless the call can neither print nor let another process print.
    pub(crate) fn before_syscall(&mut self, name: &str, first_argument: u64, log: &mut Log) {
        if !self.visible {
            return;
        }
        let is_silent = match name {
            "read" | "write" | "readv" | "writev" | "pread64" | "pwrite64" => first_argument > 2,
            "mmap" | "munmap" | "mremap" | "mprotect" | "madvise" | "brk" => true,
            "openat" | "close" | "lseek" | "fstat" | "newfstatat" | "statx" => true,
            "futex" | "sched_yield" | "clock_gettime" | "rt_sigprocmask" => true,
            _ => false,
        };
        if !is_silent {
            self.erase(log);
        }
    }
}
