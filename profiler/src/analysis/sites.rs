//! Names places and data in the user's terms: by the user's own lines, past any library code.

use std::rc::Rc;

use emul_callgraph::{ContextId, FunctionId};
use emul_emulator::{Context, ContextOrigin, Counts, Instruction, Place};
use emul_profile::Ownership;
use emul_profile::companion::{CodeSite, DataObject, SourceFrame, Storage, WaitKind};
use emul_symbols::SourceLine;
use rustc_hash::{FxHashMap, FxHashSet};

use super::objects::Owner;
use super::threads::kind_of_wait;
use crate::code::{BELOW_MAIN, Code, Location, Source};

/// The most frames of the user's that a site keeps.
const KEPT_FRAMES: usize = 6;
const DEEPEST_STACK: usize = 128;

/// The calling contexts of a run so far.
pub(crate) struct CallTree {
    contexts: Vec<Context>,
    instructions: Rc<Vec<Instruction>>,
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
    pub has_user_code: bool,
}

struct Frame {
    source: SourceFrame,
    is_users: bool,
    is_in_openmp: bool,
}

pub(super) struct Namer<'a> {
    tree: &'a CallTree,
    pub code: &'a mut Code,
    named: FxHashMap<Place, Rc<Named>>,
    /// Those that have been looked up, perhaps in vain.
    asked: FxHashSet<Location>,
}

impl<'a> Namer<'a> {
    pub(super) fn new(tree: &'a CallTree, code: &'a mut Code) -> Self {
        Self { tree, code, named: FxHashMap::default(), asked: FxHashSet::default() }
    }

    /// Reads the debug information for many places in one pass.
    pub(super) fn prepare(&mut self, places: impl IntoIterator<Item = Place>) {
        let stacks = places.into_iter().flat_map(|place| self.stack(place));
        let mut locations: Vec<Location> = stacks.map(|(_, location)| location).collect();
        locations.retain(|&it| self.code.sources.known(it).line.is_none() && self.asked.insert(it));
        locations.sort_unstable();
        for of_binary in locations.chunk_by(|a, b| a.binary == b.binary) {
            let addresses: Vec<u64> = of_binary.iter().map(|it| it.address).collect();
            self.code.sources.look_up(&self.code.binaries, of_binary[0].binary, &addresses);
        }
    }

    pub(super) fn site(&mut self, place: Place) -> CodeSite {
        self.name(place).site.clone()
    }

    pub(super) fn sites(&mut self, amounts: &[(Place, u64)], most: usize) -> Vec<(CodeSite, u64)> {
        self.prepare(amounts.iter().map(|it| it.0));
        let sites: Vec<_> = amounts.iter().map(|&(place, it)| (self.site(place), it)).collect();
        super::largest(sites, most)
    }

    /// The place must have been [prepared](Self::prepare).
    pub(super) fn name(&mut self, place: Place) -> Rc<Named> {
        if let Some(named) = self.named.get(&place) {
            return named.clone();
        }
        let mut frames = Vec::new();
        for (function, location) in self.stack(place) {
            self.add_frames(function, location, &mut frames);
            if frames.iter().filter(|frame| frame.is_users).count() >= KEPT_FRAMES {
                break;
            }
        }
        let first = frames.iter().position(|frame| frame.is_users);
        let library = &frames[..first.unwrap_or(frames.len())];
        let mut kinds = library.iter().filter_map(|frame| kind_of_wait(&frame.source.function));
        let kept = frames.iter().filter(|frame| frame.is_users || first.is_none());
        let kept = kept.take(first.map_or(1, |_| KEPT_FRAMES)).map(|frame| frame.source.clone());
        let callee = library.last().filter(|_| first.is_some());
        let named = Rc::new(Named {
            site: CodeSite {
                frames: kept.collect(),
                callee: callee.map(|frame| frame.source.function.clone()).unwrap_or_default(),
            },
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

    /// The line at which a function begins.
    pub(super) fn first_line(&mut self, function: FunctionId) -> Option<SourceFrame> {
        let start = self.code.functions[function].start;
        let source =
            self.code.sources.look_up(&self.code.binaries, start.binary, &[start.address])[0];
        let mut line = source.line;
        let mut inlined = source.inlined;
        while let Some(frame) = inlined.map(|id| self.code.sources.frames[id.0 as usize]) {
            (line, inlined) = (frame.call_site, frame.caller);
        }
        line.map(|line| self.source_frame(String::new(), Some(line)))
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

    /// The functions that are open in a context, outermost first.
    pub(super) fn functions(&self, context: ContextId) -> Vec<FunctionId> {
        let stack = self.stack(Place { context, address: Default::default() });
        stack.into_iter().rev().map(|(function, _)| function).collect()
    }

    /// Innermost first.
    fn stack(&self, place: Place) -> Vec<(FunctionId, Location)> {
        let (mut stack, binaries) = (Vec::new(), &self.code.binaries);
        let mut next = Some((place.context, binaries.locate_now(place.address)));
        while let Some((context, location)) = next.filter(|_| stack.len() < DEEPEST_STACK) {
            let context = &self.tree.contexts[context.0 as usize];
            let shown = context.function.filter(|&it| !self.code.functions[it].is_stub());
            stack.extend(shown.map(|function| (function, location)));
            next = match context.origin {
                ContextOrigin::Call { caller, site: Some(site) } => {
                    let call = &self.tree.instructions[site.0 as usize];
                    Some((caller, binaries.locate(call.object, call.address)))
                }
                _ => None,
            };
        }
        stack
    }

    /// A function's frame, after those of the calls that are inlined at `location`.
    fn add_frames(&mut self, function: FunctionId, location: Location, frames: &mut Vec<Frame>) {
        let Source { mut line, mut inlined } = self.code.sources.known(location);
        let path = self.code.binaries.path(location.binary).map(|it| it.display().to_string());
        let is_in_openmp = self.code.is_in_openmp(function);
        loop {
            let call = inlined.map(|id| self.code.sources.frames[id.0 as usize]);
            let name = match call {
                Some(call) => {
                    self.code.names.readable(&self.code.sources.names[call.function]).into()
                }
                None => self.code.name(function).to_owned(),
            };
            let source = self.source_frame(name, line);
            let is_users = match line {
                Some(SourceLine { line: 0, .. }) if call.is_some() => false,
                Some(_) => {
                    Ownership { my_folders: &[] }.is_my_source(path.as_deref(), &source.file)
                }
                None => source.function != BELOW_MAIN && self.code.is_users(function),
            };
            frames.push(Frame { source, is_users, is_in_openmp });
            let Some(call) = call else { return };
            (line, inlined) = (call.call_site, call.caller);
        }
    }

    fn source_frame(&self, function: String, line: Option<SourceLine>) -> SourceFrame {
        let file = line.map(|it| self.code.sources.names[it.file].to_owned()).unwrap_or_default();
        SourceFrame { function, file, line: line.map_or(0, |it| it.line) }
    }
}
