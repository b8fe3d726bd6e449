//! The callers or the callees of one function, each with the cost of those calls.

use emul_profile::Edge;

use super::breakdown::function_row;
use super::{Listing, Row, rank};
use crate::Error;
use crate::analysis::stacks::has_cost;
use crate::analysis::{Analysis, FrameId};

pub(super) fn list(
    analysis: &Analysis,
    name: &str,
    wants_callers: bool,
    top: Option<usize>,
) -> Result<Listing, Error> {
    let function = analysis.find_function(name)?;
    let edges = analysis.functions().edges.iter().filter_map(|(edge, costs)| {
        let Edge { caller, callee, calls } = *edge;
        let (near, far) = if wants_callers { (callee, caller) } else { (caller, callee) };
        (near == function.index()).then_some((FrameId::at(far), calls, costs))
    });
    let mut edges: Vec<_> = edges.collect();
    let omitted = rank(&mut edges, top, |(_, _, costs)| costs[0]);
    if edges.iter().any(|(_, _, costs)| !has_cost(costs)) {
        analysis
            .note("A recursive call has no cost here: the call that began the recursion has it.");
    }
    let rows = edges.into_iter().map(|(other, calls, costs)| Row {
        inclusive: has_cost(costs).then(|| costs.to_vec()),
        calls: Some(calls).filter(|&calls| calls > 0),
        ..Row::new(function_row(analysis, other).subject)
    });
    Ok(Listing { about: Some(function_row(analysis, function)), rows: rows.collect(), omitted })
}
