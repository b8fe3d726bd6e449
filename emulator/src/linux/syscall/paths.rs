//! Calls that take a path, which may be one of the files in `/proc` that describe this process.

use std::ffi::{CString, OsStr};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use syscalls::{Errno, Sysno};

use super::{Outcome, Progress, cores};
use crate::linux::arch::Call;
use crate::linux::host::{HostCall, SysResult, pointer};
use crate::linux::kernel::Kernel;
use crate::linux::procfs::{self, OwnFile};

/// The path argument of a call, and the folder that it is relative to.
struct PathArgument {
    index: usize,
    folder: RawFd,
    path: PathBuf,
    /// `path` is not what the guest wrote, which had a simulated id in it or is in the sysroot.
    is_translated: bool,
}

impl PathArgument {
    /// An unreadable path is empty here, and the kernel then gives the error.
    fn of(kernel: &Kernel, call: &Call) -> Self {
        use Sysno::*;
        let (index, folder) = match call.name {
            Some(
                open | stat | readlink | lstat | access | chdir | statfs | chmod | chown | getxattr
                | setxattr | listxattr,
            ) => (0, libc::AT_FDCWD),
            _ => (1, call.int(0)),
        };
        let path = kernel.memory.read_path(call.address(index)).unwrap_or_default();
        let path = Path::new(OsStr::from_bytes(path.as_bytes()));
        if path.starts_with("/proc") {
            kernel.carriers.await_retired();
        }
        let in_sysroot = || kernel.image.sysroot.as_ref()?.redirect(path);
        let translated = kernel.identities.host_path(path).or_else(in_sysroot);
        Self {
            index,
            folder,
            is_translated: translated.is_some(),
            path: translated.unwrap_or_else(|| path.to_owned()),
        }
    }

    fn own_file(&self) -> Option<OwnFile> {
        OwnFile::recognise(self.folder, &self.path)
    }

    /// Passes on a call that does not block.
    fn call(&self, kernel: &Kernel, call: &Call) -> SysResult {
        if self.is_translated {
            self.call_with(kernel, call, &self.path)
        } else if self.path.starts_with("/proc") {
            // What the path means may depend on which thread asks.
            kernel.call_own(call)
        } else {
            kernel.call_nearby(call)
        }
    }

    fn call_with(&self, kernel: &Kernel, call: &Call, replacement: &Path) -> SysResult {
        let path = CString::new(replacement.as_os_str().as_bytes()).unwrap_or_default();
        kernel.call_nearby(&call.with_argument(self.index, pointer(&*path)))
    }

    /// Whether opening it may wait for something, as a FIFO or a terminal does.
    fn may_block(&self) -> bool {
        let metadata = procfs::base_folder(None, self.folder).join(&self.path).metadata();
        let kind = metadata.map(|metadata| metadata.file_type());
        kind.is_ok_and(|kind| kind.is_fifo() || kind.is_char_device())
    }
}

pub(super) fn open(kernel: &mut Kernel, call: &Call) -> Outcome {
    let argument = PathArgument::of(kernel, call);
    let flags = match call.name {
        Some(Sysno::openat2) => kernel.memory.read_u32(call.address(2)).unwrap_or(0) as i32,
        _ => call.int(argument.index + 1),
    };
    let only_reads = flags & libc::O_ACCMODE == libc::O_RDONLY;
    match argument.own_file() {
        Some(OwnFile::Executable) if flags & libc::O_NOFOLLOW == 0 => {
            if !only_reads {
                return Err(Errno::ETXTBSY);
            }
            return argument
                .call_with(kernel, call, &kernel.image.executable_link())
                .map(Progress::Done);
        }
        Some(OwnFile::Memory) if !only_reads => kernel.memory.treat_all_code_as_volatile(),
        Some(file) if only_reads => {
            if let Some(contents) = file.contents(kernel) {
                return open_copy(kernel, &contents, flags).map(Progress::Done);
            }
        }
        _ => {}
    }
    if let Some(contents) =
        kernel.cores.and_then(|cores| cores::file_contents(&argument.path, cores))
    {
        return open_copy(kernel, &contents, flags).map(Progress::Done);
    }
    if kernel.is_deterministic() && procfs::is_ever_changing(&argument.path) {
        kernel.note_leak("statistics in /proc");
    }
    if !argument.is_translated
        && (kernel.may_block_in_place() || kernel.foreign_view().is_some() || argument.may_block())
    {
        return kernel.forward(call);
    }
    argument.call(kernel, call).map(Progress::Done)
}

/// Gives the guest a descriptor from which it reads `contents`.
fn open_copy(kernel: &Kernel, contents: &[u8], flags: i32) -> SysResult {
    let carrier = kernel.nearest_carrier();
    let closes = if flags & libc::O_CLOEXEC != 0 { libc::MFD_CLOEXEC } else { 0 };
    let file =
        carrier.call(&HostCall::new(Sysno::memfd_create, [pointer(c"proc"), closes.into()]))?;
    let write = HostCall::new(Sysno::pwrite64, [file, pointer(contents), contents.len() as u64]);
    let limits = kernel.threads.current().process.limits.borrow();
    limits.while_lifted(carrier, || _ = carrier.call(&write));
    Ok(file)
}

pub(super) fn readlink(kernel: &mut Kernel, call: &Call) -> SysResult {
    let argument = PathArgument::of(kernel, call);
    match argument.own_file() {
        Some(OwnFile::Executable) => {
            argument.call_with(kernel, call, &kernel.image.executable_link())
        }
        _ => argument.call(kernel, call),
    }
}

pub(super) fn stat(kernel: &mut Kernel, call: &Call) -> SysResult {
    let argument = PathArgument::of(kernel, call);
    let flags = match call.name {
        Some(Sysno::newfstatat) => call.int(3),
        Some(Sysno::statx) => call.int(2),
        Some(Sysno::lstat) => libc::AT_SYMLINK_NOFOLLOW,
        _ => 0,
    };
    if flags & libc::AT_SYMLINK_NOFOLLOW == 0 && argument.own_file() == Some(OwnFile::Executable) {
        return argument.call_with(kernel, call, &kernel.image.executable_link());
    }
    argument.call(kernel, call)
}

/// The other calls that follow a link, which must not lead them to emul's own binary.
pub(super) fn follow(kernel: &mut Kernel, call: &Call) -> SysResult {
    let argument = PathArgument::of(kernel, call);
    let follows = match call.name {
        Some(Sysno::linkat) => call.int(4) & libc::AT_SYMLINK_FOLLOW != 0,
        Some(Sysno::fchownat) => call.int(4) & libc::AT_SYMLINK_NOFOLLOW == 0,
        Some(Sysno::utimensat) => call.int(3) & libc::AT_SYMLINK_NOFOLLOW == 0,
        _ => true,
    };
    if follows && argument.own_file() == Some(OwnFile::Executable) {
        argument.call_with(kernel, call, &kernel.image.executable_link())
    } else if argument.path.starts_with("/proc") {
        argument.call(kernel, call)
    } else {
        kernel.call_nearby(call)
    }
}
