//! Flags and results of system calls that differ from the host's.

use syscalls::Sysno;

use crate::Foreign;
use crate::linux::address_space::AddressSpace;
use crate::linux::call::Call;
use crate::linux::host::SysResult;

/// The host packs an `epoll_event`; the guest pads it after the first field.
const PACKED_EVENT: usize = size_of::<libc::epoll_event>();
const PADDED_EVENT: usize = 16;

/// `O_DIRECTORY`, `O_NOFOLLOW`, `O_DIRECT` and `O_LARGEFILE` on AArch64, and everywhere else.
const OPEN_FLAGS: [[u64; 4]; 2] =
    [[0o40000, 0o100000, 0o200000, 0o400000], [0o200000, 0o400000, 0o40000, 0o100000]];

/// Puts what a successful call has left in the guest's terms, however long it blocked.
pub(in crate::linux) fn finish_call(
    architecture: Foreign,
    call: &Call,
    result: u64,
    memory: &AddressSpace,
) -> SysResult {
    match call.name {
        Some(Sysno::epoll_pwait | Sysno::epoll_pwait2) => {
            let mut packed = vec![[0; PACKED_EVENT]; result as usize];
            memory.read(call.address(1), packed.as_flattened_mut())?;
            let mut padded = Vec::with_capacity(packed.len() * PADDED_EVENT);
            for event in &packed {
                padded.extend([&event[..4], &[0; 4], &event[4..]].into_iter().flatten());
            }
            memory.write(call.address(1), &padded).map(|()| result)
        }
        Some(Sysno::fcntl) if call.int(1) == libc::F_GETFL && architecture == Foreign::Aarch64 => {
            Ok(renumber(result, OPEN_FLAGS[1], OPEN_FLAGS[0]))
        }
        _ => Ok(result),
    }
}

/// AArch64's flags for `open`, as the host has them.
pub(in crate::linux) fn host_flags(flags: u64) -> u64 {
    renumber(flags, OPEN_FLAGS[0], OPEN_FLAGS[1])
}

fn renumber(flags: u64, from: [u64; 4], to: [u64; 4]) -> u64 {
    let moved = from.iter().zip(to).filter(|&(from, _)| flags & from != 0).map(|(_, to)| to);
    flags & !from.iter().sum::<u64>() | moved.sum::<u64>()
}
