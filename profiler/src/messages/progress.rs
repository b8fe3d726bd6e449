//! The line that shows that a long run is getting somewhere.
//!
//! The terminal belongs to the guest, which may have left the cursor in mid-line. So the line is
//! drawn after the cursor without moving it, and is erased before the guest may print. A progress
//! bar that owns its row, as indicatif's does, would wipe out the guest's prompt.

use std::time::{Duration, Instant};

use emul_emulator::Guest;
use indicatif::{FormattedDuration, HumanCount};

use super::Log;
use crate::Settings;

const FIRST_AFTER: Duration = Duration::from_secs(2);
/// After this long, the line names the options that would be faster.
const ADVICE_AFTER: Duration = Duration::from_secs(20);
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
    could_sample: bool,
    could_be_parallel: bool,
}

impl Progress {
    pub(crate) fn new(wanted: bool, settings: &Settings) -> Self {
        let started = Instant::now();
        Self {
            started,
            due: wanted.then_some(started + FIRST_AFTER),
            visible: false,
            could_sample: settings.could_sample(),
            could_be_parallel: settings.could_be_parallel(),
        }
    }

    pub(crate) fn update(&mut self, guest: &dyn Guest, log: &mut Log) {
        let Some(now) = self.due.and_then(|due| Some(Instant::now()).filter(|&now| now >= due))
        else {
            return;
        };
        let elapsed = FormattedDuration(now - self.started);
        let millions = HumanCount(guest.instructions() / 1_000_000);
        let advice = match (self.could_sample, self.could_be_parallel && guest.threads().len() > 1)
        {
            _ if now < self.started + ADVICE_AFTER => "",
            (true, true) => "; --sample and --parallel are faster",
            (true, false) => "; --sample is faster",
            (false, true) => "; --parallel is faster",
            (false, false) => "",
        };
        log.write(&format!(
            "{BEGIN}[emul {elapsed}, {millions} million instructions{advice}]{ERASE_TO_END}{END}"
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
