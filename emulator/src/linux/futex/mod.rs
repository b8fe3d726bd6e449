//! Futexes on memory that no other process sees.
//!
//! The caller makes sure that no other guest thread runs while a futex word is read and then
//! written. The threads that an operation wakes are collected, and the caller tells the scheduler.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};

use libc::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};
use rustc_hash::FxHashMap;
use syscalls::{Errno, Sysno};

use super::AddressSpace;
use super::host::{HostCall, SysResult};
use crate::{GuestAddr, ThreadId};

pub(super) const ANY_BITS: u32 = u32::MAX;
/// The kernel's defence against a circular robust list.
const ROBUST_LIST_LIMIT: usize = 2048;

/// The memory that futexes are in.
pub(super) trait FutexMemory {
    fn word(&self, address: GuestAddr) -> SysResult<u32>;
    fn set_word(&self, address: GuestAddr, value: u32) -> SysResult<()>;
    fn pointer(&self, address: GuestAddr) -> SysResult;
    /// Whether another process may see the word.
    fn is_shared(&self, address: GuestAddr) -> bool;
    /// Wakes one of the threads that wait for such a word in the host kernel.
    fn wake_in_host(&self, address: GuestAddr);
}

impl FutexMemory for AddressSpace {
    fn word(&self, address: GuestAddr) -> SysResult<u32> {
        self.read_u32(address)
    }

    fn set_word(&self, address: GuestAddr, value: u32) -> SysResult<()> {
        self.write_u32(address, value)
    }

    fn pointer(&self, address: GuestAddr) -> SysResult {
        self.read_words(address).map(|[pointer]| pointer)
    }

    fn is_shared(&self, address: GuestAddr) -> bool {
        self.is_shared(address)
    }

    fn wake_in_host(&self, address: GuestAddr) {
        let _ = HostCall::new(Sysno::futex, [address.0, libc::FUTEX_WAKE as u64, 1]).run();
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum FutexWait {
    Word {
        address: GuestAddr,
        bitset: u32,
    },
    /// On any of several futexes.
    Vector(Vec<GuestAddr>),
    /// For a priority-inheritance lock.
    Lock {
        address: GuestAddr,
    },
    /// On a condition variable whose waiters will be moved to such a `lock`.
    Requeue {
        address: GuestAddr,
        lock: GuestAddr,
    },
}

impl FutexWait {
    fn addresses(&self) -> &[GuestAddr] {
        match self {
            Self::Word { address, .. } | Self::Lock { address } | Self::Requeue { address, .. } => {
                std::slice::from_ref(address)
            }
            Self::Vector(addresses) => addresses,
        }
    }
}

struct Waiter {
    /// What it would write into a lock.
    tid: u32,
    wait: FutexWait,
}

/// A thread whose wait is over, and what its call returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Woken {
    pub thread: ThreadId,
    pub result: u64,
}

/// Moves waiters from one futex to another.
pub(super) struct Requeue {
    pub from: GuestAddr,
    pub to: GuestAddr,
    /// How many are woken instead, and how many are moved after those.
    pub wakes: usize,
    pub moves: usize,
    /// `to` is a priority-inheritance lock.
    pub is_lock: bool,
}

#[derive(Default)]
pub(super) struct Futexes {
    /// The threads that wait at each address, oldest first.
    queues: FxHashMap<GuestAddr, VecDeque<ThreadId>>,
    waiters: BTreeMap<ThreadId, Waiter>,
    woken: VecDeque<Woken>,
}

impl Futexes {
    pub(super) fn wait(&mut self, thread: ThreadId, tid: u32, wait: FutexWait) {
        for &address in wait.addresses() {
            let queue = self.queues.entry(address).or_default();
            if queue.back() != Some(&thread) {
                queue.push_back(thread);
            }
        }
        self.waiters.insert(thread, Waiter { tid, wait });
    }

    /// Ends a thread's wait, if it has one, without waking it.
    pub(super) fn cancel(&mut self, thread: ThreadId) {
        self.take_waiter(thread);
    }

    /// Whether a thread waits for a priority-inheritance lock.
    pub(super) fn has_contended_locks(&self) -> bool {
        self.waiters.values().any(|waiter| matches!(waiter.wait, FutexWait::Lock { .. }))
    }

    pub(super) fn take_woken(&mut self) -> Option<Woken> {
        self.woken.pop_front()
    }

    pub(super) fn after_fork(&mut self) {
        *self = Self::default();
    }

    /// Returns how many threads it woke.
    pub(super) fn wake(&mut self, address: GuestAddr, limit: usize, bits: u32) -> u64 {
        let chosen = self.waiting_at(address, limit, |wait| match wait {
            FutexWait::Word { bitset, .. } => bitset & bits != 0,
            wait => matches!(wait, FutexWait::Vector(_)),
        });
        chosen.iter().for_each(|&thread| self.wake_thread(thread, address));
        chosen.len() as u64
    }

    /// Returns how many threads were woken or moved.
    pub(super) fn requeue(
        &mut self,
        Requeue { from, to, wakes, moves, is_lock }: Requeue,
        memory: &impl FutexMemory,
        exists: impl Fn(u32) -> bool,
    ) -> SysResult {
        let chosen = self.waiting_at(from, wakes + moves, |wait| match *wait {
            FutexWait::Requeue { lock, .. } => is_lock && lock == to,
            FutexWait::Word { .. } => !is_lock,
            _ => false,
        });
        for (index, &thread) in chosen.iter().enumerate() {
            let Waiter { tid, ref wait } = self.waiters[&thread];
            let next = match *wait {
                FutexWait::Word { bitset, .. } if index >= wakes => {
                    FutexWait::Word { address: to, bitset }
                }
                FutexWait::Requeue { .. } if !try_lock(to, tid, memory, &exists)? => {
                    FutexWait::Lock { address: to }
                }
                _ => {
                    self.wake_thread(thread, from);
                    continue;
                }
            };
            self.cancel(thread);
            self.wait(thread, tid, next);
        }
        Ok(chosen.len() as u64)
    }

    /// Releases a priority-inheritance lock.
    pub(super) fn unlock(
        &mut self,
        address: GuestAddr,
        tid: u32,
        memory: &impl FutexMemory,
    ) -> SysResult<()> {
        if memory.word(address)? & FUTEX_TID_MASK != tid {
            return Err(Errno::EPERM);
        }
        self.pass_lock(address, 0, memory)
    }

    /// Does for a dying thread what the kernel does: marks the robust mutexes that it holds, passes
    /// on its locks, and tells whoever joins it. Either address may be null.
    pub(super) fn release_all(
        &mut self,
        tid: u32,
        robust_list: GuestAddr,
        clear_tid: GuestAddr,
        memory: &impl FutexMemory,
    ) {
        if robust_list.0 != 0 {
            let _ = self.walk_robust_list(robust_list, tid, memory);
        }
        let contended = self.waiters.values().filter_map(|waiter| match waiter.wait {
            FutexWait::Lock { address } => Some(address),
            _ => None,
        });
        for address in contended.collect::<Vec<_>>() {
            if memory.word(address).is_ok_and(|word| word & FUTEX_TID_MASK == tid) {
                let _ = self.pass_lock(address, FUTEX_OWNER_DIED, memory);
            }
        }
        if clear_tid.0 != 0 && memory.set_word(clear_tid, 0).is_ok() {
            self.wake_one_anywhere(clear_tid, memory);
        }
    }

    /// The first `limit` threads at `address` whose wait `accepts` likes.
    fn waiting_at(
        &self,
        address: GuestAddr,
        limit: usize,
        accepts: impl Fn(&FutexWait) -> bool,
    ) -> Vec<ThreadId> {
        let queue = self.queues.get(&address).into_iter().flatten().copied();
        queue.filter(|thread| accepts(&self.waiters[thread].wait)).take(limit).collect()
    }

    fn take_waiter(&mut self, thread: ThreadId) -> Option<Waiter> {
        let waiter = self.waiters.remove(&thread)?;
        for address in waiter.wait.addresses() {
            let Some(queue) = self.queues.get_mut(address) else { continue };
            if let Some(index) = queue.iter().position(|&other| other == thread) {
                queue.remove(index);
            }
            if queue.is_empty() {
                self.queues.remove(address);
            }
        }
        Some(waiter)
    }

    /// The call returns which of its futexes woke it.
    fn wake_thread(&mut self, thread: ThreadId, address: GuestAddr) {
        let Some(Waiter { wait, .. }) = self.take_waiter(thread) else { return };
        let index = wait.addresses().iter().position(|&other| other == address);
        self.woken.push_back(Woken { thread, result: index.unwrap_or(0) as u64 });
    }

    fn wake_one_anywhere(&mut self, address: GuestAddr, memory: &impl FutexMemory) {
        if self.wake(address, 1, ANY_BITS) == 0 && memory.is_shared(address) {
            memory.wake_in_host(address);
        }
    }

    /// Gives a priority-inheritance lock to its first waiter, or frees it. `flags` stay set.
    fn pass_lock(
        &mut self,
        address: GuestAddr,
        flags: u32,
        memory: &impl FutexMemory,
    ) -> SysResult<()> {
        let heir = self.waiting_at(address, 1, |wait| matches!(wait, FutexWait::Lock { .. })).pop();
        let owner = heir.map_or(0, |thread| self.waiters[&thread].tid | FUTEX_WAITERS);
        memory.set_word(address, owner | flags)?;
        heir.into_iter().for_each(|thread| self.wake_thread(thread, address));
        Ok(())
    }

    fn walk_robust_list(
        &mut self,
        head: GuestAddr,
        tid: u32,
        memory: &impl FutexMemory,
    ) -> SysResult<()> {
        let mut entry = memory.pointer(head)?;
        let (offset, pending) = (memory.pointer(head + 8)?, memory.pointer(head + 16)?);
        // The low bit of a link says that the mutex inherits priority.
        let mut abandon = |link: u64| {
            self.abandon_mutex(GuestAddr(link & !1) + offset, tid, link & 1 != 0, memory)
        };
        for _ in 0..ROBUST_LIST_LIMIT {
            if entry & !1 == head.0 {
                break;
            }
            let next = memory.pointer(GuestAddr(entry & !1))?;
            if entry != pending {
                abandon(entry)?;
            }
            entry = next;
        }
        if pending == 0 { Ok(()) } else { abandon(pending) }
    }

    fn abandon_mutex(
        &mut self,
        address: GuestAddr,
        tid: u32,
        inherits: bool,
        memory: &impl FutexMemory,
    ) -> SysResult<()> {
        let word = memory.word(address)?;
        if word & FUTEX_TID_MASK != tid {
            return Ok(());
        }
        if inherits && !memory.is_shared(address) {
            return self.pass_lock(address, FUTEX_OWNER_DIED, memory);
        }
        memory.set_word(address, word & FUTEX_WAITERS | FUTEX_OWNER_DIED)?;
        if !inherits {
            self.wake_one_anywhere(address, memory);
        }
        Ok(())
    }
}

/// Takes a priority-inheritance lock for `tid`, or else marks it as contended. Returns whether
/// the thread has it. `exists` says whether there is a thread with an id.
pub(super) fn try_lock(
    address: GuestAddr,
    tid: u32,
    memory: &impl FutexMemory,
    exists: impl Fn(u32) -> bool,
) -> SysResult<bool> {
    let word = memory.word(address)?;
    let owner = word & FUTEX_TID_MASK;
    if owner == 0 {
        memory.set_word(address, word | tid)?;
    } else if owner == tid {
        return Err(Errno::EDEADLK);
    } else if !exists(owner) {
        return Err(Errno::ESRCH);
    } else {
        memory.set_word(address, word | FUTEX_WAITERS)?;
    }
    Ok(owner == 0)
}
