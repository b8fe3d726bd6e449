//! A profile in a report's terms: only the metrics that it shows, and each instruction charged to
//! the function and line that the view makes visible.

mod build;
mod inlining;

use std::ops::Range;

use emul_profile::{Sums, Table, add_multiple};

use super::{FrameId, Line};

/// A visible inlined call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scope {
    pub(crate) frame: FrameId,
    pub(crate) site: Line,
    /// An earlier scope; `None` if the call is directly in the enclosing function.
    pub(crate) outer: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    /// The function whose code this is, which matters only in a context without a frame.
    pub(crate) function: FrameId,
    pub(crate) scope: Option<u32>,
    pub(crate) line: Line,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Context {
    /// `None` for a root.
    pub(super) frame: Option<FrameId>,
    pub(super) origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Root,
    /// From an earlier context.
    Call {
        caller: u32,
        site: Option<Location>,
    },
    /// From every call into it.
    Inferred,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) caller: u32,
    pub(super) site: Option<Location>,
    pub(super) callee: u32,
    pub(super) count: u64,
}

/// A context's cost is the sum over its runs of `count` times some rows of [`Graph::units`].
#[derive(Clone, Debug, Default)]
pub(super) struct Run {
    context: u32,
    units: Range<u32>,
    count: u64,
}

#[derive(Debug)]
pub(crate) struct Graph {
    pub(super) contexts: Vec<Context>,
    pub(super) scopes: Vec<Scope>,
    pub(super) calls: Table<Call>,
    /// For each of `calls`, the part of its cost in which the callee had no outer frame.
    pub(super) outermost_calls: Table<()>,
    /// By function of the profile.
    pub(super) functions: Vec<FrameId>,
    /// By instruction of the profile.
    pub(crate) instruction_locations: Vec<Location>,
    units: Table<Location>,
    /// Sorted by context.
    runs: Vec<Run>,
    /// Where each context's runs start, and where the last one's end.
    run_starts: Vec<usize>,
}

impl Graph {
    fn new(width: usize) -> Self {
        Graph {
            contexts: Vec::new(),
            scopes: Vec::new(),
            calls: Table::new(width),
            outermost_calls: Table::new(width),
            functions: Vec::new(),
            instruction_locations: Vec::new(),
            units: Table::new(width),
            runs: Vec::new(),
            run_starts: Vec::new(),
        }
    }

    /// A counting sort, as there can be millions of runs.
    fn index_runs(self) -> Self {
        let mut starts = vec![0; self.contexts.len() + 1];
        self.runs.iter().for_each(|run| starts[run.context as usize + 1] += 1);
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let (mut next, mut sorted) = (starts.clone(), vec![Run::default(); self.runs.len()]);
        for run in self.runs {
            let at = &mut next[run.context as usize];
            sorted[*at] = run;
            *at += 1;
        }
        Graph { runs: sorted, run_starts: starts, ..self }
    }

    pub(super) fn width(&self) -> usize {
        self.units.width()
    }

    /// Visits a context's own costs. Neighbours with the same `key` are summed, and visited with
    /// the first one's location.
    pub(super) fn for_each_cost<Key: PartialEq>(
        &self,
        context: usize,
        key: impl Fn(Location) -> Key,
        mut visit: impl FnMut(Location, &[u64]),
    ) {
        let sum = &mut vec![0u64; self.width()];
        let mut current: Option<Location> = None;
        for run in &self.runs[self.run_starts[context]..self.run_starts[context + 1]] {
            for unit in run.units.start as usize..run.units.end as usize {
                let location = self.units.keys()[unit];
                if let Some(finished) = current.take_if(|current| key(*current) != key(location)) {
                    visit(finished, sum);
                    sum.fill(0);
                }
                current.get_or_insert(location);
                add_multiple(sum, self.units.row(unit), run.count);
            }
        }
        if let Some(last) = current {
            visit(last, sum);
        }
    }

    /// Of the leading metric, in the contexts whose stacks are not known.
    pub(super) fn inferred_cost(&self) -> u64 {
        let mut cost = 0u64;
        for context in
            (0..self.contexts.len()).filter(|&at| self.contexts[at].origin == Origin::Inferred)
        {
            self.for_each_cost(context, |_| (), |_, costs| cost = cost.saturating_add(costs[0]));
        }
        cost
    }

    /// The innermost visible function at a location in a context.
    pub(super) fn frame_at(&self, context: usize, location: Location) -> FrameId {
        match location.scope {
            Some(scope) => self.scopes[scope as usize].frame,
            None => self.contexts[context].frame.unwrap_or(location.function),
        }
    }

    /// From the innermost outwards.
    pub(crate) fn scopes_at(&self, location: Location) -> impl Iterator<Item = &Scope> {
        let scope = |id: Option<u32>| Some(&self.scopes[id? as usize]);
        std::iter::successors(scope(location.scope), move |inner| scope(inner.outer))
    }

    /// Own costs by function and line, whatever the stack.
    pub(super) fn lines(&self) -> Table<(FrameId, Line)> {
        let mut lines = Sums::new(self.width());
        for context in 0..self.contexts.len() {
            self.for_each_cost(
                context,
                |location| location,
                |location, costs| {
                    lines.add((self.frame_at(context, location), location.line), costs);
                },
            );
        }
        lines.into_table()
    }
}
