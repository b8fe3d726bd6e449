//! Resource limits that would starve emul if the kernel applied them to the whole process.
//!
//! Limits on memory are checked against the guest's mappings alone. For descriptors and file
//! sizes, the kernel gets the soft limit but not the hard one, so that emul can lift it again to
//! write the profile.
//!
//! A deterministic run is shown fixed values for the limits that programs size their work by. The
//! host's still apply, so a program that needs a raised limit goes on working.

use std::collections::BTreeMap;

use libc::{
    RLIMIT_AS, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_MEMLOCK, RLIMIT_NOFILE, RLIMIT_NPROC,
    RLIMIT_SIGPENDING, RLIMIT_STACK,
};
use serde::{Deserialize, Serialize};
use syscalls::{Errno, Sysno};

use super::host::{self, Carrier, HostCall, SysResult, pointer};

/// The soft and the hard limit.
pub(super) type Limit = [u64; 2];

const MEMORY: [u32; 2] = [RLIMIT_AS, RLIMIT_DATA];
const FILES: [u32; 2] = [RLIMIT_NOFILE, RLIMIT_FSIZE];

pub(super) const FIXED_STACK_SIZE: u64 = 8 << 20;

/// The limits that the guest sees, where the kernel's may differ.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Limits(BTreeMap<u32, Limit>);

impl Limits {
    /// Those that a deterministic run starts with.
    pub(super) fn fixed(stack_size: Option<u64>) -> Self {
        Self(BTreeMap::from([
            (RLIMIT_STACK, [stack_size.unwrap_or(FIXED_STACK_SIZE), libc::RLIM_INFINITY]),
            (RLIMIT_NOFILE, [1024, 524_288]),
            (RLIMIT_NPROC, [65_536; 2]),
            (RLIMIT_SIGPENDING, [65_536; 2]),
            (RLIMIT_MEMLOCK, [8 << 20; 2]),
        ]))
    }

    pub(super) fn get(&self, resource: u32, carrier: Carrier) -> SysResult<Limit> {
        self.0.get(&resource).map_or_else(|| host::limit(resource, carrier), |&limit| Ok(limit))
    }

    pub(super) fn set(&mut self, resource: u32, limit: Limit, carrier: Carrier) -> SysResult<()> {
        let is_emulated = MEMORY.contains(&resource) || FILES.contains(&resource);
        if !is_emulated && !self.0.contains_key(&resource) {
            return set_host_limit(resource, limit, carrier);
        }
        let [soft, hard] = limit;
        if soft > hard {
            return Err(Errno::EINVAL);
        }
        let mut host_hard = host::limit(resource, carrier)?[1];
        if hard > self.get(resource, carrier)?[1] {
            if carrier.call(&HostCall::new(Sysno::geteuid, []))? != 0 {
                return Err(Errno::EPERM);
            }
            host_hard = host_hard.max(hard);
        }
        let host_soft = if MEMORY.contains(&resource) { host_hard } else { soft.min(host_hard) };
        set_host_limit(resource, [host_soft, host_hard], carrier)?;
        self.0.insert(resource, limit);
        Ok(())
    }

    /// The soft limit on a kind of memory, if the guest has set one.
    pub(super) fn on_memory(&self, resource: u32) -> Option<u64> {
        self.0.get(&resource).map(|&[soft, _]| soft).filter(|&soft| soft != libc::RLIM_INFINITY)
    }

    /// Hands the limits to the kernel, for a program that will run natively.
    pub(super) fn enforce(&self, carrier: Carrier) {
        for (&resource, &[_, hard]) in &self.0 {
            // The kernel has the other soft limits already.
            let soft = self.on_memory(resource).filter(|_| MEMORY.contains(&resource));
            if let Ok([host_soft, host_hard]) = host::limit(resource, carrier) {
                let limit = [soft.unwrap_or(host_soft), host_hard].map(|it| it.min(hard));
                let _ = set_host_limit(resource, limit, carrier);
            }
        }
    }

    /// Lets emul open and write files again.
    pub(super) fn lift(&self, carrier: Carrier) {
        for resource in FILES {
            if (resource == RLIMIT_NOFILE || self.0.contains_key(&resource))
                && let Ok([_, hard]) = host::limit(resource, carrier)
            {
                let _ = set_host_limit(resource, [hard, hard], carrier);
            }
        }
    }

    /// Runs `action` with the limits lifted.
    pub(super) fn while_lifted(&self, carrier: Carrier, action: impl FnOnce()) {
        let before = FILES.map(|resource| (resource, host::limit(resource, carrier)));
        self.lift(carrier);
        action();
        for (resource, limit) in before {
            let _ = limit.and_then(|limit| set_host_limit(resource, limit, carrier));
        }
    }
}

fn set_host_limit(resource: u32, limit: Limit, carrier: Carrier) -> SysResult<()> {
    carrier.call(&HostCall::new(Sysno::prlimit64, [0, resource.into(), pointer(&limit)])).map(drop)
}
