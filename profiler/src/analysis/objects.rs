//! Which variable, stack or heap block an address is in.
//!
//! Calls of `free` are not followed: a block keeps its name until its memory is given out again.

use std::collections::BTreeMap;
use std::ops::Range;

use emul_callgraph::FunctionId;
use emul_emulator::{
    CodeEvent, Guest, GuestAddr, Observation, Place, ProcessEvent, ThreadId, ToolEvent,
};
use rustc_hash::FxHashMap;

use super::{Analysis, Run};
use crate::Settings;
use crate::code::{BinaryId, Code, Location};
use crate::guest_text::read_word;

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

/// Which arguments give the size of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Allocator {
    /// The first. The engine may report these calls itself, which is faster than a hook.
    Malloc,
    First,
    Second,
    Product,
    /// The third, with the block stored through the first.
    Posix,
}

impl Allocator {
    fn named(name: &str, library: &str) -> Option<Self> {
        Some(match name {
            "malloc" => Self::Malloc,
            "valloc" => Self::First,
            "_Znwm" | "_Znam" if library.contains("malloc") => Self::First,
            "realloc" | "memalign" | "aligned_alloc" => Self::Second,
            "calloc" => Self::Product,
            "posix_memalign" => Self::Posix,
            _ => return None,
        })
    }
}

struct OpenCall {
    thread: ThreadId,
    size: u64,
    place: Place,
    /// Where the result will be, unless it is returned.
    result_at: Option<GuestAddr>,
}

#[derive(Default)]
pub(super) struct Objects {
    /// Each in order of address.
    small: FxHashMap<u64, Vec<Block>>,
    large: BTreeMap<u64, Block>,
    serial: u64,
    /// Each binary's addresses and load bias, the latest last.
    images: Vec<(Range<u64>, BinaryId, u64)>,
    engine_reports_malloc: bool,
    /// What the hooked functions are, of those that have been entered.
    allocators: FxHashMap<FunctionId, Option<Allocator>>,
    hooked_calls: Vec<OpenCall>,
    /// The calls of `malloc` under way, by thread.
    mallocs: Vec<Option<(u64, Place)>>,
}

impl Analysis for Objects {
    fn hooks(&self, function: FunctionId, code: &mut Code) -> bool {
        self.hooked_allocator(function, code).is_some()
    }

    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        let guest = &mut *run.guest;
        match event {
            ToolEvent::Process(ProcessEvent::ThreadStarted { .. }) => {
                self.engine_reports_malloc = guest.observes_allocations();
                self.add_stack(guest.stack(), guest.thread().0);
            }
            ToolEvent::Process(ProcessEvent::CodeMapped(_)) => self.update_images(run.code),
            ToolEvent::Code(CodeEvent::Entered { function, .. }) => {
                if !self.allocators.contains_key(&function) {
                    self.allocators.insert(function, self.hooked_allocator(function, run.code));
                }
                if let Some(allocator) = self.allocators[&function] {
                    self.allocating(allocator, guest);
                }
            }
            ToolEvent::Code(CodeEvent::Left { function, returned, .. })
                if matches!(self.allocators.get(&function), Some(Some(_))) =>
            {
                self.allocated(returned, guest)
            }
            ToolEvent::Observed(observations) => {
                for &observation in observations {
                    match observation {
                        Observation::Allocating { size, place } => {
                            self.begin_block(guest.thread(), size, place)
                        }
                        Observation::Allocated { address } => {
                            self.end_block(guest.thread(), address)
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
}

impl Objects {
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        settings.observes_accesses().then(Self::default)
    }

    pub(super) fn is_malloc(&self, function: FunctionId, code: &Code) -> bool {
        code.by_exported_name(function, Allocator::named) == Some(Allocator::Malloc)
    }

    fn hooked_allocator(&self, function: FunctionId, code: &Code) -> Option<Allocator> {
        let allocator = code.by_exported_name(function, Allocator::named)?;
        (allocator != Allocator::Malloc || !self.engine_reports_malloc).then_some(allocator)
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

    fn allocating(&mut self, allocator: Allocator, guest: &mut dyn Guest) {
        let size = match allocator {
            Allocator::Malloc | Allocator::First => guest.argument(0),
            Allocator::Second => guest.argument(1),
            Allocator::Product => guest.argument(0).saturating_mul(guest.argument(1)),
            Allocator::Posix => guest.argument(2),
        };
        let result_at = (allocator == Allocator::Posix).then(|| GuestAddr(guest.argument(0)));
        let (thread, place) = (guest.thread(), guest.place());
        self.hooked_calls.push(OpenCall { thread, size, place, result_at });
    }

    fn allocated(&mut self, returned: bool, guest: &dyn Guest) {
        let index = self.hooked_calls.iter().rposition(|call| call.thread == guest.thread());
        let Some(call) = index.map(|index| self.hooked_calls.remove(index)) else { return };
        let start = match call.result_at {
            _ if !returned => None,
            Some(address) => read_word(guest, address).filter(|_| guest.return_value() as u32 == 0),
            None => Some(guest.return_value()),
        };
        self.insert(start.unwrap_or(0), call.size, Owner::Heap(call.place));
    }

    fn begin_block(&mut self, thread: ThreadId, size: u64, place: Place) {
        let index = thread.0 as usize;
        self.mallocs.resize(self.mallocs.len().max(index + 1), None);
        self.mallocs[index] = Some((size, place));
    }

    fn end_block(&mut self, thread: ThreadId, start: GuestAddr) {
        if let Some((size, place)) = self.mallocs.get_mut(thread.0 as usize).and_then(Option::take)
        {
            self.insert(start.0, size, Owner::Heap(place));
        }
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
