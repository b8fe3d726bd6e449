//! Which cores may hold each line. Cores evict lines silently, so an entry can only say where to
//! look.

use rustc_hash::FxHashMap;

const CHUNK_BITS: u32 = 15;
const HOLDER_BITS: u32 = 12;
const DIRTY: u16 = 1 << HOLDER_BITS;
const HEAT_SHIFT: u32 = HOLDER_BITS + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holders {
    Nobody,
    Reader(usize),
    Writer(usize),
    Readers,
}

/// A line's holders, and how many times running it was taken from a core that had just used it.
#[derive(Clone, Copy, Default)]
pub(super) struct Entry(u16);

impl Entry {
    pub(super) const HOT: u16 = 2;

    pub(super) fn new(holders: Holders, heat: u16) -> Self {
        let holders = match holders {
            Holders::Nobody => 0,
            Holders::Readers => 1,
            Holders::Reader(core) => core as u16 + 2,
            Holders::Writer(core) => (core as u16 + 2) | DIRTY,
        };
        Self(holders | heat.min(Self::HOT) << HEAT_SHIFT)
    }

    #[inline]
    pub(super) fn holders(self) -> Holders {
        match usize::from(self.0 & (DIRTY - 1)) {
            0 => Holders::Nobody,
            1 => Holders::Readers,
            number if self.0 & DIRTY != 0 => Holders::Writer(number - 2),
            number => Holders::Reader(number - 2),
        }
    }

    pub(super) fn heat(self) -> u16 {
        self.0 >> HEAT_SHIFT
    }
}

#[derive(Default)]
pub(super) struct Directory(FxHashMap<u64, Box<[Entry]>>);

impl Directory {
    /// By the line's number.
    #[inline]
    pub(super) fn entry(&mut self, number: u64) -> &mut Entry {
        let chunk = self.0.entry(number >> CHUNK_BITS);
        let chunk = chunk.or_insert_with(|| vec![Entry::default(); 1 << CHUNK_BITS].into());
        &mut chunk[number as usize % (1 << CHUNK_BITS)]
    }

    /// Whether a line is the only one ever used in its aligned group of `lines`.
    pub(super) fn is_alone(&self, number: u64, lines: usize) -> bool {
        let first = number as usize % (1 << CHUNK_BITS) / lines * lines;
        let group = &self.0[&(number >> CHUNK_BITS)][first..][..lines];
        group.iter().map(|entry| u16::from(entry.0 != 0)).sum::<u16>() == 1
    }

    #[inline]
    pub(super) fn peek(&self, number: u64) -> u32 {
        let chunk = self.0.get(&(number >> CHUNK_BITS));
        chunk.map_or(0, |chunk| chunk[number as usize % (1 << CHUNK_BITS)].0.into())
    }
}
