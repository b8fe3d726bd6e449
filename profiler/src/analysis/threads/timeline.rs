//! `--timeline`: what each thread did when, in bounded memory.
//!
//! When there are too many spans, runs of short ones are merged under the name of the longest.
//! Calls are not followed one by one: a function is shown for as long as it is on the stack of
//! consecutive spans.

use std::collections::BTreeMap;

use emul_callgraph::{ContextId, FunctionId};
use emul_profile::measurements::{Timeline, TimelineSpan, Track};
use rustc_hash::FxHashMap;

use crate::analysis::sites::Namer;

const MOST_SPANS: usize = 1 << 17;
/// A call is long if it takes one part in this many of all threads' time.
const LONG_CALL: u64 = 4000;
const DEEPEST_CALL: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subject {
    Work(ContextId),
    /// With the id of the cause.
    Wait(ContextId, u32),
    Region(usize),
}

#[derive(Clone, Copy)]
struct Span {
    subject: Subject,
    start: u64,
    end: u64,
}

#[derive(Default)]
pub(super) struct Recording {
    /// By thread, and whether they are regions.
    lanes: BTreeMap<(u32, bool), Vec<Span>>,
    count: usize,
    resolution: u64,
}

impl Recording {
    pub(super) fn add(&mut self, thread: u32, subject: Subject, start: u64, end: u64) {
        let lane = self.lanes.entry((thread, matches!(subject, Subject::Region(_)))).or_default();
        match lane.last_mut().filter(|last| last.subject == subject && last.end == start) {
            Some(last) => last.end = end,
            None => {
                lane.push(Span { subject, start, end });
                self.count += 1;
            }
        }
        if self.count > MOST_SPANS {
            while self.count > (MOST_SPANS / 2).max(self.lanes.len()) {
                self.resolution = (self.resolution * 2).max(256);
                self.lanes.values_mut().for_each(|lane| coarsen(lane, self.resolution));
                self.count = self.lanes.values().map(Vec::len).sum();
            }
        }
    }

    /// `waits` and `regions` name the subjects. Time counts from `origin`.
    pub(super) fn finish(
        &self,
        origin: u64,
        waits: &[String],
        regions: &[String],
        namer: &mut Namer,
    ) -> Timeline {
        let mut builder = Builder { origin, ..Builder::default() };
        let lanes = self.lanes.iter().filter(|((_, is_region), _)| !is_region);
        let time: u64 = lanes.flat_map(|(_, lane)| lane).map(|span| span.end - span.start).sum();
        for (&(thread, is_region), lane) in &self.lanes {
            for span in lane {
                let (track, label) = match span.subject {
                    Subject::Work(_) => (Track::Work, "work"),
                    Subject::Wait(_, cause) => (Track::Wait, &*waits[cause as usize]),
                    Subject::Region(region) => (Track::Region, &*regions[region]),
                };
                builder.add(thread, track, label, span.start, span.end);
            }
            for (function, start, end) in
                calls(lane, (time / LONG_CALL).max(1), namer).into_iter().filter(|_| !is_region)
            {
                builder.add(thread, Track::Call, namer.code.name(function), start, end);
            }
        }
        Timeline { resolution: self.resolution, ..builder.timeline }
    }
}

fn coarsen(lane: &mut Vec<Span>, resolution: u64) {
    let mut longest = lane.first().map_or(0, |span| span.end - span.start);
    lane.dedup_by(|span, kept| {
        let length = span.end - span.start;
        let merges = span.end.saturating_sub(kept.start) <= resolution;
        if merges {
            kept.subject = if length > longest { span.subject } else { kept.subject };
            (kept.start, kept.end) = (kept.start.min(span.start), kept.end.max(span.end));
        }
        longest = if merges { longest.max(length) } else { length };
        merges
    });
}

/// Each before those inside it.
fn calls(lane: &[Span], shortest: u64, namer: &Namer) -> Vec<(FunctionId, u64, u64)> {
    let mut stacks = FxHashMap::<ContextId, Vec<FunctionId>>::default();
    let (mut open, mut calls) = (Vec::<(FunctionId, u64)>::new(), Vec::new());
    let mut close = |open: &mut Vec<(FunctionId, u64)>, kept: usize, end: u64| {
        let long = open.drain(kept..).enumerate().filter(|(_, call)| end - call.1 >= shortest);
        calls.extend(long.map(|(depth, (function, start))| (start, kept + depth, function, end)));
    };
    for span in lane {
        let (Subject::Work(context) | Subject::Wait(context, _)) = span.subject else { continue };
        let stack = stacks.entry(context).or_insert_with(|| namer.functions(context));
        let same = open.iter().zip(&*stack).take_while(|(call, it)| call.0 == **it).count();
        close(&mut open, same, span.start);
        open.extend(stack.iter().take(DEEPEST_CALL).skip(same).map(|&it| (it, span.start)));
    }
    close(&mut open, 0, lane.last().map_or(0, |span| span.end));
    calls.sort_unstable();
    calls.into_iter().map(|(start, _, function, end)| (function, start, end)).collect()
}

#[derive(Default)]
struct Builder {
    origin: u64,
    timeline: Timeline,
    labels: FxHashMap<String, u32>,
}

impl Builder {
    fn add(&mut self, thread: u32, track: Track, label: &str, start: u64, end: u64) {
        let Timeline { labels, spans, .. } = &mut self.timeline;
        let label = self.labels.get(label).copied().unwrap_or_else(|| {
            labels.push(label.to_owned());
            *self.labels.entry(label.to_owned()).or_insert(labels.len() as u32 - 1)
        });
        let (start, length) = (start.saturating_sub(self.origin), end - start);
        let continues = |last: &&mut TimelineSpan| {
            (last.thread, last.track, last.label, last.start + last.length)
                == (thread, track, label, start)
        };
        match spans.last_mut().filter(continues).filter(|_| track != Track::Call) {
            Some(last) => last.length += length,
            None => spans.push(TimelineSpan { thread, track, label, start, length }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_bounded_and_no_time_is_lost() {
        let mut recording = Recording::default();
        for step in 0..500_000 {
            let subject = Subject::Work(ContextId(step as u32 % 2));
            recording.add(1, subject, step * 100, step * 100 + 100);
        }
        let lane = &recording.lanes[&(1, false)];
        assert!(lane.len() <= MOST_SPANS && recording.resolution > 0);
        assert!(lane.windows(2).all(|pair| pair[0].end == pair[1].start));
        assert_eq!((lane[0].start, lane[lane.len() - 1].end), (0, 50_000_000));
    }
}
