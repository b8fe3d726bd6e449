//! Builds the graph from the model.

use std::ops::Range;

use emul_profile::model::{self, InstructionId};
use emul_profile::{Ownership, Profile, Table, add_costs};
use rustc_hash::FxHashMap;

use super::{Call, Context, Graph, Location, Origin, Run, inlining};
use crate::analysis::stacks::has_cost;
use crate::analysis::{Frames, Inlined};
use crate::metric::Projection;

impl Graph {
    pub(in crate::analysis) fn of(
        profile: &Profile,
        projection: &Projection,
        frames: &mut Frames,
        ownership: &Ownership,
        inlined: Inlined,
    ) -> Self {
        let code = inlining::resolve(profile, frames, ownership, inlined);
        let mut graph = Graph::new(projection.width());
        (graph.scopes, graph.instruction_locations) = (code.scopes, code.locations);
        graph.functions = code.functions;
        graph.add_contexts(profile);
        graph.add_executions(profile, projection);
        graph.add_extras(profile, projection);
        graph.add_calls(profile, projection);
        graph.index_runs()
    }

    /// Joins neighbouring rows for the outermost and the nested frames of one call.
    fn add_calls(&mut self, profile: &Profile, projection: &Projection) {
        let mut last = None;
        for (call, costs) in profile.calls.iter() {
            let key = Some((call.caller, call.site, call.callee));
            if std::mem::replace(&mut last, key) != key {
                let (caller, callee, site) = (call.caller.0, call.callee.0, self.site(call.site));
                self.calls.push(Call { caller, site, callee, count: 0 });
                self.outermost_calls.push(());
            }
            let row = self.calls.len() - 1;
            let count = &mut self.calls.key_mut(row).count;
            *count = count.saturating_add(call.count);
            projection.add(self.calls.row_mut(row), costs);
            if !call.is_nested {
                projection.add(self.outermost_calls.row_mut(row), costs);
            }
        }
    }

    fn site(&self, instruction: Option<InstructionId>) -> Option<Location> {
        instruction.map(|instruction| self.instruction_locations[instruction.index()])
    }

    fn add_contexts(&mut self, profile: &Profile) {
        for context in &profile.contexts {
            let origin = match context.origin {
                model::Origin::Root => Origin::Root,
                model::Origin::Shared => Origin::Inferred,
                model::Origin::Call { caller, site } => {
                    Origin::Call { caller: caller.0, site: self.site(site) }
                }
            };
            let frame = context.function.map(|function| self.functions[function.index()]);
            self.contexts.push(Context { frame, origin });
        }
    }

    fn add_executions(&mut self, profile: &Profile, projection: &Projection) {
        let blocks = profile.blocks.iter().map(|&block| self.add_block(profile, projection, block));
        let blocks: Vec<Range<u32>> = blocks.collect();
        self.runs.extend(profile.executions.iter().map(|executions| Run {
            context: executions.context.0,
            units: blocks[executions.block.index()].clone(),
            count: executions.count,
        }));
    }

    /// One unit for each run of instructions in the block that have one location.
    fn add_block(
        &mut self,
        profile: &Profile,
        projection: &Projection,
        block: model::Block,
    ) -> Range<u32> {
        let (first, units) = (self.units.len(), &mut self.units);
        for row in block.rows() {
            let location = self.instruction_locations[row];
            if units.keys()[first..].last() != Some(&location) {
                units.push(location);
            }
            projection.add(units.row_mut(units.len() - 1), profile.instructions.row(row));
        }
        first as u32..units.len() as u32
    }

    /// An extra is a run of a unit that costs one of its event.
    fn add_extras(&mut self, profile: &Profile, projection: &Projection) {
        let width = profile.width();
        let mut ones = Table::zeroed(width, width);
        (0..width).for_each(|column| ones.row_mut(column)[column] = 1);
        let ones = projection.table(&ones);

        let mut known = FxHashMap::default();
        for extra in profile.extras.iter().filter(|extra| has_cost(ones.row(extra.column.into()))) {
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
