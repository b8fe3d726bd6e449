//! Projects the model on to what a Cachegrind or Callgrind file holds.
//!
//! Such a file knows no stacks, so all the contexts of one `fn=` *entry* are summed. This is part
//! of every run's time, and a large program has millions of rows. So entries are taken one after
//! another, each walks a block only once, and everything is indexed by dense ids.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{BlockId, Context, ContextId, Executions, FunctionId, Jump, Profile};
use crate::flat::{self, EntryName, Site};
use crate::{FlatProfile, Format, NameId, Position};

/// One of the entries that Callgrind makes of a function: `f`, `f'2`, `f'2'main`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Entry {
    function: FunctionId,
    recursion: u16,
    callers: Option<NameId>,
}

impl Profile {
    pub fn flatten(&self) -> FlatProfile {
        self.flatten_with_functions().0
    }

    /// Also gives the function that each row of costs is charged to.
    pub fn flatten_with_functions(&self) -> (FlatProfile, Vec<FunctionId>) {
        let mut flat = FlatProfile::new(self.format, self.events.clone());
        (flat.header, flat.positions) = (self.header.clone(), self.positions);
        let (slot_of_instruction, slots) = self.slots();
        let mut projector = Projector {
            profile: self,
            flat,
            charged: Vec::new(),
            factors: self.factors(),
            slot_of_instruction,
            row_of_slot: vec![0; slots],
            first_row: 0,
            block_counts: vec![0; self.blocks.len()],
            names: vec![None; self.names.ids().len()],
            starts: FxHashMap::default(),
        };
        projector.add_entries(&Entries::of(self));
        (projector.flat, projector.charged)
    }

    /// Instructions that are written alike share a slot, and so a row of costs. Gives the slot of
    /// each, and how many there are.
    fn slots(&self) -> (Vec<u32>, usize) {
        let key = |it: &super::Instruction| {
            (it.function, it.file, it.line, if self.positions.address { it.address } else { 0 })
        };
        let mut known = FxHashMap::default();
        let mut slots = Vec::with_capacity(self.instructions.len());
        for alike in self.instructions.keys().chunk_by(|a, b| key(a) == key(b)) {
            let unused = known.len() as u32;
            let slot = *known.entry(key(&alike[0])).or_insert(unused);
            slots.extend(std::iter::repeat_n(slot, alike.len()));
        }
        (slots, known.len())
    }

    /// For each column, the events that it is a part of, and how many times.
    fn factors(&self) -> Vec<Vec<(usize, u64)>> {
        let mut factors = vec![Vec::new(); self.width()];
        for (index, event) in self.events.columns.iter().enumerate() {
            for (factor, column) in self.columns.terms(&event.name).unwrap_or_default() {
                factors[column].push((index, factor));
            }
        }
        factors
    }
}

struct Entries {
    /// The first is `None`, under which an instruction is charged to the function that contains it.
    all: Vec<Option<Entry>>,
    /// Indexes `all`.
    of_context: Vec<u32>,
}

impl Entries {
    fn of(profile: &Profile) -> Self {
        let (mut all, mut ids) = (vec![None], FxHashMap::default());
        let id = |&Context { function, recursion, callers, .. }| {
            let Some(function) = function.filter(|_| profile.format == Format::Callgrind) else {
                return 0;
            };
            let entry = Entry { function, recursion, callers };
            *ids.entry(entry).or_insert_with(|| {
                all.push(Some(entry));
                all.len() as u32 - 1
            })
        };
        let of_context = profile.contexts.iter().map(id).collect();
        Self { all, of_context }
    }

    fn index_of(&self, context: ContextId) -> usize {
        self.of_context[context.index()] as usize
    }

    /// A counting sort.
    fn group<Row>(&self, rows: &[Row], context: impl Fn(&Row) -> ContextId) -> Groups {
        let mut starts = vec![0; self.all.len() + 2];
        rows.iter().for_each(|row| starts[self.index_of(context(row)) + 2] += 1);
        (1..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let mut order = vec![0; rows.len()];
        for (row, index) in rows.iter().zip(0..) {
            let next = &mut starts[self.index_of(context(row)) + 1];
            order[*next] = index;
            *next += 1;
        }
        Groups { order, starts }
    }
}

/// The numbers of some rows, sorted by entry.
struct Groups {
    order: Vec<u32>,
    /// Where each entry begins in `order`.
    starts: Vec<usize>,
}

impl Groups {
    fn of(&self, entry: usize) -> impl Iterator<Item = usize> {
        self.order[self.starts[entry]..self.starts[entry + 1]].iter().map(|&row| row as usize)
    }
}

/// A function, in the model and in its projection.
type Charged = (FunctionId, flat::FunctionId);

struct Projector<'a> {
    profile: &'a Profile,
    flat: FlatProfile,
    /// By row of costs.
    charged: Vec<FunctionId>,
    factors: Vec<Vec<(usize, u64)>>,
    slot_of_instruction: Vec<u32>,
    /// One more than the slot's latest row of costs.
    row_of_slot: Vec<u32>,
    /// Rows before this one belong to earlier entries.
    first_row: usize,
    /// All zero between entries.
    block_counts: Vec<u64>,
    /// The projection's id for each name that it has needed so far.
    names: Vec<Option<NameId>>,
    starts: FxHashMap<Entry, Site>,
}

impl Projector<'_> {
    fn add_entries(&mut self, entries: &Entries) {
        let profile = self.profile;
        let executions = entries.group(&profile.executions, |row| row.context);
        let extras = entries.group(&profile.extras, |row| row.context);
        let calls = entries.group(profile.calls.keys(), |row| row.caller);
        let jumps = entries.group(&profile.jumps, |row| row.context);
        let fixed_costs = profile.instructions.map_costs(|costs| {
            let mut row = vec![0; self.flat.costs.width()];
            project(&mut row, costs, &self.factors);
            Vec::from_iter(row.into_iter().enumerate().filter(|&(_, cost)| cost != 0))
        });
        for (index, &entry) in entries.all.iter().enumerate() {
            let function = entry.map(|entry| (entry.function, self.start(entry).function));
            self.first_row = self.flat.costs.len();
            let blocks = self.sum_blocks(executions.of(index).map(|row| profile.executions[row]));
            for (instruction, count) in instructions_of(profile, &blocks) {
                let row = self.row(function, instruction);
                add_terms(self.flat.costs.row_mut(row), &fixed_costs[instruction], count);
            }
            for extra in extras.of(index).map(|row| profile.extras[row]) {
                let row = self.row(function, extra.instruction.index());
                let factors = &self.factors[usize::from(extra.column)];
                add_terms(self.flat.costs.row_mut(row), factors, extra.amount);
            }
            if let Some((_, function)) = function {
                self.add_calls(function, calls.of(index), entries);
                self.add_jumps(function, jumps.of(index).map(|row| profile.jumps[row]), &blocks);
            }
        }
    }

    fn sum_blocks(&mut self, rows: impl Iterator<Item = Executions>) -> Vec<(BlockId, u64)> {
        let mut blocks = Vec::new();
        for row in rows {
            let count = &mut self.block_counts[row.block.index()];
            if *count == 0 {
                blocks.push(row.block);
            }
            *count += row.count;
        }
        let take = |block: BlockId| (block, std::mem::take(&mut self.block_counts[block.index()]));
        blocks.into_iter().map(take).collect()
    }

    fn add_calls(
        &mut self,
        function: flat::FunctionId,
        calls: impl Iterator<Item = usize>,
        entries: &Entries,
    ) {
        let (profile, mut rows) = (self.profile, FxHashMap::default());
        for (call, costs) in calls.map(|row| (profile.calls.keys()[row], profile.calls.row(row))) {
            let callee = entries.index_of(call.callee);
            let Some((entry, site)) = entries.all[callee].zip(call.site) else { continue };
            let slot = self.slot_of_instruction[site.index()];
            let row = *rows.entry((slot, callee)).or_insert_with(|| {
                let (from, to) = (self.site(function, site.index()), self.start(entry));
                self.flat.calls.push(flat::Call { from, to, count: 0 });
                self.flat.calls.len() - 1
            });
            self.flat.calls.key_mut(row).count += call.count;
            project(self.flat.calls.row_mut(row), costs, &self.factors);
        }
    }

    fn add_jumps(
        &mut self,
        function: flat::FunctionId,
        jumps: impl Iterator<Item = Jump>,
        blocks: &[(BlockId, u64)],
    ) {
        // Blocks overlap, so one address can be several instructions.
        let instructions = self.profile.instructions.keys();
        let address = |at: usize| (instructions[at].function, instructions[at].address);
        let mut sums = BTreeMap::new();
        for jump in jumps {
            let key = (address(jump.from.index()), jump.to);
            sums.entry(key).or_insert(Jump { taken: 0, ..jump }).taken += jump.taken;
        }
        if sums.is_empty() {
            return;
        }
        let mut reached: FxHashMap<_, u64> = FxHashMap::default();
        for (instruction, count) in instructions_of(self.profile, blocks) {
            *reached.entry(address(instruction)).or_default() += count;
        }
        for ((source, _), Jump { from, to, taken, is_conditional, .. }) in sums {
            let from = self.site(function, from.index());
            let to = Site { function, position: Position { file: self.name(to.file), ..to } };
            let executed = reached.get(&source).copied().filter(|_| is_conditional);
            self.flat.jumps.push(flat::Jump { from, to, taken, executed });
        }
    }

    /// The row of the current entry that an instruction's costs go to.
    #[inline(always)]
    fn row(&mut self, function: Option<Charged>, instruction: usize) -> usize {
        let slot = self.slot_of_instruction[instruction] as usize;
        if self.row_of_slot[slot] as usize <= self.first_row {
            self.add_row(function, instruction);
            self.row_of_slot[slot] = self.flat.costs.len() as u32;
        }
        self.row_of_slot[slot] as usize - 1
    }

    fn add_row(&mut self, function: Option<Charged>, instruction: usize) {
        let (charged, function) = function.unwrap_or_else(|| {
            let function = self.profile.instructions.keys()[instruction].function;
            (function, self.start(Entry { function, recursion: 1, callers: None }).function)
        });
        let site = self.site(function, instruction);
        self.flat.costs.push(site);
        self.charged.push(charged);
    }

    fn site(&mut self, function: flat::FunctionId, instruction: usize) -> Site {
        let super::Instruction { address, file, line, .. } =
            self.profile.instructions.keys()[instruction];
        Site { function, position: Position { address, file: self.name(file), line } }
    }

    /// An entry's first instruction.
    fn start(&mut self, entry: Entry) -> Site {
        if let Some(&site) = self.starts.get(&entry) {
            return site;
        }
        let Profile { names, functions, objects, .. } = self.profile;
        let super::Function { name, object, file, start: (address, line) } =
            functions[entry.function.index()];
        let callers = entry.callers.map(|callers| names.bytes(callers));
        let name = EntryName { function: names.bytes(name), recursion: entry.recursion, callers };
        let name = self.flat.names.intern(name.spell());
        let (object, file) = (self.name(objects[object.index()].path), self.name(file));
        let function = self.flat.intern_function(flat::Function { object, file, name });
        let site = Site { function, position: Position { address, file, line } };
        self.starts.insert(entry, site);
        site
    }

    fn name(&mut self, name: NameId) -> NameId {
        let intern = || self.flat.names.intern(self.profile.names.bytes(name));
        *self.names[name.index()].get_or_insert_with(intern)
    }
}

/// Adds costs by column to a row by event.
#[inline]
fn project(row: &mut [u64], costs: &[u64], factors: &[Vec<(usize, u64)>]) {
    costs.iter().zip(factors).for_each(|(&cost, factors)| add_terms(row, factors, cost));
}

/// Adds some events' amounts so many `times`.
#[inline(always)]
fn add_terms(row: &mut [u64], terms: &[(usize, u64)], times: u64) {
    for &(event, amount) in terms {
        row[event] = row[event].saturating_add(amount * times);
    }
}

fn instructions_of(
    profile: &Profile,
    blocks: &[(BlockId, u64)],
) -> impl Iterator<Item = (usize, u64)> {
    blocks.iter().flat_map(|&(block, count)| {
        profile.blocks[block.index()].rows().map(move |instruction| (instruction, count))
    })
}
