//! Follows a program's MPI calls. It sizes them for `--calls`, and in a rank it records them.
//!
//! MPI waits by polling, so what runs inside a call measures the host and not the program. A rank
//! therefore excludes those calls, and MPI's own threads, from its profile. Its trace has each call
//! on a clock that stands still meanwhile, and readers replay the traces of all ranks.
//!
//! A *call* is the program's: the outermost function of MPI on a thread's stack. Its meaning comes
//! from the first C function within it, since Fortran's bindings all end in one.

mod abi;
mod caller;
mod collectives;
mod communicators;
mod decoder;
mod names;
mod polls;
mod requests;
mod routines;
mod spool;
mod trace;
mod windows;

use std::rc::Rc;

use emul_cachesim::Machine;
use emul_callgraph::FunctionId;
use emul_emulator::{CodeEvent, Guest, ProcessEvent, ThreadId, ToolEvent};
use emul_profile::measurements::mpi::{MpiTrace, Operation, Size, StepEvent, TraceEnding};
use emul_profile::{Note, NoteKind};
use emul_report::ranks::network_of;
use rustc_hash::FxHashMap;

use super::calls::{ARGUMENTS, Call};
use super::sites::Namer;
use super::{Analysis, Dump, Run};
use crate::code::Code;
use crate::convert::Part;
use crate::output::own_rank;
use crate::{Dialect, Settings};
use abi::Abi;
use caller::{Caller, Failure};
use communicators::Communicators;
use decoder::{Decoder, Handles, Outcome};
pub(super) use names::MpiName;
use polls::Poll;
use routines::Routine;
use trace::Trace;

const SLEEPS: [&str; 5] = ["sched_yield", "nanosleep", "clock_nanosleep", "select", "pselect6"];
const LEFT_OUT: &str = "the time in MPI's calls is left out of these costs; a plain `emul report` \
    of all the ranks shows it";
const ASLEEP: &str = "time asleep, which counts only with --cores";
const OTHER_THREADS: &str = "that several threads call MPI (they are replayed as one)";

enum Role {
    Mpi(MpiName, Routine),
    /// The program's own code begins.
    Start,
}

impl Role {
    fn of(function: FunctionId, code: &Code) -> Option<Self> {
        let Some(name) = MpiName::of(function, code) else {
            let start = |name: &str, _: &str| (name == "__libc_start_main").then_some(Self::Start);
            return code.by_exported_name(function, start);
        };
        let routine =
            Routine::named(&name.name).filter(|it| it.communicates || !name.is_fortran)?;
        Some(Self::Mpi(name, routine))
    }
}

/// An open function of MPI's.
struct Frame {
    function: FunctionId,
    /// Kept if it is to be decoded: its arguments, and the handles that it is going to overwrite.
    inputs: Option<([u64; ARGUMENTS], Vec<u64>)>,
}

struct OpenCall {
    /// How many frames are below its own.
    depth: usize,
    site: u32,
    clock: u64,
    outcome: Outcome,
    poll: Option<Poll>,
    /// Whether a C function in it is open, and whether the last could not be modelled.
    is_in_c: bool,
    is_unknown: bool,
}

#[derive(Default)]
struct Thread {
    frames: Vec<Frame>,
    call: Option<OpenCall>,
    caller: Caller,
    /// MPI started it.
    is_internal: bool,
    last_size: Option<u64>,
    /// What the network model says that its calls have cost, apart from waiting.
    modelled: u64,
    /// Its work clock when it was last seen.
    clock: u64,
}

pub(super) struct Mpi {
    roles: FxHashMap<FunctionId, Option<Rc<Role>>>,
    /// Found out once MPI has started.
    abi: Option<Abi>,
    handles: Handles,
    threads: FxHashMap<ThreadId, Thread>,
    /// `None` unless this is a rank.
    trace: Option<Trace>,
    has_cores: bool,
    /// The thread that made the first call. The work clock is its own.
    main: ThreadId,
    /// That of the other threads, as far as they have been seen.
    work_beside: u64,
    /// A wrapper of a poll has run. An answer could skip it, so none is given.
    wraps_polls: bool,
}

impl Analysis for Mpi {
    fn hooks(&self, function: FunctionId, code: &mut Code) -> bool {
        Role::of(function, code).is_some()
    }

    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        let id = run.guest.thread();
        if let Some((trace, thread)) = self.trace.as_mut().zip(self.threads.get_mut(&id)) {
            thread.caller.catch_up(self.has_cores, trace, run.guest);
        }
        match event {
            ToolEvent::Code(CodeEvent::Entered { function, .. }) => {
                match self.role(function, run.code).as_deref() {
                    Some(Role::Mpi(name, routine)) => self.entered(function, name, routine, run),
                    Some(Role::Start) => {
                        let clock = Caller::default().clock(self.has_cores, run.guest);
                        self.trace.iter_mut().for_each(|trace| trace.start_at(clock));
                    }
                    None => {}
                }
            }
            ToolEvent::Code(CodeEvent::Left { function, returned, .. }) => {
                if let Some(Role::Mpi(name, routine)) = self.role(function, run.code).as_deref() {
                    self.left(function, &name.name, routine, returned, run);
                }
            }
            ToolEvent::Progress => self.progressed(run),
            ToolEvent::Process(ProcessEvent::SyscallStarting { name, .. })
                if SLEEPS.contains(&name) =>
            {
                self.sleeps(id, name)
            }
            ToolEvent::Process(ProcessEvent::ThreadStarted { parent }) => {
                let parent = parent.and_then(|parent| self.threads.get(&parent));
                let is_internal = parent.is_some_and(|it| it.is_internal || it.call.is_some());
                if is_internal && self.trace.is_some() {
                    run.guest.exclude_thread();
                }
                self.threads.insert(id, Thread { is_internal, ..Thread::default() });
            }
            ToolEvent::Process(ProcessEvent::Ending(_) | ProcessEvent::ThreadEnded) => {
                self.note_work(run.guest)
            }
            ToolEvent::Process(ProcessEvent::Forked) => self.trace = None,
            _ => {}
        }
    }

    fn add_to(&mut self, part: &mut Part, dump: &mut Dump<'_>) {
        let trace = self.trace.as_ref().filter(|trace| !trace.sites.is_empty());
        let Some((companion, trace)) = part.companion.as_mut().zip(trace) else { return };
        companion.notes.push(Note::new(NoteKind::Mpi, LEFT_OUT));
        let rank = self.handles.communicators.own_rank();
        if let Some((tree, rank)) = dump.call_tree.zip(rank).filter(|_| dump.concludes) {
            let clock = self.threads.get(&self.main).map_or(0, |thread| thread.clock);
            let (threads, work_beside) = (self.has_cores.then_some(0), self.work_beside);
            let trace = trace.named(rank, clock, &mut Namer::new(tree, dump.code));
            companion.measurements.mpi_traces.extend(trace.map(|it| MpiTrace {
                threads,
                work_beside,
                ..it
            }));
        }
    }
}

impl Mpi {
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        let (rank, simulation) = (own_rank(), &settings.simulation);
        let records = settings.measurements.mpi && settings.dialect == Dialect::Emul;
        let trace = rank.filter(|_| records && settings.tracks_calls()).map(|_| {
            let network = simulation
                .cycles
                .as_ref()
                .map_or_else(|| network_of(&Machine::default()), network_of);
            Trace::new(network, simulation.cycles.is_some())
        });
        let mut handles = Handles::default();
        handles.communicators = Communicators::new(rank);
        (trace.is_some() || !settings.measurements.calls.is_empty()).then(|| Self {
            roles: FxHashMap::default(),
            abi: None,
            handles,
            threads: FxHashMap::default(),
            trace,
            has_cores: simulation.cores.is_some(),
            main: ThreadId(1),
            work_beside: 0,
            wraps_polls: false,
        })
    }

    /// The number of its arguments, if a function is a poll that the emulator may answer.
    pub(super) fn answerable(&mut self, function: FunctionId, code: &Code) -> Option<u8> {
        self.trace.as_ref()?;
        let wrapped = MpiName::wrapped_by(function, code).and_then(|it| Routine::named(&it.name));
        self.wraps_polls |= wrapped.is_some_and(|it| it.poll.is_some());
        match Role::of(function, code)? {
            Role::Mpi(name, routine) => routine.poll?.count(name.is_fortran),
            Role::Start => None,
        }
    }

    /// Whether the function that has just been entered is one that MPI itself has called.
    pub(super) fn is_internal(&self, function: FunctionId, thread: ThreadId) -> bool {
        self.threads.get(&thread).is_some_and(|thread| {
            let outermost = thread.call.as_ref().map(|call| &thread.frames[call.depth..]);
            outermost.is_some_and(|frames| frames.len() > 1 || frames[0].function != function)
        })
    }

    /// `handle` is an argument of `call`.
    pub(super) fn type_size(&self, call: &Call, handle: u64) -> Option<u64> {
        let abi = self.abi.as_ref()?;
        self.handles.type_size(abi, call, abi.handle(handle))
    }

    /// That of the thread's last call, once.
    pub(super) fn take_size(&mut self, thread: ThreadId) -> Option<u64> {
        self.threads.get_mut(&thread)?.last_size.take()
    }

    /// Added to [`Guest::time`], with wrapping, this puts the model's cost for each call in place
    /// of its polling.
    pub(super) fn time_correction(&self, thread: ThreadId) -> u64 {
        let cycles = |it: &Thread| it.modelled.wrapping_sub(it.caller.excluded_cycles());
        self.threads.get(&thread).map_or(0, cycles).wrapping_mul(emul_cachesim::PER_CYCLE.into())
    }

    fn role(&mut self, function: FunctionId, code: &Code) -> Option<Rc<Role>> {
        self.roles.entry(function).or_insert_with(|| Role::of(function, code).map(Rc::new)).clone()
    }

    fn entered(
        &mut self,
        function: FunctionId,
        name: &MpiName,
        routine: &Routine,
        run: &mut Run<'_>,
    ) {
        let (id, guest) = (run.guest.thread(), &mut *run.guest);
        let thread = self.threads.entry(id).or_default();
        if routine.communicates && thread.call.is_none() && !thread.is_internal {
            let (mut site, mut clock) = (0, 0);
            let poll =
                routine.poll.as_ref().map(|it| Poll::entered(function, it, name.is_fortran, guest));
            if let Some(trace) = &mut self.trace {
                if trace.sites.is_empty() {
                    self.main = id;
                } else if id != self.main {
                    trace.omit(OTHER_THREADS);
                }
                site = trace.site(&name.name, run.code, guest);
                let now = thread.caller.clock(self.has_cores, guest);
                thread.caller.entering(poll.as_ref().map(Poll::subject), now, trace, guest);
                clock = thread.caller.clock(self.has_cores, guest);
                thread.clock = clock;
                thread.caller.exclude(guest);
                if name.name == "MPI_Abort" {
                    trace.end(TraceEnding::Aborted);
                }
            }
            let (depth, outcome) = (thread.frames.len(), Outcome::default());
            thread.call = Some(OpenCall {
                depth,
                site,
                clock,
                outcome,
                poll,
                is_in_c: false,
                is_unknown: false,
            });
        }
        let is_first_in_c = |call: &mut OpenCall| !std::mem::replace(&mut call.is_in_c, true);
        let is_decoded = !name.is_fortran
            && (!routine.communicates || thread.call.as_mut().is_some_and(is_first_in_c));
        let inputs = is_decoded.then(|| {
            let arguments = std::array::from_fn(|index| guest.argument(index));
            let call = Call {
                arguments: &arguments,
                result: 0,
                guest,
                binaries: &run.code.binaries,
                mpi: None,
            };
            let consumed =
                routine.consumes.zip(self.abi.as_ref()).and_then(|((count, array), abi)| {
                    abi.handles(
                        &call,
                        call.word(array),
                        count.map_or(Some(1), |it| call.count(it))?,
                    )
                });
            (arguments, consumed.unwrap_or_default())
        });
        thread.frames.push(Frame { function, inputs });
    }

    fn left(
        &mut self,
        function: FunctionId,
        name: &str,
        routine: &Routine,
        returned: bool,
        run: &mut Run<'_>,
    ) {
        let Some(thread) = self.threads.get_mut(&run.guest.thread()) else { return };
        let Some(frame) = thread.frames.pop_if(|frame| frame.function == function) else { return };
        if let Some((arguments, consumed)) = &frame.inputs {
            let (guest, binaries) = (&*run.guest, &run.code.binaries);
            let call = Call { arguments, result: guest.return_value(), guest, binaries, mpi: None };
            let abi = self.abi.get_or_insert_with(|| {
                let library = binaries.file_name(run.code.functions[function].start.binary);
                Abi::detect(&library, binaries, guest)
            });
            let (mut local, open) =
                (Outcome::default(), thread.call.as_mut().filter(|_| routine.communicates));
            let decode = |outcome: &mut Outcome| {
                let (form, is_large, handles) = (routine.form, routine.is_large, &mut self.handles);
                let mut decoder =
                    Decoder { call: &call, consumed, form, is_large, abi, handles, outcome };
                (returned && call.result as i32 == 0)
                    .then(|| (routine.decode)(&mut decoder))
                    .flatten()
            };
            match open {
                Some(open) => {
                    (open.is_unknown, open.is_in_c) =
                        ({ decode }(&mut open.outcome).is_none(), false)
                }
                None => _ = { decode }(&mut local),
            }
            if let Some(trace) = &mut self.trace {
                // Making a group takes no time of its own.
                local.group.into_iter().for_each(|it| trace.add(0, StepEvent::Group(it)));
                let is_the_programs = thread.call.is_none();
                local
                    .omission
                    .filter(|_| is_the_programs)
                    .into_iter()
                    .for_each(|it| trace.omit(it));
            }
        }
        if let Some(call) = thread.call.take_if(|call| call.depth == thread.frames.len()) {
            self.returned(name, call, run);
        }
    }

    fn returned(&mut self, name: &str, call: OpenCall, run: &mut Run<'_>) {
        let Some(thread) = self.threads.get_mut(&run.guest.thread()) else { return };
        let OpenCall { site, clock, is_unknown, poll, .. } = call;
        let Outcome { operations, size, has_failed, is_idle, omission, .. } = call.outcome;
        thread.last_size = if let Size::Bytes(bytes) = size { Some(bytes) } else { None };
        let Some(trace) = &mut self.trace else { return thread.caller.include(run.guest) };
        let now = thread.caller.clock(self.has_cores, run.guest);
        if let Some(poll) = poll.as_ref().filter(|_| has_failed || is_idle) {
            let abi =
                self.abi.as_ref().filter(|_| run.guest.thread() == self.main && !self.wraps_polls);
            let answer = |guest: &dyn Guest| poll.answer(is_idle, abi?, guest);
            return thread.caller.failed(Failure { site, is_idle }, answer, now, trace, run.guest);
        }
        thread.caller.succeeded(run.guest);
        let is_collective = |it: &Operation| matches!(it, Operation::Collective { .. });
        if let Some(poll) = poll {
            thread.caller.found(poll.subject(), site, now, trace);
        } else if name.starts_with("MPI_Wait") || operations.iter().any(is_collective) {
            thread.caller.synchronised();
        }
        let network = trace.network;
        thread.modelled +=
            u64::from(network.overhead) + network.transfer(thread.last_size.unwrap_or(0));
        omission.into_iter().chain(is_unknown.then_some(name)).for_each(|what| trace.omit(what));
        trace.add(clock, StepEvent::Call { site, size, operations });
        if name == "MPI_Finalize" {
            trace.end(TraceEnding::Finalized);
        }
    }

    /// Simulated cores have a clock that goes on meanwhile. A work clock does not.
    fn sleeps(&mut self, id: ThreadId, system_call: &str) {
        let thread = self.threads.entry(id).or_default();
        let is_between_polls = thread.caller.slept();
        let is_own = id == self.main && thread.call.is_none() && !is_between_polls;
        if let Some(trace) = self.trace.as_mut().filter(|it| !it.sites.is_empty())
            && is_own
            && !self.has_cores
            && system_call.ends_with("nanosleep")
        {
            trace.omit(ASLEEP);
        }
    }

    fn progressed(&mut self, run: &mut Run<'_>) {
        let (id, Some(trace)) = (run.guest.thread(), &mut self.trace) else { return };
        let thread = self.threads.entry(id).or_default();
        if thread.call.is_some() {
            // It may be polling, and the rank that it waits for may need this core of the host.
            return std::thread::yield_now();
        }
        let was_spinning = thread.caller.is_excluded();
        thread.caller.progressed(trace, run.guest);
        if id == self.main && !was_spinning {
            trace.sample(thread.caller.clock(self.has_cores, run.guest), run.guest.place());
        }
        self.note_work(run.guest);
    }

    fn note_work(&mut self, guest: &dyn Guest) {
        let thread = self.threads.entry(guest.thread()).or_default();
        let clock = thread.caller.clock(self.has_cores, guest);
        if guest.thread() != self.main && !thread.is_internal && !self.has_cores {
            self.work_beside += clock.saturating_sub(thread.clock);
        }
        thread.clock = clock;
    }
}
