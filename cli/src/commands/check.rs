//! `emul check`: the regression gate for CI.

use std::fs::File;
use std::io::{IsTerminal, Write, stderr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use emul_harness::check::{self, Check, Format};
use emul_profile::AtomicFile;
use emul_report::text::{Terminal, printable};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::output::{self, Appearance};

#[derive(clap::Args)]
#[command(after_help = "The status is 0, 1 on a regression, or 2 on an error.\n\n\
    Example:\n  \
    emul check --init -- ./program input.txt    # write emul.toml\n  \
    emul check --update                         # write emul.baseline.toml; commit both\n  \
    emul check                                  # in CI")]
pub(crate) struct Arguments {
    /// The benchmarks to run [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Accept the costs, and write them to the baseline
    #[arg(long)]
    update: bool,
    /// Write a first configuration for the command after `--`
    #[arg(long, requires = "command", conflicts_with_all = ["names", "update"])]
    init: bool,
    /// With --init, the program and its arguments
    #[arg(last = true, requires = "init", value_name = "PROGRAM")]
    command: Vec<String>,
    /// The file that lists the benchmarks
    #[arg(long, value_name = "FILE", default_value = "emul.toml")]
    config: PathBuf,
    /// The costs to compare with [default: emul.baseline.toml, beside emul.toml]
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// What to print: table, markdown, json, junit or bencher
    #[arg(long, default_value = "table")]
    format: Format,
    /// Write the result to a file too; may be given several times
    #[arg(long, value_name = "FORMAT=FILE")]
    save: Vec<Saved>,
    /// Leave the profiles in this folder
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// How many benchmarks run at once [default: one for each CPU]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    appearance: Appearance,
}

#[derive(Clone)]
struct Saved {
    format: Format,
    path: PathBuf,
}

impl Saved {
    fn create(&self) -> Result<AtomicFile> {
        AtomicFile::create(&self.path)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Other commands of the same step write to it too, so it is added to and not replaced.
    fn is_step_summary(&self) -> bool {
        std::env::var_os("GITHUB_STEP_SUMMARY").is_some_and(|summary| summary == self.path)
    }
}

impl FromStr for Saved {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (format, path) = text.split_once('=').ok_or("write it like junit=report.xml")?;
        Ok(Self { format: format.parse()?, path: path.into() })
    }
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8> {
    if arguments.init {
        check::init(&arguments.config, &arguments.command)?;
        let config = arguments.config.to_string_lossy();
        let advice = "Next, `emul check --update` records the baseline.";
        return output::print(&format!("Wrote {}. {advice}\n", printable(&config))).map(|()| 0);
    }
    let stop = stop_flag()?;
    // A bad path is refused before the runs, but a benchmark must not see our temporary files.
    let try_out =
        |saved: &Saved| saved.create().map(|file| Some(file).filter(AtomicFile::is_stream));
    let streams = arguments.save.iter().map(try_out).collect::<Result<Vec<_>>>()?;
    let cpus = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    let outcome = Check {
        emul: &std::env::current_exe().context("cannot find emul's own file")?,
        config: &arguments.config,
        baseline: arguments.baseline.as_deref(),
        names: &arguments.names,
        update: arguments.update,
        jobs: arguments.jobs.unwrap_or(cpus),
        keep: arguments.keep.as_deref(),
        stop: &stop,
        progress: &show_progress,
    }
    .run()?;

    for (saved, stream) in arguments.save.iter().zip(streams) {
        let text = outcome.render(saved.format, Terminal { width: None, has_colour: false });
        let written = if saved.is_step_summary() {
            let file = File::options().append(true).create(true).open(&saved.path);
            // The empty line ends whatever block the summary had come to.
            file.and_then(|mut file| file.write_all(format!("\n{text}").as_bytes()))
        } else {
            let mut file = stream.map_or_else(|| saved.create(), Ok)?;
            file.write_all(text.as_bytes()).and_then(|()| file.commit())
        };
        output::check_written(&saved.path, written)?;
    }
    output::print(&outcome.render(arguments.format, arguments.appearance.terminal()))?;
    Ok(outcome.status() as u8)
}

/// The benchmarks have process groups of their own, which Ctrl-C does not reach.
pub(super) fn stop_flag() -> Result<Arc<AtomicBool>> {
    let stop = Arc::default();
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    Ok(stop)
}

fn show_progress(done: usize, total: usize) {
    const CLEAR_LINE: &str = "\r\x1b[K";
    if stderr().is_terminal() {
        let text =
            if done < total { format!("{done} of {total} benchmarks done") } else { String::new() };
        // The result is printed whether or not this can be.
        let _ = write!(stderr(), "{CLEAR_LINE}{text}");
    }
}
