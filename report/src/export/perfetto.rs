//! The timeline in the JSON trace format that ui.perfetto.dev and Chrome's tracing open.
//!
//! Spans on one track must nest, so a thread has three: its work and waits, its regions, and its
//! long calls. A rank of an MPI job is a process, with one more track for its calls and messages.

use emul_profile::Loaded;
use emul_profile::measurements::{Timeline, Track};
use serde_json::{Value, json};

use super::Export;
use crate::Error;
use crate::ranks::{Alignment, Job, JobTimeline};
use crate::text::grouped;
use crate::threads::thread_profiles;

/// The format counts microseconds, and the simulated machine runs at 3 GHz.
const CYCLES_PER_NANOSECOND: u64 = 3;
/// Of a job's calls, and of its messages.
const MOST_CALLS: usize = 100_000;
const MPI_TRACK: u64 = 1;

#[derive(Default)]
struct Trace {
    events: Vec<Value>,
    notes: Vec<String>,
}

pub(super) fn export(loaded: &Loaded, my_folders: &[String]) -> Result<Export, Error> {
    let mut trace = Trace { events: Vec::new(), notes: loaded.notes.clone() };
    match Job::of(loaded, my_folders).transpose().map_err(Error::NoReplay)? {
        Some(job) => trace.add_job(&job),
        None => {
            let timelines = thread_profiles(loaded)
                .into_iter()
                .filter_map(|it| Some((it, it.timeline.as_ref()?)));
            for ((thread_profile, timeline), pid) in timelines.zip(1..) {
                trace.name("process_name", [pid, 0], &thread_profile.command);
                trace.add_threads(pid, timeline, None);
            }
        }
    }
    let Trace { events, mut notes } = trace;
    if events.is_empty() {
        return Err(Error::NotMeasured("--timeline=yes"));
    }
    notes.dedup();
    let trace =
        json!({ "displayTimeUnit": "ns", "traceEvents": events, "metadata": { "notes": notes } });
    Ok(Export { bytes: format!("{trace}\n").into(), notes })
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1000.0
}

impl Trace {
    fn name(&mut self, what: &str, [pid, tid]: [u64; 2], name: &str) {
        self.events.push(
            json!({ "ph": "M", "name": what, "pid": pid, "tid": tid, "args": { "name": name } }),
        );
    }

    /// Gives its arguments.
    fn span(
        &mut self,
        [pid, tid]: [u64; 2],
        category: &str,
        name: &str,
        cycles: [u64; 2],
    ) -> &mut Value {
        // Both ends are rounded, so that spans which meet still do.
        let [start, end] = cycles.map(|it| it / CYCLES_PER_NANOSECOND);
        let span = self.events.push_mut(json!({
            "ph": "X",
            "name": name,
            "cat": category,
            "pid": pid,
            "tid": tid,
            "ts": microseconds(start),
            "dur": microseconds(end - start),
            "args": { "cycles": cycles[1] - cycles[0] },
        }));
        &mut span["args"]
    }

    fn add_threads(&mut self, pid: u64, timeline: &Timeline, alignment: Option<&Alignment>) {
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
                self.name("thread_name", [pid, tid], &format!("thread {}{suffix}", span.thread));
            }
            let (start, end) = (span.start, span.start + span.length);
            let pieces = match alignment {
                Some(alignment) if span.track == Track::Work => alignment.between_calls(start, end),
                Some(alignment) => vec![alignment.span(start, end)],
                None => vec![[start, end]],
            };
            for cycles in
                pieces.into_iter().filter(|[start, end]| alignment.is_none() || start < end)
            {
                self.span([pid, tid], category, &timeline.labels[span.label as usize], cycles);
            }
        }
        self.notes.extend(resolution_note(timeline.resolution));
    }

    fn add_job(&mut self, job: &Job) {
        let JobTimeline { lanes, messages, notes } = job.timeline(usize::MAX, MOST_CALLS);
        self.notes.extend(job.notes.iter().cloned().chain(notes));
        let track = |rank: u32| [u64::from(rank) + 1, MPI_TRACK];
        for lane in lanes {
            let (track, mut clock) = (track(lane.rank), 0);
            self.name("process_name", [track[0], 0], &format!("rank {}", lane.rank));
            self.name("thread_name", track, "MPI");
            for span in &lane.spans {
                if clock < span.start {
                    self.span(track, "work", "work", [clock, span.start]);
                }
                let arguments = self.span(track, "mpi", span.function, [span.start, span.end]);
                (arguments["at"], arguments["bytes"]) =
                    (span.position.clone().into(), span.bytes.into());
                if let Some((kind, rank, cycles)) = span.wait {
                    let name = format!("{}: waiting for rank {rank}", kind.name());
                    self.span(track, "wait", &name, cycles);
                }
                clock = span.end;
            }
            if clock < lane.end {
                self.span(track, "work", "work", [clock, lane.end]);
            }
        }
        for (message, id) in messages.iter().zip(1u64..) {
            let ends = [
                ("s", message.from, message.sent),
                ("f", message.to, message.received.unwrap_or(0)),
            ];
            self.events.extend(ends.map(|(phase, rank, time)| {
                // A call ends at that very time, and an arrow is tied to the span around it.
                let time = (time / CYCLES_PER_NANOSECOND).saturating_sub(1);
                json!({
                    "ph": phase, "bp": "e", "id": id, "name": "message", "cat": "message",
                    "pid": track(rank)[0], "tid": MPI_TRACK, "ts": microseconds(time),
                    "args": { "bytes": message.bytes },
                })
            }));
        }
        for (rank, threads, alignment) in job.threads() {
            threads
                .timeline
                .iter()
                .for_each(|it| self.add_threads(track(rank)[0], it, Some(&alignment)));
        }
    }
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
