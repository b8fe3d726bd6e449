//! The folder that a TAU export goes to. ParaProf reads every profile in it, so none may be left of
//! an earlier export, and none that TAU measured may be replaced.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use emul_report::export::is_tau_file_of_emul;

use super::output;

pub(super) fn replace(folder: &Path, files: impl Iterator<Item = (PathBuf, String)>) -> Result<()> {
    let unusable = || format!("cannot write to the folder {}", folder.display());
    let entries = entries_of(folder).with_context(unusable)?;
    let events: Vec<PathBuf> = entries.into_iter().filter(|it| is_read_by_paraprof(it)).collect();
    for event in &events {
        if !entries_of(event).is_ok_and(|files| files.iter().all(|file| is_ours(file))) {
            bail!("emul did not write {}; name another folder", event.display());
        }
    }
    events.iter().try_for_each(fs::remove_dir_all).with_context(unusable)?;
    for (path, text) in files {
        let path = folder.join(path);
        let written = fs::create_dir_all(path.parent().unwrap_or(folder));
        output::check_written(&path, written.and_then(|()| fs::write(&path, text)))?;
    }
    Ok(())
}

fn is_read_by_paraprof(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let numbers = name.strip_prefix("profile.").unwrap_or_default().split('.');
    name.starts_with("MULTI__") || numbers.map(|it| it.parse::<u32>().is_ok()).eq([true; 3])
}

fn entries_of(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match folder.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

fn is_ours(file: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(file).and_then(|file| file.take(1024).read_to_end(&mut start));
    read.is_ok() && is_tau_file_of_emul(&start)
}
