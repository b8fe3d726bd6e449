//! From the emulator's counts to the model of a profile.
//!
//! This is part of every run's time, and a large program has millions of instructions and rows.
//! So everything is indexed by dense ids, and a name is looked at only once.

mod builder;
mod columns;
mod late_frames;
mod places;
mod rounding;

use emul_callgraph::FunctionId;
use emul_emulator::Counts;
use emul_profile::{FlatProfile, Format, Positions, Profile, Stored};
use emul_report::highlights::Highlights;

use crate::code::Code;
use crate::messages::Totals;
use crate::{Dialect, Settings, ToolKind};
use columns::Columns;
pub(crate) use columns::file_order;

/// The counts between two dumps, with names.
pub(crate) type Part = Stored;

/// What the summary needs to know about all the parts so far.
#[derive(Default)]
pub(crate) struct Tally {
    pub totals: Totals,
    /// Each function's own cycles, or instructions if there are none, by [`FunctionId`].
    own_costs: Vec<u64>,
    pub highlights: Highlights,
    /// Instructions executed whose stacks come from samples.
    pub sampled: u64,
    /// Instructions executed that the cycle model priced by default.
    pub unpriced: u64,
}

impl Tally {
    fn add_totals(&mut self, flat: &FlatProfile, columns: &Columns) {
        let totals = flat.totals();
        for event in columns.events() {
            self.totals.add(event, flat.events.column(event.name()).map_or(0, |it| totals[it]));
        }
    }

    /// `charged` has the function that each row of costs is charged to.
    fn add_own_costs(&mut self, flat: &FlatProfile, charged: impl Iterator<Item = FunctionId>) {
        let leading = flat.events.column("Cy").unwrap_or(0);
        for (function, (_, costs)) in charged.zip(flat.costs.iter()) {
            self.own_costs[function.0 as usize] += costs[leading];
        }
    }

    /// The costliest first.
    pub(crate) fn costliest(&self) -> Vec<(FunctionId, u64)> {
        let costs = (0..).map(FunctionId).zip(self.own_costs.iter().copied());
        let mut costs: Vec<_> = costs.filter(|&(_, cost)| cost > 0).collect();
        costs.sort_unstable_by_key(|&(function, cost)| (std::cmp::Reverse(cost), function));
        costs
    }
}

pub(crate) fn convert(
    mut counts: Counts,
    code: &mut Code,
    settings: &Settings,
    tally: &mut Tally,
) -> Part {
    rounding::round(&mut counts, |function| code.functions[function].is_skipped);
    late_frames::add(&mut counts, code);
    tally.sampled += counts.sampled_instructions;
    tally.unpriced += unpriced_instructions(&counts);
    let columns = Columns::new(&counts.events, settings);
    let is_callgrind = settings.tool == ToolKind::Callgrind;
    let empty = Profile {
        format: if is_callgrind { Format::Callgrind } else { Format::Cachegrind },
        events: columns.listed(),
        positions: Positions { address: settings.output.addresses, line: settings.output.lines },
        ..Profile::new(columns.describe())
    };
    let (mut profile, functions) = builder::build(empty, counts, &columns, code);
    let (flat, charged) = profile.flatten_with_functions();
    tally.add_totals(&flat, &columns);
    // Valgrind's summary names no functions.
    let companion = (settings.dialect == Dialect::Emul).then(|| {
        tally.own_costs.resize(code.functions.len(), 0);
        tally.add_own_costs(&flat, charged.iter().map(|it| functions[it.index()]));
        profile.stamp_sources();
        profile
    });
    Part { flat, companion }
}

fn unpriced_instructions(counts: &Counts) -> u64 {
    if !counts.instructions.iter().any(|instruction| instruction.is_estimated()) {
        return 0;
    }
    let in_block = |block: emul_emulator::Block| {
        let instructions = &counts.instructions[block.first.0 as usize..][..block.length as usize];
        instructions.iter().filter(|instruction| instruction.is_estimated()).count() as u64
    };
    counts.executions.iter().map(|it| it.count * in_block(counts.blocks[it.block.0 as usize])).sum()
}
