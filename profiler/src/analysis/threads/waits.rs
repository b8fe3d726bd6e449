//! Waiting, by thread and place. Outside OpenMP, what a wait was for is decided at the end, from its
//! whole stack.

use std::collections::BTreeMap;

use emul_emulator::{Activity, GuestAddr, Place};
use emul_profile::measurements::{CodeSite, ParallelRegion, WaitKind, Waits};
use rustc_hash::FxHashMap;

use super::locks::{LockWait, Locks};
use crate::analysis::sites::Namer;

/// Past this, waits at further locks are not told apart by lock.
const MOST_CAUSES: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Cause {
    pub thread: u32,
    pub place: Place,
    /// Its address is zero unless that may be a lock.
    pub activity: Activity,
    /// What it is for, if that was known at the time.
    pub kind: Option<WaitKind>,
    pub region: Option<usize>,
    /// The thread has left that region's body, so its stack has no line of it.
    pub is_at_end: bool,
}

#[derive(Default)]
pub(super) struct WaitTable {
    ids: FxHashMap<Cause, u32>,
    /// Each with its count and cycles.
    causes: Vec<(Cause, u64, u64)>,
}

pub(super) fn address_of(activity: Activity) -> Option<u64> {
    match activity {
        Activity::Spinning(address) | Activity::Early(address) | Activity::AtFutex(address) => {
            Some(address.0)
        }
        _ => None,
    }
}

pub(super) fn at_address(activity: Activity, address: u64) -> Activity {
    match activity {
        Activity::Spinning(_) => Activity::Spinning(GuestAddr(address)),
        Activity::Early(_) => Activity::Early(GuestAddr(address)),
        Activity::AtFutex(_) => Activity::AtFutex(GuestAddr(address)),
        other => other,
    }
}

pub(super) struct Explained {
    pub waits: Vec<Waits>,
    pub at_locks: Vec<LockWait>,
    /// By the ids that [`WaitTable::add`] gave.
    pub labels: Vec<String>,
}

impl WaitTable {
    /// Gives the cause's id.
    pub(super) fn add(&mut self, mut cause: Cause, is_new: bool, cycles: u64) -> u32 {
        if self.causes.len() >= MOST_CAUSES && !self.ids.contains_key(&cause) {
            cause.activity = at_address(cause.activity, 0);
        }
        let id = *self.ids.entry(cause).or_insert_with(|| {
            self.causes.push((cause, 0, 0));
            self.causes.len() as u32 - 1
        });
        let (_, count, total) = &mut self.causes[id as usize];
        (*count, *total) = (*count + u64::from(is_new), *total + cycles);
        id
    }

    /// Also adds the waiting for locks to the `regions`.
    pub(super) fn explain(
        &self,
        locks: &Locks,
        regions: &mut [ParallelRegion],
        namer: &mut Namer,
    ) -> Explained {
        let mut places: Vec<_> = self.causes.iter().map(|it| it.0.place).collect();
        places.sort_unstable();
        places.dedup();
        namer.prepare(places);
        let (mut rows, mut at_locks, mut labels) = (BTreeMap::new(), Vec::new(), Vec::new());
        for &(cause, count, cycles) in &self.causes {
            let Cause { thread, place, activity, region, .. } = cause;
            let address = address_of(activity).filter(|&address| address != 0);
            let (kind, site) =
                classify(cause, address.is_some_and(|it| locks.is_certain(it)), regions, namer);
            if kind == WaitKind::Lock {
                at_locks.extend(address.map(|address| LockWait {
                    address,
                    thread,
                    place,
                    count,
                    cycles,
                }));
                if let Some(region) = region {
                    regions[region].lock_waiting += cycles;
                }
            }
            labels.push(match site.frames.is_empty() {
                true => kind.name().to_owned(),
                false => format!("{} at {}", kind.name(), site.position()),
            });
            let key = (thread, kind, site.stack.clone());
            let row = rows.entry(key).or_insert(Waits {
                thread,
                kind,
                site,
                count: 0,
                cycles: 0,
                spinning: 0,
            });
            row.count += count;
            row.cycles += cycles;
            row.spinning += if matches!(activity, Activity::Spinning(_) | Activity::Early(_)) {
                cycles
            } else {
                0
            };
        }
        Explained { waits: rows.into_values().collect(), at_locks, labels }
    }
}

fn classify(
    cause: Cause,
    is_at_lock: bool,
    regions: &[ParallelRegion],
    namer: &mut Namer,
) -> (WaitKind, CodeSite) {
    let named = namer.name(cause.place);
    let kind = match (cause.activity, cause.kind.or(named.wait)) {
        (Activity::Queued, _) => return (WaitKind::Core, CodeSite::default()),
        (Activity::Sleeping, _) => WaitKind::Sleep,
        (Activity::InKernel, _) => WaitKind::SystemCall,
        (_, Some(kind)) => kind,
        _ if is_at_lock => WaitKind::Lock,
        _ => WaitKind::Signal,
    };
    if let Some(region) = cause.region.filter(|_| cause.is_at_end) {
        return (kind, regions[region].site.clone());
    }
    (kind, if kind == WaitKind::Idle { CodeSite::default() } else { named.site.clone() })
}
