//! `emul control`: orders for a program that is running under emul.

use anyhow::Result;
use emul_emulator::remote::{Order, Remote, RemoteError};
use emul_report::text::printable;

use super::FAILED;
use super::output::{print, tell};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Write the costs so far as a part of the profile, and count on from zero
    Dump,
    /// Discard the costs so far
    Zero,
    /// Start counting, as after --instr-atstart=no
    Start,
    /// Stop counting, which lets the program run faster
    Stop,
    /// Say what the process runs, and how far it has come
    Status,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  emul -o server.out ./server &\n  \
                        emul control $! zero && ./load && emul control $! dump")]
pub(crate) struct Arguments {
    /// The process, as `ps` shows it
    #[arg(value_name = "PID", value_parser = clap::value_parser!(i32).range(1..))]
    pid: i32,
    action: Action,
    /// Act on its descendants too; for the run's first process, on all of the run
    #[arg(long)]
    tree: bool,
    /// Describe a dump, in its file's header
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8> {
    let Arguments { pid: root, action, tree, ref label } = *arguments;
    anyhow::ensure!(label.is_none() || matches!(action, Action::Dump), "--label is only for dump");
    let order = match action {
        Action::Dump => Order::dump(label.as_deref()),
        Action::Zero => Order::Zero,
        Action::Start => Order::Instrument { on: true },
        Action::Stop => Order::Instrument { on: false },
        Action::Status => Order::Status,
    };
    let (run, mut status) = (Remote::connect(root)?, 0);
    for pid in if tree { run.tree(root) } else { vec![root] } {
        match run.ask(pid, &order) {
            Ok(reply) => print_reply(&format!("{pid}: {reply}"))?,
            // It has written its profile, or runs natively now.
            Err(RemoteError::Ended(_) | RemoteError::NotEmulated(_)) if pid != root => {}
            Err(error) => {
                tell(&error.to_string());
                status = FAILED;
            }
        }
    }
    Ok(status)
}

/// A reply holds the program's own text, such as its arguments.
pub(super) fn print_reply(text: &str) -> Result<()> {
    print(&text.lines().map(|line| format!("{}\n", printable(line))).collect::<String>())
}
