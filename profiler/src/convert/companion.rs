//! Builds the companion: the counts as they are, less what never ran, with names.

use std::path::Path;

use emul_callgraph::{ContextId, FunctionId};
use emul_emulator::{Context, ContextOrigin, Counts, InstructionId};
use emul_profile::{Companion, companion as file};
use emul_symbols::InlineFrameId;

use super::places::Places;
use super::{Columns, FileNames, Renumbering};
use crate::code::{BinaryId, Code};

pub(super) fn build(
    counts: Counts,
    places: &Places,
    columns: &Columns,
    code: &mut Code,
) -> Companion {
    let names = code.sources.names.iter().len();
    let mut builder = Builder {
        companion: Companion::new(columns.describe()),
        files: FileNames::new(code),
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
        let unused = Target { context: file::ContextId(0), call_site: None };
        let target = if is_live { builder.add_context(context) } else { unused };
        builder.contexts.push(target);
    }
    builder.add_counts(counts);
    builder.companion.stamp_sources();
    builder.companion
}

/// For each item, how many before it are kept: its new id, if it is kept itself.
fn ranks(is_kept: &[bool]) -> Vec<u32> {
    let rank = |kept: &mut u32, &is_kept| Some(std::mem::replace(kept, *kept + u32::from(is_kept)));
    is_kept.iter().scan(0, rank).collect()
}

/// Where a context's counts go.
#[derive(Clone, Copy)]
struct Target {
    context: file::ContextId,
    /// For a skipped function, whose `context` is its caller's: the call that stands for its calls.
    call_site: Option<InstructionId>,
}

struct Builder<'a> {
    places: &'a Places,
    columns: &'a Columns,
    code: &'a mut Code,
    companion: Companion,
    files: FileNames,
    objects: Renumbering<file::ObjectId>,
    functions: Renumbering<file::FunctionId>,
    inlined_calls: Renumbering<file::InlinedCallId>,
    inlined_names: Renumbering<emul_profile::NameId>,
    instructions: Vec<u32>,
    contexts: Vec<Target>,
}

impl Builder<'_> {
    fn add_instructions(&mut self, counts: &Counts) {
        let is_mentioned = &self.places.is_mentioned;
        self.companion.instructions.reserve(is_mentioned.iter().filter(|&&is| is).count());
        let mut costs = vec![0; self.companion.instructions.width()];
        for (instruction, id) in counts.instructions.iter().zip(0..) {
            if !is_mentioned[id as usize] {
                continue;
            }
            let place = self.places.of(InstructionId(id));
            let (file, line) = self.file_and_line(place.source.line);
            let key = file::Instruction {
                function: self.function(place.function),
                address: place.location.address,
                inlined: place.source.inlined.map(|frame| self.inlined_call(frame)),
                file,
                line,
            };
            costs.fill(0);
            self.columns.add_executions(&mut costs, instruction, 1);
            self.companion.instructions.push(key, &costs);
        }
    }

    fn add_context(&mut self, context: &Context) -> Target {
        let is_skipped = context.function.is_some_and(|it| self.code.functions[it].is_skipped);
        let origin = match context.origin {
            ContextOrigin::Root => file::Origin::Root,
            ContextOrigin::Shared => file::Origin::Shared,
            ContextOrigin::Call { caller, site: Some(site) } if is_skipped => {
                let caller = self.contexts[caller.0 as usize];
                return Target { call_site: caller.call_site.or(Some(site)), ..caller };
            }
            ContextOrigin::Call { caller, site } => {
                file::Origin::Call { caller: self.context(caller), site: self.site(caller, site) }
            }
        };
        let function = context.function.map(|function| self.function(function));
        let thread = context.thread.map(|thread| thread.0);
        self.companion.contexts.push(file::Context { function, origin, thread });
        let context = file::ContextId(self.companion.contexts.len() as u32 - 1);
        Target { context, call_site: None }
    }

    /// Takes the counts, so that the longest lists are rewritten in the memory that they have.
    fn add_counts(&mut self, counts: Counts) {
        let mut blocks = Renumbering::new(counts.blocks.len());
        let mut kept_blocks = Vec::new();
        let executions = counts.executions.into_iter().map(|row| {
            let block = blocks.get_or(row.block.0, || {
                let block = counts.blocks[row.block.0 as usize];
                let first = self.instruction(block.first);
                kept_blocks.push(file::Block { first, length: block.length });
                file::BlockId(kept_blocks.len() as u32 - 1)
            });
            file::Executions { context: self.context(row.context), block, count: row.count }
        });
        self.companion.executions = executions.collect();
        self.companion.blocks = kept_blocks;

        let extras = counts.extras.into_iter().filter_map(|extra| {
            Some(file::Extra {
                context: self.context(extra.context),
                instruction: self.instruction(extra.instruction),
                column: self.columns.column_of(extra.event)? as u8,
                amount: extra.amount,
            })
        });
        self.companion.extras = extras.collect();

        self.companion.calls.reserve(counts.calls.len());
        for call in counts.calls {
            if self.contexts[call.callee.0 as usize].call_site.is_some() {
                continue;
            }
            let row = self.companion.calls.push(file::Call {
                caller: self.context(call.caller),
                site: self.site(call.caller, call.site),
                callee: self.context(call.callee),
                count: call.calls,
            });
            for (&event, amount) in counts.events.iter().zip(call.inclusive) {
                self.columns.add(row, event, amount);
            }
        }
    }

    fn context(&self, context: ContextId) -> file::ContextId {
        self.contexts[context.0 as usize].context
    }

    fn site(&self, caller: ContextId, site: Option<InstructionId>) -> Option<file::InstructionId> {
        self.contexts[caller.0 as usize].call_site.or(site).map(|site| self.instruction(site))
    }

    fn instruction(&self, instruction: InstructionId) -> file::InstructionId {
        file::InstructionId(self.instructions[instruction.0 as usize])
    }

    fn file_and_line(
        &mut self,
        line: Option<emul_symbols::SourceLine>,
    ) -> (emul_profile::NameId, u32) {
        self.files.file_and_line(line, self.code, &mut self.companion.names)
    }

    fn object(&mut self, binary: BinaryId) -> file::ObjectId {
        let binaries = &self.code.binaries;
        self.objects.get_or(binary.0, || {
            let build_id = binaries.object(binary).and_then(|object| object.build_id());
            let path = binaries.path(binary).unwrap_or(Path::new("???"));
            self.companion.add_object(path, build_id.unwrap_or_default())
        })
    }

    fn function(&mut self, id: FunctionId) -> file::FunctionId {
        if let Some(known) = self.functions.get(id.0) {
            return known;
        }
        let start = self.code.functions[id].start;
        let (file, _) = self.file_and_line(self.places.from(start).and_then(|it| it.source.line));
        let name = self.companion.names.intern(self.code.name(id));
        let function = file::Function { name, object: self.object(start.binary), file };
        self.functions.set(id.0, self.companion.add_function(function))
    }

    fn inlined_call(&mut self, innermost: InlineFrameId) -> file::InlinedCallId {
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
                self.companion.names.intern(&*self.code.names.readable(symbol))
            });
            let call =
                self.companion.add_inlined_call(file::InlinedCall { callee, file, line, within });
            within = Some(self.inlined_calls.set(id.0, call));
        }
        within.expect("the innermost call was known or has been added")
    }
}
