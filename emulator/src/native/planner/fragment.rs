//! A fragment as the planner describes it: all that the emitter needs, with every id allocated.
//!
//! `live` is always a set of the arithmetic flags that the guest may yet read.

use std::ops::Range;

use emul_callgraph::{FunctionId, InlinedCall, InlinedSite};

use crate::meter::{Branch, MOST_FIXED_EVENTS};
use crate::native::asm::CodeAddr;
use crate::native::bulk::BulkKind;
use crate::native::decode::BasicBlock;
use crate::native::exits::Reason;
use crate::native::heat::Gauge;
use crate::native::map::{EntryKind, Key, Link};
use crate::{BlockId, CopyMark, GuestAddr, HeapFunction, InstructionId};

/// It is used again for each translation, so that planning seldom allocates.
#[derive(Default)]
pub(in crate::native) struct FragmentPlan {
    pub alignment: u32,
    pub is_tree: bool,
    /// It takes the place of the jump that ends the last fragment.
    pub is_extension: bool,
    /// It ends in a jump past a branch, which an extension may replace.
    pub may_be_extended: bool,
    pub steps: Vec<Step>,
    /// Those that no step names are spare.
    pub blocks: Vec<BlockPlan>,
    /// The fragment is valid only while these pages of guest code stay as they are.
    pub pages: Vec<GuestAddr>,
    /// Entries to make trees of if they become hot.
    pub candidates: Vec<Key>,
    /// Where a tree often leaves for, which should be trees too.
    pub warm_exits: Vec<Key>,
}

pub(in crate::native) enum Step {
    Enter(Entry),
    /// The state is that between blocks. With a key, other fragments may jump here.
    Join(Option<Key>),
    /// An index into the fragment's blocks.
    Block(usize),
    /// The way out of that block which was set aside: a branch's other edge, or a fallback.
    Aside(usize),
    /// Ends a path through a tree: counts its blocks and moves the clock.
    Settle {
        live: u8,
        counts: Vec<Count>,
    },
    /// The guest goes on in another fragment.
    Leave {
        live: u8,
        to: Key,
    },
    Stop {
        pc: GuestAddr,
        reason: Reason,
    },
}

/// The code that one way of arriving at an address starts with.
pub(in crate::native) struct Entry {
    pub key: Key,
    pub live: u8,
    /// The engine takes over unless an indirect jump came from code with this mark.
    pub expected_mark: Option<CopyMark>,
    pub frame: FrameChange,
    pub gauge: Option<Gauge>,
}

/// What arriving does to the shadow stack.
#[derive(Clone, Copy)]
pub(in crate::native) enum FrameChange {
    None,
    Open(NewFrame),
    OpenTimed(NewFrame, emul_callgraph::Timing),
    /// The engine takes over unless a standing answer fits the call, which has so many arguments.
    Answer(NewFrame, u8),
    /// The engine takes over if this function has a frame, which the jump may rejoin.
    RejoinIfOpen(FunctionId),
    /// The engine always takes over.
    ByEngine(Reason),
}

#[derive(Clone, Copy)]
pub(in crate::native) struct NewFrame {
    pub function: FunctionId,
    /// How many of the function's open frames its edges tell apart.
    pub most_already_open: u32,
    pub by_jump: bool,
}

impl NewFrame {
    /// Why generated code stops, if the engine is to open the frame.
    pub(in crate::native) fn reason(self) -> Reason {
        if self.by_jump { Reason::Jumped } else { Reason::Called }
    }
}

pub(in crate::native) struct BlockPlan {
    pub code: BasicBlock,
    pub id: BlockId,
    pub first: InstructionId,
    /// The function with the top frame, if calls are tracked.
    pub owner: Option<FunctionId>,
    /// One for each of the code's instructions.
    pub instructions: Vec<InstructionPlan>,
    pub counting: Counting,
    pub count: Option<Count>,
    /// It goes up where the block is counted.
    pub gauge: Option<Gauge>,
    /// For the last target of its indirect transfer, and how often that was repeated.
    pub target_gauges: Option<(Gauge, Gauge)>,
    /// The instruction before which it is counted. Without one, that is left to the ending.
    pub count_at: Option<usize>,
    /// Set if the cycle model predicts its last instruction.
    pub branch: Option<Branch<Count>>,
    pub ending: Ending,
}

impl BlockPlan {
    pub(in crate::native) fn start(&self) -> GuestAddr {
        self.code.instructions[0].address()
    }
}

impl Default for BlockPlan {
    fn default() -> Self {
        Self {
            code: BasicBlock::default(),
            id: BlockId(0),
            first: InstructionId(0),
            owner: None,
            instructions: Vec::new(),
            counting: Counting::Prompt,
            count: None,
            gauge: None,
            target_gauges: None,
            count_at: None,
            branch: None,
            ending: Ending::Traps,
        }
    }
}

/// When a block is counted, and when the clock moves past it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::native) enum Counting {
    /// By itself, and the clock before it runs.
    Prompt,
    /// With the rest of its path through a tree, where that ends.
    Deferred,
    /// It ends such a path, and its count is the path's.
    EndsPath,
}

/// What goes with one guest instruction, in the order in which it is emitted.
#[derive(Clone, Default)]
pub(in crate::native) struct InstructionPlan {
    pub live_before: u8,
    pub live_after: u8,
    /// Bytes of the block to compare with memory first, in code that can change.
    pub verified: Range<u16>,
    /// For the lines of its first and last byte.
    pub fetches: [Option<FetchProbe>; 2],
    pub enters_allocator: Option<HeapFunction>,
    pub may_leave_allocator: bool,
    /// By access. One that is known to hit has none.
    pub accesses: [Option<DataProbe>; 2],
    /// It loads the stack pointer, and so may switch stacks.
    pub switches_stacks: bool,
    /// Its `Flops` depend on a mask. They are counted after it.
    pub masked_lanes: Option<Box<MaskedLanes>>,
}

#[derive(Clone, Copy)]
pub(in crate::native) struct MaskedLanes {
    pub mask: iced_x86::Register,
    pub lanes: u8,
    /// Of one active lane.
    pub lane: Count,
}

/// The clock moves past a block before it runs, so stamps count back from the clock.
#[derive(Clone, Copy, Default)]
pub(in crate::native) struct FetchProbe {
    /// The line's record in the inline I1.
    pub record: u32,
    pub ticks_before: u16,
    /// On a path, whose clock moves only as stamps need it: the line must have a later stamp than
    /// one that the path has fetched.
    pub follows_rival: bool,
}

#[derive(Clone, Copy, Default)]
pub(in crate::native) struct DataProbe {
    pub ticks_before: u16,
    /// The pushes or pops just before it that have no probe.
    pub skipped: u8,
    /// The length of the run of pushes or pops that it is the first of, or zero.
    pub leads_run: u8,
    /// On a path: no other line with the last stamp is in its set, so that stamp will do.
    pub shares_stamp: bool,
}

impl DataProbe {
    /// The tick between two accesses' stamps is for the lower line of one that straddles two.
    pub(in crate::native) fn followed_by(later_accesses: usize) -> Self {
        Self { ticks_before: 2 * later_accesses as u16, ..Self::default() }
    }
}

/// What one execution of a block adds to.
#[derive(Clone, Copy)]
pub(in crate::native) struct Count {
    pub counter: Counter,
    /// By column. It is zero for the totals that generated code does not keep.
    pub totals: [u32; MOST_FIXED_EVENTS],
}

#[derive(Clone, Copy)]
pub(in crate::native) enum Counter {
    /// A `u64` in the arena.
    Flat(CodeAddr),
    /// At this offset among the current context's counters: a `u32`, or if `wide` a `u64`.
    InContext { offset: u32, wide: bool },
}

/// A block's last instruction, and the ways on from it.
pub(in crate::native) enum Ending {
    Falls(Edge),
    Jump(Edge),
    /// `xbegin`, whose transaction always aborts.
    Abort(Edge),
    Pause(Edge),
    Branch {
        taken: Edge,
        not_taken: Edge,
        /// In a tree, whether the edge that follows at once is the taken one. The other is set aside.
        leads: Option<bool>,
    },
    Call {
        callee: Key,
        live: u8,
        site: CallSite,
        host_call: HostCall,
    },
    IndirectCall {
        site: CallSite,
        host_call: HostCall,
    },
    /// `is_expected` is false in a function that leaves by a jump, which the engine has to follow.
    IndirectJump {
        site: CallSite,
        mark: CopyMark,
        is_expected: bool,
    },
    Return {
        popped: u32,
    },
    Inlined(Box<Inlining>),
    /// The engine does the instruction's work.
    Emulated(Reason),
    Traps,
    /// For these two, `None` leaves the accounting to the engine.
    Repeat(Option<InlineRepeat>),
    Bulk(BulkKind, Option<Edge>),
    /// A gather or scatter that generated code accounts for. `lane` counts one access.
    Gather {
        lane: Count,
        next: Edge,
    },
}

/// A call, return or jump that the tree runs through, if all is as it expects.
pub(in crate::native) struct Inlining {
    pub target: GuestAddr,
    /// The frame that it would open, if calls are tracked.
    pub opens: Option<(InlinedCall, InlinedSite)>,
    /// The inlined frames after it, from the outermost.
    pub frames: Vec<InlinedFrame>,
    /// What is done otherwise, and the counts of the path that then ends.
    pub fallback: Ending,
    pub counts: Vec<Count>,
}

#[derive(Clone, Copy)]
pub(in crate::native) struct InlinedFrame {
    /// `None` unless calls are tracked.
    pub call: Option<InlinedCall>,
    /// How many inlined calls have pushed return addresses, up to this frame. A jump pushes none.
    pub pushed: u8,
}

/// One way out of a block, to a known address.
pub(in crate::native) struct Edge {
    pub to: GuestAddr,
    pub live: u8,
    /// The outcome, if it goes to the branch predictors.
    pub predicted: Option<bool>,
    pub contest: Contest,
    pub gauge: Option<Gauge>,
    /// If it ends a path through a tree, the counts of that.
    pub settles: Option<Vec<Count>>,
    /// Whether it is logged as a jump.
    pub is_logged: bool,
    /// Set if it leaves its function or an inlined copy.
    pub site: Option<CallSite>,
    pub rejoins: Option<FunctionId>,
    pub onward: Onward,
}

/// How often the cycle model is expected to find that a branch is not steady.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::native) enum Contest {
    /// The code seldom runs at all.
    Cold,
    Seldom,
    Often,
}

#[derive(Clone, Copy)]
pub(in crate::native) enum Onward {
    /// The target is the tree's next step, and takes the state as it is.
    Continues {
        may_end_slice: bool,
    },
    /// The target is the fragment's next step.
    Follows,
    Link(Link),
    /// It crosses the edge of an inlined copy, and the engine follows it as a jump.
    ByEngine,
}

impl Edge {
    /// The block that it leads to, if that is in the same fragment.
    pub(super) fn next(&self) -> super::Next {
        matches!(self.onward, Onward::Follows | Onward::Continues { .. })
            .then_some((self.to, EntryKind::Plain))
    }

    pub(in crate::native) fn has_own_code(&self) -> bool {
        self.predicted.is_some() || self.is_logged || self.site.is_some()
    }
}

#[derive(Clone, Copy)]
pub(in crate::native) struct CallSite {
    /// Where among the current context's counters the site keeps the edge that it last took.
    pub last_edge: Option<u32>,
}

/// The host's `call` for a guest's, by its [key](crate::native::map::EntryKind::CallInstruction).
#[derive(Clone, Copy)]
pub(in crate::native) enum HostCall {
    Own(Key),
    /// Another block has it already.
    Shared(Key),
    /// It is seldom made, and is not offered to others.
    Private,
}

/// A repeated string instruction that generated code accounts for itself.
pub(in crate::native) struct InlineRepeat {
    pub counts: Option<RoundCounts>,
    pub next: Edge,
}

pub(in crate::native) struct RoundCounts {
    /// The test that ends the repeat, which gets the cycles of starting it.
    pub end: Count,
    pub round: Count,
}
