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
//!
//! The likelier way out of a branch follows at once, and the other is set aside until after it. A
//! block that is mostly reached from elsewhere is left to a tree of its own, which bounds copying.

use super::neighbours::Window;
use super::{BlockPlan, Contest, Count, Counting, Draft, Edge, Next, Onward, Step};
use crate::native::decode::End;
use crate::native::heat::{Gauge, Readings};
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
    path: Path,
}

/// What is known of the code that has just run.
#[derive(Clone, Default)]
pub(super) struct Path {
    /// Lines of code that are the most recent of their sets.
    pub fetched: Vec<u64>,
    pub window: Option<Window>,
    uncounted: Vec<BlockId>,
    /// Since the root or the last call.
    instructions: usize,
}

impl Path {
    /// Control may have come from anywhere.
    pub(super) fn restart(&mut self) {
        self.fetched.clear();
        self.uncounted.clear();
        (self.window, self.instructions) = (None, 0);
    }
}

impl<'a> Tree<'a> {
    pub(super) fn new(root: Key, heat: Readings<'a>, threshold: u32) -> Self {
        let warm = threshold.div_ceil(WARM_DIVISOR);
        Self { root, heat, warm, instructions: 0, asides: Vec::new(), is_on_first_path: true }
    }

    /// Whether a tree that has so many blocks may have the one at `pc` too.
    pub(super) fn has_room_for(&self, pc: GuestAddr, blocks: usize) -> bool {
        blocks < MOST_BLOCKS && self.instructions < MOST_INSTRUCTIONS && self.is_warm(pc)
    }

    fn executions(&self, pc: GuestAddr) -> u32 {
        self.heat.get(Gauge::executions(pc))
    }

    fn is_warm(&self, pc: GuestAddr) -> bool {
        self.executions(pc) >= self.warm
    }

    /// How often a block's branch has been not taken, and taken.
    fn outcomes(&self, block: &BlockPlan) -> [u32; 2] {
        let start = block.code.instructions[0].address();
        let fell = self.heat.get(Gauge::fall_throughs(start)).min(self.executions(start));
        [fell, self.executions(start) - fell]
    }

    /// Whether a block's branch is likelier to be taken.
    pub(super) fn expects_taken(&self, block: &BlockPlan, target: GuestAddr) -> bool {
        let ([fell, taken], branch) = (self.outcomes(block), block.code.last());
        // `loop` and `jrcxz` have no inverse.
        !branch.decoded.is_jcc_short_or_near()
            || taken > fell
            || taken == fell && target <= branch.address()
    }
}

impl Draft<'_, '_> {
    /// Decides how a block is counted, and gives it its place on the path.
    pub(super) fn join_path(&mut self, block: &BlockPlan, end: End) -> Counting {
        let (Some(tree), mode) = (&mut self.tree, &self.cache.mode) else {
            return Counting::Prompt;
        };
        tree.instructions += block.instructions.len();
        self.planner.path.instructions += block.instructions.len();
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
            self.settle(block.instructions[0].live_before);
            self.planner.path.window = None;
        } else if mode.counts {
            self.planner.path.uncounted.push(block.id);
        }
        counting
    }

    /// Ends the path between two blocks.
    pub(super) fn settle(&mut self, live: u8) {
        let counts = Vec::from_iter(self.take_path_count());
        self.push(Step::Settle { live, counts });
    }

    pub(super) fn take_path_count(&mut self) -> Option<Count> {
        let blocks = std::mem::take(&mut self.planner.path.uncounted);
        self.count_path(&blocks)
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
        let (flow, other) = match outcome.map(usize::from) {
            Some(way) => (tree.outcomes(block)[way], tree.outcomes(block)[1 - way]),
            // A `rep` has no gauge.
            None if block.counting == Counting::Prompt => (tree.executions(edge.to), 0),
            None => (tree.executions(block.code.instructions[0].address()), 0),
        };
        let is_warm = flow >= tree.warm;
        edge.contest = match () {
            () if !is_warm => Contest::Cold,
            () if other < flow / STEADY_ODDS => Contest::Seldom,
            () => Contest::Often,
        };
        let grows = match link.key {
            key if key == tree.root => self.unrolls(tree, flow, other),
            _ => {
                let leads = tree.is_on_first_path && flow >= other;
                let least = LEAST_SHARES[usize::from(!leads)] * u64::from(tree.executions(edge.to));
                u64::from(flow) * 100 >= least
            }
        };
        if is_warm && grows && edge.site.is_none() {
            edge.onward = Onward::Continues { is_backward: link.key.kind() == EntryKind::Loop };
            return;
        }
        if !matches!(edge.onward, Onward::ByEngine) {
            edge.onward = Onward::Link(link);
            self.note_exit(link.key, is_warm);
        }
        let blocks = self.planner.path.uncounted.clone();
        // A path's counter takes room in every context's page.
        edge.settles = Some(match is_warm || self.owner.is_none() {
            true => Vec::from_iter(self.count_path(&blocks)),
            false => blocks.iter().map(|&block| self.count(block, false)).collect(),
        });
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

    /// Keeps the current block's less likely edge for later.
    pub(super) fn set_aside(&mut self, block: &BlockPlan, edge: &Edge, taken: bool) {
        let Some(tree) = &mut self.tree else { return };
        let (flow, next) = (tree.outcomes(block)[usize::from(taken)], edge.next());
        let path = if next.is_some() { self.planner.path.clone() } else { Path::default() };
        tree.asides.push(Aside { block: self.blocks - 1, flow, next, path });
    }

    /// Lays out the edges that were set aside, the hottest first, until one leads to a block.
    pub(super) fn resume_aside(&mut self) -> Next {
        loop {
            let tree = self.tree.as_mut()?;
            let hottest = (0..tree.asides.len()).max_by_key(|&index| tree.asides[index].flow)?;
            let Aside { block, next, path, .. } = tree.asides.remove(hottest);
            tree.is_on_first_path = false;
            self.planner.path = path;
            self.push(Step::Aside(block));
            if next.is_some() {
                return next;
            }
        }
    }
}
