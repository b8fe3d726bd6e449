//! Pairs each function with its twin in the base.
//!
//! Both sides are seen through the same view, and no costs are summed. So the filters apply to the
//! changes, and a function has the same figures among them as everywhere else on the page.

use std::collections::VecDeque;

use emul_profile::stable_name;
use rustc_hash::FxHashMap;

use super::costliest;
use super::functions::{Figures, Function, that_ran};
use crate::analysis::stacks::largest_share;
use crate::analysis::{Analysis, FrameId, Line};

/// Of the functions that changed, and of those that are gone.
const MAX_CHANGES: usize = 3000;

pub(super) struct Comparison<'a> {
    base: &'a Analysis<'a>,
    analysis: &'a Analysis<'a>,
    /// By function, its twin in the base.
    twins: FxHashMap<FrameId, FrameId>,
    /// The base's functions that have none, the costliest first.
    gone: Vec<FrameId>,
}

/// What two builds can agree on about a function, from the surest: its name without the marks of a
/// build, the name of its file, and its whole name.
fn identity(analysis: &Analysis, id: FrameId) -> [String; 3] {
    let frames = &analysis.frames;
    let place = frames.brief_place(id, Line { file: frames[id].file, number: 0 });
    [stable_name(&frames.symbol(id)), place, frames.name(id).into_owned()]
}

impl<'a> Comparison<'a> {
    pub(super) fn new(base: &'a Analysis, analysis: &'a Analysis) -> Self {
        let [mut old, mut new] = [base, analysis].map(|side| {
            Vec::from_iter(that_ran(side).into_iter().map(|id| (id, identity(side, id))))
        });
        let mut twins = FxHashMap::default();
        // Namesakes and clones pair up by as much as they have in common, and then in order of cost.
        for parts in (1..=3).rev() {
            let mut waiting = FxHashMap::<&[String], VecDeque<usize>>::default();
            for (at, (_, identity)) in old.iter().enumerate() {
                waiting.entry(&identity[..parts]).or_default().push_back(at);
            }
            let mut is_paired = vec![false; old.len()];
            let mut single = Vec::new();
            for (id, identity) in &new {
                match waiting.get_mut(&identity[..parts]).and_then(VecDeque::pop_front) {
                    Some(at) => (_, is_paired[at]) = (twins.insert(*id, old[at].0), true),
                    None => single.push((*id, identity.clone())),
                }
            }
            new = single;
            old = old.into_iter().zip(is_paired).filter(|it| !it.1).map(|it| it.0).collect();
        }
        Self { base, analysis, twins, gone: old.into_iter().map(|(id, _)| id).collect() }
    }

    pub(super) fn old(&self, id: FrameId) -> Option<Figures<'a>> {
        self.twins.get(&id).map(|&twin| Figures::of(self.base, twin))
    }

    pub(super) fn most_changed(&self) -> Vec<FrameId> {
        let totals = &self.analysis.totals;
        let size = |&id: &FrameId| {
            let (old, new) = (self.old(id).unwrap_or_default(), Figures::of(self.analysis, id));
            let cost = |costs: &[u64], at: usize| costs.get(at).copied().unwrap_or(0);
            let changes = (0..totals.len()).map(|at| cost(old.own, at).abs_diff(cost(new.own, at)));
            largest_share(&Vec::from_iter(changes), totals)
        };
        costliest(that_ran(self.analysis), MAX_CHANGES, size)
    }

    pub(super) fn gone(&self) -> impl Iterator<Item = Function<'a>> {
        self.gone.iter().take(MAX_CHANGES).map(|&id| {
            let mut function = Function::of(self.base, id);
            function.old = Some(std::mem::take(&mut function.figures));
            function.is_gone = true;
            function
        })
    }

    pub(super) fn gone_count(&self) -> usize {
        self.gone.len()
    }
}
