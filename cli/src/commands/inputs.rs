//! Which profiles a reader is to read: those named, or the newest run in a folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use emul_profile::text::grouped;
use emul_profile::{Inputs, NewestRun};
use indicatif::HumanDuration;

use super::output;

#[derive(clap::Args)]
pub(super) struct FileArguments {
    /// Cachegrind or Callgrind files, which are summed, or a folder [default: the newest run here]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl FileArguments {
    pub(super) fn files(&self) -> Result<Vec<PathBuf>> {
        resolve(&self.files)
    }
}

/// A folder stands for its newest run, and no name at all for the current folder.
pub(super) fn resolve(named: &[PathBuf]) -> Result<Vec<PathBuf>> {
    match named {
        [] => newest_run(Path::new("")),
        [folder] if folder.is_dir() => newest_run(folder),
        files => Ok(files.to_vec()),
    }
}

fn newest_run(folder: &Path) -> Result<Vec<PathBuf>> {
    let name =
        if folder == Path::new("") { "this folder".into() } else { folder.to_string_lossy() };
    let run = NewestRun::in_folder(folder).with_context(|| format!("cannot read {name}"))?;
    let Some(NewestRun { files, ended }) = run else {
        bail!("there is no profile in {name}; make one with `emul PROGRAM`, or name a file");
    };
    let others = match files.len() - 1 {
        0 => String::new(),
        1 => " and 1 more file".to_owned(),
        count => format!(" and {} more files", grouped(count as u64)),
    };
    let age = HumanDuration(ended.elapsed().unwrap_or_default());
    output::tell(&format!(
        "reading the newest run, from {age} ago: {}{others}",
        files[0].display()
    ));
    Ok(files)
}

/// Whether `word` can only be meant as a profile. A program and its function often share a name.
pub(super) fn names_profile(word: &Path) -> bool {
    match word.metadata() {
        Ok(folder) if folder.is_dir() => NewestRun::in_folder(word).is_ok_and(|it| it.is_some()),
        Ok(file) if file.is_file() => {
            emul_profile::looks_like_profile(word) || !is_executable(&file)
        }
        Ok(_) => true,
        Err(_) => word == Path::new("-") || Inputs::named(&[word]).files != [word],
    }
}

fn is_executable(file: &std::fs::Metadata) -> bool {
    std::os::unix::fs::MetadataExt::mode(file) & 0o111 != 0
}
