//! `emul scale`: runs one program on several numbers of simulated cores, or of MPI ranks.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use emul_profile::{Gap, LoadError, Loaded, NoteKind};
use emul_report::ranks::{Job, JobRun};
use emul_report::threads::{Scaling, thread_profiles};

use crate::files::{PROFILE_PREFIX, files_in, per_process_file, remove_profiles};
use crate::mpi;
use crate::supervisor::{self, Ending};

const PLACEHOLDER: &[u8] = b"{cores}";

pub struct Scale<'a> {
    pub emul: &'a Path,
    pub cores: &'a [NonZeroU32],
    /// More options for each run.
    pub options: &'a [OsString],
    pub command: &'a [OsString],
    /// Every run reads it from the start.
    pub input: Option<&'a Path>,
    /// Gets a folder of profiles for each run.
    pub keep: Option<&'a Path>,
    pub stop: &'a AtomicBool,
    pub progress: &'a dyn Fn(NonZeroU32),
}

/// What the number of cores is the number of.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Over {
    Threads,
    /// They need no simulated cores, and their work repeats without a deterministic run.
    Ranks,
}

pub struct Outcome {
    pub scaling: Scaling,
    /// The run on the most cores.
    pub last: Loaded,
    pub notes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ScaleError {
    #[error("cannot {} {}: {}", .0, .1.display(), .2)]
    File(&'static str, PathBuf, io::Error),
    #[error("the run with --cores={0} failed ({1})")]
    Failed(NonZeroU32, ExitStatus),
    #[error("the run with --cores={0} left no record of its threads")]
    NoThreadProfile(NonZeroU32),
    #[error("the run with --cores={0} lost some of its costs. {1}")]
    Lost(NonZeroU32, Gap),
    #[error("the run with --cores={0} cannot be replayed. {1}")]
    NoReplay(NonZeroU32, String),
    #[error("no number of cores was given")]
    NoCores,
    #[error("interrupted")]
    Interrupted,
    #[error(transparent)]
    Load(#[from] LoadError),
}

impl Scale<'_> {
    pub fn run(&self) -> Result<Outcome, ScaleError> {
        let temporary = tempfile::tempdir()
            .map_err(|error| ScaleError::File("write in", std::env::temp_dir(), error))?;
        let folder = self.keep.unwrap_or(temporary.path());
        let is_launcher = self.command.first().is_some_and(|program| mpi::is_launcher(program));
        let guess = if is_launcher && self.has_placeholder() { Over::Ranks } else { Over::Threads };
        match self.series(guess, true, folder)? {
            Ok(outcome) => Ok(outcome),
            Err(better) => self.series(better, false, folder)?.map_err(|_| ScaleError::NoCores),
        }
    }

    fn has_placeholder(&self) -> bool {
        self.command.iter().any(|word| with_cores(word, NonZeroU32::MIN) != *word)
    }

    /// If `over` is a guess, it stops at a run that shows it wrong, and gives the right one.
    fn series(
        &self,
        over: Over,
        is_guess: bool,
        folder: &Path,
    ) -> Result<Result<Outcome, Over>, ScaleError> {
        let mut cores = self.cores.to_vec();
        cores.sort_unstable();
        cores.dedup();
        let (mut runs, mut job_runs, mut notes, mut last) =
            (Vec::new(), Vec::new(), Vec::new(), None);
        for cores in cores {
            (self.progress)(cores);
            let loaded =
                self.profile(cores, over, &folder.join(format!("cores-{cores}")))?.attributed(&[]);
            let job = Job::of(&loaded, &[])
                .transpose()
                .map_err(|why| ScaleError::NoReplay(cores, why))?;
            let has_a_rank_each = job.as_ref().is_some_and(|job| job.size() == cores.get());
            match over {
                Over::Ranks if is_guess && !has_a_rank_each => return Ok(Err(Over::Threads)),
                Over::Threads
                    if is_guess && has_a_rank_each && cores.get() > 1 && self.has_placeholder() =>
                {
                    return Ok(Err(Over::Ranks));
                }
                _ => {}
            }
            let of_run = loaded
                .profile
                .notes
                .iter()
                .filter(|note| !matches!(note.kind, NoteKind::Mpi | NoteKind::Stacks));
            let mut more: Vec<_> = of_run.map(|note| note.text.clone()).collect();
            if let Some(job) = job {
                job_runs.push(JobRun::new(
                    &job,
                    cores.get(),
                    over == Over::Ranks,
                    job_runs.first(),
                ));
                more.extend(job.notes);
            } else {
                let thread_profiles = thread_profiles(&loaded);
                runs.push(
                    (*thread_profiles.first().ok_or(ScaleError::NoThreadProfile(cores))?).clone(),
                );
                more.extend((thread_profiles.len() > 1).then(|| {
                    "several processes ran; the figures are for the longest that has threads"
                        .to_owned()
                }));
            }
            more.retain(|note| !notes.contains(note));
            notes.append(&mut more);
            last = Some(loaded);
        }
        let scaling = Scaling::of_job(job_runs).or_else(|| Scaling::new(runs));
        let (scaling, last) = scaling.zip(last).ok_or(ScaleError::NoCores)?;
        Ok(Ok(Outcome { scaling, last, notes }))
    }

    fn profile(&self, cores: NonZeroU32, over: Over, folder: &Path) -> Result<Loaded, ScaleError> {
        let unwritable = |error| ScaleError::File("write in", folder.to_owned(), error);
        remove_profiles(folder).map_err(unwritable)?;
        let profiles = std::path::absolute(folder.join(PROFILE_PREFIX)).map_err(unwritable)?;
        let mut command = supervisor::supervised(self.emul, self.emul, None);
        // With a whole LL for each rank, more ranks would get more cache than more threads do.
        let share = (over == Over::Ranks).then(|| format!("--share-LL={cores}"));
        command.args(["run", "-q"]).args(share).args(self.options);
        match over {
            Over::Threads => {
                command.args(["--deterministic", &format!("--cores={cores}")]);
                command.env("OMP_NUM_THREADS", cores.to_string());
            }
            Over::Ranks => {
                let defaults = mpi::OVERSUBSCRIPTION.into_iter().chain([("OMP_NUM_THREADS", "1")]);
                command.envs(defaults.filter(|(name, _)| std::env::var_os(name).is_none()));
            }
        }
        command
            .arg(per_process_file("--out-file=", &profiles))
            .arg("--")
            .args(self.command.iter().map(|word| with_cores(word, cores)))
            .stdin(self.stdin()?);
        let ending = supervisor::run(command, Duration::MAX, self.stop)
            .map_err(|error| ScaleError::File("start", self.emul.to_owned(), error))?;
        match ending {
            Ending::Exited(status) if status.success() => {}
            Ending::Exited(status) => return Err(ScaleError::Failed(cores, status)),
            _ => return Err(ScaleError::Interrupted),
        }
        let loaded = match &files_in(folder, PROFILE_PREFIX)[..] {
            [] => return Err(ScaleError::NoThreadProfile(cores)),
            files => Loaded::of_job(files)?,
        };
        let lost = loaded.lost().next().cloned();
        lost.map_or(Ok(loaded), |gap| Err(ScaleError::Lost(cores, gap)))
    }

    /// A file on our own standard input is opened anew for each run. Nothing else can be read twice.
    fn stdin(&self) -> Result<Stdio, ScaleError> {
        if let Some(path) = self.input {
            let unreadable = |error| ScaleError::File("read", path.to_owned(), error);
            return File::open(path).map(Stdio::from).map_err(unreadable);
        }
        let own = Some("/dev/stdin");
        let file = own.filter(|path| Path::new(path).is_file()).and_then(|it| File::open(it).ok());
        Ok(file.map_or_else(Stdio::null, Stdio::from))
    }
}

fn with_cores(word: &OsStr, cores: NonZeroU32) -> OsString {
    let (mut rest, mut replaced) = (word.as_bytes(), Vec::new());
    while let Some(at) = rest.windows(PLACEHOLDER.len()).position(|it| it == PLACEHOLDER) {
        replaced.extend([&rest[..at], cores.to_string().as_bytes()].concat());
        rest = &rest[at + PLACEHOLDER.len()..];
    }
    OsString::from_vec([&replaced, rest].concat())
}
