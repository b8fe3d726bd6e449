//! The blocks that have been translated. They outlive their translations, so counts do too.

use std::hash::BuildHasher;
use std::sync::Arc;

use emul_cachesim::Event;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::reasons::Shapes;
use crate::{Block, BlockId, Instruction, InstructionId};

#[derive(Default)]
pub(crate) struct Blocks {
    blocks: Arc<Vec<Block>>,
    instructions: Arc<Vec<Instruction>>,
    by_hash: FxHashMap<u32, BlockId>,
    prefixes: FxHashMap<(BlockId, u32), BlockId>,
    pub(super) shapes: Shapes,
}

impl Blocks {
    /// Code that is translated again gets its old block, unless it has changed.
    pub(crate) fn intern(&mut self, instructions: &[Instruction]) -> BlockId {
        let ends = [instructions.first(), instructions.last()]
            .map(|end| end.map(|end| (end.address, end.object)));
        let mut hash = FxBuildHasher.hash_one((ends, instructions.len())) as u32;
        while let Some(&block) = self.by_hash.get(&hash) {
            if self.instructions_of(block) == instructions {
                return block;
            }
            hash = hash.wrapping_add(1);
        }
        let first = InstructionId(self.instructions.len() as u32);
        Arc::make_mut(&mut self.instructions).extend_from_slice(instructions);
        let block = self.add(Block { first, length: instructions.len() as u32 });
        self.by_hash.insert(hash, block);
        block
    }

    /// The first `length` instructions of a block, for an execution that a fault cut short.
    pub(super) fn prefix(&mut self, block: BlockId, length: u32) -> BlockId {
        self.prefixes.get(&(block, length)).copied().unwrap_or_else(|| {
            let prefix = self.add(Block { length, ..self.block(block) });
            self.prefixes.insert((block, length), prefix);
            prefix
        })
    }

    pub(super) fn len(&self) -> usize {
        self.blocks.len()
    }

    pub(crate) fn block(&self, block: BlockId) -> Block {
        self.blocks[block.0 as usize]
    }

    #[inline(always)]
    pub(crate) fn instruction(&self, instruction: InstructionId) -> &Instruction {
        &self.instructions[instruction.0 as usize]
    }

    pub(crate) fn instructions_of(&self, block: BlockId) -> &[Instruction] {
        let Block { first, length } = self.block(block);
        &self.instructions[first.0 as usize..][..length as usize]
    }

    /// What one execution of the block always adds to `event`.
    pub(crate) fn fixed_cost(&self, block: BlockId, event: Event) -> u64 {
        self.instructions_of(block).iter().map(|instruction| instruction.fixed_cost(event)).sum()
    }

    /// Both tables as they are now. They are copied only if more code is seen while these live.
    pub(super) fn share(&self) -> (Arc<Vec<Block>>, Arc<Vec<Instruction>>) {
        (self.blocks.clone(), self.instructions.clone())
    }

    fn add(&mut self, block: Block) -> BlockId {
        Arc::make_mut(&mut self.blocks).push(block);
        BlockId(self.blocks.len() as u32 - 1)
    }
}
