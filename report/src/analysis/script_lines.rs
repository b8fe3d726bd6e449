//! Shares a script function's costs, which are exact, among its lines, which were sampled.

use std::collections::BTreeMap;

use emul_profile::measurements::{LineSamples, ScriptLines};
use emul_profile::{Sums, Table};
use rustc_hash::FxHashMap;

use super::expand::Split;
use super::{FrameId, Frames, Line};

/// With fewer samples than this, a function's lines stay unknown.
const LEAST_SAMPLES: u64 = 10;

/// The functions that were sampled often enough. Each has line 0, for the whole of it.
#[derive(Default)]
pub(super) struct SampledFunctions<'a>(FxHashMap<FrameId, &'a BTreeMap<u32, LineSamples>>);

impl<'a> SampledFunctions<'a> {
    pub(super) fn new(sampled: &'a ScriptLines, frames: &Frames) -> Self {
        let in_files = frames.ids().filter(|&id| frames.known(frames[id].file).is_some());
        let lines = in_files.filter_map(|id| Some((id, sampled.0.get(&*frames.symbol(id))?)));
        let is_sampled = |it: &LineSamples| it.count >= LEAST_SAMPLES && it.open > 0;
        Self(lines.filter(|(_, lines)| lines.get(&0).is_some_and(is_sampled)).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Moves the own costs that have no line to the lines that the samples were running.
    pub(super) fn place_own(&self, costs: Table<(FrameId, Line)>) -> Table<(FrameId, Line)> {
        self.place(costs, |samples| samples.own)
    }

    /// The same for costs that have those of the language's own library in them.
    pub(super) fn place_with_library(
        &self,
        costs: Table<(FrameId, Line)>,
    ) -> Table<(FrameId, Line)> {
        self.place(costs, |samples| samples.own.saturating_add(samples.in_library))
    }

    fn place(
        &self,
        costs: Table<(FrameId, Line)>,
        weight: fn(&LineSamples) -> u64,
    ) -> Table<(FrameId, Line)> {
        if self.is_empty() {
            return costs;
        }
        let (mut placed, mut split) = (Sums::new(costs.width()), Split::new(costs.width()));
        for (&(frame, line), costs) in costs.iter() {
            split.reset();
            let lines =
                self.0.get(&frame).filter(|lines| line.number == 0 && weight(&lines[&0]) > 0);
            for (&number, samples) in lines.iter().flat_map(|lines| lines.range(1..)) {
                let share = weight(samples) as f64 / lines.map_or(1, |it| weight(&it[&0])) as f64;
                let part = split.next(costs, Some(&vec![share; costs.len()]));
                placed.add((frame, Line { number, ..line }), part);
            }
            placed.add((frame, line), split.next(costs, None));
        }
        placed.into_table()
    }

    /// Replaces the cost of a function's calls by each line's part of its `inclusive` cost. Native
    /// code is among what a line calls unless it `is_own`.
    pub(super) fn place_calls(
        &self,
        calls: Table<(FrameId, Line)>,
        inclusive: &Table<()>,
        frames: &Frames,
        is_own: bool,
    ) -> Table<(FrameId, Line)> {
        let mut placed = Table::new(calls.width());
        for (key, costs) in calls.iter().filter(|((frame, _), _)| !self.0.contains_key(frame)) {
            placed.push(*key).copy_from_slice(costs);
        }
        for (&frame, lines) in &self.0 {
            for (&number, samples) in lines.range(1..) {
                let weight = if is_own { samples.calling } else { samples.open };
                let share = (weight as f64 / lines[&0].open as f64).min(1.0);
                let row = placed.push((frame, Line { file: frames[frame].file, number }));
                let costs = row.iter_mut().zip(inclusive.row(frame.index()));
                costs.for_each(|(cost, &whole)| *cost = (whole as f64 * share).round() as u64);
            }
        }
        placed
    }
}
