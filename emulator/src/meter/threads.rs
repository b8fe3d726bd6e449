//! State that each guest thread has its own copy of.

use emul_cachesim::{Cycles, Event, Instructions};

use super::allocations::AllocatorCall;
use crate::{GuestAddr, InstructionId, ThreadId};

/// What the meter knows of a thread, apart from its shadow stack.
#[derive(Default)]
pub(super) struct Thread {
    pub instructions: Instructions,
    /// `Cy` where it is modelled, otherwise one for each instruction. In hundredths.
    pub time: u64,
    pub last_syscall: Option<InstructionId>,
    /// The address that it last had to get from another core.
    pub last_shared: GuestAddr,
    pub allocator_call: AllocatorCall,
}

impl Thread {
    pub(super) fn cycles(&self) -> Cycles {
        Cycles::of_hundredths(self.time)
    }

    /// Adds an event's amount to the thread's time if it is part of `Cy`. It may be negative.
    pub(super) fn spend(&mut self, event: Event, amount: u64) {
        if event.is_cycles() {
            self.time = self.time.wrapping_add(amount);
        }
    }
}

/// A value for each thread. The current thread's is at hand without a look-up, even after it ends.
pub(super) struct PerThread<T> {
    id: ThreadId,
    current: T,
    has_ended: bool,
    /// By thread number.
    others: Vec<Option<T>>,
}

impl<T> PerThread<T> {
    pub(super) fn new(first: T) -> Self {
        Self { id: ThreadId(1), current: first, has_ended: false, others: Vec::new() }
    }

    pub(super) fn current_id(&self) -> ThreadId {
        self.id
    }

    #[inline(always)]
    pub(super) fn current(&self) -> &T {
        &self.current
    }

    #[inline(always)]
    pub(super) fn current_mut(&mut self) -> &mut T {
        &mut self.current
    }

    /// A thread that is new, or has the number of one that has ended, gets its value from `start`.
    pub(super) fn switch_to(&mut self, id: ThreadId, start: impl FnOnce() -> T) {
        if self.id == id && !self.has_ended {
            return;
        }
        let next = self.others.get_mut(id.0 as usize).and_then(Option::take);
        let previous = std::mem::replace(&mut self.current, next.unwrap_or_else(start));
        let index = std::mem::replace(&mut self.id, id).0 as usize;
        if !std::mem::take(&mut self.has_ended) {
            if self.others.len() <= index {
                self.others.resize_with(index + 1, || None);
            }
            self.others[index] = Some(previous);
        }
    }

    pub(super) fn end_current(&mut self) {
        self.has_ended = true;
    }

    pub(super) fn get(&self, id: ThreadId) -> Option<&T> {
        if id == self.id { Some(&self.current) } else { self.others.get(id.0 as usize)?.as_ref() }
    }

    pub(super) fn get_mut(&mut self, id: ThreadId) -> Option<&mut T> {
        if id == self.id {
            return Some(&mut self.current);
        }
        self.others.get_mut(id.0 as usize)?.as_mut()
    }

    /// As [`Self::get`], but `None` for a thread that has ended.
    pub(super) fn live(&self, id: ThreadId) -> Option<&T> {
        self.get(id).filter(|_| id != self.id || !self.has_ended)
    }

    /// The current thread's comes last.
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.others.iter_mut().flatten().chain([&mut self.current])
    }
}
