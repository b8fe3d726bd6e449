//! `emul check`: runs a project's benchmarks and compares them with its baseline.

mod baseline;
mod comparison;
mod config;
mod culprits;
mod formats;
mod iterations;
mod limit;
mod measure;
mod measurement;
mod outcome;
mod runner;
mod selection;
mod store;
mod suite;
#[cfg(test)]
mod testing;
mod timed;
mod workers;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use crate::toml_file::{FileError, TomlFile};
use baseline::{Baseline, Record};
use config::Bench;
pub use formats::Format;
use measure::Measured;
use outcome::BenchOutcome;
pub use outcome::{Outcome, Status};
use runner::{Failure, Runner, find_in_path};
use selection::Selection;
use store::{ListingWatch, Purpose, Store};
use suite::Suite;
pub use suite::listed_cases;
use workers::Workers;

/// Linux takes 255 bytes, and a hash is added to a name that is cut.
const LONGEST_FOLDER_NAME: usize = 230;

/// What keeps a check from having any outcome.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no {}; `emul check --init -- PROGRAM ARGS` writes one", .0.display())]
    NoConfig(PathBuf),
    #[error("{} exists already; add a [[bench]] to it instead", .0.display())]
    ConfigExists(PathBuf),
    #[error(transparent)]
    Config(FileError),
    #[error("there is no baseline {}; run `emul check --update` and commit it", .0.display())]
    NoBaseline(PathBuf),
    #[error("{0}; restore the baseline, or write a new one with `emul check --update`")]
    Baseline(FileError),
    #[error("{} is the configuration; the baseline needs a file of its own", .0.display())]
    BaselineIsConfig(PathBuf),
    #[error("there is no benchmark `{name}`; the benchmarks are {known}")]
    UnknownBench { name: String, known: String },
    #[error("cannot write {}: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("interrupted; the baseline is unchanged")]
    Interrupted,
}

pub struct Check<'a> {
    /// The `emul` that runs the benchmarks.
    pub emul: &'a Path,
    pub config: &'a Path,
    /// The default is beside the configuration: `emul.baseline.toml` for `emul.toml`.
    pub baseline: Option<&'a Path>,
    /// The benchmarks to run; all if empty.
    pub names: &'a [String],
    pub update: bool,
    pub jobs: NonZeroUsize,
    /// A folder in which to leave the profiles.
    pub keep: Option<&'a Path>,
    /// Once it is set, the runs are killed and the check ends.
    pub stop: &'a AtomicBool,
    /// Is told how many benchmarks are done, and of how many.
    pub progress: &'a (dyn Fn(usize, usize) + Sync),
}

/// Writes a first configuration, whose one benchmark runs `command` in the current folder.
pub fn init(config: &Path, command: &[String]) -> Result<(), Error> {
    let write = || {
        let (here, home) = (std::env::current_dir()?, folder_of(config)?);
        let upwards = home.strip_prefix(&here).map(|down| down.iter().map(|_| "..").collect());
        let folder: PathBuf =
            upwards.unwrap_or_else(|_| here.strip_prefix(&home).unwrap_or(&here).to_owned());
        let suite = command.split_first();
        let suite = suite.and_then(|(first, rest)| Suite::recognise(&find_in_path(first), rest));
        let text = config::template(command, folder.to_str().filter(|it| !it.is_empty()), suite);
        File::create_new(config)?.write_all(text.as_bytes())
    };
    write().map_err(|cause| match cause.kind() {
        io::ErrorKind::AlreadyExists => Error::ConfigExists(config.to_owned()),
        _ => unwritable(config)(cause),
    })
}

impl Check<'_> {
    pub fn run(&self) -> Result<Outcome, Error> {
        let benches = self.read_config()?;
        let selection = Selection::new(&benches, self.names)?;
        let store = self.open_store()?;
        let old = store.read()?;
        let pass = || self.pass(&selection, &store, &old);
        let is_first = self.update && store.path.symlink_metadata().is_err();
        let watch = is_first.then(|| ListingWatch::beside(&store.path));
        let (outcome, written) = pass()?;
        // A benchmark that lists the baseline's folder, as Python does, will find one more file
        // there in every later check. So it is measured again, now that the file exists.
        let Some(written) = written.filter(|_| watch.is_some_and(|it| it.may_have_been_listed()))
        else {
            return Ok(outcome);
        };
        let again = pass();
        if !matches!(again, Ok((_, Some(_)))) {
            store.remove_if_it_is(&written)?;
        }
        again.map(|(outcome, _)| outcome)
    }

    /// Measures and judges the chosen benchmarks. After an update, also gives what it wrote.
    fn pass(
        &self,
        selection: &Selection<'_>,
        store: &Store,
        old: &Baseline,
    ) -> Result<(Outcome, Option<Baseline>), Error> {
        let trials = self.measure(selection, old)?;
        let found: BTreeSet<&str> = trials.iter().map(|(bench, _)| &*bench.name).collect();
        let failed: Vec<_> = trials.iter().filter(|(_, measured)| measured.is_err()).collect();
        let is_gone = |name: &String| {
            selection.wants(name)
                && !found.contains(&**name)
                && !failed.iter().any(|(bench, _)| selection.is_within(name, &bench.name))
        };
        let gone = old.records.keys().filter(|name| is_gone(name)).map(|name| {
            BenchOutcome::removed(name.clone(), selection.owner(name).is_some(), self.update)
        });
        let judged = trials.iter().map(|(bench, measured)| {
            BenchOutcome::new(bench, old.records.get(&bench.name), measured, self.update)
        });
        let mut outcomes: Vec<_> = judged.chain(gone).collect();
        outcomes.sort_by_key(|bench| std::cmp::Reverse(bench.status()));
        let outcome =
            Outcome { benches: outcomes, baseline: store.path.clone(), is_update: self.update };
        if !self.update || outcome.status() != Status::Passed {
            return Ok((outcome, None));
        }
        let written = store.update(|baseline| {
            baseline.records.retain(|name, _| !is_gone(name));
            for (bench, measured) in &trials {
                let record = measured.iter().map(|it| Record::of(&it.measurement));
                baseline.records.extend(record.map(|record| (bench.name.clone(), record)));
            }
        })?;
        Ok((outcome, Some(written)))
    }

    fn read_config(&self) -> Result<Vec<Bench>, Error> {
        let file = TomlFile::read(self.config).map_err(|error| match error.is_missing() {
            true => Error::NoConfig(self.config.to_owned()),
            false => Error::Config(error),
        })?;
        let unreadable = |cause| FileError::Unreadable { path: self.config.to_owned(), cause };
        let home = folder_of(self.config).map_err(unreadable);
        home.and_then(|home| config::read(&file, &home)).map_err(Error::Config)
    }

    fn open_store(&self) -> Result<Store, Error> {
        let path =
            self.baseline.map_or(self.config.with_extension("baseline.toml"), Path::to_owned);
        if path.canonicalize().is_ok_and(|it| self.config.canonicalize().ok() == Some(it)) {
            return Err(Error::BaselineIsConfig(path));
        }
        let purpose = match (self.update, self.names) {
            (false, _) => Purpose::Compare,
            (true, []) => Purpose::UpdateAll,
            (true, _) => Purpose::UpdateSome,
        };
        Store::open(path, purpose)
    }

    /// In the order of the configuration, with suites and programs taken apart.
    fn measure(&self, selection: &Selection<'_>, old: &Baseline) -> Result<Vec<Trial>, Error> {
        let scratch = tempfile::TempDir::with_prefix("emul-check-");
        let scratch = scratch.map_err(unwritable(&std::env::temp_dir()))?;
        let make = |folder: &Path| {
            fs::create_dir_all(folder)
                .and_then(|()| folder.canonicalize())
                .map_err(unwritable(folder))
        };
        let output = make(self.keep.unwrap_or(&scratch.path().join("profiles")))?;
        let runner = Runner { emul: self.emul, stop: self.stop };

        let (mut jobs, mut trials) = (Vec::new(), Vec::new());
        for (number, bench) in selection.benches().into_iter().enumerate() {
            let folder = output.join(folder_name(&bench.name));
            let Some(suite) = bench.suite else {
                jobs.push((bench.clone(), folder));
                continue;
            };
            match suite.cases(bench, &runner, &make(&scratch.path().join(format!("{number:04}")))?)
            {
                Ok(cases) => jobs.extend(cases.into_iter().map(|case| {
                    let folder = folder.join(folder_name(&case.name[bench.name.len() + 1..]));
                    (case, folder)
                })),
                Err(failure) => trials.push((bench.clone(), Err(failure))),
            }
        }
        let listed =
            jobs.iter().map(|(bench, _)| bench).chain(trials.iter().map(|(bench, _)| bench));
        selection.expect_among(&listed.map(|bench| &*bench.name).collect::<Vec<_>>())?;
        jobs.retain(|(bench, _)| match bench.case {
            Some(_) => selection.wants(&bench.name),
            None => true,
        });

        let workers = Workers { count: self.jobs, stop: self.stop, progress: self.progress };
        let measured = workers.map(&jobs, |(bench, folder)| {
            let recorded = old.records.get(&bench.name).filter(|_| !self.update);
            measure::measure(&runner, bench, recorded, folder)
        });
        trials.extend(measured.ok_or(Error::Interrupted)?.into_iter().flatten());
        selection.expect_among(&trials.iter().map(|(it, _)| &*it.name).collect::<Vec<_>>())?;
        trials.retain(|(bench, measured)| measured.is_err() || selection.wants(&bench.name));
        refuse_namesakes(&mut trials);
        Ok(trials)
    }
}

/// A benchmark, and what came of running it.
type Trial = (Bench, Result<Measured, Failure>);

/// The baseline has room for only one of a name.
fn refuse_namesakes(trials: &mut [Trial]) {
    let mut seen = BTreeSet::new();
    for (_, measured) in trials.iter_mut().filter(|(bench, _)| !seen.insert(bench.name.clone())) {
        *measured = Err("another benchmark has the same name; rename one".to_owned().into());
    }
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> Error {
    |cause| Error::Unwritable { path: path.to_owned(), cause }
}

fn folder_of(file: &Path) -> io::Result<PathBuf> {
    file.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new(".")).canonicalize()
}

/// Different for different names, and never a way out of the folder that it is in.
fn folder_name(bench: &str) -> String {
    let spell = |it: char| match it {
        '/' | '.' | '+' => format!("+{:02x}", it as u32),
        _ => it.to_string(),
    };
    let mut name: String = bench.chars().map(spell).collect();
    if name.len() > LONGEST_FOLDER_NAME {
        name.truncate(name.floor_char_boundary(LONGEST_FOLDER_NAME));
        name += &format!("+{:x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(bench));
    }
    name
}
