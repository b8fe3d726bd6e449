//! Judges how a program polls at a site, from what all its ranks did there.
//!
//! Failed polls can be given a time only if the program decides their number. If it stops polling once
//! a message has come, the host has decided it, and the next run would differ.

use emul_profile::measurements::mpi::MpiSite;

/// Polling has stopped for a while if more than one part in this many of the work goes without it.
const PAUSE: u128 = 10;

#[derive(Clone, Copy, Default)]
pub(super) struct Habit {
    /// The failed polls that work followed, less those of spins.
    working: i128,
    /// The finds after which it polled on, less the others.
    resuming: i128,
    polled_work: u128,
    unpolled_work: u128,
}

impl Habit {
    pub(super) fn add(&mut self, site: &MpiSite) {
        let polling = site.polling;
        let failed = site.failed_polls.saturating_sub(polling.idle);
        self.working += 2 * i128::from(site.polls_before_work) - i128::from(failed);
        self.resuming += 2 * i128::from(polling.resumed) - i128::from(polling.finds);
        self.polled_work += u128::from(polling.work_between);
        self.unpolled_work += u128::from(polling.work_until_resumed);
    }

    /// Whether the program goes on working when a poll fails.
    pub(super) fn works_on(self) -> bool {
        self.working > 0 || self.is_steady()
    }

    /// Whether it polls between pieces of work, whatever it finds.
    pub(super) fn is_steady(self) -> bool {
        self.working >= 0 && self.resuming >= 0 && self.polled_work > PAUSE * self.unpolled_work
    }
}
