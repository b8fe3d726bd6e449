//! The first step of translation: decides what a fragment is to do, and emits nothing.
//!
//! A fragment is a chain of basic blocks. It runs on through branches not taken, forward jumps and
//! calls, until it meets code that is already translated. Much code past a branch never runs, so a
//! fragment that is about to run stops there, and is *extended* if control follows.
//!
//! The planner decodes the code, asks the tool about it, gives the meter its blocks, allocates
//! counters, and leaves out the probes that are known to hit. The result is a [`FragmentPlan`]. A hot
//! fragment is a [`tree`] instead.

mod costs;
mod ending;
mod fragment;
mod inlining;
mod last_uses;
mod liveness;
mod neighbours;
mod probes;
mod repeat;
pub(super) mod tree;

use std::ops::Range;

use emul_cachesim::CodeRecords;
use emul_callgraph::{FunctionId, Leg};
use rustc_hash::FxHashMap;

pub(super) use self::fragment::{
    BlockPlan, CallSite, Contest, Count, Counter, Counting, DataProbe, Edge, Ending, Entry,
    FetchProbe, FragmentPlan, FrameChange, HostCall, InlineRepeat, InlinedFrame, Inlining,
    InstructionPlan, MaskedLanes, NewFrame, Onward, RoundCounts, Step,
};
pub(super) use self::inlining::LONGEST_INLINED_PATH;
use self::neighbours::Window;
use self::tree::{Path, Tree};
use super::bulk::BulkKind;
use super::cache::CodeCache;
use super::decode::{self, BlockDecoder, End, LONGEST_INSTRUCTION};
use super::exits::Reason;
use super::flags::ALL_FLAGS;
use super::heat::{Gauge, Gauges, Heat, Subject};
use super::map::{EntryKind, Key, Link};
use crate::engine::RunContext;
use crate::meter::Meter;
use crate::pricing::{Price, Pricer};
use crate::{CopyMark, GuestAddr, Instruction, JumpKind, Note, Optimisation};

const BLOCKS_PER_FRAGMENT: usize = 4;
/// A loop no longer than this is copied whole, so that its rounds need no extra jumps.
const LONGEST_COPIED_LOOP: u16 = 512;

/// A line of code could not be given a record in the inline I1.
#[derive(Debug)]
pub(super) struct OutOfRecords;

#[derive(Clone, Copy)]
pub(super) enum Start {
    Fragment(Link),
    /// Of the cache's last fragment.
    Extension(Link),
}

pub(super) struct Planner {
    pricer: Option<Pricer>,
    /// `None` without inline caches.
    code_records: Option<CodeRecords>,
    decoder: BlockDecoder,
    /// Whether each function that has been looked into is worth inlining.
    scouted: FxHashMap<GuestAddr, bool>,
    // The rest is kept only to save allocating it.
    plan: FragmentPlan,
    path: Path,
    entries: Vec<Key>,
    prices: Vec<Price>,
    decoded: Vec<iced_x86::Instruction>,
    costs: Vec<Instruction>,
}

impl Planner {
    pub(super) fn new(meter: &Meter) -> Self {
        Self {
            pricer: meter.plan().cycles.as_ref().map(Pricer::new),
            code_records: meter.machine().inline_layout().map(|layout| CodeRecords::new(layout.i1)),
            decoder: BlockDecoder::new(),
            scouted: FxHashMap::default(),
            plan: FragmentPlan::default(),
            path: Path::default(),
            entries: Vec::new(),
            prices: Vec::new(),
            decoded: Vec::new(),
            costs: Vec::new(),
        }
    }

    pub(super) fn plan(
        &mut self,
        start: Start,
        heat: Heat<'_>,
        cache: &mut CodeCache,
        context: &mut RunContext<'_>,
    ) -> Result<&FragmentPlan, OutOfRecords> {
        let (Start::Fragment(Link { key, loop_length })
        | Start::Extension(Link { key, loop_length })) = start;
        self.decoder.forget_regions();
        self.entries.clear();
        self.plan.steps.clear();
        self.plan.pages.clear();
        self.plan.candidates.clear();
        self.plan.warm_exits.clear();
        self.path.restart();
        let (gauges, tree) = match (heat, cache.mode.threshold()) {
            (_, None) => (None, None),
            (Heat::Keeps(gauges), Some(_)) => (Some(gauges), None),
            (Heat::Follows(readings), Some(hot)) => (None, Some(Tree::new(key, readings, hot))),
        };
        self.plan.is_tree = tree.is_some();
        (self.plan.is_extension, self.plan.may_be_extended) =
            (matches!(start, Start::Extension(_)), false);
        self.plan.alignment = if key.kind() == EntryKind::Loop { 32 } else { 8 };
        let mut blocks = std::mem::take(&mut self.plan.blocks);
        let copied = if loop_length <= LONGEST_COPIED_LOOP { loop_length.into() } else { 0 };
        let mut draft = Draft {
            planner: self,
            cache,
            context,
            owner: key.owner(),
            loop_body: key.pc..key.pc + copied,
            blocks: 0,
            gauges,
            tree,
            has_called: false,
            is_out_of_records: false,
        };
        if draft.planner.plan.is_extension {
            draft.note_fetched(key.pc - 1);
        }
        let mut next = Some((key.pc, key.kind()));
        while let Some((pc, kind)) = next {
            blocks.resize_with(blocks.len().max(draft.blocks + 1), BlockPlan::default);
            let block = &mut blocks[draft.blocks];
            next = draft.extend(pc, kind, block).or_else(|| draft.resume_aside());
        }
        let is_out_of_records = draft.is_out_of_records;
        self.plan.blocks = blocks;
        self.plan.pages.dedup();
        if is_out_of_records { Err(OutOfRecords) } else { Ok(&self.plan) }
    }
}

/// Where a fragment goes on, if it does.
type Next = Option<(GuestAddr, EntryKind)>;

/// One fragment while it is being planned.
struct Draft<'a, 'c> {
    planner: &'a mut Planner,
    cache: &'a mut CodeCache,
    context: &'a mut RunContext<'c>,
    /// The function with the top frame, if calls are tracked.
    owner: Option<FunctionId>,
    loop_body: Range<GuestAddr>,
    blocks: usize,
    /// If the fragment keeps the heat of its code.
    gauges: Option<&'a mut Gauges>,
    tree: Option<Tree<'a>>,
    /// The callee is translated before the rest runs, which can therefore not be extended.
    has_called: bool,
    is_out_of_records: bool,
}

impl Draft<'_, '_> {
    /// Adds the block at `pc`, or else ends the fragment there.
    fn extend(&mut self, pc: GuestAddr, kind: EntryKind, block: &mut BlockPlan) -> Next {
        let is_first = self.blocks == 0;
        self.depend_on(pc);
        let may_grow = match &self.tree {
            Some(tree) => tree.has_room_for(pc, self.blocks, &self.planner.path),
            None => {
                self.blocks < BLOCKS_PER_FRAGMENT && self.cache.mode.uses(Optimisation::Fragments)
            }
        };
        if !(is_first || may_grow) {
            return self.leave(pc, kind);
        }
        let mut end = match self.planner.decoder.decode(pc, self.context.memory, &mut block.code) {
            Ok(end) => end,
            Err(_) if !is_first => return self.leave(pc, kind),
            Err(reason) => return self.unrunnable(pc, kind, reason),
        };
        if self.cache.mode.inlined_copies {
            end = block.code.cut(self.context.tool.inlined_copy_at(pc).length, end);
        }
        if self.cache.mode.virtual_machine_state && decode::depends_on_vendor(&block.code) {
            // Only a fragment's first block is known to run.
            if !is_first {
                return self.leave(pc, kind);
            }
            self.context.meter.note(Note::DependsOn(
                "rcpps or its kin, whose results differ between processor vendors",
            ));
        }
        let after = block.code.last().next();
        self.depend_on(pc + (after - pc) / 2);
        self.depend_on(after - 1);
        let live_out = self.analyse_flags(block, end);
        if !self.join(pc, kind, block.instructions[0].live_before) {
            return None;
        }
        if self.cache.mode.calls {
            probes::plan_stack_switches(block);
        }
        let expected;
        (block.counting, expected) = self.join_path(block, end);
        self.describe(block, end);
        self.plan_body(block, end);
        self.push(Step::Block(self.blocks));
        self.blocks += 1;
        let (mut ending, mut next) = self.plan_ending(block, end, live_out);
        if let Some(expected) = expected {
            (ending, next) = self.inline(block, expected, ending);
        }
        block.ending = ending;
        next
    }

    /// Plans the way into a block. Says whether the block is to follow; if not, the engine takes over.
    fn join(&mut self, pc: GuestAddr, kind: EntryKind, live: u8) -> bool {
        if kind == EntryKind::Plain && self.tree.is_some() && self.blocks > 0 {
            return true;
        }
        if kind == EntryKind::Plain && self.is_still_fetched(pc) {
            // No other block may jump here, since it could not skip the fetch.
            self.push(Step::Join(None));
            return true;
        }
        if !self.enter(pc, kind, live) {
            return false;
        }
        self.planner.path.restart();
        if self.tree.is_some() && matches!(kind, EntryKind::Call | EntryKind::IndirectCall) {
            self.planner.path.window = Some(Window::after_call());
        } else if live == 0 && (self.tree.is_none() || kind == EntryKind::Loop) {
            // Plain jumps can enter here too, unless the flags would have to be put back for them.
            let key = self.key(pc, EntryKind::Plain);
            self.planner.entries.push(key);
            self.push(Step::Join(Some(key)));
        }
        true
    }

    /// Says whether generated code goes on after the entry.
    fn enter(&mut self, pc: GuestAddr, kind: EntryKind, live: u8) -> bool {
        let key = self.key(pc, kind);
        let frame = match kind {
            EntryKind::Plain | EntryKind::CallInstruction | EntryKind::Loop => FrameChange::None,
            _ if !self.cache.mode.calls => FrameChange::None,
            // The call that this returns to was the last instruction before an edge of a copy.
            EntryKind::Return if self.copy_mark(pc - 1) != self.copy_mark(pc) => {
                FrameChange::ByEngine(Reason::Jumped)
            }
            _ => self.frame_change(pc, kind),
        };
        self.planner.entries.push(key);
        let checks_mark = kind == EntryKind::Jump && self.cache.mode.inlined_copies;
        let expected_mark = checks_mark.then(|| self.copy_mark(pc));
        let goes_on = !matches!(frame, FrameChange::ByEngine(_) | FrameChange::Answer(..));
        // A return is translated again with its call, which the host predicts it by.
        let may_be_root = !matches!(kind, EntryKind::Plain | EntryKind::Return);
        let gauge = if may_be_root && goes_on { self.gauge(Subject::arrivals(key)) } else { None };
        self.planner.plan.candidates.extend(gauge.map(|_| key));
        if !goes_on && self.gauges.is_some() {
            self.planner.plan.candidates.push(self.key(pc, EntryKind::Plain));
        }
        self.push(Step::Enter(Entry { key, live, expected_mark, frame, gauge }));
        goes_on
    }

    fn frame_change(&mut self, pc: GuestAddr, kind: EntryKind) -> FrameChange {
        let RunContext { meter, tool, .. } = self.context;
        let (function, by_jump) = match (kind, self.owner) {
            (_, None) => (tool.function_at(pc), false),
            (EntryKind::TailCall, Some(function)) => (function, true),
            (_, Some(owner)) => match tool.classify_jump(owner, pc) {
                JumpKind::Within => return FrameChange::None,
                JumpKind::Rejoins(function) => {
                    return FrameChange::RejoinIfOpen(self.declared(function));
                }
                JumpKind::Enters(function) if kind == EntryKind::Jump => (function, true),
                JumpKind::Enters(_) => return FrameChange::ByEngine(Reason::Jumped),
            },
        };
        self.owner = Some(function);
        let traits = meter.calls_mut().traits(function, *tool);
        let frame = NewFrame { function, most_already_open: traits.most_already_open(), by_jump };
        let timing = traits.timing.filter(|_| self.cache.mode.times_calls);
        if let Some(arguments) = traits.answerable.filter(|_| !self.cache.mode.inlined_copies) {
            return FrameChange::Answer(frame, arguments);
        }
        if traits.hooked && timing.is_none() || self.copy_mark(pc) != CopyMark::NONE {
            return FrameChange::ByEngine(frame.reason());
        }
        timing.map_or(FrameChange::Open(frame), |timing| FrameChange::OpenTimed(frame, timing))
    }

    /// Has the call graph count the function's open frames, so that generated code can ask.
    fn declared(&mut self, function: FunctionId) -> FunctionId {
        self.context.meter.calls_mut().traits(function, self.context.tool);
        function
    }

    /// Leaves the code at `pc` to another fragment.
    fn leave(&mut self, pc: GuestAddr, kind: EntryKind) -> Next {
        let mut live = 0;
        if kind != EntryKind::Plain {
            live = self.live_at(pc);
            self.enter(pc, kind, live).then_some(())?;
        } else if self.tree.is_some() {
            live = self.live_at(pc);
            self.settle(live);
        }
        self.note_exit_to(pc);
        self.push(Step::Leave { live, to: self.key(pc, EntryKind::Plain) });
        None
    }

    fn unrunnable(&mut self, pc: GuestAddr, kind: EntryKind, reason: Reason) -> Next {
        self.depend_on(pc + LONGEST_INSTRUCTION as u64);
        if self.enter(pc, kind, ALL_FLAGS) {
            self.push(Step::Stop { pc, reason });
        }
        None
    }

    fn plan_body(&mut self, block: &mut BlockPlan, end: End) {
        if block.counting != Counting::Prompt && self.cache.mode.counts {
            let path = &mut self.planner.path;
            path.uncounted.push(Leg::Block { within: path.innermost(), block: block.id.0 });
        }
        block.gauge = self.gauge(Subject::executions(block.start()));
        block.target_gauges = match end {
            End::IndirectJump | End::IndirectCall => (self
                .gauge(Subject::last_target(block.start())))
            .zip(self.gauge(Subject::repeats(block.start()))),
            _ => None,
        };
        block.count_at = self.counting_point(block, end);
        let is_counted = match end {
            End::Bulk(BulkKind::Repeat) => false,
            End::Traps if block.count_at.is_none() => false,
            _ => self.cache.mode.counts,
        };
        block.count = match block.counting {
            Counting::Prompt => is_counted.then(|| self.count(block.id, false)),
            Counting::Deferred => None,
            Counting::EndsPath => self.take_path_count(),
        };
        self.plan_probes(block);
    }

    /// Where the flags are free for counting. It is as late as can be, so that a fault seldom
    /// finds dead flags overwritten.
    fn counting_point(&self, block: &BlockPlan, end: End) -> Option<usize> {
        let is_probed = self.cache.mode.simulates_caches() || block.code.volatile;
        match end {
            End::Bulk(BulkKind::Repeat) => None,
            _ if block.counting == Counting::Deferred => None,
            _ if block.counting == Counting::Prompt && is_probed => Some(0),
            // The probe of its push frees them.
            End::Call(_) if self.cache.mode.simulates_caches() => {
                Some(block.instructions.len() - 1)
            }
            End::Return { .. } | End::IndirectJump | End::IndirectCall => None,
            _ => block.instructions.iter().rposition(|instruction| instruction.live_before == 0),
        }
        .filter(|_| self.cache.mode.counts || block.gauge.is_some())
    }

    fn gauge(&mut self, subject: Subject) -> Option<Gauge> {
        self.gauges.as_mut().map(|gauges| gauges.of(subject))
    }

    fn copy_mark(&mut self, address: GuestAddr) -> CopyMark {
        match self.cache.mode.inlined_copies {
            true => self.context.tool.inlined_copy_at(address).mark,
            false => CopyMark::NONE,
        }
    }

    fn key(&self, pc: GuestAddr, kind: EntryKind) -> Key {
        Key::new(pc, kind, self.owner)
    }

    /// In the cache, or earlier in this fragment. For a tree, the first tier does not count.
    fn is_translated(&self, key: Key) -> bool {
        self.planner.entries.contains(&key)
            || match self.tree {
                Some(_) => self.cache.is_in_tree(key),
                None => self.cache.map.get(key).is_some(),
            }
    }

    fn push(&mut self, step: Step) {
        self.planner.plan.steps.push(step);
    }

    fn depend_on(&mut self, address: GuestAddr) {
        self.planner.plan.pages.push(address.page_start());
    }
}
