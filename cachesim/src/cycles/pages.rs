//! Where pages lie in the modelled memory, and which of them a core's TLB holds.
//!
//! Pages get their frames in the order of first use, as they do from a kernel. So moving data by
//! whole pages, as more code before it does, moves nothing in L2 or the TLB.

use rustc_hash::FxHashMap;

pub(super) const PAGE_BITS: u32 = 12;
/// How many new pages stay cached until the program gets round to their lines: 8 MiB.
const FRESH_PAGES: u32 = 2048;
/// Code is numbered apart, so that a page more of it does not move the data.
const CODE: u32 = 1 << 31;

/// Where a page lies. Each 16 frames are turned by another amount, or two arrays that were filled
/// together would each have half of the sets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Frame(u32);

impl Frame {
    fn numbered(number: u32) -> Self {
        Self(number & !15 | number.wrapping_add(Self::turn(number)) & 15)
    }

    /// In the order of first use.
    pub(super) fn number(self) -> u64 {
        (self.0 & !15 | self.0.wrapping_sub(Self::turn(self.0)) & 15).into()
    }

    fn turn(number: u32) -> u32 {
        (number >> 4) + (number >> 8)
    }

    #[inline(always)]
    pub(super) fn place(self, address: u64) -> u64 {
        u64::from(self.0) << PAGE_BITS | address & ((1 << PAGE_BITS) - 1)
    }

    fn slot(self) -> usize {
        (self.number() % u64::from(FRESH_PAGES) * 2) as usize + (self.0 / CODE) as usize
    }
}

/// The same for all cores.
#[derive(Clone)]
pub(super) struct Frames {
    of_pages: FxHashMap<u64, Frame>,
    /// Of data and of code.
    counts: [u32; 2],
    /// The latest, each with a bit for every 64 bytes not yet used.
    fresh: Vec<(Frame, u64)>,
    /// The page of the last [`Self::note_used`].
    noted: Option<(u64, Frame)>,
}

impl Frames {
    pub(super) fn new() -> Self {
        let fresh = vec![Default::default(); 2 * FRESH_PAGES as usize];
        Self { of_pages: FxHashMap::default(), counts: [0; 2], fresh, noted: None }
    }

    #[inline(never)]
    fn of(&mut self, page: u64, is_code: bool) -> Frame {
        *self.of_pages.entry(page).or_insert_with(|| {
            let count = &mut self.counts[usize::from(is_code)];
            let frame = Frame::numbered(*count + u32::from(is_code) * CODE);
            *count = (*count + 1) % CODE;
            self.fresh[frame.slot()] = (frame, u64::MAX);
            frame
        })
    }

    /// Quickest if the lines of a page come together.
    #[inline]
    pub(super) fn note_used(&mut self, address: u64) {
        let page = address >> PAGE_BITS;
        let known = self.noted.filter(|noted| noted.0 == page);
        let frame = known.map_or_else(|| self.of(page, false), |noted| noted.1);
        self.noted = Some((page, frame));
        self.first_use(frame, address);
    }

    /// Whether this is the first use of a line in a page that is still new. It then misses the
    /// simulated LL, but seldom the real one: the kernel has just cleared or filled the page.
    #[inline(always)]
    pub(super) fn first_use(&mut self, frame: Frame, address: u64) -> bool {
        let (latest, unused) = &mut self.fresh[frame.slot()];
        let line = u64::from(*latest == frame) << (address / 64 % 64);
        std::mem::replace(unused, *unused & !line) & line != 0
    }
}

const LEAF_PAGES: u64 = 64;
const RECENT_LEAVES: usize = 1024;

/// A page's frame, and at each level the number of the miss that loaded it.
type Translation = (Frame, [u32; 2]);

/// Each of its two levels holds the pages of its latest misses, which takes no search to tell.
#[derive(Clone)]
pub(super) struct Tlb {
    /// For each run of [`LEAF_PAGES`] pages that has been used, where its entries start.
    leaves: FxHashMap<u64, u32>,
    /// Some of those, by the low bits of their numbers.
    recent: Box<[(u64, u32); RECENT_LEAVES]>,
    pages: Vec<Option<Translation>>,
    misses: [u32; 2],
    entries: [u32; 2],
}

impl Tlb {
    pub(super) fn new(entries: [u32; 2]) -> Self {
        Self {
            leaves: FxHashMap::default(),
            recent: Box::new([(u64::MAX, 0); _]),
            pages: Vec::new(),
            misses: [0; 2],
            entries,
        }
    }

    /// Gives the frame, and whether each level missed. Code has a first level of its own, which is
    /// taken to hit.
    #[inline(always)]
    pub(super) fn translate(
        &mut self,
        address: u64,
        is_code: bool,
        frames: &mut Frames,
    ) -> (Frame, [bool; 2]) {
        let (page, leaf) = (address >> PAGE_BITS, (address >> PAGE_BITS) / LEAF_PAGES);
        let (recent, start) = self.recent[leaf as usize % RECENT_LEAVES];
        let start = if recent == leaf { start } else { self.find_leaf(leaf) };
        let index = start as usize + (page % LEAF_PAGES) as usize;
        let Some((frame, loaded)) = &mut self.pages[index] else {
            return (self.add(index, frames.of(page, is_code), is_code), [!is_code, true]);
        };
        let [first, last] = &mut self.misses;
        let looks_up = !is_code & (first.wrapping_sub(loaded[0]) >= self.entries[0]);
        *first = first.wrapping_add(looks_up.into());
        loaded[0] = std::hint::select_unpredictable(looks_up, *first, loaded[0]);
        let walks = last.wrapping_sub(loaded[1]) >= self.entries[1];
        if walks {
            *last = last.wrapping_add(1);
            loaded[1] = *last;
        }
        (*frame, [looks_up, walks])
    }

    /// `None` if this core has never used the page.
    pub(super) fn frame(&self, address: u64) -> Option<Frame> {
        let page = address >> PAGE_BITS;
        let start = *self.leaves.get(&(page / LEAF_PAGES))?;
        self.pages[start as usize + (page % LEAF_PAGES) as usize].map(|entry| entry.0)
    }

    #[cold]
    fn find_leaf(&mut self, leaf: u64) -> u32 {
        let start = *self.leaves.entry(leaf).or_insert_with(|| {
            self.pages.extend([None; LEAF_PAGES as usize]);
            (self.pages.len() - LEAF_PAGES as usize) as u32
        });
        self.recent[leaf as usize % RECENT_LEAVES] = (leaf, start);
        start
    }

    #[cold]
    fn add(&mut self, index: usize, frame: Frame, is_code: bool) -> Frame {
        let [first, last] = self.misses;
        self.misses = [first.wrapping_add((!is_code).into()), last.wrapping_add(1)];
        self.pages[index] = Some((frame, self.misses));
        frame
    }
}
