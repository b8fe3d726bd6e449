//! The code cache: translations, the links between them, and their removal.
//!
//! A *fragment* is code translated in one go, with any number of entries. Direct branches are
//! patched to jump straight to their targets, and each patch is remembered, so that discarding a
//! fragment can send its callers back to the engine. Nothing else refers to a fragment: returns
//! are looked up by guest address. Space is reclaimed only by flushing the whole cache.
//! Fragments are discarded only while no thread is inside generated code.
//!
//! An extension becomes part of the last fragment, which runs on into it.
//!
//! A tree takes its keys over from the first tier. The entries that it replaces stay, and those
//! that branches lead to become jumps to it. Only other trees have their own branches patched.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::arena::Arena;
use super::asm::{Asm, Branch, CodeAddr};
use super::buffer::CodeBuffer;
use super::bulk::Bulk;
use super::exits::{Arrears, Exit, ExitId, RecoveryPoint, Uncounted};
use super::heat::{Candidates, Gauges};
use super::map::{EntryKind, Key, Link, Lookup, Map};
use super::masm::Masm;
use super::mode::Mode;
use super::planner::FragmentPlan;
use super::routines::Routines;
use crate::address::PAGE_SIZE;
use crate::meter::{Meter, Owed};
use crate::{BlockId, GuestAddr, Note};

/// More than any fragment needs.
const FRAGMENT_ROOM: u32 = 2 << 20;
const COUNTERS_PER_FRAGMENT: usize = 1024;

/// A cache's share of the arena.
#[derive(Clone, Debug)]
pub(super) struct Share {
    pub lookup_tables: CodeAddr,
    pub counters: Range<u32>,
    pub hot: Range<u32>,
    pub cold: Range<u32>,
}

struct Fragment {
    start: CodeAddr,
    /// Where its own start in `CodeCache::entries`.
    first_entry: u32,
    /// The head of its list of incoming branches: an index plus one, or zero for none.
    last_link: u32,
    discarded: bool,
}

/// A patched branch, in a list of those that lead to one fragment.
struct Incoming {
    branch: Branch,
    previous: u32,
}

pub(super) struct CodeCache {
    pub mode: Mode,
    pub map: Map,
    pub bulk: FxHashMap<BlockId, Bulk>,
    pub candidates: Candidates,
    routines: Routines,
    code: CodeBuffer,
    share: Share,
    /// The block that each of the arena's counters counts.
    counters: Vec<BlockId>,
    /// The other blocks that a path's counter counts, each with its index.
    path_counters: Vec<(u32, BlockId)>,
    fragments: Vec<Fragment>,
    /// The jump that an extension may replace, and its stub. Both are the last of their code.
    open_end: Option<(Branch, CodeAddr)>,
    entries: Vec<(Key, CodeAddr)>,
    /// The keys whose translations are in trees.
    in_trees: FxHashSet<Key>,
    /// The branches in trees that lead to each other key.
    into_first_tier: FxHashMap<Key, Vec<Branch>>,
    links: Vec<Incoming>,
    /// Links by their targets. Most programs never discard code, so they are filed only then.
    unfiled_links: Vec<(Branch, CodeAddr)>,
    /// The fragments that were made from, or looked at, each page of guest code.
    by_page: FxHashMap<GuestAddr, Vec<u32>>,
}

impl CodeCache {
    pub(super) fn new(mode: Mode, share: Share, arena: &mut Arena) -> Self {
        let [hot, cold] = [share.hot.start, share.cold.start].map(CodeAddr);
        let mut code = CodeBuffer::new(arena.address(CodeAddr(0)), hot, cold);
        let routines = Routines::emit(&mut code, &mode);
        let mut cache = Self {
            mode,
            routines,
            map: Map::new(),
            code,
            bulk: FxHashMap::default(),
            share,
            counters: Vec::new(),
            path_counters: Vec::new(),
            candidates: Candidates::default(),
            fragments: Vec::new(),
            open_end: None,
            entries: Vec::new(),
            in_trees: FxHashSet::default(),
            into_first_tier: FxHashMap::default(),
            links: Vec::new(),
            unfiled_links: Vec::new(),
            by_page: FxHashMap::default(),
        };
        cache.write_out(arena);
        for lookup in Lookup::ALL {
            let empty = arena.address(cache.routines.empty_entry[lookup as usize]);
            arena.words(cache.lookup_table(lookup), 1 << lookup.index_bits()).fill(empty);
        }
        cache
    }

    pub(super) fn is_full(&self) -> bool {
        self.code.hot.here().0 + FRAGMENT_ROOM > self.share.hot.end
            || self.code.cold.here().0 + FRAGMENT_ROOM > self.share.cold.end
            || self.mode.counts
                && (self.counters.len() + COUNTERS_PER_FRAGMENT) * 8 > self.share.counters.len()
    }

    pub(super) fn flush(&mut self, arena: &mut Arena, meter: &mut Meter) {
        self.flush_counts(arena, meter);
        *self = Self::new(self.mode.clone(), self.share.clone(), arena);
    }

    pub(super) fn flush_counts(&self, arena: &mut Arena, meter: &mut Meter) {
        let counts = arena.words(CodeAddr(self.share.counters.start), self.counters.len());
        for &(index, block) in &self.path_counters {
            meter.add_flat_executions(block, counts[index as usize]);
        }
        for (count, &block) in
            counts.iter_mut().zip(&self.counters).filter(|(count, _)| **count != 0)
        {
            meter.add_flat_executions(block, std::mem::take(count));
        }
    }

    pub(super) fn lookup_table(&self, lookup: Lookup) -> CodeAddr {
        let before = Lookup::ALL[..lookup as usize].iter().map(|lookup| 8 << lookup.index_bits());
        CodeAddr(self.share.lookup_tables.0 + before.sum::<u32>())
    }

    /// A new 64-bit counter of a block's executions.
    pub(super) fn counter(&mut self, block: BlockId) -> CodeAddr {
        self.counters.push(block);
        CodeAddr(self.share.counters.start + (self.counters.len() as u32 - 1) * 8)
    }

    /// The same for executions of all the `earlier` blocks and the `last`.
    pub(super) fn path_counter(&mut self, earlier: &[BlockId], last: BlockId) -> CodeAddr {
        let index = self.counters.len() as u32;
        self.path_counters.extend(earlier.iter().map(|&block| (index, block)));
        self.counter(last)
    }

    pub(super) fn is_in_tree(&self, key: Key) -> bool {
        self.in_trees.contains(&key)
    }

    pub(super) fn arrears_at(&self, point: RecoveryPoint) -> Arrears {
        self.code.arrears_at(point)
    }

    pub(super) fn uncounted(&self, list: Uncounted) -> Vec<Owed> {
        let mut owed = Vec::from_iter(self.code.uncounted(list));
        owed.reverse();
        owed
    }

    pub(super) fn exit(&self, id: ExitId) -> Exit {
        self.code.exit(id)
    }

    /// The last point at or before `place`.
    pub(super) fn point_before(&self, place: CodeAddr) -> Option<RecoveryPoint> {
        self.code.point_before(place)
    }

    /// Whether the translation that `branch` leads to can be an extension.
    pub(super) fn is_open_end(&self, branch: Branch) -> bool {
        self.open_end.is_some_and(|(jump, _)| jump == branch) && !self.is_full()
    }

    /// Emits a fragment into the arena, and links it to the others. Gives where it lies.
    pub(super) fn add(
        &mut self,
        plan: &FragmentPlan,
        gauges: &mut Gauges,
        arena: &mut Arena,
        meter: &mut Meter,
    ) -> Range<CodeAddr> {
        match self.open_end.take().filter(|_| plan.is_extension) {
            Some((jump, stub)) => self.code.take_back(jump, stub),
            None => self.code.hot.align(plan.alignment),
        }
        let (start, first_entry) = (self.code.hot.here(), self.entries.len() as u32);
        let mut replaced = Vec::new();
        super::emit::emit(plan, &mut Masm::new(&mut self.code, &self.mode, &self.routines));
        self.code.tie_loose_ends(|code, loose_ends| {
            for (key, place) in loose_ends.entries.drain(..) {
                let old = self.map.get(key);
                // The host predicts a return only if it lands just after the latest copy of its call.
                let is_new = match plan.is_tree {
                    true => self.in_trees.insert(key) || key.kind() == EntryKind::Return,
                    false => old.is_none(),
                };
                if is_new {
                    self.map.insert(key, place);
                    self.entries.push((key, place));
                    replaced.extend(plan.is_tree.then_some((key, old, place)));
                }
            }
            for (branch, link) in loose_ends.links.drain(..) {
                if plan.is_tree && !self.in_trees.contains(&link.key) {
                    self.into_first_tier.entry(link.key).or_default().push(branch);
                }
                let translation = self.map.get(link.key);
                self.unfiled_links.extend(translation.map(|target| (branch, target)));
                let target = translation.unwrap_or_else(|| code.stub(Exit::Link { link, branch }));
                code.hot.point(branch, target);
                let is_open = plan.may_be_extended && translation.is_none();
                self.open_end = is_open.then_some((branch, target));
            }
            loose_ends
                .problems
                .drain(..)
                .for_each(|problem| meter.note(Note::Approximation(problem.into())));
        });
        if !plan.is_extension {
            self.fragments.push(Fragment { start, first_entry, last_link: 0, discarded: false });
        }
        let fragment = self.fragments.len() as u32 - 1;
        for &page in &plan.pages {
            let dependents = self.by_page.entry(page).or_default();
            if dependents.last() != Some(&fragment) {
                dependents.push(fragment);
            }
        }
        self.write_out(arena);
        for (key, old, new) in replaced {
            self.divert(arena, key, old, new);
        }
        for &key in &plan.candidates {
            self.candidates.watch(key, gauges, arena);
        }
        start..self.code.hot.here()
    }

    /// Sends what led to a key's `old` translation to its new one, in a tree.
    fn divert(&mut self, arena: &mut Arena, key: Key, old: Option<CodeAddr>, new: CodeAddr) {
        for branch in self.into_first_tier.remove(&key).unwrap_or_default() {
            self.link(arena, branch, new);
        }
        let Some(old) = old else { return };
        self.clear_lookup(arena, key, old);
        // Code runs on into a plain entry, which may also be shorter than a jump.
        if matches!(key.kind(), EntryKind::Loop | EntryKind::Call | EntryKind::TailCall) {
            let mut jump = Asm::new(old);
            self.unfiled_links.push((jump.jump(new), new));
            arena.write(old, jump.bytes());
        }
    }

    pub(super) fn link(&mut self, arena: &mut Arena, branch: Branch, target: CodeAddr) {
        self.unfiled_links.push((branch, target));
        arena.write(branch.0, &branch.displacement_to(target));
    }

    /// Moves what has been emitted into the arena.
    fn write_out(&mut self, arena: &mut Arena) {
        for asm in [&mut self.code.hot, &mut self.code.cold] {
            arena.write(asm.origin(), asm.bytes());
            asm.restart(asm.here());
        }
    }

    pub(super) fn discard_range(
        &mut self,
        arena: &mut Arena,
        meter: &mut Meter,
        range: Range<GuestAddr>,
    ) {
        let pages = range.start.page_start()..range.end;
        let mut fragments: Vec<u32> =
            if (pages.end - pages.start) / PAGE_SIZE < self.by_page.len() as u64 {
                let starts = (pages.start.0..pages.end.0).step_by(PAGE_SIZE as usize);
                starts.filter_map(|page| self.by_page.remove(&GuestAddr(page))).flatten().collect()
            } else {
                self.by_page
                    .extract_if(|page, _| pages.contains(page))
                    .flat_map(|(_, fragments)| fragments)
                    .collect()
            };
        fragments.sort_unstable();
        self.discard(arena, meter, &fragments);
    }

    pub(super) fn discard_fragment_at(
        &mut self,
        arena: &mut Arena,
        meter: &mut Meter,
        place: CodeAddr,
    ) {
        self.discard(arena, meter, &[self.fragment_at(place) as u32]);
    }

    fn discard(&mut self, arena: &mut Arena, meter: &mut Meter, fragments: &[u32]) {
        self.open_end = None;
        let newly = |&index: &usize| !std::mem::replace(&mut self.fragments[index].discarded, true);
        let mut pending: Vec<usize> =
            fragments.iter().map(|&index| index as usize).filter(newly).collect();
        while let Some(index) = pending.pop() {
            if self.is_full() {
                return self.flush(arena, meter);
            }
            let end = self
                .fragments
                .get(index + 1)
                .map_or(self.entries.len(), |next| next.first_entry as usize);
            let entries = self.entries[self.fragments[index].first_entry as usize..end].to_vec();
            for &(key, code) in &entries {
                self.forget(arena, key, code);
            }
            self.unlink(arena, index, &entries, &mut pending);
        }
        self.write_out(arena);
    }

    fn forget(&mut self, arena: &mut Arena, key: Key, code: CodeAddr) {
        if self.map.get(key) == Some(code) {
            self.map.remove(key);
            self.in_trees.remove(&key);
            self.clear_lookup(arena, key, code);
        }
    }

    fn clear_lookup(&mut self, arena: &mut Arena, key: Key, code: CodeAddr) {
        if let Some(lookup) =
            Lookup::ALL.into_iter().find(|lookup| lookup.entry_kind() == key.kind())
        {
            let [code, empty] = [code, self.routines.empty_entry[lookup as usize]]
                .map(|place| arena.address(place));
            let entry = &mut arena.words(self.lookup_table(lookup), 1 << lookup.index_bits())
                [lookup.index(key)];
            if *entry == code {
                *entry = empty;
            }
        }
    }

    /// A fragment that jumped here to share a call has done half of that call, which no new
    /// translation could finish. It is added to `pending`, to be discarded too.
    fn unlink(
        &mut self,
        arena: &mut Arena,
        fragment: usize,
        entries: &[(Key, CodeAddr)],
        pending: &mut Vec<usize>,
    ) {
        self.file_links();
        let mut next = self.fragments[fragment].last_link;
        while let Some(index) = next.checked_sub(1) {
            let Incoming { branch, previous } = self.links[index as usize];
            next = previous;
            let (source, displacement) = (self.fragment_at(branch.0), arena.read(branch.0));
            let target =
                entries.iter().find(|(_, code)| branch.displacement_to(*code) == displacement);
            match target.filter(|_| !self.fragments[source].discarded) {
                Some((key, _)) if key.kind() == EntryKind::CallInstruction => {
                    self.fragments[source].discarded = true;
                    pending.push(source);
                }
                Some(&(key, _)) => {
                    let stub = self.code.stub(Exit::Link { link: Link::to(key), branch });
                    arena.write(branch.0, &branch.displacement_to(stub));
                }
                None => {}
            }
        }
    }

    fn file_links(&mut self) {
        for (branch, target) in std::mem::take(&mut self.unfiled_links) {
            let index = self.fragment_at(target);
            self.links.push(Incoming { branch, previous: self.fragments[index].last_link });
            self.fragments[index].last_link = self.links.len() as u32;
        }
    }

    fn fragment_at(&self, place: CodeAddr) -> usize {
        self.fragments.partition_point(|fragment| fragment.start <= place) - 1
    }
}
