//! A profile as its two files hold it, and the way from those to the model.

use rustc_hash::FxHashMap;

use crate::flat::EntryName;
use crate::model::{Call, ContextId, FunctionId};
use crate::{FlatProfile, Format, NameId, Names, Profile, Sums, Table};

#[derive(Clone, Debug)]
pub struct Stored {
    pub flat: FlatProfile,
    /// The model, less what only `flat` stores: its header, format and events.
    pub companion: Option<Profile>,
}

/// A function's name, object and file.
type FunctionKey = [NameId; 3];

impl Stored {
    pub fn into_profile(self) -> Profile {
        let Stored { mut flat, companion } = self;
        let Some(mut profile) = companion else { return Profile::import(flat) };
        let mut names = std::mem::take(&mut flat.names);
        let entries = entries_of(&flat, &mut names);
        // Reports break ties by id. The file's order depends on names alone, and the run's does not.
        renumber_names(&mut profile, names);
        sort_functions(&mut profile, &entries);
        let lacks_levels = profile.contexts.iter().any(|context| context.recursion == 0);
        if lacks_levels && flat.format == Format::Callgrind {
            recover_nested_calls(&mut profile, &flat, &entries);
        }
        let FlatProfile { format, header, events, positions, .. } = flat;
        Profile { format, header, events, positions, ..profile }
    }
}

/// For each of the file's entries, its function and whether it is a nested frame of that.
fn entries_of(flat: &FlatProfile, names: &mut Names) -> Vec<(FunctionKey, bool)> {
    let entries = flat.functions().iter().map(|entry| {
        let spelled = names.bytes(entry.name).to_vec();
        let EntryName { function, recursion, .. } = EntryName::parse(&spelled);
        ([names.intern(function), entry.object, entry.file], recursion > 1)
    });
    entries.collect()
}

fn key_of(profile: &Profile, function: FunctionId) -> FunctionKey {
    let function = profile.functions[function.index()];
    [function.name, profile.objects[function.object.index()].path, function.file]
}

fn renumber_names(profile: &mut Profile, mut names: Names) {
    let ids = names.intern_all(&profile.names);
    profile.names = names;
    let Profile { objects, sources, functions, inlined_calls, instructions, contexts, .. } =
        profile;
    (objects.iter_mut().map(|it| &mut it.path))
        .chain(sources.iter_mut().map(|it| &mut it.path))
        .chain(functions.iter_mut().flat_map(|it| [&mut it.name, &mut it.file]))
        .chain(inlined_calls.iter_mut().flat_map(|it| [&mut it.callee, &mut it.file]))
        .chain(instructions.keys_mut().iter_mut().map(|it| &mut it.file))
        .chain(contexts.iter_mut().flat_map(|it| &mut it.callers))
        .for_each(|name| *name = ids[name.index()]);
}

fn sort_functions(profile: &mut Profile, entries: &[(FunctionKey, bool)]) {
    let ranks: FxHashMap<_, _> =
        entries.iter().map(|it| it.0).zip(0..entries.len()).rev().collect();
    let mut order: Vec<_> = (0..profile.functions.len() as u32).map(FunctionId).collect();
    order.sort_by_cached_key(|&id| ranks.get(&key_of(profile, id)).unwrap_or(&usize::MAX));
    let mut ids = order.clone();
    order.iter().zip(0..).for_each(|(old, new)| ids[old.index()] = FunctionId(new));
    profile.functions = order.iter().map(|old| profile.functions[old.index()]).collect();
    (profile.instructions.keys_mut().iter_mut().map(|it| &mut it.function))
        .chain(profile.contexts.iter_mut().flat_map(|it| &mut it.function))
        .for_each(|function| *function = ids[function.index()]);
}

/// The first release's companions do not say which calls are recursive, but their files do for each
/// pair of functions. That much of the pair's cost is moved, in proportion, to rows that are marked.
fn recover_nested_calls(
    profile: &mut Profile,
    flat: &FlatProfile,
    entries: &[(FunctionKey, bool)],
) {
    let width = profile.width();
    let columns = profile.columns.columns.iter().map(|event| flat.events.column(&event.name));
    let columns: Vec<_> = columns.collect();
    let mut nested = Sums::new(width);
    for (call, costs) in flat.calls.iter() {
        let [caller, callee] = [call.from, call.to].map(|end| entries[end.function.index()]);
        if callee.1 {
            let costs: Vec<_> = columns.iter().map(|at| at.map_or(0, |at| costs[at])).collect();
            nested.add([caller.0, callee.0], &costs);
        }
    }

    let key = |id: ContextId| Some(key_of(profile, profile.contexts[id.index()].function?));
    let pair = |call: &Call| nested.row_of(&[key(call.caller)?, key(call.callee)?]);
    let pairs: Vec<_> = profile.calls.keys().iter().map(pair).collect();
    let mut nested = nested.into_table();
    let mut wholes = vec![0u128; nested.len() * width];
    for (row, pair) in pairs.iter().enumerate().filter_map(|(row, pair)| Some((row, (*pair)?))) {
        let sums = wholes[pair * width..].iter_mut();
        sums.zip(profile.calls.row(row)).for_each(|(sum, &cost)| *sum += u128::from(cost));
    }
    let mut calls = Table::new(width);
    for ((&call, costs), pair) in profile.calls.iter().zip(&pairs) {
        calls.push(Call { is_nested: false, ..call }).copy_from_slice(costs);
        let Some(pair) = *pair else { continue };
        let outer = calls.len() - 1;
        calls.push(Call { count: 0, is_nested: true, ..call });
        for (column, &cost) in costs.iter().enumerate() {
            let left = &mut nested.row_mut(pair)[column];
            let whole = &mut wholes[pair * width + column];
            let moved = (u128::from(*left).min(*whole) * u128::from(cost) / (*whole).max(1)) as u64;
            (*left, *whole) = (*left - moved, *whole - u128::from(cost));
            calls.row_mut(outer)[column] -= moved;
            calls.row_mut(outer + 1)[column] = moved;
        }
    }
    profile.calls = calls;
}
