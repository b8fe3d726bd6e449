//! Builds what a Cachegrind or Callgrind file holds, one owner after another.

use std::collections::BTreeMap;

use emul_cachesim::Event;
use emul_callgraph::FunctionId;
use emul_emulator::{BlockId, CallCounts, Counts, Executions, InstructionId, JumpCounts};
use emul_profile::{self as file, Format, NameId, Position, Positions, Profile, Site};
use rustc_hash::FxHashMap;

use super::owners::{Entry, Owner, Owners};
use super::places::{Place, Places};
use super::{Columns, FileNames, Renumbering};
use crate::code::{Code, Location};
use crate::{Settings, ToolKind};

/// Also gives the function that each of the profile's entries stands for.
pub(super) fn build(
    counts: &Counts,
    places: &Places,
    columns: &Columns,
    code: &mut Code,
    settings: &Settings,
) -> (Profile, Vec<FunctionId>) {
    let (format, owners) = match settings.tool {
        ToolKind::Callgrind => {
            let is_skipped = |function| code.functions[function].is_skipped;
            (Format::Callgrind, Owners::by_function(counts, &places.is_live, is_skipped))
        }
        _ => (Format::Cachegrind, Owners::single(counts)),
    };
    let mut profile = Profile::new(format, columns.describe());
    profile.positions =
        Positions { address: settings.output.addresses, line: settings.output.lines };
    let mut builder = Builder {
        slot_of_place: slots(places, profile.positions),
        row_of_slot: vec![0; places.all.len()],
        first_row: 0,
        block_counts: vec![0; counts.blocks.len()],
        entries: FxHashMap::default(),
        plain_entries: Renumbering::new(code.functions.len()),
        functions: Vec::new(),
        files: FileNames::new(code),
        counts,
        places,
        columns,
        code,
        profile,
    };
    builder.add_owners(&owners);
    (builder.profile, builder.functions)
}

/// Neighbouring places that are written alike share a slot, and so a row of costs.
fn slots(places: &Places, positions: Positions) -> Vec<u32> {
    let alike = |a: &Place, b: &Place| {
        !positions.address && a.function == b.function && a.source.line == b.source.line
    };
    let runs = places.all.chunk_by(alike).zip(0..);
    runs.flat_map(|(run, slot)| std::iter::repeat_n(slot, run.len())).collect()
}

struct Builder<'a> {
    counts: &'a Counts,
    places: &'a Places,
    columns: &'a Columns,
    code: &'a mut Code,
    profile: Profile,
    slot_of_place: Vec<u32>,
    /// One more than the slot's latest row of costs.
    row_of_slot: Vec<u32>,
    /// Rows before this one belong to earlier owners.
    first_row: usize,
    /// All zero between owners.
    block_counts: Vec<u64>,
    /// Where each entry begins.
    entries: FxHashMap<Entry<'a>, Site>,
    plain_entries: Renumbering<file::FunctionId>,
    functions: Vec<FunctionId>,
    files: FileNames,
}

impl<'a> Builder<'a> {
    fn add_owners(&mut self, owners: &Owners<'a>) {
        let counts = self.counts;
        let executions = owners.group(&counts.executions, |row| row.context);
        let extras = owners.group(&counts.extras, |row| row.context);
        let calls = owners.group(&counts.calls, |row| row.caller);
        let jumps = owners.group(&counts.jumps, |row| row.context);
        for (index, &owner) in owners.all.iter().enumerate() {
            self.first_row = self.profile.costs.len();
            let blocks = self.merge(executions.of(index));
            self.add_blocks(owner, &blocks);
            for extra in extras.of(index) {
                let row = self.row(owner, extra.instruction);
                self.columns.add(self.profile.costs.row_mut(row), extra.event, extra.amount);
            }
            if owner.entry.is_some() {
                self.add_calls(owner, calls.of(index), owners);
                self.add_jumps(owner, jumps.of(index), &blocks);
            }
        }
        let Profile { costs, calls, .. } = &mut self.profile;
        (0..costs.len()).for_each(|row| self.columns.fill_total(costs.row_mut(row)));
        (0..calls.len()).for_each(|row| self.columns.fill_total(calls.row_mut(row)));
    }

    /// Adds up the contexts of one owner, so that each block is walked once.
    fn merge(&mut self, rows: impl Iterator<Item = &'a Executions>) -> Vec<(BlockId, u64)> {
        let mut blocks = Vec::new();
        for row in rows {
            let count = &mut self.block_counts[row.block.0 as usize];
            if *count == 0 {
                blocks.push(row.block);
            }
            *count += row.count;
        }
        let take =
            |block: BlockId| (block, std::mem::take(&mut self.block_counts[block.0 as usize]));
        blocks.into_iter().map(take).collect()
    }

    fn add_blocks(&mut self, owner: Owner<'a>, blocks: &[(BlockId, u64)]) {
        for (id, count) in instructions_of(self.counts, blocks) {
            let row = self.row(owner, id);
            let instruction = &self.counts.instructions[id.0 as usize];
            self.columns.add_executions(self.profile.costs.row_mut(row), instruction, count);
        }
    }

    fn add_calls(
        &mut self,
        owner: Owner<'a>,
        calls: impl Iterator<Item = &'a CallCounts>,
        owners: &Owners<'a>,
    ) {
        let mut rows = FxHashMap::default();
        for call in calls {
            let callee = owners.index_of(call.callee);
            let (Owner { entry: Some(entry), call_site: None }, Some(site)) =
                (owners.all[callee], owner.call_site.or(call.site))
            else {
                continue;
            };
            let row = *rows.entry((self.places.index_of(site), callee)).or_insert_with(|| {
                let (from, to) = (self.site(owner, self.places.of(site)), self.entry(entry));
                self.profile.calls.push(file::Call { from, to, count: 0 });
                self.profile.calls.len() - 1
            });
            self.profile.calls.key_mut(row).count += call.calls;
            for (&event, &amount) in self.counts.events.iter().zip(&call.inclusive) {
                self.columns.add(self.profile.calls.row_mut(row), event, amount);
            }
        }
    }

    fn add_jumps(
        &mut self,
        owner: Owner<'a>,
        jumps: impl Iterator<Item = &'a JumpCounts>,
        blocks: &[(BlockId, u64)],
    ) {
        let (counts, places) = (self.counts, self.places);
        let mut taken: BTreeMap<(usize, Location), u64> = BTreeMap::new();
        for jump in jumps.filter(|_| owner.call_site.is_none()) {
            let object = counts.instructions[jump.from.0 as usize].object;
            let target = self.code.binaries.locate(object, jump.to);
            *taken.entry((places.index_of(jump.from), target)).or_default() += jump.taken;
        }
        if taken.is_empty() {
            return;
        }
        let mut tested: FxHashMap<usize, u64> = FxHashMap::default();
        for (id, count) in instructions_of(counts, blocks) {
            if counts.instructions[id.0 as usize].fixed_cost(Event::Bc) > 0 {
                *tested.entry(places.index_of(id)).or_default() += count;
            }
        }
        for ((source, target), taken) in taken {
            let Some(target) = places.from(target) else { continue };
            let (from, to) = (self.site(owner, &places.all[source]), self.site(owner, target));
            let executed = tested.get(&source).copied();
            self.profile.jumps.push(file::Jump { from, to, taken, executed });
        }
    }

    /// The row of the current owner that an instruction's costs go to.
    fn row(&mut self, owner: Owner<'a>, instruction: InstructionId) -> usize {
        let place = self.places.index_of(owner.call_site.unwrap_or(instruction));
        let slot = self.slot_of_place[place] as usize;
        if self.row_of_slot[slot] as usize <= self.first_row {
            let site = self.site(owner, &self.places.all[place]);
            self.profile.costs.push(site);
            self.row_of_slot[slot] = self.profile.costs.len() as u32;
        }
        self.row_of_slot[slot] as usize - 1
    }

    fn site(&mut self, owner: Owner<'a>, place: &Place) -> Site {
        let function = match owner.entry {
            Some(entry) => self.entry(entry).function,
            None => self.plain_entry(place.function),
        };
        Site { function, position: self.position(place) }
    }

    fn position(&mut self, place: &Place) -> Position {
        let (file, line) =
            self.files.file_and_line(place.source.line, self.code, &mut self.profile.names);
        Position { address: place.location.address, file, line }
    }

    fn plain_entry(&mut self, function: FunctionId) -> file::FunctionId {
        self.plain_entries.get(function.0).unwrap_or_else(|| {
            let entry = self.entry(Entry { function, recursion: 1, callers: &[] });
            self.plain_entries.set(function.0, entry.function)
        })
    }

    fn entry(&mut self, entry: Entry<'a>) -> Site {
        if let Some(&site) = self.entries.get(&entry) {
            return site;
        }
        let start = self.code.functions[entry.function].start;
        let position = self.places.from(start).map(|it| self.position(it)).unwrap_or_default();
        let name = self.entry_name(entry);
        let names = &mut self.profile.names;
        let path = self.code.binaries.path(start.binary);
        let object = path.map_or(NameId::UNKNOWN, |path| names.intern_path(path));
        let function = file::Function { object, file: position.file, name: names.intern(name) };
        let site = Site { function: self.profile.intern_function(function), position };
        self.functions.resize(self.profile.functions().len(), entry.function);
        self.entries.insert(entry, site);
        site
    }

    fn entry_name(&mut self, entry: Entry) -> String {
        let mut name = self.code.name(entry.function).to_owned();
        if entry.recursion > 1 {
            name += &format!("'{}", entry.recursion);
        }
        for &caller in entry.callers {
            name.push('\'');
            name += self.code.name(caller);
        }
        name
    }
}

fn instructions_of(
    counts: &Counts,
    blocks: &[(BlockId, u64)],
) -> impl Iterator<Item = (InstructionId, u64)> {
    blocks.iter().flat_map(|&(block, count)| {
        let block = counts.blocks[block.0 as usize];
        (block.first.0..block.first.0 + block.length).map(move |id| (InstructionId(id), count))
    })
}
