//! Gives frames to the generated functions that had none while they ran.
//!
//! A jump into generated code opens a frame only if it goes to the start of a function that the
//! perf map already names. HotSpot enters compiled methods by jumps, and names them when it exits.
//! So the cost of a named function that ran in another's frame is moved to a context of its own,
//! below that frame, with the calls that it made. How often it was entered is not known, and is
//! given as once for each context.

use emul_callgraph::{ContextId, FunctionId};
use emul_emulator::{CallCounts, Context, ContextOrigin, Counts, InstructionId};
use rustc_hash::FxHashMap;

use crate::code::Code;

pub(super) fn add(counts: &mut Counts, code: &mut Code) {
    if code.binaries.generated.names().functions().is_empty() {
        return;
    }
    let old = std::mem::take(&mut counts.contexts);
    let mut frames = Frames { counts, code, renumbered: Vec::new(), added: FxHashMap::default() };
    // A context must come after its caller, so all are numbered afresh.
    for mut context in old {
        if let ContextOrigin::Call { caller, site } = &mut context.origin {
            *caller = frames.context_for(*caller, *site);
        }
        frames.renumbered.push(ContextId(frames.counts.contexts.len() as u32));
        frames.counts.contexts.push(context);
    }
    frames.move_rows();
    frames.add_calls();
}

struct Frames<'a> {
    counts: &'a mut Counts,
    code: &'a mut Code,
    /// The new id of each of the emulator's contexts.
    renumbered: Vec<ContextId>,
    added: FxHashMap<(ContextId, FunctionId), ContextId>,
}

impl Frames<'_> {
    /// The context for what `instruction` did in one of the emulator's.
    fn context_for(&mut self, old: ContextId, instruction: Option<InstructionId>) -> ContextId {
        let id = self.renumbered[old.0 as usize];
        let frame = self.counts.contexts[id.0 as usize].function;
        let Some(function) = frame.zip(instruction).and_then(|it| self.other_function(it.0, it.1))
        else {
            return id;
        };
        let contexts = &mut self.counts.contexts;
        *self.added.entry((id, function)).or_insert_with(|| {
            let origin = ContextOrigin::Call { caller: id, site: instruction };
            contexts.push(Context {
                function: Some(function),
                origin,
                ..contexts[id.0 as usize].clone()
            });
            ContextId(contexts.len() as u32 - 1)
        })
    }

    /// The generated function that holds an instruction, unless that is the frame's.
    fn other_function(&mut self, frame: FunctionId, id: InstructionId) -> Option<FunctionId> {
        let Code { binaries, functions, .. } = self.code;
        let instruction = &self.counts.instructions[id.0 as usize];
        let location = binaries.locate(instruction.object, instruction.address);
        let holder = binaries.generated_function(location)?;
        let is_other = binaries.generated_function(functions[frame].start) != Some(holder);
        is_other.then(|| functions.containing(binaries, location).0)
    }

    fn move_rows(&mut self) {
        for row in 0..self.counts.executions.len() {
            let it = self.counts.executions[row];
            let first = self.counts.blocks[it.block.0 as usize].first;
            self.counts.executions[row].context = self.context_for(it.context, Some(first));
        }
        for row in 0..self.counts.extras.len() {
            let it = self.counts.extras[row];
            self.counts.extras[row].context = self.context_for(it.context, Some(it.instruction));
        }
        for row in 0..self.counts.jumps.len() {
            let it = self.counts.jumps[row];
            self.counts.jumps[row].context = self.context_for(it.context, Some(it.from));
        }
        for row in 0..self.counts.calls.len() {
            let CallCounts { caller, site, callee, .. } = self.counts.calls[row];
            self.counts.calls[row].caller = self.context_for(caller, site);
            self.counts.calls[row].callee = self.renumbered[callee.0 as usize];
        }
    }

    /// A call into each added context, which costs what ran there.
    fn add_calls(&mut self) {
        let Counts { events, blocks, instructions, contexts, executions, extras, calls, .. } =
            self.counts;
        let zeros = self.added.values().map(|&context| (context, vec![0; events.len()]));
        let mut costs: FxHashMap<ContextId, Vec<u64>> = zeros.collect();
        let mut add = |context, cost: &dyn Fn(usize) -> u64| {
            let sums = costs.get_mut(&context).into_iter().flatten();
            sums.enumerate().for_each(|(column, sum)| *sum += cost(column));
        };
        for row in executions.iter() {
            let block = blocks[row.block.0 as usize];
            let block = &instructions[block.first.0 as usize..][..block.length as usize];
            let once =
                |column: usize| block.iter().map(|it| it.fixed_cost(events[column])).sum::<u64>();
            add(row.context, &|column| row.count * once(column));
        }
        for row in extras.iter() {
            add(row.context, &|column| if events[column] == row.event { row.amount } else { 0 });
        }
        calls.iter().for_each(|row| add(row.caller, &|column| row.inclusive[column]));

        let mut costs = Vec::from_iter(costs);
        costs.sort_unstable_by_key(|(context, _)| context.0);
        for (callee, inclusive) in costs {
            if let ContextOrigin::Call { caller, site } = contexts[callee.0 as usize].origin
                && inclusive.iter().any(|&cost| cost > 0)
            {
                calls.push(CallCounts { caller, site, callee, calls: 1, inclusive });
            }
        }
    }
}
