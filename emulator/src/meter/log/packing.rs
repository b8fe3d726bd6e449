//! The costs of a batch's records as two words, so that adding them up takes two additions.
//!
//! One word has a byte for each kind of miss or misprediction, which a batch is too short to
//! overflow. Those are the first events after the fixed ones. The other word is `CyMem`.

use emul_cachesim::Event;
use emul_callgraph::Amounts;

use crate::meter::columns::Columns;
use crate::meter::record::{Cost, Group};

#[derive(Clone, Copy)]
pub(super) struct Packing {
    /// By group: one of its first event, and one of its second.
    units: [[u64; 2]; Group::ALL.len()],
    first_column: usize,
    has_branches: bool,
    cycles_column: Option<usize>,
}

const KINDS_OF_MISS: usize = 6;

impl Packing {
    pub(super) fn new(columns: &Columns) -> Self {
        let first_column = columns.fixed().len();
        let unit = |event| columns.of(event).map_or(0, |column| 1 << (8 * (column - first_column)));
        Self {
            units: Group::ALL.map(|group| [0, 1].map(|index| unit(group.events()[index]))),
            first_column,
            has_branches: columns.of(Event::Bcm).is_some(),
            cycles_column: columns.of(Event::CyMem),
        }
    }

    #[inline(always)]
    pub(super) fn pack(&self, group: Group, cost: Cost) -> Amounts {
        let [first, second] = self.units[group as usize];
        [first * u64::from(cost.first) + second * u64::from(cost.second), cost.cycles.into()]
    }

    #[inline(always)]
    pub(super) fn unpack(&self, [counts, cycles]: Amounts, by_column: &mut [u64]) {
        let mut add = |kinds: std::ops::Range<usize>| {
            let sums = &mut by_column[self.first_column..][kinds.clone()];
            for (sum, &count) in sums.iter_mut().zip(&counts.to_le_bytes()[kinds]) {
                *sum = sum.wrapping_add(count.into());
            }
        };
        add(0..KINDS_OF_MISS);
        if self.has_branches {
            add(KINDS_OF_MISS..size_of::<u64>());
        }
        if let Some(column) = self.cycles_column {
            by_column[column] = by_column[column].wrapping_add(cycles);
        }
    }
}
