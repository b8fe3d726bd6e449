//! What the models can make an execution of a block cost.

use std::cmp::Reverse;

use emul_cachesim::Event;
use emul_callgraph::ContextId;
use rustc_hash::FxHashMap;

use super::figures::{ESTIMATED, Figures};
use crate::counts::Role;
use crate::meter::Blocks;
use crate::{BlockId, Executions, Extra, InstructionId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Charge(InstructionId, Event),
    /// An execution of the block that stands for a misprediction or a stall.
    StandIn(BlockId, Event),
}

impl Outcome {
    /// What one of it adds to which event.
    pub(super) fn cost(self, blocks: &Blocks) -> (Event, u64) {
        match self {
            Self::Charge(_, event) => (event, 1),
            Self::StandIn(block, event) => (event, blocks.fixed_cost(block, event)),
        }
    }
}

pub(super) fn figures(outcomes: &[(Outcome, f64)], blocks: &Blocks) -> Figures {
    let mut figures = Figures::default();
    for &(outcome, times) in outcomes {
        let (event, each) = outcome.cost(blocks);
        figures.add(event, times * each as f64);
    }
    figures
}

/// The stand-ins of each block that ends in a branch. Overlapping blocks may share them.
#[derive(Default)]
pub(super) struct StandIns(pub FxHashMap<BlockId, [Option<BlockId>; 2]>);

impl StandIns {
    fn of(&self, block: BlockId) -> impl Iterator<Item = (BlockId, Event)> {
        let both = self.0.get(&block).copied().unwrap_or_default();
        let events = both.into_iter().zip([Event::CyBranch, Event::CyExec]);
        events.filter_map(|(block, event)| Some((block?, event)))
    }

    /// Each outcome that one execution of a block can have, with the number of its chances.
    pub(super) fn chances(&self, block: BlockId, blocks: &Blocks) -> Vec<(Outcome, f64)> {
        use Event::*;
        let mut all = Vec::from_iter(self.of(block).map(|it| (Outcome::StandIn(it.0, it.1), 1.0)));
        for (id, instruction) in (blocks.block(block).first.0..).zip(blocks.instructions_of(block))
        {
            for event in ESTIMATED {
                let chances = match event {
                    I1mr | ILmr => instruction.fixed_cost(Ir),
                    D1mr | DLmr => instruction.fixed_cost(Dr),
                    D1mw | DLmw => instruction.fixed_cost(Dw),
                    CyMem => instruction.fixed_cost(Dr) + instruction.fixed_cost(Dw),
                    Bcm => instruction.fixed_cost(Bc),
                    Bim => instruction.fixed_cost(Bi),
                    _ => 0,
                };
                let outcome = Outcome::Charge(InstructionId(id), event);
                all.extend((chances > 0).then_some((outcome, chances as f64)));
            }
        }
        all
    }

    /// Gives each block that ran in a stretch, with all its outcomes there. The `extras` are in order
    /// of context and instruction.
    pub(super) fn join(
        &self,
        (executions, mut extras): (&[Executions], &[Extra]),
        blocks: &Blocks,
        mut give: impl FnMut(Executions, &[(Outcome, f64)]),
    ) {
        let stands_in = |row: &Executions| {
            matches!(blocks.instructions_of(row.block)[0].role, Role::Misprediction | Role::Stall)
        };
        let (stand_ins, mut rows): (Vec<_>, Vec<_>) =
            executions.iter().copied().partition(stands_in);
        // Each stand-in's executions, and those of the blocks that lead to it.
        let mut rates = FxHashMap::<(ContextId, BlockId), [u64; 2]>::default();
        stand_ins
            .iter()
            .for_each(|row| rates.entry((row.context, row.block)).or_default()[0] += row.count);
        for row in &rows {
            for (block, _) in self.of(row.block) {
                rates.entry((row.context, block)).and_modify(|it| it[1] += row.count);
            }
        }
        // A block that a fault cut short has the instructions of a longer one, which gets the extras.
        rows.sort_by_cached_key(|row| {
            let block = blocks.block(row.block);
            (row.context, block.first, Reverse(block.length))
        });
        let mut outcomes = Vec::new();
        for row in rows {
            let block = blocks.block(row.block);
            let [start, end] = [block.first.0, block.first.0 + block.length].map(|id| {
                extras
                    .iter()
                    .take_while(|it| (it.context, it.instruction.0) < (row.context, id))
                    .count()
            });
            let own = extras[start..end].iter().filter(|it| is_modelled(it));
            outcomes.clear();
            outcomes.extend(
                own.map(|it| (Outcome::Charge(it.instruction, it.event), it.amount as f64)),
            );
            outcomes.extend(self.of(row.block).filter_map(|(block, event)| {
                let &[times, chances] = rates.get(&(row.context, block))?;
                Some((
                    Outcome::StandIn(block, event),
                    times as f64 / chances as f64 * row.count as f64,
                ))
            }));
            give(row, &outcomes);
            extras = &extras[end..];
        }
    }
}

/// The other extras are counted in skips too.
fn is_modelled(extra: &Extra) -> bool {
    extra.event != Event::CyExec && ESTIMATED.contains(&extra.event)
}
