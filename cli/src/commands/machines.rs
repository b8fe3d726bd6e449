//! `emul machines`: the machines that cycles can be estimated for.

use std::ffi::OsString;
use std::fmt::Write as _;
use std::io::{ErrorKind, Write, stdout};

use anyhow::Result;
use emul_cachesim::{Geometry, Machine};

use crate::machine;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  \
    emul machines zen4 > mine.toml && $EDITOR mine.toml && emul --machine=mine.toml ./program")]
pub(crate) struct Arguments {
    /// Print every parameter of this machine, as a machine file
    #[arg(value_name = "NAME|FILE")]
    machine: Option<OsString>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8> {
    let text = match &arguments.machine {
        Some(choice) => machine::load(choice)?.to_toml(),
        None => list()?,
    };
    match stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(0),
    }
}

fn list() -> Result<String> {
    let mut text = format!("{:<12}{:>8}{:>10}{:>8}  Core\n", "Name", "D1", "L2", "LL");
    for name in Machine::preset_names().chain([machine::HOST]) {
        let Machine { caches, l2, description, .. } = machine::load(name.as_ref())?;
        let [d1, l2, ll] = [caches.d1, l2, caches.ll].map(size);
        writeln!(text, "{name:<12}{d1:>8}{l2:>10}{ll:>8}  {description}")?;
    }
    Ok(
        text + "\nChoose one with --machine=NAME. `emul machines NAME` prints it as a file to edit.\n"
    )
}

fn size(cache: Geometry) -> String {
    match cache.size() >> 10 {
        kibibytes if kibibytes.is_multiple_of(1024) => format!("{} MiB", kibibytes >> 10),
        kibibytes => format!("{kibibytes} KiB"),
    }
}
