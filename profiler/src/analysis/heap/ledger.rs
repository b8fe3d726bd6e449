//! The blocks that are in use, and what each site's blocks have come to.
//!
//! A growing heap has a new peak at every allocation, so a peak cannot visit the sites. Instead peaks
//! are numbered, and a site saves its bytes when it first changes after one.

use emul_emulator::Place;
use rustc_hash::FxHashMap;

/// The blocks that were allocated at one place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Totals {
    pub blocks: u64,
    /// Those that have only been announced.
    pub unseen: u64,
    pub bytes: u64,
    pub in_use: u64,
    pub at_peak: u64,
    /// Those that were freed before any other was allocated.
    pub temporaries: u64,
    pub lifetimes: u64,
}

struct Site {
    place: Place,
    totals: Totals,
    /// The number of the peak that `at_peak` is for.
    peak: u64,
}

struct Block {
    site: u32,
    size: u64,
    born: u64,
}

#[derive(Default)]
pub(super) struct Ledger {
    blocks: FxHashMap<u64, Block>,
    sites: Vec<Site>,
    /// Indexes `sites` by context, plus one.
    site_of_context: Vec<u32>,
    latest_block: u64,
    in_use: u64,
    peak: u64,
    peaks: u64,
}

impl Site {
    fn totals_after(&mut self, peaks: u64) -> &mut Totals {
        if std::mem::replace(&mut self.peak, peaks) != peaks {
            self.totals.at_peak = self.totals.in_use;
        }
        &mut self.totals
    }
}

impl Ledger {
    pub(super) fn allocate(&mut self, start: u64, size: u64, place: Place, time: u64) {
        let site = self.site(place);
        // A block that is given out again was freed, though perhaps by inlined code.
        if let Some(old) = self.blocks.insert(start, Block { site, size, born: time }) {
            self.end(&old, time);
        }
        let totals = self.sites[site as usize].totals_after(self.peaks);
        totals.blocks += 1;
        totals.bytes = totals.bytes.saturating_add(size);
        totals.in_use += size;
        (self.in_use, self.latest_block) = (self.in_use + size, start);
        if self.in_use >= self.peak {
            (self.peak, self.peaks) = (self.in_use, self.peaks + 1);
        }
    }

    /// A block that is not known is ignored.
    pub(super) fn free(&mut self, start: u64, time: u64) {
        if let Some(block) = self.blocks.remove(&start) {
            let is_temporary = self.latest_block == start;
            self.end(&block, time).temporaries += u64::from(is_temporary);
        }
    }

    pub(super) fn count_unseen(&mut self, place: Place, blocks: i64) {
        let site = self.site(place) as usize;
        let unseen = &mut self.sites[site].totals.unseen;
        *unseen = unseen.saturating_add_signed(blocks);
    }

    /// Gives the totals of the `wanted` places, and forgets those and their blocks.
    pub(super) fn take(
        &mut self,
        wanted: impl Fn(Place) -> bool,
        time: u64,
    ) -> Vec<(Place, Totals)> {
        let Self { blocks, sites, .. } = self;
        let is_wanted: Vec<bool> = sites.iter().map(|site| wanted(site.place)).collect();
        for (_, block) in blocks.extract_if(|_, block| is_wanted[block.site as usize]) {
            let lifetimes = &mut sites[block.site as usize].totals.lifetimes;
            *lifetimes = lifetimes.saturating_add(time.saturating_sub(block.born));
            self.in_use -= block.size;
        }
        self.peak = self.in_use;
        let taken = sites.iter_mut().filter(|site| wanted(site.place));
        let taken = taken.map(|site| (site.place, std::mem::take(site.totals_after(self.peaks))));
        taken.filter(|(_, totals)| *totals != Totals::default()).collect()
    }

    fn end(&mut self, block: &Block, time: u64) -> &mut Totals {
        self.in_use -= block.size;
        let totals = self.sites[block.site as usize].totals_after(self.peaks);
        totals.in_use -= block.size;
        totals.lifetimes = totals.lifetimes.saturating_add(time.saturating_sub(block.born));
        totals
    }

    fn site(&mut self, place: Place) -> u32 {
        let context = place.context.0 as usize;
        if self.site_of_context.len() <= context {
            self.site_of_context.resize(context + 1, 0);
        }
        if self.site_of_context[context] == 0 {
            self.sites.push(Site { place, totals: Totals::default(), peak: self.peaks });
            self.site_of_context[context] = self.sites.len() as u32;
        }
        self.site_of_context[context] - 1
    }
}
