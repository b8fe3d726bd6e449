//! A replay as a timeline of bounded size, for Perfetto and the page.

use emul_profile::measurements::ThreadProfile;

use super::job::{Job, Member};
use super::replay::{Call, Message, WaitKind};
use crate::text::grouped;

/// A call of one rank.
pub(crate) struct Span<'a> {
    pub function: &'a str,
    /// Of the user's line.
    pub position: String,
    pub start: u64,
    pub end: u64,
    pub bytes: Option<u64>,
    /// Why it waited, for which rank, and from when until when.
    pub wait: Option<(WaitKind, u32, [u64; 2])>,
}

pub(crate) struct Lane<'a> {
    pub rank: u32,
    pub work: u64,
    pub end: u64,
    pub spans: Vec<Span<'a>>,
}

pub(crate) struct JobTimeline<'a> {
    pub lanes: Vec<Lane<'a>>,
    /// Only those that were received.
    pub messages: Vec<Message>,
    pub notes: Vec<String>,
}

impl Job {
    /// Of the first `ranks` ranks, with at most `most` calls, and as many messages.
    pub(crate) fn timeline(&self, ranks: usize, most: usize) -> JobTimeline<'_> {
        let (members, mut notes) = (|| self.members().take(ranks), Vec::new());
        if self.members().count() > ranks {
            notes.push(format!("The timeline has only the first {ranks} ranks."));
        }
        let length = |call: &Call| call.end - call.start;
        let mut lengths: Vec<u64> =
            members().flat_map(|it| &it.history.calls).map(length).collect();
        let too_short =
            lengths.len().checked_sub(most + 1).map(|at| *lengths.select_nth_unstable(at).1);
        notes.extend(too_short.map(|cycles| {
            format!(
                "To bound the timeline's size, MPI calls of up to {} cycles are drawn as work.",
                grouped(cycles)
            )
        }));
        let lanes = members().map(|member| {
            let calls = member.history.calls.iter().filter(|call| Some(length(call)) > too_short);
            let spans = calls.map(|call| self.span(member, call)).collect();
            Lane { rank: member.number, work: member.history.work, end: member.history.end, spans }
        });
        let last = members().last().map_or(0, |member| member.number);
        let is_shown = |it: &&Message| it.received.is_some() && it.from.max(it.to) <= last;
        let messages = self.replayed.messages.iter().filter(is_shown);
        let stride = messages.clone().count().div_ceil(most).max(1);
        notes.extend((stride > 1).then(|| format!("The timeline has one message in {stride}.")));
        JobTimeline {
            lanes: lanes.collect(),
            messages: messages.step_by(stride).copied().collect(),
            notes,
        }
    }

    fn span(&self, member: Member, call: &Call) -> Span<'_> {
        let site = &self.traces.sites[member.site_of(call)];
        let times = [call.start + call.overhead, call.waited_until()];
        let wait = call.cause.filter(|_| call.waiting > 0).map(|(kind, rank)| (kind, rank, times));
        let Call { start, end, bytes, .. } = *call;
        Span { function: &site.function, position: site.position(), start, end, bytes, wait }
    }

    /// The threads of each rank that has a record of them, and how their times become the job's.
    pub(crate) fn threads(&self) -> impl Iterator<Item = (u32, &ThreadProfile, Alignment)> {
        self.members().filter_map(|member| {
            let (mut clock, mut last_end) = (member.recorded.trace.start, 0);
            let mut pieces = vec![(clock, 0)];
            for call in &member.history.calls {
                clock = clock.saturating_add(call.start.saturating_sub(last_end));
                last_end = call.end;
                pieces.push((clock, call.end));
            }
            Some((member.number, member.recorded.threads.as_ref()?, Alignment(pieces)))
        })
    }
}

/// Where each stretch between two calls begins: on a rank's own clock, and on the job's.
pub(crate) struct Alignment(Vec<(u64, u64)>);

impl Alignment {
    /// A span that ends where a call begins does not include the call.
    pub(crate) fn span(&self, start: u64, end: u64) -> [u64; 2] {
        let moved = |time: u64, begun: usize| {
            let (own, job) = self.0[begun.saturating_sub(1)];
            job.saturating_add(time.saturating_sub(own))
        };
        let from = moved(start, self.0.partition_point(|it| it.0 <= start));
        [from, moved(end, self.0.partition_point(|it| it.0 < end)).max(from)]
    }

    /// The same span, less the calls within it. With very many it is left whole.
    pub(crate) fn between_calls(&self, start: u64, end: u64) -> Vec<[u64; 2]> {
        const MOST_PIECES: usize = 1000;
        let later = &self.0[self.0.partition_point(|it| it.0 <= start)..];
        let within = &later[..later.partition_point(|it| it.0 < end)];
        let cuts = within.iter().filter(|_| within.len() < MOST_PIECES).map(|it| it.0);
        let edges: Vec<u64> = [start].into_iter().chain(cuts).chain([end]).collect();
        edges.windows(2).map(|pair| self.span(pair[0], pair[1])).collect()
    }
}
