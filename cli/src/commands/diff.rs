//! `emul diff`: what changed between two profiles, and whether that is a regression.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use emul_profile::diff::{Diff, Limit, Summary};
use emul_profile::{Detail, Loaded, load};
use emul_report::diff::{Comparison, Options};
use emul_report::ranks::Job;

use super::output::{self, Appearance};

#[derive(clap::Args)]
#[command(after_help = "The status is 0, 1 if a limit is exceeded, or 2 on an error.\n\n\
    Example:\n  emul diff old.out new.out --fail-above Cy=1%,Ir=0.1%")]
pub(crate) struct Arguments {
    /// A Cachegrind or Callgrind file, from emul or Valgrind
    old: PathBuf,
    /// The profile to compare with it
    new: PathBuf,
    /// Fail if a total rises by more than a percentage or an amount
    #[arg(long, value_name = "EVENT=LIMIT", value_delimiter = ',')]
    fail_above: Vec<Limit>,
    /// Compare even if the profiles model different machines
    #[arg(long)]
    force: bool,
    /// The event that ranks functions [default: one that is over its limit, else Cy, else Ir]
    #[arg(long, value_name = "EVENT")]
    sort: Option<String>,
    /// Rank functions by the change in their inclusive cost
    #[arg(long)]
    inclusive: bool,
    /// How many functions to list, or 0 for all [default: 15, or all with --json]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    appearance: Appearance,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8> {
    let mut notes = Vec::new();
    let old = summarise(&arguments.old, &mut notes)?;
    let new = summarise(&arguments.new, &mut notes)?;
    let diff = Diff::between(&old, &new);
    if let Some(difference) = &diff.model_difference {
        if !arguments.force {
            bail!("the profiles model different machines: {difference}; --force compares them");
        }
        notes.push(format!("The profiles model different machines: {difference}."));
    }
    let options = Options {
        limits: arguments.fail_above.clone(),
        sort: arguments.sort.clone(),
        by_inclusive: arguments.inclusive,
        top: output::top(arguments.top, (!arguments.json).then_some(15)),
        notes,
    };
    let comparison = Comparison::new(&diff, &options)?;
    output::print(&match arguments.json {
        true => format!("{:#}\n", comparison.json()),
        false => comparison.text(arguments.appearance.terminal()),
    })?;
    Ok(comparison.has_regression().into())
}

fn summarise(path: &Path, notes: &mut Vec<String>) -> Result<Summary> {
    let loaded = load(&[path], Detail::Lines, false)?;
    // A job needs its companions, and so a second reading, which a pipe does not allow.
    if loaded.ranks.is_empty() || !loaded.files.iter().all(|file| file.is_file()) {
        notes.extend(loaded.notes);
        return Ok(Summary::of(&loaded.profile));
    }
    let loaded = Loaded::of_job(&[path])?;
    let mut summary = Summary::of(&loaded.profile);
    match Job::of(&loaded, &[]) {
        Some(Ok(job)) => {
            if job.is_whole {
                summary.add_total("elapsed", job.elapsed());
            }
            notes.extend(job.notes);
        }
        Some(Err(why)) => notes.push(why),
        None => {}
    }
    notes.extend(loaded.notes);
    Ok(summary)
}
