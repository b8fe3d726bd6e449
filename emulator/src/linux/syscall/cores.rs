//! Shows the guest a chosen number of CPUs, whatever the host has.

use syscalls::{Errno, Sysno};

use crate::linux::call::Call;
use crate::linux::host::SysResult;
use crate::linux::kernel::Kernel;

pub(super) fn getcpu(kernel: &mut Kernel, call: &Call) -> SysResult {
    if kernel.cores.is_none() {
        return kernel.call_nearby(call);
    }
    for (address, value) in [(call.address(0), kernel.current_core()), (call.address(1), 0)] {
        if address.0 != 0 {
            kernel.memory.write_u32(address, value)?;
        }
    }
    Ok(0)
}

/// `sched_getaffinity` and `sched_setaffinity`.
pub(super) fn affinity(kernel: &mut Kernel, call: &Call) -> SysResult {
    let thread = match call.int(0) {
        0 => Some(kernel.threads.current_id()),
        tid => kernel.threads.with_tid(tid).map(|thread| thread.id),
    };
    let (Some(cores), Some(id)) = (kernel.cores, thread) else {
        return match call.name {
            Some(Sysno::sched_setaffinity) => kernel.call_and_pin(call),
            _ => kernel.call_own(call),
        };
    };
    let mut mask = vec![0_u8; cores.div_ceil(64) as usize * 8];
    let (size, address) = (call.int(1) as u32 as usize, call.address(2));
    if call.name == Some(Sysno::sched_getaffinity) {
        if size < mask.len() || !size.is_multiple_of(8) {
            return Err(Errno::EINVAL);
        }
        kernel
            .allowed_cores(id)
            .iter()
            .for_each(|core| mask[*core as usize / 8] |= 1 << (core % 8));
        return kernel.memory.write(address, &mask).map(|()| mask.len() as u64);
    }
    let given = size.min(mask.len());
    kernel.memory.read(address, &mut mask[..given])?;
    let allowed: Vec<_> =
        (0..cores).filter(|core| mask[*core as usize / 8] >> (core % 8) & 1 != 0).collect();
    if allowed.is_empty() {
        return Err(Errno::EINVAL);
    }
    kernel.scheduler.set_affinity(id, allowed.into());
    Ok(0)
}
