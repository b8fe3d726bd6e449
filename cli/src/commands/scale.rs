//! `emul scale`: the predicted speed-up on several numbers of cores.

use std::ffi::OsString;
use std::io::{IsTerminal, Write, stderr};
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context, Result};
use emul_harness::scale::Scale;
use emul_profile::AtomicFile;
use emul_report::export::{Format, Options, export, remove_arguments};

use super::output::{self, Appearance};
use crate::run::core_count;

#[derive(clap::Args)]
#[command(
    after_help = "Each run is deterministic, has OMP_NUM_THREADS set to its number of cores, \
    and has that number\nin place of {cores} in its arguments. The program's standard output is \
    discarded.\nAfter an MPI launcher, {cores} may be the number of ranks instead.\n\nExamples:\n  \
    emul scale -- ./solver input.txt\n  \
    emul scale --cores=1,2,4,8,16 --html=scale.html -- ./server --threads={cores}\n  \
    emul scale -- mpirun -np {cores} ./solver"
)]
pub(crate) struct Arguments {
    /// The numbers of cores; speed-ups are over the lowest
    #[arg(long, value_name = "N,..", value_delimiter = ',', value_parser = core_count, default_value = "1,2,4,8")]
    cores: Vec<NonZeroU32>,
    /// The machine that cycles are for; see `emul machines`
    #[arg(long, value_name = "NAME|FILE")]
    machine: Option<OsString>,
    /// Another option for each run, as in --with=--cpu=host; may be repeated
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    with: Vec<OsString>,
    /// The program's standard input
    #[arg(long, value_name = "FILE")]
    stdin: Option<PathBuf>,
    /// Leave the profiles in this folder
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Also write a page with the plot, and the findings and timeline of the last run
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Include the program's arguments in that page, and not only its name
    #[arg(long = "arguments", requires = "html")]
    with_arguments: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    appearance: Appearance,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8> {
    let create = |path: &PathBuf| {
        AtomicFile::create(path).with_context(|| format!("cannot write {}", path.display()))
    };
    // A bad path is refused before the runs.
    let stream = arguments.html.as_ref().map(create).transpose()?.filter(AtomicFile::is_stream);
    let machine =
        arguments.machine.iter().map(|it| OsString::from_iter(["--machine=".as_ref(), &**it]));
    let timeline = arguments.html.iter().map(|_| "--timeline=yes".into());
    let mut outcome = Scale {
        emul: &std::env::current_exe().context("cannot find emul's own file")?,
        cores: &arguments.cores,
        options: &machine.chain(timeline).chain(arguments.with.clone()).collect::<Vec<_>>(),
        command: &arguments.command,
        input: arguments.stdin.as_deref(),
        keep: arguments.keep.as_deref(),
        stop: &*super::check::stop_flag()?,
        progress: &|cores| {
            if stderr().is_terminal() {
                output::tell(&format!("running with --cores={cores}"));
            }
        },
    }
    .run()?;
    output::print(&match arguments.json {
        true => format!("{:#}\n", outcome.scaling.json()),
        false => outcome.scaling.text(arguments.appearance.terminal()),
    })?;
    outcome.notes.iter().for_each(|note| output::tell(note));
    if let Some(path) = &arguments.html {
        let mut options = Options { scaling: Some(outcome.scaling), ..Options::new(Format::Html) };
        if !arguments.with_arguments {
            remove_arguments(&mut outcome.last, options.scaling.as_mut());
        }
        let page = export(&outcome.last, None, &options)?.bytes;
        let mut file = stream.map_or_else(|| create(path), Ok)?;
        output::check_written(path, file.write_all(&page).and_then(|()| file.commit()))?;
    }
    Ok(0)
}
