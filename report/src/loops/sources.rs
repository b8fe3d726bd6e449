//! Matches the loops of the machine code with those of the source.

use std::cmp::Reverse;

use super::flow::Flow;
use super::nest::{Cycle, cycles};
use crate::analysis::{Analysis, FrameId, Line};

/// An inner loop that repeats less than once in so many entries is a detour of the one around it.
const SELDOM: u64 = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    /// The innermost visible function.
    pub frame: FrameId,
    /// The one whose code it is.
    pub function: FrameId,
    pub line: Line,
    /// Of the header, as linked.
    pub address: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SourceLoop {
    pub place: Place,
    pub iterations: u64,
    pub entries: u64,
    pub has_inner_loops: bool,
}

/// Also gives the innermost loop of each piece.
pub(super) fn loops(analysis: &Analysis, flow: &Flow) -> (Vec<SourceLoop>, Vec<Option<usize>>) {
    let cycles = cycles(flow);
    let mut innermost = vec![None; flow.pieces.len()];
    for (index, cycle) in cycles.iter().enumerate() {
        cycle.pieces.iter().for_each(|&piece| innermost[piece] = Some(index));
    }
    let (mut loops, mut loop_of) = (Vec::<SourceLoop>::new(), Vec::<Option<usize>>::new());
    for (index, cycle) in cycles.iter().enumerate() {
        let outer = cycle.outer.and_then(|it| Some((&cycles[it], loop_of[it]?)));
        let place = place(analysis, flow, cycle, |piece| innermost[piece] == Some(index));
        let place =
            place.filter(|it| !analysis.view.is_mine_only || analysis.frames[it.frame].is_mine);
        let iterations = flow.pieces[cycle.header].executions;
        loop_of.push(match (place, outer) {
            (None, outer) => outer.map(|it| it.1),
            (_, Some((_, outer)))
                if iterations.saturating_sub(cycle.entries) < cycle.entries / SELDOM =>
            {
                Some(outer)
            }
            (_, Some((around, outer)))
                if shares_test(analysis, flow, cycle, around, &loops[outer]) =>
            {
                let repeats = iterations.saturating_sub(cycle.entries);
                loops[outer].iterations = loops[outer].iterations.saturating_add(repeats);
                Some(outer)
            }
            (Some(place), outer) => {
                outer.into_iter().for_each(|(_, outer)| loops[outer].has_inner_loops = true);
                let entries = cycle.entries;
                loops.push(SourceLoop { place, iterations, entries, has_inner_loops: false });
                Some(loops.len() - 1)
            }
        });
    }
    (loops, innermost.into_iter().map(|cycle| loop_of[cycle?]).collect())
}

fn place_of(analysis: &Analysis, flow: &Flow, piece: usize) -> Option<(Place, usize)> {
    let location =
        analysis.graph.instruction_locations[flow.pieces[piece].last_instruction?.index()];
    let scopes = || analysis.graph.scopes_at(location);
    let frame = scopes().next().map_or(location.function, |scope| scope.frame);
    let place = Place { frame, function: location.function, line: location.line, address: 0 };
    Some((place, scopes().count()))
}

/// That of its test: the branch that both repeats and leaves it, or the nearest thing to that.
fn place(
    analysis: &Analysis,
    flow: &Flow,
    cycle: &Cycle,
    is_own: impl Fn(usize) -> bool,
) -> Option<Place> {
    let candidates = cycle.pieces.iter().filter(|&&piece| is_own(piece)).filter_map(|&piece| {
        let (place, depth) = place_of(analysis, flow, piece)?;
        let targets = || flow.pieces[piece].exits.iter().map(|&it| flow.edges[it]);
        let leaves = targets().any(|it| !cycle.holds(it.to) && it.taken > 0);
        let repeats = targets().any(|it| it.to == cycle.header);
        let is_test = (leaves || repeats, place.line.number != 0);
        let rank =
            (is_test, Reverse(depth), leaves && repeats, leaves, flow.pieces[piece].executions);
        Some((rank, place))
    });
    let address = flow.pieces[cycle.header].addresses.start;
    candidates.max_by_key(|it| it.0).map(|(_, place)| Place { address, ..place })
}

/// Compilers copy a loop's test into each arm of an `if`, and one arm then looks like an inner loop.
fn shares_test(
    analysis: &Analysis,
    flow: &Flow,
    cycle: &Cycle,
    around: &Cycle,
    outer: &SourceLoop,
) -> bool {
    let line = outer.place.line;
    let is_its_test = |&piece: &usize| {
        flow.pieces[piece].exits.iter().any(|&it| !around.holds(flow.edges[it].to))
            && place_of(analysis, flow, piece).is_some_and(|(place, _)| place.line == line)
    };
    line.number != 0 && cycle.pieces.iter().any(is_its_test)
}
