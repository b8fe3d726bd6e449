//! Whose cost a context's is, in a file that knows functions but not call paths.

use emul_callgraph::{ContextId, FunctionId};
use emul_emulator::{Context, ContextOrigin, Counts, InstructionId};
use rustc_hash::FxHashMap;

/// One of the `fn=` entries that Callgrind makes of a function: `f`, `f'2`, `f'2'main`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Entry<'a> {
    pub function: FunctionId,
    pub recursion: u16,
    pub callers: &'a [FunctionId],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Owner<'a> {
    /// With `None`, each instruction is charged to the function that contains it.
    pub entry: Option<Entry<'a>>,
    /// For a skipped function, the call in `entry` that takes all its costs and calls.
    pub call_site: Option<InstructionId>,
}

/// The first owner is the one without an entry.
pub(super) struct Owners<'a> {
    pub all: Vec<Owner<'a>>,
    /// Indexes `all`, by [`ContextId`].
    of_context: Vec<u32>,
}

impl<'a> Owners<'a> {
    /// For a flat profile.
    pub(super) fn single(counts: &Counts) -> Self {
        Self { all: vec![Owner::default()], of_context: vec![0; counts.contexts.len()] }
    }

    pub(super) fn by_function(
        counts: &'a Counts,
        is_live: &[bool],
        is_skipped: impl Fn(FunctionId) -> bool,
    ) -> Self {
        let mut owners = Self::single(counts);
        let mut ids = FxHashMap::default();
        for (index, context) in counts.contexts.iter().enumerate() {
            let Some(function) = context.function.filter(|_| is_live[index]) else { continue };
            let own = Entry { function, recursion: context.recursion, callers: &context.callers };
            let callers = is_skipped(function).then(|| owners.through_caller(context)).flatten();
            let owner = callers.unwrap_or(Owner { entry: Some(own), call_site: None });
            owners.of_context[index] = *ids.entry(owner).or_insert_with(|| {
                owners.all.push(owner);
                owners.all.len() as u32 - 1
            });
        }
        owners
    }

    /// `None` if the context has no caller to hand its cost to.
    fn through_caller(&self, context: &Context) -> Option<Owner<'a>> {
        let ContextOrigin::Call { caller, site } = context.origin else { return None };
        let caller = self.all[self.index_of(caller)];
        Some(Owner { entry: Some(caller.entry?), call_site: Some(caller.call_site.or(site)?) })
    }

    pub(super) fn index_of(&self, context: ContextId) -> usize {
        self.of_context[context.0 as usize] as usize
    }

    pub(super) fn group<'r, Row>(
        &self,
        rows: &'r [Row],
        context: impl Fn(&Row) -> ContextId,
    ) -> Grouped<'r, Row> {
        let mut starts = vec![0; self.all.len() + 2];
        rows.iter().for_each(|row| starts[self.index_of(context(row)) + 2] += 1);
        (1..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let mut order = vec![0; rows.len()];
        for (row, index) in rows.iter().zip(0..) {
            let next = &mut starts[self.index_of(context(row)) + 1];
            order[*next] = index;
            *next += 1;
        }
        Grouped { rows, order, starts }
    }
}

/// Rows of counts, sorted by owner.
pub(super) struct Grouped<'r, Row> {
    rows: &'r [Row],
    order: Vec<u32>,
    /// Where each owner begins in `order`.
    starts: Vec<usize>,
}

impl<'r, Row> Grouped<'r, Row> {
    pub(super) fn of(&self, owner: usize) -> impl Iterator<Item = &'r Row> {
        let order = &self.order[self.starts[owner]..self.starts[owner + 1]];
        order.iter().map(|&index| &self.rows[index as usize])
    }
}
