//! The control flow of the functions that ran often, with the cycle model's reasons for their cost.
//! Reports find loops in it.
//!
//! Causes and strides are the numbers that `emul_cachesim` gives them.

use serde::{Deserialize, Serialize};

/// Those of one binary. Addresses are as it was linked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CodeShapes {
    pub object: String,
    pub build_id: Vec<u8>,
    pub blocks: Vec<BlockShape>,
    pub misses: Vec<SampledMisses>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockShape {
    pub start: u64,
    /// In bytes.
    pub length: u16,
    pub executions: u64,
    pub exit: BlockExit,
    /// The cause of its `CyExec`.
    pub limit: u8,
    /// Of the loop that it closes.
    pub stride: u32,
    /// The width of the vectors that do most of its work: 1 for scalar floats, 0 for scalar integers.
    pub vector_bytes: u8,
    /// What one execution loads and stores.
    pub bytes: u16,
}

/// Distances count from the block's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BlockExit {
    /// To the next instruction, perhaps after a call.
    Next,
    Jump(i32),
    Branch(i32),
    IndirectJump,
    Return,
}

/// Samples of a block's misses. They divide its `CyMem` among causes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SampledMisses {
    /// Where the block starts.
    pub block: u64,
    pub cause: u8,
    pub stride: u32,
    pub count: u64,
    pub cycles: u64,
}

impl CodeShapes {
    /// Sorts its rows by address, and adds up those that repeat.
    pub fn normalise(&mut self) {
        self.blocks.sort_by_key(|it| it.start);
        self.blocks.dedup_by(|next, kept| {
            let repeats = next.start == kept.start;
            if repeats {
                // Code that has been rewritten is known by the version that ran most.
                let executions = kept.executions.saturating_add(next.executions);
                let most = if next.executions > kept.executions { *next } else { *kept };
                *kept = BlockShape { executions, ..most };
            }
            repeats
        });
        let key = |it: &SampledMisses| (it.block, it.cause, it.stride);
        self.misses.sort_by_key(key);
        self.misses.dedup_by(|next, kept| {
            let repeats = key(next) == key(kept);
            if repeats {
                kept.count = kept.count.saturating_add(next.count);
                kept.cycles = kept.cycles.saturating_add(next.cycles);
            }
            repeats
        });
    }

    pub fn merge(sum: &mut Vec<Self>, added: &[Self]) {
        for shapes in added {
            let is_same =
                |it: &&mut Self| it.object == shapes.object && it.build_id == shapes.build_id;
            match sum.iter_mut().find(is_same) {
                Some(known) => {
                    known.blocks.extend_from_slice(&shapes.blocks);
                    known.misses.extend_from_slice(&shapes.misses);
                    known.normalise();
                }
                None => sum.push(shapes.clone()),
            }
        }
    }
}
