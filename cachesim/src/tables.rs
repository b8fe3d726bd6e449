//! One core's first-level caches and branch predictors, laid out for generated code.
//!
//! Generated code must decide a hit in a handful of instructions, and LRU order must stay exact.
//! So a hit does not reorder a set: it stores a *stamp* from a clock that only rises, and a miss
//! evicts the line with the lowest stamp.
//!
//! - D1 is an array of *slots*, each a line's base address and stamp, set after set. A table of
//!   *hints*, indexed by the low bits of the line number, remembers where a line was last found.
//!   `address - base <= line - size` then tests for a hit and against a straddle at once. The
//!   slots are the truth: a hint may be stale, and nothing ever has to invalidate one. Lines that
//!   share a hint share a set, and the hint follows the most recent, which is evicted last. So if
//!   the hinted slot holds none of them, none is resident and the set need not be searched.
//! - I1 gives each translated line of code a *record*, which is its stamp, or zero while the line
//!   is absent. A set lists its lines' records. A record's low bits are its set.
//!
//! Offsets are in bytes from [`CoreTables::base`]. The hints start there and the slots lie below
//! it, which gives the probe its shortest encoding.

mod sharing;

use std::collections::HashMap;

use crate::{Access, Caches, Geometry};

/// Where each table is. Generated code takes its constants from here.
#[derive(Clone, Copy, Debug)]
pub struct TableLayout {
    pub i1: Geometry,
    pub d1: Geometry,
    /// `u32` per way: a record's number.
    pub code_ways: u32,
    /// `u64` per record.
    pub code_stamps: u32,
}

impl TableLayout {
    /// A hint is the offset of a slot, as an `i16`.
    pub const DATA_HINTS: u32 = 0;
    pub const FIRST_SLOT: i32 = i16::MIN as i32;
    pub const SLOT_SIZE: i32 = 16;
    /// A slot's stamp follows its base.
    pub const SLOT_STAMP: i32 = 8;
    /// `u8`: the last seven outcomes, for Cachegrind's conditional predictor.
    pub(crate) const HISTORY: u32 = 2 << u16::BITS;
    /// `u32`: a hash of the last 16 branches, for the cycle model's predictor.
    pub(crate) const PATH: u32 = Self::HISTORY + 8;
    /// 512 `u64`: Cachegrind's indirect predictor.
    pub const TARGETS: u32 = Self::HISTORY + 64;
    /// 128 rows of 128 `u8`: Cachegrind's two-bit counters.
    pub const COUNTERS: u32 = Self::TARGETS + 512 * 8;
    /// The cycle model's predictor, which `cycles::branch` lays out.
    pub(crate) const PREDICTOR: u32 = Self::COUNTERS + 128 * 128;

    const MOST_WAYS: u32 = 32;
    const MOST_LINES: u32 = (-Self::FIRST_SLOT / Self::SLOT_SIZE) as u32;
    const CODE_RECORDS: u32 = 1 << 21;

    /// Whether these caches can be simulated inline. Others need [`crate::Hierarchy::access`].
    pub fn suits(caches: &Caches) -> bool {
        let fits = |cache: Geometry| {
            cache.sets().is_power_of_two()
                && cache.ways() <= Self::MOST_WAYS
                && cache.lines() <= Self::MOST_LINES
        };
        fits(caches.i1) && fits(caches.d1) && !caches.extras.write_back && !caches.extras.line_use
    }

    fn new(i1: Geometry, d1: Geometry) -> Self {
        let code_ways = Self::PREDICTOR_END;
        let code_stamps = (code_ways + i1.lines() * 4).next_multiple_of(64);
        Self { i1, d1, code_ways, code_stamps }
    }

    /// The counters of the conditional branch at `address`, one for each history.
    pub fn counter_row(address: u64) -> u32 {
        Self::COUNTERS + (address % 128) as u32 * 128
    }

    /// The last target of the indirect branch at `address`.
    pub fn target_entry(address: u64) -> u32 {
        Self::TARGETS + (address % 512) as u32 * 8
    }
}

/// No access can lie within a line of this address.
const EMPTY_SLOT: u64 = 0xdead << 48;
const ALIGNMENT: usize = 64;

pub struct CoreTables {
    layout: TableLayout,
    bytes: Vec<u8>,
    /// Where the tables start in `bytes`, so that they are aligned to the host's cache lines.
    start: usize,
}

impl CoreTables {
    /// `caches` must [suit](TableLayout::suits) the tables.
    pub fn new(caches: &Caches) -> Self {
        let layout = TableLayout::new(caches.i1, caches.d1);
        let below = TableLayout::FIRST_SLOT.unsigned_abs() as usize;
        let above = (layout.owned_lines() + TableLayout::SHARING_BYTES) as usize;
        let bytes = vec![0; ALIGNMENT + below + above];
        let start = bytes.as_ptr().align_offset(ALIGNMENT) + below;
        let mut tables = Self { layout, bytes, start };
        let hints = tables.bytes[start..][..TableLayout::HISTORY as usize].as_chunks_mut().0;
        hints.fill((TableLayout::FIRST_SLOT as i16).to_le_bytes());
        tables.empty_caches();
        tables
    }

    pub fn layout(&self) -> TableLayout {
        self.layout
    }

    /// Stays the same for as long as the tables live.
    pub fn base(&mut self) -> *mut u8 {
        self.bytes.as_mut_ptr().wrapping_add(self.start)
    }

    pub fn empty_caches(&mut self) {
        for slot in 0..self.layout.d1.lines() {
            self.fill_slot(slot, EMPTY_SLOT, 0);
        }
        for way in 0..self.layout.i1.lines() {
            let offset = self.layout.code_ways + way * 4;
            let record = u32::from_le_bytes(self.get(offset));
            self.set(self.layout.code_stamps + record * 8, 0_u64.to_le_bytes());
            self.set(offset, 0_u32.to_le_bytes());
        }
    }

    /// What generated code does for a data access, with `stamp` and the one after it. Says whether
    /// it missed.
    pub fn data_misses(&mut self, access: Access, stamp: u64) -> bool {
        let mask = !u64::from(self.layout.d1.line() - 1);
        let first = access.address & mask;
        let last = access.address.wrapping_add(u64::from(access.size) - 1) & mask;
        let missed = self.line_misses(first, stamp);
        (last != first && self.line_misses(last, stamp + 1)) || missed
    }

    /// Takes back one instruction's misses, given latest first as the lines (loaded, evicted).
    pub fn undo_data_misses(&mut self, misses: &[(u64, u64)]) {
        let mut stamps = Vec::new();
        for &(loaded, evicted) in misses {
            let Some(slot) = self.slot_of(loaded) else { continue };
            stamps.push((loaded, self.slot_stamp(slot)));
            // It was the oldest of its set, and must be again.
            let oldest = self.set_of(loaded).map(|slot| self.slot_stamp(slot)).min().unwrap_or(0);
            self.fill_slot(slot, evicted, oldest.saturating_sub(1));
        }
        // A line that only missed because an earlier one of these had evicted it is now a hit.
        for &(line, stamp) in stamps.iter().rev() {
            if let Some(slot) = self.slot_of(line) {
                self.fill_slot(slot, line, stamp);
            }
        }
        for (line, _) in stamps {
            let shares_hint = |&slot: &u32| self.hint(self.slot_base(slot)) == self.hint(line);
            let sharers = self.set_of(line).filter(shares_hint);
            if let Some(latest) = sharers.max_by_key(|&slot| self.slot_stamp(slot)) {
                self.set_hint(line, latest);
            }
        }
    }

    /// That of Cachegrind's predictor, and the cycle model's path.
    pub fn histories(&self) -> [u64; 2] {
        [TableLayout::HISTORY, TableLayout::PATH].map(|at| u64::from_le_bytes(self.get(at)))
    }

    pub fn set_histories(&mut self, [history, path]: [u64; 2]) {
        self.set(TableLayout::HISTORY, history.to_le_bytes());
        self.set(TableLayout::PATH, path.to_le_bytes());
    }

    /// Runs Cachegrind's conditional predictor, and says whether it was wrong.
    pub fn mispredicts(&mut self, address: u64, taken: bool) -> bool {
        let [history] = self.get(TableLayout::HISTORY);
        let entry = TableLayout::counter_row(address) + u32::from(history);
        let [counter] = self.get(entry);
        self.set(entry, [if taken { (counter + 1).min(3) } else { counter.saturating_sub(1) }]);
        self.set(TableLayout::HISTORY, [(history << 1 | u8::from(taken)) & 127]);
        (counter >= 2) != taken
    }

    /// Runs Cachegrind's indirect predictor, and says whether it was wrong.
    #[inline]
    pub fn mispredicts_target(&mut self, address: u64, target: u64) -> bool {
        let entry = TableLayout::target_entry(address);
        let last = u64::from_le_bytes(self.get(entry));
        self.set(entry, target.to_le_bytes());
        last != target
    }

    fn line_misses(&mut self, base: u64, stamp: u64) -> bool {
        let resident = self.slot_of(base);
        let oldest = || self.set_of(base).min_by_key(|&slot| self.slot_stamp(slot));
        let slot = resident.or_else(oldest).expect("a set has at least one way");
        self.fill_slot(slot, base, stamp);
        self.set_hint(base, slot);
        resident.is_none()
    }

    fn slot_of(&self, base: u64) -> Option<u32> {
        self.set_of(base).find(|&slot| self.slot_base(slot) == base)
    }

    fn set_of(&self, address: u64) -> std::ops::Range<u32> {
        let d1 = self.layout.d1;
        let first = ((address >> d1.line_bits()) as u32 & (d1.sets() - 1)) * d1.ways();
        first..first + d1.ways()
    }

    fn hint(&self, address: u64) -> u32 {
        TableLayout::DATA_HINTS + u32::from((address >> self.layout.d1.line_bits()) as u16) * 2
    }

    fn set_hint(&mut self, address: u64, slot: u32) {
        self.set(self.hint(address), (slot_offset(slot) as i16).to_le_bytes());
    }

    fn slot_base(&self, slot: u32) -> u64 {
        u64::from_le_bytes(self.get(slot_offset(slot)))
    }

    fn slot_stamp(&self, slot: u32) -> u64 {
        u64::from_le_bytes(self.get(slot_offset(slot) + TableLayout::SLOT_STAMP))
    }

    fn fill_slot(&mut self, slot: u32, base: u64, stamp: u64) {
        self.set(slot_offset(slot), base.to_le_bytes());
        self.set(slot_offset(slot) + TableLayout::SLOT_STAMP, stamp.to_le_bytes());
    }

    pub(crate) fn get<const N: usize>(&self, offset: impl Into<i64>) -> [u8; N] {
        let index = self.start.wrapping_add_signed(offset.into() as isize);
        *self.bytes[index..].first_chunk().expect("inside the tables")
    }

    pub(crate) fn set<const N: usize>(&mut self, offset: impl Into<i64>, value: [u8; N]) {
        let index = self.start.wrapping_add_signed(offset.into() as isize);
        self.bytes[index..][..N].copy_from_slice(&value);
    }
}

fn slot_offset(slot: u32) -> i32 {
    TableLayout::FIRST_SLOT + slot as i32 * TableLayout::SLOT_SIZE
}

/// Gives lines of code their records, the same in every core's tables.
pub struct CodeRecords {
    i1: Geometry,
    by_line: HashMap<u64, u32, rustc_hash::FxBuildHasher>,
    /// Records in use in each set. The first is never given out: record 0 fills empty ways.
    used: Vec<u32>,
}

impl CodeRecords {
    pub fn new(i1: Geometry) -> Self {
        Self { i1, by_line: HashMap::default(), used: vec![1; i1.sets() as usize] }
    }

    /// `None` when the line's set has run out, which takes about 128 MiB of executed code.
    pub fn record(&mut self, line: u64) -> Option<u32> {
        if let Some(&record) = self.by_line.get(&line) {
            return Some(record);
        }
        let set = line as u32 & (self.i1.sets() - 1);
        let record = self.used[set as usize] * self.i1.sets() + set;
        (record < TableLayout::CODE_RECORDS).then(|| {
            self.used[set as usize] += 1;
            self.by_line.insert(line, record);
            record
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AccessKind, Hierarchy};

    #[test]
    fn stamps_give_the_misses_of_plain_lru_even_with_undone_accesses() {
        let mut state = 0x2545_f491_4f6c_dd1d_u64;
        let mut random = move |bound: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) % bound
        };
        for d1 in ["512,8,64", "1024,1,32", "3072,3,64", "4096,4,128"] {
            let caches = Caches { d1: d1.parse().unwrap(), ..Caches::default() };
            let (mut tables, mut plain) = (CoreTables::new(&caches), Hierarchy::new(caches));
            for step in 1..5000 {
                let stamp = (1 << 32) + step * 4;
                let access =
                    Access { address: random(8192), size: 1 << random(6), kind: AccessKind::Read };
                assert_eq!(tables.data_misses(access, stamp), plain.access(access, 0).first_level);

                let stray = (1 << 20) + (random(64) << caches.d1.line_bits());
                let oldest =
                    tables.set_of(stray).min_by_key(|&slot| tables.slot_stamp(slot)).unwrap();
                let evicted = tables.slot_base(oldest);
                assert!(tables.line_misses(stray, stamp + 2));
                tables.undo_data_misses(&[(stray, evicted)]);
            }
        }
    }

    #[test]
    fn a_loop_is_learnt_after_its_history_fills() {
        let mut tables = CoreTables::new(&Caches::default());
        let wrong = (0..100).filter(|&round| tables.mispredicts(0x1000, round != 99)).count();
        assert_eq!(wrong, 10);
    }
}
