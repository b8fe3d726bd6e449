//! The page's data about threads: findings, the timeline and the scaling plot.

use emul_profile::measurements::{ThreadProfile, Timeline, Track};
use serde_json::{Value, json};

use super::perfetto::resolution_note;
use crate::analysis::Analysis;
use crate::text::{printable, shorten};
use crate::threads::{Scaling, account_json, findings_json, headline, summary, thread_profiles};

const MOST_THREADS: usize = 256;
const LABEL_WIDTH: usize = 90;

/// `null` for a run without simulated cores.
pub(super) fn data(analysis: &Analysis, scaling: Option<&Scaling>) -> Value {
    if let Some(job) = super::ranks::data(analysis, scaling) {
        return job;
    }
    let thread_profiles = thread_profiles(analysis.loaded);
    let Some(&thread_profile) = thread_profiles.first() else { return Value::Null };
    if thread_profiles.len() > 1 {
        analysis
            .note(format!("The threads shown are those of `{}` alone.", thread_profile.command));
    }
    if thread_profile.threads.len() > MOST_THREADS {
        analysis.note(format!("Only the first {MOST_THREADS} threads are shown."));
    }
    let threads = thread_profile.threads.iter().take(MOST_THREADS).map(|thread| {
        json!({ "number": thread.number, "start": thread.start, "end": thread.end, "work": thread.work })
    });
    json!({
        "headline": headline(thread_profile),
        "serial": summary(thread_profile),
        "account": account_json(thread_profile),
        "elapsed": thread_profile.elapsed,
        "findings": findings_json(thread_profile),
        "threads": threads.collect::<Value>(),
        "timeline": thread_profile.timeline.as_ref().map(|it| timeline(thread_profile, it, analysis)),
        "scaling": scaling.map(Scaling::json),
    })
}

fn timeline(thread_profile: &ThreadProfile, timeline: &Timeline, analysis: &Analysis) -> Value {
    resolution_note(timeline.resolution).into_iter().for_each(|note| analysis.note(note));
    let last =
        thread_profile.threads.iter().take(MOST_THREADS).next_back().map_or(0, |it| it.number);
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
