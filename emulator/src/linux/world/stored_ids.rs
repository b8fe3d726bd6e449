//! Simulated process ids that a call takes or gives inside a struct.
//!
//! One that the guest gives is changed in place for the length of the call.

use std::mem::offset_of;

use libc::{cmsghdr, flock, msghdr};
use syscalls::Sysno::*;

use super::identities::Identities;
use crate::GuestAddr;
use crate::linux::address_space::AddressSpace;
use crate::linux::call::Call;
use crate::linux::host::SysResult;

const F_SETOWN_EX: i32 = 15;
const F_GETOWN_EX: i32 = 16;
/// In `f_owner_ex` and in the header of `capget`, the id follows an `int`.
const AFTER_AN_INT: u64 = 4;

pub(super) fn lend_host_ids(call: &Call, memory: &AddressSpace, ids: &Identities) {
    replace_id(memory, given_id(call, memory), |id| ids.to_host(id));
}

pub(super) fn restore_guest_ids(
    call: &Call,
    memory: &AddressSpace,
    ids: &Identities,
    result: SysResult,
) {
    let returned = result.ok().and_then(|_| returned_id(call, memory));
    replace_id(memory, given_id(call, memory).or(returned), |id| ids.to_guest(id));
}

/// A bad address is the kernel's to complain about.
fn replace_id(memory: &AddressSpace, address: Option<GuestAddr>, translate: impl Fn(i32) -> i32) {
    if let Some(address) = address
        && let Ok(id) = memory.read_u32(address)
        && translate(id as i32) != id as i32
    {
        let _ = memory.write_u32(address, translate(id as i32) as u32);
    }
}

fn given_id(call: &Call, memory: &AddressSpace) -> Option<GuestAddr> {
    match call.name? {
        capget | capset => Some(call.address(0) + AFTER_AN_INT),
        fcntl if call.int(1) == F_SETOWN_EX => Some(call.address(2) + AFTER_AN_INT),
        sendmsg => credentials_in(memory, call.address(1)),
        _ => None,
    }
}

fn returned_id(call: &Call, memory: &AddressSpace) -> Option<GuestAddr> {
    match (call.name?, call.int(1)) {
        (fcntl, F_GETOWN_EX) => Some(call.address(2) + AFTER_AN_INT),
        (fcntl, libc::F_GETLK | libc::F_OFD_GETLK) => {
            Some(call.address(2) + offset_of!(flock, l_pid) as u64)
        }
        (ioctl, request) if [libc::TIOCGPGRP, libc::TIOCGSID].contains(&(request as u64)) => {
            Some(call.address(2))
        }
        (getsockopt, libc::SOL_SOCKET) if call.int(2) == libc::SO_PEERCRED => Some(call.address(3)),
        (recvmsg, _) => credentials_in(memory, call.address(1)),
        _ => None,
    }
}

/// The `ucred` among a message's control data.
fn credentials_in(memory: &AddressSpace, message: GuestAddr) -> Option<GuestAddr> {
    const HEADER: u64 = size_of::<cmsghdr>() as u64;
    const CREDENTIALS: u64 = libc::SOL_SOCKET as u64 | (libc::SCM_CREDENTIALS as u64) << 32;
    let control = message + offset_of!(msghdr, msg_control) as u64;
    let [start, mut left] = memory.read_words(control).ok()?;
    let mut next = GuestAddr(start);
    while left >= HEADER + size_of::<libc::ucred>() as u64 {
        let [length, kind] = memory.read_words(next).ok()?;
        if kind == CREDENTIALS {
            return Some(next + HEADER);
        }
        let step = length.checked_next_multiple_of(8).filter(|&step| step >= HEADER)?;
        (next, left) = (next + step, left.checked_sub(step)?);
    }
    None
}
