//! Puts the system calls of AArch64 and RISC-V guests in the host's terms.
//!
//! Both use the kernel's generic definitions, and x86-64 departs from those in few places. A call
//! that is not named here has the same arguments, flags and structs on all three.

use std::mem::offset_of;

use syscalls::{Errno, Sysno};

use super::spec::Spec;
use crate::linux::arch::foreign::calls::host_flags;
use crate::linux::call::Call;
use crate::linux::host;
use crate::linux::kernel::{Kernel, Outcome, Progress};
use crate::linux::signal::SA_RESTORER;
use crate::{Foreign, Note};

/// Ranges of a struct's bytes: where the host has each, where the guest has it, and its size.
type Fields = &'static [(usize, usize, usize)];

/// A struct that the kernel fills in.
struct Layout {
    fields: Fields,
    guest_size: usize,
}

const STAT: Layout = Layout {
    fields: &[
        (offset_of!(libc::stat, st_dev), 0, 16),
        (offset_of!(libc::stat, st_mode), 16, 4),
        (offset_of!(libc::stat, st_nlink), 20, 4),
        (offset_of!(libc::stat, st_uid), 24, 8),
        (offset_of!(libc::stat, st_rdev), 32, 8),
        (offset_of!(libc::stat, st_size), 48, 8),
        (offset_of!(libc::stat, st_blksize), 56, 4),
        (offset_of!(libc::stat, st_blocks), 64, 56),
    ],
    guest_size: 128,
};
const SEMAPHORE_SET: Layout = Layout {
    fields: &[
        (offset_of!(libc::semid_ds, sem_perm), 0, 56),
        (offset_of!(libc::semid_ds, sem_ctime), 56, 8),
        (offset_of!(libc::semid_ds, sem_nsems), 64, 8),
    ],
    guest_size: 88,
};

const RISCV_HWPROBE: u64 = 258;
const RISCV_FLUSH_ICACHE: u64 = 259;

pub(super) fn translate(
    kernel: &mut Kernel,
    architecture: Foreign,
    call: &Call,
    spec: &Spec,
) -> Outcome {
    use Sysno::*;
    let is_arm = architecture == Foreign::Aarch64;
    let with_flags = |index: usize| call.with_argument(index, host_flags(call.arguments[index]));
    let Some(name) = call.name else {
        return match call.number {
            // Changed code is noticed anyway.
            RISCV_FLUSH_ICACHE if !is_arm => Ok(Progress::Done(0)),
            RISCV_HWPROBE if !is_arm => describe_riscv(kernel, call),
            number => refuse(kernel, architecture, &number.to_string()),
        };
    };
    match name {
        fstat => receive(kernel, call, spec, 1, &STAT),
        newfstatat => receive(kernel, call, spec, 2, &STAT),
        semctl if matches!(call.int(2), libc::IPC_STAT | libc::SEM_STAT | libc::SEM_STAT_ANY) => {
            receive(kernel, call, spec, 3, &SEMAPHORE_SET)
        }
        epoll_ctl if call.int(1) != libc::EPOLL_CTL_DEL => {
            let [events, data] = kernel.memory.read_words(call.address(3))?;
            let packed = [events as u32, data as u32, (data >> 32) as u32];
            spec.make(kernel, &call.with_address(3, host::stage(kernel.carrier(), &packed)))
        }
        clone => {
            let [.., thread_pointer, child_tid, _] = call.arguments;
            spec.make(kernel, &call.with_argument(3, child_tid).with_argument(4, thread_pointer))
        }
        uname => {
            let outcome = spec.make(kernel, call)?;
            let field = call.address(0) + offset_of!(libc::utsname, machine) as u64;
            let machine = [architecture.machine().as_bytes(), &[0]].concat();
            kernel.memory.write(field, &machine).map(|()| outcome)
        }
        mmap => {
            spec.make(kernel, &call.with_argument(3, call.arguments[3] & !(libc::MAP_32BIT as u64)))
        }
        rt_sigaction if !is_arm => sigaction_without_restorer(kernel, call, spec),
        openat | open_by_handle_at if is_arm => spec.make(kernel, &with_flags(2)),
        pipe2 | fanotify_init if is_arm => spec.make(kernel, &with_flags(1)),
        fcntl if is_arm && call.int(1) == libc::F_SETFL => spec.make(kernel, &with_flags(2)),
        openat2 if is_arm && call.arguments[3] == size_of::<libc::open_how>() as u64 => {
            let [flags, mode, resolve] = kernel.memory.read_words(call.address(2))?;
            let copy = host::stage(kernel.carrier(), &[host_flags(flags), mode, resolve]);
            spec.make(kernel, &call.with_address(2, copy))
        }
        openat2 if is_arm => refuse(kernel, architecture, name.name()),
        // Their arguments hold further calls, or another process's registers.
        io_uring_setup | io_uring_enter | io_uring_register | ptrace => {
            refuse(kernel, architecture, name.name())
        }
        _ => spec.make(kernel, call),
    }
}

fn refuse(kernel: &mut Kernel, architecture: Foreign, name: &str) -> Outcome {
    kernel.note(Note::Refusal(format!(
        "system call {name} is not translated for {architecture} programs, and failed with ENOSYS"
    ).into()));
    Err(Errno::ENOSYS)
}

/// Makes a call that fills in the struct at argument `index`.
fn receive(
    kernel: &mut Kernel,
    call: &Call,
    spec: &Spec,
    index: usize,
    layout: &Layout,
) -> Outcome {
    let mut host = [0_u8; size_of::<libc::stat>()];
    let staged = host::stage(kernel.carrier(), &host);
    let result = spec.make(kernel, &call.with_address(index, staged))?;
    kernel.memory.read(staged, &mut host)?;
    let mut guest = vec![0; layout.guest_size];
    for &(from, to, size) in layout.fields {
        guest[to..][..size].copy_from_slice(&host[from..][..size]);
    }
    kernel.memory.write(call.address(index), &guest).map(|()| result)
}

fn sigaction_without_restorer(kernel: &mut Kernel, call: &Call, spec: &Spec) -> Outcome {
    let new = kernel.memory.read_optional(call.address(1))?;
    let new = new.map(|[handler, flags, mask]| [handler, flags & !SA_RESTORER, 0, mask]);
    let staged = host::stage(kernel.carrier(), &new.unwrap_or_default());
    let host_call = call.with_argument(1, new.map_or(0, |_| staged.0)).with_address(2, staged);
    let result = spec.make(kernel, &host_call)?;
    let [handler, flags, _, mask] = kernel.memory.read_words(staged)?;
    kernel.memory.write_optional(call.address(2), [handler, flags, mask]).map(|()| result)
}

fn describe_riscv(kernel: &Kernel, call: &Call) -> Outcome {
    const UNKNOWN_KEY: u64 = u64::MAX;
    const BASE_BEHAVIOUR: u64 = 3;
    const EXTENSIONS: u64 = 4;
    const MISALIGNED_SPEED: u64 = 5;
    if call.int(4) != 0 {
        return Err(Errno::EINVAL);
    }
    for index in 0..call.arguments[1] {
        let pair = call.address(0) + index * 16;
        let answer = match kernel.memory.read_words(pair)? {
            // I, M and A; then F, D and C.
            [BASE_BEHAVIOUR] => [BASE_BEHAVIOUR, 1],
            [EXTENSIONS] => [EXTENSIONS, 3],
            [key @ ..=MISALIGNED_SPEED] => [key, 0],
            _ => [UNKNOWN_KEY, 0],
        };
        kernel.memory.write_words(pair, answer)?;
    }
    Ok(Progress::Done(0))
}
