//! `mlockall`, for the guest's pages alone. Locking emul's too would exceed any limit.

use std::ops::Range;

use syscalls::{Errno, Sysno};

use super::AddressSpace;
use crate::linux::host::{HostCall, SysResult};
use crate::linux::procfs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::linux) enum Locking {
    AtOnce,
    OnFault,
}

impl Locking {
    fn apply(self, range: &Range<u64>) -> SysResult<()> {
        let lock = |flags| {
            HostCall::new(Sysno::mlock2, [range.start, range.end - range.start, flags]).run()
        };
        // Only the limit can make this fail. Like `mlockall`, we ignore pages that cannot be filled.
        lock(libc::MLOCK_ONFAULT.into())?;
        if self == Self::AtOnce {
            let _ = lock(0);
        }
        Ok(())
    }
}

impl AddressSpace {
    /// Locks all that is mapped now, or nothing if that is over the limit.
    pub(in crate::linux) fn lock_all(&self, locking: Locking) -> SysResult<()> {
        // Our own records have the stack with all its room to grow.
        let mapped = procfs::mapped_ranges().ok_or(Errno::ENOMEM)?;
        let parts = Vec::from_iter(mapped.into_iter().flat_map(|range| self.owned_parts(range)));
        let limit = rustix::process::getrlimit(rustix::process::Resource::Memlock).current;
        let size: u64 = parts.iter().map(|part| part.end - part.start).sum();
        if limit.is_some_and(|limit| size > limit) && !procfs::may_lock_any_amount() {
            return Err(if limit == Some(0) { Errno::EPERM } else { Errno::ENOMEM });
        }
        parts.iter().try_for_each(|part| locking.apply(part))
    }

    pub(in crate::linux) fn lock_future_mappings(&mut self, locking: Option<Locking>) {
        self.future_locking = locking;
    }

    /// Locks a new mapping if the guest has asked for that. Over the limit, it is unmapped again.
    pub(super) fn lock_new(&mut self, range: Range<u64>) -> SysResult<()> {
        match self.future_locking.map(|locking| locking.apply(&range)) {
            Some(Err(_)) => self.unmap(range).and(Err(Errno::EAGAIN)),
            _ => Ok(()),
        }
    }
}
