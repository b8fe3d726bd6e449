//! Calls about a thread's identity, privileges and limits.

use std::rc::Rc;

use syscalls::{Errno, Sysno};

use super::sandbox;
use crate::linux::arch::x86_64;
use crate::linux::call::Call;
use crate::linux::host::SysResult;
use crate::linux::kernel::Kernel;
use crate::{GuestAddr, ProcessEvent};

pub(super) fn getpid(kernel: &mut Kernel, _: &Call) -> SysResult {
    Ok(kernel.threads.current().process.pid.get() as u64)
}

pub(super) fn gettid(kernel: &mut Kernel, _: &Call) -> SysResult {
    Ok(kernel.threads.current().tid as u64)
}

pub(super) fn set_tid_address(kernel: &mut Kernel, call: &Call) -> SysResult {
    kernel.threads.current_mut().clear_tid = call.address(0);
    gettid(kernel, call)
}

/// The kernel gets the list too, for when the whole process dies holding a shared mutex.
pub(super) fn set_robust_list(kernel: &mut Kernel, call: &Call) -> SysResult {
    kernel.call_own(call)?;
    kernel.threads.current_mut().robust_list = call.address(0);
    Ok(0)
}

pub(super) fn sched_yield(kernel: &mut Kernel, call: &Call) -> SysResult {
    match kernel.scheduler.ready_count() {
        // Yielding now would keep the baton from all the others.
        _ if kernel.can_send_off() => kernel.threads.current_mut().is_yielding = true,
        0 if kernel.has_company() => kernel.give_way_to_process(),
        0 => return kernel.host_call(call).run(),
        _ => kernel.scheduler.give_way(),
    }
    Ok(0)
}

pub(super) fn arch_prctl(kernel: &mut Kernel, call: &Call) -> SysResult {
    let registers = kernel.threads.current_mut().registers.x86();
    x86_64::arch_prctl(call, registers, kernel.cpu.xcr0(), &kernel.memory)
}

pub(super) fn prctl(kernel: &mut Kernel, call: &Call) -> SysResult {
    const PR_GET_TID_ADDRESS: i32 = 40;
    const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
    const PR_SET_MDWE: i32 = 65;
    match call.int(0) {
        libc::PR_SET_SECCOMP => sandbox::set_mode(kernel, call.int(1) as u32, call.address(2)),
        libc::PR_GET_SECCOMP if !kernel.threads.current().filters.is_empty() => {
            Ok(libc::SECCOMP_MODE_FILTER.into())
        }
        libc::PR_SET_PDEATHSIG if !kernel.carrier().is_vfork_child() => {
            kernel.call_own(call).inspect(|_| kernel.roster.set_parent_death_signal(call.int(1)))
        }
        PR_GET_TID_ADDRESS => {
            let address = kernel.threads.current().clear_tid;
            kernel.memory.write_words(call.address(1), [address.0]).map(|()| 0)
        }
        // These would apply to emul's own code. The answer is that of a kernel without them.
        libc::PR_SET_MM | libc::PR_SET_TSC | PR_SET_SYSCALL_USER_DISPATCH | PR_SET_MDWE => {
            Err(Errno::EINVAL)
        }
        _ => kernel.call_own(call),
    }
}

/// The calls after which emul may no longer reach its files, or one thread differs from the rest.
pub(super) fn change_privileges(kernel: &mut Kernel, call: &Call) -> SysResult {
    if !kernel.carrier().is_vfork_child() {
        kernel.hold_own_executable();
        // Some of these calls fail in a process that has several threads.
        kernel.carrier().take_over();
        kernel.carriers.release_spare();
        kernel.carriers.await_retired();
        kernel.carriers.diverge();
        kernel.notify_unlimited(ProcessEvent::LosingPrivileges);
    }
    kernel.call_own(call)
}

pub(super) fn limit(kernel: &mut Kernel, call: &Call) -> SysResult {
    let none = GuestAddr(0);
    let process = kernel.threads.current().process.clone();
    let is_own = |id| {
        [0, process.pid.get()].contains(&id)
            || kernel.threads.with_tid(id).is_some_and(|it| Rc::ptr_eq(&it.process, &process))
    };
    let (resource, new, old) = match call.name {
        Some(Sysno::prlimit64) if !is_own(call.int(0)) => return kernel.call_nearby(call),
        Some(Sysno::prlimit64) => (call.int(1), call.address(2), call.address(3)),
        _ if call.address(1) == none => return Err(Errno::EFAULT),
        Some(Sysno::getrlimit) => (call.int(0), none, call.address(1)),
        _ => (call.int(0), call.address(1), none),
    };
    let (mut limits, carrier) = (process.limits.borrow_mut(), kernel.nearest_carrier());
    let before = limits.get(resource as u32, carrier)?;
    if let Some(limit) = kernel.memory.read_optional(new)? {
        limits.set(resource as u32, limit, carrier)?;
    }
    kernel.memory.write_optional(old, before).map(|()| 0)
}
