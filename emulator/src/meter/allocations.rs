//! Turns what generated code logs of an allocator's calls into [`Observation`]s.
//!
//! A hook would leave generated code twice for each call. Instead, an allocator's first instruction
//! logs its arguments and notes where its return address is. The `ret` that takes that address logs
//! the result, whichever function the allocator has jumped to by then. Until then no other call of
//! that thread is logged, so `operator new` and the `malloc` under it are one allocation.

use super::{Meter, Occurrence};
use crate::{GuestAddr, HeapFunction, Observation};

/// What a logged value is: the detail of a record of the kind `Allocator`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Operand {
    Freed,
    Size,
    /// The size of one item. Their number comes next.
    ItemSize,
    Items,
    Result,
    /// Nothing: the call is a [`HeapFunction::Announces`].
    Announcement,
}

impl Operand {
    const ALL: [Self; 6] =
        [Self::Freed, Self::Size, Self::ItemSize, Self::Items, Self::Result, Self::Announcement];

    /// What a function's entry logs, each with the number of the argument that holds it.
    pub(crate) fn of(function: HeapFunction) -> impl Iterator<Item = (Self, u8)> {
        let (first, second) = match function {
            HeapFunction::Allocates { size } => ((Self::Size, size), None),
            HeapFunction::AllocatesArray => ((Self::ItemSize, 1), Some((Self::Items, 0))),
            HeapFunction::Resizes { size } => ((Self::Freed, 0), Some((Self::Size, size))),
            HeapFunction::Frees => ((Self::Freed, 0), None),
            HeapFunction::Announces => ((Self::Announcement, 0), None),
        };
        [first].into_iter().chain(second)
    }
}

/// A thread's open call of an allocator.
#[derive(Default)]
pub(super) struct AllocatorCall {
    /// Where its return address is; zero if there is no such call.
    slot: u64,
    /// Of the shadow stack, with the allocator's frame on top.
    depth: u32,
    item_size: u64,
}

impl Meter {
    /// For generated code that is about to run. A call that an exception has ended is given up here.
    pub(crate) fn allocator_slot(&mut self) -> u64 {
        let call = &mut self.threads.current_mut().allocator_call;
        if call.slot != 0 && self.calls.depth() < call.depth as usize {
            call.slot = 0;
            self.observations.push(Observation::Allocated { address: GuestAddr(0), time: 0 });
        }
        call.slot
    }

    /// From generated code that has stopped.
    pub(crate) fn keep_allocator_slot(&mut self, slot: u64) {
        self.threads.current_mut().allocator_call.slot = slot;
    }

    pub(super) fn allocator_logged(&mut self, at: Occurrence, detail: u16, value: u64) {
        let (address, time) = (GuestAddr(value), at.time.0);
        let call = &mut self.threads.current_mut().allocator_call;
        let size = match Operand::ALL[usize::from(detail)] {
            Operand::Size => value,
            Operand::Items => value.saturating_mul(call.item_size),
            Operand::ItemSize => return call.item_size = value,
            Operand::Freed => return self.observations.push(Observation::Freed { address, time }),
            Operand::Result => {
                return self.observations.push(Observation::Allocated { address, time });
            }
            Operand::Announcement => {
                let place = self.heap_place(at);
                return self.observations.push(Observation::AllocationAnnounced { place });
            }
        };
        call.depth = at.depth;
        let place = self.heap_place(at);
        self.observations.push(Observation::Allocating { size, place });
    }

    fn heap_place(&mut self, at: Occurrence) -> crate::Place {
        self.place_of(at, emul_callgraph::PlaceKind::Allocation)
    }
}
