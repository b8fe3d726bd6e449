//! Runs a command, and every process that it starts, to the end or to a deadline.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process_group, set_child_subreaper, waitpgid,
};

pub(crate) enum Ending {
    Exited(ExitStatus),
    TimedOut,
    /// It exited in time, but a process that it started did not.
    LeftRunning,
    Interrupted,
}

pub(crate) fn run(command: &mut Command, limit: Duration, stop: &AtomicBool) -> io::Result<Ending> {
    // Processes that outlive their parents become our children, so that we can wait for them.
    set_child_subreaper(Some(getpid()))?;
    let mut child = command.process_group(0).spawn()?;
    let group = Pid::from_child(&child);
    let start = Instant::now();
    let ending = loop {
        let status = child.try_wait()?;
        match status {
            Some(status) if !status.success() => break Ending::Exited(status),
            Some(status) if !has_living_member(group) => return Ok(Ending::Exited(status)),
            _ if stop.load(Ordering::Relaxed) => break Ending::Interrupted,
            Some(_) if start.elapsed() > limit => break Ending::LeftRunning,
            None if start.elapsed() > limit => break Ending::TimedOut,
            _ => sleep(
                (start.elapsed() / 16).clamp(Duration::from_millis(1), Duration::from_millis(50)),
            ),
        }
    };
    // A member that is not yet reaped keeps the group's id from going to a stranger.
    if child.try_wait()?.is_none() || has_living_member(group) {
        kill_process_group(group, Signal::KILL)?;
        // The guest may have moved to another group.
        child.kill()?;
        child.wait()?;
        while waitpgid(group, WaitOptions::empty()).is_ok() {}
    }
    Ok(ending)
}

/// Reaps those that have ended.
fn has_living_member(group: Pid) -> bool {
    loop {
        match waitpgid(group, WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            result => return result.is_ok(),
        }
    }
}
