//! Profiles one benchmark, once for each seed, in an environment that is the same everywhere.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;

use emul_profile::{Detail, Loaded};
use emul_report::threads::studies;
use rustix::fs::{Access, access};

use super::config::Bench;
use super::measurement::Measurement;
use crate::files::{files_in, per_process_file};
use crate::supervisor::{self, Ending};

const FIXED_ENVIRONMENT: [(&str, &str); 5] = [
    ("HOME", "/nonexistent"),
    ("LANG", "C.UTF-8"),
    ("PATH", "/usr/local/bin:/usr/bin:/bin"),
    // Otherwise the first run compiles what the later ones find ready.
    ("PYTHONDONTWRITEBYTECODE", "1"),
    ("TZ", "UTC0"),
];

const PROFILE_PREFIX: &str = "callgrind.out.";
const LOG_PREFIX: &str = "log.";
/// Marks the note about the precision of call stacks, which a check does not use.
const NOTE_ON_STACKS: &str = "call paths that were merged";
const STDERR_FILE: &str = "stderr";
/// How much of the end of a failed benchmark's stderr is shown.
const STDERR_SHOWN: u64 = 4096;

pub(super) struct Runner<'a> {
    pub(super) emul: &'a Path,
    pub(super) stop: &'a AtomicBool,
}

pub(super) struct Measured {
    pub(super) measurement: Measurement,
    /// What emul had to say about the runs, such as what leaked into them.
    pub(super) notes: BTreeSet<String>,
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

impl Runner<'_> {
    /// The seeds take turns, since they would write the same files. Each leaves its profiles in a
    /// folder of its own under `output`.
    pub(super) fn measure(&self, bench: &Bench, output: &Path) -> Result<Measured, Failure> {
        let mut measurement = Measurement::new(bench.limits.keys().map(String::as_str));
        let mut notes = BTreeSet::new();
        for seed in 0..bench.seeds {
            let folder = output.join(format!("seed-{seed}"));
            let loaded = self.profile(bench, seed, &folder).map_err(|cause| Failure {
                cause: if seed == 0 { cause } else { format!("with seed {seed}, {cause}") },
                stderr: [tail(&folder.join(STDERR_FILE)).unwrap_or_default()]
                    .into_iter()
                    .chain(logged(&folder).into_iter().map(|line| format!("emul: {line}\n")))
                    .collect(),
            })?;
            measurement.add_profile(&loaded.profile);
            if let Some(cycles) = studies(&loaded).iter().map(|it| it.elapsed).max() {
                measurement.add_elapsed(cycles);
            }
            notes.extend(logged(&folder));
            notes.extend(loaded.companion.into_iter().flat_map(|companion| companion.notes));
        }
        notes.retain(|note| !note.contains(NOTE_ON_STACKS));
        Ok(Measured { measurement, notes })
    }

    fn profile(&self, bench: &Bench, seed: u32, output: &Path) -> Result<Loaded, String> {
        let command = self.command(bench, seed, output)?;
        let ending = supervisor::run(command, bench.timeout, self.stop);
        expect_success(
            ending.map_err(|error| format!("it could not be started: {error}"))?,
            bench,
        )?;

        let files = files_in(output, PROFILE_PREFIX);
        if files.is_empty() {
            return Err("it left no profile".to_owned());
        }
        let loaded =
            emul_profile::load(&files, Detail::Lines, true).map_err(|it| it.to_string())?;
        let instructions = loaded.profile.events.column("Ir").map(|it| loaded.profile.totals()[it]);
        if instructions.unwrap_or(0) == 0 {
            return Err("nothing was counted; check its `region` and `options`".to_owned());
        }
        Ok(loaded)
    }

    fn command(&self, bench: &Bench, seed: u32, output: &Path) -> Result<Command, String> {
        let cannot =
            |what: &str, path: &Path, error| format!("cannot {what} {}: {error}", path.display());
        fs::read_dir(&bench.folder)
            .map_err(|error| cannot("enter its `cwd`", &bench.folder, error))?;
        let stdin = match &bench.stdin {
            Some(path) => {
                open_input(path).map_err(|error| cannot("read its `stdin`", path, error))?
            }
            None => Stdio::null(),
        };
        let stderr = clear(output).and_then(|()| File::create(output.join(STDERR_FILE)));
        let stderr = stderr.map_err(|error| cannot("write in", output, error))?;
        let passed = bench.passed_variables.iter();

        let mut command = supervisor::supervised(self.emul);
        command
            .args(["run", "--tool=callgrind", "--deterministic", "--collect-systime=yes", "-q"])
            .arg("--branch-sim=yes")
            .arg(format!("--seed={seed}"))
            .arg(per_process_file("--callgrind-out-file=", &output.join(PROFILE_PREFIX)))
            .arg(per_process_file("--log-file=", &output.join(LOG_PREFIX)))
            .args(&bench.options)
            .arg("--")
            .arg(find_program(bench))
            .args(&bench.arguments)
            .current_dir(&bench.folder)
            .env_clear()
            .envs(FIXED_ENVIRONMENT)
            .envs(passed.filter_map(|name| Some((name, std::env::var_os(name)?))))
            .envs(&bench.environment)
            .stdin(stdin)
            .stderr(stderr);
        Ok(command)
    }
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

/// Profiles that an earlier check left would be counted again.
fn clear(output: &Path) -> io::Result<()> {
    fs::create_dir_all(output)?;
    let prefixes = [PROFILE_PREFIX, LOG_PREFIX, &format!("emul.{PROFILE_PREFIX}")];
    prefixes.iter().flat_map(|prefix| files_in(output, prefix)).try_for_each(fs::remove_file)
}

/// Every seed must read the same bytes, which a pipe or a device does not promise.
fn open_input(path: &Path) -> io::Result<Stdio> {
    if !path.metadata()?.is_file() && path != Path::new("/dev/null") {
        return Err(io::Error::other("not a regular file"));
    }
    File::open(path).map(Stdio::from)
}

/// A bare name means what it means in the caller's shell, unless the benchmark sets its own `PATH`.
fn find_program(bench: &Bench) -> PathBuf {
    let is_bare = !bench.program.contains('/') && !bench.environment.contains_key("PATH");
    let path = std::env::var_os("PATH").filter(|_| is_bare).unwrap_or_default();
    std::env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(&bench.program))
        .find(|file| file.is_file() && access(file, Access::EXEC_OK).is_ok())
        .unwrap_or_else(|| bench.program.clone().into())
}

/// emul's own warnings and errors, which start with `==PID== `.
fn logged(output: &Path) -> Vec<String> {
    let logs: String = files_in(output, LOG_PREFIX).iter().filter_map(|it| tail(it).ok()).collect();
    let messages = logs.lines().filter_map(|line| line.strip_prefix("==")?.split_once("== "));
    messages.map(|(_, message)| message.trim_start_matches("Warning: ").to_owned()).collect()
}

fn tail(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let skipped =
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(STDERR_SHOWN)))?;
    let mut bytes = Vec::new();
    file.take(STDERR_SHOWN).read_to_end(&mut bytes)?;
    let start = if skipped > 0 { "..." } else { "" };
    let end = if bytes.last().is_some_and(|&byte| byte != b'\n') { "\n" } else { "" };
    Ok(format!("{start}{}{end}", String::from_utf8_lossy(&bytes)))
}
