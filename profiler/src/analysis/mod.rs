//! What a run finds out beside its counts.
//!
//! To add an analysis, give it a module with a type that implements [`Analysis`], and a line in
//! [`Analyses::new`]. While the guest runs, an analysis keeps what it finds by id and address, in
//! bounded memory. Names come when a part is written.

mod calls;
mod clock_use;
mod data;
mod function_stacks;
mod gperftools;
mod heap;
mod io;
mod mpi;
mod objects;
mod openmp;
mod python;
mod rounds;
mod sites;
mod syscalls;
mod system_time;
mod threads;

use std::any::Any;

use emul_callgraph::{FunctionId, FunctionTraits};
use emul_emulator::{Counts, GuestControl, HeapFunction, Observation, ThreadId, ToolEvent};

use crate::Settings;
use crate::code::Code;
use crate::convert::Part;
use crate::messages::{Log, Notes};
use crate::process_tree::ProcessTree;
use crate::recorder::{Recorder, Trigger};
pub use calls::CallPattern;
pub use rounds::WantedRound;
pub(crate) use sites::CallTree;
pub(crate) use threads::Prediction;

pub(crate) trait Analysis: Any {
    /// Whether it wants to hear when `function` is entered and left. This is asked once, and also
    /// about functions that never run.
    fn hooks(&self, _function: FunctionId, _code: &mut Code) -> bool {
        false
    }

    /// It gets every event, so also those of functions that others hook.
    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>);

    /// The costs since the last part are being discarded.
    fn reset(&mut self) {}

    /// Adds events of its own to the counts of a part, before those get names.
    fn add_events(&mut self, _taken: &mut Taken<'_>) {}

    /// Hands over what it has found since the last part.
    fn add_to(&mut self, _part: &mut Part, _dump: &mut Dump<'_>) {}

    /// All the parts of a dump have been written.
    fn dumped(&mut self, _trigger: &Trigger, _log: &mut Log) {}
}

/// What an analysis can see and do during an event.
pub(crate) struct Run<'a> {
    pub guest: &'a mut dyn GuestControl,
    pub code: &'a mut Code,
    pub processes: &'a ProcessTree,
    pub recorder: &'a Recorder,
    /// These have had the event already.
    pub earlier: Earlier<'a>,
    /// Set it to have a part dumped, once all have had the event.
    pub dump: &'a mut Option<Trigger>,
}

/// The counts that have just been taken for a part.
pub(crate) struct Taken<'a> {
    pub counts: &'a mut Counts,
    pub code: &'a mut Code,
    /// Set if they are one thread's.
    pub thread: Option<ThreadId>,
    /// The instructions that all threads have executed.
    pub time: u64,
    pub notes: &'a mut Notes,
}

/// What an analysis needs to name its findings.
pub(crate) struct Dump<'a> {
    pub code: &'a mut Code,
    /// Present in a rank, and if the plan has cores or data misses.
    pub call_tree: Option<&'a CallTree>,
    /// Whether this is the part that takes what is about the program as a whole.
    pub concludes: bool,
    pub earlier: Earlier<'a>,
}

/// The analyses that come before one in the list, which it may build on.
pub(crate) struct Earlier<'a>(&'a mut [Box<dyn Analysis>]);

impl Earlier<'_> {
    fn get<T: Analysis>(&mut self) -> Option<&mut T> {
        self.0.iter_mut().find_map(|analysis| (&mut **analysis as &mut dyn Any).downcast_mut())
    }

    fn reset(&mut self) {
        self.0.iter_mut().for_each(|analysis| analysis.reset());
    }
}

pub(crate) struct Analyses(Vec<Box<dyn Analysis>>);

impl Analyses {
    /// Those that the settings ask for.
    pub(crate) fn new(settings: &Settings) -> Self {
        fn boxed(analysis: Option<impl Analysis>) -> Option<Box<dyn Analysis>> {
            Some(Box::new(analysis?))
        }
        let all = [
            // It moves a worker under its region before others ask where the worker is.
            boxed(openmp::Teams::new(settings)),
            boxed(heap::Allocations::new(settings)),
            boxed(heap::Heap::new(settings)),
            boxed(objects::Objects::new(settings)),
            boxed(data::DataMeter::new(settings)),
            boxed(threads::Threads::new(settings)),
            boxed(mpi::Mpi::new(settings)),
            boxed(calls::CallMeter::new(settings)),
            boxed(io::IoMeter::new(settings)),
            boxed(syscalls::SyscallMeter::new(settings)),
            boxed(system_time::SystemTime::new(settings)),
            boxed(clock_use::ClockUse::new(settings)),
            boxed(python::PythonLines::new(settings)),
            boxed(rounds::Rounds::new(settings)),
            // It copies each part, so it comes after all that add to one.
            boxed(gperftools::Gperftools::new(settings)),
        ];
        Self(all.into_iter().flatten().collect())
    }

    pub(crate) fn add_hooks(
        &mut self,
        function: FunctionId,
        traits: &mut FunctionTraits,
        code: &mut Code,
    ) {
        let hooking = self.0.iter().filter(|analysis| analysis.hooks(function, code));
        let hooks = hooking.count() + usize::from(traits.hooked);
        traits.hooked = hooks > 0;
        if let Some(mpi) = Earlier(&mut self.0).get::<mpi::Mpi>() {
            traits.answerable = mpi.answerable(function, code).filter(|_| hooks == 1);
        }
        if let Some(calls) = Earlier(&mut self.0).get::<calls::CallMeter>() {
            traits.timing = (hooks == 1).then(|| calls.timing(function, code)).flatten();
            traits.allocates_for_its_caller = heap::allocates_for_its_caller(code.name(function));
        }
    }

    /// What the engine should log the function's calls as.
    pub(crate) fn heap_function(&self, function: FunctionId, code: &Code) -> Option<HeapFunction> {
        self.find::<heap::Allocations>()?.logged(function, code)
    }

    /// Returns the dump that an analysis asks for.
    pub(crate) fn on(
        &mut self,
        event: ToolEvent<'_>,
        guest: &mut dyn GuestControl,
        code: &mut Code,
        processes: &ProcessTree,
        recorder: &Recorder,
    ) -> Option<Trigger> {
        let mut dump = None;
        let has_objects =
            matches!(event, ToolEvent::Observed(_)) && self.find::<objects::Objects>().is_some();
        let mut tell = |event: ToolEvent<'_>| {
            self.each(|analysis, earlier| {
                let (guest, dump) = (&mut *guest, &mut dump);
                analysis.on(event, &mut Run { guest, code, processes, recorder, earlier, dump });
            })
        };
        // An address must be looked up among the objects that existed when it was used.
        let allocates = |it: &Observation| matches!(it, Observation::Allocated { .. });
        match event {
            ToolEvent::Observed(all) if has_objects => (all.chunk_by(|_, next| !allocates(next)))
                .for_each(|some| tell(ToolEvent::Observed(some))),
            event => tell(event),
        }
        dump
    }

    pub(crate) fn reset(&mut self) {
        Earlier(&mut self.0).reset();
    }

    pub(crate) fn add_events(&mut self, mut taken: Taken<'_>) {
        self.0.iter_mut().for_each(|analysis| analysis.add_events(&mut taken));
    }

    pub(crate) fn add_to(
        &mut self,
        part: &mut Part,
        code: &mut Code,
        call_tree: Option<&CallTree>,
        concludes: bool,
    ) {
        self.each(|analysis, earlier| {
            analysis.add_to(part, &mut Dump { code, call_tree, concludes, earlier })
        });
        if let Some(companion) = &mut part.companion {
            companion.measurements.attribute(&code.ownership());
        }
    }

    pub(crate) fn dumped(&mut self, trigger: &Trigger, log: &mut Log) {
        self.0.iter_mut().for_each(|analysis| analysis.dumped(trigger, log));
    }

    pub(crate) fn prediction(&self) -> Option<Prediction> {
        self.find().map(threads::Threads::prediction)
    }

    fn find<T: Analysis>(&self) -> Option<&T> {
        self.0.iter().find_map(|analysis| (&**analysis as &dyn Any).downcast_ref())
    }

    fn each(&mut self, mut visit: impl FnMut(&mut dyn Analysis, Earlier<'_>)) {
        for index in 0..self.0.len() {
            let (earlier, rest) = self.0.split_at_mut(index);
            visit(&mut *rest[0], Earlier(earlier));
        }
    }
}

/// The `most` items with the greatest amounts, in an order that repeats.
fn largest<Key: Ord>(items: impl IntoIterator<Item = (Key, u64)>, most: usize) -> Vec<(Key, u64)> {
    let mut sums = std::collections::BTreeMap::<Key, u64>::new();
    items.into_iter().for_each(|(key, amount)| *sums.entry(key).or_default() += amount);
    let mut items: Vec<_> = sums.into_iter().collect();
    items.sort_by_key(|&(_, amount)| std::cmp::Reverse(amount));
    items.truncate(most);
    items
}
