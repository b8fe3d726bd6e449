//! Finds the code that is worth translating again, as [trees](super::planner::tree).
//!
//! First-tier code counts its blocks, its branches not taken and its entries in one table, by a hash
//! of their addresses. Nothing tests the counts: the engine *surveys* them now and then, between
//! two runs, and so sees all that has become hot at once. They only guide translation, so a
//! collision costs a little speed and no more.

use std::ops::Range;

use emul_cachesim::Instructions;
use emul_callgraph::layout::HASH_MULTIPLIER;

use super::arena::Arena;
use super::asm::CodeAddr;
use super::map::{self, EntryKind, Key};
use crate::GuestAddr;

const INDEX_BITS: u32 = 18;
/// Pairs of `u32`. The caches with and without instrumentation share them.
pub(super) const TABLE: Range<u32> = 1 << 20..(1 << 20) + (8 << INDEX_BITS);

/// The instructions between two surveys, for each arrival of the threshold. There are more of them
/// where there are more entries to look at.
const LEAST_INTERVAL: u64 = 32;
const ENTRIES_PER_INSTRUCTION: u64 = 64;
const SHARE_OF_RUN: u64 = 64;
const MOST_SLOWING: u64 = 16;

/// A `u32` in the table.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gauge(pub CodeAddr);

impl Gauge {
    fn of(number: u64, half: u32) -> Self {
        let index = number.wrapping_mul(HASH_MULTIPLIER) >> (u64::BITS - INDEX_BITS);
        Self(CodeAddr(TABLE.start + index as u32 * 8 + half * 4))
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

#[derive(Clone, Copy)]
pub(super) struct Readings<'a>(&'a [u64]);

impl<'a> Readings<'a> {
    pub(super) fn of(arena: &'a mut Arena) -> Self {
        Self(arena.words(CodeAddr(TABLE.start), 1 << INDEX_BITS))
    }

    #[inline]
    pub(super) fn get(self, Gauge(place): Gauge) -> u32 {
        let offset = place.0 - TABLE.start;
        (self.0[offset as usize / 8] >> (offset % 8 * 8)) as u32
    }

    pub(super) fn last_target(self, block: GuestAddr) -> GuestAddr {
        GuestAddr(self.0[(Gauge::last_target(block).0.0 - TABLE.start) as usize / 8])
    }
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
    pub(super) fn watch(&mut self, key: Key, readings: Readings<'_>) {
        self.keys.push(key);
        self.gauges.push((Gauge::arrivals(key), readings.get(Gauge::arrivals(key))));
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
        let executions = |key: Key| readings.get(Gauge::executions(key.pc));
        let (mut hot, mut index) = (Vec::new(), 0);
        while let Some(&(gauge, before)) = self.gauges.get(index) {
            // Two gauges seldom both collide.
            if readings.get(gauge).wrapping_sub(before) >= threshold
                && executions(self.keys[index]) >= threshold
            {
                self.gauges.swap_remove(index);
                hot.push(self.keys.swap_remove(index));
            } else {
                index += 1;
            }
        }
        // A loop's tree serves its plain entry too.
        hot.sort_by_key(|&key| (key.kind() == EntryKind::Loop, executions(key)));
        hot
    }
}
