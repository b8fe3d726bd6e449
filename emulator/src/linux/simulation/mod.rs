//! Deterministic runs: the same program and input execute the same instructions every time.
//!
//! The scheduler is repeatable by itself, as it counts work. This module replaces the other sources
//! of chance: clocks and timers follow the simulated clock, random bytes come from the seed, ids are
//! made up, and blocked calls only make progress at fixed points. What comes from outside the
//! process cannot be fixed, and is named in a note.

pub(super) mod clocks;
mod deadlines;
mod file_system;
mod files;
mod identities;
mod polling;
mod results;
pub(super) mod status;
pub(super) mod timers;
pub(super) mod waiting;

use std::collections::BTreeSet;
use std::os::fd::RawFd;

pub(super) use identities::Identities;
use rustc_hash::{FxHashMap, FxHashSet};

use super::host::FileStatus;
use super::kernel::Kernel;
use crate::ThreadId;

#[derive(Default)]
pub(super) struct Simulation {
    timers: timers::Timers,
    files: file_system::FileHistory,
    deadlines: FxHashMap<ThreadId, deadlines::Deadline>,
    /// The threads in a call that is tried again at each scheduling point.
    pub pollers: BTreeSet<ThreadId>,
    /// The inodes of the pipes and socket pairs that this process made.
    own_channels: FxHashSet<u64>,
    /// Other processes of the same run may act on this one, in their own time.
    pub has_relatives: bool,
    /// It has waited for a descriptor whose other end is outside the process.
    watches_outside: bool,
}

impl Simulation {
    pub(super) fn new(has_relatives: bool) -> Self {
        Self { has_relatives, ..Self::default() }
    }

    /// The state of a fork's child, which has no timers and has used no time.
    pub(super) fn after_fork(&mut self) {
        *self = Self { own_channels: std::mem::take(&mut self.own_channels), ..Self::new(true) };
    }

    /// Whether an open file is a pipe, socket or terminal that this process did not make.
    fn leads_outside(&self, status: &FileStatus) -> bool {
        let is_channel = matches!(status.kind, libc::S_IFIFO | libc::S_IFSOCK);
        status.is_terminal() || (is_channel && !self.own_channels.contains(&status.inode))
    }

    fn watch(&mut self, descriptor: RawFd) {
        self.watches_outside = self.watches_outside
            || FileStatus::of(descriptor).is_ok_and(|status| self.leads_outside(&status));
    }
}

impl Kernel<'_> {
    /// Says that something that differs from run to run has reached the guest.
    pub(super) fn note_leak(&mut self, source: &str) {
        if self.is_deterministic() {
            self.note(&format!("counts may vary between runs: the program depends on {source}"));
        }
    }

    pub(super) fn is_deterministic(&self) -> bool {
        self.clock().is_simulated()
    }
}
