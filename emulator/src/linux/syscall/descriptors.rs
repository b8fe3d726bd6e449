//! Calls on descriptors. To the guest, the numbers of emul's hidden files are closed.

use std::os::fd::RawFd;

use syscalls::{Errno, Sysno};

use crate::linux::call::Call;
use crate::linux::hidden::HiddenFile;
use crate::linux::host::{self, FileStatus, HostCall, SysResult, errno_of};
use crate::linux::kernel::{Kernel, Outcome, Progress};
use crate::linux::platform::descriptor::{Entries, Simulated};
use crate::linux::procfs;

pub(super) fn dup_onto(kernel: &mut Kernel, call: &Call) -> SysResult {
    vacate(kernel, call.int(1))?;
    kernel.call_nearby(call)
}

/// Moves a hidden file away from a number that the guest has asked for.
fn vacate(kernel: &Kernel, number: RawFd) -> SysResult<()> {
    let Some(file) = HiddenFile::with_number(number) else { return Ok(()) };
    file.relocate().map_err(errno_of)?;
    if kernel.carrier().is_vfork_child() {
        // It has a table of its own, in which the file must move too.
        let arguments = [number, file.number(), libc::O_CLOEXEC].map(|it| it as u64);
        let _ = kernel.carrier().call(&HostCall::new(Sysno::dup3, arguments));
        let _ = kernel.carrier().call(&HostCall::new(Sysno::close, [number as u64]));
    }
    Ok(())
}

pub(super) fn close_range(kernel: &mut Kernel, call: &Call) -> SysResult {
    let [mut first, last, flags] = [0, 1, 2].map(|index| u64::from(call.int(index) as u32));
    if first > last {
        return Err(Errno::EINVAL);
    }
    if flags & u64::from(libc::CLOSE_RANGE_UNSHARE) != 0 {
        kernel.carriers.diverge();
    }
    let hidden = HiddenFile::all().into_iter().map(|file| file.number() as u64);
    let mut stops: Vec<_> = hidden.filter(|number| (first..=last).contains(number)).collect();
    stops.sort_unstable();
    for stop in stops.into_iter().chain([last + 1]) {
        if first < stop {
            kernel
                .nearest_carrier()
                .call(&HostCall::new(Sysno::close_range, [first, stop - 1, flags]))?;
        }
        first = stop + 1;
    }
    Ok(0)
}

pub(super) fn fcntl(kernel: &mut Kernel, call: &Call) -> Outcome {
    match call.int(1) {
        libc::F_SETLKW | libc::F_OFD_SETLKW => return kernel.forward(call),
        libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => vacate(kernel, call.int(2))?,
        _ => {}
    }
    kernel.call_nearby(call).map(Progress::Done)
}

pub(super) fn ioctl(kernel: &mut Kernel, call: &Call) -> Outcome {
    use libc::{FIOCLEX, FIONBIO, FIONCLEX, FIONREAD, TCGETS, TIOCGWINSZ, TIOCSPGRP};
    match u64::from(call.int(1) as u32) {
        FIOCLEX | FIONCLEX | FIONBIO | FIONREAD | TCGETS | TIOCGWINSZ => {
            kernel.call_nearby(call).map(Progress::Done)
        }
        TIOCSPGRP => {
            let group = kernel.world.ids().to_host(kernel.memory.read_u32(call.address(2))? as i32);
            kernel
                .call_own(&call.with_address(2, host::stage(kernel.carrier(), &group)))
                .map(Progress::Done)
        }
        _ => kernel.forward(call),
    }
}

/// Reads and writes. Handing one to the thread's own carrier costs far more than finding out that
/// it cannot block.
pub(super) fn transfer(kernel: &mut Kernel, call: &Call) -> Outcome {
    if kernel.is_deterministic() && !kernel.carrier().is_vfork_child() {
        kernel.nearest_carrier().take_over();
    }
    if kernel.may_block_in_place() || kernel.separate_view().is_some() {
        return kernel.forward(call);
    }
    if kernel.world.determinism().is_some_and(|it| it.completes_in_place(call)) {
        return kernel.forward_before_others_run(call);
    }
    let descriptor = call.arguments[0];
    let status = FileStatus::of(call.int(0))?;
    // Some files of /proc and /sys block, and a few depend on who reads them.
    if status.is_memory_device()
        || (status.kind == libc::S_IFREG
            && (kernel.is_lone_thread() || !is_on_virtual_file_system(call.int(0))))
    {
        return kernel.call_nearby(call).map(Progress::Done);
    }
    let flags = HostCall::new(Sysno::fcntl, [descriptor, libc::F_GETFL as u64]).run()?;
    if flags & libc::O_NONBLOCK as u64 == 0 {
        let is_own = kernel.is_own_channel(&status) && (call.receives() || call.sends());
        return if is_own { kernel.wait_between_turns(call) } else { kernel.forward(call) };
    }
    // SIGPIPE goes to the thread that wrote, and a signalfd has the signals of the one that reads.
    let is_anonymous = status.is_channel() && kernel.action(libc::SIGPIPE).is_ignore();
    if is_anonymous { kernel.call_nearby(call) } else { kernel.call_own(call) }.map(Progress::Done)
}

fn is_on_virtual_file_system(descriptor: RawFd) -> bool {
    let virtual_types = [libc::PROC_SUPER_MAGIC, libc::TRACEFS_MAGIC, libc::FUSE_SUPER_MAGIC];
    host::file_system_type(descriptor).is_ok_and(|kind| virtual_types.contains(&kind))
}

/// Leaves the hidden files out of a listing of `/proc/self/fd`.
pub(super) fn getdents64(kernel: &mut Kernel, call: &Call) -> SysResult {
    let view = kernel.separate_view();
    let lists_descriptors = (view.is_some() || is_on_virtual_file_system(call.int(0)))
        && procfs::lists_own_descriptors(view, call.int(0));
    loop {
        let length = match kernel.call_nearby(call) {
            Err(Errno::ENOTDIR) => return list_simulated_folder(kernel, call),
            result => result?,
        };
        if !lists_descriptors || length == 0 {
            return Ok(length);
        }
        let mut entries = vec![0; length as usize];
        kernel.memory.read(call.address(1), &mut entries)?;
        let visible = without_hidden(&mut entries);
        if !visible.is_empty() {
            return kernel.memory.write(call.address(1), &visible).map(|()| visible.len() as u64);
        }
    }
}

/// The descriptor is a memory file that holds the listing.
fn list_simulated_folder(kernel: &Kernel, call: &Call) -> SysResult {
    let link = procfs::base_folder(kernel.separate_view(), call.int(0));
    Simulated::behind(&link).filter(|it| it.is_folder).ok_or(Errno::ENOTDIR)?;
    let read = kernel.call_nearby(&Call { name: Some(Sysno::read), ..*call })?;
    let mut entries = vec![0; read as usize];
    kernel.memory.read(call.address(1), &mut entries)?;
    let whole: u64 = Entries(&mut entries).map(|entry| entry.len() as u64).sum();
    let back =
        call.with_argument(1, whole.wrapping_sub(read)).with_argument(2, libc::SEEK_CUR as u64);
    kernel.call_nearby(&Call { name: Some(Sysno::lseek), ..back })?;
    if whole == 0 && read > 0 { Err(Errno::EINVAL) } else { Ok(whole) }
}

fn without_hidden(entries: &mut [u8]) -> Vec<u8> {
    let is_visible = |entry: &&mut [u8]| {
        let name =
            std::ffi::CStr::from_bytes_until_nul(&entry[Entries::NAME..]).unwrap_or_default();
        let number = name.to_str().ok().and_then(|name| name.parse().ok());
        number.and_then(HiddenFile::with_number).is_none()
    };
    Entries(entries).filter(is_visible).flat_map(|entry| entry.iter().copied()).collect()
}
