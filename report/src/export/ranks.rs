//! The page's data about an MPI job. Its ranks take the place of threads.

use indexmap::IndexSet;
use serde_json::{Value, json};

use crate::analysis::Analysis;
use crate::ranks::{Job, JobTimeline};
use crate::text::printable;
use crate::threads::Scaling;

const MOST_RANKS: usize = 256;
const MATRIX_WIDTH: u32 = 32;
const MOST_CALLS: usize = 20_000;

/// `None` if the profile is of no job.
pub(super) fn data(analysis: &Analysis, scaling: Option<&Scaling>) -> Option<Value> {
    let job = Job::of(analysis.loaded, &analysis.view.my_folders)?;
    let job = job.inspect_err(|why| analysis.note(why)).ok()?;
    let JobTimeline { lanes, messages, notes } = job.timeline(MOST_RANKS, MOST_CALLS);
    job.notes.iter().chain(&notes).for_each(|note| analysis.note(note));
    let (mut labels, mut waits, mut calls) = (IndexSet::<String>::new(), Vec::new(), Vec::new());
    for lane in &lanes {
        let mut span_of = |start: u64, end: u64, label: &str| {
            json!([lane.rank, start, end - start, labels.insert_full(printable(label).into()).0])
        };
        for span in &lane.spans {
            let (at, mut start) =
                (format!("at {} in {}", span.position, span.function), span.start);
            if let Some((kind, _, [_, until])) = span.wait {
                start = until;
                waits.push(span_of(span.start, start, &format!("{} {at}", kind.name())));
            }
            waits.push(span_of(start, span.end, &format!("transfer {at}")));
            calls.push(span_of(span.start, span.end, span.function));
        }
    }
    let ranks = lanes.iter().map(|lane| {
        let name = format!("rank {}", lane.rank);
        json!({ "number": lane.rank, "name": name, "start": 0, "end": lane.end, "work": lane.work })
    });
    let messages =
        messages.iter().map(|it| json!([it.from, it.to, it.sent, it.received, it.bytes]));
    let mut all = job.json(job.size().div_ceil(MATRIX_WIDTH));
    let rows = all["ranks"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut);
    rows.for_each(|row| _ = row.remove("calls"));
    Some(json!({
        "headline": all["headline"],
        "elapsed": job.elapsed(),
        "findings": all["findings"],
        "threads": ranks.collect::<Value>(),
        "timeline": {
            "labels": Value::from_iter(labels), "waits": waits, "regions": [], "calls": calls,
            "messages": messages.collect::<Value>(),
        },
        "scaling": scaling.map(Scaling::json),
        "job": all,
    }))
}
