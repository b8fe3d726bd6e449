//! Pairs the starts and ends of allocators' calls, for the analyses that follow blocks.
//!
//! The native engine logs these calls. Other engines need hooks, and so does `posix_memalign`. Either
//! way only a thread's outermost call counts.

use emul_callgraph::FunctionId;
use emul_emulator::{
    CodeEvent, Guest, GuestAddr, HeapFunction, Observation, Place, ProcessEvent, ToolEvent,
};
use rustc_hash::FxHashMap;

use super::functions::Allocator;
use crate::Settings;
use crate::analysis::{Analysis, Run};
use crate::code::Code;
use crate::guest_text::read_word;

/// Times are the instructions that all threads have executed.
#[derive(Clone, Copy, Debug)]
pub(in crate::analysis) enum Change {
    Allocated {
        start: u64,
        size: u64,
        place: Place,
        time: u64,
    },
    Freed {
        start: u64,
        time: u64,
    },
    /// An allocation is about to be made, perhaps by inlined code that shows nothing more of it.
    Announced(Place),
    /// That one is a call after all, and will be reported.
    Confirmed(Place),
}

#[derive(Clone, Copy)]
struct OpenCall {
    size: u64,
    place: Place,
    /// Set if a hook reported it.
    hooked: Option<FunctionId>,
    /// Where the result will be, unless it is returned.
    result_at: Option<GuestAddr>,
}

#[derive(Clone, Copy, Default)]
struct ThreadState {
    open: Option<OpenCall>,
    announced: Option<Place>,
}

#[derive(Default)]
pub(in crate::analysis) struct Allocations {
    /// Those of the latest event.
    pub changes: Vec<Change>,
    follows_frees: bool,
    engine_logs_calls: bool,
    /// What the hooked functions are, of those that have been entered.
    hooked: FxHashMap<FunctionId, Option<Allocator>>,
    /// By thread number.
    threads: Vec<ThreadState>,
}

impl Analysis for Allocations {
    fn hooks(&self, function: FunctionId, code: &mut Code) -> bool {
        self.hooked_allocator(function, code).is_some()
    }

    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        let number = run.guest.thread().0 as usize;
        self.changes.clear();
        self.threads.resize(self.threads.len().max(number + 1), ThreadState::default());
        let mut thread = self.threads[number];
        match event {
            ToolEvent::Process(ProcessEvent::ThreadStarted { .. }) => {
                self.engine_logs_calls = run.guest.observes_allocations();
                thread = ThreadState::default();
            }
            ToolEvent::Code(CodeEvent::Entered { function, .. }) if thread.open.is_none() => {
                if !self.hooked.contains_key(&function) {
                    self.hooked.insert(function, self.hooked_allocator(function, run.code));
                }
                if let Some(allocator) = self.hooked[&function] {
                    self.entered(&mut thread, (function, allocator), run.guest);
                }
            }
            ToolEvent::Code(CodeEvent::Left { function, returned, outermost: true }) => {
                if let Some(call) = thread.open.filter(|it| it.hooked == Some(function)) {
                    let address = result(call, run.guest).filter(|_| returned).unwrap_or_default();
                    let time = run.guest.instructions();
                    self.observed(&mut thread, Observation::Allocated { address, time });
                }
            }
            ToolEvent::Observed(all) if thread.open.is_none_or(|it| it.hooked.is_none()) => {
                all.iter().for_each(|&observation| self.observed(&mut thread, observation));
            }
            _ => {}
        }
        self.threads[number] = thread;
    }
}

impl Allocations {
    pub(in crate::analysis) fn new(settings: &Settings) -> Option<Self> {
        let follows_frees = settings.measurements.heap;
        settings.observes_allocations().then(|| Self { follows_frees, ..Self::default() })
    }

    /// What the engine is to log the function's calls as.
    pub(in crate::analysis) fn logged(
        &self,
        function: FunctionId,
        code: &Code,
    ) -> Option<HeapFunction> {
        match self.allocator(function, code)? {
            Allocator::Plain(function) => Some(function),
            Allocator::Posix => None,
        }
    }

    fn hooked_allocator(&self, function: FunctionId, code: &Code) -> Option<Allocator> {
        let allocator = self.allocator(function, code);
        allocator.filter(|&it| it == Allocator::Posix || !self.engine_logs_calls)
    }

    fn allocator(&self, function: FunctionId, code: &Code) -> Option<Allocator> {
        Allocator::of(function, code).filter(|allocator| match allocator {
            Allocator::Plain(function) => self.follows_frees || function.returns_block(),
            Allocator::Posix => true,
        })
    }

    /// Makes the observations that the native engine would.
    fn entered(
        &mut self,
        thread: &mut ThreadState,
        (function, allocator): (FunctionId, Allocator),
        guest: &mut dyn Guest,
    ) {
        use HeapFunction::*;
        let (first, time) = (GuestAddr(guest.argument(0)), guest.instructions());
        if let Allocator::Plain(Frees | Resizes { .. }) = allocator {
            self.observed(thread, Observation::Freed { address: first, time });
        }
        let size = match allocator {
            Allocator::Plain(Allocates { size } | Resizes { size }) => guest.argument(size.into()),
            Allocator::Plain(AllocatesArray) => first.0.saturating_mul(guest.argument(1)),
            Allocator::Posix => guest.argument(2),
            Allocator::Plain(Frees) => return,
            Allocator::Plain(Announces) => {
                let place = guest.place();
                return self.observed(thread, Observation::AllocationAnnounced { place });
            }
        };
        self.observed(thread, Observation::Allocating { size, place: guest.place() });
        let result_at = (allocator == Allocator::Posix).then_some(first);
        thread.open = thread.open.map(|it| OpenCall { hooked: Some(function), result_at, ..it });
    }

    #[inline(always)]
    fn observed(&mut self, thread: &mut ThreadState, observation: Observation) {
        match observation {
            Observation::Allocating { size, place } => {
                self.changes.extend(thread.announced.take().map(Change::Confirmed));
                thread.open = Some(OpenCall { size, place, hooked: None, result_at: None });
            }
            Observation::Allocated { address: GuestAddr(start), time } => {
                if let Some(OpenCall { size, place, .. }) =
                    thread.open.take().filter(|_| start != 0)
                {
                    self.changes.push(Change::Allocated { start, size, place, time });
                }
            }
            Observation::Freed { address: GuestAddr(start), time } => {
                thread.announced = None;
                self.changes.push(Change::Freed { start, time });
            }
            Observation::AllocationAnnounced { place } => {
                thread.announced = Some(place);
                self.changes.push(Change::Announced(place));
            }
            _ => {}
        }
    }
}

/// Of a hooked call that has returned.
fn result(call: OpenCall, guest: &dyn Guest) -> Option<GuestAddr> {
    let value = guest.return_value();
    let stored = |address| read_word(guest, address).filter(|_| value as u32 == 0);
    call.result_at.map_or(Some(value), stored).map(GuestAddr)
}
