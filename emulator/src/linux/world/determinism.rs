//! The state of a deterministic run.

use std::collections::BTreeSet;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::SeqCst;

use rustc_hash::{FxHashMap, FxHashSet};
use syscalls::Sysno;

use super::file_system::{FileHistory, FileSystem};
use super::identities::Identities;
use super::timers::{Expiry, Timers};
use crate::ThreadId;
use crate::linux::address_space::AddressSpace;
use crate::linux::call::Call;
use crate::linux::clock::{Clock, Instant};
use crate::linux::host::{self, FileStatus};
use crate::linux::procfs;
use crate::linux::random::Random;

/// The thread that a call or a signal is for.
pub(in crate::linux) struct Caller<'a> {
    pub memory: &'a AddressSpace,
    pub now: Instant,
    pub pid: i32,
    /// Its id, if its descriptors and directories may differ from the running carrier's.
    pub separate_view: Option<i32>,
    /// It is the only thread.
    pub is_alone: bool,
}

#[derive(Default)]
pub(in crate::linux) struct Determinism {
    pub(super) identities: Identities,
    pub(super) random: Random,
    pub(super) timers: Timers,
    files: FileHistory,
    /// Of the calls that wait in the host kernel, on the simulated clock.
    deadlines: FxHashMap<ThreadId, Instant>,
    /// The threads in a call that is tried again between turns.
    pollers: BTreeSet<ThreadId>,
    /// The inodes of the pipes and socket pairs that this process made.
    pub(super) own_channels: FxHashSet<u64>,
    /// Other processes of the same run may act on this one, in their own time.
    pub(super) has_relatives: bool,
    /// It has waited for a descriptor whose other end is outside the process.
    pub(super) watches_outside: bool,
    /// What has reached the guest that differs from run to run, until that is reported.
    leaks: Vec<&'static str>,
    /// Some leak has been reported.
    may_vary: bool,
    /// The real time since which the process may have been waiting without its clock moving.
    waiting_since: u64,
}

impl Determinism {
    pub(in crate::linux) fn new(
        identities: Identities,
        random: Random,
        has_relatives: bool,
    ) -> Self {
        let waiting_since = host::monotonic_time();
        Self { identities, random, has_relatives, waiting_since, ..Self::default() }
    }

    /// The child has its own random numbers, and no timers.
    pub(super) fn after_fork(&mut self, seed: u64) {
        let Self { identities, own_channels, .. } = std::mem::take(self);
        *self = Self { own_channels, ..Self::new(identities, Random::new(seed), true) };
    }

    pub(super) fn note_leak(&mut self, source: &'static str) {
        self.leaks.push(source);
    }

    pub(in crate::linux) fn take_leaks(&mut self) -> Vec<&'static str> {
        std::mem::take(&mut self.leaks)
    }

    /// Runs `action` if this run keeps track of its files.
    pub(in crate::linux) fn with_files(
        &mut self,
        caller: &Caller,
        action: impl FnOnce(&mut FileSystem),
    ) {
        let Some(table) = self.identities.files() else { return };
        let Caller { memory, now, pid, .. } = *caller;
        let view = caller.separate_view.map(|tid| self.identities.to_host(tid));
        let mut files = FileSystem { table, history: &mut self.files, memory, view, now, pid };
        files.start();
        action(&mut files);
        self.leaks.extend(self.files.take_leak());
    }

    pub(in crate::linux) fn timers(&self) -> &Timers {
        &self.timers
    }

    pub(in crate::linux) fn timers_mut(&mut self) -> &mut Timers {
        &mut self.timers
    }

    /// The next timer that has expired.
    pub(in crate::linux) fn take_expiry(&mut self, clock: &Clock) -> Option<Expiry> {
        self.timers.take_expiry(clock, |signal, thread| {
            procfs::pending_signals(thread.map(|tid| self.identities.to_host(tid))).contains(signal)
        })
    }
}

/// Time among the processes of a run.
///
/// Each has its own clock, which stands still while it waits. So one that keeps being woken by
/// another would never reach a deadline, and would not see time pass while the other sleeps. Once
/// its counts may vary anyway, its waits therefore take their real length, as far as some process
/// has got by waiting for a deadline.
impl Determinism {
    pub(in crate::linux) fn allow_variation(&mut self) {
        self.may_vary = true;
    }

    /// The process has just been busy.
    pub(super) fn restart_wait(&mut self) {
        if self.has_relatives {
            self.waiting_since = host::monotonic_time();
        }
    }

    /// The clock has jumped to a deadline.
    pub(in crate::linux) fn has_waited_until(&mut self, deadline: Instant) {
        self.restart_wait();
        self.identities.latest_time().inspect(|latest| _ = latest.fetch_max(deadline, SeqCst));
    }

    /// When a wait that has just been ended from outside did end, if that is later than `now`.
    pub(in crate::linux) fn end_of_wait(&mut self, now: Instant) -> Option<Instant> {
        let latest = self.identities.latest_time()?.load(SeqCst);
        if !self.may_vary || latest <= now {
            return None;
        }
        let since = self.waiting_since;
        self.restart_wait();
        Some(latest.min(now + (self.waiting_since - since)))
    }
}

/// What threads wait for.
impl Determinism {
    pub(in crate::linux) fn set_deadline(&mut self, id: ThreadId, deadline: Instant) {
        self.deadlines.insert(id, deadline);
    }

    pub(in crate::linux) fn take_deadline(&mut self, id: ThreadId) -> Option<Instant> {
        self.deadlines.remove(&id)
    }

    pub(in crate::linux) fn begin_poll(&mut self, id: ThreadId, descriptors: Vec<RawFd>) {
        descriptors.into_iter().for_each(|descriptor| self.watch(descriptor));
        self.pollers.insert(id);
    }

    pub(in crate::linux) fn end_poll(&mut self, id: ThreadId) {
        self.pollers.remove(&id);
    }

    pub(in crate::linux) fn pollers(&self) -> Vec<ThreadId> {
        self.pollers.iter().copied().collect()
    }

    /// Notes what a call that is about to block its carrier waits for.
    pub(in crate::linux) fn blocks_in(&mut self, call: &Call) {
        if is_read(call) {
            self.watch(call.int(0));
        }
    }

    pub(in crate::linux) fn has_relatives(&self) -> bool {
        self.has_relatives
    }

    pub(in crate::linux) fn watches_outside(&self) -> bool {
        self.watches_outside
    }

    /// Whether something other than this process's threads and timers is likely to end such a call.
    pub(in crate::linux) fn may_be_ended_from_outside(&self, call: &Call) -> bool {
        let awaits_signal =
            matches!(call.name, Some(Sysno::pause | Sysno::rt_sigsuspend | Sysno::rt_sigtimedwait));
        !awaits_signal && (self.watches_outside || !is_read(call))
    }

    /// Whether a write is to the standard output or error that the process was given. Whoever reads
    /// them may be slow, which must not give other threads a head start.
    pub(in crate::linux) fn completes_in_place(&self, call: &Call) -> bool {
        matches!(call.name, Some(Sysno::write | Sysno::writev))
            && matches!(call.int(0), libc::STDOUT_FILENO | libc::STDERR_FILENO)
            && FileStatus::of(call.int(0)).is_ok_and(|status| self.leads_outside(&status))
    }

    /// Whether an open file is a pipe, socket or terminal that this process did not make.
    pub(super) fn leads_outside(&self, status: &FileStatus) -> bool {
        let is_channel = matches!(status.kind, libc::S_IFIFO | libc::S_IFSOCK);
        status.is_terminal() || (is_channel && !self.own_channels.contains(&status.inode))
    }

    pub(super) fn watch(&mut self, descriptor: RawFd) {
        self.watches_outside = self.watches_outside
            || FileStatus::of(descriptor).is_ok_and(|status| self.leads_outside(&status));
    }
}

fn is_read(call: &Call) -> bool {
    matches!(call.name, Some(Sysno::read | Sysno::readv | Sysno::recvfrom | Sysno::recvmsg))
}
