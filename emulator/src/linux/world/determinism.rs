//! The state of a deterministic run.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::RawFd;

use syscalls::Sysno;

use super::channels::{Channel, Channels};
use super::file_system::{FileHistory, FileSystem};
use super::identities::Identities;
use super::rota::Rota;
use super::timers::{Expiry, Timers};
use crate::ThreadId;
use crate::linux::address_space::AddressSpace;
use crate::linux::call::Call;
use crate::linux::clock::{Clock, Instant};
use crate::linux::host::FileStatus;
use crate::linux::procfs;
use crate::linux::random::Random;

/// The thread that a call or a signal is for.
pub(in crate::linux) struct Caller<'a> {
    pub memory: &'a AddressSpace,
    pub now: Instant,
    pub pid: i32,
    /// Its id, if its descriptors and directories may differ from the running carrier's.
    pub separate_view: Option<i32>,
}

pub(in crate::linux) struct Determinism {
    pub(super) identities: Identities,
    pub(super) rota: Rota,
    pub(super) random: Random,
    pub(super) timers: Timers,
    files: FileHistory,
    /// Of the calls that wait in the host kernel, on the simulated clock.
    deadlines: BTreeMap<ThreadId, Instant>,
    /// The threads in a call that is tried again between turns.
    pollers: BTreeSet<ThreadId>,
    /// It has waited for a descriptor that something outside the run can make ready.
    pub(super) watches_outside: bool,
    /// What has reached the guest that differs from run to run, until that is reported.
    leaks: Vec<&'static str>,
}

impl Determinism {
    pub(in crate::linux) fn new(identities: Identities, rota: Rota, random: Random) -> Self {
        let (timers, files, deadlines, pollers, watches_outside, leaks) = Default::default();
        Self { identities, rota, random, timers, files, deadlines, pollers, watches_outside, leaks }
    }

    /// The child has its own random numbers, and no timers.
    pub(super) fn after_fork(&mut self, seed: u64) {
        self.random = Random::new(seed);
        (self.timers, self.files, self.deadlines, self.pollers) = Default::default();
    }

    pub(in crate::linux) fn channels(&self) -> Channels<'_> {
        self.rota.channels()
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

/// What threads wait for.
impl Determinism {
    pub(in crate::linux) fn set_deadline(&mut self, id: ThreadId, deadline: Instant) {
        self.deadlines.insert(id, deadline);
    }

    pub(in crate::linux) fn take_deadline(&mut self, id: ThreadId) -> Option<Instant> {
        self.deadlines.remove(&id)
    }

    pub(in crate::linux) fn first_deadline(&self) -> Option<(Instant, ThreadId)> {
        self.deadlines.iter().map(|(&id, &deadline)| (deadline, id)).min()
    }

    pub(in crate::linux) fn begin_poll(&mut self, id: ThreadId, descriptors: Vec<RawFd>) {
        descriptors.into_iter().for_each(|descriptor| self.watch(descriptor));
        self.pollers.insert(id);
    }

    pub(in crate::linux) fn end_poll(&mut self, id: ThreadId) {
        self.pollers.remove(&id);
    }

    pub(in crate::linux) fn has_pollers(&self) -> bool {
        !self.pollers.is_empty()
    }

    pub(in crate::linux) fn pollers(&self) -> Vec<ThreadId> {
        self.pollers.iter().copied().collect()
    }

    pub(in crate::linux) fn watches_outside(&self) -> bool {
        self.watches_outside
    }

    /// Whether a write is to the standard output or error that the process was given. Whoever reads
    /// them may be slow, which must not give other threads a head start.
    pub(in crate::linux) fn completes_in_place(&self, call: &Call) -> bool {
        matches!(call.name, Some(Sysno::write | Sysno::writev))
            && matches!(call.int(0), libc::STDOUT_FILENO | libc::STDERR_FILENO)
            && FileStatus::of(call.int(0)).is_ok_and(|status| self.leads_outside(&status))
    }

    /// Whether an open file is a terminal, or a pipe or socket whose other end the run does not have.
    pub(in crate::linux) fn leads_outside(&self, status: &FileStatus) -> bool {
        status.is_terminal() || (status.is_channel() && self.channels().get(status).is_none())
    }

    /// Whether something outside the run can make a descriptor ready.
    pub(in crate::linux) fn is_exposed(&self, descriptor: RawFd) -> bool {
        FileStatus::of(descriptor).is_ok_and(|status| {
            self.leads_outside(&status) || self.channels().get(&status) == Some(Channel::Open)
        })
    }

    pub(super) fn watch(&mut self, descriptor: RawFd) {
        self.watches_outside = self.watches_outside || self.is_exposed(descriptor);
    }
}
