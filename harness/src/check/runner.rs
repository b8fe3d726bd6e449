//! Runs a benchmark's program once, in an environment that is the same everywhere.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;

use rustix::fs::{Access, access};

use super::config::Bench;
use crate::files::{PROFILE_PREFIX, files_in, per_process_file, remove_profiles};
use crate::supervisor::{self, Ending};

const FIXED_ENVIRONMENT: [(&str, &str); 5] = [
    ("HOME", "/nonexistent"),
    ("LANG", "C.UTF-8"),
    ("PATH", "/usr/local/bin:/usr/bin:/bin"),
    // Otherwise the first run compiles what the later ones find ready.
    ("PYTHONDONTWRITEBYTECODE", "1"),
    ("TZ", "UTC0"),
];

const LOG_PREFIX: &str = "log.";
const STDOUT_FILE: &str = "stdout";
pub(super) const STDERR_FILE: &str = "stderr";
/// How much of the end of a failed benchmark's output is shown.
const OUTPUT_SHOWN: usize = 4096;

pub(super) struct Runner<'a> {
    pub(super) emul: &'a Path,
    pub(super) stop: &'a AtomicBool,
}

/// Why a benchmark has no verdict.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Failure {
    pub(super) cause: String,
    /// The end of what it wrote, if it ran.
    pub(super) stderr: String,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self { cause, stderr: String::new() }
    }
}

impl Failure {
    pub(super) fn with_stderr(cause: String, stderr: &[u8]) -> Self {
        let skipped = stderr.len().saturating_sub(OUTPUT_SHOWN);
        let start = if skipped > 0 { "..." } else { "" };
        let end = if stderr.last().is_some_and(|&byte| byte != b'\n') { "\n" } else { "" };
        let stderr = format!("{start}{}{end}", String::from_utf8_lossy(&stderr[skipped..]));
        Self { cause, stderr }
    }

    /// With what the run that left its files in `output` wrote.
    pub(super) fn of_run(cause: String, output: &Path) -> Self {
        let files = [STDOUT_FILE, STDERR_FILE].map(|name| output.join(name));
        let files = files.into_iter().chain(files_in(output, LOG_PREFIX));
        let written: Vec<u8> = files.flat_map(|file| tail(&file).unwrap_or_default()).collect();
        Self::with_stderr(cause, &written)
    }
}

impl Runner<'_> {
    /// Gives the profiles, which it leaves in the folder `output`.
    pub(super) fn profile(
        &self,
        bench: &Bench,
        seed: u32,
        output: &Path,
    ) -> Result<Vec<PathBuf>, String> {
        clear(output).map_err(|error| cannot("write in", output, &error))?;
        // A harness explains a failed case on its standard output.
        let stdout = bench.case.as_ref().map(|_| output.join(STDOUT_FILE));
        let mut command = supervisor::supervised(self.emul, self.emul, stdout.as_deref());
        command
            .args(["run", "--tool=callgrind", "--deterministic", "--collect-systime=yes", "-q"])
            .args(["--branch-sim=yes", "--clock-speed=1"])
            .arg(format!("--seed={seed}"))
            .arg(per_process_file("--callgrind-out-file=", &output.join(PROFILE_PREFIX)))
            .arg(per_process_file("--log-file=", &output.join(LOG_PREFIX)))
            .args(&bench.options)
            .args(["--combine-dumps=no", "--"])
            .arg(find_program(bench));
        self.run(command, bench, output)?;
        let files = files_in(output, PROFILE_PREFIX);
        if files.is_empty() { Err("it left no profile".to_owned()) } else { Ok(files) }
    }

    /// Runs it without emul, and gives its standard output. `output` is a folder for that.
    pub(super) fn natively(&self, bench: &Bench, output: &Path) -> Result<String, Failure> {
        let stdout = output.join(STDOUT_FILE);
        let command = supervisor::supervised(self.emul, &find_program(bench), Some(&stdout));
        let read = || fs::read(&stdout).map_err(|error| cannot("read", &stdout, &error));
        match self.run(command, bench, output).and_then(|()| read()) {
            Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            Err(cause) => Err(Failure::of_run(cause, output)),
        }
    }

    /// `command` ends with the benchmark's program.
    fn run(&self, mut command: Command, bench: &Bench, output: &Path) -> Result<(), String> {
        fs::read_dir(&bench.folder)
            .map_err(|error| cannot("enter its `cwd`", &bench.folder, &error))?;
        let stdin = match &bench.stdin {
            Some(path) => open_input(path).map_err(|it| cannot("read its `stdin`", path, &it))?,
            None => Stdio::null(),
        };
        let stderr = File::create(output.join(STDERR_FILE));
        let passed = bench.passed_variables.iter();
        command
            .args(&bench.arguments)
            .current_dir(&bench.folder)
            .env_clear()
            .envs(FIXED_ENVIRONMENT)
            .envs(passed.filter_map(|name| Some((name, std::env::var_os(name)?))))
            .envs(&bench.environment)
            .stdin(stdin)
            .stderr(stderr.map_err(|error| cannot("write in", output, &error))?);
        let ending = supervisor::run(command, bench.timeout, self.stop);
        expect_success(ending.map_err(|error| format!("it could not be started: {error}"))?, bench)
    }
}

pub(super) fn cannot(what: &str, path: &Path, error: &io::Error) -> String {
    format!("cannot {what} {}: {error}", path.display())
}

fn expect_success(ending: Ending, bench: &Bench) -> Result<(), String> {
    let seconds = bench.timeout.as_secs_f64();
    Err(match ending {
        Ending::Exited(status) if status.success() => return Ok(()),
        Ending::Exited(status) => match (status.code(), status.signal()) {
            (Some(code), _) => format!("it exited with status {code}"),
            (_, signal) => format!("it was killed by signal {}", signal.unwrap_or(0)),
        },
        Ending::TimedOut => {
            format!("it was stopped after {seconds} s; raise `timeout` if it needs longer")
        }
        Ending::LeftRunning => {
            format!("a process that it started was still running after {seconds} s")
        }
        Ending::Interrupted => "it was interrupted".to_owned(),
    })
}

/// What an earlier run left would be taken for this one's.
fn clear(output: &Path) -> io::Result<()> {
    remove_profiles(output)?;
    files_in(output, LOG_PREFIX).iter().try_for_each(fs::remove_file)
}

/// Every seed must read the same bytes, which a pipe or a device does not promise.
fn open_input(path: &Path) -> io::Result<Stdio> {
    if !path.metadata()?.is_file() && path != Path::new("/dev/null") {
        return Err(io::Error::other("not a regular file"));
    }
    File::open(path).map(Stdio::from)
}

/// A bare name means what it means in the caller's shell, unless the benchmark sets its own `PATH`.
pub(super) fn find_program(bench: &Bench) -> PathBuf {
    match bench.environment.contains_key("PATH") {
        true => bench.program.clone().into(),
        false => find_in_path(&bench.program),
    }
}

pub(super) fn find_in_path(program: &str) -> PathBuf {
    let path = std::env::var_os("PATH").filter(|_| !program.contains('/')).unwrap_or_default();
    std::env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(program))
        .find(|file| file.is_file() && access(file, Access::EXEC_OK).is_ok())
        .unwrap_or_else(|| program.into())
}

/// One byte more than is shown, if the file has that many.
fn tail(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes, most) = (File::open(path)?, Vec::new(), OUTPUT_SHOWN as u64 + 1);
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(most)))?;
    file.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}
