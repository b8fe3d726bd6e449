//! `emul scale`: runs one program on several numbers of simulated cores.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use emul_profile::{Detail, Gap, LoadError, Loaded};
use emul_report::threads::{Scaling, thread_profiles};

use crate::files::{PROFILE_PREFIX, files_in, per_process_file, remove_profiles};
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
        let mut cores = self.cores.to_vec();
        cores.sort_unstable();
        cores.dedup();
        let (mut runs, mut notes, mut last) = (Vec::new(), Vec::new(), None);
        for cores in cores {
            (self.progress)(cores);
            let folder = self.keep.unwrap_or(temporary.path()).join(format!("cores-{cores}"));
            let loaded = self.profile(cores, &folder)?.attributed(&[]);
            let thread_profiles = thread_profiles(&loaded);
            let thread_profile =
                *thread_profiles.first().ok_or(ScaleError::NoThreadProfile(cores))?;
            let processes = (thread_profiles.len() > 1).then(|| {
                "several processes ran; the figures are for the longest that has threads".to_owned()
            });
            let of_run = loaded.profile.notes.iter().map(|note| note.text.clone());
            for note in of_run.chain(processes) {
                if !notes.contains(&note) {
                    notes.push(note);
                }
            }
            runs.push(thread_profile.clone());
            last = Some(loaded);
        }
        let (scaling, last) = Scaling::new(runs).zip(last).ok_or(ScaleError::NoCores)?;
        Ok(Outcome { scaling, last, notes })
    }

    fn profile(&self, cores: NonZeroU32, folder: &Path) -> Result<Loaded, ScaleError> {
        let unwritable = |error| ScaleError::File("write in", folder.to_owned(), error);
        remove_profiles(folder).map_err(unwritable)?;
        let profiles = std::path::absolute(folder.join(PROFILE_PREFIX)).map_err(unwritable)?;
        let mut command = supervisor::supervised(self.emul, self.emul, None);
        command
            .args(["run", "--deterministic", "-q"])
            .args(self.options)
            .arg(format!("--cores={cores}"))
            .arg(per_process_file("--out-file=", &profiles))
            .arg("--")
            .args(self.command.iter().map(|word| with_cores(word, cores)))
            .env("OMP_NUM_THREADS", cores.to_string())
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
            files => emul_profile::load(files, Detail::Lines, true)?,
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
