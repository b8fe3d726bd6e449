//! Calls that take a path, which may be one of the files in `/proc` that describe this process, or
//! one that describes the simulated machine.

use std::ffi::OsStr;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use syscalls::{Errno, Sysno};

use crate::linux::call::Call;
use crate::linux::host::{self, FileStatus, HostCall, SysResult, pointer};
use crate::linux::kernel::{Kernel, Outcome, Progress};
use crate::linux::own_files::OwnFile;
use crate::linux::platform::descriptor::{self, Simulated};
use crate::linux::platform::{self, Node, Platform};
use crate::linux::procfs::{self};
use crate::linux::world::status::GuestStatus;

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
                open | stat | readlink | lstat | access | chdir | mkdir | statfs | chmod | chown
                | getxattr | lgetxattr | setxattr | listxattr | llistxattr,
            ) => (0, libc::AT_FDCWD),
            _ => (1, call.int(0)),
        };
        let path = kernel.memory.read_path(call.address(index)).unwrap_or_default();
        let path = Path::new(OsStr::from_bytes(path.as_bytes()));
        if path.starts_with("/proc") {
            kernel.carriers.await_retired();
        }
        let in_sysroot = || kernel.image.sysroot.as_ref()?.redirect(path);
        let translated = kernel.world.ids().host_path(path).or_else(in_sysroot);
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

    /// emul's way to the same file.
    fn reachable(&self, kernel: &Kernel) -> PathBuf {
        procfs::base_folder(kernel.separate_view(), self.folder).join(&self.path)
    }

    /// What the simulated machine has at this path, if it is not the host's to say.
    fn simulated(&mut self, kernel: &mut Kernel) -> SysResult<Option<(Simulated, Node)>> {
        let (Some(cores), false) = (kernel.cores, self.path.as_os_str().is_empty()) else {
            return Ok(None);
        };
        if kernel.is_deterministic() && self.is_shared_by_jvms() {
            return Err(Errno::ENOENT);
        }
        let view = kernel.separate_view();
        let base = match self.folder {
            _ if self.path.is_absolute() => None,
            libc::AT_FDCWD if view.is_none() => std::env::current_dir().ok(),
            folder => procfs::descriptor_path(view, folder).or_else(|| {
                let base = Simulated::behind(&procfs::base_folder(view, folder))?.path;
                // The kernel cannot start from that descriptor.
                (self.path, self.is_translated) = (base.join(&self.path), true);
                None
            }),
        };
        let Some(path) = platform::normalised(&base.unwrap_or_default().join(&self.path)) else {
            return Ok(None);
        };
        let uptime = kernel.is_deterministic().then(|| kernel.clock().now());
        match (Platform { cores, cpu: &mut kernel.cpu, uptime }).node(&path) {
            Some(Node::Absent) => Err(Errno::ENOENT),
            node => Ok(node.map(|node| {
                (Simulated { path, is_folder: matches!(node, Node::Folder(_)) }, node)
            })),
        }
    }

    /// Every JVM publishes its counters in this folder, and looks through those of all the others
    /// as it starts. Without the folder it keeps them in memory.
    fn is_shared_by_jvms(&self) -> bool {
        self.path.as_os_str().as_bytes().starts_with(b"/tmp/hsperfdata_")
    }

    /// Lets a deterministic run notice polling.
    fn report_look(&self, kernel: &mut Kernel, result: SysResult) {
        // What another folder's descriptor leads to may change with the next `open`.
        let is_lasting = self.folder == libc::AT_FDCWD || self.path.is_absolute();
        if is_lasting
            && !self.path.starts_with("/proc")
            && !self.path.as_os_str().is_empty()
            && matches!(result, Ok(_) | Err(Errno::ENOENT))
        {
            kernel.with_files(kernel.threads.current_id(), |files| {
                files.looked(&self.path, result.is_ok())
            });
        }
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
        kernel.call_nearby(
            &call.with_address(self.index, host::stage_path(kernel.carrier(), replacement)),
        )
    }

    /// Whether opening it may wait for something, as a FIFO or a terminal does.
    fn may_block(&self, kernel: &Kernel) -> bool {
        let file = self.reachable(kernel).metadata().map(FileStatus::from);
        file.is_ok_and(|it| {
            matches!(it.kind, libc::S_IFIFO | libc::S_IFCHR) && !it.is_memory_device()
        })
    }
}

pub(super) fn open(kernel: &mut Kernel, call: &Call) -> Outcome {
    let mut argument = PathArgument::of(kernel, call);
    let flags = match call.name {
        Some(Sysno::openat2) => kernel.memory.read_u32(call.address(2)).unwrap_or(0) as i32,
        _ => call.int(argument.index + 1),
    };
    let only_reads = flags & libc::O_ACCMODE == libc::O_RDONLY;
    if procfs::is_ever_changing(&argument.path) {
        kernel.note_leak("statistics in /proc");
    }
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
            if let Some(contents) =
                file.contents(&kernel.image, &kernel.memory, kernel.is_deterministic())
            {
                let file = Simulated { path: argument.path, is_folder: false };
                return open_copy(kernel, &file, &contents, flags).map(Progress::Done);
            }
        }
        _ => {}
    }
    if only_reads && let Some((file, node)) = argument.simulated(kernel)? {
        let contents = match node {
            Node::Folder(names) => descriptor::listing(&file.path, &names),
            Node::File(text) if flags & libc::O_DIRECTORY == 0 => text.into(),
            _ => return Err(Errno::ENOTDIR),
        };
        return open_copy(kernel, &file, &contents, flags).map(Progress::Done);
    }
    if kernel.is_deterministic() && !argument.may_block(kernel) {
        return open_and_record(kernel, call, &argument, flags).map(Progress::Done);
    }
    if let Some(determinism) = kernel.world.determinism()
        && let Ok(file) = argument.reachable(kernel).metadata().map(FileStatus::from)
        && file.kind == libc::S_IFIFO
    {
        determinism.channels().opening_fifo(&file, flags);
    }
    if !argument.is_translated
        && (kernel.may_block_in_place()
            || kernel.separate_view().is_some()
            || argument.may_block(kernel))
    {
        return kernel.forward(call);
    }
    argument.call(kernel, call).map(Progress::Done)
}

/// Opens a file in a deterministic run, which has to know what it makes and changes.
fn open_and_record(
    kernel: &mut Kernel,
    call: &Call,
    argument: &PathArgument,
    flags: i32,
) -> SysResult {
    let (path, may_create) = (argument.reachable(kernel), flags & libc::O_CREAT != 0);
    let is_new = (may_create && !path.exists()) || flags & libc::O_TMPFILE == libc::O_TMPFILE;
    let result = argument.call(kernel, call);
    if !may_create {
        argument.report_look(kernel, result);
    }
    let descriptor = result? as RawFd;
    kernel.with_files(kernel.threads.current_id(), |files| match () {
        () if is_new => files.created(&path, descriptor),
        () if flags & libc::O_TRUNC != 0 => files.written(descriptor),
        () => {}
    });
    result
}

/// Gives the guest a descriptor from which it reads `contents`.
fn open_copy(kernel: &Kernel, file: &Simulated, contents: &[u8], flags: i32) -> SysResult {
    let carrier = kernel.nearest_carrier();
    let closes = if flags & libc::O_CLOEXEC != 0 { libc::MFD_CLOEXEC } else { 0 };
    let name = file.memory_file_name();
    let file =
        carrier.call(&HostCall::new(Sysno::memfd_create, [pointer(&*name), closes.into()]))?;
    let write = HostCall::new(Sysno::pwrite64, [file, pointer(contents), contents.len() as u64]);
    let limits = kernel.threads.current().process.limits.borrow();
    limits.while_lifted(carrier, || _ = carrier.call(&write));
    Ok(file)
}

pub(super) fn readlink(kernel: &mut Kernel, call: &Call) -> SysResult {
    let mut argument = PathArgument::of(kernel, call);
    if argument.own_file() == Some(OwnFile::Executable) {
        return argument.call_with(kernel, call, &kernel.image.executable_link());
    }
    if argument.simulated(kernel)?.is_some() {
        return Err(Errno::EINVAL);
    }
    let length = argument.call(kernel, call)?;
    let (link, mut name) = (argument.reachable(kernel), None);
    kernel.with_files(kernel.threads.current_id(), |files| name = files.channel_name(&link));
    let Some(name) = name else { return Ok(length) };
    let name = &name.as_bytes()[..name.len().min(call.int(argument.index + 2) as usize)];
    kernel.memory.write(call.address(argument.index + 1), name).map(|()| name.len() as u64)
}

/// The `stat` family, by path or by descriptor.
pub(super) fn stat(kernel: &mut Kernel, call: &Call) -> SysResult {
    let (flags, buffer) = match call.name {
        Some(Sysno::newfstatat) => (call.int(3), 2),
        Some(Sysno::statx) => (call.int(2), 4),
        Some(Sysno::lstat) => (libc::AT_SYMLINK_NOFOLLOW, 1),
        _ => (0, 1),
    };
    let mut argument = (call.name != Some(Sysno::fstat)).then(|| PathArgument::of(kernel, call));
    argument.take_if(|it| it.path.as_os_str().is_empty());
    let mut simulated = match &mut argument {
        Some(argument) => pass_on(kernel, call, argument, flags & libc::AT_SYMLINK_NOFOLLOW == 0)?,
        None => kernel.call_nearby(call).map(|_| None)?,
    };
    if kernel.cores.is_none() && argument.is_some() {
        return Ok(0);
    }
    let read = |kernel: &Kernel| {
        GuestStatus::read(&kernel.memory, call.address(buffer), call.name == Some(Sysno::statx))
    };
    let mut status = read(kernel)?;
    if argument.is_none() && status.is_unlinked() {
        simulated = Simulated::behind(&procfs::base_folder(kernel.separate_view(), call.int(0)));
        if let Some(file) = &simulated {
            let path = host::stage_path(kernel.carrier(), file.stand_in());
            kernel.call_nearby(&match call.name {
                Some(Sysno::fstat) => {
                    Call { name: Some(Sysno::stat), ..call.with_address(0, path) }
                }
                _ => call.with_address(1, path),
            })?;
            status = read(kernel)?;
        }
    }
    kernel.with_files(kernel.threads.current_id(), |files| files.show(&mut status));
    if let Some(file) = simulated {
        status.set_inode(descriptor::inode_number(&file.path));
    }
    status.write(&kernel.memory).map(|()| 0)
}

/// `mkdir`, in a deterministic run.
pub(super) fn mkdir(kernel: &mut Kernel, call: &Call) -> SysResult {
    match PathArgument::of(kernel, call).is_shared_by_jvms() {
        true => Err(Errno::EACCES),
        false => kernel.call_nearby(call),
    }
}

pub(super) fn access(kernel: &mut Kernel, call: &Call) -> SysResult {
    let mut argument = PathArgument::of(kernel, call);
    pass_on(kernel, call, &mut argument, true).map(|_| 0)
}

/// Makes a call that asks about a file and returns 0. Says if the file is a simulated one.
fn pass_on(
    kernel: &mut Kernel,
    call: &Call,
    argument: &mut PathArgument,
    follows: bool,
) -> SysResult<Option<Simulated>> {
    if follows && argument.own_file() == Some(OwnFile::Executable) {
        return argument.call_with(kernel, call, &kernel.image.executable_link()).map(|_| None);
    }
    if let Some((file, _)) = argument.simulated(kernel)? {
        return argument.call_with(kernel, call, file.stand_in()).map(|_| Some(file));
    }
    let result = argument.call(kernel, call);
    argument.report_look(kernel, result);
    result.map(|_| None)
}

/// The other calls that may follow a link, which must not lead them to emul's own binary.
pub(super) fn follow(kernel: &mut Kernel, call: &Call) -> SysResult {
    use Sysno::*;
    let mut argument = PathArgument::of(kernel, call);
    let follows = match call.name {
        Some(linkat) => call.int(4) & libc::AT_SYMLINK_FOLLOW != 0,
        Some(fchownat) => call.int(4) & libc::AT_SYMLINK_NOFOLLOW == 0,
        Some(utimensat) => call.int(3) & libc::AT_SYMLINK_NOFOLLOW == 0,
        Some(lgetxattr | llistxattr) => false,
        _ => true,
    };
    let only_asks =
        matches!(call.name, Some(statfs | getxattr | lgetxattr | listxattr | llistxattr));
    if follows && argument.own_file() == Some(OwnFile::Executable) {
        argument.call_with(kernel, call, &kernel.image.executable_link())
    } else if only_asks && let Some((file, _)) = argument.simulated(kernel)? {
        argument.call_with(kernel, call, file.stand_in())
    } else if argument.path.starts_with("/proc") {
        argument.call(kernel, call)
    } else {
        kernel.call_nearby(call)
    }
}
