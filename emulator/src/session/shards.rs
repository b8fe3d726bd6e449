//! A process's shards, and which thread has which.
//!
//! Threads that take turns all have the first. In a parallel run each new thread gets one to itself,
//! which can be *away*: running on that thread's carrier. Shards share nothing that is hot, so no
//! counter needs an atomic, and each translates for itself the code that its thread runs. Past a
//! limit, a new thread joins its parent's shard, and one with several threads never goes away.
//!
//! The current shard is never away.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use emul_cachesim::Instructions;
use emul_callgraph::{ContextId, Parent};
use emul_carrier::Carrier;

use super::errand::{Errand, Workspace};
use super::joining::{Numbering, Share};
use super::loan::Loan;
use super::shard::{Halt, Shard};
use super::trip::{Change, Trip};
use crate::execution::{EngineSetup, MOST_ENGINES, Stop};
use crate::linux::AddressSpace;
use crate::native::NativeEngine;
use crate::registers::Registers;
use crate::{CodeOracle, Counts, ThreadId};

/// Each shard takes several megabytes, so only a large host gets more than this.
const USUAL_LIMIT: usize = 64;

#[derive(Default)]
struct Berth {
    /// Exactly one of these two is set.
    shard: Option<Box<Shard>>,
    away: Option<Away>,
    workspace: Option<Workspace>,
    threads: usize,
    /// What its last trip has left for the Linux layer to fetch, and for the tool.
    arrival: Option<(Registers, u64)>,
    halt: Option<Halt>,
}

struct Away {
    errand: Errand<Trip>,
    changes: Sender<Change>,
    /// No other thread may go on before those have been made.
    is_awaited: bool,
    /// As when it left, unless the tool has changed it.
    is_collecting: bool,
    instructions: Instructions,
}

pub(super) struct Shards {
    berths: Vec<Berth>,
    current: usize,
    of_thread: BTreeMap<ThreadId, usize>,
    /// For further engines. `None` if threads take turns.
    setup: Option<EngineSetup>,
    numbering: Numbering,
    loan: Arc<Loan>,
}

/// Threads, and the current shard.
impl Shards {
    pub(super) fn new(first: Shard, setup: EngineSetup) -> Self {
        Self {
            setup: first.meter.plan().parallel.then_some(EngineSetup { arena: None, ..setup }),
            berths: vec![Berth { shard: Some(Box::new(first)), ..Berth::default() }],
            current: 0,
            of_thread: BTreeMap::new(),
            numbering: Numbering::default(),
            loan: Arc::default(),
        }
    }

    #[inline]
    pub(super) fn current(&self) -> &Shard {
        self.berths[self.current].shard.as_ref().expect("the current shard is not away")
    }

    #[inline]
    pub(super) fn current_mut(&mut self) -> &mut Shard {
        self.berths[self.current].shard.as_mut().expect("the current shard is not away")
    }

    /// The thread must not be away.
    #[inline]
    pub(super) fn switch_to(&mut self, thread: ThreadId) {
        self.current = self.index_of(thread);
        self.current_mut().meter.switch_to(thread);
    }

    /// `None` if the thread is away.
    pub(super) fn of(&self, thread: ThreadId) -> Option<&Shard> {
        self.berths[self.index_of(thread)].shard.as_deref()
    }

    pub(super) fn threads(&self) -> Vec<ThreadId> {
        self.of_thread.keys().copied().collect()
    }

    pub(super) fn add_thread(&mut self, thread: ThreadId, parent: Option<ThreadId>) {
        self.current = parent.map_or(0, |parent| self.index_of(parent));
        let free = self.berths.iter().position(|berth| berth.threads == 0);
        let index = free.or_else(|| self.add_shard()).unwrap_or(self.current);
        self.berths[index].threads += 1;
        self.of_thread.insert(thread, index);
    }

    pub(super) fn end_thread(&mut self, thread: ThreadId) {
        self.switch_to(thread);
        self.current_mut().end_thread();
        self.of_thread.remove(&thread);
        let berth = &mut self.berths[self.current];
        (berth.threads, berth.halt) = (berth.threads - 1, None);
    }

    /// Executed by all threads. Those that are away count as when they left.
    pub(super) fn instructions(&self) -> Instructions {
        let of = |berth: &Berth| match &berth.away {
            Some(away) => away.instructions.0,
            None => berth.shard.as_ref().map_or(0, |it| it.meter.clock().instructions().0),
        };
        Instructions(self.berths.iter().map(of).sum())
    }

    #[inline]
    fn index_of(&self, thread: ThreadId) -> usize {
        match self.berths.len() {
            1 => 0,
            _ => self.of_thread.get(&thread).copied().unwrap_or(self.current),
        }
    }

    fn add_shard(&mut self) -> Option<usize> {
        let setup = self.setup.clone()?;
        if self.berths.len() >= USUAL_LIMIT {
            let cores = rustix::thread::sched_getaffinity(None).map_or(1, |it| it.count() as usize);
            (self.berths.len() < MOST_ENGINES.min(2 * cores)).then_some(())?;
        }
        let meter = self.current().meter.sibling();
        let engine = Box::new(NativeEngine::new(setup, &meter).ok()?);
        let shard = Some(Box::new(Shard::new(engine, meter)));
        self.berths.push(Berth { shard, ..Berth::default() });
        Some(self.berths.len() - 1)
    }
}

/// Trips.
impl Shards {
    pub(super) fn can_send_off(&mut self, thread: ThreadId) -> bool {
        let index = self.index_of(thread);
        let berth = &mut self.berths[index];
        if self.setup.is_none() || berth.threads > 1 {
            return false;
        }
        berth.workspace = berth.workspace.take().or_else(Workspace::new);
        berth.workspace.is_some()
    }

    /// Leaves no current shard.
    pub(super) fn send_off(
        &mut self,
        thread: ThreadId,
        registers: Registers,
        carrier: Carrier,
        yields: bool,
    ) {
        self.switch_to(thread);
        let berth = &mut self.berths[self.current];
        let (shard, workspace) =
            berth.shard.take().zip(berth.workspace.take()).expect("it can be sent off");
        let (is_collecting, instructions) =
            (shard.meter.is_collecting(thread), shard.meter.clock().instructions());
        let (sender, changes) = channel();
        let (loan, halt) = (self.loan.clone(), Halt::Stop(Stop::SliceOver));
        let trip = Trip { shard, registers, carrier, loan, changes, yields, halt, cpu_time: 0 };
        let errand = Errand::post(Box::new(trip), carrier, workspace);
        berth.away =
            Some(Away { errand, changes: sender, is_awaited: false, is_collecting, instructions });
    }

    /// Makes a thread that was sent off current. Gives its registers, and the nanoseconds that it ran.
    pub(super) fn bring_back(
        &mut self,
        thread: ThreadId,
        oracle: &mut dyn CodeOracle,
        memory: &AddressSpace,
    ) -> (Registers, u64) {
        let index = self.index_of(thread);
        self.stop(|own, _| own == index, oracle, memory);
        self.switch_to(thread);
        self.berths[index].arrival.take().expect("it was sent off")
    }

    /// Why the current thread came back.
    pub(super) fn take_halt(&mut self) -> Halt {
        self.berths[self.current].halt.take().expect("it has come back")
    }

    pub(super) fn stop_all(&mut self, oracle: &mut dyn CodeOracle, memory: &AddressSpace) {
        self.stop(|_, _| true, oracle, memory);
    }

    /// Waits until all that [`Self::change`] was asked for has been done.
    #[inline]
    pub(super) fn await_changes(&mut self, oracle: &mut dyn CodeOracle, memory: &AddressSpace) {
        if self.berths.len() > 1 {
            self.stop(|_, away| away.is_awaited, oracle, memory);
        }
    }

    pub(super) fn answer_while(
        &self,
        oracle: &mut dyn CodeOracle,
        memory: &AddressSpace,
        wait: fn(),
    ) {
        match self.berths.len() {
            1 => wait(),
            _ => self.loan.lend_while(oracle, memory, wait),
        }
    }

    fn stop(
        &mut self,
        is_wanted: impl Fn(usize, &Away) -> bool,
        oracle: &mut dyn CodeOracle,
        memory: &AddressSpace,
    ) {
        let berths = self.berths.iter_mut().enumerate();
        let wanted = berths.filter_map(|(index, berth)| {
            let Away { errand, .. } = berth.away.take_if(|away| is_wanted(index, away))?;
            errand.recall();
            Some((berth, errand))
        });
        for (berth, errand) in Vec::from_iter(wanted) {
            let (mut trip, workspace) = self.loan.lend_while(oracle, memory, || errand.take_back());
            trip.make_changes();
            (berth.shard, berth.workspace) = (Some(trip.shard), Some(workspace));
            (berth.arrival, berth.halt) = (Some((trip.registers, trip.cpu_time)), Some(trip.halt));
        }
    }
}

/// What a tool does to the shards of other threads.
impl Shards {
    /// A shard that is away gets the change at its next look, or by [`Self::await_changes`].
    pub(super) fn change(&mut self, change: impl FnOnce(&mut Shard) + Clone + Send + 'static) {
        self.berths.iter_mut().for_each(|berth| berth.change(true, change.clone()));
    }

    pub(super) fn is_collecting(&self, thread: ThreadId) -> bool {
        let Berth { shard, away, .. } = &self.berths[self.index_of(thread)];
        shard.as_ref().is_some_and(|shard| shard.meter.is_collecting(thread))
            || away.as_ref().is_some_and(|away| away.is_collecting)
    }

    pub(super) fn set_collecting(&mut self, thread: ThreadId, on: bool, just_entered: bool) {
        let index = self.index_of(thread);
        let (just_entered, berth) =
            (just_entered && index == self.current, &mut self.berths[index]);
        berth.away.iter_mut().for_each(|away| away.is_collecting = on);
        berth.change(true, move |shard| shard.meter.set_collecting(thread, on, just_entered));
    }

    /// This moves no cost between functions, and comes at the end of every parallel region, so it is
    /// not waited for.
    pub(super) fn set_parent(
        &mut self,
        thread: ThreadId,
        place: Option<ContextId>,
        just_entered: bool,
    ) {
        let index = self.index_of(thread);
        let just_entered = just_entered && index == self.current;
        let parent = place.map(if self.setup.is_some() { Parent::Foreign } else { Parent::Own });
        self.berths[index].change(false, move |shard| {
            shard.meter.calls_mut().set_parent(thread, parent, just_entered);
        });
    }

    /// The id by which a tool knows a context of the current shard.
    pub(super) fn number(&mut self, context: ContextId) -> ContextId {
        if self.setup.is_some() { self.numbering.number(self.current, context) } else { context }
    }

    /// No shard may be away.
    pub(super) fn take_counts(&mut self, thread: Option<ThreadId>, just_entered: bool) -> Counts {
        let take = |(index, berth): (usize, &mut Berth)| {
            let shard = berth.shard.as_mut().expect("the tool has stopped the threads");
            shard.flush_counts();
            let counts = shard.meter.take_counts(thread, just_entered && index == self.current);
            let calls = shard.meter.calls();
            let foreign_roots = self.setup.iter().flat_map(|_| calls.foreign_roots()).collect();
            Share {
                lasting: calls.lasting_contexts().min(counts.contexts.len()),
                foreign_roots,
                counts,
            }
        };
        let mut shares: Vec<_> = self.berths.iter_mut().enumerate().map(take).collect();
        match self.setup {
            Some(_) => self.numbering.join(shares),
            None => shares.swap_remove(0).counts,
        }
    }
}

impl Berth {
    fn change(&mut self, is_awaited: bool, change: impl FnOnce(&mut Shard) + Send + 'static) {
        if let Some(shard) = &mut self.shard {
            change(shard);
        } else if let Some(away) = &mut self.away {
            away.is_awaited |= is_awaited;
            away.changes.send(Box::new(change)).expect("its trip has the other end");
        }
    }
}
