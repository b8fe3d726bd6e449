//! A rank's requests, from when they are made until a call has waited for them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::messages::Envelope;
use super::{Rank, Replay, State, WaitKind};

/// The trace's requests are numbered from 0 upwards, and the replay's own from the top down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RequestId {
    pub rank: u32,
    pub number: u64,
}

/// The partner that came last, and when.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Delay {
    pub until: u64,
    pub kind: WaitKind,
    pub rank: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Completion {
    pub time: u64,
    pub delay: Option<Delay>,
}

/// The one rank that can complete a request.
#[derive(Clone, Copy)]
pub(super) enum Partner {
    Sender(u32),
    /// With the bytes that MPI would have to buffer to go on without it.
    Receiver(u32, u64),
}

#[derive(Default)]
pub(super) struct Request {
    pub done: Option<Completion>,
    pub partner: Option<Partner>,
    /// For a receive: its message, what a wildcard matched, and whether it is a probe.
    pub message: Option<usize>,
    pub wildcard: Option<(Envelope, bool)>,
    /// The number by which the trace refers to it now.
    alias: u64,
    pool: Option<u32>,
    is_awaited: bool,
}

/// What a call waits for: a request by its number, or in its place the first of a pool.
#[derive(Clone, Copy)]
pub(super) enum Wish {
    This(u64),
    Any(u64, u32),
}

#[derive(Default)]
pub(super) struct Requests {
    all: FxHashMap<u64, Request>,
    made: u64,
    internal: u64,
    /// When another request of a pool completes than in the real run, the recorded one takes over
    /// that one's number.
    renamed: FxHashMap<u64, u64>,
    /// The complete requests of each pool, by time.
    pooled: BTreeSet<(u32, u64, u64)>,
}

impl Requests {
    pub(super) fn made(&self) -> u64 {
        self.made
    }

    pub(super) fn make(&mut self, rank: u32) -> RequestId {
        self.made += 1;
        self.insert(rank, self.made - 1)
    }

    fn insert(&mut self, rank: u32, number: u64) -> RequestId {
        self.all.insert(number, Request { alias: number, ..Request::default() });
        RequestId { rank, number }
    }

    /// What the trace's number stands for.
    pub(super) fn resolve(&self, rank: u32, number: u64) -> RequestId {
        RequestId { rank, number: self.renamed.get(&number).copied().unwrap_or(number) }
    }

    /// `None` once it is complete.
    pub(super) fn pending(&mut self, id: RequestId) -> Option<&mut Request> {
        self.all.get_mut(&id.number).filter(|request| request.done.is_none())
    }

    pub(super) fn is_pending(&mut self, rank: u32, number: u64) -> bool {
        self.pending(self.resolve(rank, number)).is_some_and(|request| request.pool.is_some())
    }

    pub(super) fn remove(&mut self, id: RequestId) -> Option<Request> {
        self.all.remove(&id.number)
    }

    pub(super) fn offer(&mut self, rank: u32, number: u64, pool: u32) {
        let id = self.resolve(rank, number);
        if let Some(request) = self.all.get_mut(&id.number).filter(|it| it.pool.is_none()) {
            request.pool = Some(pool);
            self.pooled.extend(request.done.map(|done| (pool, done.time, id.number)));
        }
    }

    fn first_entry(&self, pool: u32) -> Option<(u32, u64, u64)> {
        self.pooled.range((pool, 0, 0)..).next().copied().filter(|entry| entry.0 == pool)
    }

    /// When the first of a pool's complete requests completed.
    pub(super) fn first_of(&self, pool: u32) -> Option<u64> {
        self.first_entry(pool).map(|entry| entry.1)
    }

    /// Takes that one in place of the `recorded` one.
    pub(super) fn take_first(&mut self, rank: u32, pool: u32, recorded: u64) -> Option<RequestId> {
        let entry @ (_, _, number) = self.first_entry(pool)?;
        self.pooled.remove(&entry);
        let alias = self.all.get(&number)?.alias;
        let displaced = self.renamed.remove(&recorded).unwrap_or(recorded);
        if let Some(request) = self.all.get_mut(&displaced).filter(|_| displaced != number) {
            request.alias = alias;
            self.renamed.insert(alias, displaced);
        }
        Some(RequestId { rank, number })
    }
}

impl Rank<'_> {
    pub(super) fn wish(&mut self, rank: u32, wish: Wish) {
        match (wish, &mut self.state) {
            (Wish::This(number), _) => {
                let number = self.requests.renamed.remove(&number).unwrap_or(number);
                self.wait_for(RequestId { rank, number });
            }
            (Wish::Any(number, pool), State::InCall(call)) => {
                call.choices.push_back((number, pool))
            }
            _ => {}
        }
    }

    fn wait_for(&mut self, id: RequestId) {
        let request = self.requests.all.get_mut(&id.number).filter(|it| !it.is_awaited);
        let (State::InCall(call), Some(request)) = (&mut self.state, request) else { return };
        if let Some((pool, done)) = request.pool.take().zip(request.done) {
            self.requests.pooled.remove(&(pool, done.time, id.number));
        }
        request.is_awaited = true;
        call.pending += usize::from(request.done.is_none());
        call.awaited.push(id);
    }

    /// A request that the trace does not know, and that the open call waits for.
    pub(super) fn internal_request(&mut self, rank: u32) -> RequestId {
        self.requests.internal += 1;
        let id = self.requests.insert(rank, u64::MAX - self.requests.internal);
        self.wait_for(id);
        id
    }
}

impl Replay<'_> {
    /// Does nothing to a request that is complete already.
    pub(super) fn complete(&mut self, id: RequestId, time: u64, delay: Option<Delay>) {
        let rank = &mut self.ranks[id.rank as usize];
        let Some(request) = rank.requests.pending(id) else { return };
        request.done = Some(Completion { time, delay });
        let (pool, is_awaited) = (request.pool, request.is_awaited);
        rank.requests.pooled.extend(pool.map(|pool| (pool, time, id.number)));
        if let State::InCall(call) = &mut rank.state {
            call.pending -= usize::from(is_awaited);
            if is_awaited && call.pending == 0 || pool.is_some() {
                self.agenda.push(Reverse((self.now, id.rank)));
            }
        }
    }

    /// Completes a request without its partner, and in no time.
    pub(super) fn abandon(&mut self, id: RequestId) {
        let now = self.rank(id.rank).clock;
        self.complete(id, now, None);
    }

    /// Only a receive that has no message yet can be cancelled.
    pub(super) fn cancel(&mut self, rank: u32, number: u64) {
        let id = self.rank(rank).requests.resolve(rank, number);
        self.abandon(id);
    }
}
