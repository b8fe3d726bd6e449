//! Files that earlier runs left under an output name that has been used again.
//!
//! A run removes them once its own profile is whole. A run that is killed, or may not write in the
//! folder, cannot, so readers leave them out too. Both go by the header alone: a file counts only if
//! it still has the name that emul gave it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::coverage::Launch;
use super::siblings::{is_companion, starting_like, threads_of};
use crate::atomic::folder_of;
use crate::provenance::escaped_name;
use crate::{Ended, Header, Job, Provenance, Rank, RunId, companion};

/// More than the longest command line, which comes first.
const MAX_HEADER_BYTES: u64 = 8 << 20;

/// A profile that has the name that emul gave it.
pub(super) struct Written {
    /// The output name of its run, escaped.
    pub output: String,
    provenance: Provenance,
    is_checkpoint: bool,
    /// Also where the launcher ran under emul, and so the run is no rank as a whole.
    stated_rank: Option<Rank>,
}

impl Written {
    pub(super) fn at(path: &Path) -> Option<Self> {
        let header = descriptions_in(path)?;
        let provenance = Provenance::of(&header)?;
        let output = provenance.names.as_ref()?.output_of(path)?.to_owned();
        let is_checkpoint = Ended::of(&header) == Some(Ended::Checkpoint);
        Some(Self { output, provenance, is_checkpoint, stated_rank: Rank::of(&header) })
    }

    /// Its rank, if it is of the same job as `other`.
    pub(super) fn rank_beside(&self, other: &Self) -> Option<Rank> {
        self.stated_rank.filter(|_| self.is_launched_with(other))
    }

    pub(super) fn is_launched_with(&self, other: &Self) -> bool {
        Launch::of(&self.provenance) == Launch::of(&other.provenance)
    }

    fn rank(&self) -> Option<u32> {
        self.provenance.job.as_ref().map(|job| job.rank.number)
    }
}

/// Reads no more than the first part's header, and nothing from a pipe.
fn descriptions_in(path: &Path) -> Option<Header> {
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    let mut header = Header::default();
    for line in BufReader::new(file.take(MAX_HEADER_BYTES)).split(b'\n') {
        let line = line.ok()?;
        match String::from_utf8_lossy(&line).split_once(':') {
            Some(("events", _)) => return Some(header),
            Some(("desc", rest)) => {
                let (key, value) = rest.split_once(':')?;
                header.describe(key.trim(), value.trim());
            }
            _ => {}
        }
    }
    None
}

/// Splits `files` into those to read, and those of runs whose output name a later one has taken.
/// A checkpoint that a later part has overtaken is in neither.
pub(super) fn partition(files: Vec<PathBuf>) -> (Vec<PathBuf>, Vec<PathBuf>) {
    if files.len() < 2 {
        return (files, Vec::new());
    }
    let written: Vec<_> = files.iter().map(|path| Written::at(path)).collect();
    let name = |path: &Path, it: &Written| (folder_of(path).to_owned(), it.output.clone());
    let mut names: BTreeMap<_, Newest> = BTreeMap::new();
    for (path, it) in files.iter().zip(&written).filter_map(|(path, it)| Some((path, it.as_ref()?)))
    {
        names.entry(name(path, it)).or_default().add(it);
    }
    let (mut current, mut left_over) = (Vec::new(), Vec::new());
    for (path, written) in files.into_iter().zip(written) {
        match written.map(|it| (&names[&name(&path, &it)], it)) {
            Some((newest, it)) if !newest.has(&it) => left_over.push(path),
            Some((newest, it)) if newest.overtakes(&it) => {}
            _ => current.push(path),
        }
    }
    (current, left_over)
}

/// The latest of what was written under one output name.
#[derive(Default)]
pub(super) struct Newest {
    launch: Option<(RunId, Launch)>,
    of_rank: BTreeMap<(Launch, Option<u32>), RunId>,
    /// By run and program, not counting checkpoints.
    last_part: BTreeMap<(RunId, u64), u64>,
}

impl Newest {
    pub(super) fn add(&mut self, written: &Written) {
        let Provenance { run, program, part, .. } = written.provenance;
        let launch = Launch::of(&written.provenance);
        self.launch = self.launch.max(Some((run, launch)));
        let of_rank = self.of_rank.entry((launch, written.rank())).or_insert(run);
        *of_rank = run.max(*of_rank);
        if !written.is_checkpoint {
            let last = self.last_part.entry((run, program.number)).or_default();
            *last = part.number.max(*last);
        }
    }

    pub(super) fn has(&self, written: &Written) -> bool {
        let launch = Launch::of(&written.provenance);
        self.launch.is_some_and(|(_, newest)| newest == launch)
            && self.of_rank[&(launch, written.rank())] == written.provenance.run
    }

    fn overtakes(&self, written: &Written) -> bool {
        let Provenance { run, program, part, .. } = written.provenance;
        let last = self.last_part.get(&(run, program.number));
        written.is_checkpoint && last.is_some_and(|&last| last >= part.number)
    }
}

/// Removes what other runs wrote under the name `output`, among the files whose paths start with
/// `prefix`. A rank leaves alone what another rank of its job is going to replace.
pub fn remove_leftovers(output: &Path, prefix: &Path, run: RunId, job: Option<&Job>) {
    let is_ours_to_remove = |rank: Option<u32>| match (job.map(|job| job.rank), rank) {
        (None, _) => true,
        (Some(own), Some(rank)) if own.size.is_none_or(|size| rank < size) => rank == own.number,
        (Some(own), _) => own.number == 0,
    };
    let output = escaped_name(output);
    let mut placeholders = Vec::new();
    for path in starting_like(prefix).into_iter().filter(|path| !path.is_symlink()) {
        let is_left_over = Written::at(&path).is_some_and(|it| {
            it.output == output && it.provenance.run != run && is_ours_to_remove(it.rank())
        });
        if is_left_over {
            remove_profile(&path);
            placeholders.extend(placeholder_for(&path));
        }
    }
    for path in placeholders {
        let is_empty = path.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() == 0);
        if is_empty && threads_of(&path).is_empty() {
            _ = fs::remove_file(path);
        }
    }
}

/// With its companion. Failing is harmless, as readers leave out what is out of date.
pub fn remove_profile(path: &Path) {
    let companion = companion::path_for(path);
    if fs::remove_file(path).is_ok() && companion.is_file() && is_companion(&companion) {
        _ = fs::remove_file(companion);
    }
}

/// The empty `F` that comes with a first thread's `F-01`.
fn placeholder_for(path: &Path) -> Option<PathBuf> {
    Some(path.with_file_name(path.file_name()?.to_str()?.strip_suffix("-01")?))
}
