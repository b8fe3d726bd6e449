//! Makes one [`Counts`] of those of several shards.
//!
//! Blocks and instructions are only put end to end. Contexts cannot be, since a tool keeps the ids
//! of places for the whole run. So each gets a number among those of all shards when it is first
//! shown, after those that its own shard made before it. A context then still follows its caller.

use std::sync::Arc;

use emul_callgraph::ContextId;
use rustc_hash::FxHashMap;

use crate::{Block, ContextOrigin, Counts, InstructionId};

#[derive(Clone, Default)]
pub(super) struct Numbering {
    /// By shard, and by the id there.
    numbers: Vec<Vec<ContextId>>,
    count: u32,
}

pub(super) struct Share {
    pub counts: Counts,
    /// How many of its contexts keep their ids.
    pub lasting: usize,
    /// The roots that stand for places, with those places' numbers.
    pub foreign_roots: FxHashMap<ContextId, ContextId>,
}

impl Numbering {
    pub(super) fn number(&mut self, shard: usize, context: ContextId) -> ContextId {
        self.extend(shard, context.0 as usize + 1);
        self.numbers[shard][context.0 as usize]
    }

    fn extend(&mut self, shard: usize, length: usize) {
        self.numbers.resize(self.numbers.len().max(shard + 1), Vec::new());
        while self.numbers[shard].len() < length {
            self.numbers[shard].push(ContextId(self.count));
            self.count += 1;
        }
    }

    /// Takes the shares of all shards, in order.
    pub(super) fn join(&mut self, shares: Vec<Share>) -> Counts {
        shares.iter().enumerate().for_each(|(shard, it)| self.extend(shard, it.lasting));
        let mut this_time = self.clone();
        let (mut all, mut contexts) = (Counts::default(), Vec::new());
        for (shard, Share { mut counts, foreign_roots, .. }) in shares.into_iter().enumerate() {
            this_time.extend(shard, counts.contexts.len());
            let numbers = &this_time.numbers[shard];
            let number = |id: &mut ContextId| *id = numbers[id.0 as usize];
            let (blocks, instructions) = (all.blocks.len() as u32, all.instructions.len() as u32);
            let shift = |id: &mut InstructionId| id.0 += instructions;

            for (mut context, id) in counts.contexts.into_iter().zip(numbers) {
                if let ContextOrigin::Call { caller, site } = &mut context.origin {
                    *caller = *foreign_roots.get(caller).unwrap_or(&numbers[caller.0 as usize]);
                    site.iter_mut().for_each(shift);
                }
                contexts.push((id.0, context));
            }
            for row in &mut counts.executions {
                number(&mut row.context);
                row.block.0 += blocks;
            }
            for row in &mut counts.extras {
                number(&mut row.context);
                shift(&mut row.instruction);
            }
            for row in &mut counts.calls {
                [&mut row.caller, &mut row.callee].into_iter().for_each(number);
                row.site.iter_mut().for_each(shift);
            }
            for row in &mut counts.jumps {
                number(&mut row.context);
                shift(&mut row.from);
            }
            counts.shapes.iter_mut().for_each(|row| row.block.0 += blocks);
            let moved =
                |it: &Block| Block { first: InstructionId(it.first.0 + instructions), ..*it };

            Arc::make_mut(&mut all.blocks).extend(counts.blocks.iter().map(moved));
            Arc::make_mut(&mut all.instructions).extend_from_slice(&counts.instructions);
            all.events = counts.events;
            all.executions.extend(counts.executions);
            all.extras.extend(counts.extras);
            all.calls.extend(counts.calls);
            all.jumps.extend(counts.jumps);
            all.sampled_instructions += counts.sampled_instructions;
            all.shapes.extend(counts.shapes);
            all.miss_samples.extend(counts.miss_samples);
            all.estimates.extend(counts.estimates);
        }
        contexts.sort_unstable_by_key(|it| it.0);
        Counts { contexts: contexts.into_iter().map(|it| it.1).collect(), ..all }
    }
}
