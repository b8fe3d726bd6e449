//! What the subcommands that show profiles share: where their output goes and how it looks.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use emul_report::text::{Terminal, printable};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Colour {
    Auto,
    Always,
    Never,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Appearance")]
pub(super) struct Appearance {
    /// Never shorten names or drop columns to fit the terminal
    #[arg(long)]
    wide: bool,
    /// `auto` uses colour on a terminal, unless NO_COLOR is set
    #[arg(long, alias = "colour", value_name = "WHEN", default_value = "auto")]
    color: Colour,
}

impl Appearance {
    pub(super) fn terminal(&self) -> Terminal {
        let detected = Terminal::of_stdout();
        let has_colour = match self.color {
            Colour::Auto => detected.has_colour,
            Colour::Always => true,
            Colour::Never => false,
        };
        Terminal { width: detected.width.filter(|_| !self.wide), has_colour }
    }
}

/// `--top`, where 0 means all and `default` applies if it is not given.
pub(super) fn top(given: Option<usize>, default: Option<usize>) -> Option<usize> {
    given.or(default).filter(|&top| top > 0)
}

pub(super) fn print(text: &impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(text.as_ref()).and_then(|()| stdout.flush());
    check_written(Path::new("standard output"), written)
}

/// `-` stands for standard output.
pub(super) fn destination(path: &Path) -> &Path {
    if path == Path::new("-") { Path::new("/dev/stdout") } else { path }
}

/// Names the file in an error. A reader that has seen enough, such as `head`, is no error.
pub(super) fn check_written(path: &Path, result: io::Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.with_context(|| format!("cannot write {}", path.display())),
    }
}

/// For commands whose standard output may be their product.
pub(super) fn tell(message: &str) {
    // There is nowhere left to report that this failed.
    let _ = writeln!(io::stderr(), "emul: {}", printable(message));
}
