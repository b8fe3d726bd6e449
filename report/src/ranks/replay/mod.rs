//! Runs the traces of all ranks together, on a modelled network.
//!
//! Each rank works for as long as its trace says, and then makes a call. The call's operations make
//! requests, which the other modules complete as partners arrive, and it returns when those that it
//! waits for are complete.
//!
//! Ranks are taken in order of simulated time. So whatever the host decided in the real run is
//! decided again here, repeatably: which message a wildcard gets, which of several requests
//! completes first, and who gets a lock.
//!
//! The replay always ends. When no rank can go on, `stuck.rs` gives up on some request and counts it.

mod collectives;
mod communicators;
mod messages;
mod requests;
mod stuck;
mod survey;
mod windows;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use emul_profile::measurements::mpi::{Network, Operation, Polls, Size, Step, StepEvent};

use collectives::Gatherings;
use communicators::{Communicators, Memberships};
use messages::{Envelope, Mailbox};
use requests::{RequestId, Requests, Wish};
pub(super) use survey::{SiteFacts, Survey};
use windows::{Accesses, Locks};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum WaitKind {
    LateSender,
    LateReceiver,
    Collective,
    OneSided,
}

impl WaitKind {
    pub(crate) fn name(self) -> &'static str {
        ["late sender", "late receiver", "collective", "one-sided"][self as usize]
    }
}

/// A call as it was replayed: its overhead, then its waiting, and then the network's time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub start: u64,
    pub end: u64,
    pub overhead: u64,
    pub waiting: u64,
    pub bytes: Option<u64>,
    /// Among its rank's.
    pub site: u32,
    /// Why it waited, and for which rank. It is also set if that rank came in time.
    pub cause: Option<(WaitKind, u32)>,
}

impl Call {
    pub(crate) fn waited_until(&self) -> u64 {
        self.start + self.overhead + self.waiting
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Message {
    pub from: u32,
    pub to: u32,
    pub bytes: Option<u64>,
    pub sent: u64,
    /// When the other side had it, if it ever did.
    pub received: Option<u64>,
}

/// Work that ended at `time` and is put down to a place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub time: u64,
    pub work: u64,
    pub place: u32,
}

#[derive(Debug, Default)]
pub(crate) struct History {
    pub calls: Vec<Call>,
    pub samples: Vec<Sample>,
    /// The cycles of failed polls, by site.
    pub polling: BTreeMap<u32, u64>,
    pub work: u64,
    pub end: u64,
}

/// How often the replay could not do what a trace said.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mishaps {
    /// Requests whose partner never came.
    pub unmatched: u64,
    /// Large sends that must have been buffered in the real run.
    pub buffered: u64,
    /// Operations on communicators or groups whose members are not known.
    pub unknown: u64,
}

pub(crate) struct Replayed {
    /// By rank.
    pub histories: Vec<History>,
    pub messages: Vec<Message>,
    pub mishaps: Mishaps,
}

impl Replayed {
    pub(crate) fn elapsed(&self) -> u64 {
        self.histories.iter().map(|it| it.end).max().unwrap_or(0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wildcards {
    /// A wildcard gets the message that comes first in the replay.
    Anew,
    AsRecorded,
}

enum State {
    /// It has worked up to this call.
    Ready {
        site: u32,
        size: Size,
        operations: Vec<Operation>,
    },
    InCall(OpenCall),
    /// Its trace has ended, or is missing.
    Gone,
}

#[derive(Default)]
struct OpenCall {
    awaited: Vec<RequestId>,
    /// How many of those are not complete.
    pending: usize,
    /// The recorded request and the pool, of each `WaitAny` that has not chosen yet.
    choices: VecDeque<(u64, u32)>,
}

struct Rank<'a> {
    survey: Option<&'a Survey<'a>>,
    steps: Box<dyn Iterator<Item = (Vec<Polls>, Step)> + 'a>,
    state: State,
    clock: u64,
    /// Its work at the last sample.
    sampled: u64,
    history: History,
    requests: Requests,
    /// What tests between pieces of work have found complete. The next call that waits does it.
    deferred: Vec<Wish>,
    memberships: Memberships,
    mailbox: Mailbox,
    /// What its last wildcard matched, and whether that was a probe.
    last_wildcard: Option<(Envelope, bool)>,
    accesses: Accesses,
    /// Until when its link is busy: outwards and inwards.
    link: [u64; 2],
}

struct Replay<'a> {
    network: Network,
    wildcards: Wildcards,
    ranks: Vec<Rank<'a>>,
    /// When to look at which rank. Looking needlessly does no harm.
    agenda: BinaryHeap<Reverse<(u64, u32)>>,
    now: u64,
    communicators: Communicators,
    gatherings: Gatherings,
    locks: Locks,
    messages: Vec<Message>,
    mishaps: Mishaps,
}

/// There is an entry for each rank of the job, which is `None` if its trace is missing.
pub(super) fn replay(
    surveys: &[Option<Survey>],
    network: Network,
    wildcards: Wildcards,
) -> Replayed {
    let mut communicators = Communicators::new(surveys.len() as u32);
    let ranks = surveys.iter().zip(0..).map(|(survey, number)| Rank {
        survey: survey.as_ref(),
        steps: Box::new(survey.iter().flat_map(Survey::steps)),
        state: State::Gone,
        clock: 0,
        sampled: 0,
        history: History::default(),
        requests: Requests::default(),
        deferred: Vec::new(),
        memberships: communicators.first_memberships(number),
        mailbox: Mailbox::default(),
        last_wildcard: None,
        accesses: Accesses::default(),
        link: [0; 2],
    });
    let mut replay = Replay {
        network,
        wildcards,
        ranks: ranks.collect(),
        agenda: BinaryHeap::new(),
        now: 0,
        communicators,
        gatherings: Gatherings::default(),
        locks: Locks::default(),
        messages: Vec::new(),
        mishaps: Mishaps::default(),
    };
    replay.run();
    let Replay { ranks, messages, mishaps, .. } = replay;
    let histories = ranks.into_iter().map(|rank| History { end: rank.clock, ..rank.history });
    Replayed { histories: histories.collect(), messages, mishaps }
}

/// Times and sizes come from files, so their sums must not overflow.
fn sum<const N: usize>(terms: [u64; N]) -> u64 {
    terms.into_iter().fold(0, u64::saturating_add)
}

impl<'a> Replay<'a> {
    fn rank(&mut self, rank: u32) -> &mut Rank<'a> {
        &mut self.ranks[rank as usize]
    }

    fn latency(&self) -> u64 {
        self.network.latency.into()
    }

    fn run(&mut self) {
        (0..self.ranks.len() as u32).for_each(|rank| self.work(rank));
        loop {
            while let Some(Reverse((time, rank))) = self.agenda.pop() {
                self.now = time;
                match self.rank(rank) {
                    Rank { state: State::Ready { .. }, clock, .. } if *clock <= time => {
                        self.enter(rank)
                    }
                    Rank { state: State::InCall(_), .. } => self.try_to_return(rank),
                    _ => {}
                }
            }
            if !self.unstick() {
                return;
            }
        }
    }

    /// Takes a rank to its next call.
    fn work(&mut self, number: u32) {
        let rank = &mut self.ranks[number as usize];
        rank.state = State::Gone;
        for (polls, Step { work, event }) in rank.steps.by_ref() {
            for Polls { site, count, .. } in polls {
                let cycles = count.saturating_mul(self.network.poll.into());
                let at_site = rank.history.polling.entry(site).or_default();
                (rank.clock, *at_site) = (sum([rank.clock, cycles]), sum([*at_site, cycles]));
            }
            rank.clock = sum([rank.clock, work]);
            rank.history.work += work;
            match event {
                StepEvent::Call { site, size, operations } => {
                    rank.state = State::Ready { site, size, operations };
                    return self.agenda.push(Reverse((rank.clock, number)));
                }
                StepEvent::Sample { place } => {
                    let work =
                        rank.history.work - std::mem::replace(&mut rank.sampled, rank.history.work);
                    rank.history.samples.push(Sample { time: rank.clock, work, place });
                }
                StepEvent::Group(recipe) => {
                    self.communicators.make_group(&mut rank.memberships, &recipe)
                }
                StepEvent::End => {}
            }
        }
    }

    fn enter(&mut self, number: u32) {
        let overhead = u64::from(self.network.overhead);
        let rank = self.rank(number);
        let state = std::mem::replace(&mut rank.state, State::InCall(OpenCall::default()));
        let State::Ready { site, size, operations } = state else { return };
        let bytes = match size {
            Size::Bytes(bytes) | Size::AndReceived(bytes) => Some(bytes),
            Size::Unknown | Size::PerRank(_) => None,
        };
        let start = rank.clock;
        rank.history.calls.push(Call {
            start,
            end: start,
            overhead: 0,
            waiting: 0,
            bytes,
            site,
            cause: None,
        });
        let may_defer = rank.survey.is_some_and(|it| it.defers(site, &operations));
        let mut wishes = Vec::new();
        for (index, operation) in operations.into_iter().enumerate() {
            if index == 0 || operation.makes_request() {
                self.rank(number).clock = sum([self.rank(number).clock, overhead]);
            }
            self.perform(number, operation, size, &mut wishes);
        }
        let rank = self.rank(number);
        rank.clock = rank.clock.max(sum([start, overhead]));
        if may_defer {
            rank.deferred.append(&mut wishes);
        } else if !wishes.is_empty() {
            let deferred = std::mem::take(&mut rank.deferred);
            deferred.into_iter().chain(wishes).for_each(|wish| rank.wish(number, wish));
        }
        self.try_to_return(number);
    }

    fn perform(&mut self, rank: u32, operation: Operation, size: Size, wishes: &mut Vec<Wish>) {
        let requests = &mut self.rank(rank).requests;
        let request = operation.makes_request().then(|| requests.make(rank));
        let made = requests.made();
        let number = |age: u64| made.wrapping_sub(age);
        let outcome = match (operation, request) {
            (Operation::Send { communicator, to, tag, bytes, mode }, Some(request)) => {
                self.send(request, (communicator, to, tag), bytes, mode)
            }
            (Operation::Receive { communicator, from, tag, is_probe }, Some(request)) => {
                let adds_bytes = matches!(size, Size::AndReceived(_));
                self.receive(request, (communicator, from, tag), is_probe, adds_bytes)
            }
            (Operation::Collective { communicator, pattern, root, size }, Some(request)) => {
                self.collective(request, communicator, (pattern, root), size)
            }
            (Operation::Derive { parent, recipe }, Some(request)) => {
                self.derive(request, parent, recipe)
            }
            (Operation::Access { window, target, bytes, reads, .. }, request) => {
                self.access(rank, request, (window, target), bytes, reads)
            }
            (Operation::Wait { age }, _) => return wishes.push(Wish::This(number(age))),
            (Operation::WaitAny { age, pool }, _) => {
                return wishes.push(Wish::Any(number(age), pool));
            }
            (Operation::Offer { age, pool }, _) => return requests.offer(rank, number(age), pool),
            (Operation::Cancel { age }, _) => return self.cancel(rank, number(age)),
            (Operation::Flush { window, target }, _) => return self.flush(rank, window, target),
            (Operation::Lock { window, target, is_exclusive }, _) => {
                self.lock(rank, window, target, is_exclusive)
            }
            (Operation::Unlock { window, target }, _) => self.unlock(rank, window, target),
            (Operation::Notify { window, group, is_end }, _) => {
                self.signal(rank, window, group, is_end, true)
            }
            (Operation::Expect { window, group, is_end }, _) => {
                self.signal(rank, window, group, is_end, false)
            }
            _ => return,
        };
        if outcome.is_none() {
            self.mishaps.unknown += 1;
            request.into_iter().for_each(|request| self.abandon(request));
        }
    }

    fn try_to_return(&mut self, number: u32) {
        let rank = &mut self.ranks[number as usize];
        let State::InCall(call) = &mut rank.state else { return };
        while let Some(&(recorded, pool)) = call.choices.front() {
            match rank.requests.first_of(pool) {
                // Until then, another request might yet turn out to be complete earlier.
                Some(time) if time > self.now.max(rank.clock) => {
                    return self.agenda.push(Reverse((time, number)));
                }
                Some(_) => call.awaited.extend(rank.requests.take_first(number, pool, recorded)),
                None if rank.requests.is_pending(number, recorded) => return,
                None => {}
            }
            call.choices.pop_front();
        }
        if call.pending > 0 {
            return;
        }
        let (entered, mut delay) = (rank.clock, None);
        for id in std::mem::take(&mut call.awaited) {
            let Some(request) = rank.requests.remove(id) else { continue };
            let Some(done) = request.done else { continue };
            (rank.clock, delay) = (rank.clock.max(done.time), delay.max(done.delay));
            rank.last_wildcard = request.wildcard.or(rank.last_wildcard);
            if let Some(message) = request.message {
                self.messages[message].received = Some(done.time.max(entered));
            }
        }
        if let Some(call) = rank.history.calls.last_mut() {
            (call.overhead, call.end) = (entered - call.start, rank.clock);
            call.waiting = delay.map_or(0, |it| it.until.min(rank.clock).saturating_sub(entered));
            call.cause = delay.map(|it| (it.kind, it.rank));
        }
        self.work(number);
    }
}
