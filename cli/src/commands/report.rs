//! `emul report`: where the cost is.

use std::path::PathBuf;

use anyhow::Result;
use emul_profile::{Detail, load};
use emul_report::tables::{self, Grouping, Kind, Options};

use super::output::{self, Appearance};
use super::viewing::ViewArguments;

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    Function,
    Line,
    File,
    Object,
    Thread,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  emul report callgrind.out.123\n  \
    emul report callgrind.out.123 --mine --by line --sort D1m\n  \
    emul report callgrind.out.123 --callers-of malloc")]
pub(crate) struct Arguments {
    /// Cachegrind or Callgrind files, from emul or Valgrind; several are summed
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// What each row is
    #[arg(long, value_name = "WHAT", default_value = "function", group = "kind")]
    by: By,
    /// Show the call tree
    #[arg(long, group = "kind")]
    tree: bool,
    /// Show who calls a function, and what those calls cost
    #[arg(long, value_name = "FUNCTION", group = "kind")]
    callers_of: Option<String>,
    /// Show whom a function calls, and what those calls cost
    #[arg(long, value_name = "FUNCTION", group = "kind")]
    callees_of: Option<String>,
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
        view: arguments.view.view(),
        sort: arguments.sort.clone(),
        show: arguments.show.clone(),
        by_inclusive: arguments.inclusive,
        top: output::top(arguments.top, (!arguments.json).then_some(usual_top)),
    };
    let loaded = load(&arguments.files, Detail::Lines, true)?;
    output::print(&match arguments.json {
        true => format!("{:#}\n", tables::json(&loaded, &options)?),
        false => tables::text(&loaded, &options, arguments.appearance.terminal())?,
    })?;
    Ok(0)
}

impl Arguments {
    fn kind(&self) -> Kind {
        match (&self.callers_of, &self.callees_of) {
            (Some(function), _) => Kind::CallersOf(function.clone()),
            (_, Some(function)) => Kind::CalleesOf(function.clone()),
            _ if self.tree => Kind::Tree { least_percent: self.threshold },
            _ => Kind::By(match self.by {
                By::Function => Grouping::Function,
                By::Line => Grouping::Line,
                By::File => Grouping::File,
                By::Object => Grouping::Object,
                By::Thread => Grouping::Thread,
            }),
        }
    }
}
