//! The graph of a profile that has a companion.

use std::ops::Range;

use emul_profile::companion::{self, Companion, ContextId, InstructionId};
use emul_profile::{Table, add_costs};
use rustc_hash::FxHashMap;

use super::{Call, Context, Graph, Location, Origin, Run, inlining};
use crate::analysis::ownership::Ownership;
use crate::analysis::{FrameId, Frames, Inlined};
use crate::metric::Projection;

/// Where the costs and calls of one of the companion's contexts go.
#[derive(Clone, Copy)]
struct Owner {
    context: u32,
    /// For a skipped function, its call site in the owner.
    skipped_at: Option<Location>,
}

struct Builder<'a> {
    companion: &'a Companion,
    projection: &'a Projection,
    graph: Graph,
    owners: Vec<Owner>,
}

impl Graph {
    pub(in crate::analysis) fn from_companion(
        companion: &Companion,
        projection: &Projection,
        frames: &mut Frames,
        ownership: &Ownership,
        inlined: Inlined,
    ) -> Self {
        let code = inlining::resolve(companion, frames, ownership, inlined);
        let mut graph = Graph::new(projection.width());
        (graph.scopes, graph.instruction_locations) = (code.scopes, code.locations);
        let mut builder = Builder { companion, projection, graph, owners: Vec::new() };
        builder.add_contexts(&code.functions);
        builder.add_executions();
        builder.add_extras();
        builder.add_calls();
        builder.graph.index_runs()
    }
}

impl Builder<'_> {
    /// The owner of a context, and where in it an instruction counts.
    fn place(&self, context: ContextId, at: Option<InstructionId>) -> (u32, Option<Location>) {
        let Owner { context, skipped_at } = self.owners[context.index()];
        (context, skipped_at.or(at.map(|at| self.graph.instruction_locations[at.index()])))
    }

    fn add_contexts(&mut self, functions: &[Option<FrameId>]) {
        for context in &self.companion.contexts {
            let origin = match context.origin {
                companion::Origin::Root => Origin::Root,
                companion::Origin::Shared => Origin::Inferred,
                companion::Origin::Call { caller, site } => {
                    let (caller, site) = self.place(caller, site);
                    Origin::Call { caller, site }
                }
            };
            let frame = context.function.and_then(|function| functions[function.index()]);
            if let (None, Origin::Call { caller, site: skipped_at @ Some(_) }) = (frame, origin) {
                self.owners.push(Owner { context: caller, skipped_at });
            } else {
                self.owners
                    .push(Owner { context: self.graph.contexts.len() as u32, skipped_at: None });
                self.graph.contexts.push(Context { frame, origin });
            }
        }
    }

    fn add_executions(&mut self) {
        let mut units_of_blocks = vec![None; self.companion.blocks.len()];
        for executions in &self.companion.executions {
            let block = self.companion.blocks[executions.block.index()];
            let (context, units) = match self.place(executions.context, None) {
                (context, site @ Some(_)) => (context, self.add_block(block, site)),
                (context, None) => {
                    let units = &mut units_of_blocks[executions.block.index()];
                    (context, units.get_or_insert_with(|| self.add_block(block, None)).clone())
                }
            };
            self.graph.runs.push(Run { context, units, count: executions.count });
        }
    }

    /// One unit for each stretch of the block that has one location.
    fn add_block(&mut self, block: companion::Block, charged_to: Option<Location>) -> Range<u32> {
        let Graph { units, instruction_locations, .. } = &mut self.graph;
        let first = units.len();
        for row in block.rows() {
            let location = charged_to.unwrap_or(instruction_locations[row]);
            if units.keys()[first..].last() != Some(&location) {
                units.push(location);
            }
            self.projection
                .add(units.row_mut(units.len() - 1), self.companion.instructions.row(row));
        }
        first as u32..units.len() as u32
    }

    /// An extra is a run of a unit that costs one of its event.
    fn add_extras(&mut self) {
        let width = self.companion.events.columns.len();
        let mut ones = Table::zeroed(width, width);
        (0..width).for_each(|column| ones.row_mut(column)[column] = 1);
        let ones = self.projection.table(&ones);

        let mut known = FxHashMap::default();
        for extra in &self.companion.extras {
            let one = ones.row(extra.column.into());
            let (context, location) = self.place(extra.context, Some(extra.instruction));
            let Some(location) = location.filter(|_| one.iter().any(|&cost| cost > 0)) else {
                continue;
            };
            let units = &mut self.graph.units;
            let unit = *known.entry((location, extra.column)).or_insert_with(|| {
                add_costs(units.push(location), one);
                units.len() as u32 - 1
            });
            self.graph.runs.push(Run { context, units: unit..unit + 1, count: extra.amount });
        }
    }

    fn add_calls(&mut self) {
        for (call, costs) in self.companion.calls.iter() {
            let (caller, site) = self.place(call.caller, call.site);
            if let Owner { context: callee, skipped_at: None } = self.owners[call.callee.index()] {
                let call = Call { caller, site, callee, count: call.count };
                self.projection.add(self.graph.calls.push(call), costs);
            }
        }
    }
}
