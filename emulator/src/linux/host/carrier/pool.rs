//! The memory of carriers.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;

use syscalls::Sysno;

use super::{Carrier, MEMORY_SIZE, Record, status};
use crate::linux::host::{HostCall, SysResult, baton};

/// Reuses the memory of carriers that are gone.
#[derive(Default)]
pub(in crate::linux) struct CarrierPool {
    retired: VecDeque<Carrier>,
}

impl CarrierPool {
    /// A carrier that has no kernel thread yet.
    pub(in crate::linux) fn allocate(&mut self) -> SysResult<Carrier> {
        let reusable = self.retired.iter().position(|carrier| carrier.is_gone());
        let carrier = match reusable.and_then(|index| self.retired.remove(index)) {
            Some(carrier) => carrier,
            None => Self::map()?,
        };
        let record = carrier.0;
        record.status.store(status::IDLE, SeqCst);
        record.dismissed.store(false, SeqCst);
        record.caught.store(0, SeqCst);
        record.alarm.store(0, SeqCst);
        record.relay.set(None);
        record.offspring.set(None);
        Ok(carrier)
    }

    /// Makes the carrier's kernel thread exit, once it has finished its call and left the baton.
    pub(in crate::linux) fn retire(&mut self, carrier: Carrier) {
        carrier.set_owner(0);
        carrier.0.dismissed.store(true, SeqCst);
        carrier.wake();
        self.retired.push_back(carrier);
    }

    /// Waits until the kernel threads of the retired carriers are gone, for a guest that is about to
    /// count its threads or needs to be alone.
    pub(in crate::linux) fn await_retired(&self) {
        let is_leaving = |carrier: &Carrier| {
            !carrier.is_gone() && !carrier.is_vfork_child() && *carrier != baton::current_carrier()
        };
        while self.retired.iter().any(is_leaving) {
            let _ = HostCall::new(Sysno::sched_yield, []).run();
        }
    }

    /// Starts afresh in the child of a fork, where only the current carrier has a kernel thread.
    pub(in crate::linux) fn after_fork() {
        let survivor = baton::current_carrier();
        survivor.0.relay.set(None);
        survivor.0.alarm.store(0, SeqCst);
        baton::drain_attention();
    }

    fn map() -> SysResult<Carrier> {
        let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK) as u64;
        let base =
            HostCall::new(Sysno::mmap, [0, MEMORY_SIZE, protection, flags, u64::MAX]).run()?;
        // SAFETY: the memory is zeroed and aligned, and is never unmapped.
        Ok(Carrier(unsafe { &*(base as *const Record) }))
    }
}
