//! Futexes on memory that no other process sees.
//!
//! Only one guest thread runs at a time, so reading and then writing a futex word is atomic.

use std::collections::VecDeque;

use libc::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};
use rustc_hash::FxHashMap;
use syscalls::{Errno, Sysno};

use super::host::{HostCall, SysResult};
use super::kernel::Kernel;
use super::thread::{Cause, State, Wait};
use crate::{GuestAddr, ThreadId};

pub(super) const ANY_BITS: u32 = u32::MAX;
/// The kernel's defence against a circular robust list.
const ROBUST_LIST_LIMIT: usize = 2048;

/// The threads that wait at each address, oldest first.
#[derive(Default)]
pub(super) struct FutexQueues {
    queues: FxHashMap<GuestAddr, VecDeque<ThreadId>>,
    /// The addresses in each thread's last `futex_waitv`.
    vectors: FxHashMap<ThreadId, Vec<GuestAddr>>,
}

impl FutexQueues {
    pub(super) fn set_vector(&mut self, thread: ThreadId, addresses: Vec<GuestAddr>) {
        self.vectors.insert(thread, addresses);
    }

    pub(super) fn add(&mut self, cause: Cause, thread: ThreadId) {
        for &address in addresses(&self.vectors, &cause, thread) {
            let queue = self.queues.entry(address).or_default();
            if queue.back() != Some(&thread) {
                queue.push_back(thread);
            }
        }
    }

    pub(super) fn remove(&mut self, cause: Cause, thread: ThreadId) {
        for address in addresses(&self.vectors, &cause, thread) {
            let Some(queue) = self.queues.get_mut(address) else { continue };
            if let Some(index) = queue.iter().position(|&waiter| waiter == thread) {
                queue.remove(index);
            }
            if queue.is_empty() {
                self.queues.remove(address);
            }
        }
    }

    fn at(&self, address: GuestAddr) -> impl Iterator<Item = ThreadId> {
        self.queues.get(&address).into_iter().flatten().copied()
    }
}

/// The futexes that a thread waits on.
fn addresses<'a>(
    vectors: &'a FxHashMap<ThreadId, Vec<GuestAddr>>,
    cause: &'a Cause,
    thread: ThreadId,
) -> &'a [GuestAddr] {
    match cause {
        Cause::Futex { address, .. } | Cause::Lock { address } | Cause::Requeue { address, .. } => {
            std::slice::from_ref(address)
        }
        Cause::Vector => &vectors[&thread],
        Cause::Sleep { .. } | Cause::Poll => &[],
    }
}

impl Kernel<'_> {
    /// The first `limit` threads at `address` whose wait `accepts` likes.
    pub(super) fn waiters(
        &self,
        address: GuestAddr,
        limit: usize,
        accepts: impl Fn(Cause) -> bool,
    ) -> Vec<ThreadId> {
        let is_accepted = |&id: &ThreadId| matches!(self.threads[id].state, State::Waiting(wait) if accepts(wait.cause));
        self.futexes.at(address).filter(is_accepted).take(limit).collect()
    }

    /// Returns how many threads it woke.
    pub(super) fn wake_futex(&mut self, address: GuestAddr, limit: usize, bits: u32) -> u64 {
        let woken = self.waiters(address, limit, |cause| match cause {
            Cause::Futex { bitset, .. } => bitset & bits != 0,
            cause => cause == Cause::Vector,
        });
        for &id in &woken {
            let State::Waiting(Wait { cause, .. }) = self.threads[id].state else { continue };
            let index =
                addresses(&self.futexes.vectors, &cause, id).iter().position(|&it| it == address);
            self.wake(id, Ok(index.unwrap_or(0) as u64));
        }
        woken.len() as u64
    }

    /// Makes a waiting thread wait for something else, with the same deadline.
    pub(super) fn requeue(&mut self, id: ThreadId, cause: Cause) {
        if let State::Waiting(wait) = self.threads[id].state {
            self.futexes.remove(wait.cause, id);
            self.futexes.add(cause, id);
            self.threads[id].state = State::Waiting(Wait { cause, ..wait });
        }
    }

    /// Takes a priority-inheritance lock for a thread, or else marks it as contended. Returns
    /// whether the thread has it.
    pub(super) fn try_lock(&mut self, address: GuestAddr, id: ThreadId) -> SysResult<bool> {
        let word = self.memory.read_u32(address)?;
        let (owner, tid) = (word & FUTEX_TID_MASK, self.threads[id].tid as u32);
        if owner == 0 {
            self.memory.write_u32(address, word | tid)?;
        } else if owner == tid {
            return Err(Errno::EDEADLK);
        } else if self.threads.with_tid(owner as i32).is_none() {
            return Err(Errno::ESRCH);
        } else {
            self.memory.write_u32(address, word | FUTEX_WAITERS)?;
        }
        Ok(owner == 0)
    }

    /// Gives a priority-inheritance lock to its first waiter, or frees it. `flags` stay set.
    pub(super) fn pass_lock(&mut self, address: GuestAddr, flags: u32) -> SysResult<()> {
        let heir = self.waiters(address, 1, |cause| matches!(cause, Cause::Lock { .. })).pop();
        let owner = heir.map_or(0, |id| self.threads[id].tid as u32 | FUTEX_WAITERS);
        self.memory.write_u32(address, owner | flags)?;
        heir.into_iter().for_each(|id| self.wake(id, Ok(0)));
        Ok(())
    }

    /// Does for a dying thread what the kernel does: marks the robust mutexes that it holds, passes
    /// on its locks, and tells whoever joins it.
    pub(super) fn release_futexes(&mut self, id: ThreadId) {
        self.unschedule(id);
        let _ = self.walk_robust_list(id);
        let tid = self.threads[id].tid as u32;
        let contended = self.threads.iter().filter_map(|thread| match thread.state {
            State::Waiting(Wait { cause: Cause::Lock { address }, .. }) => Some(address),
            _ => None,
        });
        for address in contended.collect::<Vec<_>>() {
            if self.memory.read_u32(address).is_ok_and(|word| word & FUTEX_TID_MASK == tid) {
                let _ = self.pass_lock(address, FUTEX_OWNER_DIED);
            }
        }
        let clear_tid = self.threads[id].clear_tid;
        if clear_tid.0 != 0 && self.memory.write_u32(clear_tid, 0).is_ok() {
            self.wake_one_anywhere(clear_tid);
        }
    }

    fn walk_robust_list(&mut self, id: ThreadId) -> SysResult<()> {
        let (head, tid) = (self.threads[id].robust_list, self.threads[id].tid as u32);
        let Some([mut entry, offset, pending]) = self.memory.read_optional(head)? else {
            return Ok(());
        };
        // The low bit of a link says that the mutex inherits priority.
        let abandon = |kernel: &mut Self, link: u64| {
            kernel.abandon_mutex(GuestAddr(link & !1) + offset, tid, link & 1 != 0)
        };
        for _ in 0..ROBUST_LIST_LIMIT {
            if entry & !1 == head.0 {
                break;
            }
            let [next] = self.memory.read_words(GuestAddr(entry & !1))?;
            if entry != pending {
                abandon(self, entry)?;
            }
            entry = next;
        }
        if pending == 0 { Ok(()) } else { abandon(self, pending) }
    }

    fn abandon_mutex(&mut self, address: GuestAddr, tid: u32, inherits: bool) -> SysResult<()> {
        let word = self.memory.read_u32(address)?;
        if word & FUTEX_TID_MASK != tid {
            return Ok(());
        }
        if inherits && !self.memory.is_shared(address) {
            return self.pass_lock(address, FUTEX_OWNER_DIED);
        }
        self.memory.write_u32(address, word & FUTEX_WAITERS | FUTEX_OWNER_DIED)?;
        if !inherits {
            self.wake_one_anywhere(address);
        }
        Ok(())
    }

    fn wake_one_anywhere(&mut self, address: GuestAddr) {
        if self.wake_futex(address, 1, ANY_BITS) == 0 && self.memory.is_shared(address) {
            let _ = HostCall::new(Sysno::futex, [address.0, libc::FUTEX_WAKE as u64, 1]).run();
        }
    }
}
