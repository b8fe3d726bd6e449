//! `--calls`: times and sizes the calls of the functions that it names, without wrappers.

mod call;
mod expression;
mod sizes;
mod timed;
mod totals;

use std::str::FromStr;

use emul_callgraph::{FunctionId, Timing};
use emul_emulator::{CodeEvent, Guest, ProcessEvent, ThreadId, ToolEvent};
use emul_profile::{Spellings, is_clone, stable_name};
use rustc_hash::{FxHashMap, FxHashSet};

use super::heap::{Allocator, allocates_for_its_caller};
use super::mpi::{Mpi, MpiName};
use super::{Analysis, Dump, Run};
use crate::code::Code;
use crate::convert::Part;
use crate::{Pattern, Settings};
pub(super) use call::{ARGUMENTS, Call, product, sum};
use expression::Expression;
use sizes::{Knowledge, Observer, Size};
use totals::Totals;

pub(super) const NO_CALLER: &str = "(no caller)";

/// `PATTERN` or `PATTERN:bytes=EXPRESSION`.
#[derive(Clone, Debug)]
pub struct CallPattern {
    pub(crate) pattern: Pattern,
    size: Option<Expression>,
}

impl FromStr for CallPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (pattern, size) = match text.split_once(":bytes=") {
            Some((pattern, size)) => (pattern, Some(size.parse()?)),
            None if text.replace("::", "").contains(':') && text.contains('=') => {
                return Err("a size is written FUNCTION:bytes=EXPRESSION".into());
            }
            None => (text, None),
        };
        match pattern.trim() {
            "" => Err("expected a function's name or a pattern".into()),
            pattern => Ok(Self { pattern: Pattern::new(pattern), size }),
        }
    }
}

/// What to do about one function.
struct Probe {
    /// Indexes the meter's names. `None` if the function is only watched, to size other calls.
    name: Option<usize>,
    size: Option<Size>,
    observer: Option<Observer>,
    is_allocator: bool,
    /// It is one of MPI's, in any binding, or a wrapper with such a name.
    is_mpi: bool,
}

/// What the patterns and the rules say of one function.
struct Description {
    /// The indices of those that match it.
    patterns: Vec<usize>,
    name: Option<String>,
    size: Option<Size>,
    observer: Option<Observer>,
    is_allocator: bool,
    is_mpi: bool,
}

struct OpenCall {
    function: FunctionId,
    /// `None` if it is not counted.
    name: Option<usize>,
    caller: Option<FunctionId>,
    is_mpi: bool,
    arguments: Option<Box<[u64; ARGUMENTS]>>,
    /// In hundredths.
    time_before: u64,
    blocked_before: u64,
}

#[derive(Default)]
struct ThreadCalls {
    open: Vec<OpenCall>,
    /// Nanoseconds in system calls.
    blocked: u64,
}

impl ThreadCalls {
    /// `ARMCI_Put` may be a wrapper that calls `PARMCI_Put`.
    fn wraps(&self, function: FunctionId, probe: &Probe) -> bool {
        self.open.last().is_some_and(|it| it.name == probe.name && it.function != function)
    }
}

#[derive(Default)]
pub(super) struct CallMeter {
    wanted: Vec<CallPattern>,
    /// For the hooked functions that have been entered.
    probes: FxHashMap<FunctionId, Option<Probe>>,
    /// Functions of one name are counted together.
    names: Vec<String>,
    name_ids: FxHashMap<String, usize>,
    /// Those that a function with a [`Timing`] may have.
    timed_names: FxHashSet<String>,
    knowledge: Knowledge,
    threads: FxHashMap<ThreadId, ThreadCalls>,
    totals: Totals,
}

impl Analysis for CallMeter {
    fn hooks(&self, function: FunctionId, code: &mut Code) -> bool {
        let is_wanted = |name: &str| {
            let spellings = Spellings::of(name);
            self.wanted.iter().any(|it| it.pattern.names(&spellings))
        };
        names_of(function, code).iter().any(|it| is_wanted(it) || sizes::observer_of(it).is_some())
    }

    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        match event {
            ToolEvent::Code(CodeEvent::Entered { function, .. }) => {
                if !self.probes.contains_key(&function) {
                    let probe = self.probe(function, run);
                    self.probes.insert(function, probe);
                }
                self.entered(function, run);
            }
            ToolEvent::Code(CodeEvent::Left { function, returned, .. }) => {
                self.left(function, returned, run)
            }
            ToolEvent::Timed(calls) => self.timed(calls, run),
            ToolEvent::Process(ProcessEvent::Syscall(call)) => {
                if let Some(thread) = self.threads.get_mut(&run.guest.thread()) {
                    thread.blocked += call.elapsed.as_nanos() as u64;
                }
            }
            ToolEvent::Process(ProcessEvent::Forked) => {
                self.threads.retain(|&thread, _| thread == run.guest.thread())
            }
            _ => {}
        }
    }

    fn reset(&mut self) {
        self.totals = Totals::default();
    }

    fn add_to(&mut self, part: &mut Part, dump: &mut Dump<'_>) {
        if let Some(companion) = &mut part.companion {
            companion.measurements.measured_calls = self.totals.take(&self.names, dump.code);
        }
    }
}

impl CallMeter {
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        let wanted = settings.measurements.calls.clone();
        (!wanted.is_empty()).then(|| Self { wanted, ..Self::default() })
    }

    /// For a function that is being entered for the first time.
    fn probe(&mut self, function: FunctionId, run: &mut Run<'_>) -> Option<Probe> {
        let Description { patterns, name, size, observer, is_allocator, is_mpi } =
            self.describe(function, run.code);
        patterns.iter().for_each(|&pattern| run.processes.mark_matched(pattern));
        let name = name.map(|name| self.intern(&stable_name(&name)));
        (name.is_some() || observer.is_some()).then_some(Probe {
            name,
            size,
            observer,
            is_allocator,
            is_mpi,
        })
    }

    fn describe(&self, function: FunctionId, code: &mut Code) -> Description {
        let (wanted, aliases) = (&self.wanted, names_of(function, code));
        let matching =
            |it: &CallPattern| aliases.iter().find(|name| it.pattern.names(&Spellings::of(name)));
        let patterns: Vec<usize> =
            (0..wanted.len()).filter(|&it| matching(&wanted[it]).is_some()).collect();
        let given = patterns.iter().rev().find_map(|&index| wanted[index].size.clone());
        let name = wanted.iter().find_map(matching);
        // The compiler may have dropped or split a clone's arguments.
        let has_arguments = name.is_some_and(|name| !is_clone(name));
        let given = given.and_then(|size| {
            sizes::of_arguments(size.arguments(), move |call| {
                size.bytes(call.arguments, call.result)
            })
        });
        let size = given
            .or_else(|| aliases.iter().find_map(|it| sizes::size_of(it)))
            .filter(|_| has_arguments);
        let observer = aliases.iter().find_map(|name| sizes::observer_of(name));
        let is_allocator = aliases.iter().any(|name| Allocator::of_c(name).is_some());
        let is_mpi = aliases.iter().any(|name| name.starts_with("MPI_"));
        Description { patterns, name: name.cloned(), size, observer, is_allocator, is_mpi }
    }

    fn intern(&mut self, name: &str) -> usize {
        *self.name_ids.entry(name.to_owned()).or_insert_with(|| {
            self.names.push(name.to_owned());
            self.names.len() - 1
        })
    }

    fn entered(&mut self, function: FunctionId, run: &mut Run<'_>) {
        let Some(probe) = &self.probes[&function] else { return };
        let (code, guest) = (&mut *run.code, &*run.guest);
        let Some(mpi) = run.earlier.get::<Mpi>() else { return };
        let thread = self.threads.entry(guest.thread()).or_default();
        // Only the program's own calls of MPI count, not those that a binding or MPI itself makes.
        let mut is_wrapped = thread.wraps(function, probe);
        if probe.is_mpi {
            is_wrapped |=
                thread.open.iter().any(|it| it.is_mpi) || mpi.is_internal(function, guest.thread());
            mpi.take_size(guest.thread());
        }
        let name = probe.name.filter(|_| !is_wrapped && guest.is_collecting(guest.thread()));
        let needs_arguments = probe.size.is_some() || probe.observer.is_some();
        thread.open.push(OpenCall {
            function,
            name,
            caller: name.and_then(|_| caller(probe.is_allocator, code, guest)),
            is_mpi: probe.is_mpi,
            arguments: needs_arguments
                .then(|| std::array::from_fn(|index| guest.argument(index)).into()),
            time_before: guest.time().wrapping_add(mpi.time_correction(guest.thread())),
            blocked_before: thread.blocked,
        });
    }

    fn left(&mut self, function: FunctionId, returned: bool, run: &mut Run<'_>) {
        let (code, guest) = (&*run.code, &*run.guest);
        let Some(mpi) = run.earlier.get::<Mpi>() else { return };
        let Some(Some(probe)) = self.probes.get(&function) else { return };
        let Some(thread) = self.threads.get_mut(&guest.thread()) else { return };
        let Some(index) = thread.open.iter().rposition(|it| it.function == function) else {
            return;
        };
        let open = thread.open.remove(index);
        let of_mpi = open.name.filter(|_| open.is_mpi).and_then(|_| mpi.take_size(guest.thread()));
        let call = open.arguments.as_deref().filter(|_| returned).map(|arguments| Call {
            arguments,
            result: guest.return_value(),
            guest,
            binaries: &code.binaries,
            mpi: Some(mpi),
        });
        if let Some(name) = open.name {
            let size = probe.size.as_ref().zip(call.as_ref());
            let bytes = size.map_or(of_mpi, |(size, call)| (size.of)(call, &mut self.knowledge));
            let now = guest.time().wrapping_add(mpi.time_correction(guest.thread()));
            let (time, blocked) =
                (now.saturating_sub(open.time_before), thread.blocked - open.blocked_before);
            self.totals.add((name, open.caller), 1, bytes, time, blocked);
        }
        if let Some((observer, call)) = probe.observer.zip(call) {
            observer(&call, &mut self.knowledge);
        }
    }

    /// The name that a function is measured under.
    pub(super) fn name_of(&self, function: FunctionId) -> Option<&str> {
        Some(&self.names[self.probes.get(&function)?.as_ref()?.name?])
    }
}

/// A stub or a cold part has none of its own.
fn names_of(function: FunctionId, code: &mut Code) -> Vec<String> {
    let in_c = MpiName::of(function, code).map(|it| it.name);
    let names = code.is_entry_point(function).then(|| public_names(code.aliases(function)));
    names.map_or(Vec::new(), |names| in_c.into_iter().chain(names).collect())
}

pub(super) fn caller(is_allocator: bool, code: &mut Code, guest: &dyn Guest) -> Option<FunctionId> {
    // Most callers are next to the call, or behind one stub.
    [3, Timing::CALLER_SEARCH].into_iter().find_map(|depth| {
        let mut callers = guest.backtrace(depth).into_iter().skip(1).map(|(function, _)| function);
        callers.find(|&function| {
            let is_between = is_allocator && allocates_for_its_caller(code.name(function));
            !is_between && !code.functions[function].is_hidden()
        })
    })
}

/// The names under which users know a function, the likeliest first. MPI and ARMCI also export
/// each of theirs with a `P` in front, for wrappers to call.
pub(super) fn public_names(aliases: Vec<String>) -> Vec<String> {
    let unprefixed = aliases.iter().filter_map(|name| name.strip_prefix('P'));
    let unprefixed =
        unprefixed.filter(|name| name.starts_with("MPI_") || name.starts_with("ARMCI_"));
    let mut names: Vec<String> = unprefixed.map(str::to_owned).collect();
    names.extend(aliases);
    names.sort_by_key(|name| (name.starts_with('_'), name.len()));
    names
}
