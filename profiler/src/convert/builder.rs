//! Builds the model: the counts as they are, less what never ran, with names.

use std::path::Path;
use std::sync::Arc;

use emul_cachesim::Event;
use emul_callgraph::{ContextId, FunctionId};
use emul_emulator::{Context, ContextOrigin, Counts, InstructionId};
use emul_profile::{Format, NameId, Position, Profile, Sums, model};
use emul_symbols::InlineFrameId;
use rustc_hash::FxHashMap;

use super::Columns;
use super::places::Places;
use crate::code::{BinaryId, Code};

/// Fills an empty profile. Also gives the function that each of the profile's stands for.
pub(super) fn build(
    profile: Profile,
    counts: Counts,
    columns: &Columns,
    code: &mut Code,
) -> (Profile, Vec<FunctionId>) {
    let places = &Places::new(&counts, code);
    let names = code.sources.names.iter().len();
    let mut builder = Builder {
        profile,
        files: Renumbering::new(names),
        callers: FxHashMap::default(),
        function_ids: Vec::new(),
        objects: Renumbering::new(code.binaries.len()),
        functions: Renumbering::new(code.functions.len()),
        inlined_calls: Renumbering::new(code.sources.frames.len()),
        inlined_names: Renumbering::new(names),
        instructions: ranks(&places.is_mentioned),
        contexts: Vec::with_capacity(counts.contexts.len()),
        places,
        columns,
        code,
    };
    builder.add_instructions(&counts);
    for (context, &is_live) in counts.contexts.iter().zip(&places.is_live) {
        let unused = Target { context: model::ContextId(0), call_site: None };
        let target = if is_live { builder.add_context(context) } else { unused };
        builder.contexts.push(target);
    }
    builder.add_jumps(&counts);
    builder.add_counts(counts);
    (builder.profile, builder.function_ids)
}

/// For each item, how many before it are kept: its new id, if it is kept itself.
fn ranks(is_kept: &[bool]) -> Vec<u32> {
    let rank = |kept: &mut u32, &is_kept| Some(std::mem::replace(kept, *kept + u32::from(is_kept)));
    is_kept.iter().scan(0, rank).collect()
}

/// Where a context's counts go.
#[derive(Clone, Copy)]
struct Target {
    context: model::ContextId,
    /// For a skipped function, whose `context` is its caller's: the call that takes its costs and
    /// stands for its calls.
    call_site: Option<InstructionId>,
}

struct Builder<'a> {
    places: &'a Places,
    columns: &'a Columns,
    code: &'a mut Code,
    profile: Profile,
    files: Renumbering<NameId>,
    callers: FxHashMap<Arc<[FunctionId]>, NameId>,
    function_ids: Vec<FunctionId>,
    objects: Renumbering<model::ObjectId>,
    functions: Renumbering<model::FunctionId>,
    inlined_calls: Renumbering<model::InlinedCallId>,
    inlined_names: Renumbering<NameId>,
    instructions: Vec<u32>,
    contexts: Vec<Target>,
}

impl Builder<'_> {
    fn add_instructions(&mut self, counts: &Counts) {
        let is_mentioned = &self.places.is_mentioned;
        self.profile.instructions.reserve(is_mentioned.iter().filter(|&&is| is).count());
        let mut costs = vec![0; self.profile.instructions.width()];
        let mut first_rows = FxHashMap::default();
        for (instruction, id) in counts.instructions.iter().zip(0..) {
            if !is_mentioned[id as usize] {
                continue;
            }
            let place = self.places.of(InstructionId(id));
            let (file, line) = self.file_and_line(place.source.line);
            let key = model::Instruction {
                function: self.function(place.function),
                address: place.location.address,
                inlined: place.source.inlined.map(|frame| self.inlined_call(frame)),
                file,
                line,
            };
            let row = self.profile.instructions.len();
            let first = *first_rows.entry(instruction.without_place()).or_insert(row);
            if first < row {
                self.profile.instructions.push_like(key, first);
            } else {
                costs.fill(0);
                self.columns.add_executions(&mut costs, instruction, 1);
                self.profile.instructions.push(key, &costs);
            }
        }
    }

    fn add_context(&mut self, context: &Context) -> Target {
        let is_skipped = context.function.is_some_and(|it| self.code.functions[it].is_skipped);
        let origin = match context.origin {
            ContextOrigin::Root => model::Origin::Root,
            ContextOrigin::Shared => model::Origin::Shared,
            ContextOrigin::Call { caller, site: Some(site) } if is_skipped => {
                let caller = self.contexts[caller.0 as usize];
                return Target { call_site: caller.call_site.or(Some(site)), ..caller };
            }
            ContextOrigin::Call { caller, site } => {
                model::Origin::Call { caller: self.context(caller), site: self.site(caller, site) }
            }
        };
        let function = context.function.map(|function| self.function(function));
        let thread = context.thread.map(|thread| thread.0);
        let callers = (!context.callers.is_empty()).then(|| self.callers(&context.callers));
        self.profile.contexts.push(model::Context {
            function,
            origin,
            thread,
            recursion: context.recursion,
            callers,
            is_sampled: context.sampled,
        });
        let context = model::ContextId(self.profile.contexts.len() as u32 - 1);
        Target { context, call_site: None }
    }

    fn callers(&mut self, callers: &Arc<[FunctionId]>) -> NameId {
        *self.callers.entry(callers.clone()).or_insert_with(|| {
            let names: Vec<_> = callers.iter().map(|&it| self.code.name(it).to_owned()).collect();
            self.profile.names.intern(names.join("'"))
        })
    }

    fn add_jumps(&mut self, counts: &Counts) {
        for jump in &counts.jumps {
            let from = &counts.instructions[jump.from.0 as usize];
            let target = self.places.from(self.code.binaries.locate(from.object, jump.to));
            let Target { context, call_site } = self.contexts[jump.context.0 as usize];
            let Some(target) = target.filter(|_| call_site.is_none()) else { continue };
            let (file, line) = self.file_and_line(target.source.line);
            self.profile.jumps.push(model::Jump {
                context,
                from: self.instruction(jump.from),
                to: Position { address: target.location.address, file, line },
                taken: jump.taken,
                is_conditional: from.fixed_cost(Event::Bc) > 0,
            });
        }
    }

    /// The call that takes a skipped function's costs. Cachegrind leaves them with its own code.
    fn skipping_call(&self, context: ContextId) -> Option<InstructionId> {
        let call = self.contexts[context.0 as usize].call_site;
        call.filter(|_| self.profile.format == Format::Callgrind)
    }

    /// Takes the counts, so that the longest lists are rewritten in the memory that they have.
    fn add_counts(&mut self, counts: Counts) {
        let mut blocks = Renumbering::new(counts.blocks.len());
        let mut kept_blocks = Vec::new();
        let (mut skipped, mut costs) = (Sums::new(self.profile.width()), Vec::new());
        let executions = counts.executions.into_iter().filter_map(|row| {
            if let Some(call) = self.skipping_call(row.context) {
                let block = counts.blocks[row.block.0 as usize];
                costs.clear();
                costs.resize(self.profile.width(), 0);
                for it in &counts.instructions[block.first.0 as usize..][..block.length as usize] {
                    self.columns.add_executions(&mut costs, it, row.count);
                }
                skipped.add((self.context(row.context), self.instruction(call)), &costs);
                return None;
            }
            let block = blocks.get_or(row.block.0, || {
                let block = counts.blocks[row.block.0 as usize];
                let first = self.instruction(block.first);
                kept_blocks.push(model::Block { first, length: block.length });
                model::BlockId(kept_blocks.len() as u32 - 1)
            });
            Some(model::Executions { context: self.context(row.context), block, count: row.count })
        });
        self.profile.executions = executions.collect();
        self.profile.blocks = kept_blocks;

        let extras = counts.extras.into_iter().filter_map(|extra| {
            let instruction = self.skipping_call(extra.context).unwrap_or(extra.instruction);
            Some(model::Extra {
                context: self.context(extra.context),
                instruction: self.instruction(instruction),
                column: self.columns.column_of(extra.event)? as u8,
                amount: extra.amount,
            })
        });
        self.profile.extras = extras.collect();
        for (&(context, instruction), costs) in skipped.table().iter() {
            let costs = costs.iter().zip(0..).filter(|&(&amount, _)| amount != 0);
            let extra = |(&amount, column)| model::Extra { context, instruction, column, amount };
            self.profile.extras.extend(costs.map(extra));
        }

        self.profile.calls.reserve(counts.calls.len());
        for call in counts.calls {
            if self.contexts[call.callee.0 as usize].call_site.is_some() {
                continue;
            }
            let row = self.profile.calls.push(model::Call {
                caller: self.context(call.caller),
                site: self.site(call.caller, call.site),
                callee: self.context(call.callee),
                count: call.calls,
                is_nested: counts.contexts[call.callee.0 as usize].recursion > 1,
            });
            for (&event, amount) in counts.events.iter().zip(call.inclusive) {
                self.columns.add(row, event, amount);
            }
        }
    }

    fn context(&self, context: ContextId) -> model::ContextId {
        self.contexts[context.0 as usize].context
    }

    fn site(&self, caller: ContextId, site: Option<InstructionId>) -> Option<model::InstructionId> {
        self.contexts[caller.0 as usize].call_site.or(site).map(|site| self.instruction(site))
    }

    fn instruction(&self, instruction: InstructionId) -> model::InstructionId {
        model::InstructionId(self.instructions[instruction.0 as usize])
    }

    fn file_and_line(&mut self, line: Option<emul_symbols::SourceLine>) -> (NameId, u32) {
        line.map_or((NameId::UNKNOWN, 0), |it| {
            let intern = || self.profile.names.intern(&self.code.sources.names[it.file]);
            (self.files.get_or(it.file.0, intern), it.line)
        })
    }

    fn object(&mut self, binary: BinaryId) -> model::ObjectId {
        let binaries = &self.code.binaries;
        self.objects.get_or(binary.0, || {
            let build_id = binaries.object(binary).and_then(|object| object.build_id());
            let path = binaries.path(binary).unwrap_or(Path::new("???"));
            self.profile.add_object(path, build_id.unwrap_or_default())
        })
    }

    fn function(&mut self, id: FunctionId) -> model::FunctionId {
        if let Some(known) = self.functions.get(id.0) {
            return known;
        }
        let start = self.code.functions[id].start;
        let first = self.places.from(start);
        let (file, line) = self.file_and_line(first.and_then(|it| it.source.line));
        let address = first.map_or(0, |it| it.location.address);
        let name = self.profile.names.intern(self.code.name(id));
        let function = model::Function {
            name,
            object: self.object(start.binary),
            file,
            start: (address, line),
        };
        self.function_ids.push(id);
        self.functions.set(id.0, self.profile.add_function(function))
    }

    fn inlined_call(&mut self, innermost: InlineFrameId) -> model::InlinedCallId {
        let mut missing = Vec::new();
        let mut next = Some(innermost);
        while let Some(id) = next.filter(|id| self.inlined_calls.get(id.0).is_none()) {
            missing.push(id);
            next = self.code.sources.frames[id.0 as usize].caller;
        }
        let mut within = next.and_then(|id| self.inlined_calls.get(id.0));
        for id in missing.into_iter().rev() {
            let frame = self.code.sources.frames[id.0 as usize];
            let (file, line) = self.file_and_line(frame.call_site);
            let callee = self.inlined_names.get_or(frame.function.0, || {
                let symbol = &self.code.sources.names[frame.function];
                self.profile.names.intern(&*self.code.names.readable(symbol))
            });
            let call =
                self.profile.add_inlined_call(model::InlinedCall { callee, file, line, within });
            within = Some(self.inlined_calls.set(id.0, call));
        }
        within.expect("the innermost call was known or has been added")
    }
}

/// A table from one kind of dense id to another, filled in as ids are met.
struct Renumbering<New>(Vec<Option<New>>);

impl<New: Copy> Renumbering<New> {
    fn new(ids: usize) -> Self {
        Self(vec![None; ids])
    }

    fn get(&self, old: u32) -> Option<New> {
        self.0[old as usize]
    }

    fn set(&mut self, old: u32, new: New) -> New {
        *self.0[old as usize].insert(new)
    }

    fn get_or(&mut self, old: u32, make: impl FnOnce() -> New) -> New {
        *self.0[old as usize].get_or_insert_with(make)
    }
}
