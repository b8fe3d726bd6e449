//! Runs a command and everything that it starts, to the end or to a deadline.
//!
//! A benchmark's processes can leave its group and session, and the harness can be killed without
//! warning. So each run has a process between the two, its supervisor, which inherits every orphan.
//! The harness holds one end of a socket to it, the lifeline.
//!
//! - The supervisor exits only when all its descendants have ended.
//! - When the lifeline closes, for whatever reason, it kills them all.
//! - It signals only its own children, and only before it has reaped them, so no process id can
//!   have gone to a stranger.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, kill_process, set_child_subreaper,
    wait, waitid,
};

/// Given this first argument, `emul` passes the others to [`supervise`].
pub const OPTION: &str = "--supervise";

/// How soon the harness notices a deadline or an interruption.
const PATIENCE: Duration = Duration::from_millis(20);

pub(crate) enum Ending {
    Exited(ExitStatus),
    TimedOut,
    /// It exited in time, but a process that it started did not.
    LeftRunning,
    Interrupted,
}

/// A command for [`run`] that starts `program` with the arguments that are added to it. Without a
/// file for it, its standard output is discarded.
pub(crate) fn supervised(emul: &Path, program: &Path, stdout: Option<&Path>) -> Command {
    let mut command = Command::new(emul);
    command.arg(OPTION).arg(stdout.unwrap_or(Path::new("/dev/null"))).arg(program);
    command
}

pub(crate) fn run(mut command: Command, limit: Duration, stop: &AtomicBool) -> io::Result<Ending> {
    let (mut lifeline, far_end) = UnixStream::pair()?;
    lifeline.set_read_timeout(Some(PATIENCE))?;
    // In a group of its own, it survives whatever kills ours.
    let mut supervisor = command.stdout(OwnedFd::from(far_end)).process_group(0).spawn()?;
    drop(command);
    let ending = watch(&mut lifeline, limit, stop);
    lifeline.shutdown(Shutdown::Write)?;
    supervisor.wait()?;
    ending
}

/// The supervisor sends the command's status when it has one, and closes the socket by exiting.
fn watch(lifeline: &mut UnixStream, limit: Duration, stop: &AtomicBool) -> io::Result<Ending> {
    let start = Instant::now();
    let mut received = Vec::new();
    loop {
        let is_over = match lifeline.read_to_end(&mut received) {
            Ok(_) => true,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => false,
            Err(error) => return Err(error),
        };
        let status = received.first_chunk().map(|&it| ExitStatus::from_raw(i32::from_ne_bytes(it)));
        return Ok(match status {
            Some(status) if is_over || !status.success() => Ending::Exited(status),
            None if is_over => return Err(io::Error::other("its supervisor ended before it")),
            _ if stop.load(Ordering::Relaxed) => Ending::Interrupted,
            Some(_) if start.elapsed() > limit => Ending::LeftRunning,
            None if start.elapsed() > limit => Ending::TimedOut,
            _ => continue,
        });
    }
}

/// The life of a supervisor, whose standard output is the lifeline.
pub fn supervise(command: &[OsString]) -> io::Result<()> {
    let [stdout, program, arguments @ ..] = command else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    // `killall -KILL emul` would otherwise take it too. Only the name is lost if this fails.
    let _ = fs::write("/proc/self/comm", "supervisor");
    set_child_subreaper(Some(getpid()))?;
    let lifeline = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut command = Command::new(program);
    // A `kill 0` in the benchmark is for the benchmark.
    let first = command.args(arguments).stdout(File::create(stdout)?).process_group(0).spawn();
    let named = |error| io::Error::other(format!("{}: {error}", program.display()));
    let first = Pid::from_child(&first.map_err(named)?);

    let reaping = Reaping::default();
    thread::scope(|scope| {
        scope.spawn(|| {
            // Nothing is ever sent this way, so the read ends with the lifeline.
            let _ = (&lifeline).read_to_end(&mut Vec::new());
            reaping.kill_all();
        });
        let reaped = reaping.reap_all(|pid, status| {
            if pid == first {
                // A harness that has died needs no answer.
                let _ = (&lifeline).write_all(&status.to_ne_bytes());
            }
        });
        lifeline.shutdown(Shutdown::Both).and(reaped)
    })
}

/// Is locked to reap a child and to signal one, so that the two never overlap.
#[derive(Default)]
struct Reaping(Mutex<()>);

impl Reaping {
    /// Gives each child's raw status as it ends, until there is none.
    fn reap_all(&self, mut ended: impl FnMut(Pid, i32)) -> io::Result<()> {
        while has_child(WaitIdOptions::empty())? {
            let _lock = self.0.lock();
            if let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
                ended(pid, status.as_raw());
            }
        }
        Ok(())
    }

    /// The children of those killed become ours, and are killed in the next round.
    fn kill_all(&self) {
        while has_child(WaitIdOptions::NOHANG).unwrap_or(false) {
            let lock = self.0.lock();
            // One that has taken another user's id cannot be killed, and is waited for.
            children().for_each(|child| _ = kill_process(child, Signal::KILL));
            drop(lock);
            thread::sleep(Duration::from_millis(5));
        }
    }
}

/// Without `NOHANG`, waits until a child has ended. It reaps none.
fn has_child(options: WaitIdOptions) -> io::Result<bool> {
    let options = options | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    match rustix::io::retry_on_intr(|| waitid(WaitId::All, options)) {
        Err(Errno::CHILD) => Ok(false),
        result => result.map(|_| true).map_err(io::Error::from),
    }
}

fn children() -> impl Iterator<Item = Pid> {
    let own = std::process::id().to_string();
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The parent is the second field after the name, which may hold anything.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        (after_name.split(|&byte| byte == b' ').nth(2)? == own.as_bytes()).then_some(pid)
    })
}
