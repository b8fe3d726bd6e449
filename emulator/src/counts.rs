//! What a run has counted, before anything has a name.
//!
//! A context's own cost is the sum over its [`Executions`] of count times the block's fixed costs,
//! plus its [`Extra`]s. Rows may repeat, and add up. Addresses are run-time addresses.
//! The cycle events are in hundredths of a cycle.
//!
//! A context's origins are the stack on which its own cost ran. [`CallCounts`] and [`JumpCounts`]
//! are Callgrind's figures instead: they are exact once they are summed by function, recursion and
//! callers, and often belong to shared contexts.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use emul_cachesim::{Cause, Event, MemoryHint, Stride};
use emul_callgraph::{ContextId, FunctionId};

use crate::pricing::Shape;
use crate::{GuestAddr, ObjectId, ThreadId};

#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// The events being counted, in the order of each `CallCounts::inclusive`.
    pub events: Vec<Event>,
    /// Indexed by [`BlockId`]. Includes blocks that never ran.
    pub blocks: Arc<Vec<Block>>,
    /// Indexed by [`InstructionId`].
    pub instructions: Arc<Vec<Instruction>>,
    /// Indexed by [`ContextId`]; a context comes after the one it originates from. Includes those
    /// without cost.
    pub contexts: Vec<Context>,
    pub executions: Vec<Executions>,
    pub extras: Vec<Extra>,
    pub calls: Vec<CallCounts>,
    pub jumps: Vec<JumpCounts>,
    /// The instructions that samples gave their contexts.
    pub sampled_instructions: u64,
    /// The cycle model's reasons, over all contexts.
    pub shapes: Vec<ExecutedShape>,
    pub miss_samples: Vec<MissSamples>,
    /// Empty if the caches and predictors saw everything.
    pub estimates: Vec<Estimates>,
}

/// How far some of the misses and cycles are estimates.
#[derive(Clone, Debug)]
pub struct Estimates {
    /// The instructions that ran without the caches and predictors.
    pub skipped: u64,
    /// Half the width of the 95% confidence interval of each total, by its event's name. Cycles are
    /// whole ones here.
    pub margins: Vec<(&'static str, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BlockId(pub u32);

/// An instruction as part of one block. Blocks overlap, so an address can have several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct InstructionId(pub u32);

/// Instructions that run together: `length` consecutive ids from `first`.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub first: InstructionId,
    pub length: u32,
}

/// What one execution of an instruction always costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Instruction {
    pub address: GuestAddr,
    pub object: ObjectId,
    pub length: u8,
    pub(crate) flops: u8,
    pub(crate) reads: u8,
    pub(crate) writes: u8,
    pub(crate) role: Role,
    /// In hundredths.
    pub(crate) cycles: u32,
    pub(crate) hint: MemoryHint,
}

// A compiler runs millions of them.
const _: () = assert!(size_of::<Instruction>() == 24);

/// What counting an [`Instruction`] stands for. [`Executions`] are never of the last three kinds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    Plain,
    /// Its cycles are those of an ordinary instruction of its kind, for want of its own.
    Estimated,
    /// It locks the bus.
    Atomic,
    Branch,
    IndirectBranch,
    /// A round of a repeat that tests both its count and a comparison.
    TwoBranches,
    Misprediction,
    Stall,
    /// One active lane of a masked instruction.
    Lane,
}

impl Role {
    pub(crate) fn of_round(compares: bool) -> Self {
        if compares { Self::TwoBranches } else { Self::Branch }
    }
}

/// Most of the fields do little to tell what [`Instruction::without_place`] gives apart.
impl Hash for Instruction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let small = u32::from_le_bytes([self.reads, self.writes, self.role as u8, 0]);
        state.write_u64(self.address.0 ^ (u64::from(self.cycles) << 32 | u64::from(small)));
    }
}

impl Instruction {
    pub fn is_estimated(&self) -> bool {
        self.role == Role::Estimated
    }

    /// Has the same fixed costs, and is equal for the many instructions that do.
    pub fn without_place(&self) -> Self {
        let Self { address, object, length, hint, .. } = Self::default();
        Self { address, object, length, hint, ..*self }
    }

    pub fn fixed_cost(&self, event: Event) -> u64 {
        match event {
            Event::Ir => {
                (!matches!(self.role, Role::Misprediction | Role::Stall | Role::Lane)).into()
            }
            Event::Flops => self.flops.into(),
            Event::Dr => self.reads.into(),
            Event::Dw => self.writes.into(),
            Event::Bc if self.role == Role::TwoBranches => 2,
            Event::Bc => (self.role == Role::Branch).into(),
            Event::Bi => (self.role == Role::IndirectBranch).into(),
            Event::Ge => (self.role == Role::Atomic).into(),
            Event::CyExec if self.role != Role::Misprediction => self.cycles.into(),
            Event::CyBranch if self.role == Role::Misprediction => self.cycles.into(),
            _ => 0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Context {
    /// `None` for a root, which has calls but no code: a thread's first function, a signal
    /// handler and a coroutine are each called from one. Without call tracking, the root has all
    /// the cost.
    pub function: Option<FunctionId>,
    pub origin: ContextOrigin,
    /// Frames of this function open here, up to its `recursion_levels`: 2 is Callgrind's `f'2`.
    pub recursion: u16,
    /// The nearest callers, as many as the function's traits ask for.
    pub callers: Arc<[FunctionId]>,
    /// Set with `separate_threads`.
    pub thread: Option<ThreadId>,
    /// The calls into it were not all counted, and its cost is partly an estimate.
    pub sampled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContextOrigin {
    Root,
    /// Reached by this call, and past the depth limit perhaps again by recursion from below. The
    /// first frame of a thread that works for another has that one's place as its caller.
    Call {
        caller: ContextId,
        site: Option<InstructionId>,
    },
    /// Its callers are not known. Where stacks are kept, it has calls but no cost of its own.
    Shared,
}

#[derive(Clone, Copy, Debug)]
pub struct Executions {
    pub context: ContextId,
    pub block: BlockId,
    pub count: u64,
}

/// A cost that only some executions have, such as a miss. A large program has millions.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(4))]
pub struct Extra {
    pub context: ContextId,
    pub instruction: InstructionId,
    pub event: Event,
    pub amount: u64,
}

#[derive(Clone, Debug)]
pub struct CallCounts {
    pub caller: ContextId,
    /// The call or jump instruction; `None` from a root.
    pub site: Option<InstructionId>,
    pub callee: ContextId,
    /// 0 for a frame that was opened before the counts were last taken.
    pub calls: u64,
    /// Summed over the calls, so recursion includes nested ones repeatedly.
    pub inclusive: Vec<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct JumpCounts {
    pub context: ContextId,
    pub from: InstructionId,
    pub to: GuestAddr,
    pub taken: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct ExecutedShape {
    pub block: BlockId,
    pub count: u64,
    pub shape: Shape,
}

/// The samples of one instruction's misses that are alike.
#[derive(Clone, Copy, Debug)]
pub struct MissSamples {
    pub instruction: GuestAddr,
    pub cause: Cause,
    pub stride: Stride,
    pub count: u64,
    pub cycles: u64,
}
