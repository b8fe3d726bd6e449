//! `emul check`: runs a project's benchmarks and compares them with its baseline.

mod baseline;
mod comparison;
mod config;
mod formats;
mod limit;
mod measurement;
mod outcome;
mod runner;
mod store;
#[cfg(test)]
mod testing;

use std::fs::{self, File};
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use crate::toml_file::{FileError, TomlFile};
use baseline::{Baseline, Record};
use config::Bench;
pub use formats::Format;
use outcome::BenchOutcome;
pub use outcome::{Outcome, Status};
use runner::{Failure, Measured, Runner};
use store::{ListingWatch, Purpose, Store};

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
        let text = config::template(command, folder.to_str().filter(|it| !it.is_empty()));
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
        let chosen = self.choose(&benches)?;
        let store = self.open_store()?;
        let old = store.read()?;
        let pass = || self.pass(&benches, &chosen, &store, &old);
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
        benches: &[Bench],
        chosen: &[&Bench],
        store: &Store,
        old: &Baseline,
    ) -> Result<(Outcome, Option<Baseline>), Error> {
        let measured = self.measure(chosen)?;
        let judge = |(bench, measured): (&&Bench, _)| {
            BenchOutcome::new(bench, old.records.get(&bench.name), measured, self.update)
        };
        let is_gone =
            |name: &String| self.names.is_empty() && benches.iter().all(|it| it.name != *name);
        let gone = old.records.keys().filter(|name| is_gone(name));
        let gone = gone.map(|name| BenchOutcome::removed(name.clone(), self.update));
        let mut outcomes: Vec<_> = chosen.iter().zip(&measured).map(judge).chain(gone).collect();
        outcomes.sort_by_key(|bench| std::cmp::Reverse(bench.status()));
        let outcome =
            Outcome { benches: outcomes, baseline: store.path.clone(), is_update: self.update };
        if !self.update || outcome.status() != Status::Passed {
            return Ok((outcome, None));
        }
        let written = store.update(|baseline| {
            baseline.records.retain(|name, _| !is_gone(name));
            for (bench, run) in chosen.iter().zip(measured.iter().flatten()) {
                baseline.records.insert(bench.name.clone(), Record::of(&run.measurement));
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

    fn choose<'b>(&self, benches: &'b [Bench]) -> Result<Vec<&'b Bench>, Error> {
        let known: Vec<&str> = benches.iter().map(|bench| bench.name.as_str()).collect();
        if let Some(name) = self.names.iter().find(|name| !known.contains(&name.as_str())) {
            return Err(Error::UnknownBench { name: name.clone(), known: known.join(", ") });
        }
        Ok(benches
            .iter()
            .filter(|it| self.names.is_empty() || self.names.contains(&it.name))
            .collect())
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

    /// In the order of `benches`.
    fn measure(&self, benches: &[&Bench]) -> Result<Vec<Result<Measured, Failure>>, Error> {
        let scratch = tempfile::TempDir::with_prefix("emul-check-");
        let scratch = scratch.map_err(unwritable(&std::env::temp_dir()))?;
        let output = self.keep.unwrap_or(scratch.path());
        let output = fs::create_dir_all(output)
            .and_then(|()| output.canonicalize())
            .map_err(unwritable(output))?;
        let runner = Runner { emul: self.emul, stop: self.stop };
        let results: Vec<_> = benches.iter().map(|_| OnceLock::new()).collect();
        let (next, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let work = || {
            while let index = next.fetch_add(1, Ordering::Relaxed)
                && let Some(bench) = benches.get(index)
                && !self.stop.load(Ordering::Relaxed)
            {
                results[index]
                    .get_or_init(|| runner.measure(bench, &output.join(folder_name(&bench.name))));
                (self.progress)(done.fetch_add(1, Ordering::Relaxed) + 1, benches.len());
            }
        };
        (self.progress)(0, benches.len());
        thread::scope(|scope| {
            for _ in 0..self.jobs.get().min(benches.len()) {
                scope.spawn(work);
            }
        });
        let results: Option<Vec<_>> = results.into_iter().map(OnceLock::into_inner).collect();
        results.filter(|_| !self.stop.load(Ordering::Relaxed)).ok_or(Error::Interrupted)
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
    bench.chars().map(spell).collect()
}
