//! The timeline in the JSON trace format that ui.perfetto.dev and Chrome's tracing open.
//!
//! Spans on one track must nest, so a thread has three: its work and waits, its regions, and its
//! long calls.

use emul_profile::Loaded;
use emul_profile::measurements::Track;
use serde_json::{Value, json};

use super::Export;
use crate::Error;
use crate::text::grouped;
use crate::threads::thread_profiles;

/// The format counts microseconds, and the simulated machine runs at 3 GHz.
const CYCLES_PER_NANOSECOND: u64 = 3;

pub(super) fn export(loaded: &Loaded) -> Result<Export, Error> {
    let (mut events, mut notes) = (Vec::<Value>::new(), loaded.notes.clone());
    let timelines =
        thread_profiles(loaded).into_iter().filter_map(|it| Some((it, it.timeline.as_ref()?)));
    for ((thread_profile, timeline), pid) in timelines.zip(1..) {
        let metadata = |name, tid, value: String| json!({ "ph": "M", "name": name, "pid": pid, "tid": tid, "args": { "name": value } });
        events.push(metadata("process_name", 0, thread_profile.command.clone()));
        let mut named = std::collections::BTreeSet::new();
        for span in &timeline.spans {
            let (lane, category) = match span.track {
                Track::Work => (0, "work"),
                Track::Wait => (0, "wait"),
                Track::Region => (1, "region"),
                Track::Call => (2, "call"),
            };
            let tid = u64::from(span.thread) * 10 + lane;
            if named.insert(tid) {
                let suffix = ["", " regions", " calls"][lane as usize];
                events.push(metadata(
                    "thread_name",
                    tid,
                    format!("thread {}{suffix}", span.thread),
                ));
            }
            // Both ends are rounded, so that spans which meet still do.
            let [start, end] =
                [span.start, span.start + span.length].map(|it| it / CYCLES_PER_NANOSECOND);
            events.push(json!({
                "ph": "X",
                "name": timeline.labels[span.label as usize],
                "cat": category,
                "pid": pid,
                "tid": tid,
                "ts": start as f64 / 1000.0,
                "dur": (end - start) as f64 / 1000.0,
                "args": { "cycles": span.length },
            }));
        }
        notes.extend(resolution_note(timeline.resolution));
    }
    if events.is_empty() {
        return Err(Error::NotMeasured("--timeline=yes"));
    }
    let trace =
        json!({ "displayTimeUnit": "ns", "traceEvents": events, "metadata": { "notes": notes } });
    Ok(Export { bytes: format!("{trace}\n").into(), notes })
}

pub(super) fn resolution_note(resolution: u64) -> Option<String> {
    (resolution > 0).then(|| {
        format!(
            "To bound the timeline's memory, spans within {} cycles were merged under the name of \
             the longest.",
            grouped(resolution)
        )
    })
}
