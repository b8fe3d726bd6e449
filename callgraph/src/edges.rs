//! The edges between contexts, in a chained hash table that generated code searches.
//!
//! Two flags in an edge's target make that search fail, so that the call is made here instead: while
//! the edge has no witness of its path, and if the caller's context cannot tell where it leads.

use crate::{ContextId, FunctionId, Site};

/// Byte offsets of an edge's fields.
pub struct EdgeLayout {
    /// `u64`: the caller's context above the site.
    pub source: i32,
    /// `u32`, the upper half of `source`.
    pub caller: i32,
    /// `u64`: the callee's frames already open, as far as they are told apart, above its function.
    pub target: i32,
    /// `u32`: the next edge in the bucket.
    pub next: i32,
    /// `u32`: the callee's context.
    pub callee: i32,
    /// `u64`.
    pub calls: i32,
    /// `u64` for each event.
    pub costs: i32,
}

pub const EDGE: EdgeLayout =
    EdgeLayout { source: 0, caller: 4, target: 8, next: 16, callee: 20, calls: 24, costs: 32 };

const SOURCE: usize = EDGE.source as usize / 8;
const TARGET: usize = EDGE.target as usize / 8;
const NEXT_AND_CALLEE: usize = EDGE.next as usize / 8;
const CALLS: usize = EDGE.calls as usize / 8;
const COSTS: usize = EDGE.costs as usize / 8;

const NEEDS_WITNESS: u64 = 1 << 63;
/// Set in [`EdgeKey::variant`], beside the callee's entry, if that depends on frames further down.
pub(crate) const BY_ENTRY: u32 = 1 << 30;

/// An edge's bucket is the upper half of `(source + callee_salt) * HASH_MULTIPLIER`, masked.
pub const HASH_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

pub const SALT_MULTIPLIER: u32 = 0x85eb_ca6b;

fn callee_salt(function: FunctionId) -> u32 {
    function.0.wrapping_mul(SALT_MULTIPLIER)
}

/// An edge's byte offset in `words`. Edge 0 matches nothing and ends every chain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct EdgeId(pub u32);

impl EdgeId {
    fn at(word: usize) -> Self {
        Self((word * size_of::<u64>()) as u32)
    }

    #[inline]
    fn word(self) -> usize {
        self.0 as usize / size_of::<u64>()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EdgeKey {
    pub caller: ContextId,
    pub site: Site,
    pub function: FunctionId,
    /// The callee's frames that are already open, or its entry and [`BY_ENTRY`].
    pub variant: u32,
}

impl EdgeKey {
    fn words(self) -> [u64; 2] {
        [join(self.caller.0, self.site.0), join(self.variant, self.function.0)]
    }
}

fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// The usual numbers of lazy events get code without a loop.
#[inline(always)]
fn combine(costs: &mut [u64], totals: &[u64], with: impl Fn(u64, u64) -> u64) {
    let width = costs.len().min(totals.len());
    let mut first = |count: usize| {
        for (cost, &total) in costs[..count].iter_mut().zip(&totals[..count]) {
            *cost = with(*cost, total);
        }
    };
    match width {
        6 => first(6),
        8 => first(8),
        other => first(other),
    }
}

pub(crate) struct Edges {
    pub words: Vec<u64>,
    pub buckets: Vec<u32>,
    stride: usize,
}

impl Edges {
    pub(crate) fn new(events: usize) -> Self {
        let stride = COSTS + events;
        let mut words = vec![0; stride];
        words[..=TARGET].fill(u64::MAX);
        Self { words, buckets: vec![0; 1024], stride }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = EdgeId> + use<> {
        (self.stride..self.words.len()).step_by(self.stride).map(EdgeId::at)
    }

    pub(crate) fn find(&self, key: EdgeKey) -> Option<EdgeId> {
        let mut edge = EdgeId(self.buckets[self.bucket(key)]);
        while edge != EdgeId::default() {
            if self.key(edge) == key {
                return Some(edge);
            }
            edge = EdgeId(self.words[edge.word() + NEXT_AND_CALLEE] as u32);
        }
        None
    }

    /// The new edge hides an older one with the same key, which keeps its costs.
    pub(crate) fn add(&mut self, key: EdgeKey, callee: ContextId) -> EdgeId {
        if self.words.len() / self.stride * 2 > self.buckets.len() {
            self.buckets = vec![0; self.buckets.len() * 2];
            self.all().for_each(|edge| self.link(edge));
        }
        let edge = EdgeId::at(self.words.len());
        self.words.extend(key.words());
        self.words.push(join(callee.0, 0));
        self.words.resize(edge.word() + self.stride, 0);
        self.link(edge);
        edge
    }

    pub(crate) fn key(&self, edge: EdgeId) -> EdgeKey {
        let [source, target] = [SOURCE, TARGET].map(|field| self.words[edge.word() + field]);
        EdgeKey {
            caller: ContextId((source >> 32) as u32),
            site: Site(source as u32),
            function: FunctionId(target as u32),
            variant: ((target & !NEEDS_WITNESS) >> 32) as u32,
        }
    }

    pub(crate) fn callee(&self, edge: EdgeId) -> ContextId {
        ContextId((self.words[edge.word() + NEXT_AND_CALLEE] >> 32) as u32)
    }

    pub(crate) fn needs_witness(&self, edge: EdgeId) -> bool {
        self.words[edge.word() + TARGET] & NEEDS_WITNESS != 0
    }

    pub(crate) fn set_needs_witness(&mut self, edge: EdgeId, needs: bool) {
        let target = &mut self.words[edge.word() + TARGET];
        *target = *target & !NEEDS_WITNESS | if needs { NEEDS_WITNESS } else { 0 };
    }

    /// Only true while every shadow stack is settled.
    pub(crate) fn inclusive(&self, edge: EdgeId) -> &[u64] {
        &self.words[edge.word()..][COSTS..self.stride]
    }

    pub(crate) fn calls(&mut self, edge: EdgeId) -> &mut u64 {
        &mut self.words[edge.word() + CALLS]
    }

    #[inline]
    pub(crate) fn costs(&mut self, edge: EdgeId) -> &mut [u64] {
        &mut self.words[edge.word()..][COSTS..self.stride]
    }

    /// Starts the edge's share of the events from `first` on, whose running totals are given.
    #[inline]
    pub(crate) fn open(&mut self, edge: EdgeId, first: usize, totals: &[u64]) {
        combine(&mut self.costs(edge)[first..], totals, u64::wrapping_sub);
    }

    #[inline]
    pub(crate) fn close(&mut self, edge: EdgeId, first: usize, totals: &[u64]) {
        combine(&mut self.costs(edge)[first..], totals, u64::wrapping_add);
    }

    fn link(&mut self, edge: EdgeId) {
        let bucket = self.bucket(self.key(edge));
        let next = std::mem::replace(&mut self.buckets[bucket], edge.0);
        self.words[edge.word() + NEXT_AND_CALLEE] = join(self.callee(edge).0, next);
    }

    fn bucket(&self, key: EdgeKey) -> usize {
        let salted = key.words()[SOURCE].wrapping_add(callee_salt(key.function).into());
        (salted.wrapping_mul(HASH_MULTIPLIER) >> 32) as usize & (self.buckets.len() - 1)
    }
}
