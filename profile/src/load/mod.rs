//! From the file names that a user gives to one profile: finds threads and companions, reads, and
//! sums.

mod coverage;
mod gap;
mod job;
mod leftovers;
mod newest;
mod siblings;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::thread;

use crate::merge::CompanionMerger;
use crate::read::MAX_FILE_BYTES;
use crate::{
    Checksum, Detail, Estimates, FlatProfile, Header, MergeError, Merger, Ownership, Problem,
    Profile, Provenance, Rank, ReadError, Reader, Stored, add_costs, companion, evaluate,
};
use coverage::Coverage;
pub use gap::Gap;
pub use leftovers::{remove_leftovers, remove_profile};
pub use newest::{NewestRun, looks_like_profile};
pub use siblings::checkpoint_beside;

/// Thousands of files could each have the same thing wrong with them.
const MAX_NOTES: usize = 10;

/// The sum of every part of some files.
#[derive(Clone, Debug)]
pub struct Loaded<Contents = Profile> {
    /// Companions are used if every file has one that belongs to it.
    pub profile: Contents,
    pub files: Vec<PathBuf>,
    pub threads: Vec<ThreadTotals>,
    /// Those of a parallel job that the files came from.
    pub ranks: BTreeSet<Rank>,
    /// How the files' machine models differ, if they do.
    pub model_difference: Option<String>,
    /// How many runs the files are from. The ranks of a job are one.
    pub runs: usize,
    pub gaps: Vec<Gap>,
    /// What the user should know about the files, a sentence each, starting with the gaps.
    pub notes: Vec<String>,
}

impl Loaded<Stored> {
    fn into_model(self) -> Loaded {
        let Self { profile, files, threads, ranks, model_difference, runs, gaps, notes } = self;
        let profile = profile.into_profile();
        Loaded { profile, files, threads, ranks, model_difference, runs, gaps, notes }
    }
}

impl Loaded {
    /// The profile's, without another pass over its rows.
    pub fn totals(&self) -> Vec<u64> {
        let mut totals = vec![0; self.profile.events.columns.len()];
        self.threads.iter().for_each(|thread| add_costs(&mut totals, &thread.totals));
        totals
    }

    /// Charges its measurements to the user's code, which is in `my_folders` if there are any.
    pub fn attributed(mut self, my_folders: &[String]) -> Self {
        let ownership = Ownership::of(&self.profile, my_folders);
        let measurements = &mut self.profile.measurements;
        if measurements.has_stacks() {
            measurements.attribute_and_join(&ownership);
        } else if !my_folders.is_empty() && measurements.has_sites() {
            self.notes.push("--mine cannot change the sites that an older emul chose.".to_owned());
        }
        self
    }

    /// 0 for an event that has no column.
    pub fn total(&self, event: &str) -> u64 {
        self.profile.events.column(event).map_or(0, |column| self.totals()[column])
    }

    /// The gaps that make the sum less than what ran.
    pub fn lost(&self) -> impl Iterator<Item = &Gap> {
        self.gaps.iter().filter(|gap| gap.loses_costs())
    }
}

/// The costs of a thread, or of a process whose threads were counted together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadTotals {
    /// `rank 3`, `pid 123`, or the name of a file that states none.
    pub process: String,
    pub thread: Option<u64>,
    pub totals: Vec<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("no profile was named")]
    NoFiles,
    #[error("{}: {cause}", path.display())]
    Read { path: PathBuf, cause: ReadError },
    #[error("{}: {cause}", path.display())]
    Merge { path: PathBuf, cause: MergeError },
}

/// Reads and sums files one at a time. `-` is standard input. Companions are looked for only with
/// `wants_companion`.
pub fn load(
    paths: &[impl AsRef<Path>],
    detail: Detail,
    wants_companion: bool,
) -> Result<Loaded, LoadError> {
    load_stored(paths, detail, wants_companion).map(Loaded::into_model)
}

/// Like [`load`], for a sum that is to be written as files again.
pub fn load_stored(
    paths: &[impl AsRef<Path>],
    detail: Detail,
    wants_companion: bool,
) -> Result<Loaded<Stored>, LoadError> {
    let mut inputs = Inputs::named(paths);
    let mut loaded = inputs.load_stored(&inputs.files.clone(), detail, wants_companion)?;
    if inputs.parts > 1 {
        inputs.coverage.record_in(&mut loaded.profile.flat.header);
    }
    (loaded.runs, loaded.gaps) = (inputs.runs(), inputs.coverage.gaps());
    loaded.notes.splice(..0, inputs.notes());
    Ok(loaded)
}

/// The files that some names stand for, to be summed in groups and judged together.
pub struct Inputs {
    pub files: Vec<PathBuf>,
    left_over: Vec<PathBuf>,
    /// Of the parts that have been loaded.
    coverage: Coverage,
    parts: usize,
}

impl Inputs {
    pub fn named(paths: &[impl AsRef<Path>]) -> Self {
        let files = siblings::expand(paths.iter().map(AsRef::as_ref).collect());
        let (files, left_over) = leftovers::partition(files);
        Self { files, left_over, coverage: Coverage::default(), parts: 0 }
    }

    /// Sums some of [`Self::files`]. What is missing is left to [`Self::notes`].
    pub fn load(
        &mut self,
        files: &[PathBuf],
        detail: Detail,
        wants_companion: bool,
    ) -> Result<Loaded, LoadError> {
        self.load_stored(files, detail, wants_companion).map(Loaded::into_model)
    }

    fn load_stored(
        &mut self,
        files: &[PathBuf],
        detail: Detail,
        wants_companion: bool,
    ) -> Result<Loaded<Stored>, LoadError> {
        let coverage = std::mem::take(&mut self.coverage);
        let mut loader = Loader { detail, wants_companion, coverage, ..Loader::default() };
        for path in files {
            loader.add_file(path, &self.files)?;
        }
        self.coverage = std::mem::take(&mut loader.coverage);
        self.parts += loader.parts;
        loader.finish(files.to_vec())
    }

    /// The header of one of [`Self::files`], which is quick to read.
    pub fn header(path: &Path) -> Result<Header, LoadError> {
        let reader =
            open(path).map_err(ReadError::Whole).and_then(|it| Reader::new(it, Detail::Lines));
        let header = reader.and_then(|reader| reader.into_header().map_err(ReadError::Whole));
        header.map_err(|cause| LoadError::Read { path: path.to_owned(), cause })
    }

    /// What is missing from all that has been loaded.
    pub fn gaps(&self) -> Vec<Gap> {
        self.coverage.gaps()
    }

    pub fn runs(&self) -> usize {
        self.coverage.runs().len()
    }

    /// About all that has been loaded.
    pub fn notes(&self) -> Vec<String> {
        let mut notes: Vec<_> = self.coverage.gaps().iter().map(Gap::to_string).collect();
        if let runs @ 2.. = self.runs() {
            notes.push(format!("This is the sum of {runs} runs."));
        }
        if let [first, others @ ..] = &self.left_over[..] {
            let others = match others.len() {
                0 => "is".to_owned(),
                count => format!("and {count} more are"),
            };
            notes.push(format!(
                "{} {others} left out, as a later run has used the same output name. A copy under \
                 another name is read.",
                first.display()
            ));
        }
        notes
    }
}

/// Sums parts that are in no file yet. `name` stands for one in messages.
pub fn sum_parts(
    name: &Path,
    parts: impl IntoIterator<Item = Stored>,
) -> Result<Loaded, LoadError> {
    let mut loader = Loader::default();
    for Stored { flat, companion } in parts {
        loader
            .add_part(flat, name)
            .map_err(|cause| LoadError::Merge { path: name.into(), cause })?;
        companion.into_iter().for_each(|part| loader.add_companion_part(part));
    }
    loader.finish(vec![name.into()]).map(Loaded::into_model)
}

/// A lone value is kept as it is, which spares most users the merging.
#[derive(Default)]
enum Sum<One, Many> {
    #[default]
    Nothing,
    One(One),
    Many(Many),
}

#[derive(Default)]
struct Loader {
    detail: Detail,
    wants_companion: bool,
    profiles: Sum<FlatProfile, Merger>,
    companions: Sum<Profile, CompanionMerger>,
    lacks_companion: bool,
    /// Totals by event name, since files may order their columns differently.
    event_names: Vec<String>,
    threads: BTreeMap<(String, Option<u64>), Vec<u64>>,
    ranks: BTreeSet<Rank>,
    coverage: Coverage,
    parts: usize,
    notes: Vec<String>,
}

impl Loader {
    fn add_file(&mut self, path: &Path, all: &[PathBuf]) -> Result<(), LoadError> {
        let Some(companion) = self.wants_companion.then(|| siblings::companion_of(path)).flatten()
        else {
            self.lacks_companion = true;
            return self.add_profile(path, all).map(drop);
        };
        // The two take about as long to read.
        let (checksum, decoded) = thread::scope(|scope| {
            let reader = thread::Builder::new().spawn_scoped(scope, || read_companion(&companion));
            let checksum = self.add_profile(path, all);
            let decoded = reader.ok().and_then(|reader| reader.join().ok());
            (checksum, decoded.unwrap_or_else(|| read_companion(&companion)))
        });
        let why = match (decoded, checksum?) {
            (Ok((parts, expected)), checksum) if expected == checksum => {
                self.lacks_companion |= parts.is_empty();
                parts.into_iter().for_each(|part| self.add_companion_part(part));
                return Ok(());
            }
            (Ok(_), _) => "it belongs to another profile".to_owned(),
            (Err(why), _) => why,
        };
        self.lacks_companion = true;
        self.note(&companion, &format!("is left out: {why}"));
        Ok(())
    }

    fn add_profile(&mut self, path: &Path, all: &[PathBuf]) -> Result<Checksum, LoadError> {
        let unreadable = |cause| LoadError::Read { path: path.to_owned(), cause };
        let input = open(path).map_err(|problem| unreadable(ReadError::Whole(problem)))?;
        let mut reader = Reader::new(input, self.detail).map_err(unreadable)?;
        let (mut parts, mut last) = (0, Header::default());
        while let Some(part) = reader.next_part().map_err(unreadable)? {
            (parts, last) = (parts + 1, part.header.clone());
            self.add_part(part, path)
                .map_err(|cause| LoadError::Merge { path: path.to_owned(), cause })?;
        }
        reader.remarks().for_each(|remark| self.note(path, remark));
        if Provenance::of(&last).is_none() {
            self.guess_at_missing_parts(path, parts, &last, all);
        }
        Ok(reader.checksum())
    }

    /// For a file that does not say what it holds, such as Valgrind's.
    fn guess_at_missing_parts(&mut self, path: &Path, parts: u64, last: &Header, all: &[PathBuf]) {
        let trigger = last.descriptions.iter().find(|description| description.key == "Trigger");
        if parts > 1 && trigger.is_some_and(|trigger| trigger.value != "Program termination") {
            self.note(
                path,
                "ends with a dump, not with the end of its run, so parts may be missing",
            );
        }
        if let (1, Some(2..)) = (parts, last.part)
            && let Some(earlier) = siblings::unnamed_first_part(path, all)
        {
            let earlier = earlier.display();
            self.note(path, &format!("is the last part of a run; name {earlier} and the rest too"));
        }
    }

    fn add_part(&mut self, part: FlatProfile, path: &Path) -> Result<(), MergeError> {
        self.add_thread(&part, path);
        let mut merger = match std::mem::take(&mut self.profiles) {
            Sum::Nothing => {
                self.profiles = Sum::One(part);
                return Ok(());
            }
            Sum::One(first) => Merger::new(first),
            Sum::Many(merger) => merger,
        };
        merger.add(&part)?;
        self.profiles = Sum::Many(merger);
        Ok(())
    }

    fn add_thread(&mut self, part: &FlatProfile, path: &Path) {
        if self.event_names.is_empty() {
            self.event_names = part.events.columns.iter().map(|e| e.name.clone()).collect();
        }
        let totals = part.totals();
        let total = |name: &String| evaluate(&part.events.terms(name).unwrap_or_default(), &totals);
        let totals: Vec<u64> = self.event_names.iter().map(total).collect();
        let rank = Rank::of(&part.header);
        self.ranks.extend(rank);
        let process = match (rank, part.header.pid) {
            (Some(rank), _) => format!("rank {}", rank.number),
            (None, Some(pid)) => format!("pid {pid}"),
            (None, None) => path.display().to_string(),
        };
        self.coverage.add(&part.header, &process);
        self.parts += 1;
        let sum = self.threads.entry((process, part.header.thread));
        add_costs(sum.or_insert_with(|| vec![0; totals.len()]), &totals);
    }

    fn add_companion_part(&mut self, part: Profile) {
        if let Sum::One(first) = &self.companions {
            let mut merger = CompanionMerger::new(first.columns.clone());
            merger.add(first);
            self.companions = Sum::Many(merger);
        }
        match &mut self.companions {
            Sum::Many(merger) => self.lacks_companion |= !merger.add(&part),
            _ => self.companions = Sum::One(part),
        }
    }

    fn note(&mut self, path: &Path, predicate: &str) {
        match self.notes.len() {
            ..MAX_NOTES => self.notes.push(format!("{} {predicate}.", path.display())),
            MAX_NOTES => self.notes.push("There are notes on more files.".to_owned()),
            _ => {}
        }
    }

    fn finish(mut self, files: Vec<PathBuf>) -> Result<Loaded<Stored>, LoadError> {
        let (profile, model_difference) = match self.profiles {
            Sum::Nothing => return Err(LoadError::NoFiles),
            Sum::One(profile) => (profile, None),
            Sum::Many(merger) => merger.finish(),
        };
        self.notes.extend(Estimates::of(&profile.header).map(|estimates| {
            let totals = profile.totals();
            estimates.describe(|event| profile.events.column(event).map_or(0, |it| totals[it]))
                + "."
        }));
        let companion = match self.companions {
            Sum::Nothing => None,
            _ if self.lacks_companion => {
                self.notes.push("Only some files have a companion, so none is used.".to_owned());
                None
            }
            Sum::One(companion) => Some(companion),
            Sum::Many(merger) => Some(merger.finish()),
        };
        let companion = companion.filter(|companion| {
            let agrees = totals_agree(&profile, companion);
            if !agrees {
                self.notes.push("The companion is left out: its totals differ.".to_owned());
            }
            agrees
        });
        let threads = self.threads.into_iter();
        let threads =
            threads.map(|((process, thread), totals)| ThreadTotals { process, thread, totals });
        let (threads, notes) = (threads.collect(), self.notes);
        Ok(Loaded {
            profile: Stored { flat: profile, companion },
            files,
            threads,
            ranks: self.ranks,
            model_difference,
            runs: 1,
            gaps: Vec::new(),
            notes,
        })
    }
}

fn totals_agree(profile: &FlatProfile, companion: &Profile) -> bool {
    let Some(totals) = companion.checked_totals() else { return false };
    profile.events.columns.iter().zip(profile.totals()).all(|(event, total)| {
        companion.columns.terms(&event.name).is_some_and(|terms| evaluate(&terms, &totals) == total)
    })
}

fn open(path: &Path) -> Result<Box<dyn Read>, Problem> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    let file = File::open(path)?;
    match file.metadata()? {
        metadata if metadata.is_dir() => Err(io::Error::from(ErrorKind::IsADirectory).into()),
        metadata if metadata.len() > MAX_FILE_BYTES => Err(Problem::file_too_large()),
        _ => Ok(Box::new(file)),
    }
}

fn read_companion(path: &Path) -> Result<(Vec<Profile>, Checksum), String> {
    let mut bytes = Vec::new();
    let read = open(path).and_then(|mut file| Ok(file.read_to_end(&mut bytes)?));
    read.map_err(|problem| problem.to_string())?;
    companion::decode(&bytes).map_err(|error| error.to_string())
}
