//! `emul export`: a profile as a page, a picture, or the input of another viewer.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use emul_profile::{AtomicFile, Detail, Inputs, LoadError, Loaded, load};
use emul_report::export::{Format, JobFormat, JobProfile, Options, export, remove_arguments};

use super::inputs::FileArguments;
use super::viewing::{SearchArguments, ViewArguments};
use super::{output, tau_folder};

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatChoice {
    /// One page to explore offline (.html)
    Html,
    /// A flame graph (.svg)
    Flamegraph,
    /// For `go tool pprof` and continuous profilers (.pb.gz, .pprof)
    Pprof,
    /// A line for each stack, for flame graph tools (.folded)
    Folded,
    /// For speedscope.app (.json)
    Speedscope,
    /// The call graph, for Graphviz (.dot, .gv)
    Dot,
    /// The timeline of a run with --timeline, for ui.perfetto.dev (.pftrace, .trace)
    Perfetto,
    /// Cube 4, with a location for each rank and thread (.cubex)
    Cube,
    /// A folder of TAU profiles, for ParaProf
    Tau,
}

/// Most formats show the sum of the files. Those of HPC tools keep ranks and threads apart.
enum Target {
    Sum(Format),
    Job(JobFormat),
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  emul export -o profile.html\n  \
    emul export new.out --base old.out --format=flamegraph -o change.svg")]
pub(crate) struct Arguments {
    /// What to write [default: what OUT's extension suggests]
    #[arg(long)]
    format: Option<FormatChoice>,
    /// Where to write it; - is standard output, and tau needs a folder
    #[arg(short, long, value_name = "OUT", default_value = "-")]
    output: PathBuf,
    #[command(flatten)]
    contents: Contents,
}

/// What goes into an export, whatever its format.
#[derive(clap::Args)]
pub(super) struct Contents {
    #[command(flatten)]
    files: FileArguments,
    /// An earlier profile to compare with, in html or a flamegraph
    #[arg(long, value_name = "FILE")]
    base: Option<PathBuf>,
    /// The event to export; html, pprof and cube hold all and start with this [default: Cy, else Ir]
    #[arg(long, alias = "sort")]
    event: Option<String>,
    /// Include the program's arguments, which may hold secrets, and not only its name
    #[arg(long = "arguments")]
    with_arguments: bool,
    #[command(flatten)]
    view: ViewArguments,
    #[command(flatten)]
    search: SearchArguments,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8> {
    let (target, contents) = (arguments.target()?, &arguments.contents);
    arguments.check_destination(&target)?;
    match target {
        Target::Sum(format) => contents.export_sum(format, &arguments.output)?,
        Target::Job(format) => contents.export_job(format, &arguments.output)?,
    }
    Ok(0)
}

impl Contents {
    pub(super) fn export_sum(&self, format: Format, destination: &Path) -> Result<()> {
        let options = Options {
            format,
            view: self.view.view()?,
            search: self.search.search(),
            event: self.event.clone(),
            scaling: None,
        };
        let files = self.files_other_than(destination)?;
        let loaded = load(&files, Detail::Lines, true)?.attributed(&options.view.my_folders);
        let base = self.base.as_ref().map(|base| load(&[base], Detail::Lines, true)).transpose()?;
        let base = base.map(|base| self.redacted(base));
        let exported = export(&self.redacted(loaded), base.as_ref(), &options)?;
        write(destination, |out| out.write_all(&exported.bytes))?;
        exported.notes.iter().for_each(|note| output::tell(note));
        Ok(())
    }

    fn export_job(&self, format: JobFormat, destination: &Path) -> Result<()> {
        if self.base.is_some() {
            return Err(emul_report::Error::NoComparison.into());
        }
        let view = self.view.view()?;
        let mut inputs = Inputs::named(&self.files_other_than(destination)?);
        let files = inputs.files.clone();
        let mut profiles = files
            .chunks(1)
            .map(|file| inputs.load(file, Detail::Lines, true).map(|loaded| self.redacted(loaded)));
        let first = profiles.next().ok_or(LoadError::NoFiles)??;
        let mut job = JobProfile::new(format, &first, &view, self.event.as_deref())?;
        drop(first);
        for loaded in profiles {
            job.add(&loaded?)?;
        }
        let notes = [inputs.notes(), job.notes()].concat();
        match format {
            JobFormat::Cube => write(destination, |out| job.write_cube(&notes, out))?,
            JobFormat::Tau => tau_folder::replace(destination, job.tau_files(&notes))?,
        }
        notes.iter().for_each(|note| output::tell(note));
        Ok(())
    }

    fn files_other_than(&self, destination: &Path) -> Result<Vec<PathBuf>> {
        let files = self.files.files()?;
        let existing = destination.canonicalize().ok().filter(|path| path.is_file());
        let mut inputs = files.iter().chain(&self.base);
        if existing.is_some() && inputs.any(|input| input.canonicalize().ok() == existing) {
            bail!("{} is the profile being read; choose another name", destination.display());
        }
        Ok(files)
    }

    fn redacted(&self, mut loaded: Loaded) -> Loaded {
        if !self.with_arguments {
            remove_arguments(&mut loaded, None);
        }
        loaded
    }
}

fn write(destination: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    if destination == Path::new("-") {
        let mut stdout = io::stdout().lock();
        let written = write(&mut stdout).and_then(|()| stdout.flush());
        return output::check_written(Path::new("standard output"), written);
    }
    let written = AtomicFile::create(destination)
        .and_then(|mut file| write(&mut file).and_then(|()| file.commit()));
    output::check_written(destination, written)
}

impl Arguments {
    fn target(&self) -> Result<Target> {
        let suggested = || match self.output.extension()?.to_str()? {
            "html" | "htm" => Some(FormatChoice::Html),
            "svg" => Some(FormatChoice::Flamegraph),
            "gz" | "pprof" => Some(FormatChoice::Pprof),
            "folded" => Some(FormatChoice::Folded),
            "json" => Some(FormatChoice::Speedscope),
            "dot" | "gv" => Some(FormatChoice::Dot),
            "pftrace" | "trace" => Some(FormatChoice::Perfetto),
            "cubex" => Some(FormatChoice::Cube),
            _ => None,
        };
        let choice = self.format.or_else(suggested).context(
            "give --format: html, flamegraph, pprof, folded, speedscope, dot, perfetto, cube or tau",
        )?;
        Ok(match choice {
            FormatChoice::Html => Target::Sum(Format::Html),
            FormatChoice::Flamegraph => Target::Sum(Format::Flamegraph),
            FormatChoice::Pprof => Target::Sum(Format::Pprof),
            FormatChoice::Folded => Target::Sum(Format::Folded),
            FormatChoice::Speedscope => Target::Sum(Format::Speedscope),
            FormatChoice::Dot => Target::Sum(Format::Dot),
            FormatChoice::Perfetto => Target::Sum(Format::Perfetto),
            FormatChoice::Cube => Target::Job(JobFormat::Cube),
            FormatChoice::Tau => Target::Job(JobFormat::Tau),
        })
    }

    fn check_destination(&self, target: &Target) -> Result<()> {
        if self.output == Path::new("-") {
            let is_to_terminal = io::stdout().is_terminal();
            match target {
                Target::Job(JobFormat::Tau) => bail!("tau is a folder of files; name one with -o"),
                Target::Sum(Format::Pprof) | Target::Job(JobFormat::Cube) if is_to_terminal => {
                    bail!("that is a binary format; name a file with -o")
                }
                _ => {}
            }
        }
        Ok(())
    }
}
