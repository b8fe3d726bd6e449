//! Calls that change the address space.

use libc::{RLIMIT_AS, RLIMIT_DATA};
use syscalls::{Errno, Sysno};

use crate::linux::address_space::{Locking, MapRequest, Mapping, page_range, round_to_pages};
use crate::linux::call::Call;
use crate::linux::host::{self, HostCall, SysResult};
use crate::linux::kernel::Kernel;
use crate::linux::procfs;

pub(super) fn brk(kernel: &mut Kernel, call: &Call) -> SysResult {
    let wanted = call.arguments[0];
    let growth = wanted.saturating_sub(kernel.memory.heap().end);
    if check_limits(kernel, growth, true).is_ok() {
        let _ = kernel.memory.set_break(wanted);
    }
    Ok(kernel.memory.heap().end)
}

pub(super) fn mmap(kernel: &mut Kernel, call: &Call) -> SysResult {
    let [address, length, .., offset] = call.arguments;
    let (protection, flags, descriptor) = (call.int(2), call.int(3), call.int(4));
    if flags & libc::MAP_FIXED == 0 {
        let is_data = protection & libc::PROT_WRITE != 0 && flags & libc::MAP_SHARED == 0;
        check_limits(kernel, length, is_data)?;
    }
    let mut request = MapRequest {
        address,
        length,
        protection,
        flags,
        descriptor,
        offset,
        path: None,
        carrier: None,
    };
    if flags & libc::MAP_ANONYMOUS == 0 {
        request.carrier = Some(kernel.nearest_carrier());
        let view = kernel.separate_view();
        let path = procfs::descriptor_path(view, descriptor);
        request.path = Some(path.unwrap_or_else(|| procfs::base_folder(view, descriptor)).into());
    }
    kernel.memory.map(request)
}

pub(super) fn munmap(kernel: &mut Kernel, call: &Call) -> SysResult {
    const USER_SPACE_END: u64 = 1 << 47;
    match page_range(call.arguments[0], call.arguments[1]) {
        Ok(range) if !range.is_empty() && range.end <= USER_SPACE_END => {
            kernel.memory.unmap(range).map(|()| 0)
        }
        _ => Err(Errno::EINVAL),
    }
}

pub(super) fn mprotect(kernel: &mut Kernel, call: &Call) -> SysResult {
    if call.name == Some(Sysno::pkey_mprotect) && !matches!(call.int(3), -1 | 0) {
        return Err(Errno::EINVAL);
    }
    let range = page_range(call.arguments[0], call.arguments[1])?;
    if call.int(2) & libc::PROT_WRITE != 0 {
        let becomes_data = |mapping: &Mapping| !mapping.is_writable() && !mapping.shared;
        check_limit(kernel, RLIMIT_DATA, kernel.memory.bytes_within(range.clone(), becomes_data))?;
    }
    kernel.memory.protect(range, call.int(2)).map(|()| 0)
}

pub(super) fn mremap(kernel: &mut Kernel, call: &Call) -> SysResult {
    let [address, old_length, new_length, _, destination, _] = call.arguments;
    let old = page_range(address, old_length).map_err(|_| Errno::EINVAL)?;
    let new_length = round_to_pages(new_length).map_err(|_| Errno::EINVAL)?;
    let grows_data = kernel.memory.bytes_within(old.clone(), is_data) > 0;
    check_limits(kernel, new_length.saturating_sub(old_length), grows_data)?;
    kernel.memory.remap(old, new_length, call.int(3), destination)
}

pub(super) fn madvise(kernel: &mut Kernel, call: &Call) -> SysResult {
    let range = page_range(call.arguments[0], call.arguments[1]).map_err(|_| Errno::EINVAL)?;
    kernel.memory.advise(range, call.int(2)).map(|()| 0)
}

pub(super) fn shmat(kernel: &mut Kernel, call: &Call) -> SysResult {
    let segment = call.arguments[0];
    let size = host::segment_size(segment)?;
    check_limits(kernel, size, false)?;
    kernel.memory.attach(segment, size, call.arguments[1], call.int(2))
}

pub(super) fn shmdt(kernel: &mut Kernel, call: &Call) -> SysResult {
    kernel.memory.detach(call.arguments[0]).map(|()| 0)
}

pub(super) fn mlockall(kernel: &mut Kernel, call: &Call) -> SysResult {
    use libc::{MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT};
    let flags = call.int(0);
    if flags & (MCL_CURRENT | MCL_FUTURE) == 0
        || flags & !(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) != 0
    {
        return Err(Errno::EINVAL);
    }
    let locking = if flags & MCL_ONFAULT == 0 { Locking::AtOnce } else { Locking::OnFault };
    // Locks nothing, but fails if the process may not lock at all.
    HostCall::new(Sysno::mlock, [0, 0]).run()?;
    if flags & MCL_CURRENT != 0 {
        kernel.memory.lock_all(locking)?;
    }
    kernel.memory.lock_future_mappings((flags & MCL_FUTURE != 0).then_some(locking));
    Ok(0)
}

pub(super) fn munlockall(kernel: &mut Kernel, call: &Call) -> SysResult {
    kernel.memory.lock_future_mappings(None);
    kernel.call_nearby(call)
}

/// Whether the guest's own limits allow it `growth` more bytes.
fn check_limits(kernel: &Kernel, growth: u64, is_data: bool) -> SysResult<()> {
    check_limit(kernel, RLIMIT_AS, growth)?;
    if is_data { check_limit(kernel, RLIMIT_DATA, growth) } else { Ok(()) }
}

fn check_limit(kernel: &Kernel, resource: u32, growth: u64) -> SysResult<()> {
    let limit = kernel.threads.current().process.limits.borrow().on_memory(resource);
    let used = || kernel.memory.mapped_bytes(|mapping| resource == RLIMIT_AS || is_data(mapping));
    match limit {
        Some(limit) if growth > 0 && used().saturating_add(growth) > limit => Err(Errno::ENOMEM),
        _ => Ok(()),
    }
}

fn is_data(mapping: &Mapping) -> bool {
    mapping.is_writable() && !mapping.shared
}
