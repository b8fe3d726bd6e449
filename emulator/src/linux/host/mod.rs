//! The host kernel: carriers and raw calls from [`emul_carrier`], and safe forms of emul's own calls.

mod controls;
mod file_status;
mod processes;
mod queries;
mod sockets;
mod staging;

pub(super) use controls::{add_seccomp_filter, describe_memory, expire_timer};
pub(crate) use emul_carrier::FaultHook;
pub(super) use emul_carrier::{
    Carrier, Disposition, HostCall, HostClone, RESTART, SysResult, copy_from_guest, copy_to_guest,
    current_carrier, is_ignored, park, pointer, set_disposition, set_fault_hook, start, swap_mask,
};
pub(super) use file_status::FileStatus;
pub(super) use processes::{Alarm, await_end, nudge, ring, sleep_on};
pub(super) use queries::{
    auxiliary_value, clock_time, file_system_type, has_no_new_privileges, is_ready, limit,
    monotonic_time, pending_signals, segment_size,
};
pub(super) use sockets::{Endpoint, Socket};
pub(super) use staging::{stage, stage_mask, stage_path, stage_signal_info};
use syscalls::Errno;

pub(super) fn errno_of(error: impl Into<std::io::Error>) -> Errno {
    error.into().raw_os_error().map_or(Errno::EINVAL, Errno::new)
}

#[test]
#[should_panic(expected = "may write to memory")]
fn safe_code_cannot_have_the_kernel_write_to_an_address() {
    HostCall::new(syscalls::Sysno::rt_sigprocmask, [0, 0, 0x1000, 8]);
}
