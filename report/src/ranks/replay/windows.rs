//! One-sided calls. An access goes on without its target, which never has to call MPI for it.

use std::collections::VecDeque;

use emul_profile::measurements::mpi::Operation;
use rustc_hash::FxHashMap;

use super::messages::{Delivery, Envelope, Letter, Posted};
use super::requests::{Delay, RequestId};
use super::{Message, Replay, WaitKind, sum};

/// When a rank's accesses are complete, by window and target.
#[derive(Default)]
pub(super) struct Accesses(FxHashMap<u32, FxHashMap<u32, u64>>);

#[derive(Clone, Copy)]
struct Claim {
    request: RequestId,
    time: u64,
    is_exclusive: bool,
}

#[derive(Default)]
struct Lock {
    sharers: u32,
    owners: u32,
    queue: VecDeque<Claim>,
    /// The last release by a sharer, and by an owner.
    released: [Option<Delay>; 2],
}

impl Lock {
    fn holders(&mut self, is_exclusive: bool) -> &mut u32 {
        if is_exclusive { &mut self.owners } else { &mut self.sharers }
    }
}

/// A window's locks. That of `None` is shared by those who lock all targets, and has an owner for
/// each owner of another.
#[derive(Default)]
struct Window(FxHashMap<Option<u32>, Lock>);

/// By the window's id.
#[derive(Default)]
pub(super) struct Locks(FxHashMap<u32, Window>);

impl Window {
    fn lock(&mut self, target: Option<u32>) -> &mut Lock {
        self.0.entry(target).or_default()
    }

    /// Gives a lock to the first in its queue, if it can have it. Also says whose release let it in.
    fn grant(&mut self, target: Option<u32>) -> Option<(Claim, Option<Delay>)> {
        let all = self.lock(None);
        let (is_all_shared, all_released) = (all.sharers > 0, all.released[0]);
        let lock = self.lock(target);
        let is_free = |it: &Claim| {
            lock.owners == 0 && !(it.is_exclusive && (lock.sharers > 0 || is_all_shared))
        };
        let claim = lock.queue.front().copied().filter(is_free)?;
        lock.queue.pop_front();
        *lock.holders(claim.is_exclusive) += 1;
        let [by_sharer, by_owner] = lock.released;
        self.lock(None).owners += u32::from(claim.is_exclusive && target.is_some());
        Some((claim, by_owner.max(by_sharer.max(all_released).filter(|_| claim.is_exclusive))))
    }

    /// Gives the locks that may have become free.
    fn release(&mut self, target: Option<u32>, by: Delay) -> Vec<Option<u32>> {
        let is_exclusive = target.is_some() && self.lock(target).owners > 0;
        for target in [target, None].into_iter().take(1 + usize::from(is_exclusive)) {
            let lock = self.lock(target);
            *lock.holders(is_exclusive) = lock.holders(is_exclusive).saturating_sub(1);
            let released = &mut lock.released[usize::from(is_exclusive)];
            *released = Some(by).max(*released);
        }
        if target.is_some() || self.lock(None).sharers > 0 {
            return vec![target, None];
        }
        let mut wanted: Vec<_> =
            self.0.iter().filter(|it| !it.1.queue.is_empty()).map(|it| *it.0).collect();
        wanted.sort_unstable();
        wanted
    }
}

impl Replay<'_> {
    pub(super) fn access(
        &mut self,
        origin: u32,
        request: Option<RequestId>,
        (window, target): (u32, u32),
        bytes: Option<u64>,
        reads: bool,
    ) -> Option<()> {
        let (now, latency) = (self.rank(origin).clock, self.latency());
        let other = *self.rank(origin).memberships.get(window)?.peers.get(target as usize)?;
        // A read is asked for first, and a write is acknowledged afterwards.
        let ([from, to], sent) =
            if reads { ([other, origin], sum([now, latency])) } else { ([origin, other], now) };
        let [left, arrival] = self.carry([from, to], sent, bytes);
        self.messages.push(Message { from, to, bytes, sent, received: Some(arrival) });
        let [locally, remotely] =
            if reads { [arrival; 2] } else { [left, sum([arrival, latency])] };
        let done =
            self.rank(origin).accesses.0.entry(window).or_default().entry(target).or_default();
        *done = remotely.max(*done);
        request.into_iter().for_each(|request| self.complete(request, locally, None));
        Some(())
    }

    pub(super) fn flush(&mut self, rank: u32, window: u32, target: Option<u32>) {
        let rank = self.rank(rank);
        let done = match target {
            Some(target) => rank.accesses.0.get_mut(&window).and_then(|it| it.remove(&target)),
            None => rank.accesses.0.remove(&window).and_then(|it| it.into_values().max()),
        };
        rank.clock = rank.clock.max(done.unwrap_or(0));
    }

    pub(super) fn lock(
        &mut self,
        rank: u32,
        window: u32,
        target: Option<u32>,
        is_exclusive: bool,
    ) -> Option<()> {
        let (id, time) = (self.rank(rank).memberships.get(window)?.id, self.rank(rank).clock);
        let claim = Claim { request: self.rank(rank).internal_request(rank), time, is_exclusive };
        self.locks.0.entry(id).or_default().lock(target).queue.push_back(claim);
        self.grant(id, target);
        Some(())
    }

    pub(super) fn unlock(&mut self, rank: u32, window: u32, target: Option<u32>) -> Option<()> {
        let (id, until) = (self.rank(rank).memberships.get(window)?.id, self.rank(rank).clock);
        let by = Delay { until, kind: WaitKind::OneSided, rank };
        let freed = self.locks.0.get_mut(&id)?.release(target, by);
        freed.into_iter().for_each(|target| self.grant(id, target));
        Some(())
    }

    fn grant(&mut self, window: u32, target: Option<u32>) {
        while let Some((claim, delay)) =
            self.locks.0.get_mut(&window).and_then(|it| it.grant(target))
        {
            let free = delay.map_or(claim.time, |it| it.until.max(claim.time));
            self.complete(claim.request, sum([free, 2 * self.latency()]), delay);
        }
    }

    /// Sends a signal to each rank of a group, or else waits for one from each. The window's own
    /// communicator carries them, with ranks of the world as their sources.
    pub(super) fn signal(
        &mut self,
        rank: u32,
        window: u32,
        group: u32,
        is_end: bool,
        sends: bool,
    ) -> Option<()> {
        let own = &mut self.rank(rank).memberships;
        let (group, communicator) = (own.group(group)?.clone(), own.get(window)?.id);
        let (time, tag) = (self.rank(rank).clock, Operation::INTERNAL_TAG + u32::from(is_end));
        for &other in group.iter() {
            if sends {
                let envelope = Envelope { communicator, source: rank, tag };
                let delivery = Delivery::Eager(sum([time, self.latency()]));
                self.deliver(
                    other,
                    Letter {
                        envelope,
                        from: rank,
                        sent: time,
                        bytes: None,
                        delivery,
                        message: None,
                    },
                );
            } else {
                let request = self.rank(rank).internal_request(rank);
                let posted = Posted { request, time, is_probe: false, call: None };
                self.post(posted, (communicator, Some(other), Some(tag)), Some(other))?;
            }
        }
        Some(())
    }
}
