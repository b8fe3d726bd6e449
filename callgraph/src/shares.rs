//! Deals a shared context's counts out among the paths that it was seen on.
//!
//! Counts are whole numbers and none is lost. The samples and the counts are both laid out in order
//! of address, and each count goes to the sample that it falls on. So a path gets the lines near
//! which it was sampled, and each sample adds only a few rows.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::ContextId;
use crate::mixes::{self, Mixes};

#[derive(Default)]
pub struct Shares {
    /// Each shared context's samples, which are in order of address.
    pub(crate) of_context: FxHashMap<ContextId, Range<usize>>,
    /// The context of each sample's path.
    pub(crate) takers: Vec<ContextId>,
    /// Each sample's weight in each event; empty for an event that goes by the first.
    pub(crate) weights: Vec<Vec<f32>>,
}

/// A count of things, such as the executions of a block, and what each costs in two events.
#[derive(Clone, Copy, Debug)]
pub struct Lot {
    pub count: u64,
    pub each: [u64; 2],
}

impl Lot {
    pub(crate) fn costs(self) -> [f64; 2] {
        self.each.map(|each| self.count as f64 * each as f64)
    }
}

impl Shares {
    pub fn is_empty(&self) -> bool {
        self.of_context.is_empty()
    }

    pub fn has(&self, context: ContextId) -> bool {
        self.of_context.contains_key(&context)
    }

    /// Deals out all that a context, which it [has](Self::has), has of one event. The `lots` are in
    /// order of address, and `give` gets the index of each with a path and a count.
    ///
    /// A block's instructions bring its cycles with them. Such a `second` event comes out right too.
    pub fn deal(
        &self,
        context: ContextId,
        (event, second): (usize, Option<usize>),
        lots: &[Lot],
        mut give: impl FnMut(usize, ContextId, u64),
    ) {
        let samples = self.of_context[&context].clone();
        let takers = &self.takers[samples.clone()];
        let weights = |event: usize| {
            let own = self.weights.get(event).filter(|it| !it.is_empty());
            own.unwrap_or(&self.weights[0])[samples.clone()].iter().map(|&it| f64::from(it))
        };
        let all = || lots.iter().copied().enumerate();
        let Some(second) = second.filter(|_| takers.len() > 1) else {
            return deal_in_turn(takers, weights(event), all(), &mut give);
        };
        let mixes = Mixes::new(lots, weights(event).zip(weights(second)).map(Into::into).collect());
        for (class, weights) in mixes.iter() {
            deal_in_turn(
                takers,
                weights,
                all().filter(|it| mixes::class(it.1) == class),
                &mut give,
            );
        }
    }
}

/// Each taker in turn gets its weight's worth, to the nearest whole count, and the last the rest.
fn deal_in_turn(
    takers: &[ContextId],
    weights: impl Iterator<Item = f64> + Clone,
    lots: impl Iterator<Item = (usize, Lot)> + Clone,
    give: &mut impl FnMut(usize, ContextId, u64),
) {
    let scale = lots.clone().map(|it| it.1.costs()[0]).sum::<f64>() / weights.clone().sum::<f64>();
    let mut turns = takers.iter().zip(weights).peekable();
    let (mut taker, mut room) = (takers[0], 0.0);
    for (index, Lot { mut count, each: [each, _] }) in lots {
        while count > 0 {
            let fitting = (room / each as f64 + 0.5) as u64;
            let given = if turns.peek().is_some() { fitting.min(count) } else { count };
            if given > 0 {
                give(index, taker, given);
                count -= given;
                room -= given as f64 * each as f64;
            }
            if let Some((&next, weight)) = turns.next_if(|_| count > 0) {
                (taker, room) = (next, room + weight * scale);
            }
        }
    }
}
