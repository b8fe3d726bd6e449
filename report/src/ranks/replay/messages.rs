//! Matches sends with receives, in the order that MPI guarantees, and times their transfer.

use std::collections::BTreeMap;

use emul_profile::measurements::mpi::{Operation, SendMode};
use rustc_hash::FxHashMap;

use super::requests::{Delay, Partner, RequestId};
use super::{Message, Replay, State, WaitKind, Wildcards, sum};

/// What a message is matched by. The source is a rank within the communicator.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Envelope {
    pub communicator: u32,
    pub source: u32,
    pub tag: u32,
}

/// The same with wildcards.
type Wanted = (u32, Option<u32>, Option<u32>);

impl Envelope {
    /// All that match it, given which wildcards its receiver ever uses.
    fn patterns(self, [any_source, any_tag]: [bool; 2]) -> impl Iterator<Item = Wanted> {
        let any_tag = any_tag && self.tag < Operation::INTERNAL_TAG;
        let sources = [Some(self.source), None].into_iter().take(1 + usize::from(any_source));
        sources.flat_map(move |source| {
            let tags = [Some(self.tag), None].into_iter().take(1 + usize::from(any_tag));
            tags.map(move |tag| (self.communicator, source, tag))
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Letter {
    pub envelope: Envelope,
    pub from: u32,
    pub sent: u64,
    pub bytes: Option<u64>,
    pub delivery: Delivery,
    /// Its index among the messages, unless it is only a signal.
    pub message: Option<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum Delivery {
    /// It is on its way, and arrives at this time.
    Eager(u64),
    /// This send goes on once the receive is there.
    Rendezvous(RequestId),
}

#[derive(Clone, Copy)]
pub(super) struct Posted {
    pub request: RequestId,
    pub time: u64,
    pub is_probe: bool,
    /// The call whose size it adds to.
    pub call: Option<usize>,
}

/// Both are in order of their serial numbers, within each pattern.
#[derive(Default)]
pub(super) struct Mailbox {
    posted: BTreeMap<(Wanted, u64), Posted>,
    /// Each letter is listed under every pattern that could ask for it.
    unexpected: BTreeMap<(Wanted, u64), ()>,
    letters: FxHashMap<u64, Letter>,
    serial: u64,
}

fn first<T: Copy>(map: &BTreeMap<(Wanted, u64), T>, wanted: Wanted) -> Option<((Wanted, u64), T)> {
    map.range((wanted, 0)..=(wanted, u64::MAX)).next().map(|(&key, &value)| (key, value))
}

impl Replay<'_> {
    /// When the last byte has left one rank, and when it has reached the other. Each rank's link
    /// carries one message at a time in each direction.
    pub(super) fn carry(
        &mut self,
        [from, to]: [u32; 2],
        start: u64,
        bytes: Option<u64>,
    ) -> [u64; 2] {
        let (length, latency) = (self.network.transfer(bytes.unwrap_or(0)), self.latency());
        if length == 0 {
            return [start, sum([start, latency])];
        }
        let start = start.max(self.rank(from).link[0]);
        let arrival = sum([sum([start, latency]).max(self.rank(to).link[1]), length]);
        self.rank(from).link[0] = sum([start, length]);
        self.rank(to).link[1] = arrival;
        [sum([start, length]), arrival]
    }

    /// What a wildcard has just matched, if the open call answers whoever that was.
    fn answered(&mut self, rank: u32) -> Option<(Envelope, bool)> {
        let is_anew = self.wildcards == Wildcards::Anew;
        let rank = self.rank(rank);
        let answers = rank.survey?.answers(rank.history.calls.last()?.site);
        rank.last_wildcard.filter(|_| is_anew && answers)
    }

    pub(super) fn send(
        &mut self,
        request: RequestId,
        (communicator, to, tag): (u32, u32, u32),
        bytes: Option<u64>,
        mode: SendMode,
    ) -> Option<()> {
        let (from, sent) = (request.rank, self.rank(request.rank).clock);
        let to = self.answered(from).map_or(to, |(envelope, _)| envelope.source);
        let membership = self.rank(from).memberships.get(communicator)?;
        let envelope = Envelope { communicator: membership.id, source: membership.position, tag };
        let to = *membership.peers.get(to as usize)?;
        let is_small = bytes.unwrap_or(0) <= self.network.eager_limit.into();
        let delivery = if mode == SendMode::Buffered || mode == SendMode::Standard && is_small {
            self.complete(request, sent, None);
            Delivery::Eager(self.carry([from, to], sent, bytes)[1])
        } else {
            let room = bytes.filter(|_| mode == SendMode::Standard).unwrap_or(u64::MAX);
            self.rank(from).requests.pending(request)?.partner = Some(Partner::Receiver(to, room));
            Delivery::Rendezvous(request)
        };
        self.messages.push(Message { from, to, bytes, sent, received: None });
        let message = Some(self.messages.len() - 1);
        self.deliver(to, Letter { envelope, from, sent, bytes, delivery, message });
        Some(())
    }

    pub(super) fn deliver(&mut self, to: u32, letter: Letter) {
        let wildcards = self.rank(to).survey.map_or([false; 2], |survey| survey.wildcards);
        loop {
            let mailbox = &mut self.rank(to).mailbox;
            let patterns = letter.envelope.patterns(wildcards);
            let oldest =
                patterns.filter_map(|it| first(&mailbox.posted, it)).min_by_key(|it| it.0.1);
            let Some((key, posted)) = oldest else { break };
            mailbox.posted.remove(&key);
            if self.meet(letter, posted, key.0) {
                return;
            }
        }
        if let (State::Gone, delivery) = (&self.ranks[to as usize].state, letter.delivery) {
            if let Delivery::Rendezvous(request) = delivery {
                self.give_up(request);
            }
            return;
        }
        let mailbox = &mut self.rank(to).mailbox;
        mailbox.serial += 1;
        mailbox.letters.insert(mailbox.serial, letter);
        mailbox
            .unexpected
            .extend(letter.envelope.patterns(wildcards).map(|it| ((it, mailbox.serial), ())));
    }

    pub(super) fn receive(
        &mut self,
        request: RequestId,
        (communicator, mut from, mut tag): (u32, Option<u32>, Option<u32>),
        is_probe: bool,
        adds_bytes: bool,
    ) -> Option<()> {
        if let Some((envelope, was_probe)) = self.answered(request.rank).filter(|_| from.is_some())
        {
            (from, tag) = (Some(envelope.source), if was_probe { Some(envelope.tag) } else { tag });
        } else if self.wildcards == Wildcards::AsRecorded && from.is_none() {
            from = self.rank(request.rank).survey?.source_of(request.number);
        }
        let rank = self.rank(request.rank);
        let call = adds_bytes.then(|| rank.history.calls.len() - 1);
        let posted = Posted { request, time: rank.clock, is_probe, call };
        let Some(membership) = rank.memberships.get(communicator) else {
            self.add_bytes(posted, None);
            return None;
        };
        let sender = from.and_then(|from| membership.peers.get(from as usize).copied());
        let wanted = (membership.id, from, tag);
        self.post(posted, wanted, sender)
    }

    /// `sender` is the source as a rank of the world.
    pub(super) fn post(
        &mut self,
        posted: Posted,
        wanted: Wanted,
        sender: Option<u32>,
    ) -> Option<()> {
        let rank = self.rank(posted.request.rank);
        let (wildcards, mailbox) = (rank.survey?.wildcards, &mut rank.mailbox);
        if let Some(((_, serial), ())) = first(&mailbox.unexpected, wanted) {
            let letter = *mailbox.letters.get(&serial)?;
            if !posted.is_probe {
                mailbox.letters.remove(&serial);
                letter
                    .envelope
                    .patterns(wildcards)
                    .for_each(|it| _ = mailbox.unexpected.remove(&(it, serial)));
            }
            self.meet(letter, posted, wanted);
            return Some(());
        }
        mailbox.serial += 1;
        mailbox.posted.insert((wanted, mailbox.serial), posted);
        rank.requests.pending(posted.request)?.partner = sender.map(Partner::Sender);
        if sender.is_some_and(|it| matches!(self.rank(it).state, State::Gone)) {
            self.give_up(posted.request);
        }
        Some(())
    }

    /// Says whether the letter is used up: not by a probe, nor by a receive that was cancelled.
    fn meet(&mut self, letter: Letter, posted: Posted, wanted: Wanted) -> bool {
        let (to, latency) = (posted.request.rank, self.latency());
        let Some(request) = self.rank(to).requests.pending(posted.request) else { return false };
        request.wildcard = wanted.1.is_none().then_some((letter.envelope, posted.is_probe));
        request.message = letter.message.filter(|_| !posted.is_probe);
        let announced = sum([letter.sent, latency]);
        let arrival = match letter.delivery {
            _ if posted.is_probe => announced,
            Delivery::Eager(arrival) => arrival,
            Delivery::Rendezvous(send) => {
                let start = sum([announced.max(posted.time), latency]);
                let [left, arrival] = self.carry([letter.from, to], start, letter.bytes);
                let delay = Delay { until: posted.time, kind: WaitKind::LateReceiver, rank: to };
                self.complete(send, left, Some(delay));
                arrival
            }
        };
        let kind = if letter.message.is_some() { WaitKind::LateSender } else { WaitKind::OneSided };
        self.complete(
            posted.request,
            arrival,
            Some(Delay { until: letter.sent, kind, rank: letter.from }),
        );
        self.add_bytes(posted, letter.bytes);
        !posted.is_probe
    }

    fn add_bytes(&mut self, posted: Posted, bytes: Option<u64>) {
        if let Some(call) = posted.call {
            let total = &mut self.rank(posted.request.rank).history.calls[call].bytes;
            *total = total.zip(bytes).map(|(total, bytes)| sum([total, bytes]));
        }
    }

    /// A receive that never got its message has an unknown size, unless it was cancelled.
    pub(super) fn forget_unmatched(&mut self, request: RequestId) {
        let rank = self.rank(request.rank);
        let key = rank.mailbox.posted.iter().find(|(_, it)| it.request == request).map(|it| *it.0);
        if let Some(posted) = key.and_then(|key| rank.mailbox.posted.remove(&key)) {
            self.add_bytes(posted, None);
        }
    }
}
