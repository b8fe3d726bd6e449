//! Which variable, stack or heap block an address is in.
//!
//! Calls of `free` are not followed: a block keeps its name until its memory is given out again.

use std::collections::BTreeMap;
use std::ops::Range;

use emul_emulator::{GuestAddr, Place, ProcessEvent, ToolEvent};
use rustc_hash::FxHashMap;

use super::heap::{Allocations, Change};
use super::{Analysis, Run};
use crate::Settings;
use crate::code::{BinaryId, Code, Location};

/// Blocks up to this size are listed under each such page that they reach into.
const PAGE: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Owner {
    Variable(Location),
    /// Its data that no symbol covers.
    Binary(BinaryId),
    Stack {
        thread: u32,
    },
    Heap(Place),
    Unknown,
}

impl Owner {
    pub(super) fn place(self) -> Option<Place> {
        if let Self::Heap(place) = self { Some(place) } else { None }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub owner: Owner,
    pub start: u64,
    pub end: u64,
    /// Of two that overlap, the later is the true one.
    serial: u64,
}

#[derive(Default)]
pub(super) struct Objects {
    /// Each in order of address.
    small: FxHashMap<u64, Vec<Block>>,
    large: BTreeMap<u64, Block>,
    serial: u64,
    /// Each binary's addresses and load bias, the latest last.
    images: Vec<(Range<u64>, BinaryId, u64)>,
}

impl Analysis for Objects {
    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        match event {
            ToolEvent::Process(ProcessEvent::ThreadStarted { .. }) => {
                self.add_stack(run.guest.stack(), run.guest.thread().0);
            }
            ToolEvent::Process(ProcessEvent::CodeMapped(_)) => self.update_images(run.code),
            _ => {}
        }
        for &change in run.earlier.get::<Allocations>().iter().flat_map(|it| &it.changes) {
            if let Change::Allocated { start, size, place, .. } = change {
                self.insert(start, size, Owner::Heap(place));
            }
        }
    }
}

impl Objects {
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        settings.observes_accesses().then(Self::default)
    }

    fn update_images(&mut self, code: &Code) {
        let image = |(binary, bias): (BinaryId, u64)| {
            let range = code.binaries.object(binary)?.address_range();
            Some((range.start.wrapping_add(bias)..range.end.wrapping_add(bias), binary, bias))
        };
        self.images = code.binaries.placements().filter_map(image).collect();
    }

    pub(super) fn add_stack(&mut self, range: Range<GuestAddr>, thread: u32) {
        self.insert(range.start.0, range.end - range.start, Owner::Stack { thread });
    }

    fn insert(&mut self, start: u64, size: u64, owner: Owner) {
        let Some(end) = start.checked_add(size).filter(|_| start != 0 && size != 0) else { return };
        self.serial += 1;
        let block = Block { owner, start, end, serial: self.serial };
        if size > PAGE {
            while let Some((&old, _)) =
                self.large.range(..end).next_back().filter(|it| it.1.end > start)
            {
                self.large.remove(&old);
            }
            self.large.insert(start, block);
            return;
        }
        for page in start / PAGE..=(end - 1) / PAGE {
            let blocks = self.small.entry(page).or_default();
            let first = blocks.partition_point(|old| old.end <= start);
            match blocks[first..].iter().take_while(|old| old.start < end).count() {
                0 => blocks.insert(first, block),
                overlaps => {
                    blocks[first] = block;
                    blocks.drain(first + 1..first + overlaps);
                }
            }
        }
    }

    pub(super) fn find(&self, GuestAddr(address): GuestAddr, code: &Code) -> Block {
        let nowhere = |owner| Block { owner, start: address, end: address, serial: 0 };
        if let Some(&(_, binary, bias)) = self.images.iter().rfind(|it| it.0.contains(&address)) {
            let object = code.binaries.object(binary);
            let variable = object.and_then(|it| it.variable_at(address.wrapping_sub(bias)));
            return variable.map_or(nowhere(Owner::Binary(binary)), |variable| Block {
                owner: Owner::Variable(Location { binary, address: variable.start }),
                start: variable.start.wrapping_add(bias),
                end: variable.end.wrapping_add(bias),
                serial: 0,
            });
        }
        let small = self.small.get(&(address / PAGE));
        let small =
            small.and_then(|blocks| blocks.get(blocks.partition_point(|it| it.end <= address)));
        let large = self.large.range(..=address).next_back().map(|(_, block)| block);
        let around =
            small.into_iter().chain(large).filter(|it| (it.start..it.end).contains(&address));
        around.max_by_key(|block| block.serial).copied().unwrap_or(nowhere(Owner::Unknown))
    }
}
