//! The page's data about threads: findings, the timeline and the scaling plot.

use emul_profile::measurements::{Study, Timeline, Track};
use serde_json::{Value, json};

use super::perfetto::resolution_note;
use crate::analysis::Analysis;
use crate::text::{printable, shorten};
use crate::threads::{Scaling, findings_json, headline, serial_remark, studies};

const MOST_THREADS: usize = 256;
const LABEL_WIDTH: usize = 90;

/// `null` for a run without simulated cores.
pub(super) fn data(analysis: &Analysis, scaling: Option<&Scaling>) -> Value {
    let studies = studies(analysis.loaded);
    let Some(&study) = studies.first() else { return Value::Null };
    if studies.len() > 1 {
        analysis.note(format!("The threads shown are those of `{}` alone.", study.command));
    }
    if study.threads.len() > MOST_THREADS {
        analysis.note(format!("Only the first {MOST_THREADS} threads are shown."));
    }
    let threads = study.threads.iter().take(MOST_THREADS).map(|thread| {
        json!({ "number": thread.number, "start": thread.start, "end": thread.end, "work": thread.work })
    });
    json!({
        "headline": headline(study),
        "serial": serial_remark(study),
        "elapsed": study.elapsed,
        "findings": findings_json(study),
        "threads": threads.collect::<Value>(),
        "timeline": study.timeline.as_ref().map(|it| timeline(study, it, analysis)),
        "scaling": scaling.map(Scaling::json),
    })
}

fn timeline(study: &Study, timeline: &Timeline, analysis: &Analysis) -> Value {
    resolution_note(timeline.resolution).into_iter().for_each(|note| analysis.note(note));
    let last = study.threads.iter().take(MOST_THREADS).next_back().map_or(0, |it| it.number);
    let spans = |track: Track| -> Value {
        let spans = timeline.spans.iter().filter(|span| span.track == track && span.thread <= last);
        spans.map(|span| json!([span.thread, span.start, span.length, span.label])).collect()
    };
    let labels = timeline.labels.iter().map(|label| shorten(&printable(label), LABEL_WIDTH));
    json!({
        "labels": labels.collect::<Value>(),
        "waits": spans(Track::Wait),
        "regions": spans(Track::Region),
        "calls": spans(Track::Call),
    })
}
