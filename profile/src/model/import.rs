//! From a Cachegrind or Callgrind file that has no companion to the model.

use rustc_hash::FxHashMap;

use super::{
    Block, BlockId, Call, Context, ContextId, Executions, Function, FunctionId, Instruction,
    InstructionId, Object, ObjectId, Origin, Profile,
};
use crate::flat::{self, EntryName, Site};
use crate::{FlatProfile, RepetitiveTable};

impl Profile {
    /// Each of the file's `fn=` entries becomes a context whose callers are not known, and each of
    /// its lines of costs an instruction that ran once. Jumps are left out.
    pub fn import(flat: FlatProfile) -> Self {
        let entries = flat.functions().to_vec();
        let FlatProfile { format, header, events, positions, names, costs, calls, .. } = flat;
        let mut profile =
            Profile { format, header, positions, names, is_imported: true, ..Profile::new(events) };
        let functions = profile.import_entries(&entries);
        let context = |site: Site| ContextId(site.function.index() as u32);
        let instruction = |Site { function, position }| Instruction {
            function: functions[function.index()],
            address: position.address,
            file: position.file,
            line: position.line,
            inlined: None,
        };

        let mut first = 0;
        for lines in costs.keys().chunk_by(|a, b| a.function == b.function) {
            let (block, length) = (BlockId(profile.blocks.len() as u32), lines.len() as u32);
            profile.blocks.push(Block { first: InstructionId(first), length });
            profile.executions.push(Executions { context: context(lines[0]), block, count: 1 });
            first += length;
        }
        profile.instructions = RepetitiveTable::from_table(costs, instruction);

        let no_costs = vec![0; profile.width()];
        profile.instructions.reserve(calls.len());
        profile.calls.reserve(calls.len());
        for (&flat::Call { from, to, count }, costs) in calls.iter() {
            let site = Some(InstructionId(profile.instructions.len() as u32));
            profile.instructions.push(instruction(from), &no_costs);
            let (caller, callee) = (context(from), context(to));
            let is_nested = profile.contexts[callee.index()].recursion > 1;
            let call = Call { caller, site, callee, count, is_nested };
            profile.calls.push(call).copy_from_slice(costs);
            let function = functions[callee.index()];
            profile.functions[function.index()].start = (to.position.address, to.position.line);
        }
        profile
    }

    /// Adds a context for each entry, and gives the function of each.
    fn import_entries(&mut self, entries: &[flat::Function]) -> Vec<FunctionId> {
        let (mut objects, mut functions) = (FxHashMap::default(), FxHashMap::default());
        let import = |entry: &flat::Function| {
            let object = *objects.entry(entry.object).or_insert_with(|| {
                self.objects.push(Object { path: entry.object, build_id: Vec::new(), stamp: None });
                ObjectId(self.objects.len() as u32 - 1)
            });
            let spelled = self.names.bytes(entry.name).to_vec();
            let EntryName { function: name, recursion, callers } = EntryName::parse(&spelled);
            let name = self.names.intern(name);
            let new = Function { name, object, file: entry.file, start: (0, 0) };
            let function = *functions.entry(new).or_insert_with(|| self.add_function(new));
            self.contexts.push(Context {
                function: Some(function),
                origin: Origin::Shared,
                thread: None,
                recursion,
                callers: callers.map(|callers| self.names.intern(callers)),
                is_sampled: false,
            });
            function
        };
        entries.iter().map(import).collect()
    }
}
