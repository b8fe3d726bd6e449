//! What a core's tables hold for coherence, in a run with several cores.
//!
//! - A write must be seen by the other cores even if it hits D1. So generated code first looks for
//!   the line in a direct-mapped table of *owned* lines, and reports a write to any other. An entry
//!   is dropped as soon as another core uses its line.
//! - A line that cores fight over is *watched*: its slot keeps its place and stamp, but has the top
//!   bit of its base set. Probes then fail, and generated code reports the access, until the
//!   slice's allowance of such reports is spent.

use super::{CoreTables, EMPTY_SLOT, TableLayout};

impl TableLayout {
    pub const OWNED_LINES: u32 = 4096;
    pub(super) const SHARING_BYTES: u32 = Self::OWNED_LINES * 8 + 64;

    /// `u64` each: the base of a line.
    pub fn owned_lines(&self) -> u32 {
        self.code_stamps + Self::CODE_RECORDS * 8
    }

    /// `u64`: the bit that marks a watched slot, which no instruction can take as a constant.
    pub fn watch_mark(&self) -> u32 {
        self.owned_lines() + Self::OWNED_LINES * 8
    }

    /// `i64`: the accesses to watched lines that are still to be reported.
    pub fn watch_allowance(&self) -> u32 {
        self.watch_mark() + 8
    }

    /// Three `u64`, for the operands of an atomic exchange.
    pub fn exchange_operands(&self) -> u32 {
        self.watch_mark() + 16
    }
}

const WATCHED: u64 = 1 << 63;

/// A `line` is the address of a line's first byte.
impl CoreTables {
    pub(crate) fn allow_watching(&mut self, accesses: u32) {
        self.set(self.layout.watch_mark(), WATCHED.to_le_bytes());
        self.set(self.layout.watch_allowance(), u64::from(accesses).to_le_bytes());
    }

    /// When D1's copy of a line was last used, if there is one.
    pub(crate) fn last_use(&self, line: u64) -> Option<u64> {
        self.slot_holding(line).map(|slot| self.slot_stamp(slot))
    }

    pub(crate) fn disown(&mut self, line: u64) {
        let index = (line >> self.layout.d1.line_bits()) as u32 % TableLayout::OWNED_LINES;
        let entry = self.layout.owned_lines() + index * 8;
        if u64::from_le_bytes(self.get(entry)) == line {
            self.set(entry, EMPTY_SLOT.to_le_bytes());
        }
    }

    pub(crate) fn invalidate(&mut self, line: u64) {
        if let Some(slot) = self.slot_holding(line) {
            self.fill_slot(slot, EMPTY_SLOT, 0);
            let shares_hint = |&slot: &u32| self.hint(self.slot_base(slot)) == self.hint(line);
            let sharers = self.set_of(line).filter(shares_hint);
            if let Some(latest) = sharers.max_by_key(|&slot| self.slot_stamp(slot)) {
                self.set_hint(line, latest);
            }
        }
    }

    /// Says whether that changed anything.
    pub fn set_watched(&mut self, line: u64, is_watched: bool) -> bool {
        let (from, to) = if is_watched { (line, line | WATCHED) } else { (line | WATCHED, line) };
        let slot = self.slot_of(from);
        slot.inspect(|&slot| self.fill_slot(slot, to, self.slot_stamp(slot))).is_some()
    }

    fn slot_holding(&self, line: u64) -> Option<u32> {
        self.set_of(line).find(|&slot| self.slot_base(slot) & !WATCHED == line)
    }
}
