//! Where the functions that `--region` names were inlined.

use std::ops::Range;

use emul_emulator::{CopyMark, CopySpan, GuestAddr};
use rustc_hash::FxHashMap;

use super::{BinaryId, Code};

/// Of each binary whose code has been asked about.
#[derive(Default)]
pub(super) struct CopyTables(FxHashMap<BinaryId, Copies>);

impl Code {
    /// `mark_of` picks functions by name, and must do so in the same way every time.
    pub(crate) fn inlined_copy_at(
        &mut self,
        address: GuestAddr,
        mark_of: impl Fn(&str) -> CopyMark,
    ) -> CopySpan {
        let location = self.binaries.locate_now(address);
        let copies = self.copies.0.entry(location.binary).or_insert_with(|| {
            // As in profiles: unpacking a system library's would take longer than most runs.
            let object =
                self.binaries.object(location.binary).filter(|it| !it.has_system_debug_file());
            let choose = |name: &str| {
                Some(mark_of(&self.names.readable(name))).filter(|&mark| mark != CopyMark::NONE)
            };
            Copies::new(&object.map_or_else(Vec::new, |object| object.inlined_copies(choose)))
        });
        let (mark, length) = copies.at(location.address);
        CopySpan { mark, length }
    }

    /// Whether some copy, run or not, has a bit of `mark`.
    pub(crate) fn has_inlined_copy(&self, mark: CopyMark) -> bool {
        self.copies.0.values().flat_map(|it| &it.0).any(|piece| piece.1.0 & mark.0 != 0)
    }
}

/// One binary's code, cut wherever a copy starts or ends. Each entry holds from its address up to
/// the next one's.
struct Copies(Vec<(u64, CopyMark)>);

impl Copies {
    /// The ranges may overlap. Where they do, the mark has the bits of all.
    fn new(ranges: &[(Range<u64>, CopyMark)]) -> Self {
        let mut edges: Vec<u64> = ranges.iter().flat_map(|(it, _)| [it.start, it.end]).collect();
        edges.sort_unstable();
        edges.dedup();
        let mut pieces: Vec<_> = edges.iter().map(|&edge| (edge, CopyMark::NONE)).collect();
        for (range, mark) in ranges {
            let from = edges.partition_point(|&edge| edge < range.start);
            for piece in pieces[from..].iter_mut().take_while(|piece| piece.0 < range.end) {
                piece.1.0 |= mark.0;
            }
        }
        pieces.dedup_by_key(|piece| piece.1);
        Self(pieces)
    }

    /// The mark at `address`, and for how many bytes it stays the same.
    fn at(&self, address: u64) -> (CopyMark, u64) {
        let (before, after) = self.0.split_at(self.0.partition_point(|piece| piece.0 <= address));
        let length = after.first().map_or(u64::MAX, |next| next.0 - address);
        (before.last().map_or(CopyMark::NONE, |piece| piece.1), length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_that_touch_are_joined_and_nested_ones_are_told_apart() {
        let ranges = [(10..20, 1), (20..30, 1), (12..14, 1), (24..26, 2), (40..40, 1)];
        let copies = Copies::new(&ranges.map(|(range, bits)| (range, CopyMark(bits))));
        let found = [4, 10, 24, 26, 30].map(|at| copies.at(at)).map(|(mark, n)| (mark.0, n));
        assert_eq!(found, [(0, 6), (1, 14), (3, 2), (1, 4), (0, u64::MAX)]);
    }
}
