//! Running a command to its end, with a time limit.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process_group, setrlimit};

/// Only there to turn a hang into a failure, so it is far above what any test needs.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// How a command ended and what it printed. `Display` shows all of it, for assertions.
#[derive(Debug)]
pub struct Finished {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "{command}\n{status}\n--- stdout\n{stdout:.4000}--- stderr\n{stderr:.4000}")
    }
}

/// Ways to run a [`Command`] in a process group of its own and capture its output.
pub trait Run {
    /// Panics if the command outlasts `limit`.
    fn finish_within(&mut self, limit: Duration) -> Finished;

    #[track_caller]
    fn finish(&mut self) -> Finished {
        self.finish_within(TIME_LIMIT)
    }

    /// Panics unless the status is 0.
    #[track_caller]
    fn succeed(&mut self) -> Finished {
        let finished = self.finish();
        assert!(finished.status.success(), "{finished}");
        finished
    }
}

impl Run for Command {
    #[track_caller]
    fn finish_within(&mut self, limit: Duration) -> Finished {
        forbid_core_dumps();
        // A guest must not see what the shell that started the tests left open.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        // Files, unlike pipes, need no reader and cannot be held open by a stray grandchild.
        let capture = || tempfile::tempfile().expect("a temporary file");
        let share = |file: &File| file.try_clone().expect("a second descriptor");
        let (stdout, stderr) = (capture(), capture());
        let command = format!("{self:?}");
        let child = self.stdout(share(&stdout)).stderr(share(&stderr)).process_group(0).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("{command}: {error}"));

        let in_time = ends_within(&mut child, limit);
        if !in_time {
            // The child is not reaped yet, so the group is still ours.
            kill_process_group(Pid::from_child(&child), Signal::KILL).expect("the group exists");
        }
        let status = child.wait().expect("the child is ours");
        let finished = Finished { command, status, stdout: text(stdout), stderr: text(stderr) };
        assert!(in_time, "still running after {limit:?}: {finished}");
        finished
    }
}

fn forbid_core_dumps() {
    let limit = Rlimit { current: Some(0), ..getrlimit(Resource::Core) };
    setrlimit(Resource::Core, limit).expect("a limit can be lowered");
}

fn ends_within(child: &mut Child, limit: Duration) -> bool {
    let start = Instant::now();
    while child.try_wait().expect("the child is ours").is_none() {
        if start.elapsed() > limit {
            return false;
        }
        sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
    true
}

fn text(mut file: File) -> String {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).expect("captured output reads back");
    String::from_utf8_lossy(&bytes).into_owned()
}
