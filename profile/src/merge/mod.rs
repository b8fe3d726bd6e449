//! Sums profiles one at a time. Memory grows with the distinct sites, not with the profiles.

mod companions;

use std::collections::hash_map::Entry;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::flat::{Call, Function, FunctionId, Jump, Site};
use crate::{
    Estimates, Events, FlatProfile, Format, Header, Position, Positions, Table, model_difference,
};
pub(crate) use companions::CompanionMerger;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MergeError {
    #[error("it is a {0:?} profile, and those before it are not")]
    Format(Format),
    #[error("it counts {found}, but those before it count {expected}")]
    Events { expected: String, found: String },
    #[error("the sum is past the limit of 2^64")]
    Overflow,
}

pub struct Merger {
    sum: FlatProfile,
    totals: Vec<u64>,
    /// Both by function.
    cost_rows: Index<Position>,
    call_rows: Index<(Position, Site)>,
    jump_rows: FxHashMap<(Site, Site, bool), usize>,
    model_difference: Option<String>,
}

impl Merger {
    /// The sum grows in the first profile's memory.
    pub fn new(mut first: FlatProfile) -> Self {
        let (totals, mut cost_rows) = (first.totals(), Index::default());
        first.costs.join_rows(|site, unused| {
            *cost_rows.entry(site.function.index(), site.position).or_insert(unused)
        });
        let calls = std::mem::replace(&mut first.calls, Table::new(totals.len()));
        let (jumps, columns) =
            (std::mem::take(&mut first.jumps), Columns((0..totals.len()).collect()));
        first.summary = None;
        let mut merger = Merger {
            sum: first,
            totals,
            cost_rows,
            call_rows: Index::default(),
            jump_rows: FxHashMap::default(),
            model_difference: None,
        };
        merger.add_transfers(&calls, &jumps, &columns, |site| site);
        merger
    }

    pub fn add(&mut self, profile: &FlatProfile) -> Result<(), MergeError> {
        if profile.format != self.sum.format {
            return Err(MergeError::Format(profile.format));
        }
        let columns = Columns::matching(&self.sum.events, &profile.events)?;
        for (&column, total) in columns.0.iter().zip(profile.totals()) {
            let sum = &mut self.totals[column];
            *sum = sum.checked_add(total).ok_or(MergeError::Overflow)?;
        }
        if self.model_difference.is_none() {
            self.model_difference =
                model_difference(&self.sum.header.descriptions, &profile.header.descriptions);
        }
        keep_what_is_common(&mut self.sum.header, &profile.header);
        let Positions { address, line } = self.sum.positions;
        self.sum.positions = Positions {
            address: address && profile.positions.address,
            line: line || profile.positions.line,
        };
        self.add_rows(profile, &columns);
        Ok(())
    }

    /// The sum, and how the machine models of its profiles differ, if they do.
    pub fn finish(self) -> (FlatProfile, Option<String>) {
        (self.sum, self.model_difference)
    }

    fn add_rows(&mut self, profile: &FlatProfile, columns: &Columns) {
        let names = self.sum.names.intern_all(&profile.names);
        let functions = profile.functions().iter().map(|&Function { object, file, name }| {
            let [object, file, name] = [object, file, name].map(|id| names[id.index()]);
            self.sum.intern_function(Function { object, file, name })
        });
        let functions: Vec<FunctionId> = functions.collect();
        let translate = |Site { function, position }| Site {
            function: functions[function.index()],
            position: Position { file: names[position.file.index()], ..position },
        };

        for (&site, costs) in profile.costs.iter() {
            let site = translate(site);
            let entry = self.cost_rows.entry(site.function.index(), site.position);
            let row = row_for(entry, &mut self.sum.costs, site);
            columns.add(self.sum.costs.row_mut(row), costs);
        }
        self.add_transfers(&profile.calls, &profile.jumps, columns, translate);
    }

    fn add_transfers(
        &mut self,
        calls: &Table<Call>,
        jumps: &[Jump],
        columns: &Columns,
        translate: impl Fn(Site) -> Site,
    ) {
        for (call, costs) in calls.iter() {
            let (from, to) = (translate(call.from), translate(call.to));
            let calls = &mut self.sum.calls;
            let entry = self.call_rows.entry(from.function.index(), (from.position, to));
            let row = row_for(entry, calls, Call { from, to, count: 0 });
            add_count(&mut calls.key_mut(row).count, call.count);
            columns.add(calls.row_mut(row), costs);
        }
        for jump in jumps {
            self.add_jump(Jump { from: translate(jump.from), to: translate(jump.to), ..*jump });
        }
    }

    fn add_jump(&mut self, jump: Jump) {
        match self.jump_rows.entry((jump.from, jump.to, jump.executed.is_some())) {
            Entry::Vacant(entry) => {
                entry.insert(self.sum.jumps.len());
                self.sum.jumps.push(jump);
            }
            Entry::Occupied(entry) => {
                let sum = &mut self.sum.jumps[*entry.get()];
                add_count(&mut sum.taken, jump.taken);
                sum.executed = sum.executed.zip(jump.executed).map(|(a, b)| a.saturating_add(b));
            }
        }
    }
}

fn keep_what_is_common(sum: &mut Header, other: &Header) {
    const OTHERS: &str = " (and other commands)";
    if sum.command != other.command && !sum.command.ends_with(OTHERS) {
        sum.command += OTHERS;
    }
    sum.creator = None;
    sum.part = None;
    sum.pid = sum.pid.filter(|_| sum.pid == other.pid);
    sum.thread = sum.thread.filter(|_| sum.thread == other.thread);
    let estimates = Estimates::sum([&*sum, other].into_iter().filter_map(Estimates::of));
    sum.descriptions.retain(|ours| ours.is_of_model() || other.descriptions.contains(ours));
    estimates.iter().for_each(|estimates| estimates.record_in(sum));
}

/// Finds rows by a key within a group. Rows come group by group, so a small table for each stays
/// in the host's caches, where one for millions of rows would miss every time.
struct Index<Key>(Vec<FxHashMap<Key, u32>>);

impl<Key> Default for Index<Key> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<Key: Eq + Hash> Index<Key> {
    fn entry(&mut self, group: usize, key: Key) -> Entry<'_, Key, u32> {
        if self.0.len() <= group {
            self.0.resize_with(group + 1, FxHashMap::default);
        }
        self.0[group].entry(key)
    }
}

/// For each column of a profile, its column in the sum.
struct Columns(Vec<usize>);

impl Columns {
    fn matching(sum: &Events, other: &Events) -> Result<Self, MergeError> {
        let columns: Option<Vec<_>> = other.columns.iter().map(|e| sum.column(&e.name)).collect();
        let list = |events: &Events| {
            events.columns.iter().map(|event| &*event.name).collect::<Vec<_>>().join(" ")
        };
        let columns = columns.filter(|columns| columns.len() == sum.columns.len());
        columns
            .map(Columns)
            .ok_or_else(|| MergeError::Events { expected: list(sum), found: list(other) })
    }

    fn add(&self, sum: &mut [u64], costs: &[u64]) {
        self.0.iter().zip(costs).for_each(|(&column, &cost)| add_count(&mut sum[column], cost));
    }
}

fn add_count(sum: &mut u64, count: u64) {
    *sum = sum.saturating_add(count);
}

/// The row that an entry points to, appended under `key` if there is none yet.
fn row_for<Id, Key>(entry: Entry<Id, u32>, table: &mut Table<Key>, key: Key) -> usize {
    *entry.or_insert_with(|| {
        table.push(key);
        table.len() as u32 - 1
    }) as usize
}
