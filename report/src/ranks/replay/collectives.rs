//! Collective calls. A rank leaves one when those whose data it needs have come, after a tree's
//! steps of latency and the time that its bytes take.

use std::collections::BTreeMap;

use emul_profile::measurements::mpi::{CommunicatorRecipe, Pattern, Size};

use super::communicators::Membership;
use super::requests::{Delay, RequestId};
use super::{Replay, State, WaitKind, sum};

pub(super) struct Arrival {
    pub request: RequestId,
    pub position: u32,
    /// The first rank of its side, which orders the two of an intercommunicator.
    pub side: Option<u32>,
    /// The communicator that it makes, by its rank's number for it.
    pub derives: Option<(u32, CommunicatorRecipe)>,
    time: u64,
    bytes: u64,
}

/// One call, from its first rank's arrival until its last's.
struct Gathering {
    communicator: Membership,
    terms: Terms,
    arrived: usize,
    root: Option<Delay>,
    need_all: Vec<Arrival>,
    need_root: Vec<Arrival>,
    /// In a scan, those that wait for a lower rank; and the lowest that has not come.
    need_lower: BTreeMap<u32, Arrival>,
    lowest_absent: u32,
}

/// What the time of leaving depends on.
#[derive(Clone, Copy)]
struct Terms {
    pattern: Pattern,
    root: u32,
    ranks: u64,
    last: Option<Delay>,
    total_bytes: u64,
    most_bytes: u64,
}

/// By communicator, and the number of the call in it.
#[derive(Default)]
pub(super) struct Gatherings(BTreeMap<(u32, u64), Gathering>);

impl Terms {
    fn bytes_for(self, arrival: &Arrival) -> u64 {
        let (own, is_root) = (arrival.bytes, arrival.position == self.root);
        match self.pattern {
            Pattern::Meeting | Pattern::Barrier => 0,
            Pattern::Broadcast if self.ranks == 1 => 0,
            Pattern::Scatter if is_root => own.saturating_mul(self.ranks),
            Pattern::Gather if is_root => self.total_bytes,
            Pattern::Broadcast
            | Pattern::Scatter
            | Pattern::Gather
            | Pattern::Reduce
            | Pattern::Scan => own,
            // A reduction and then a broadcast.
            Pattern::Allreduce => own.saturating_mul(self.ranks.min(2)),
            Pattern::Allgather => self.total_bytes,
            Pattern::Alltoall => self.most_bytes,
        }
    }
}

impl Replay<'_> {
    pub(super) fn collective(
        &mut self,
        request: RequestId,
        communicator: u32,
        shape: (Pattern, u32),
        size: Size,
    ) -> Option<()> {
        let rank = self.rank(request.rank);
        let ranks = rank.memberships.get(communicator)?.size() as u64;
        let bytes = match size {
            Size::Bytes(bytes) => bytes,
            Size::PerRank(bytes) => {
                *rank.history.calls.last_mut()?.bytes.insert(bytes.saturating_mul(ranks))
            }
            Size::Unknown | Size::AndReceived(_) => 0,
        };
        self.arrive(request, communicator, shape, bytes, None)
    }

    pub(super) fn arrive(
        &mut self,
        request: RequestId,
        communicator: u32,
        (pattern, root): (Pattern, u32),
        bytes: u64,
        derives: Option<(u32, CommunicatorRecipe)>,
    ) -> Option<()> {
        let rank = &mut self.ranks[request.rank as usize];
        let (time, own) = (rank.clock, rank.memberships.get(communicator)?);
        let (key, position, ranks) = ((own.id, own.collectives), own.position, own.size());
        own.collectives += 1;
        let gathering = self.gatherings.0.entry(key).or_insert_with(|| Gathering {
            communicator: own.clone(),
            terms: Terms {
                pattern,
                root,
                ranks: ranks as u64,
                last: None,
                total_bytes: 0,
                most_bytes: 0,
            },
            arrived: 0,
            root: None,
            need_all: Vec::new(),
            need_root: Vec::new(),
            need_lower: BTreeMap::new(),
            lowest_absent: 0,
        });
        let arrival =
            Arrival { request, position, side: own.group.first().copied(), derives, time, bytes };
        let here = Some(Delay { until: time, kind: WaitKind::Collective, rank: request.rank });
        let terms = &mut gathering.terms;
        (terms.last, terms.most_bytes) = (terms.last.max(here), terms.most_bytes.max(bytes));
        terms.total_bytes = sum([terms.total_bytes, bytes]);
        let (terms, is_root, mut leaving) = (*terms, position == root, Vec::new());
        gathering.arrived += 1;
        gathering.root = gathering.root.or(here.filter(|_| is_root));
        // Data that is too large to be buffered holds up those who give it too.
        let is_large = bytes > self.network.eager_limit.into();
        match pattern {
            Pattern::Broadcast | Pattern::Scatter if is_root && !is_large => {
                leaving.push((arrival, None))
            }
            Pattern::Reduce | Pattern::Gather if !is_root && !is_large => {
                leaving.push((arrival, None))
            }
            Pattern::Broadcast | Pattern::Scatter | Pattern::Reduce | Pattern::Gather
                if !is_root =>
            {
                gathering.need_root.push(arrival)
            }
            Pattern::Scan => _ = gathering.need_lower.insert(position, arrival),
            _ => gathering.need_all.push(arrival),
        }
        if gathering.root.is_some() {
            leaving.extend(gathering.need_root.drain(..).map(|it| (it, gathering.root)));
        }
        while let Some(arrival) = gathering.need_lower.remove(&gathering.lowest_absent) {
            gathering.lowest_absent += 1;
            leaving.push((arrival, here));
        }
        let is_whole = gathering.arrived >= ranks;
        leaving.into_iter().for_each(|(arrival, delay)| self.leave(terms, &arrival, delay));
        if is_whole {
            self.disperse(key, true);
        }
        Some(())
    }

    /// Lets all go who are still in a call.
    fn disperse(&mut self, key: (u32, u64), is_whole: bool) {
        let Some(gathering) = self.gatherings.0.remove(&key) else { return };
        let Gathering { communicator, terms, mut need_all, need_root, need_lower, .. } = gathering;
        if is_whole && need_all.first().is_some_and(|it| it.derives.is_some()) {
            need_all = self.derive_together(&communicator, need_all);
        }
        need_all.iter().for_each(|arrival| self.leave(terms, arrival, terms.last));
        need_root.iter().chain(need_lower.values()).for_each(|it| self.leave(terms, it, None));
    }

    fn leave(&mut self, terms: Terms, arrival: &Arrival, delay: Option<Delay>) {
        let steps = match terms.pattern {
            Pattern::Meeting => 0,
            // One that needs nobody only sends.
            _ if delay.is_none() => 0,
            _ => terms.ranks.next_power_of_two().ilog2().into(),
        };
        let step = self.latency() + u64::from(self.network.overhead);
        let start = delay.map_or(arrival.time, |it| it.until.max(arrival.time));
        let end = sum([start, steps * step, self.network.transfer(terms.bytes_for(arrival))]);
        self.complete(arrival.request, end, delay);
    }

    /// Ends the calls that lack only ranks which are gone. Gives how many there were.
    pub(super) fn disperse_without_the_gone(&mut self) -> u64 {
        let is_gone = |rank: &&u32| matches!(self.ranks[**rank as usize].state, State::Gone);
        let mut gone_in = BTreeMap::new();
        let mut is_over = |gathering: &Gathering| {
            let members = || gathering.communicator.sides().flat_map(|side| side.iter());
            let gone = *gone_in
                .entry(gathering.communicator.id)
                .or_insert_with(|| members().filter(is_gone).count());
            (gathering.arrived + gone) as u64 >= gathering.terms.ranks
        };
        let over: Vec<_> =
            self.gatherings.0.iter().filter(|it| is_over(it.1)).map(|it| *it.0).collect();
        over.iter().for_each(|&key| self.disperse(key, false));
        over.len() as u64
    }
}
