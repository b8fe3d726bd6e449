//! `execve`. To follow it, emul executes itself with the new program as its guest.
//!
//! Once that has happened the guest cannot be given an error, so the program is checked first.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use syscalls::{Errno, Sysno};

use crate::linux::Launch;
use crate::linux::address_space::AddressSpace;
use crate::linux::call::Call;
use crate::linux::hidden::HiddenFile;
use crate::linux::host::{self, HostCall, SysResult, pointer};
use crate::linux::kernel::{Kernel, Outcome, Progress};
use crate::linux::loader::{Obstacle, Program, quoted};
use crate::linux::own_files::OwnFile;
use crate::linux::procfs::{self};
use crate::linux::resume::Resume;
use crate::linux::seccomp::Filters;
use crate::linux::signal::{SignalSet, mask_call, set_host_mask};
use crate::linux::world::rota::{Activity, SeatId};
use crate::{ExecPlan, GuestAddr, Note, ProcessEvent};

/// The kernel's limits on one string, and on all of them.
const LONGEST_ARGUMENT: usize = 128 << 10;
const LARGEST_ARGUMENTS: usize = 6 << 20;
/// Asks the kernel whether it would allow an `exec`, without making it. New in Linux 6.14.
const AT_EXECVE_CHECK: u64 = 0x10000;

/// The arguments of `execveat`.
struct Request {
    folder: RawFd,
    path: CString,
    arguments: GuestAddr,
    environment: GuestAddr,
    flags: u64,
}

pub(super) fn exec(kernel: &mut Kernel, call: &Call) -> Outcome {
    let request = Request::read(kernel, call)?;
    match kernel.nearest_carrier().call(&request.call(AT_EXECVE_CHECK)) {
        Ok(_) | Err(Errno::EINVAL) => {}
        Err(error) => return Err(error),
    }
    let mut arguments = read_strings(&kernel.memory, request.arguments)?;
    if arguments.is_empty() {
        arguments.push(OsString::new());
    }
    let view = kernel.separate_view();
    let name = request.name(view);
    let reason = request.reason_to_run_natively(view, &name, &kernel.launch)?;
    if kernel.await_vfork_children(None) {
        return Ok(Progress::Blocked);
    }
    let error = match kernel.executor.plan_exec(&name, &arguments, reason.is_none()) {
        ExecPlan::Follow(tool) if reason.is_none() => {
            follow(kernel, &request, name, tool, arguments)
        }
        plan => {
            if let (ExecPlan::Follow(_), Some(reason)) = (plan, reason) {
                kernel.note(Note::Approximation(
                    format!("{} ran natively and was not profiled: it {reason}", quoted(&name))
                        .into(),
                ));
            }
            replace_image(kernel, &request.call(0), true, None)
        }
    };
    if error == Errno::ENOEXEC && kernel.cpu.foreign().is_some() && !kernel.carrier().is_gone() {
        let name = quoted(request.path());
        kernel.note(Note::Refusal(
            format!("{name} was not followed, and this machine cannot run it by itself").into(),
        ));
    }
    // A vfork child whose `exec` succeeded has left our memory.
    if kernel.carrier().is_gone() { Ok(Progress::NoReturn) } else { Err(error) }
}

impl Request {
    fn read(kernel: &Kernel, call: &Call) -> SysResult<Self> {
        let [folder, path, arguments, environment, flags, _] = match call.arguments {
            [path, arguments, environment, ..] if call.name == Some(Sysno::execve) => {
                [libc::AT_FDCWD as u64, path, arguments, environment, 0, 0]
            }
            all => all,
        };
        let flags = u64::from(flags as u32);
        if flags & !((libc::AT_EMPTY_PATH | libc::AT_SYMLINK_NOFOLLOW) as u64) != 0 {
            return Err(Errno::EINVAL);
        }
        let mut request = Self {
            folder: folder as RawFd,
            path: kernel.memory.read_path(GuestAddr(path))?,
            arguments: GuestAddr(arguments),
            environment: GuestAddr(environment),
            flags,
        };
        if OwnFile::recognise(request.folder, request.path()) == Some(OwnFile::Executable) {
            let path =
                kernel.image.executable_path().unwrap_or_else(|| kernel.image.executable_link());
            request.path = c_string(path.into());
        }
        Ok(request)
    }

    fn path(&self) -> &Path {
        OsStr::from_bytes(self.path.as_bytes()).as_ref()
    }

    fn call(&self, extra_flags: u64) -> HostCall {
        let Self { folder, arguments, environment, flags, .. } = *self;
        let path = pointer(&*self.path);
        if folder == libc::AT_FDCWD && flags | extra_flags == 0 {
            // A seccomp filter may allow only the call that the guest made.
            return HostCall::new(Sysno::execve, [path, arguments.0, environment.0]);
        }
        HostCall::new(
            Sysno::execveat,
            [folder as u64, path, arguments.0, environment.0, flags | extra_flags],
        )
    }

    /// The descriptor that holds the program, which the `exec` itself may close.
    fn descriptor(&self) -> Option<RawFd> {
        if self.path.is_empty() && self.flags & libc::AT_EMPTY_PATH as u64 != 0 {
            return Some(self.folder);
        }
        let path = self.path.to_str().ok()?;
        path.strip_prefix("/proc/self/fd/").or(path.strip_prefix("/dev/fd/"))?.parse().ok()
    }

    /// The program's path, for the new emul.
    fn name(&self, view: Option<i32>) -> PathBuf {
        if self.folder == libc::AT_FDCWD || self.path().is_absolute() {
            return self.path().to_owned();
        }
        let by_number = PathBuf::from(format!("/dev/fd/{}", self.folder));
        match self.path.is_empty() {
            true => by_number,
            false => {
                procfs::descriptor_path(view, self.folder).unwrap_or(by_number).join(self.path())
            }
        }
    }

    /// Fails with the error that the kernel would give.
    fn reason_to_run_natively(
        &self,
        view: Option<i32>,
        name: &Path,
        launch: &Launch,
    ) -> SysResult<Option<String>> {
        let locate = |path: &Path| match (self.descriptor(), view) {
            (Some(descriptor), _) if path == name => procfs::base_folder(view, descriptor),
            (_, Some(_)) if !path.as_os_str().is_empty() => {
                procfs::base_folder(view, libc::AT_FDCWD).join(path)
            }
            _ => path.to_owned(),
        };
        let obstacle = match Program::open(name, &locate, launch) {
            Ok(program) => return Ok(special_treatment(program.file()).map(str::to_owned)),
            Err(refusal) => refusal.obstacle,
        };
        match obstacle {
            Obstacle::System(error) => Err(error),
            Obstacle::Directory => Err(Errno::EACCES),
            Obstacle::Malformed(_) => Err(Errno::ENOEXEC),
            Obstacle::UnknownFormat if !has_binary_format_handlers() => Err(Errno::ENOEXEC),
            _ => Ok(Some(obstacle.to_string())),
        }
    }
}

/// Why a program that emul could load must be left to the kernel.
fn special_treatment(file: &File) -> Option<&'static str> {
    let metadata = file.metadata().ok()?;
    let differs = |call, id| HostCall::new(call, []).run() != Ok(u64::from(id));
    let capabilities = [file.as_raw_fd() as u64, pointer(c"security.capability")];
    if (metadata.mode() & libc::S_ISUID != 0 && differs(Sysno::geteuid, metadata.uid()))
        || (metadata.mode() & libc::S_ISGID != 0 && differs(Sysno::getegid, metadata.gid()))
        || (differs(Sysno::geteuid, 0)
            && HostCall::new(Sysno::fgetxattr, capabilities).run().is_ok())
    {
        return Some("gains privileges (setuid, setgid or capabilities)");
    }
    let own = std::fs::metadata("/proc/self/exe").ok()?;
    ((own.dev(), own.ino()) == (metadata.dev(), metadata.ino())).then_some("is emul itself")
}

fn has_binary_format_handlers() -> bool {
    // The folder always has `register` and `status`.
    std::fs::read_dir("/proc/sys/fs/binfmt_misc").is_ok_and(|entries| entries.count() > 2)
}

fn read_strings(memory: &AddressSpace, vector: GuestAddr) -> SysResult<Vec<OsString>> {
    let (mut strings, mut size) = (Vec::new(), 0);
    while vector.0 != 0
        && let [address @ (1..)] = memory.read_words(vector + strings.len() as u64 * 8)?
    {
        let string = match memory.read_string(GuestAddr(address), LONGEST_ARGUMENT) {
            Err(Errno::ENAMETOOLONG) => return Err(Errno::E2BIG),
            other => other?.into_bytes(),
        };
        size += string.len() + 9;
        if size > LARGEST_ARGUMENTS {
            return Err(Errno::E2BIG);
        }
        strings.push(OsString::from_vec(string));
    }
    Ok(strings)
}

fn c_string(text: OsString) -> CString {
    CString::new(text.into_vec()).unwrap_or_default()
}

/// Only returns if the kernel refuses, or in a vfork child.
fn follow(
    kernel: &mut Kernel,
    request: &Request,
    program: PathBuf,
    tool: Vec<u8>,
    mut arguments: Vec<OsString>,
) -> Errno {
    let carrier = kernel.carrier();
    let fcntl = |descriptor: RawFd, command: i32, value: i32| {
        carrier.call(&HostCall::new(Sysno::fcntl, [descriptor, command, value].map(|it| it as u64)))
    };
    let copy = request.descriptor().map(|descriptor| fcntl(descriptor, libc::F_DUPFD, 3));
    let copy = match copy.transpose() {
        Ok(copy) => copy.map(|descriptor| descriptor as RawFd),
        Err(error) => return error,
    };
    let alarm = kernel.world.determinism().map(|it| it.timers().alarm(kernel.clock()));
    let (seat, rota) = kernel.seat_for_exec().unzip();
    let resume = Resume {
        first_argument: std::mem::replace(&mut arguments[0], program.into()),
        program: copy,
        signal_mask: Some(kernel.threads.current().signals.mask().0),
        roster: kernel.roster.link(),
        tool,
        limits: kernel.threads.current().process.limits.borrow().clone(),
        filters: kernel.threads.current().filters.clone(),
        seed: kernel.world.random(),
        cycles: kernel.clock().cycles(),
        rota,
        alarm: alarm.filter(|_| !carrier.is_vfork_child()).unwrap_or_default(),
        identities: kernel.world.ids().inherit_across_exec(),
    };
    let own_arguments =
        [kernel.launch.inheritance.own_name.clone(), resume.to_argument(), "--".into()];
    let strings: Vec<_> = own_arguments.into_iter().chain(arguments).map(c_string).collect();
    let vector: Vec<_> = strings.iter().map(|string| pointer(&**string)).chain([0]).collect();
    let (folder, path, flags) = match &kernel.own_executable {
        Some(file) => (file.number(), c"", libc::AT_EMPTY_PATH),
        None => (libc::AT_FDCWD, c"/proc/self/exe", 0),
    };
    let call =
        [folder as u64, pointer(path), pointer(&*vector), request.environment.0, flags as u64];

    let inherited: Vec<_> =
        HiddenFile::all().into_iter().filter(HiddenFile::is_inherited).collect();
    inherited.iter().for_each(|file| _ = fcntl(file.number(), libc::F_SETFD, 0));
    if carrier.is_vfork_child() {
        kernel.roster.expect_child();
    }
    let error = replace_image(kernel, &HostCall::new(Sysno::execveat, call), false, seat);
    if carrier.is_vfork_child() && !carrier.is_gone() {
        kernel.roster.stop_expecting_child();
    }
    inherited.iter().for_each(|file| _ = fcntl(file.number(), libc::F_SETFD, libc::FD_CLOEXEC));
    if let Some(copy) = copy {
        let _ = carrier.call(&HostCall::new(Sysno::close, [copy as u64]));
    }
    error
}

/// Only returns if the kernel refuses, or in a vfork child.
fn replace_image(
    kernel: &mut Kernel,
    call: &HostCall,
    is_native: bool,
    seat: Option<SeatId>,
) -> Errno {
    let carrier = kernel.carrier();
    let thread = kernel.threads.current();
    let (process, mask) = (thread.process.clone(), thread.signals.mask());
    let filters = if is_native { thread.filters.clone() } else { Filters::default() };
    // An ignored fault signal stays ignored in the new program, but the host catches it.
    let ignored = SignalSet::FAULTS.iter().filter(|&signal| kernel.action(signal).is_ignore());
    let mut reset = SignalSet::of(&ignored.collect::<Vec<_>>());
    if is_native {
        kernel.note_leak("a program that runs natively");
    }
    if !carrier.is_vfork_child() {
        if let Err(error) = set_host_mask(carrier, SignalSet::ALL) {
            return error;
        }
        if !kernel.roster.begin_exec() {
            kernel.die_by_sigkill();
        }
        kernel.set_activity(Activity::Working);
        kernel.report_open_waits();
        kernel.notify_unlimited(ProcessEvent::Replacing { is_followed: !is_native });
        // What arrived meanwhile goes to the new program. Handling it here and starting again
        // would never end under a fast timer.
        let pending = host::pending_signals(carrier).unwrap_or_default();
        reset = reset.with(pending.without(mask));
    }
    if is_native {
        process.limits.borrow().enforce(carrier);
    }
    process.actions.borrow().prepare_for_exec(reset, carrier);
    let mask = if is_native { mask } else { SignalSet::ALL };
    let result = kernel.exec_in_seat(seat, || {
        carrier.call_unless_signalled(&mask_call(&mask))?;
        filters.enforce(carrier)?;
        carrier.call_unless_signalled(call)
    });

    if !carrier.is_vfork_child() {
        kernel.roster.exec_failed();
    }
    process.actions.borrow().mirror_again(reset, carrier);
    let _ = carrier.call(&HostCall::new(
        Sysno::rt_sigprocmask,
        [libc::SIG_UNBLOCK as u64, pointer(&SignalSet::FAULTS.0), 0, 8],
    ));
    kernel.invalidate_host_mask();
    result.err().unwrap_or(Errno::ENOEXEC)
}
