//! Finds the code that is worth translating again, as [trees](super::planner::tree).
//!
//! First-tier code counts its blocks, its branches not taken and its entries in *gauges*. Nothing
//! tests the counts: the engine *surveys* them now and then, between two runs, and so sees all that
//! has become hot at once. They only guide translation, so two subjects that share a gauge cost a
//! little speed and no more.

use std::ops::Range;

use emul_cachesim::Instructions;
use emul_callgraph::layout::HASH_MULTIPLIER;
use rustc_hash::FxHashMap;

use super::arena::Arena;
use super::asm::CodeAddr;
use super::map::{self, EntryKind, Key};
use crate::GuestAddr;

const MOST_PAIRS: u32 = 7 << 16;
/// Pairs of `u32`. The caches with and without instrumentation share them.
pub(super) const TABLE: Range<u32> = 1 << 20..(1 << 20) + 8 * MOST_PAIRS;

/// The instructions between two surveys, for each arrival of the threshold. There are more of them
/// where there are more entries to look at.
const LEAST_INTERVAL: u64 = 32;
const ENTRIES_PER_INSTRUCTION: u64 = 64;
const SHARE_OF_RUN: u64 = 64;
const MOST_SLOWING: u64 = 16;

/// What a gauge counts.
#[derive(Clone, Copy)]
pub(super) struct Subject {
    pair: u32,
    half: u32,
}

impl Subject {
    fn of(number: u64, half: u32) -> Self {
        Self { pair: (number.wrapping_mul(HASH_MULTIPLIER) >> u32::BITS) as u32, half }
    }

    pub(super) fn executions(block: GuestAddr) -> Self {
        Self::of(block.0, 0)
    }

    /// How often the branch that ends the block was not taken.
    pub(super) fn fall_throughs(block: GuestAddr) -> Self {
        Self::of(block.0, 1)
    }

    /// How often the indirect transfer that ends the block went where it had gone before.
    pub(super) fn repeats(block: GuestAddr) -> Self {
        Self::of(block.0, 1)
    }

    /// Where that was. This one takes a whole pair.
    pub(super) fn last_target(block: GuestAddr) -> Self {
        Self::of(!block.0, 0)
    }

    /// Plain entries and returns are not counted, so their blocks stand in for them.
    pub(super) fn arrivals(key: Key) -> Self {
        match key.kind() {
            EntryKind::Plain | EntryKind::Return => Self::executions(key.pc),
            _ => Self::of(key.pc.0 ^ u64::from(map::tag(key.kind(), key.owner())) << 32, 1),
        }
    }
}

/// A `u32` in the table.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gauge(pub CodeAddr);

/// Gives out gauges in the order of translation, so that code which runs together counts in the same
/// lines of the host's caches.
#[derive(Default)]
pub(super) struct Gauges(FxHashMap<u32, u32>);

impl Gauges {
    pub(super) fn of(&mut self, subject: Subject) -> Gauge {
        let next = self.0.len() as u32;
        match self.is_full() {
            true => self.find(subject).expect("every subject has a share in a full table"),
            false => Self::at(*self.0.entry(subject.pair).or_insert(next), subject),
        }
    }

    fn find(&self, subject: Subject) -> Option<Gauge> {
        let shared = self.is_full().then_some(subject.pair % MOST_PAIRS);
        self.0.get(&subject.pair).copied().or(shared).map(|index| Self::at(index, subject))
    }

    fn is_full(&self) -> bool {
        self.0.len() == MOST_PAIRS as usize
    }

    fn at(index: u32, subject: Subject) -> Gauge {
        Gauge(CodeAddr(TABLE.start + index * 8 + subject.half * 4))
    }

    pub(super) fn read<'a>(&'a self, arena: &'a mut Arena) -> Readings<'a> {
        Readings { gauges: self, pairs: arena.words(CodeAddr(TABLE.start), MOST_PAIRS as usize) }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Readings<'a> {
    gauges: &'a Gauges,
    pairs: &'a [u64],
}

impl Readings<'_> {
    pub(super) fn get(self, subject: Subject) -> u32 {
        self.gauges.find(subject).map_or(0, |gauge| self.at(gauge) as u32)
    }

    pub(super) fn last_target(self, block: GuestAddr) -> GuestAddr {
        GuestAddr(self.gauges.find(Subject::last_target(block)).map_or(0, |gauge| self.at(gauge)))
    }

    /// With the rest of its pair above it.
    #[inline]
    fn at(self, Gauge(place): Gauge) -> u64 {
        let offset = place.0 - TABLE.start;
        self.pairs[offset as usize / 8] >> (offset % 8 * 8)
    }
}

/// What a translation does about heat.
pub(super) enum Heat<'a> {
    /// It is of the first tier.
    Keeps(&'a mut Gauges),
    /// It is a tree.
    Follows(Readings<'a>),
}

/// The entries that may become roots of trees.
#[derive(Default)]
pub(super) struct Candidates {
    keys: Vec<Key>,
    /// Each one's gauge, and what that read when it was added.
    gauges: Vec<(Gauge, u32)>,
    last_survey: Instructions,
}

impl Candidates {
    pub(super) fn watch(&mut self, key: Key, gauges: &mut Gauges, arena: &mut Arena) {
        let gauge = gauges.of(Subject::arrivals(key));
        self.keys.push(key);
        self.gauges.push((gauge, gauges.read(arena).at(gauge) as u32));
    }

    fn interval(&self, threshold: u32) -> Instructions {
        let entries = self.keys.len() as u64 / ENTRIES_PER_INSTRUCTION;
        let least = u64::from(threshold) * (LEAST_INTERVAL + entries);
        // Code that is found a little late costs a long run little.
        Instructions((self.last_survey.0 / SHARE_OF_RUN).clamp(least, least * MOST_SLOWING))
    }

    /// A run is to stop by then. It nearly always does for reasons of its own.
    pub(super) fn deadline(&self, threshold: u32) -> Instructions {
        self.last_survey + self.interval(threshold) + self.interval(threshold)
    }

    /// If a survey is due, takes the entries that are hot. Those to be translated first come last.
    pub(super) fn survey(
        &mut self,
        now: Instructions,
        threshold: u32,
        readings: Readings<'_>,
    ) -> Vec<Key> {
        if now < self.last_survey + self.interval(threshold) {
            return Vec::new();
        }
        self.last_survey = now;
        let executions = |key: Key| readings.get(Subject::executions(key.pc));
        let (mut hot, mut index) = (Vec::new(), 0);
        while let Some(&(gauge, before)) = self.gauges.get(index) {
            // Two gauges seldom both collide.
            if (readings.at(gauge) as u32).wrapping_sub(before) >= threshold
                && executions(self.keys[index]) >= threshold
            {
                self.gauges.swap_remove(index);
                hot.push(self.keys.swap_remove(index));
            } else {
                index += 1;
            }
        }
        // A loop's tree serves its plain entry too.
        hot.sort_by_cached_key(|&key| (key.kind() == EntryKind::Loop, executions(key)));
        hot
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gauges_are_dense_until_the_table_is_full_and_then_shared() {
        let mut gauges = Gauges::default();
        let block = |number: u32| GuestAddr(0x40_0000 + u64::from(number) * 19);
        let mut place = |subject| gauges.of(subject).0.0 - TABLE.start;
        assert_eq!([7, 3, 7].map(|it| place(Subject::executions(block(it)))), [0, 8, 0]);
        assert_eq!(place(Subject::fall_throughs(block(3))), 12);
        for number in 0..2 * MOST_PAIRS {
            assert!(place(Subject::executions(block(number))) < TABLE.len() as u32);
        }
        assert_eq!(place(Subject::executions(block(3))), 8);
    }
}
