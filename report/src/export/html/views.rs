//! The page's other views. Their data is the JSON of the reports that they show, cut to size.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use super::super::{Options, parallel};
use super::costliest;
use crate::View;
use crate::analysis::Analysis;
use crate::loops::LoopsReport;
use crate::measured::HeapReport;
use crate::text::printable;

const MAX_LOOPS: usize = 500;
const MAX_HEAP_SITES: usize = 1000;
const MAX_CALLERS: usize = 30;

/// By file, the lines that the views lead to.
pub(super) type Links = BTreeMap<String, BTreeSet<u32>>;

/// Each is `null` if the run did not measure it.
#[derive(Serialize)]
pub(super) struct Views {
    threads: Value,
    loops: Value,
    heap: Value,
    #[serde(skip)]
    pub links: Links,
}

impl Views {
    pub(super) fn of(analysis: &Analysis, options: &Options) -> Self {
        let mut links = Links::new();
        let views = [
            parallel::data(analysis, options.scaling.as_ref()),
            loops(analysis).unwrap_or_default(),
            heap(analysis).unwrap_or_default(),
        ];
        let [threads, loops, heap] = views.map(|mut view| {
            prepare(&mut view, &mut links);
            view
        });
        Self { threads, loops, heap, links }
    }
}

/// Makes every text printable, and takes whatever has a `file` and a `line` for a link.
fn prepare(value: &mut Value, links: &mut Links) {
    match value {
        Value::String(text) => {
            if let Cow::Owned(escaped) = printable(text) {
                *text = escaped;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| prepare(item, links)),
        Value::Object(fields) => {
            let file = fields.get("file").and_then(Value::as_str);
            if let Some((file, line)) = file.zip(fields.get("line").and_then(Value::as_u64)) {
                links.entry(file.to_owned()).or_default().insert(line as u32);
            }
            fields.values_mut().for_each(|field| prepare(field, links));
        }
        _ => {}
    }
}

/// Takes a report's rows out of it, unless it has none, and leaves their `count`.
fn take_rows(report: &mut Value, name: &str, analysis: &Analysis) -> Option<Vec<Value>> {
    let rows = std::mem::take(report[name].as_array_mut().filter(|rows| !rows.is_empty())?);
    report["count"] = rows.len().into();
    let notes = report["notes"].take();
    notes.as_array().into_iter().flatten().flat_map(Value::as_str).for_each(|it| analysis.note(it));
    Some(rows)
}

fn loops(analysis: &Analysis) -> Option<Value> {
    // Loops are not kept by stack, so nothing can filter them.
    let view = View { focus: None, ignore: None, filter: None, ..analysis.view.clone() };
    let mut report = LoopsReport::new(analysis.loaded, &view).ok()?.json();
    let loops = take_rows(&mut report, "loops", analysis)?;
    report["loops"] = loops.into_iter().take(MAX_LOOPS).collect();
    Some(report)
}

fn heap(analysis: &Analysis) -> Option<Value> {
    let mut report = HeapReport::new(analysis.loaded, analysis.view, None).ok()?.json();
    let sites = take_rows(&mut report, "sites", analysis)?;
    let share = |site: &Value, event: &str| {
        let [part, whole] = [site, &report].map(|it| it["totals"][event].as_f64().unwrap_or(0.0));
        part / whole.max(1.0)
    };
    let events = ["allocations", "allocated_bytes", "peak_heap", "unfreed_bytes"];
    let mut sites = costliest(sites, MAX_HEAP_SITES, |site| {
        events.iter().map(|event| share(site, event)).fold(0.0, f64::max)
    });
    sites.sort_by_key(|site| std::cmp::Reverse(site["totals"]["allocated_bytes"].as_u64()));
    for site in &mut sites {
        let callers = site["callers"].as_array_mut()?;
        let depth = callers.len();
        callers.truncate(MAX_CALLERS);
        site["depth"] = depth.into();
    }
    report["sites"] = sites.into();
    Some(report)
}
