//! `alarm`, interval timers, POSIX timers and timer descriptors, in a deterministic run.

use syscalls::{Errno, Sysno};

use super::clocks;
use crate::GuestAddr;
use crate::linux::address_space::AddressSpace;
use crate::linux::call::Call;
use crate::linux::clock::{NANOSECONDS, from_timespec, from_timeval, to_timespec, to_timeval};
use crate::linux::host::{HostCall, SysResult, pointer};
use crate::linux::kernel::Kernel;
use crate::linux::signal::SignalSet;
use crate::linux::world::timers::{Key, Notice, Setting, Timers};

pub(super) fn alarm(kernel: &mut Kernel, call: &Call) -> SysResult {
    let clock = *kernel.clock();
    let [_, left] =
        timers(kernel).set_alarm([0, u64::from(call.int(0) as u32) * NANOSECONDS], &clock)?;
    Ok(((left + NANOSECONDS / 2) / NANOSECONDS).max((left > 0).into()))
}

pub(super) fn setitimer(kernel: &mut Kernel, call: &Call) -> SysResult {
    let key = timers(kernel).interval_timer(call.int(0))?;
    let setting = match call.address(1) {
        GuestAddr(0) => [0, 0],
        address => read_setting(&kernel.memory, address, from_timeval)?,
    };
    let old = set(kernel, key, setting, false)?;
    write_setting(&kernel.memory, call.address(2), old, to_timeval)
}

pub(super) fn getitimer(kernel: &mut Kernel, call: &Call) -> SysResult {
    let key = timers(kernel).interval_timer(call.int(0))?;
    let setting = current_setting(kernel, key)?;
    write_setting(&kernel.memory, call.address(1), setting, to_timeval)
}

pub(super) fn timer_create(kernel: &mut Kernel, call: &Call) -> SysResult {
    clocks::read(kernel, call.int(0))?;
    let id = timers(kernel).free_id().ok_or(Errno::EAGAIN)?;
    let by_default = [id as u64, libc::SIGALRM as u64, 0];
    let [value, how, thread] = kernel.memory.read_optional(call.address(1))?.unwrap_or(by_default);
    let signal = how as i32;
    let notice = match (how >> 32) as i32 {
        libc::SIGEV_NONE => Notice::None,
        _ if !SignalSet::ALL.contains(signal) => return Err(Errno::EINVAL),
        libc::SIGEV_THREAD_ID => Notice::Signal { signal, value, thread: Some(thread as i32) },
        libc::SIGEV_SIGNAL | libc::SIGEV_THREAD => Notice::Signal { signal, value, thread: None },
        _ => return Err(Errno::EINVAL),
    };
    kernel.memory.write_u32(call.address(2), id as u32)?;
    timers(kernel).create(Key::Posix(id), call.int(0), notice);
    Ok(0)
}

fn key_of(call: &Call) -> Key {
    match call.name {
        Some(Sysno::timerfd_settime | Sysno::timerfd_gettime) => Key::Descriptor(call.int(0)),
        _ => Key::Posix(call.int(0)),
    }
}

/// `timer_settime` and `timerfd_settime`.
pub(super) fn settime(kernel: &mut Kernel, call: &Call) -> SysResult {
    let (key, setting) =
        (key_of(call), read_setting(&kernel.memory, call.address(2), from_timespec)?);
    if let Key::Descriptor(_) = key {
        if current_setting(kernel, key).is_err() {
            kernel.note_leak("an inherited or duplicated timer descriptor");
            return kernel.call_nearby(call);
        }
        // Checks the flags, and forgets earlier expirations.
        let [descriptor, flags, ..] = call.arguments;
        HostCall::new(Sysno::timerfd_settime, [descriptor, flags, pointer(&[0_u64; 4])]).run()?;
    }
    let old = set(kernel, key, setting, call.int(1) & libc::TIMER_ABSTIME != 0)?;
    write_setting(&kernel.memory, call.address(3), old, to_timespec)
}

/// `timer_gettime` and `timerfd_gettime`.
pub(super) fn gettime(kernel: &mut Kernel, call: &Call) -> SysResult {
    match current_setting(kernel, key_of(call)) {
        Ok(setting) => write_setting(&kernel.memory, call.address(1), setting, to_timespec),
        Err(_) if call.name == Some(Sysno::timerfd_gettime) => kernel.call_nearby(call),
        error => error.map(|_| 0),
    }
}

pub(super) fn timer_getoverrun(kernel: &mut Kernel, call: &Call) -> SysResult {
    timers(kernel).overruns(key_of(call)).ok_or(Errno::EINVAL)
}

pub(super) fn timer_delete(kernel: &mut Kernel, call: &Call) -> SysResult {
    timers(kernel).remove(key_of(call)).then_some(0).ok_or(Errno::EINVAL)
}

fn timers<'a>(kernel: &'a mut Kernel) -> &'a mut Timers {
    kernel.world.determinism_mut().expect("the run is deterministic").timers_mut()
}

fn current_setting(kernel: &mut Kernel, key: Key) -> SysResult<Setting> {
    let clock = *kernel.clock();
    timers(kernel).setting(key, &clock)
}

/// Returns the old setting.
fn set(kernel: &mut Kernel, key: Key, setting: Setting, is_absolute: bool) -> SysResult<Setting> {
    let clock = *kernel.clock();
    timers(kernel).set(key, setting, is_absolute, &clock)
}

fn read_setting(
    memory: &AddressSpace,
    address: GuestAddr,
    convert: fn([u64; 2]) -> SysResult,
) -> SysResult<Setting> {
    Ok([convert(memory.read_words(address)?)?, convert(memory.read_words(address + 16)?)?])
}

fn write_setting(
    memory: &AddressSpace,
    address: GuestAddr,
    setting: Setting,
    convert: fn(u64) -> [u64; 2],
) -> SysResult {
    let [[first, second], [third, fourth]] = setting.map(convert);
    memory.write_optional(address, [first, second, third, fourth]).map(|()| 0)
}
