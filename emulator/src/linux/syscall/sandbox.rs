//! `seccomp`: installs a thread's filters, and carries out their verdicts.

use libc::*;
use syscalls::{Errno, Sysno};

use crate::linux::call::Call;
use crate::linux::host::{self, HostCall, SysResult};
use crate::linux::kernel::{Kernel, Outcome, Progress};
use crate::linux::seccomp::{Filter, Subject};
use crate::linux::signal::SignalInfo;
use crate::{Ending, GuestAddr, Note};

const SYS_SECCOMP: i32 = 1;
const HIGHEST_ERRNO: u32 = 4095;

/// What becomes of a call that the thread's sandbox does not let through.
pub(super) fn intercept(kernel: &mut Kernel, call: &Call) -> Option<Outcome> {
    use Sysno::{exit, read, rt_sigreturn, write};
    let thread = kernel.threads.current();
    if thread.is_strictly_confined && !matches!(call.name, Some(read | write | exit | rt_sigreturn))
    {
        return Some(kill_thread(kernel, call, SIGKILL));
    }
    if thread.filters.is_empty() {
        return None;
    }
    let architecture = thread.registers.audit_architecture();
    let identity = call.number | u64::from(architecture) << 32;
    let address = thread.registers.program_counter().0;
    let words = [&[identity, address], &call.arguments[..]].concat();
    let subject: Subject = std::array::from_fn(|half| (words[half / 2] >> (half % 2 * 32)) as u32);
    let verdict = thread.filters.judge(&subject);
    let data = verdict & SECCOMP_RET_DATA;
    Some(match verdict & SECCOMP_RET_ACTION_FULL {
        SECCOMP_RET_ALLOW | SECCOMP_RET_LOG => return None,
        SECCOMP_RET_ERRNO if data == 0 => Ok(Progress::Done(0)),
        SECCOMP_RET_ERRNO => Err(Errno::new(data.min(HIGHEST_ERRNO) as i32)),
        SECCOMP_RET_TRACE | SECCOMP_RET_USER_NOTIF => Err(Errno::ENOSYS),
        SECCOMP_RET_TRAP => {
            let mut info = SignalInfo::new(SIGSYS, SYS_SECCOMP, &[address, identity]);
            info.0[0] |= u64::from(data) << 32;
            kernel.force_signal(info);
            Ok(Progress::NoReturn)
        }
        SECCOMP_RET_KILL_THREAD => kill_thread(kernel, call, SIGSYS),
        _ => {
            kernel.end_process(Ending::Signal(SIGSYS));
            Ok(Progress::NoReturn)
        }
    })
}

fn kill_thread(kernel: &mut Kernel, call: &Call, signal: i32) -> Outcome {
    if !kernel.is_last_thread() {
        return super::exit::exit(kernel, call);
    }
    kernel.end_process(Ending::Signal(signal));
    Ok(Progress::NoReturn)
}

pub(super) fn seccomp(kernel: &mut Kernel, call: &Call) -> SysResult {
    match call.int(0) as u32 {
        SECCOMP_SET_MODE_STRICT if call.arguments[1..3] != [0, 0] => Err(Errno::EINVAL),
        SECCOMP_SET_MODE_STRICT => set_mode(kernel, SECCOMP_MODE_STRICT, GuestAddr(0)),
        SECCOMP_SET_MODE_FILTER => {
            add_filter(kernel, call.address(2), u64::from(call.int(1) as u32))
        }
        _ => kernel.call_nearby(call),
    }
}

/// `PR_SET_SECCOMP`.
pub(super) fn set_mode(kernel: &mut Kernel, mode: u32, program: GuestAddr) -> SysResult {
    let thread = kernel.threads.current_mut();
    match mode {
        SECCOMP_MODE_STRICT if thread.filters.is_empty() => thread.is_strictly_confined = true,
        SECCOMP_MODE_FILTER => return add_filter(kernel, program, 0),
        _ => return Err(Errno::EINVAL),
    }
    Ok(0)
}

fn add_filter(kernel: &mut Kernel, header: GuestAddr, flags: u64) -> SysResult {
    const SUPPORTED: u64 = SECCOMP_FILTER_FLAG_TSYNC
        | SECCOMP_FILTER_FLAG_LOG
        | SECCOMP_FILTER_FLAG_SPEC_ALLOW
        | SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
    if flags & !SUPPORTED != 0 {
        if header.0 != 0 {
            kernel.note(Note::Refusal(
                "a seccomp filter with a listener was refused with EINVAL".into(),
            ));
        }
        return Err(Errno::EINVAL);
    }
    let [length, start] = kernel.memory.read_words(header)?;
    let carrier = kernel.carrier();
    if !host::has_no_new_privileges(carrier)?
        && carrier.call(&HostCall::new(Sysno::geteuid, []))? != 0
    {
        return Err(Errno::EACCES);
    }
    let read = |index| kernel.memory.read_words(GuestAddr(start) + index * 8).map(|[word]| word);
    let filter = Filter::new((0..u64::from(length as u16)).map(read).collect::<SysResult<_>>()?)?;

    let thread = kernel.threads.current_mut();
    thread.filters.add(filter);
    if flags & SECCOMP_FILTER_FLAG_TSYNC != 0 {
        let (filters, pid) = (thread.filters.clone(), thread.process.pid.get());
        let siblings = kernel.threads.iter_mut().filter(|thread| thread.process.pid.get() == pid);
        siblings.for_each(|sibling| sibling.filters = filters.clone());
    }
    Ok(0)
}
