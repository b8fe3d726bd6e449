//! Sums companions. Ids differ between runs, so everything is matched by its content.

use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

use super::{Index, add_count, row_for};
use crate::model::{
    Block, BlockId, Call, Context, ContextId, Executions, Extra, Function, FunctionId, InlinedCall,
    InlinedCallId, Instruction, InstructionId, Object, ObjectId, Origin, Source,
};
use crate::{Events, NameId, Profile, add_costs};

/// Runs can each have notes of their own, and nobody reads thousands.
const MAX_NOTES: usize = 50;

pub(crate) struct CompanionMerger {
    sum: Profile,
    objects: FxHashMap<(NameId, Vec<u8>), u32>,
    sources: FxHashSet<NameId>,
    functions: FxHashMap<Function, u32>,
    inlined_calls: FxHashMap<InlinedCall, u32>,
    /// By function, and a hash of the contents. Where that is taken, the next number is tried.
    blocks: Index<u32>,
    /// The first row of each instruction, which stands for its copies in overlapping blocks.
    instructions: Index<Instruction>,
    contexts: FxHashMap<Context, u32>,
    /// All three by context.
    executions: Index<BlockId>,
    extras: Index<(InstructionId, u8)>,
    calls: Index<(Option<InstructionId>, ContextId)>,
}

/// The sum's id for each id of the companion being added.
struct Code {
    names: Vec<NameId>,
    functions: Vec<FunctionId>,
    instructions: Vec<InstructionId>,
    blocks: Vec<BlockId>,
}

impl CompanionMerger {
    pub(crate) fn new(events: Events) -> Self {
        CompanionMerger {
            sum: Profile::new(events),
            objects: FxHashMap::default(),
            sources: FxHashSet::default(),
            functions: FxHashMap::default(),
            inlined_calls: FxHashMap::default(),
            blocks: Index::default(),
            instructions: Index::default(),
            contexts: FxHashMap::default(),
            executions: Index::default(),
            extras: Index::default(),
            calls: Index::default(),
        }
    }

    /// Returns false, having added nothing, if the events differ.
    pub(crate) fn add(&mut self, other: &Profile) -> bool {
        if other.columns != self.sum.columns {
            return false;
        }
        self.sum.model.clone_from(&other.model);
        for note in &other.notes {
            if self.sum.notes.len() < MAX_NOTES && !self.sum.notes.contains(note) {
                self.sum.notes.push(note.clone());
            }
        }
        let code = self.add_code(other);
        let contexts = self.add_contexts(other, &code);
        self.add_counts(other, &code, &contexts);
        self.sum.measurements.add(&other.measurements);
        true
    }

    pub(crate) fn finish(self) -> Profile {
        self.sum
    }

    fn add_code(&mut self, other: &Profile) -> Code {
        let names = self.sum.names.intern_all(&other.names);
        let name = |id: NameId| names[id.index()];
        for source in other.sources.iter().filter(|source| self.sources.insert(name(source.path))) {
            self.sum.sources.push(Source { path: name(source.path), ..*source });
        }
        let objects = other.objects.iter().map(|object| {
            let object = Object { path: name(object.path), ..object.clone() };
            let key = (object.path, object.build_id.clone());
            ObjectId(index_for(self.objects.entry(key), &mut self.sum.objects, || object))
        });
        let objects: Vec<ObjectId> = objects.collect();
        let functions = other.functions.iter().map(|function| {
            let object = objects[function.object.index()];
            let new = Function {
                name: name(function.name),
                object,
                file: name(function.file),
                ..*function
            };
            let key = Function { start: (0, 0), ..new };
            FunctionId(index_for(self.functions.entry(key), &mut self.sum.functions, || new))
        });
        let functions: Vec<FunctionId> = functions.collect();

        let mut inlined: Vec<InlinedCallId> = Vec::new();
        for call in &other.inlined_calls {
            let within = call.within.map(|outer| inlined[outer.index()]);
            let new =
                InlinedCall { callee: name(call.callee), file: name(call.file), within, ..*call };
            let list = &mut self.sum.inlined_calls;
            inlined.push(InlinedCallId(index_for(self.inlined_calls.entry(new), list, || new)));
        }
        let instructions = other.instructions.keys().iter().map(|instruction| Instruction {
            function: functions[instruction.function.index()],
            file: name(instruction.file),
            inlined: instruction.inlined.map(|call| inlined[call.index()]),
            ..*instruction
        });
        let instructions: Vec<Instruction> = instructions.collect();
        let blocks = other.blocks.iter().map(|block| {
            self.add_block(
                &instructions[block.rows()],
                block.rows().map(|row| other.instructions.row(row)),
            )
        });
        let blocks = blocks.collect();
        let no_costs = vec![0; self.sum.instructions.width()];
        let instructions = instructions.into_iter().map(|instruction| {
            let entry = self.instructions.entry(instruction.function.index(), instruction);
            InstructionId(*entry.or_insert_with(|| {
                self.sum.instructions.push(instruction, &no_costs);
                self.sum.instructions.len() as u32 - 1
            }))
        });
        Code { names, functions, instructions: instructions.collect(), blocks }
    }

    fn add_block<'a>(
        &mut self,
        instructions: &[Instruction],
        costs: impl Iterator<Item = &'a [u64]> + Clone,
    ) -> BlockId {
        let Profile { instructions: table, blocks, .. } = &mut self.sum;
        let function = instructions.first().map_or(0, |first| first.function.index());
        let mut hasher = FxHasher::default();
        instructions.hash(&mut hasher);
        costs.clone().for_each(|costs| costs.hash(&mut hasher));
        let mut hash = hasher.finish() as u32;
        loop {
            let id = *self.blocks.entry(function, hash).or_insert(blocks.len() as u32);
            let Some(known) = blocks.get(id as usize) else { break };
            if table.keys()[known.rows()] == *instructions
                && known.rows().map(|row| table.row(row)).eq(costs.clone())
            {
                return BlockId(id);
            }
            hash = hash.wrapping_add(1);
        }
        let first = InstructionId(table.len() as u32);
        for (&instruction, costs) in instructions.iter().zip(costs) {
            let entry = self.instructions.entry(instruction.function.index(), instruction);
            entry.or_insert(table.len() as u32);
            table.push(instruction, costs);
        }
        blocks.push(Block { first, length: instructions.len() as u32 });
        BlockId(blocks.len() as u32 - 1)
    }

    fn add_contexts(&mut self, other: &Profile, code: &Code) -> Vec<ContextId> {
        let mut contexts: Vec<ContextId> = Vec::new();
        for context in &other.contexts {
            let origin = match context.origin {
                Origin::Call { caller, site } => Origin::Call {
                    caller: contexts[caller.index()],
                    site: site.map(|site| code.instructions[site.index()]),
                },
                origin => origin,
            };
            let function = context.function.map(|function| code.functions[function.index()]);
            let callers = context.callers.map(|callers| code.names[callers.index()]);
            let new = Context { function, origin, callers, is_sampled: false, ..*context };
            let id = ContextId(index_for(self.contexts.entry(new), &mut self.sum.contexts, || new));
            self.sum.contexts[id.index()].is_sampled |= context.is_sampled;
            contexts.push(id);
        }
        contexts
    }

    fn add_counts(&mut self, other: &Profile, code: &Code, contexts: &[ContextId]) {
        let Profile { executions, extras, calls, .. } = &mut self.sum;
        for added in &other.executions {
            let (context, block) =
                (contexts[added.context.index()], code.blocks[added.block.index()]);
            let new = || Executions { context, block, count: 0 };
            let index = index_for(self.executions.entry(context.index(), block), executions, new);
            add_count(&mut executions[index as usize].count, added.count);
        }
        for added in &other.extras {
            let context = contexts[added.context.index()];
            let (instruction, column) =
                (code.instructions[added.instruction.index()], added.column);
            let new = || Extra { context, instruction, column, amount: 0 };
            let entry = self.extras.entry(context.index(), (instruction, column));
            let index = index_for(entry, extras, new);
            let mut amount = extras[index as usize].amount;
            add_count(&mut amount, added.amount);
            extras[index as usize].amount = amount;
        }
        for (added, costs) in other.calls.iter() {
            let (caller, callee) = (contexts[added.caller.index()], contexts[added.callee.index()]);
            let site = added.site.map(|site| code.instructions[site.index()]);
            let entry = self.calls.entry(caller.index(), (site, callee));
            let row = row_for(entry, calls, Call { caller, site, callee, count: 0, ..*added });
            add_count(&mut calls.key_mut(row).count, added.count);
            add_costs(calls.row_mut(row), costs);
        }
    }
}

/// Where in `list` an entry's item is, appending it if need be.
fn index_for<Key, Item>(
    entry: Entry<Key, u32>,
    list: &mut Vec<Item>,
    item: impl FnOnce() -> Item,
) -> u32 {
    *entry.or_insert_with(|| {
        list.push(item());
        list.len() as u32 - 1
    })
}
