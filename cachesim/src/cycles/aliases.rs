//! Misses of the simulated LL that a real one would not have.
//!
//! The simulated LL picks a set by the low bits of the virtual address, as Cachegrind's does, so lines
//! that are whole pages apart fit in only a few sets. A real one hashes the physical address, and keeps
//! them for as long as any other line.

use crate::Geometry;

#[derive(Clone)]
pub(super) struct Aliases {
    ll: Geometry,
    /// The lines that have come into LL.
    fills: u32,
    /// By a hash of the line: part of its number, and the fills when it was last used. Most programs
    /// never need it.
    lines: Vec<(u32, u32)>,
}

impl Aliases {
    pub(super) fn new(ll: Geometry) -> Self {
        Self { ll, fills: 0, lines: Vec::new() }
    }

    pub(super) fn ll(&self) -> Geometry {
        self.ll
    }

    #[inline(always)]
    pub(super) fn count_fill(&mut self) {
        self.fills = self.fills.wrapping_add(1);
    }

    /// Whether a line of such a stride is still in LL, though it has been counted as a fill.
    #[inline(always)]
    pub(super) fn is_kept(&mut self, place: u64) -> bool {
        let (capacity, line) = (self.ll.lines(), place >> self.ll.line_bits());
        if self.lines.is_empty() {
            std::hint::cold_path();
            self.lines = vec![(0, 0); capacity as usize];
        }
        // Fibonacci hashing leaves the lines of any one stride evenly spread.
        let hash = line.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let (tag, used) = &mut self.lines[((hash * u64::from(capacity)) >> 32) as usize];
        let is_kept = *tag == !line as u32 && self.fills.wrapping_sub(*used) <= capacity;
        self.fills = self.fills.wrapping_sub(is_kept.into());
        (*tag, *used) = (!line as u32, self.fills);
        is_kept
    }
}
