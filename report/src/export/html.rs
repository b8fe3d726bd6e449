//! One self-contained page. This file gathers its data; `page/` holds what shows it.
//!
//! Every list is cut to what matters most to any event, so that the page opens at once however
//! large the profile is. Of the sources it holds only the lines around those with a cost.

use std::collections::BTreeSet;

use emul_profile::diff::{Change, Diff, FunctionChange, Summary};
use emul_profile::{Event, Events, NameId, stable_name};
use rustc_hash::FxHashMap;
use serde_json::{Map, Value, json};

use super::flame::bars;
use super::{Options, escape_markup, parallel};
use crate::analysis::stacks::{has_cost, largest_share};
use crate::analysis::{Analysis, FrameId, Line};
use crate::annotate::{Files, Lines, with_context};
use crate::text::{grouped, printable, shorten};

const MAX_BARS: usize = 20_000;
const MAX_FUNCTIONS: usize = 10_000;
const MAX_EDGES: usize = 40_000;
const MAX_CHANGES: usize = 3000;
const MAX_SOURCE_LINES: usize = 50_000;
const MAX_NAME_WIDTH: usize = 600;
const MAX_LINE_LENGTH: usize = 400;
const SHORT_NAME_WIDTH: usize = 64;
const CONTEXT_LINES: u32 = 3;

const TEMPLATE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
const SCRIPT: &str = concat!(
    include_str!("page/common.js"),
    include_str!("page/summary.js"),
    include_str!("page/flame.js"),
    include_str!("page/table.js"),
    include_str!("page/detail.js"),
    include_str!("page/threads.js"),
    include_str!("page/start.js"),
);

pub(super) fn render(analysis: &Analysis, base: Option<&Analysis>, options: &Options) -> String {
    // Inside a script element, nothing but `<` can end the data early.
    let data = data(analysis, base, options).to_string().replace('<', "\\u003c");
    let title = escape_markup(&analysis.loaded.profile.header.command);
    let values = [&title, STYLE, &data, SCRIPT, ""];
    TEMPLATE.split("@@").zip(values).flat_map(|(text, value)| [text, value]).collect()
}

fn data(analysis: &Analysis, base: Option<&Analysis>, options: &Options) -> Value {
    let parallel = parallel::data(analysis, options.scaling.as_ref());
    let bars = bars(analysis, base, MAX_BARS);
    let page = Page::new(analysis, bars.iter().map(|bar| bar.frame));
    let bars = bars.iter().map(|bar| {
        json!([
            page.indices[&bar.frame],
            bar.depth,
            trimmed(&bar.costs),
            bar.base.as_deref().map(trimmed)
        ])
    });
    let metrics = &analysis.metrics;
    let events =
        metrics.shown().iter().map(|it| json!({ "name": it.name, "description": it.description }));
    let rates = metrics.rates.iter();
    let rates =
        rates.map(|it| json!({ "title": it.title, "misses": it.misses, "attempts": it.attempts }));
    let (functions, sources) =
        page.functions_and_sources(&Files::new(analysis.loaded, &options.search));
    let descriptions =
        analysis.loaded.profile.header.descriptions.iter().filter(|it| it.is_of_model());
    json!({
        "command": printable(&analysis.loaded.profile.header.command),
        "model": descriptions.map(|it| format!("{}: {}", it.key, it.value)).collect::<Value>(),
        "events": events.collect::<Value>(),
        "rates": rates.collect::<Value>(),
        "totals": analysis.totals,
        "shownTotals": analysis.shown_totals(),
        "base": base.map(|base| json!({ "totals": base.totals, "changes": page.changes(base) })),
        "functions": functions,
        "sources": sources,
        "edges": page.edges(),
        "bars": bars.collect::<Value>(),
        "parallel": parallel,
        "notes": analysis.notes(),
    })
}

struct Page<'a> {
    analysis: &'a Analysis<'a>,
    /// The functions that the page has, and where each is among them.
    functions: Vec<FrameId>,
    indices: FxHashMap<FrameId, usize>,
}

impl<'a> Page<'a> {
    fn new(analysis: &'a Analysis, needed: impl Iterator<Item = FrameId>) -> Self {
        let inclusive = |id: &FrameId| analysis.functions().inclusive.row(id.index());
        let ran: Vec<FrameId> =
            analysis.frames.ids().filter(|id| has_cost(inclusive(id))).collect();
        let count = ran.len();
        let mut functions =
            costliest(ran, MAX_FUNCTIONS, |id| largest_share(inclusive(id), &analysis.totals));
        let mut indices: FxHashMap<FrameId, usize> = functions.iter().copied().zip(0..).collect();
        for frame in needed {
            indices.entry(frame).or_insert_with(|| {
                functions.push(frame);
                functions.len() - 1
            });
        }
        if functions.len() < count {
            let [kept, all] = [functions.len(), count].map(|count| grouped(count as u64));
            analysis.note(format!("This page has the {kept} costliest of {all} functions."));
        }
        Page { analysis, functions, indices }
    }

    fn functions_and_sources(&self, files: &Files) -> (Value, Value) {
        let lines = Lines::new(self.analysis);
        let mut sources = Sources { files, list: Vec::new(), indices: FxHashMap::default() };
        let mut budget = MAX_SOURCE_LINES;
        let excerpts = lines.excerpts(self.analysis, &self.functions);
        let functions = self.functions.iter().zip(excerpts).map(|(&id, excerpts)| {
            let mut function = self.function(id);
            let size: usize = excerpts.iter().map(|(_, excerpt)| excerpt.len()).sum();
            let Some(left) = budget.checked_sub(size) else { return function };
            budget = left;
            let known = excerpts.iter().filter(|(file, _)| *file != NameId::UNKNOWN);
            let excerpts = known.map(|(file, excerpt)| {
                let rows = excerpt
                    .iter()
                    .map(|(number, it)| json!([number, trimmed(it.own), trimmed(it.calls)]));
                let source = sources.add(*file, excerpt.keys().copied());
                json!({ "source": source, "lines": rows.collect::<Value>() })
            });
            function["excerpts"] = excerpts.collect();
            function
        });
        (functions.collect(), sources.finish(self.analysis))
    }

    fn function(&self, id: FrameId) -> Value {
        let (frames, functions) = (&self.analysis.frames, self.analysis.functions());
        let mut function = named(&frames.name(id));
        function["place"] =
            printable(&frames.brief_place(id, Line { file: frames[id].file, number: 0 })).into();
        function["object"] = json!(frames.known(frames[id].object).as_deref().map(printable));
        function["isMine"] = frames[id].is_mine.into();
        function["isInlined"] = frames[id].is_inlined.into();
        function["calls"] = functions.calls[id.index()].into();
        function["own"] = trimmed(functions.exclusive.row(id.index())).into();
        function["inclusive"] = trimmed(functions.inclusive.row(id.index())).into();
        function
    }

    fn edges(&self) -> Value {
        let index = |frame| self.indices.get(&FrameId::at(frame));
        let edges = self.analysis.functions().edges.iter();
        let edges = edges.filter_map(|(edge, costs)| {
            Some((index(edge.caller)?, index(edge.callee)?, edge.calls, costs))
        });
        let edges = costliest(edges.collect(), MAX_EDGES, |edge| {
            largest_share(edge.3, &self.analysis.totals)
        });
        edges
            .into_iter()
            .map(|(caller, callee, calls, costs)| json!([caller, callee, calls, trimmed(costs)]))
            .collect()
    }

    /// The same comparison as that of `emul diff`.
    fn changes(&self, base: &Analysis) -> Value {
        let analysis = self.analysis;
        let diff = Diff::between(
            &Summary::of(&base.loaded.profile),
            &Summary::of(&analysis.loaded.profile),
        );
        let events: Events = diff.events.iter().map(Event::named).collect();
        let projection = analysis.metrics.projection(&events);
        let project = |changes: &[Change], value: fn(&Change) -> u64| {
            let mut values: Vec<u64> = changes.iter().map(value).collect();
            values.resize(diff.events.len(), 0);
            projection.row(&values)
        };
        let size = |function: &&FunctionChange| {
            let sizes = [&function.exclusive, &function.inclusive]
                .map(|it| project(it, |c| c.old.abs_diff(c.new)));
            sizes.iter().map(|sizes| largest_share(sizes, &analysis.totals)).fold(0.0, f64::max)
        };
        let by_name = self.functions.iter().enumerate().rev();
        let by_name: FxHashMap<_, _> =
            by_name.map(|(at, &id)| (stable_name(&analysis.frames.symbol(id)), at)).collect();
        let changes = costliest(diff.functions.iter().collect(), MAX_CHANGES, size)
            .into_iter()
            .map(|function| {
                let sides =
                    |changes| json!([project(changes, |c| c.old), project(changes, |c| c.new)]);
                let mut change = named(&function.name);
                change["function"] = json!(by_name.get(&function.name));
                change["own"] = sides(&function.exclusive);
                change["inclusive"] = sides(&function.inclusive);
                change["calls"] = json!([function.calls.old, function.calls.new]);
                change
            });
        changes.collect()
    }
}

/// The source files of the page, with the lines that it needs of each.
struct Sources<'a> {
    files: &'a Files<'a>,
    list: Vec<(NameId, BTreeSet<u32>)>,
    indices: FxHashMap<NameId, usize>,
}

impl Sources<'_> {
    fn add(&mut self, file: NameId, numbers: impl Iterator<Item = u32>) -> usize {
        let index = *self.indices.entry(file).or_insert_with(|| {
            self.list.push((file, BTreeSet::new()));
            self.list.len() - 1
        });
        self.list[index].1.extend(numbers);
        index
    }

    fn finish(self, analysis: &Analysis) -> Value {
        let names = &analysis.frames.names;
        let sources = self.list.into_iter().map(|(file, numbers)| {
            let source = self.files.source(names.path(file));
            let warning = source.warning(numbers.last().copied().unwrap_or(0));
            let lines = with_context(numbers.into_iter(), CONTEXT_LINES, source.len()).into_iter().filter_map(|number| {
                let text: String = source.line(number)?.chars().take(MAX_LINE_LENGTH).collect();
                Some((number.to_string(), printable(&text).into()))
            });
            json!({ "path": printable(&names.text(file)), "warning": warning, "lines": lines.collect::<Map<_, _>>() })
        });
        sources.collect()
    }
}

fn named(name: &str) -> Value {
    let name = printable(name);
    let mut fields = json!({ "name": shorten(&name, MAX_NAME_WIDTH) });
    if name.len() > SHORT_NAME_WIDTH {
        fields["shortName"] = shorten(&name, SHORT_NAME_WIDTH).into();
    }
    fields
}

/// The page takes missing costs for zero.
fn trimmed(costs: &[u64]) -> &[u64] {
    &costs[..costs.iter().rposition(|&cost| cost > 0).map_or(0, |last| last + 1)]
}

fn costliest<Item>(mut items: Vec<Item>, count: usize, share: impl Fn(&Item) -> f64) -> Vec<Item> {
    // Shares are not negative, so their bits sort as they do.
    items.sort_by_cached_key(|item| std::cmp::Reverse(share(item).to_bits()));
    items.truncate(count);
    items
}
