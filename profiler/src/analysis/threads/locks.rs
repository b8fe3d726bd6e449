//! Locks: how often each is taken, and for how long it is held.
//!
//! Any word that an exchange takes from zero may be a lock. It is one for certain once a thread has
//! waited at it and then taken it.

use std::collections::BTreeMap;

use emul_emulator::{LockChange, Place};
use emul_profile::measurements::{ContendedLock, Stack};
use rustc_hash::FxHashMap;

use crate::analysis::largest;
use crate::analysis::objects::{Block, Owner};
use crate::analysis::sites::Namer;

/// Further locks are counted only from the first wait for them.
const MOST_LOCKS: usize = 1 << 18;
/// A thread that seems to hold more has released some by plain stores.
const MOST_HELD: usize = 16;

#[derive(Default)]
struct Lock {
    acquisitions: u64,
    releases: u64,
    holding: u64,
    /// Set by the first wait.
    block: Option<Block>,
    is_certain: bool,
}

/// The locks that a thread holds, and since when.
#[derive(Default)]
pub(super) struct Held(Vec<(u64, u64)>);

impl Held {
    pub(super) fn latest(&self) -> Option<u64> {
        self.0.last().map(|it| it.0)
    }
}

/// Some waiting for a lock.
pub(super) struct LockWait {
    pub address: u64,
    pub thread: u32,
    pub place: Place,
    pub count: u64,
    pub cycles: u64,
}

#[derive(Default)]
pub(super) struct Locks(FxHashMap<u64, Lock>);

impl Locks {
    /// `after_waiting` says that the thread has just waited at this address.
    pub(super) fn change(
        &mut self,
        address: u64,
        change: LockChange,
        time: u64,
        held: &mut Held,
        after_waiting: bool,
    ) {
        if self.0.len() >= MOST_LOCKS && !self.0.contains_key(&address) {
            return;
        }
        let lock = self.0.entry(address).or_default();
        let earlier = held.0.iter().rposition(|it| it.0 == address).map(|it| held.0.remove(it).1);
        match (change, earlier) {
            (LockChange::Taken, _) => {
                lock.acquisitions += 1;
                lock.is_certain |= after_waiting;
                held.0.drain(..held.0.len().saturating_sub(MOST_HELD));
                held.0.push((address, time));
            }
            (LockChange::Released, Some(since)) => {
                lock.releases += 1;
                lock.holding += time.saturating_sub(since);
            }
            (LockChange::Released, None) => {}
        }
    }

    /// Notes a wait at an address, and says whether that may be a lock.
    pub(super) fn wait_at(
        &mut self,
        address: u64,
        is_known: bool,
        find: impl FnOnce() -> Block,
    ) -> bool {
        let lock = match is_known || self.0.len() == MOST_LOCKS {
            true => Some(self.0.entry(address).or_default()),
            false => self.0.get_mut(&address),
        };
        lock.map(|lock| lock.block.get_or_insert_with(find)).is_some()
    }

    pub(super) fn is_certain(&self, address: u64) -> bool {
        self.0.get(&address).is_some_and(|lock| lock.is_certain)
    }

    /// A thread that spins at a word which others keep taking may never get it.
    pub(super) fn is_taken_often(&self, address: u64) -> bool {
        self.0.get(&address).is_some_and(|lock| lock.acquisitions > 1)
    }

    pub(super) fn describe(&self, waits: &[LockWait], namer: &mut Namer) -> Vec<ContendedLock> {
        let mut by_lock = BTreeMap::<u64, Vec<&LockWait>>::new();
        waits.iter().for_each(|wait| by_lock.entry(wait.address).or_default().push(wait));
        let mut groups = BTreeMap::<_, Vec<(u64, Vec<&LockWait>)>>::new();
        for (address, waits) in by_lock {
            let Some(block) = self.0[&address].block else { continue };
            let places = waits.iter().map(|wait| (wait.place, wait.count));
            let frame = namer.site(largest(places, 1)[0].0).frames.into_iter().next();
            let mut object = namer.object(block.owner);
            object.allocated_at.iter_mut().for_each(|site| site.stack = Stack::default());
            groups.entry((object, frame)).or_default().push((address, waits));
        }
        let group = |(_, members): (_, Vec<(u64, Vec<&LockWait>)>)| {
            let locks = || members.iter().map(|(address, _)| &self.0[address]);
            let waits = || members.iter().flat_map(|(_, waits)| waits);
            let acquisitions = locks().map(|lock| lock.acquisitions).sum();
            let sees_releases = locks().map(|lock| lock.releases).sum::<u64>() * 2 > acquisitions;
            let places: Vec<_> = waits().map(|wait| (wait.place, wait.cycles)).collect();
            let address = members[0].0;
            let block = self.0[&address].block;
            ContendedLock {
                object: namer.object(block.map_or(Owner::Unknown, |block| block.owner)),
                offset: block.map_or(0, |block| address - block.start),
                locks: members.len() as u64,
                threads: largest(waits().map(|it| (it.thread, 0)), usize::MAX).len() as u32,
                acquisitions,
                waits: waits().map(|wait| wait.count).sum(),
                waiting: waits().map(|wait| wait.cycles).sum(),
                holding: sees_releases.then(|| locks().map(|lock| lock.holding).sum()),
                sites: namer.sites(&places),
            }
        };
        let mut locks: Vec<_> = groups.into_iter().map(group).collect();
        locks.sort_by_key(|lock| std::cmp::Reverse(lock.waiting));
        locks
    }
}
