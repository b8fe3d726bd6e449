//! `emul report`: where the cost is.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;

use anyhow::Result;
use emul_profile::{Detail, load};
use emul_report::loops::LoopsReport;
use emul_report::measured::{CallsReport, DataReport, HeapReport, IoReport, SyscallsReport};
use emul_report::ranks::{RanksReport, network_of, replay_measured_calls};
use emul_report::tables::{self, Grouping, Kind, Options};
use emul_report::threads::ThreadsReport;

use super::inputs::FileArguments;
use super::output::{self, Appearance};
use super::viewing::ViewArguments;

/// The options of a view other than `--mine`, which measurements know nothing of.
const BY_STACK: [&str; 4] = ["focus", "ignore", "inlined", "filter"];

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    Function,
    Line,
    File,
    Object,
    Thread,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  emul report\n  \
    emul report --mine --by line --sort D1m\n  \
    emul report callgrind.out.123 --callers-of malloc")]
pub(crate) struct Arguments {
    #[command(flatten)]
    files: FileArguments,
    /// What each row is [default: function]
    #[arg(long, value_name = "WHAT", group = "kind")]
    by: Option<By>,
    /// Show the call tree
    #[arg(long, group = "kind")]
    tree: bool,
    /// Show who calls a function, and what those calls cost
    #[arg(long, value_name = "FUNCTION", group = "kind")]
    callers_of: Option<String>,
    /// Show whom a function calls, and what those calls cost
    #[arg(long, value_name = "FUNCTION", group = "kind")]
    callees_of: Option<String>,
    /// Show the costliest loops, and what limits each
    #[arg(long, group = "kind", conflicts_with_all = ["focus", "ignore", "filter", "inclusive", "show", "sort"])]
    loops: bool,
    /// Compare the ranks of an MPI job [default for the files of several ranks]
    #[arg(long, group = "kind", conflicts_with_all = ["view", "inclusive", "show"])]
    ranks: bool,
    /// Compare the ranks, with their MPI calls replayed on this machine's network
    #[arg(long, value_name = "NAME|FILE", conflicts_with_all = ["view", "inclusive", "show"])]
    machine: Option<OsString>,
    /// Show what a run with --calls measured
    #[arg(long, group = "kind", conflicts_with = "view")]
    calls: bool,
    /// Show what a run with --io measured
    #[arg(long, group = "kind", conflicts_with_all = BY_STACK)]
    io: bool,
    /// Show the findings, waits, regions, locks and sharing of a run with --cores
    #[arg(long, group = "kind", conflicts_with_all = BY_STACK, conflicts_with_all = ["inclusive", "show", "sort"])]
    threads: bool,
    /// Show the misses by object of a run with --data
    #[arg(long, group = "kind", conflicts_with_all = BY_STACK, conflicts_with_all = ["inclusive", "show"])]
    data: bool,
    /// Show the allocations of a run with --heap, by your line
    #[arg(long, group = "kind", conflicts_with_all = ["inclusive", "show"])]
    heap: bool,
    /// Show what a run with --syscalls counted
    #[arg(long, group = "kind", conflicts_with_all = BY_STACK, conflicts_with_all = ["inclusive", "show", "sort"])]
    syscalls: bool,
    /// Rank by inclusive cost, which has that of callees in it
    #[arg(long)]
    inclusive: bool,
    /// The event to rank by; D1m, LLm and Bm sum each kind of miss [default: Cy, else Ir]
    #[arg(long, value_name = "EVENT")]
    sort: Option<String>,
    /// More events to show
    #[arg(long, value_name = "EVENT", value_delimiter = ',')]
    show: Vec<String>,
    /// How many rows to list, or 0 for all [default: 15, 40 in a tree, all with --json]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Leave out the branches of the tree that are under this share of the total
    #[arg(long, value_name = "PERCENT", default_value = "0.5", value_parser = percentage)]
    threshold: f64,
    /// Print JSON, with every event
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    view: ViewArguments,
    #[command(flatten)]
    appearance: Appearance,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("expected 0 to 100")
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8> {
    let usual_top = if arguments.tree { 40 } else { 15 };
    let options = Options {
        kind: arguments.kind(),
        view: arguments.view.view()?,
        sort: arguments.sort.clone(),
        show: arguments.show.clone(),
        by_inclusive: arguments.inclusive,
        top: output::top(arguments.top, (!arguments.json).then_some(usual_top)),
    };
    let (top, terminal) = (options.top, arguments.appearance.terminal());
    let files = arguments.files.files()?;
    let load = || load(&files, Detail::Lines, true);
    let measured = || load().map(|loaded| loaded.attributed(&options.view.my_folders));
    macro_rules! show {
        ($report:expr) => {
            if arguments.json { pretty($report.json()) } else { $report.text(top, terminal) }
        };
    }
    let text = if arguments.compares_ranks(&files, &options) {
        let machine = arguments.machine.as_deref().map(crate::machine::load).transpose()?;
        let network = machine.as_ref().map(network_of);
        show!(RanksReport::read(&files, arguments.sort.as_deref(), network)?)
    } else if arguments.loops {
        show!(LoopsReport::new(&load()?, &options.view)?)
    } else if arguments.calls {
        let mut loaded = load()?;
        replay_measured_calls(&mut loaded);
        show!(CallsReport::new(&loaded)?)
    } else if arguments.io {
        show!(IoReport::new(&measured()?)?)
    } else if arguments.threads {
        show!(ThreadsReport::new(&measured()?)?)
    } else if arguments.data {
        show!(DataReport::new(&measured()?, arguments.sort.as_deref())?)
    } else if arguments.heap {
        show!(HeapReport::new(&load()?, &options.view, arguments.sort.as_deref())?)
    } else if arguments.syscalls {
        show!(SyscallsReport::new(&measured()?)?)
    } else if arguments.json {
        pretty(tables::json(&load()?, &options)?)
    } else {
        tables::text(&load()?, &options, terminal)?
    };
    output::print(&text)?;
    Ok(0)
}

fn pretty(json: impl Display) -> String {
    format!("{json:#}\n")
}

impl Arguments {
    /// Any wish for a particular view is a wish for the sum.
    fn compares_ranks(&self, files: &[PathBuf], options: &Options) -> bool {
        let names_function = self.callers_of.is_some() || self.callees_of.is_some();
        let is_measured =
            self.calls || self.io || self.threads || self.data || self.heap || self.syscalls;
        let has_kind =
            self.by.is_some() || self.tree || self.loops || is_measured || names_function;
        let has_view = options.view.needs_stacks() || self.inclusive || !self.show.is_empty();
        self.ranks
            || !has_kind && !has_view && (self.machine.is_some() || RanksReport::suits(files))
    }

    fn kind(&self) -> Kind {
        match (&self.callers_of, &self.callees_of) {
            (Some(function), _) => Kind::CallersOf(function.clone()),
            (_, Some(function)) => Kind::CalleesOf(function.clone()),
            _ if self.tree => Kind::Tree { least_percent: self.threshold },
            _ => Kind::By(match self.by.unwrap_or(By::Function) {
                By::Function => Grouping::Function,
                By::Line => Grouping::Line,
                By::File => Grouping::File,
                By::Object => Grouping::Object,
                By::Thread => Grouping::Thread,
            }),
        }
    }
}
