//! The second tier: grows a *tree* of blocks from a hot entry, the *root*.
//!
//! Control enters a tree only at its root and where calls return to, so each block has one way in
//! and all that happened on that *path* is known when it is translated. That is what lets it do less:
//!
//! - A path is counted once, where it ends: one counter, and one addition to each running total.
//!   Whatever stops it sooner has a record of the blocks that are owed.
//! - The clock moves only as far as stamps need, and catches up at the end.
//! - Lines of code and data that are known to be the most recent of their sets get no probe.
//! - Registers and flags stay where they are from block to block.
//! - Short calls are [inlined](super::inlining).
//!
//! The likelier way out of a branch follows at once, and the other is set aside until after it. A
//! block that is mostly reached from elsewhere is left to a tree of its own, which bounds copying.

use emul_callgraph::{FunctionId, InlinedCall, Leg};

use super::inlining::{Expected, LEAST_FOLLOWED, LONGEST_INLINED_PATH, OpenCall};
use super::neighbours::Window;
use super::{BlockPlan, Contest, Count, Counting, Draft, Edge, Next, Onward, Step};
use crate::native::decode::End;
use crate::native::heat::{Readings, Subject};
use crate::native::map::{EntryKind, Key, Link};
use crate::{BlockId, GuestAddr, Optimisation};

const MOST_BLOCKS: usize = 48;
const MOST_INSTRUCTIONS: usize = 600;
/// Code is worth a place in a tree after this share of the arrivals that make a root.
const WARM_DIVISOR: u32 = 8;
/// The percentage of a block's executions that an edge must bring to take it into the tree, on the
/// first path and on those set aside.
const LEAST_SHARES: [u64; 2] = [35, 65];
/// A branch counts as steady if it goes one way so many times for each time that it goes the other.
const STEADY_ODDS: u32 = 512;
/// An indirect transfer has a usual target if it changes it no more than once in so many times.
const USUAL_ODDS: u32 = 16;
/// A loop that makes this many rounds is copied again while its path is shorter than this.
const LEAST_UNROLLED_ROUNDS: u32 = 6;
const LONGEST_UNROLLED_PATH: usize = 24;

pub(super) struct Tree<'a> {
    root: Key,
    heat: Readings<'a>,
    warm: u32,
    instructions: usize,
    asides: Vec<Aside>,
    is_on_first_path: bool,
}

/// A way out of a branch that is still to be laid out.
struct Aside {
    block: usize,
    flow: u32,
    next: Next,
    owner: Option<FunctionId>,
    path: Path,
}

/// What is known of the code that has just run.
#[derive(Clone, Default)]
pub(super) struct Path {
    /// Lines of code that are the most recent of their sets.
    pub fetched: Vec<u64>,
    pub window: Option<Window>,
    pub uncounted: Vec<Leg>,
    /// From the outermost.
    pub calls: Vec<OpenCall>,
    /// The share of the outermost inlined call's executions that come this way, and their length.
    pub share: f32,
    pub inlined_instructions: usize,
    /// That call has just returned.
    pub has_returned: bool,
    /// Since the root or the last call.
    instructions: usize,
}

impl Path {
    /// Control may have come from anywhere.
    pub(super) fn restart(&mut self) {
        self.fetched.clear();
        self.uncounted.clear();
        self.calls.clear();
        (self.window, self.instructions, self.has_returned) = (None, 0, false);
    }

    pub(super) fn innermost(&self) -> Option<InlinedCall> {
        self.calls.last()?.frame.call
    }
}

impl<'a> Tree<'a> {
    pub(super) fn new(root: Key, heat: Readings<'a>, threshold: u32) -> Self {
        let warm = threshold.div_ceil(WARM_DIVISOR);
        Self { root, heat, warm, instructions: 0, asides: Vec::new(), is_on_first_path: true }
    }

    /// Whether a tree that has so many blocks may have the one at `pc` too, on a path.
    pub(super) fn has_room_for(&self, pc: GuestAddr, blocks: usize, path: &Path) -> bool {
        // Leaving an inlined call is dear, so it may overdraw.
        let budgets = if path.calls.is_empty() { 1 } else { 2 };
        blocks < MOST_BLOCKS * budgets
            && self.instructions < MOST_INSTRUCTIONS * budgets
            && self.is_warm(pc)
            && !(path.has_returned && path.share * 100.0 < self.least_share(true) as f32)
    }

    pub(super) fn may_inline(&self, blocks: usize) -> bool {
        blocks < MOST_BLOCKS && self.instructions < MOST_INSTRUCTIONS
    }

    /// A threshold that tests have lowered leaves no counts to judge by.
    pub(super) fn takes_every_chance(&self) -> bool {
        self.warm <= 1
    }

    fn least_share(&self, is_likelier: bool) -> u64 {
        LEAST_SHARES[usize::from(!(self.is_on_first_path && is_likelier))]
    }

    /// Where the indirect transfer that ends the block nearly always goes, if anywhere.
    pub(super) fn usual_target(&self, block: GuestAddr) -> Option<GuestAddr> {
        let (executions, target) = (self.executions(block), self.heat.last_target(block));
        let changes = executions.saturating_sub(self.heat.get(Subject::repeats(block)));
        let is_usual = changes <= executions / USUAL_ODDS || self.takes_every_chance();
        (is_usual && self.executions(target) > 0).then_some(target)
    }

    fn executions(&self, pc: GuestAddr) -> u32 {
        self.heat.get(Subject::executions(pc))
    }

    fn is_warm(&self, pc: GuestAddr) -> bool {
        self.executions(pc) >= self.warm
    }

    /// How often a block's branch has been not taken, and taken.
    fn outcomes(&self, start: GuestAddr) -> [u32; 2] {
        let fell = self.heat.get(Subject::fall_throughs(start)).min(self.executions(start));
        [fell, self.executions(start) - fell]
    }

    /// The same as shares.
    pub(super) fn odds(&self, start: GuestAddr) -> [f32; 2] {
        let all = self.executions(start) as f32 + 1.0;
        self.outcomes(start).map(|times| (times as f32 + 0.5) / all)
    }

    /// Whether a block's branch is likelier to be taken.
    pub(super) fn expects_taken(&self, block: &BlockPlan, target: GuestAddr) -> bool {
        let ([fell, taken], branch) = (self.outcomes(block.start()), block.code.last());
        // `loop` and `jrcxz` have no inverse.
        !branch.decoded.is_jcc_short_or_near()
            || taken > fell
            || taken == fell && target <= branch.address()
    }
}

impl Draft<'_, '_> {
    /// Decides how a block is counted, and whether the tree runs through the transfer that ends it.
    pub(super) fn join_path(
        &mut self,
        block: &BlockPlan,
        end: End,
    ) -> (Counting, Option<Expected>) {
        let (Some(tree), mode) = (&mut self.tree, &self.cache.mode) else {
            return (Counting::Prompt, None);
        };
        let (path, live) = (&mut self.planner.path, block.instructions[0].live_before);
        tree.instructions += block.instructions.len();
        path.instructions += block.instructions.len();
        path.inlined_instructions += block.instructions.len();
        path.has_returned = false;
        let counting = match end {
            // Coherence reads the totals and the stamps as times.
            _ if mode.cores || !mode.uses(Optimisation::TreePaths) => Counting::Prompt,
            End::Falls | End::Jump(_) | End::Branch(_) => Counting::Deferred,
            End::Call(_) | End::IndirectCall | End::IndirectJump | End::Return { .. } => {
                Counting::EndsPath
            }
            _ => Counting::Prompt,
        };
        if counting == Counting::Prompt {
            self.settle(live);
            self.planner.path.window = None;
            return (counting, None);
        }
        let needs_frames = path.inlined_instructions > LONGEST_INLINED_PATH
            || block.instructions.iter().any(|it| it.switches_stacks);
        if needs_frames && !path.calls.is_empty() {
            self.settle(live);
        }
        if let Some(expected) = self.expect(block, end) {
            return (Counting::Deferred, Some(expected));
        }
        if counting == Counting::EndsPath && !self.planner.path.calls.is_empty() {
            self.settle(live);
        }
        (counting, None)
    }

    /// Ends the path between two blocks. Its inlined calls get their frames.
    pub(super) fn settle(&mut self, live: u8) {
        let counts = Vec::from_iter(self.take_path_count());
        self.planner.path.calls.clear();
        self.push(Step::Settle { live, counts });
    }

    pub(super) fn take_path_count(&mut self) -> Option<Count> {
        let legs = std::mem::take(&mut self.planner.path.uncounted);
        self.count_path(&legs)
    }

    /// The counts for a way out that ends the path as it is.
    pub(super) fn path_counts(&mut self, is_warm: bool) -> Vec<Count> {
        let legs = self.planner.path.uncounted.clone();
        // A path's counter takes room in every context's page, and its blocks have theirs already.
        let own = |leg: &Leg| match *leg {
            Leg::Block { within: None, block } => Some(BlockId(block)),
            _ => None,
        };
        let is_plain = !is_warm && self.owner.is_some() && self.planner.path.calls.is_empty();
        match legs.iter().map(own).collect::<Option<Vec<_>>>().filter(|_| is_plain) {
            Some(blocks) => blocks.into_iter().map(|block| self.count(block, false)).collect(),
            None => Vec::from_iter(self.count_path(&legs)),
        }
    }

    /// The function whose page is the current one.
    pub(super) fn counting_function(&self) -> Option<FunctionId> {
        self.planner.path.calls.first().map_or(self.owner, |call| call.caller)
    }

    /// Decides whether the tree grows along an edge. `outcome` is that of the block's branch, and
    /// `link` leads to the target's own translation.
    pub(super) fn graft(
        &mut self,
        block: &BlockPlan,
        edge: &mut Edge,
        outcome: Option<bool>,
        link: Link,
    ) {
        let Some(tree) = &self.tree else { return };
        let (start, path) = (block.start(), &self.planner.path);
        let (flow, other) = match outcome.map(usize::from) {
            Some(way) => (tree.outcomes(start)[way], tree.outcomes(start)[1 - way]),
            // A `rep` has no gauge.
            None if block.counting == Counting::Prompt => (tree.executions(edge.to), 0),
            None => (tree.executions(start), 0),
        };
        let odds = outcome.map_or(1.0, |taken| tree.odds(start)[usize::from(taken)]);
        let is_inlined = !path.calls.is_empty();
        let is_warm =
            if is_inlined { path.share * odds >= LEAST_FOLLOWED } else { flow >= tree.warm };
        edge.contest = match () {
            () if !is_warm => Contest::Cold,
            () if other < flow / STEADY_ODDS => Contest::Seldom,
            () => Contest::Often,
        };
        let grows = match link.key {
            _ if is_inlined => true,
            key if key == tree.root => self.unrolls(tree, flow, other),
            _ => {
                let least = tree.least_share(flow >= other) * u64::from(tree.executions(edge.to));
                u64::from(flow) * 100 >= least
            }
        };
        if is_warm && grows && edge.site.is_none() {
            let may_end_slice = link.key.kind() == EntryKind::Loop && !is_inlined;
            edge.onward = Onward::Continues { may_end_slice };
            return;
        }
        if !matches!(edge.onward, Onward::ByEngine) {
            edge.onward = Onward::Link(link);
            self.note_exit(link.key, is_warm);
        }
        edge.settles = Some(self.path_counts(is_warm));
    }

    /// Each round of a short loop would otherwise wait for the last one's counter.
    fn unrolls(&self, tree: &Tree<'_>, rounds: u32, exits: u32) -> bool {
        tree.is_on_first_path
            && tree.asides.iter().all(|aside| aside.next.is_none() || tree.warm == 0)
            && rounds / LEAST_UNROLLED_ROUNDS >= exits
            && self.planner.path.instructions < LONGEST_UNROLLED_PATH
            && self.cache.mode.uses(Optimisation::TreeUnrolling)
    }

    /// The tree leaves for `key`. Only plain entries do not watch themselves.
    pub(super) fn note_exit(&mut self, key: Key, is_warm: bool) {
        if key.kind() == EntryKind::Plain && !self.is_translated(key) {
            let plan = &mut self.planner.plan;
            if is_warm { &mut plan.warm_exits } else { &mut plan.candidates }.push(key);
        }
    }

    /// The same where nothing says how often it does.
    pub(super) fn note_exit_to(&mut self, pc: GuestAddr) {
        if let Some(tree) = &self.tree {
            self.note_exit(self.key(pc, EntryKind::Plain), tree.is_warm(pc));
        }
    }

    /// Keeps the current block's less likely edge for later, and has the path take the other.
    pub(super) fn set_aside(&mut self, block: &BlockPlan, edge: &Edge, taken: bool) {
        let (Some(tree), path) = (&mut self.tree, &mut self.planner.path) else { return };
        let (way, next, odds) = (usize::from(taken), edge.next(), tree.odds(block.start()));
        let aside = next.map(|_| Path { share: path.share * odds[way], ..path.clone() });
        path.share *= odds[1 - way];
        tree.asides.push(Aside {
            block: self.blocks - 1,
            flow: tree.outcomes(block.start())[way],
            next,
            owner: self.owner,
            path: aside.unwrap_or_default(),
        });
    }

    pub(super) fn set_fallback_aside(&mut self) {
        let (block, path) = (self.blocks - 1, Path::default());
        let aside = Aside { block, flow: 0, next: None, owner: None, path };
        self.tree.as_mut().expect("only trees inline").asides.push(aside);
    }

    /// Lays out the edges that were set aside, the hottest first, until one leads to a block.
    pub(super) fn resume_aside(&mut self) -> Next {
        loop {
            let tree = self.tree.as_mut()?;
            let hottest = (0..tree.asides.len()).max_by_key(|&index| tree.asides[index].flow)?;
            let Aside { block, next, owner, path, .. } = tree.asides.remove(hottest);
            tree.is_on_first_path = false;
            (self.owner, self.planner.path) = (owner, path);
            self.push(Step::Aside(block));
            if next.is_some() {
                return next;
            }
        }
    }
}
