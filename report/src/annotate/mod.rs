//! `emul annotate`: costs beside the source lines or the instructions that have them.

mod assembly;
mod choice;
mod files;
mod source;

use emul_profile::Loaded;

use crate::analysis::{Analysis, FrameId, Grain};
use crate::loops::Remark;
use crate::metric::Metrics;
use crate::text::{Cell, Column, Style, Terminal, TextTable, grouped, percent};
use crate::{Error, View, tables};
use choice::Choice;
pub(crate) use files::Files;
pub use files::{Remap, Search};
pub(crate) use source::{Lines, with_context};

/// Without a function named, lines under this share of the total are not worth the screen.
const HOT_SHARE: f64 = 0.005;
/// The width of a share, an address or a line's number and its calls, and what a remark needs.
const OTHER_COLUMNS: usize = 28;
const LEAST_ROOM: usize = 30;

#[derive(Clone, Debug)]
pub struct Options {
    pub view: View,
    pub search: Search,
    /// Without one, the `top` costliest.
    pub function: Option<String>,
    pub top: Option<usize>,
    pub sort: Option<String>,
    pub show: Vec<String>,
    /// How many lines to show around those with a cost.
    pub context: u32,
    pub shows_instructions: bool,
}

pub fn annotate(loaded: &Loaded, options: &Options, terminal: Terminal) -> Result<String, Error> {
    let events = &loaded.profile.events;
    let metrics = Metrics::led_by(events, options.sort.as_deref())?.and(events, &options.show)?;
    let analysis =
        Analysis::new(loaded, &options.view, metrics.and_instructions(events), Grain::Function);
    let files = Files::new(loaded, &options.search);
    let (Choice { functions, passed_over }, least) = match &options.function {
        Some(name) => (Choice::of(vec![analysis.find_function(name)?]), 0),
        None => {
            let least = (analysis.totals[0] as f64 * HOT_SHARE) as u64;
            (Choice::costliest(&analysis, &files, least, options), least)
        }
    };
    // Room for the columns of numbers, each with its gap.
    let numbers =
        analysis.totals[..analysis.metrics.shown().len()].iter().map(|&it| grouped(it).len() + 2);
    let numbers = numbers.sum::<usize>() + OTHER_COLUMNS;
    let room = terminal.width.map(|width| width.saturating_sub(numbers).max(LEAST_ROOM));
    let remarks = Remark::all(&analysis, room, options.function.is_some());
    let tables = match options.shows_instructions {
        true => assembly::tables(&analysis, &files, &functions, &remarks)?,
        false => source::tables(&analysis, &files, &functions, least, options.context, &remarks),
    };

    let mut out = tables::heading(&analysis, terminal);
    for (&function, sections) in functions.iter().zip(tables) {
        out += "\n";
        out += &title(&analysis, function, terminal);
        for Section { path, warning, table } in sections {
            out += &terminal.paragraph(Style::Faint, &path);
            out.extend(warning.map(|warning| terminal.paragraph(Style::Warm, &warning)));
            out += &table.render(terminal);
        }
    }
    out.extend(choice::mention(&analysis, &passed_over, terminal));
    Ok(out + &terminal.notes(&analysis.notes()))
}

/// The part of a function that is in one file.
struct Section {
    path: String,
    warning: Option<String>,
    table: TextTable,
}

fn title(analysis: &Analysis, function: FrameId, terminal: Terminal) -> String {
    let (functions, total) = (analysis.functions(), analysis.totals[0]);
    let mut shares =
        format!("{} self", percent(functions.exclusive.row(function.index())[0], total));
    if analysis.has_inclusive() {
        shares +=
            &format!(", {} incl.", percent(functions.inclusive.row(function.index())[0], total));
    }
    let suffix = if analysis.frames[function].is_inlined { " (inlined)" } else { "" };
    let mut table = TextTable::new(vec![Column::function(""), Column::label("")]);
    let name = Cell::styled(analysis.frames.name(function), Style::Strong).suffixed(suffix);
    table.push(vec![name, shares.into()]);
    table.render(terminal)
}

/// The leading event with its share, then the others.
fn cost_columns(analysis: &Analysis) -> Vec<Column> {
    let mut columns: Vec<_> =
        analysis.metrics.shown().iter().map(|m| Column::number(&m.name)).collect();
    columns.insert(1, Column::number("%"));
    columns
}

/// `costs` may be empty.
fn cost_cells(analysis: &Analysis, costs: &[u64]) -> Vec<Cell> {
    let cost = |column: usize| costs.get(column).copied().filter(|&cost| cost > 0);
    let style = Style::of_share(cost(0).unwrap_or(0), analysis.totals[0]);
    let mut texts: Vec<_> =
        (0..analysis.metrics.shown().len()).map(|at| cost(at).map(grouped)).collect();
    texts.insert(1, cost(0).map(|cost| percent(cost, analysis.totals[0])));
    texts.into_iter().map(|text| Cell::styled(text.unwrap_or_default(), style)).collect()
}
