//! Asks the processes of a run from outside it, as `emul control` does.
//!
//! The way in is the roster's memory file, which is opened through `/proc/PID/fd`. So there is no
//! socket or file for the guest to see, and the kernel keeps other users out.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::procfs;
use super::roster::mailbox::Mail;
use super::roster::{Member, Roster};
pub use crate::execution::Order;

/// How long an emul that is just starting gets, and how long one gets to take a request.
const STARTING_PATIENCE: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(10);
/// How long it gets to carry one out.
const WORKING_PATIENCE: Duration = Duration::from_secs(600);
/// A process that is running takes a request by itself, within about this time.
const NUDGE_INTERVAL: Duration = Duration::from_millis(25);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    #[error("process {0} has ended, or never existed")]
    Ended(i32),
    #[error("process {0} is not running under emul, or under another version")]
    NotEmulated(i32),
    #[error("process {0} is another user's, or does not let itself be inspected")]
    Forbidden(i32),
    #[error("process {0} does not answer, because it is stopped")]
    Stopped(i32),
    #[error("process {0} does not answer")]
    Silent(i32),
    #[error("process {0} cannot do that: {1}")]
    Refused(i32, String),
}

/// A connection to a run. While it lasts, other askers wait.
pub struct Remote(Roster);

impl Remote {
    /// To the run that a process is in.
    pub fn connect(pid: i32) -> Result<Self, RemoteError> {
        let started = Instant::now();
        let program = |process: &str| fs::read_link(format!("/proc/{process}/exe")).ok();
        loop {
            match Self::open(pid) {
                Err(RemoteError::NotEmulated(_))
                    if program(&pid.to_string()) == program("self")
                        && started.elapsed() < STARTING_PATIENCE =>
                {
                    sleep(NUDGE_INTERVAL);
                }
                result => return result,
            }
        }
    }

    /// The processes that this user is running under emul.
    pub fn all_processes() -> Vec<i32> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(|&pid| Self::open(pid).is_ok()).collect()
    }

    /// A process and its descendants. The first process of the run stands for all, orphans too.
    pub fn tree(&self, root: i32) -> Vec<i32> {
        let descends = |&pid: &i32| {
            root == self.0.founder()
                || std::iter::successors(Some(pid), |&it| procfs::parent_of(it))
                    .any(|it| it == root)
        };
        let mut pids: Vec<_> = self.0.others().iter().map(|it| it.pid).filter(descends).collect();
        pids.retain(|&pid| pid > 0);
        pids.sort_by_key(|&pid| (pid != root, pid));
        pids
    }

    /// Returns the reply of the process's tool, once that has done what it was asked.
    pub fn ask(&self, pid: i32, order: &Order) -> Result<String, RemoteError> {
        self.await_mailbox(pid)?;
        self.0.write_order(order);
        let (started, mut nudged) = (Instant::now(), Instant::now());
        loop {
            let (member, mail) = (self.member(pid), self.0.mail());
            let is_taken = matches!(mail, Mail::Taken(_));
            let failure = match member {
                _ if matches!(mail, Mail::Answered(_)) => {
                    return self.0.read_reply().map_err(|why| RemoteError::Refused(pid, why));
                }
                None => Some(absence_of(pid)),
                Some(_) => {
                    silence_of(pid, started, if is_taken { WORKING_PATIENCE } else { PATIENCE })
                }
            };
            match (failure, member) {
                // One that was taken stays so, as the process may yet write its reply.
                (Some(error), _) if is_taken && mail == self.0.mail() => return Err(error),
                (Some(error), _) if self.0.change_mail(mail, Mail::Empty) => return Err(error),
                (None, Some(member)) if !is_taken => {
                    // A process gets another slot when it calls `exec`.
                    self.0.change_mail(mail, Mail::Posted(member.slot));
                    if nudged.elapsed() > NUDGE_INTERVAL {
                        self.0.nudge(&member);
                        nudged = Instant::now();
                    }
                }
                _ => {}
            }
            sleep(POLL_INTERVAL);
        }
    }

    /// Waits for other askers, and for a process that is still busy with an earlier request.
    fn await_mailbox(&self, pid: i32) -> Result<(), RemoteError> {
        let started = Instant::now();
        let is_empty = || match self.0.mail() {
            Mail::Taken(slot) if self.0.others().iter().any(|it| it.slot == slot) => false,
            mail => self.0.change_mail(mail, Mail::Empty),
        };
        while !(self.0.lock_mailbox() && is_empty()) {
            silence_of(pid, started, WORKING_PATIENCE).map_or(Ok(()), Err)?;
            sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    fn open(pid: i32) -> Result<Self, RemoteError> {
        let entries = match fs::read_dir(format!("/proc/{pid}/fd")) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied && !has_ended(pid) => {
                return Err(RemoteError::Forbidden(pid));
            }
            entries => entries.into_iter().flatten().flatten(),
        };
        let is_ours = |link: &Path| {
            link.read_link().is_ok_and(|it| it.as_os_str() == "/memfd:emul (deleted)")
        };
        for link in entries.map(|entry| entry.path()).filter(|link| is_ours(link)) {
            if link.metadata().is_ok_and(|it| it.uid() != rustix::process::geteuid().as_raw()) {
                return Err(RemoteError::Forbidden(pid));
            }
            let roster = File::options().read(true).write(true).open(link).and_then(Roster::visit);
            if let Some(remote) = roster.ok().map(Self).filter(|it| it.member(pid).is_some()) {
                return Ok(remote);
            }
        }
        Err(absence_of(pid))
    }

    fn member(&self, pid: i32) -> Option<Member> {
        self.0.others().into_iter().find(|member| member.pid == pid && pid > 0)
    }
}

fn has_ended(pid: i32) -> bool {
    procfs::task_state(pid).is_none_or(|state| state == b'Z')
}

/// Why a process is not on the roster.
fn absence_of(pid: i32) -> RemoteError {
    if has_ended(pid) { RemoteError::Ended(pid) } else { RemoteError::NotEmulated(pid) }
}

/// Why to stop waiting for a process, if it is time to.
fn silence_of(pid: i32, since: Instant, patience: Duration) -> Option<RemoteError> {
    if since.elapsed() > Duration::from_secs(1) && procfs::task_state(pid) == Some(b'T') {
        return Some(RemoteError::Stopped(pid));
    }
    (since.elapsed() > patience).then_some(RemoteError::Silent(pid))
}
