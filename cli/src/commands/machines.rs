//! `emul machines`: the machines that cycles can be estimated for.

use std::ffi::OsString;
use std::io::{ErrorKind, Write, stdout};

use anyhow::Result;
use emul_cachesim::{Geometry, Machine};
use emul_report::text::{Cell, Column, Terminal, TextTable};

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
    let [d1, l2, ll] = ["D1", "L2", "LL"].map(Column::number);
    let mut table = TextTable::new(vec![Column::label("Name"), d1, l2, ll, Column::label("Core")]);
    for name in Machine::preset_names().chain([machine::HOST]) {
        let Machine { caches, l2, description, .. } = machine::load(name.as_ref())?;
        let [d1, l2, ll] = [caches.d1, l2, caches.ll].map(size);
        table.push([name, &d1, &l2, &ll, &description].map(Cell::from).into());
    }
    let text = table.render(Terminal { width: None, has_colour: false });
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
