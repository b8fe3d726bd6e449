//! Names places and data. A place keeps its whole stack, from which a reader picks the user's
//! lines. The default choice is made here too, as it tells what kind of wait or sharing it is.

use std::rc::Rc;
use std::sync::Arc;

use emul_callgraph::{ContextId, FunctionId};
use emul_emulator::{Context, ContextOrigin, Counts, Instruction, Place};
use emul_profile::Ownership;
use emul_profile::measurements::{CodeSite, DataObject, Stack, StackFrame, Storage, WaitKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::objects::Owner;
use super::threads::kind_of_wait;
use crate::code::{Code, Location, Source};

/// A reader joins the sites that differ only in library code, so it needs more than it shows.
const MOST_SITES: usize = 48;
const DEEPEST_STACK: usize = 128;

/// The calling contexts of a run so far.
pub(crate) struct CallTree {
    contexts: Vec<Context>,
    instructions: Arc<Vec<Instruction>>,
}

impl CallTree {
    pub(crate) fn of(counts: &Counts) -> Self {
        Self { contexts: counts.contexts.clone(), instructions: counts.instructions.clone() }
    }
}

#[derive(Clone, Default)]
pub(super) struct Named {
    pub site: CodeSite,
    /// What the library functions above the user's code say about a wait there.
    pub wait: Option<WaitKind>,
    pub is_in_openmp: bool,
    /// Of the thread's own frames, without those of a thread that it works for.
    pub has_user_code: bool,
}

/// A function that is open, and where in it.
#[derive(Clone, Copy)]
struct Open {
    function: FunctionId,
    location: Location,
    /// Whether it is open in the thread that began the OpenMP region which this one works in.
    is_inherited: bool,
}

#[derive(Clone)]
struct Frame {
    facts: Arc<StackFrame>,
    is_in_openmp: bool,
    is_inherited: bool,
}

pub(super) struct Namer<'a> {
    tree: &'a CallTree,
    pub code: &'a mut Code,
    ownership: Ownership,
    frames: FxHashMap<(FunctionId, Location), Vec<Arc<StackFrame>>>,
    named: FxHashMap<Place, Rc<Named>>,
    /// Those that have been looked up, perhaps in vain.
    asked: FxHashSet<Location>,
}

impl<'a> Namer<'a> {
    pub(super) fn new(tree: &'a CallTree, code: &'a mut Code) -> Self {
        let (ownership, frames) = (code.ownership(), FxHashMap::default());
        Self {
            tree,
            code,
            ownership,
            frames,
            named: FxHashMap::default(),
            asked: FxHashSet::default(),
        }
    }

    /// Reads the debug information for many places in one pass.
    pub(super) fn prepare(&mut self, places: impl IntoIterator<Item = Place>) {
        let stacks = places.into_iter().flat_map(|place| self.stack(place));
        let mut locations: Vec<Location> = stacks.map(|open| open.location).collect();
        locations.retain(|&it| self.code.sources.known(it).line.is_none() && self.asked.insert(it));
        self.code.sources.look_up_all(&self.code.binaries, locations);
    }

    pub(super) fn site(&mut self, place: Place) -> CodeSite {
        self.name(place).site.clone()
    }

    pub(super) fn sites(&mut self, amounts: &[(Place, u64)]) -> Vec<(CodeSite, u64)> {
        self.prepare(amounts.iter().map(|it| it.0));
        let sites: Vec<_> = amounts.iter().map(|&(place, it)| (self.site(place), it)).collect();
        super::largest(sites, MOST_SITES)
    }

    /// The place must have been [prepared](Self::prepare).
    pub(super) fn name(&mut self, place: Place) -> Rc<Named> {
        if let Some(named) = self.named.get(&place) {
            return named.clone();
        }
        let frames = self.frames_at(place);
        let own = &frames[..frames.iter().take_while(|frame| !frame.is_inherited).count()];
        let first = stack_of(own).users(&self.ownership).first().copied();
        let library = &own[..first.unwrap_or(own.len())];
        let mut kinds =
            library.iter().filter_map(|frame| kind_of_wait(&frame.facts.source.function));
        let named = Rc::new(Named {
            site: stack_of(&frames).site(&self.ownership),
            // A pool's thread runs under the frames of whatever it waited for before.
            wait: if first.is_some() {
                kinds.next_back()
            } else {
                kinds.min_by_key(|&it| it != WaitKind::Idle)
            },
            is_in_openmp: library.iter().any(|frame| frame.is_in_openmp),
            has_user_code: first.is_some(),
        });
        self.named.insert(place, named.clone());
        named
    }

    /// The site of an OpenMP region, from the place in the runtime that began it.
    pub(super) fn region(&mut self, place: Place, body: FunctionId) -> CodeSite {
        let mut frames = self.frames_at(place);
        frames.drain(..frames.iter().position(|frame| !frame.is_in_openmp).unwrap_or(0));
        // The call may be put down to any line, but the body begins at the directive.
        if let Some((frame, first)) = frames.first_mut().zip(self.code.first_line(body)) {
            let source = &mut Arc::make_mut(&mut frame.facts).source;
            (source.file, source.line) = (self.code.sources.names[first.file].into(), first.line);
        }
        stack_of(&frames).site(&self.ownership)
    }

    pub(super) fn object(&mut self, owner: Owner) -> DataObject {
        let (storage, name) = match owner {
            Owner::Variable(Location { binary, address }) => {
                let variable =
                    self.code.binaries.object(binary).and_then(|it| it.variable_at(address));
                let name = variable.map(|it| self.code.names.readable(&it.name).into_owned());
                (Storage::Global, name.unwrap_or_default())
            }
            Owner::Binary(binary) => (
                Storage::Other,
                format!("unnamed data of {}", self.code.binaries.file_name(binary)),
            ),
            Owner::Stack { thread } => (Storage::Stack, format!("stack of thread {thread}")),
            Owner::Unknown => (Storage::Other, "other memory".to_owned()),
            Owner::Heap(place) => {
                self.prepare([place]);
                let allocated_at = Some(self.site(place));
                return DataObject { storage: Storage::Heap, name: String::new(), allocated_at };
            }
        };
        DataObject { storage, name, allocated_at: None }
    }

    pub(super) fn function(&self, context: ContextId) -> Option<FunctionId> {
        self.tree.contexts[context.0 as usize].function
    }

    /// The functions that are open in a context, outermost first.
    pub(super) fn functions(&self, context: ContextId) -> Vec<FunctionId> {
        let stack = self.stack(Place { context, address: Default::default() });
        stack
            .into_iter()
            .rev()
            .filter(|open| !open.is_inherited)
            .map(|open| open.function)
            .collect()
    }

    /// Innermost first.
    fn stack(&self, place: Place) -> Vec<Open> {
        let (mut stack, binaries, mut is_inherited) = (Vec::new(), &self.code.binaries, false);
        let mut next = Some((place.context, Some(binaries.locate_now(place.address))));
        while let Some((context, location)) = next.filter(|_| stack.len() < DEEPEST_STACK) {
            let context = &self.tree.contexts[context.0 as usize];
            if let Some(function) =
                context.function.filter(|&it| !self.code.functions[it].is_stub())
            {
                let location = location.unwrap_or(self.code.functions[function].start);
                stack.push(Open { function, location, is_inherited });
            }
            let ContextOrigin::Call { caller, site } = context.origin else { break };
            let call = site.map(|site| &self.tree.instructions[site.0 as usize]);
            is_inherited |= call.is_none();
            next = Some((caller, call.map(|call| binaries.locate(call.object, call.address))));
        }
        stack
    }

    /// Innermost first, with inlined calls.
    fn frames_at(&mut self, place: Place) -> Vec<Frame> {
        let mut frames = Vec::new();
        for Open { function, location, is_inherited } in self.stack(place) {
            let is_in_openmp = self.code.is_in_openmp(function);
            let known = self.frames.entry((function, location));
            let known = known.or_insert_with(|| describe(self.code, function, location));
            let frame = |facts: &Arc<StackFrame>| Frame {
                facts: facts.clone(),
                is_in_openmp,
                is_inherited,
            };
            frames.extend(known.iter().map(frame));
        }
        frames
    }
}

fn stack_of(frames: &[Frame]) -> Stack {
    Stack(frames.iter().take(Stack::DEEPEST).map(|frame| frame.facts.clone()).collect())
}

/// A function's frame, after those of the calls that are inlined at `location`.
fn describe(code: &mut Code, function: FunctionId, location: Location) -> Vec<Arc<StackFrame>> {
    let (Source { mut line, mut inlined }, mut frames) = (code.sources.known(location), Vec::new());
    while let Some(call) = inlined.map(|id| code.sources.frames[id.0 as usize]) {
        let name = code.names.readable(&code.sources.names[call.function]).into();
        // Code that the compiler ties to no line is better named by the call around it.
        let frame = code.stack_frame(function, name, line.filter(|it| it.line != 0));
        frames.push(Arc::new(StackFrame { is_linked_in: true, ..frame }));
        (line, inlined) = (call.call_site, call.caller);
    }
    let name = code.name(function).to_owned();
    frames.push(Arc::new(code.stack_frame(function, name, line)));
    frames
}
