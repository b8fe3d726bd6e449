//! What a report on loops needs to know of a block, besides its costs.

use emul_cachesim::{Cause, Operation, Stride};

use super::Flow;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub exit: Exit,
    /// Where a jump or branch leads, counted from the block's end.
    pub distance: i32,
    /// Of its `CyExec`.
    pub limit: Cause,
    /// Of the loop that it closes.
    pub stride: Stride,
    /// The width of the vectors that do most of its work: 1 for scalar floats, 0 for scalar integers.
    pub vector_bytes: u8,
    /// What it loads and stores.
    pub bytes: u16,
}

/// Where control goes from a block, within its function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Exit {
    /// To the next instruction, perhaps after a call.
    #[default]
    Next,
    Jump,
    Branch,
    IndirectJump,
    Return,
}

impl Shape {
    /// `end` is the address after the block.
    pub(super) fn new(operations: &[Operation], flow: Option<Flow>, end: u64) -> Self {
        let (exit, target) = match flow {
            Some(Flow::Jump(target)) => (Exit::Jump, target),
            Some(Flow::Branch(target)) => (Exit::Branch, target),
            Some(Flow::IndirectJump) => (Exit::IndirectJump, end),
            Some(Flow::Return) => (Exit::Return, end),
            _ => (Exit::Next, end),
        };
        let distance = target.wrapping_sub(end) as i32;
        Self { exit, distance, vector_bytes: vector_bytes(operations), ..Self::default() }
    }
}

/// Scalar code uses vector registers too, to copy, clear and negate. So floating-point arithmetic
/// decides, and where there is none, loads and stores do.
fn vector_bytes(operations: &[Operation]) -> u8 {
    // By the logarithm of the width.
    let (mut arithmetic, mut traffic) = ([0_u32; 8], [0_u32; 8]);
    for operation in operations {
        let width = (operation.vector_bits / 8).clamp(1, 64).ilog2() as usize;
        let (flops, bytes) = (operation.flops, operation.bytes_moved());
        arithmetic[if flops.lanes > 1 { width } else { 0 }] += u32::from(flops.total());
        traffic[if width > 4 || bytes >= 16 { width } else { 0 }] += u32::from(bytes);
    }
    let commonest = |sums: [u32; 8]| (0..8).filter(|&it| sums[it] > 0).max_by_key(|&it| sums[it]);
    let width = commonest(arithmetic).or(commonest(traffic).filter(|&width| width > 0));
    width.map_or(0, |width| 1 << width)
}
