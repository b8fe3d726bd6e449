//! The calling context tree: each node is a whole call stack.
//!
//! Up to the depth limit a path is the stack itself. Past it, a cycle of recursion is left out if
//! every call in it is on the path already. A path so always has the same functions and call sites
//! as its stack and the same top, and each of its steps is a call that was made.
//!
//! A node comes after its parent. Ids change when the tree is pruned.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::entries::EntryId;
use crate::{ContextId, Site};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct PathId(pub u32);

impl PathId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// When memory is short the depth limit is lowered, though not below this.
const LEAST_DEPTH_LIMIT: u32 = 8;
/// For an absent parent or context, in half the room of an `Option`.
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub(crate) struct Node {
    parent: u32,
    pub site: Site,
    pub entry: EntryId,
    context: u32,
    /// Frames since the start of its thread's stack.
    depth: u32,
    /// It is past the depth limit, and the same call is further up the path.
    repeats: bool,
    /// The samples that have ended here.
    pub hits: u8,
}

impl Node {
    pub(crate) fn parent(&self) -> Option<PathId> {
        (self.parent != NONE).then_some(PathId(self.parent))
    }

    /// The parent, unless that is on the stack of another thread, for which this one works.
    pub(crate) fn caller(&self) -> Option<PathId> {
        self.parent().filter(|_| self.depth > 0)
    }

    pub(crate) fn context(&self) -> Option<ContextId> {
        (self.context != NONE).then_some(ContextId(self.context))
    }

    pub(crate) fn set_context(&mut self, context: ContextId) {
        self.context = context.0;
    }

    fn key(&self) -> (u32, Site, EntryId) {
        (self.parent, self.site, self.entry)
    }
}

pub(crate) struct Paths {
    pub nodes: Vec<Node>,
    index: HashTable<u32>,
    depth_limit: u32,
    /// How often the tree has been pruned.
    pub generation: u64,
}

impl Paths {
    pub(crate) fn new(depth_limit: u32) -> Self {
        Self { nodes: Vec::new(), index: HashTable::new(), depth_limit, generation: 0 }
    }

    pub(crate) fn get(&self, path: PathId) -> &Node {
        &self.nodes[path.index()]
    }

    /// The start of a stack, which hangs from `parent` if it works for that path.
    pub(crate) fn root(&mut self, parent: Option<PathId>, entry: EntryId) -> PathId {
        let key = (parent.map_or(NONE, |parent| parent.0), Site::NONE, entry);
        self.find(key).unwrap_or_else(|| self.add(key, 0, false))
    }

    /// The start of a stack that works for a place in another graph, whose number is kept as its site.
    pub(crate) fn foreign_root(&mut self, place: ContextId, entry: EntryId) -> PathId {
        let key = (NONE, Site(place.0), entry);
        self.find(key).unwrap_or_else(|| self.add(key, 0, false))
    }

    pub(crate) fn child(&mut self, parent: PathId, site: Site, entry: EntryId) -> PathId {
        let key = (parent.0, site, entry);
        if let Some(child) = self.find(key) {
            return child;
        }
        let depth = self.get(parent).depth;
        let repeats = depth >= self.depth_limit
            && entry.is_nested()
            && self.frames(parent).any(|(_, node)| (node.site, node.entry) == (site, entry));
        if repeats {
            let last_needed = self.frames(parent).find(|(_, it)| it.entry == entry || !it.repeats);
            if let Some((start_of_cycle, _)) = last_needed.filter(|(_, it)| it.entry == entry) {
                return start_of_cycle;
            }
        }
        self.add(key, depth + 1, repeats)
    }

    /// From `path` down to the start of its thread's stack.
    pub(crate) fn frames(&self, path: PathId) -> impl Iterator<Item = (PathId, &Node)> {
        std::iter::successors(Some(path), |&path| self.get(path).caller())
            .map(|path| (path, self.get(path)))
    }

    /// Marks `paths` and their ancestors, and says how many of them were not marked yet.
    pub(crate) fn mark(&self, marks: &mut [bool], paths: impl Iterator<Item = PathId>) -> usize {
        let mut count = 0;
        for path in paths {
            let ancestors = std::iter::successors(Some(path), |&path| self.get(path).parent());
            count +=
                ancestors.take_while(|it| !std::mem::replace(&mut marks[it.index()], true)).count();
        }
        count
    }

    /// Lowers the depth limit for the paths that are made or pruned from now on, if it can be.
    pub(crate) fn fold_sooner(&mut self) -> bool {
        let can = self.depth_limit > LEAST_DEPTH_LIMIT;
        if can {
            self.depth_limit = (self.depth_limit / 4).max(LEAST_DEPTH_LIMIT);
        }
        can
    }

    /// Keeps only the marked nodes, and gives their new ids by their old ones. With `refold`, those
    /// that have no context are folded by the depth limit as it is now.
    pub(crate) fn prune(&mut self, marks: &[bool], refold: bool) -> Vec<PathId> {
        let mut new_ids = vec![PathId(NONE); marks.len()];
        let kept = Vec::with_capacity(self.nodes.len());
        let old_nodes = std::mem::replace(&mut self.nodes, kept);
        self.index.clear();
        for (old, node) in old_nodes.into_iter().enumerate().filter(|&(old, _)| marks[old]) {
            let parent = node.parent().map_or(NONE, |parent| new_ids[parent.index()].0);
            new_ids[old] = if refold && node.context().is_none() && node.caller().is_some() {
                self.child(PathId(parent), node.site, node.entry)
            } else {
                self.nodes.push(Node { parent, hits: node.hits / 2, ..node });
                self.link(self.nodes.len() - 1)
            };
        }
        self.generation += 1;
        new_ids
    }

    fn find(&self, key: (u32, Site, EntryId)) -> Option<PathId> {
        let is_it = |&node: &u32| self.nodes[node as usize].key() == key;
        self.index.find(FxBuildHasher.hash_one(key), is_it).copied().map(PathId)
    }

    fn add(&mut self, key: (u32, Site, EntryId), depth: u32, repeats: bool) -> PathId {
        let (parent, site, entry) = key;
        self.nodes.push(Node { parent, site, entry, context: NONE, depth, repeats, hits: 0 });
        self.link(self.nodes.len() - 1)
    }

    fn link(&mut self, node: usize) -> PathId {
        let hash = |&node: &u32| FxBuildHasher.hash_one(self.nodes[node as usize].key());
        self.index.insert_unique(hash(&(node as u32)), node as u32, hash);
        PathId(node as u32)
    }
}
