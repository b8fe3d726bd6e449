//! `emul report --heap`.

use std::cmp::Reverse;

use emul_cachesim::Event;
use emul_profile::{Loaded, Sums};
use rustc_hash::FxHashMap;
use serde_json::{Map, Value, json};

use crate::analysis::stacks::{NodeId, ROOT};
use crate::analysis::{Analysis, FrameId, Grain, Line};
use crate::metric::Metrics;
use crate::text::{Cell, Column, Style, Terminal, TextTable};
use crate::text::{compact, counted, grouped, percent, shorten};
use crate::{Error, JSON_VERSION, View};

const EVENTS: [Event; 6] = {
    use Event::*;
    [Allocations, AllocatedBytes, PeakHeap, UnfreedBytes, Temporaries, Lifetimes]
};
/// The text has the stacks of this many lines, and this many frames of each.
const STACKS_SHOWN: usize = 3;
const FRAMES_SHOWN: usize = 8;
const LONGEST_NAME: usize = 80;

pub struct HeapReport {
    command: String,
    sorted_by: String,
    totals: Amounts,
    /// The costliest first.
    sites: Vec<Site>,
    notes: Vec<String>,
}

/// In the order of [`EVENTS`].
type Amounts = [u64; EVENTS.len()];

struct Site {
    amounts: Amounts,
    /// In the event that ranks the sites.
    cost: u64,
    /// Its costliest stack, from the site itself outwards, and the part of `cost` that is on it.
    stack: Vec<Position>,
    stack_cost: u64,
}

struct Position {
    function: String,
    file: Option<String>,
    line: u32,
    brief: String,
}

impl HeapReport {
    pub fn new(loaded: &Loaded, view: &View, sort: Option<&str>) -> Result<Self, Error> {
        let (events, names) = (&loaded.profile.events, EVENTS.map(|it| it.name().to_owned()));
        events.column(Event::Allocations.name()).ok_or(Error::NotMeasured("--heap=yes"))?;
        let sort = sort.unwrap_or(Event::AllocatedBytes.name());
        if !names.iter().any(|name| name.eq_ignore_ascii_case(sort)) {
            return Err(Error::UnknownEvent { name: sort.to_owned(), known: names.join(", ") });
        }
        let metrics = Metrics::led_by(events, Some(sort))?.and(events, &names)?;
        let mine = View { is_mine_only: true, ..view.clone() };
        let analysis = Analysis::new(loaded, &mine, metrics.clone(), Grain::Line);
        // An installed program has no lines of the user's, so the allocator's callers stand in.
        let has_mine = analysis.frames.ids().any(|id| analysis.frames[id].is_mine);
        Ok(match has_mine || view.is_mine_only {
            true => Self::of(&analysis),
            false => Self::of(&Analysis::new(loaded, view, metrics, Grain::Line)),
        })
    }

    fn of(analysis: &Analysis) -> Self {
        let (stacks, metrics) = (analysis.stacks(), analysis.metrics.shown());
        let columns = EVENTS.map(|event| metrics.iter().position(|it| it.name == event.name()));
        let amounts = |costs: &[u64]| columns.map(|column| column.map_or(0, |at| costs[at]));
        let mut sums = Sums::new(metrics.len());
        let mut costliest = FxHashMap::<(FrameId, Line), (u64, NodeId)>::default();
        for (&(node, line), costs) in stacks.samples.iter() {
            let key = (stacks.nodes[node].frame, line);
            sums.add(key, costs);
            let best = costliest.entry(key).or_insert((costs[0], node));
            *best = (*best).max((costs[0], node));
        }
        let site = |(key, costs): (&(FrameId, Line), &[u64])| {
            let (stack_cost, node) = costliest[key];
            let stack = stack_at(analysis, node, key.1);
            Site { amounts: amounts(costs), cost: costs[0], stack, stack_cost }
        };
        let mut sites: Vec<Site> = sums.table().iter().map(site).collect();
        sites.sort_by_key(|site| Reverse((site.cost, site.amounts)));
        Self {
            command: analysis.loaded.profile.header.command.clone(),
            sorted_by: metrics[0].name.clone(),
            totals: amounts(analysis.shown_totals()),
            sites,
            notes: analysis.notes().into_iter().chain(note_on_sums(analysis.loaded)).collect(),
        }
    }

    pub fn text(&self, top: Option<usize>, terminal: Terminal) -> String {
        let [blocks, bytes, peak, unfreed, ..] = self.totals;
        let summary = format!(
            "{} of {}; {} in use at the peak, and {} at the end",
            counted(blocks, "allocation"),
            counted(bytes, "byte"),
            grouped(peak),
            grouped(unfreed),
        );
        let mut out = terminal.line(Style::Strong, &self.command);
        out += &(terminal.paragraph(Style::Plain, &summary) + "\n");
        let shown = &self.sites[..top.unwrap_or(usize::MAX).min(self.sites.len())];
        let total = self.sites.iter().fold(0, |sum, site| site.cost.saturating_add(sum));
        out += &self.table(shown, total).render(terminal);
        out += &super::more(self.sites.len() - shown.len());
        let has_callers = |site: &&Site| site.stack.len() > 1 && site.cost > 0;
        for site in shown.iter().take(STACKS_SHOWN).filter(has_callers) {
            out += &self.stack_text(site, terminal);
        }
        out + &terminal.notes(&self.notes)
    }

    fn table(&self, sites: &[Site], total: u64) -> TextTable {
        let mut table = TextTable::new(vec![
            Column::number("Share"),
            Column::number("Allocations"),
            Column::number("Bytes"),
            Column::number("At peak"),
            Column::number("At end").optional(1),
            Column::number("Temporary").optional(0),
            Column::number("Lifetime").optional(2),
            Column::path("Line"),
            Column::function("Function"),
        ]);
        for site in sites {
            let [blocks, bytes, peak, unfreed, temporaries, lifetimes] = site.amounts;
            table.push(vec![
                Cell::styled(percent(site.cost, total), Style::of_share(site.cost, total)),
                grouped(blocks).into(),
                grouped(bytes).into(),
                grouped(peak).into(),
                compact(unfreed).into(),
                percent(temporaries, blocks).into(),
                compact(lifetimes / blocks.max(1)).into(),
                (&site.stack[0].brief).into(),
                (&site.stack[0].function).into(),
            ]);
        }
        table
    }

    fn stack_text(&self, site: &Site, terminal: Terminal) -> String {
        let (share, place) = (percent(site.stack_cost, site.cost), &site.stack[0].brief);
        let title = format!("{share} of the {} at {place} are on this stack:", self.sorted_by);
        let frames = site.stack.iter().take(FRAMES_SHOWN);
        let frames =
            frames.map(|it| format!("  {}  {}", shorten(&it.function, LONGEST_NAME), it.brief));
        let rest = site.stack.len().saturating_sub(FRAMES_SHOWN);
        let rest = (rest > 0).then(|| format!("  and {rest} more"));
        let lines = frames.chain(rest).map(|line| terminal.line(Style::Plain, &line));
        format!("\n{}{}", terminal.line(Style::Strong, &title), String::from_iter(lines))
    }

    pub fn json(&self) -> Value {
        let by_event = |amounts: Amounts| -> Map<String, Value> {
            EVENTS.iter().map(|it| it.name().to_owned()).zip(amounts.map(Value::from)).collect()
        };
        let position = |it: &Position| json!({ "function": it.function, "file": it.file, "line": (it.line != 0).then_some(it.line) });
        let sites = self.sites.iter().map(|site| {
            let mut fields = position(&site.stack[0]);
            fields["totals"] = by_event(site.amounts).into();
            fields["callers"] = site.stack[1..].iter().map(position).collect();
            fields
        });
        json!({
            "version": JSON_VERSION,
            "command": self.command,
            "sort": self.sorted_by,
            "totals": by_event(self.totals),
            "sites": sites.collect::<Value>(),
            "notes": self.notes,
        })
    }
}

/// Innermost first, from `line` of the node's function.
fn stack_at(analysis: &Analysis, node: NodeId, line: Line) -> Vec<Position> {
    let (nodes, frames) = (&analysis.stacks().nodes, &analysis.frames);
    let caller = |&(node, _): &(NodeId, Line)| Some((nodes[node].parent, nodes[node].site));
    let stack = std::iter::successors(Some((node, line)), caller).take_while(|it| it.0 != ROOT);
    let position = |(node, line): (NodeId, Line)| Position {
        function: frames.name(nodes[node].frame).into_owned(),
        file: frames.known(line.file).map(String::from),
        line: line.number,
        brief: frames.brief_place(nodes[node].frame, line),
    };
    stack.map(position).collect()
}

fn note_on_sums(loaded: &Loaded) -> Option<String> {
    let text =
        "Each process and each part has a peak and an end of its own, and those are added up.";
    (loaded.files.len() > 1).then(|| text.to_owned())
}
