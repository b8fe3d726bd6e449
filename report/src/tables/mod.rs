//! `emul report`: where the cost is, as a table or as JSON.
//!
//! Every kind of report is a list of [`Row`]s, which `text` and `json` each know how to show.

mod breakdown;
mod json;
mod neighbours;
mod route;
mod text;
mod tree;

use emul_profile::{Loaded, NameId};

use crate::analysis::{Analysis, FrameId, Grain, Line};
use crate::metric::Metrics;
use crate::text::Terminal;
use crate::{Error, View};
pub(crate) use text::heading;

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    By(Grouping),
    /// Leaves out what is less than this percentage of the total.
    Tree {
        least_percent: f64,
    },
    CallersOf(String),
    CalleesOf(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Function,
    Line,
    File,
    Object,
    Thread,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub kind: Kind,
    pub view: View,
    /// The event that ranks the rows.
    pub sort: Option<String>,
    /// More events to show.
    pub show: Vec<String>,
    pub by_inclusive: bool,
    /// How many rows to show; `None` for all.
    pub top: Option<usize>,
}

/// What a row is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Subject {
    /// With its costliest line, or in a list by line with the line in question.
    Function(FrameId, Line),
    File(NameId),
    Object(NameId),
    /// An index into [`Loaded::threads`].
    Thread(usize),
}

#[derive(Clone, Debug)]
struct Row {
    subject: Subject,
    exclusive: Option<Vec<u64>>,
    inclusive: Option<Vec<u64>>,
    calls: Option<u64>,
    /// In a tree.
    depth: Option<usize>,
}

#[derive(Clone, Debug, Default)]
struct Listing {
    /// The function whose callers or callees the rows are.
    about: Option<Row>,
    rows: Vec<Row>,
    /// How many rows `top` cut off.
    omitted: usize,
}

impl Row {
    fn new(subject: Subject) -> Self {
        Row { subject, exclusive: None, inclusive: None, calls: None, depth: None }
    }
}

pub fn text(loaded: &Loaded, options: &Options, terminal: Terminal) -> Result<String, Error> {
    let events = &loaded.profile.events;
    let metrics = Metrics::led_by(events, options.sort.as_deref())?.and(events, &options.show)?;
    let analysis = analyse(loaded, options, metrics.and_instructions(events).and_rates(events));
    let listing = list(&analysis, options)?;
    Ok(text::render(&analysis, options, &listing, terminal))
}

pub fn json(loaded: &Loaded, options: &Options) -> Result<serde_json::Value, Error> {
    let events = &loaded.profile.events;
    let metrics = Metrics::led_by(events, options.sort.as_deref())?.and(events, &options.show)?;
    let analysis = analyse(loaded, options, metrics.and_every_event(events));
    let listing = list(&analysis, options)?;
    Ok(json::render(&analysis, options, &listing))
}

fn analyse<'a>(loaded: &'a Loaded, options: &'a Options, metrics: Metrics) -> Analysis<'a> {
    let is_by_source = matches!(options.kind, Kind::By(Grouping::Line | Grouping::File));
    let grain = if is_by_source && options.by_inclusive { Grain::Line } else { Grain::Function };
    Analysis::new(loaded, &options.view, metrics, grain)
}

fn list(analysis: &Analysis, options: &Options) -> Result<Listing, Error> {
    let needs_calls = options.by_inclusive || !matches!(options.kind, Kind::By(_));
    if needs_calls && !analysis.has_inclusive() {
        return Err(Error::NoCalls);
    }
    match &options.kind {
        Kind::By(grouping) => breakdown::list(analysis, *grouping, options),
        Kind::Tree { least_percent } => Ok(tree::list(analysis, *least_percent, options.top)),
        Kind::CallersOf(name) => neighbours::list(analysis, name, true, options.top),
        Kind::CalleesOf(name) => neighbours::list(analysis, name, false, options.top),
    }
}

/// Sorts by cost, the greatest first, and cuts to `top`. Gives how many that cuts off.
fn rank<Item>(items: &mut Vec<Item>, top: Option<usize>, cost: impl Fn(&Item) -> u64) -> usize {
    items.sort_by_cached_key(|item| std::cmp::Reverse(cost(item)));
    let omitted = items.len().saturating_sub(top.unwrap_or(usize::MAX));
    items.truncate(items.len() - omitted);
    omitted
}
