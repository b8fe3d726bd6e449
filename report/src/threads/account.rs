//! Sums of the account's entries.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use emul_profile::measurements::{
    AccountEntry, Category, CodeSite, MemoryTraffic, ParallelRegion, ThreadProfile,
};

use super::sum;

/// The clock for which GB/s are given, in GHz.
const CLOCK: f64 = 3.0;

/// Some of a run's entries.
#[derive(Clone)]
pub(super) struct Entries<'a> {
    pub run: &'a ThreadProfile,
    pub all: Vec<&'a AccountEntry>,
}

impl<'a> Entries<'a> {
    pub(super) fn of(run: &'a ThreadProfile) -> Self {
        Self { run, all: run.account.entries.iter().collect() }
    }

    pub(super) fn only(&self, is_wanted: impl Fn(&AccountEntry) -> bool) -> Self {
        Self { run: self.run, all: self.all.iter().copied().filter(|it| is_wanted(it)).collect() }
    }

    pub(super) fn under(&self, category: Category) -> Self {
        self.only(|entry| entry.category == category)
    }

    pub(super) fn in_region(&self, index: usize) -> Self {
        self.only(|entry| entry.region == Some(index as u32))
    }

    pub(super) fn cycles(&self) -> u64 {
        sum(self.all.iter().map(|entry| entry.cycles))
    }

    /// Those that have any, with work first and then the largest.
    pub(super) fn by_category(&self) -> Vec<(Category, u64)> {
        let mut parts = Vec::from(Category::ALL.map(|it| (it, self.under(it).cycles())));
        parts.retain(|part| part.1 > 0);
        parts.sort_by_key(|&(category, cycles)| (category != Category::Work, Reverse(cycles)));
        parts
    }

    pub(super) fn region_of(&self, entry: &AccountEntry) -> Option<&'a ParallelRegion> {
        entry.region.map(|index| &self.run.regions[index as usize])
    }

    /// Without the waiting at barriers that they caused, which has no line, unless that is all.
    pub(super) fn direct(&self) -> Self {
        let direct = self.only(|entry| entry.phases == 0 || !entry.site.frames.is_empty());
        if direct.all.is_empty() { self.clone() } else { direct }
    }

    /// By line, the largest first. An entry without one goes by its region, or is left out.
    pub(super) fn by_site(&self) -> Vec<(&'a CodeSite, Self)> {
        self.grouped(|entry| {
            let own = Some(&entry.site).filter(|site| !site.frames.is_empty());
            let site = own.or(self.region_of(entry).map(|region| &region.site))?;
            let frame = site.frames.first()?;
            Some((
                (&frame.file, frame.line, frame.file.is_empty().then_some(&frame.function)),
                site,
            ))
        })
    }

    /// The largest first.
    pub(super) fn by_region(&self) -> Vec<(&'a ParallelRegion, Self)> {
        self.grouped(|entry| entry.region.zip(self.region_of(entry)))
    }

    fn grouped<Key: Ord, T>(
        &self,
        group_of: impl Fn(&'a AccountEntry) -> Option<(Key, T)>,
    ) -> Vec<(T, Self)> {
        let (mut all, mut groups) = (self.all.clone(), BTreeMap::new());
        all.sort_by_key(|entry| Reverse(entry.cycles));
        for entry in all {
            if let Some((key, subject)) = group_of(entry) {
                let empty = (subject, Self { run: self.run, all: Vec::new() });
                groups.entry(key).or_insert(empty).1.all.push(entry);
            }
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_cached_key(|(_, entries)| Reverse(entries.cycles()));
        groups
    }

    /// Where most of them are. What happens at barriers goes by its region, and what tasks lose by
    /// their directive.
    pub(super) fn main_site(&self) -> Option<&'a CodeSite> {
        let site = match self.all.first()?.category {
            Category::Imbalance | Category::Barriers => {
                self.by_region().first().map(|it| &it.0.site)
            }
            Category::Tasks => self.run.account.tasks.first().map(|task| &task.site),
            _ => None,
        };
        site.or_else(|| self.direct().by_site().first().map(|group| group.0))
    }
}

/// `None` is for the code outside regions.
pub(super) fn traffic(run: &ThreadProfile, region: Option<usize>) -> MemoryTraffic {
    let mut all = run.account.traffic.iter();
    all.find(|it| it.region == region.map(|index| index as u32)).copied().unwrap_or_default()
}

/// From LL and from RAM, while a region ran.
pub(super) fn gigabytes_per_second(run: &ThreadProfile, region: usize) -> [f64; 2] {
    let elapsed = run.regions[region].elapsed.max(1) as f64;
    traffic(run, Some(region)).bytes.map(|bytes| bytes as f64 * CLOCK / elapsed)
}
