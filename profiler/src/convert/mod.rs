//! From the emulator's counts to a profile and its companion.
//!
//! This is part of every run's time, and a large program has millions of instructions and rows.
//! So everything is indexed by dense ids, and a name is looked at only once.

mod columns;
mod companion;
mod owners;
mod places;
mod profile;

use emul_callgraph::FunctionId;
use emul_emulator::{ContextOrigin, Counts};
use emul_profile::{Companion, Profile};

use crate::code::Code;
use crate::messages::Totals;
use crate::{Dialect, Settings};
use columns::Columns;
pub(crate) use columns::file_order;
use places::Places;

/// The counts between two dumps, with names.
#[derive(Clone)]
pub(crate) struct Part {
    pub profile: Profile,
    pub companion: Option<Companion>,
}

/// What the summary needs to know about all the parts so far.
#[derive(Default)]
pub(crate) struct Tally {
    pub totals: Totals,
    /// Each function's own cycles, or instructions if there are none, by [`FunctionId`].
    own_costs: Vec<u64>,
    /// Instructions executed in contexts that stand for several call paths.
    pub in_shared_contexts: u64,
    /// Instructions executed that the cycle model priced by default.
    pub unpriced: u64,
}

impl Tally {
    /// The costliest first.
    pub(crate) fn costliest(&self, count: usize) -> Vec<(FunctionId, u64)> {
        let costs = (0..).map(FunctionId).zip(self.own_costs.iter().copied());
        let mut costs: Vec<_> = costs.filter(|&(_, cost)| cost > 0).collect();
        costs.sort_unstable_by_key(|&(function, cost)| (std::cmp::Reverse(cost), function));
        costs.truncate(count);
        costs
    }
}

pub(crate) fn convert(
    counts: Counts,
    code: &mut Code,
    settings: &Settings,
    tally: &mut Tally,
) -> Part {
    let places = Places::new(&counts, code);
    let columns = Columns::of_profile(&counts.events, settings);
    let (profile, functions) = profile::build(&counts, &places, &columns, code, settings);

    let totals = profile.totals();
    columns.events().for_each(|(column, event)| tally.totals.add(event, totals[column]));
    tally.own_costs.resize(code.functions.len(), 0);
    for (site, costs) in profile.costs.iter() {
        tally.own_costs[functions[site.function.index()].0 as usize] += costs[columns.leading()];
    }
    tally.in_shared_contexts += instructions_in_shared_contexts(&counts);
    tally.unpriced += unpriced_instructions(&counts);

    let companion = (settings.dialect == Dialect::Emul).then(|| {
        let columns = Columns::of_companion(&counts.events, settings);
        companion::build(counts, &places, &columns, code)
    });
    Part { profile, companion }
}

fn instructions_in_shared_contexts(counts: &Counts) -> u64 {
    let shared = counts.executions.iter().filter(|executions| {
        counts.contexts[executions.context.0 as usize].origin == ContextOrigin::Shared
    });
    shared.map(|it| it.count * u64::from(counts.blocks[it.block.0 as usize].length)).sum()
}

fn unpriced_instructions(counts: &Counts) -> u64 {
    if !counts.instructions.iter().any(|instruction| instruction.estimated) {
        return 0;
    }
    let in_block = |block: emul_emulator::Block| {
        let instructions = &counts.instructions[block.first.0 as usize..][..block.length as usize];
        instructions.iter().filter(|instruction| instruction.estimated).count() as u64
    };
    counts.executions.iter().map(|it| it.count * in_block(counts.blocks[it.block.0 as usize])).sum()
}

/// A table from one kind of dense id to another, filled in as ids are met.
struct Renumbering<New>(Vec<Option<New>>);

impl<New: Copy> Renumbering<New> {
    fn new(ids: usize) -> Self {
        Self(vec![None; ids])
    }

    fn get(&self, old: u32) -> Option<New> {
        self.0[old as usize]
    }

    fn set(&mut self, old: u32, new: New) -> New {
        *self.0[old as usize].insert(new)
    }

    fn get_or(&mut self, old: u32, make: impl FnOnce() -> New) -> New {
        *self.0[old as usize].get_or_insert_with(make)
    }
}

/// Copies the names of source files into a profile's or a companion's own table.
struct FileNames(Renumbering<emul_profile::NameId>);

impl FileNames {
    fn new(code: &Code) -> Self {
        Self(Renumbering::new(code.sources.names.iter().len()))
    }

    fn file_and_line(
        &mut self,
        line: Option<emul_symbols::SourceLine>,
        code: &Code,
        names: &mut emul_profile::Names,
    ) -> (emul_profile::NameId, u32) {
        line.map_or((emul_profile::NameId::UNKNOWN, 0), |it| {
            (self.0.get_or(it.file.0, || names.intern(&code.sources.names[it.file])), it.line)
        })
    }
}
