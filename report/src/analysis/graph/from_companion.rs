//! The graph of a profile that has a companion.

use std::ops::Range;

use emul_profile::companion::{self, Companion, InstructionId};
use emul_profile::{Table, add_costs};
use rustc_hash::FxHashMap;

use super::{Call, Context, Graph, Location, Origin, Run, inlining};
use crate::analysis::stacks::has_cost;
use crate::analysis::{FrameId, Frames, Inlined};
use crate::metric::Projection;
use emul_profile::Ownership;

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
        graph.add_contexts(companion, &code.functions);
        graph.add_executions(companion, projection);
        graph.add_extras(companion, projection);
        for (call, costs) in companion.calls.iter() {
            let (caller, callee, site) = (call.caller.0, call.callee.0, graph.site(call.site));
            projection
                .add(graph.calls.push(Call { caller, site, callee, count: call.count }), costs);
        }
        graph.index_runs()
    }

    fn site(&self, instruction: Option<InstructionId>) -> Option<Location> {
        instruction.map(|instruction| self.instruction_locations[instruction.index()])
    }

    fn add_contexts(&mut self, companion: &Companion, functions: &[FrameId]) {
        for context in &companion.contexts {
            let origin = match context.origin {
                companion::Origin::Root => Origin::Root,
                companion::Origin::Shared => Origin::Inferred,
                companion::Origin::Call { caller, site } => {
                    Origin::Call { caller: caller.0, site: self.site(site) }
                }
            };
            let frame = context.function.map(|function| functions[function.index()]);
            self.contexts.push(Context { frame, origin });
        }
    }

    fn add_executions(&mut self, companion: &Companion, projection: &Projection) {
        let blocks =
            companion.blocks.iter().map(|&block| self.add_block(companion, projection, block));
        let blocks: Vec<Range<u32>> = blocks.collect();
        self.runs.extend(companion.executions.iter().map(|executions| Run {
            context: executions.context.0,
            units: blocks[executions.block.index()].clone(),
            count: executions.count,
        }));
    }

    /// One unit for each stretch of the block that has one location.
    fn add_block(
        &mut self,
        companion: &Companion,
        projection: &Projection,
        block: companion::Block,
    ) -> Range<u32> {
        let (first, units) = (self.units.len(), &mut self.units);
        for row in block.rows() {
            let location = self.instruction_locations[row];
            if units.keys()[first..].last() != Some(&location) {
                units.push(location);
            }
            projection.add(units.row_mut(units.len() - 1), companion.instructions.row(row));
        }
        first as u32..units.len() as u32
    }

    /// An extra is a run of a unit that costs one of its event.
    fn add_extras(&mut self, companion: &Companion, projection: &Projection) {
        let width = companion.events.columns.len();
        let mut ones = Table::zeroed(width, width);
        (0..width).for_each(|column| ones.row_mut(column)[column] = 1);
        let ones = projection.table(&ones);

        let mut known = FxHashMap::default();
        for extra in companion.extras.iter().filter(|extra| has_cost(ones.row(extra.column.into())))
        {
            let location = self.instruction_locations[extra.instruction.index()];
            let unit = *known.entry((location, extra.column)).or_insert_with(|| {
                add_costs(self.units.push(location), ones.row(extra.column.into()));
                self.units.len() as u32 - 1
            });
            self.runs.push(Run {
                context: extra.context.0,
                units: unit..unit + 1,
                count: extra.amount,
            });
        }
    }
}
