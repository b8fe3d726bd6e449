//! The code cache: translations, the links between them, and their removal.
//!
//! A *fragment* is code translated in one go, with any number of entries. Direct branches are
//! patched to jump straight to their targets, and each patch is remembered, so that discarding a
//! fragment can send its callers back to the engine. Nothing else refers to a fragment: returns
//! are looked up by guest address. Space is reclaimed only by flushing the whole cache.
//! Fragments are discarded only while no thread is inside generated code.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::arena::Arena;
use super::asm::{Asm, Branch, CodeAddr};
use super::bulk::Bulk;
use super::exits::{Exit, Point};
use super::map::{Arrival, Key, Lookup, Map};
use super::mode::Mode;
use super::routines::{self, Routines};
use crate::address::PAGE_SIZE;
use crate::meter::Meter;
use crate::{BlockId, GuestAddr};

/// More than any fragment needs.
const FRAGMENT_ROOM: u32 = 2 << 20;
const COUNTERS_PER_FRAGMENT: usize = 64;

/// A cache's share of the arena.
#[derive(Clone, Debug)]
pub(super) struct Region {
    pub lookup_tables: CodeAddr,
    pub counters: Range<u32>,
    pub hot: Range<u32>,
    /// Stubs and routines, apart from the code that runs all the time.
    pub cold: Range<u32>,
}

struct Fragment {
    start: CodeAddr,
    /// Where its keys start in `CodeCache::keys`.
    first_key: u32,
    /// One more than its latest link's index.
    last_link: u32,
    discarded: bool,
}

struct Link {
    branch: Branch,
    previous: u32,
}

pub(super) struct CodeCache {
    pub mode: Mode,
    pub routines: Routines,
    pub map: Map,
    pub hot: Asm,
    pub cold: Asm,
    pub exits: Vec<Exit>,
    /// In the order of their addresses.
    pub points: Vec<Point>,
    pub bulk: FxHashMap<BlockId, Bulk>,
    region: Region,
    /// The block that each of the arena's counters counts.
    counters: Vec<BlockId>,
    fragments: Vec<Fragment>,
    keys: Vec<Key>,
    links: Vec<Link>,
    /// Links by their targets. Most programs never discard code, so they are filed only then.
    unfiled_links: Vec<(Branch, CodeAddr)>,
    /// The fragments that were made from, or looked at, each page of guest code.
    by_page: FxHashMap<GuestAddr, Vec<u32>>,
}

impl CodeCache {
    pub(super) fn new(mode: Mode, region: Region, arena: &mut Arena) -> Self {
        let (mut hot, mut cold, mut exits) = (Asm::default(), Asm::default(), vec![Exit::Fault]);
        hot.restart(CodeAddr(region.hot.start));
        cold.restart(CodeAddr(region.cold.start));
        let routines = Routines::emit(&mut cold, &mut exits, &mode);
        let mut cache = Self {
            mode,
            routines,
            map: Map::new(),
            hot,
            cold,
            exits,
            points: Vec::new(),
            bulk: FxHashMap::default(),
            region,
            counters: Vec::new(),
            fragments: Vec::new(),
            keys: Vec::new(),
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
        self.hot.here().0 + FRAGMENT_ROOM > self.region.hot.end
            || self.cold.here().0 + FRAGMENT_ROOM > self.region.cold.end
            || self.mode.counts
                && (self.counters.len() + COUNTERS_PER_FRAGMENT) * 8 > self.region.counters.len()
    }

    pub(super) fn flush(&mut self, arena: &mut Arena, meter: &mut Meter) {
        self.flush_counts(arena, meter);
        *self = Self::new(self.mode.clone(), self.region.clone(), arena);
    }

    pub(super) fn flush_counts(&self, arena: &mut Arena, meter: &mut Meter) {
        let counts = arena.words(CodeAddr(self.region.counters.start), self.counters.len());
        for (count, &block) in
            counts.iter_mut().zip(&self.counters).filter(|(count, _)| **count != 0)
        {
            meter.add_flat_executions(block, std::mem::take(count));
        }
    }

    pub(super) fn lookup_table(&self, lookup: Lookup) -> CodeAddr {
        let before = Lookup::ALL[..lookup as usize].iter().map(|lookup| 8 << lookup.index_bits());
        CodeAddr(self.region.lookup_tables.0 + before.sum::<u32>())
    }

    /// A new 64-bit counter of a block's executions.
    pub(super) fn counter(&mut self, block: BlockId) -> CodeAddr {
        self.counters.push(block);
        CodeAddr(self.region.counters.start + (self.counters.len() as u32 - 1) * 8)
    }

    /// Code that takes an exit.
    pub(super) fn stub(&mut self, exit: Exit) -> CodeAddr {
        routines::emit_exit(&mut self.cold, &mut self.exits, exit)
    }

    pub(super) fn begin_fragment(&mut self) {
        let first_key = self.keys.len() as u32;
        self.fragments.push(Fragment {
            start: self.hot.here(),
            first_key,
            last_link: 0,
            discarded: false,
        });
    }

    /// Makes the next instruction emitted the translation of `key`, unless it has one.
    pub(super) fn register(&mut self, key: Key) {
        if self.map.get(key).is_none() {
            self.map.insert(key, self.hot.here());
            self.keys.push(key);
        }
    }

    /// The fragment being emitted is valid only while the page at `address` stays as it is.
    pub(super) fn depend_on(&mut self, address: GuestAddr) {
        let fragment = self.fragments.len() as u32 - 1;
        let dependents = self.by_page.entry(address.page_start()).or_default();
        if dependents.last() != Some(&fragment) {
            dependents.push(fragment);
        }
    }

    /// Points a branch that is being emitted at a translation, or else at a stub that asks for one.
    pub(super) fn link_new(&mut self, branch: Branch, key: Key, span: u16) {
        let target = match self.map.get(key) {
            Some(target) => {
                self.unfiled_links.push((branch, target));
                target
            }
            None => self.stub(Exit::Link { key, branch, span }),
        };
        self.hot.point(branch, target);
    }

    pub(super) fn link(&mut self, arena: &mut Arena, branch: Branch, target: CodeAddr) {
        self.unfiled_links.push((branch, target));
        arena.write(branch.0, &branch.displacement_to(target));
    }

    /// Moves what has been emitted into the arena.
    pub(super) fn write_out(&mut self, arena: &mut Arena) {
        for asm in [&mut self.hot, &mut self.cold] {
            arena.write(asm.origin(), asm.bytes());
            asm.restart(asm.here());
        }
    }

    /// The last point at or before `place`.
    pub(super) fn point_before(&self, place: CodeAddr) -> Option<Point> {
        self.points[..self.points.partition_point(|point| point.at <= place)].last().copied()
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
                .map_or(self.keys.len(), |next| next.first_key as usize);
            let keys = &self.keys[self.fragments[index].first_key as usize..end];
            let entries: Vec<(Key, CodeAddr)> =
                keys.iter().filter_map(|&key| Some((key, self.map.get(key)?))).collect();
            for &(key, code) in &entries {
                self.forget(arena, key, code);
            }
            self.unlink(arena, index, &entries, &mut pending);
        }
        self.write_out(arena);
    }

    fn forget(&mut self, arena: &mut Arena, key: Key, code: CodeAddr) {
        self.map.remove(key);
        if let Some(lookup) =
            Lookup::ALL.into_iter().find(|lookup| lookup.arrival() == key.arrival())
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
            let Link { branch, previous } = self.links[index as usize];
            next = previous;
            let (source, displacement) = (self.fragment_at(branch.0), arena.read(branch.0));
            let target =
                entries.iter().find(|(_, code)| branch.displacement_to(*code) == displacement);
            match target.filter(|_| !self.fragments[source].discarded) {
                Some((key, _)) if key.arrival() == Arrival::CallInstruction => {
                    self.fragments[source].discarded = true;
                    pending.push(source);
                }
                Some(&(key, _)) => {
                    let stub = self.stub(Exit::Link { key, branch, span: 0 });
                    arena.write(branch.0, &branch.displacement_to(stub));
                }
                None => {}
            }
        }
    }

    fn file_links(&mut self) {
        for (branch, target) in std::mem::take(&mut self.unfiled_links) {
            let index = self.fragment_at(target);
            self.links.push(Link { branch, previous: self.fragments[index].last_link });
            self.fragments[index].last_link = self.links.len() as u32;
        }
    }

    fn fragment_at(&self, place: CodeAddr) -> usize {
        self.fragments.partition_point(|fragment| fragment.start <= place) - 1
    }
}
