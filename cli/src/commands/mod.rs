//! The subcommands other than `run`. Each has a file with its `Arguments` and a `run` function
//! that returns the exit status.

mod annotate;
pub(crate) mod callgrind_control;
mod check;
mod control;
mod diff;
mod export;
mod generate;
mod inputs;
mod machines;
mod merge;
mod output;
mod report;
mod scale;
mod shim;
mod tau_folder;
mod view;
mod viewing;

use std::ffi::OsString;

use clap::{Parser, Subcommand};

/// The status of a subcommand that could not do its job; 1 is kept for a regression.
const FAILED: u8 = 2;

#[derive(Parser)]
#[command(name = "emul", bin_name = "emul", disable_help_subcommand = true)]
struct Invocation {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show where a profile's cost is, by function, line or call
    Report(report::Arguments),
    /// Show a profile's costs beside source lines or instructions
    Annotate(annotate::Arguments),
    /// Open a profile in the browser
    View(view::Arguments),
    /// Write a profile as an HTML page, a flame graph, or for another viewer
    Export(export::Arguments),
    /// Compare two profiles, and fail on a regression
    Diff(diff::Arguments),
    /// Run the benchmarks in emul.toml, and compare them with their baseline
    Check(check::Arguments),
    /// Predict a parallel program's speed-up, and say what limits it
    Scale(scale::Arguments),
    /// Dump, zero, start or stop the counts of a running program
    Control(control::Arguments),
    /// Sum profiles into one
    Merge(merge::Arguments),
    /// List the machines that cycles can be estimated for
    Machines(machines::Arguments),
    /// Make links named `valgrind` and `callgrind_control`, for tools that start those
    Shim(shim::Arguments),
    /// Print the man page or a shell's completions
    Generate(generate::Arguments),
}

pub(crate) fn exists(name: &str) -> bool {
    Command::has_subcommand(name)
}

/// Adds the subcommands to a parser's help.
pub(crate) fn list_in(parser: clap::Command) -> clap::Command {
    Command::augment_subcommands(parser).disable_help_subcommand(true)
}

/// Runs the subcommand that `arguments[1]` names.
pub(crate) fn dispatch(arguments: &[OsString]) -> u8 {
    let outcome = match Invocation::parse_from(arguments).command {
        Command::Report(arguments) => report::run(&arguments),
        Command::Annotate(arguments) => annotate::run(&arguments),
        Command::View(arguments) => view::run(&arguments),
        Command::Export(arguments) => export::run(&arguments),
        Command::Diff(arguments) => diff::run(&arguments),
        Command::Check(arguments) => check::run(&arguments),
        Command::Scale(arguments) => scale::run(&arguments),
        Command::Control(arguments) => control::run(&arguments),
        Command::Merge(arguments) => merge::run(&arguments),
        Command::Machines(arguments) => machines::run(&arguments),
        Command::Generate(arguments) => generate::run(&arguments),
        Command::Shim(arguments) => shim::run(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        output::tell(&format!("{error:#}"));
        FAILED
    })
}
