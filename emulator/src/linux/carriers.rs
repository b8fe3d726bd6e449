//! Chooses the kernel thread that makes a call, or that runs guest code.
//!
//! Moving to another carrier costs several microseconds, so emul stays where it is for as long as
//! the guest could not tell. [`emul_carrier`] says what carriers and the baton are.

use std::collections::VecDeque;

use super::host::{self, Carrier, HostClone, SysResult};
use super::signal::SignalSet;
use crate::ThreadId;

#[derive(Default)]
pub(super) struct Carriers {
    /// Their memory is used again once their kernel threads are gone.
    retired: VecDeque<Carrier>,
    /// The threads that are processes of their own, but share our memory.
    vfork_children: Vec<(ThreadId, Carrier)>,
    /// A carrier without a guest thread, for the baton to run on when all others may be busy.
    spare: Option<Carrier>,
    /// The carriers of this process may differ in their descriptors, directories or credentials.
    have_diverged: bool,
    /// The guest relies on which kernel thread executes its code, so each runs on its own carrier.
    are_pinned: bool,
}

impl Carriers {
    /// A carrier that has no kernel thread yet.
    pub(super) fn allocate(&mut self) -> SysResult<Carrier> {
        let reused = self.retired.iter().position(|carrier| carrier.reuse());
        reused.and_then(|index| self.retired.remove(index)).map_or_else(Carrier::new, Ok)
    }

    /// Ends a carrier's kernel thread.
    pub(super) fn retire(&mut self, carrier: Carrier) {
        self.vfork_children.retain(|child| child.1 != carrier);
        carrier.dismiss();
        self.retired.push_back(carrier);
    }

    /// Waits until those are gone, for a guest that is about to count its threads or needs to be
    /// alone.
    pub(super) fn await_retired(&self) {
        let is_leaving = |carrier: &Carrier| {
            !carrier.is_gone() && !carrier.is_vfork_child() && *carrier != host::current_carrier()
        };
        while self.retired.iter().any(is_leaving) {
            std::thread::yield_now();
        }
    }

    pub(super) fn after_fork(&mut self) {
        *self = Self::default();
        host::current_carrier().after_fork();
        emul_carrier::take_attention(drop);
    }

    pub(super) fn have_news(&self) -> bool {
        emul_carrier::needs_attention()
    }

    /// The carriers that have finished a call or caught a signal since the last time, oldest first.
    pub(super) fn take_news(&mut self) -> Vec<Carrier> {
        let mut carriers = Vec::new();
        emul_carrier::take_attention(|carrier| carriers.push(carrier));
        carriers.reverse();
        carriers
    }

    pub(super) fn add_vfork_child(&mut self, id: ThreadId, carrier: Carrier) {
        self.vfork_children.push((id, carrier));
    }

    /// Oldest first.
    pub(super) fn vfork_children(&self) -> impl ExactSizeIterator<Item = ThreadId> {
        self.vfork_children.iter().map(|child| child.0)
    }

    /// One that has exited, been killed or called `exec`.
    pub(super) fn gone_vfork_child(&self) -> Option<ThreadId> {
        self.vfork_children.iter().find(|child| child.1.is_gone()).map(|child| child.0)
    }

    /// From now on, a call that depends on descriptors, directories or credentials is made by its
    /// own thread's carrier.
    pub(super) fn diverge(&mut self) {
        self.have_diverged = true;
    }

    /// From now on, each thread's code runs on its own carrier.
    pub(super) fn pin(&mut self) {
        self.are_pinned = true;
    }

    /// Whether the running carrier has the same descriptors, directories and credentials.
    pub(super) fn is_interchangeable(&self, carrier: Carrier) -> bool {
        !self.have_diverged && !carrier.is_vfork_child()
    }

    /// The cheapest carrier that has the same descriptors, directories and credentials as `own`.
    pub(super) fn nearest(&self, own: Carrier) -> Carrier {
        if self.is_interchangeable(own) { host::current_carrier() } else { own }
    }

    /// Moves to a carrier that can run the code of the thread whose carrier is `own`.
    pub(super) fn prepare_to_run(&self, own: Carrier) {
        if host::current_carrier().is_busy() || (self.are_pinned && !own.is_vfork_child()) {
            self.spare.filter(|_| own.is_vfork_child()).unwrap_or(own).take_over();
        }
    }

    /// Has a parked baton resumed by `deadline`. `idle` is a carrier that is not making a call.
    pub(super) fn set_alarm(&self, deadline: u64, idle: Carrier) {
        self.spare.unwrap_or(idle).set_alarm(deadline);
    }

    /// Starts the spare carrier, unless there is one.
    pub(super) fn spare(&mut self) -> SysResult<Carrier> {
        use libc::{CLONE_FILES, CLONE_FS, CLONE_SIGHAND, CLONE_SYSVSEM, CLONE_THREAD, CLONE_VM};
        if let Some(spare) = self.spare {
            return Ok(spare);
        }
        let flags =
            CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
        let clone = HostClone { flags: flags as u64, ..HostClone::default() };
        let spare = self.allocate()?;
        spare.start_thread(clone, SignalSet::ASYNCHRONOUS)?;
        Ok(*self.spare.insert(spare))
    }

    /// Ends the spare carrier, which the guest can see in `/proc`, unless a vfork child needs it.
    pub(super) fn release_spare(&mut self) {
        if let Some(spare) = self.spare.take_if(|_| self.vfork_children.is_empty()) {
            self.retire(spare);
        }
    }
}
