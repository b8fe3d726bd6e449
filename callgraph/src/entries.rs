//! What Callgrind tells apart: a function at one level of recursion, under its nearest callers, in
//! one thread. Costs of different entries are never mixed, whatever becomes of their paths.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::{FunctionId, FunctionTraits, Site};

/// What every frame of a shadow stack inherits from its root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mode {
    pub collecting: bool,
    /// Set where threads are kept apart.
    pub thread: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct EntryId(pub u32);

impl EntryId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize / 2
    }

    /// Whether its function has a frame further down the stack. The lowest bit says so.
    pub(crate) fn is_nested(self) -> bool {
        self.0 & 1 != 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Entry {
    /// `None` for a root.
    pub function: Option<FunctionId>,
    /// The function's frames below this one, up to [`FunctionTraits::most_already_open`].
    pub already_open: u32,
    /// Nearest first, without skipped functions or direct recursion.
    pub callers: Arc<[FunctionId]>,
    pub mode: Mode,
    /// For a skipped function: the entry, and the call in it, that take its cost.
    pub charged_to: Option<(EntryId, Site)>,
}

#[derive(Default)]
pub(crate) struct Entries {
    all: Vec<Entry>,
    ids: HashTable<EntryId>,
    traits: Vec<Option<FunctionTraits>>,
    no_callers: Arc<[FunctionId]>,
}

impl Entries {
    pub(crate) fn get(&self, entry: EntryId) -> &Entry {
        &self.all[entry.index()]
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn functions(&self) -> usize {
        self.traits.len()
    }

    pub(crate) fn declared(&self, function: FunctionId) -> Option<FunctionTraits> {
        self.traits.get(function.0 as usize).copied().flatten()
    }

    pub(crate) fn traits(&self, function: FunctionId) -> FunctionTraits {
        self.declared(function).unwrap_or_default()
    }

    pub(crate) fn declare(&mut self, function: FunctionId, traits: FunctionTraits) {
        let index = function.0 as usize;
        if self.traits.len() <= index {
            self.traits.resize(index + 1, None);
        }
        self.traits[index] = Some(traits);
    }

    pub(crate) fn root(&mut self, mode: Mode) -> EntryId {
        let callers = self.no_callers.clone();
        self.intern(Entry { function: None, already_open: 0, callers, mode, charged_to: None })
    }

    pub(crate) fn callee(
        &mut self,
        caller: EntryId,
        (site, function): (Site, FunctionId),
        already_open: u32,
        callers: &[FunctionId],
    ) -> EntryId {
        let from = self.get(caller);
        let call = (from.function.is_some() && site != Site::NONE).then_some((caller, site));
        self.intern(Entry {
            function: Some(function),
            already_open,
            callers: if callers.is_empty() { self.no_callers.clone() } else { callers.into() },
            mode: from.mode,
            charged_to: from.charged_to.or(call).filter(|_| self.traits(function).skipped),
        })
    }

    /// The callers that `function` is to record, if the entry that calls it knows enough of them.
    pub(crate) fn callers_via(
        &self,
        caller: EntryId,
        function: FunctionId,
    ) -> Option<Vec<FunctionId>> {
        let caller = self.get(caller);
        let known = caller.function.into_iter().chain(caller.callers.iter().copied());
        let callers = self.callers_among(function, known);
        let knows_all = caller.function.is_none_or(|it| caller.callers.len() < self.recorded(it));
        (knows_all || callers.len() == self.recorded(function)).then_some(callers)
    }

    /// The callers that `function` is to record, of the functions below it, nearest first.
    pub(crate) fn callers_among(
        &self,
        function: FunctionId,
        below: impl Iterator<Item = FunctionId>,
    ) -> Vec<FunctionId> {
        let mut previous = function;
        let shown = below.filter(|&caller| !self.traits(caller).skipped);
        let distinct = shown.filter(|&caller| std::mem::replace(&mut previous, caller) != caller);
        distinct.take(self.recorded(function)).collect()
    }

    /// A skipped function is not among its callee's callers, so it records one more for the callee.
    fn recorded(&self, function: FunctionId) -> usize {
        let traits = self.traits(function);
        usize::from(traits.callers) + usize::from(traits.skipped && traits.callers > 0)
    }

    fn intern(&mut self, entry: Entry) -> EntryId {
        let (hash, all) = (FxBuildHasher.hash_one(&entry), &mut self.all);
        if let Some(&id) = self.ids.find(hash, |id| all[id.index()] == entry) {
            return id;
        }
        let id = EntryId((all.len() as u32) << 1 | u32::from(entry.already_open > 0));
        all.push(entry);
        self.ids.insert_unique(hash, id, |id| FxBuildHasher.hash_one(&all[id.index()]));
        id
    }
}
