//! A report as JSON, which `docs/reports.md` describes.

use serde_json::{Map, Value, json};

use super::{Grouping, Kind, Listing, Options, Row, Subject};
use crate::JSON_VERSION;
use crate::analysis::Analysis;

pub(super) fn render(analysis: &Analysis, options: &Options, listing: &Listing) -> Value {
    let events = analysis.metrics.shown().iter().map(|metric| metric.name.as_str());
    json!({
        "version": JSON_VERSION,
        "report": match options.kind {
            Kind::By(Grouping::Function) => "function",
            Kind::By(Grouping::Line) => "line",
            Kind::By(Grouping::File) => "file",
            Kind::By(Grouping::Object) => "object",
            Kind::By(Grouping::Thread) => "thread",
            Kind::Tree { .. } => "tree",
            Kind::CallersOf(_) => "callers",
            Kind::CalleesOf(_) => "callees",
        },
        "command": analysis.loaded.profile.header.command,
        "runs": analysis.loaded.runs,
        "events": events.collect::<Value>(),
        "sort": analysis.metrics.leading().name,
        "totals": by_event(analysis, &analysis.totals),
        "filtered_totals": by_event(analysis, analysis.shown_totals()),
        "about": listing.about.as_ref().map(|about| row(analysis, about)),
        "rows": listing.rows.iter().map(|each| row(analysis, each)).collect::<Value>(),
        "omitted": listing.omitted,
        "notes": analysis.notes(),
    })
}

fn by_event(analysis: &Analysis, costs: &[u64]) -> Map<String, Value> {
    let names = analysis.metrics.shown().iter().map(|metric| metric.name.clone());
    names.zip(costs.iter().map(|&cost| cost.into())).collect()
}

fn row(analysis: &Analysis, row: &Row) -> Value {
    let frames = &analysis.frames;
    let mut fields = match row.subject {
        Subject::Function(id, line) => json!({
            "function": frames.name(id),
            "inlined": frames[id].is_inlined,
            "object": frames.known(frames[id].object),
            "file": frames.known(line.file),
            "line": (line.number != 0).then_some(line.number),
        }),
        Subject::File(file) => json!({ "file": frames.known(file) }),
        Subject::Object(object) => json!({ "object": frames.known(object) }),
        Subject::Thread(index) => {
            let thread = &analysis.loaded.threads[index];
            json!({ "process": thread.process, "thread": thread.thread })
        }
    };
    fields["exclusive"] = json!(row.exclusive.as_ref().map(|costs| by_event(analysis, costs)));
    fields["inclusive"] = json!(row.inclusive.as_ref().map(|costs| by_event(analysis, costs)));
    fields["calls"] = json!(row.calls);
    if let Some(depth) = row.depth {
        fields["depth"] = depth.into();
    }
    fields
}
