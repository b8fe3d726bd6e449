//! Adds a whole batch of lazy events to the inclusive costs.
//!
//! Taking them one by one means closing and opening edges in loops whose lengths the host cannot
//! predict. Going through the batch backwards needs no branch: each depth has a sum, and where a
//! frame was opened, that sum is its whole cost, and moves down to its caller's.

use std::hint::select_unpredictable;

use crate::edges::EdgeId;
use crate::{CallGraph, ShadowStack};

/// Amounts of several events, packed in any way that adding the words adds them.
pub type Amounts = [u64; 2];

/// An event, or the announcement of a frame. Frames are announced from the outermost.
#[derive(Clone, Copy, Default)]
pub struct Lazy {
    pub depth: u32,
    /// That of the frame, or zero for an event.
    pub edge: u32,
    pub amounts: Amounts,
}

/// Kept only to save allocating them.
#[derive(Default)]
pub(crate) struct Sums {
    /// All zeros between batches.
    by_depth: Vec<Amounts>,
    by_edge: Vec<(EdgeId, Amounts)>,
}

#[inline(always)]
fn sum(a: Amounts, b: Amounts) -> Amounts {
    [a[0] + b[0], a[1] + b[1]]
}

impl CallGraph {
    /// `unpack` adds amounts to costs by event. The frames are to be announced afterwards.
    #[inline(always)]
    pub fn charge_batch(
        &mut self,
        stack: &mut ShadowStack,
        batch: &[Lazy],
        unpack: impl Fn(Amounts, &mut [u64]),
    ) {
        let (mut lowest, mut highest, mut all) = (u32::MAX, 0, [0; 2]);
        for it in batch {
            lowest = lowest.min(it.depth - u32::from(it.edge != 0));
            (highest, all) = (highest.max(it.depth), sum(all, it.amounts));
        }
        let (lowest, highest) = (lowest as usize, highest as usize);
        self.prepare_charge(stack, lowest);
        unpack(all, &mut stack.totals);
        if lowest == highest {
            return;
        }

        let Sums { by_depth, by_edge } = &mut self.sums;
        // The sum for `lowest` is at 1, and is not needed: the totals have it.
        by_depth.resize(by_depth.len().max(highest - lowest + 2), [0; 2]);
        by_edge.resize(by_edge.len().max(batch.len() + 1), Default::default());
        let mut opened = 0;
        for it in batch.iter().rev() {
            let (index, opens) = (it.depth as usize - lowest + 1, it.edge != 0);
            let so_far = sum(by_depth[index], it.amounts);
            let mask = select_unpredictable(opens, u64::MAX, 0);
            let moved = [so_far[0] & mask, so_far[1] & mask];
            by_depth[index] = [so_far[0] - moved[0], so_far[1] - moved[1]];
            by_depth[index - 1] = sum(by_depth[index - 1], moved);
            by_edge[opened] = (EdgeId(it.edge), moved);
            opened += usize::from(opens);
        }
        for &(edge, amounts) in &by_edge[..opened] {
            unpack(amounts, self.edges.costs(edge));
        }
        // The rest ran in frames that were open before.
        let mut inclusive = [0; 2];
        for depth in (lowest + 1..=highest).rev() {
            inclusive = sum(inclusive, std::mem::take(&mut by_depth[depth - lowest + 1]));
            if inclusive != [0; 2] {
                unpack(inclusive, self.edges.costs(stack.announced[depth - 1]));
            }
        }
        by_depth[1] = [0; 2];
    }
}
