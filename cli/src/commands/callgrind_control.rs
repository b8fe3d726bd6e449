//! What emul is under the name `callgrind_control`: `emul control`, with that script's options.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::Parser;
use emul_emulator::remote::{Order, Remote};

use super::FAILED;
use super::control::print_reply;
use super::output::tell;

pub(crate) const NAME: &str = "callgrind_control";

/// Observe and control programs that are running under emul.
#[derive(Parser)]
#[command(name = NAME, version, group = clap::ArgGroup::new("order").multiple(false))]
struct Arguments {
    /// Show how far each has come
    #[arg(short, long)]
    stat: bool,
    /// The same
    #[arg(short, long)]
    long: bool,
    /// Show each thread's stack
    #[arg(short, long)]
    back: bool,
    /// Show the count of instructions, which is the only one known before a dump
    #[arg(short, value_name = "EVENTS", num_args = 0..=1)]
    events: Option<Option<String>>,
    /// Write the costs so far, perhaps with a description
    #[arg(short, long, value_name = "TEXT", num_args = 0..=1, require_equals = true, group = "order")]
    dump: Option<Option<String>>,
    /// Discard the costs so far
    #[arg(short, long, group = "order")]
    zero: bool,
    /// End the program, which writes its profile
    #[arg(short, long, group = "order")]
    kill: bool,
    /// Start or stop counting
    #[arg(short, long, value_parser = ["on", "off"], group = "order")]
    instr: Option<String>,
    /// Is ignored
    #[arg(long, value_name = "PREFIX")]
    vgdb_prefix: Option<String>,
    /// The default is all of your processes that emul is running
    #[arg(value_name = "PID|PROGRAM")]
    targets: Vec<String>,
}

pub(crate) fn run(words: &[OsString]) -> u8 {
    control(Arguments::parse_from(words)).unwrap_or_else(|error| {
        tell(&format!("{error:#}"));
        FAILED
    })
}

fn control(mut arguments: Arguments) -> Result<u8> {
    // Events have capitals, so anything else after `-e` is a target.
    let is_target = |word: &String| !word.starts_with(|first: char| first.is_ascii_uppercase());
    arguments.targets.extend(arguments.events.clone().flatten().filter(is_target));
    let pids = find(&arguments.targets)?;
    if pids.is_empty() {
        print_reply("No active callgrind runs detected.")?;
    }
    let mut status = 0;
    for pid in pids {
        if let Err(error) = visit(pid, &arguments) {
            tell(&format!("{error:#}"));
            status = FAILED;
        }
    }
    Ok(status)
}

fn visit(pid: i32, arguments: &Arguments) -> Result<()> {
    let run = Remote::connect(pid)?;
    let status = run.ask(pid, &Order::Status)?;
    let is_long = arguments.stat || arguments.long || arguments.events.is_some();
    let shown = if is_long { &status } else { status.lines().next().unwrap_or_default() };
    print_reply(&format!("PID {pid}: {shown}"))?;
    if arguments.back {
        print_reply(&run.ask(pid, &Order::Backtrace)?)?;
    }
    let order = match arguments {
        Arguments { dump: Some(label), .. } => Order::dump(label.as_deref()),
        Arguments { instr: Some(state), .. } => Order::Instrument { on: state == "on" },
        Arguments { zero: true, .. } => Order::Zero,
        Arguments { kill: true, .. } => Order::Kill,
        _ => return Ok(()),
    };
    run.ask(pid, &order)?;
    print_reply("  OK.")
}

fn find(targets: &[String]) -> Result<Vec<i32>> {
    let mut pids = if targets.is_empty() { Remote::all_processes() } else { Vec::new() };
    for target in targets {
        let found = target.parse().map_or_else(|_| running(target), |pid| vec![pid]);
        ensure!(!found.is_empty(), "no program called {target} is running under emul");
        pids.extend(found);
    }
    pids.sort_unstable();
    pids.dedup();
    Ok(pids)
}

/// The processes in which emul runs a program of this name.
fn running(name: &str) -> Vec<i32> {
    let is_meant = |&pid: &i32| {
        let status = Remote::connect(pid).and_then(|run| run.ask(pid, &Order::Status));
        let program = status.as_deref().ok().and_then(|it| it.split_whitespace().next());
        program.is_some_and(|it| Path::new(it).file_name() == Path::new(name).file_name())
    };
    Remote::all_processes().into_iter().filter(is_meant).collect()
}
