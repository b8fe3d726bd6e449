//! `emul merge`: the sum of runs, threads, processes or ranks, as one profile.

use std::path::PathBuf;

use anyhow::{Result, bail};
use emul_profile::{Compression, Detail, SaveError, load_stored, save};

use super::output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  emul merge callgrind.out.* -o all.out")]
pub(crate) struct Arguments {
    /// Profiles of one format and with the same events, from emul or Valgrind
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Where to write the sum; it gets a companion if every FILE has one
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Sum them even if they model different machines
    #[arg(long)]
    force: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8> {
    let mut sum = load_stored(&arguments.files, Detail::Everything, true)?;
    if let Some(difference) = sum.model_difference.filter(|_| !arguments.force) {
        bail!("the profiles model different machines: {difference}; --force sums them");
    }
    sum.profile.flat.header.creator = None;
    let path = output::destination(&arguments.output);
    if let Err(SaveError { path, source }) =
        save(path, &[sum.profile.flat], sum.profile.companion.as_slice(), Compression::default())
    {
        output::check_written(&path, Err(source))?;
    }
    sum.notes.iter().for_each(|note| output::tell(note));
    Ok(0)
}
