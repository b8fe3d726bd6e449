//! One self-contained page. These modules gather its data, which `page/profile/data.js` describes,
//! and `page/` holds what shows it.
//!
//! Every list is cut to what matters most to any event, so that the page opens at once however
//! large the profile is. Each comes with its whole length, so that the page can say so.

mod bundle;
mod comparison;
mod functions;
mod sources;
mod views;

use emul_profile::Loaded;
use serde::Serialize;
use serde_json::{Value, json};

use self::comparison::Comparison;
use self::functions::{Function, Listed};
use self::sources::{Source, Sources};
use self::views::Views;
use super::flame::bars;
use super::{Options, escape_markup};
use crate::analysis::Analysis;
use crate::annotate::{Files, Lines};
use crate::text::{grouped, printable};
use crate::{Inlined, View};

const MAX_BARS: usize = 20_000;

type Bar<'a> = (usize, usize, &'a [u64], Option<&'a [u64]>);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Data<'a> {
    #[serde(flatten)]
    heading: Value,
    #[serde(flatten)]
    views: &'a Views,
    functions: Vec<Function<'a>>,
    function_count: usize,
    sources: Vec<Source>,
    edges: Vec<(usize, usize, u64, &'a [u64])>,
    bars: Vec<Bar<'a>>,
    bar_count: usize,
    notes: Vec<String>,
}

pub(super) fn render(analysis: &Analysis, base: Option<&Analysis>, options: &Options) -> String {
    let views = Views::of(analysis, options);
    let (bars, bar_count) = bars(analysis, base, MAX_BARS);
    let comparison = base.map(|base| Comparison::new(base, analysis));
    let (lines, files) = (Lines::new(analysis), Files::new(analysis.loaded, &options.search));
    let mut sources = Sources::new(analysis, &lines, &views.links);

    let changed = comparison.iter().flat_map(|it| it.most_changed());
    let needed = bars.iter().map(|bar| bar.frame).chain(changed).chain(sources.linked_functions());
    let listed = Listed::new(analysis, needed);
    let mut functions = listed.functions();
    for (function, &id) in functions.iter_mut().zip(&listed.ids) {
        function.excerpts = sources.take(id);
        function.old = comparison.as_ref().and_then(|it| it.old(id));
    }
    functions.extend(comparison.iter().flat_map(Comparison::gone));
    let function_count = listed.count + comparison.as_ref().map_or(0, Comparison::gone_count);
    if functions.len() < function_count {
        let [kept, all] = [functions.len(), function_count].map(|count| grouped(count as u64));
        analysis.note(format!("This page has the {kept} costliest of {all} functions."));
    }

    let bars = bars.iter().map(|bar| {
        (listed.index(bar.frame), bar.depth, trimmed(&bar.costs), bar.base.as_deref().map(trimmed))
    });
    let data = Data {
        heading: heading(analysis, base),
        functions,
        function_count,
        sources: sources.finish(&files),
        edges: listed.edges(),
        bars: bars.collect(),
        bar_count,
        notes: analysis.notes(),
        views: &views,
    };
    let json = serde_json::to_string(&data).expect("every key is text");
    bundle::page(&analysis.loaded.profile.header.command, &json)
}

/// What the top of the page shows.
fn heading(analysis: &Analysis, base: Option<&Analysis>) -> Value {
    let (header, metrics) = (&analysis.loaded.profile.header, &analysis.metrics);
    let events =
        metrics.shown().iter().map(|it| json!({ "name": it.name, "description": it.description }));
    let rates = metrics.rates.iter();
    let rates =
        rates.map(|it| json!({ "title": it.title, "misses": it.misses, "attempts": it.attempts }));
    let model = header.descriptions.iter().filter(|it| it.is_of_model());
    let base = base.map(|base| {
        json!({
            "name": name_of(base.loaded),
            "command": printable(&base.loaded.profile.header.command),
            "shownTotals": base.shown_totals(),
            "hasInclusive": base.has_calls() && analysis.has_calls(),
        })
    });
    json!({
        "command": printable(&header.command),
        "name": name_of(analysis.loaded),
        "model": model.map(|it| format!("{}: {}", it.key, it.value)).collect::<Value>(),
        "events": events.collect::<Value>(),
        "rates": rates.collect::<Value>(),
        "totals": analysis.totals,
        "shownTotals": analysis.shown_totals(),
        "filters": filters(analysis.view),
        "base": base,
    })
}

fn name_of(loaded: &Loaded) -> String {
    let first = loaded.files.first().map(|file| file.display().to_string()).unwrap_or_default();
    match loaded.files.len() {
        ..2 => printable(&first).into(),
        count => format!("{} and {} more", printable(&first), grouped(count as u64 - 1)),
    }
}

/// The options that change what counts, each with its meaning.
fn filters(view: &View) -> Vec<(String, &'static str)> {
    let View { focus, ignore, is_mine_only, filter, inlined, my_folders: _ } = view;
    let file = filter.as_ref().map(|filter| filter.path().display());
    let filters = [
        focus.as_ref().map(|it| {
            (format!("--focus={}", it.text()), "Only stacks with a matching function count.")
        }),
        ignore.as_ref().map(|it| {
            (format!("--ignore={}", it.text()), "Stacks with a matching function do not count.")
        }),
        file.map(|file| (format!("--filter={file}"), "What it excludes is charged to its caller.")),
        is_mine_only
            .then(|| ("--mine".into(), "Library code is charged to your line that called it.")),
        match inlined {
            Inlined::Mine => None,
            Inlined::All => Some(("--inlined=all".into(), "Inlined library functions appear too.")),
            Inlined::None => Some(("--inlined=none".into(), "Inlined code counts where it runs.")),
        },
    ];
    let named = filters.into_iter().flatten();
    named.map(|(option, meaning)| (printable(&option).into(), meaning)).collect()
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
