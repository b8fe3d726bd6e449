//! The contexts, and which of them a new edge leads to.
//!
//! A context stands for one path, or is *shared* by all paths to an entry that have none. Its id
//! never changes, and comes after those of its path's ancestors, which all have contexts too. Only
//! the contexts that code runs in have a page; the others are there to name a stack.

use crate::entries::{Entries, EntryId, Mode};
use crate::pages::Pages;
use crate::paths::{PathId, Paths};
use crate::{ContextId, Limits, Parent, Site};

/// About what a context takes besides its page: its edges, its node and its row in the profile.
const CONTEXT_BYTES: usize = 256;
/// A page brings rows of misses with it, and rows in the profile.
const BYTES_PER_PAGE_BYTE: usize = 4;

#[derive(Clone, Copy)]
pub(crate) struct Context {
    pub entry: EntryId,
    pub path: Option<PathId>,
    /// Every call on its path has been counted here.
    pub is_complete: bool,
    /// Its path passes through some function twice.
    is_recursive: bool,
}

pub(crate) struct Contexts {
    pub all: Vec<Context>,
    pub entries: Entries,
    pub paths: Paths,
    pub pages: Pages,
    /// By entry.
    shared: Vec<Option<ContextId>>,
    /// Contexts of one path that have a page.
    counted: usize,
    /// What recursive paths have taken of the budget.
    recursive_bytes: usize,
    limits: Option<Limits>,
}

impl Contexts {
    pub(crate) fn new(limits: Option<Limits>) -> Self {
        Self {
            all: Vec::new(),
            entries: Entries::default(),
            paths: Paths::new(limits.map_or(0, |limits| limits.depth)),
            pages: Pages::default(),
            shared: Vec::new(),
            counted: 0,
            recursive_bytes: 0,
            limits,
        }
    }

    pub(crate) fn get(&self, context: ContextId) -> Context {
        self.all[context.0 as usize]
    }

    pub(crate) fn mode(&self, context: ContextId) -> Mode {
        self.entries.get(self.get(context).entry).mode
    }

    /// Whether the context's cost is wanted by path, and must get its paths from samples.
    pub(crate) fn is_sampled(&self, context: ContextId) -> bool {
        self.limits.is_some() && self.get(context).path.is_none() && self.mode(context).collecting
    }

    /// Whether the context would have a path, if its costs were being collected.
    pub(crate) fn is_uncollected(&self, context: ContextId) -> bool {
        self.limits.is_some() && self.get(context).path.is_none() && !self.mode(context).collecting
    }

    /// The memory that goes to counting by path.
    pub(crate) fn bytes(&self) -> usize {
        self.counted * CONTEXT_BYTES + self.pages.bytes_by_path() * BYTES_PER_PAGE_BYTE
    }

    /// The context below a stack's first frame. With `parent`, the stack works for that context.
    pub(crate) fn root(&mut self, mode: Mode, parent: Option<Parent>) -> ContextId {
        let entry = self.entries.root(mode);
        if self.limits.is_none() || !mode.collecting {
            return self.running_shared(entry);
        }
        let path = match parent {
            None => self.paths.root(None, entry),
            Some(Parent::Own(place)) => self.paths.root(self.get(place).path, entry),
            Some(Parent::Foreign(place)) => self.paths.foreign_root(place, entry),
        };
        self.running_on(path, true)
    }

    /// The context that a new edge leads to: that of its own path, as long as the budget lasts.
    pub(crate) fn callee(&mut self, caller: ContextId, site: Site, entry: EntryId) -> ContextId {
        let (from, budget) = (self.get(caller), self.limits.map_or(0, |limits| limits.bytes));
        let is_recursive = from.is_recursive || entry.is_nested();
        // One recursion can have any number of paths, and must leave room for the rest.
        let has_room =
            self.bytes() < budget && !(is_recursive && self.recursive_bytes > budget / 3);
        let Some(parent) = from.path.filter(|_| has_room) else {
            return self.running_shared(entry);
        };
        let (path, before) = (self.paths.child(parent, site, entry), self.bytes());
        let callee = self.running_on(path, from.is_complete);
        if is_recursive {
            self.recursive_bytes += self.bytes() - before;
        }
        callee
    }

    /// The path's context, with a page.
    pub(crate) fn running_on(&mut self, path: PathId, is_complete: bool) -> ContextId {
        let is_new = self.paths.get(path).context().is_none();
        let context = self.of_path(path);
        self.all[context.0 as usize].is_complete |= is_new && is_complete;
        self.counted += usize::from(self.give_page(context));
        context
    }

    pub(crate) fn of_path(&mut self, path: PathId) -> ContextId {
        if let Some(context) = self.paths.get(path).context() {
            return context;
        }
        let ancestors = std::iter::successors(Some(path), |&path| self.paths.get(path).parent());
        let missing: Vec<_> =
            ancestors.take_while(|&it| self.paths.get(it).context().is_none()).collect();
        for path in missing.into_iter().rev() {
            let node = *self.paths.get(path);
            let caller = node.caller().and_then(|caller| self.paths.get(caller).context());
            let is_recursive = node.entry.is_nested()
                || caller.is_some_and(|caller| self.get(caller).is_recursive);
            let context = self.add(node.entry, Some(path), is_recursive);
            self.paths.nodes[path.index()].set_context(context);
        }
        self.paths.get(path).context().expect("it has just been given one")
    }

    pub(crate) fn shared(&self, entry: EntryId) -> Option<ContextId> {
        self.shared.get(entry.index()).copied().flatten()
    }

    fn running_shared(&mut self, entry: EntryId) -> ContextId {
        let context = self.ensure_shared(entry);
        self.give_page(context);
        context
    }

    fn ensure_shared(&mut self, entry: EntryId) -> ContextId {
        self.shared(entry).unwrap_or_else(|| {
            if let Some((caller, _)) = self.entries.get(entry).charged_to {
                self.ensure_shared(caller);
            }
            let (index, context) = (entry.index(), self.add(entry, None, false));
            self.shared.resize(self.shared.len().max(index + 1), None);
            *self.shared[index].insert(context)
        })
    }

    /// Says whether it had none.
    fn give_page(&mut self, context: ContextId) -> bool {
        let Context { entry, path, .. } = self.get(context);
        self.pages.ensure(context, self.entries.get(entry).function, path.is_some())
    }

    fn add(&mut self, entry: EntryId, path: Option<PathId>, is_recursive: bool) -> ContextId {
        self.all.push(Context { entry, path, is_complete: false, is_recursive });
        ContextId(self.all.len() as u32 - 1)
    }
}
