//! `emul export`: a profile as a page, a picture, or the input of another viewer.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use emul_profile::{AtomicFile, Detail, load};
use emul_report::export::{Format, Options, export, remove_arguments};

use super::output;
use super::viewing::{SearchArguments, ViewArguments};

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
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  emul export callgrind.out.123 -o profile.html\n  \
    emul export new.out --base old.out --format=flamegraph -o change.svg")]
pub(crate) struct Arguments {
    /// Cachegrind or Callgrind files, from emul or Valgrind; several are summed
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// What to write [default: what OUT's extension suggests]
    #[arg(long)]
    format: Option<FormatChoice>,
    /// Where to write it; - is standard output
    #[arg(short, long, value_name = "OUT", default_value = "-")]
    output: PathBuf,
    /// An earlier profile to compare with, in html or a flamegraph
    #[arg(long, value_name = "FILE")]
    base: Option<PathBuf>,
    /// The event to export; html and pprof hold all and start with this [default: Cy, else Ir]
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
    let mut options = Options {
        format: arguments.format()?,
        view: arguments.view.view()?,
        search: arguments.search.search(),
        event: arguments.event.clone(),
        scaling: None,
    };
    arguments.check_destination(options.format)?;
    let mut loaded =
        load(&arguments.files, Detail::Lines, true)?.attributed(&options.view.my_folders);
    let mut base =
        arguments.base.as_ref().map(|base| load(&[base], Detail::Lines, true)).transpose()?;
    if !arguments.with_arguments {
        base.iter_mut().chain([&mut loaded]).for_each(|it| remove_arguments(it, &mut options));
    }
    let exported = export(&loaded, base.as_ref(), &options)?;
    if arguments.output == Path::new("-") {
        output::print(&exported.bytes)?;
    } else {
        let written = AtomicFile::create(&arguments.output)
            .and_then(|mut file| file.write_all(&exported.bytes).and_then(|()| file.commit()));
        output::check_written(&arguments.output, written)?;
    }
    exported.notes.iter().for_each(|note| output::tell(note));
    Ok(0)
}

impl Arguments {
    fn format(&self) -> Result<Format> {
        let suggested = || match self.output.extension()?.to_str()? {
            "html" | "htm" => Some(FormatChoice::Html),
            "svg" => Some(FormatChoice::Flamegraph),
            "gz" | "pprof" => Some(FormatChoice::Pprof),
            "folded" => Some(FormatChoice::Folded),
            "json" => Some(FormatChoice::Speedscope),
            "dot" | "gv" => Some(FormatChoice::Dot),
            "pftrace" | "trace" => Some(FormatChoice::Perfetto),
            _ => None,
        };
        let choice = self.format.or_else(suggested);
        Ok(
            match choice.context(
                "give --format: html, flamegraph, pprof, folded, speedscope, dot or perfetto",
            )? {
                FormatChoice::Html => Format::Html,
                FormatChoice::Flamegraph => Format::Flamegraph,
                FormatChoice::Pprof => Format::Pprof,
                FormatChoice::Folded => Format::Folded,
                FormatChoice::Speedscope => Format::Speedscope,
                FormatChoice::Dot => Format::Dot,
                FormatChoice::Perfetto => Format::Perfetto,
            },
        )
    }

    fn check_destination(&self, format: Format) -> Result<()> {
        let is_to_terminal = self.output == Path::new("-") && std::io::stdout().is_terminal();
        if is_to_terminal && format == Format::Pprof {
            bail!("pprof is a binary format; name a file with -o");
        }
        let destination = self.output.canonicalize().ok().filter(|path| path.is_file());
        let mut inputs = self.files.iter().chain(&self.base);
        if destination.is_some() && inputs.any(|input| input.canonicalize().ok() == destination) {
            bail!("{} is the profile being read; choose another name", self.output.display());
        }
        Ok(())
    }
}
