//! Charges what was measured to the user's code, from the stacks that the run recorded.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{CodeSite, DataObject, Measurements, Stack, SystemCalls, Transfers, Waits};
use crate::Ownership;

/// The most sites that are listed for one object, lock or thread.
const MOST_SITES: usize = 8;

impl Measurements {
    pub(crate) fn has_sites(&mut self) -> bool {
        !self.stacks_mut().is_empty()
    }

    /// Whether they can be attributed anew.
    pub(crate) fn has_stacks(&mut self) -> bool {
        self.stacks_mut().iter().any(|stack| !stack.0.is_empty())
    }

    /// Names each row's site or function from its stack. This can be done again by another rule.
    pub fn attribute(&mut self, ownership: &Ownership) {
        let anew = |site: &mut CodeSite| {
            if !site.stack.0.is_empty() {
                *site = site.stack.site(ownership);
            }
        };
        self.sites_mut().into_iter().for_each(anew);
        self.thread_profiles.iter_mut().flat_map(|it| it.account.sites_mut()).for_each(anew);
        for row in self.transfers.iter_mut().filter(|row| !row.stack.0.is_empty()) {
            let (user, callee) = row.stack.cause(ownership);
            row.user_function = user.unwrap_or(Transfers::NO_USER_CODE).to_owned();
            row.library_call = callee.unwrap_or(&row.system_call).to_owned();
        }
        for row in self.system_calls.iter_mut().filter(|row| !row.stack.0.is_empty()) {
            let caller = row.stack.cause(ownership).0.or(row.stack.innermost_function());
            row.caller = caller.unwrap_or(SystemCalls::START_UP).to_owned();
        }
    }

    /// Attributes for the last time: the stacks go, and rows that only they told apart are joined.
    pub(crate) fn attribute_and_join(&mut self, ownership: &Ownership) {
        self.attribute(ownership);
        self.stacks_mut().into_iter().for_each(|stack| *stack = Stack::default());
        self.data_misses.iter_mut().for_each(|row| join_sites(&mut row.sites));
        for thread_profile in &mut self.thread_profiles {
            thread_profile.threads.iter_mut().for_each(|thread| join_sites(&mut thread.busiest));
            thread_profile.locks.iter_mut().for_each(|lock| join_sites(&mut lock.sites));
            join_sites(&mut thread_profile.serial_sites);
            join_waits(&mut thread_profile.waits);
            thread_profile.account.sites_mut().for_each(|site| site.stack = Stack::default());
        }
    }

    /// The companion stores them in this order, so it must not change.
    pub(crate) fn stacks_mut(&mut self) -> Vec<&mut Stack> {
        let Self { thread_profiles, data_misses, transfers, system_calls, .. } = self;
        (sites_in(thread_profiles, data_misses).into_iter().map(|site| &mut site.stack))
            .chain(transfers.iter_mut().map(|row| &mut row.stack))
            .chain(system_calls.iter_mut().map(|row| &mut row.stack))
            .collect()
    }

    fn sites_mut(&mut self) -> Vec<&mut CodeSite> {
        sites_in(&mut self.thread_profiles, &mut self.data_misses)
    }
}

/// In the order of the fields.
fn sites_in<'a>(
    thread_profiles: &'a mut [super::ThreadProfile],
    data_misses: &'a mut [super::DataMisses],
) -> Vec<&'a mut CodeSite> {
    let listed = |sites: &'a mut Vec<(CodeSite, u64)>| sites.iter_mut().map(|(site, _)| site);
    let allocation = |object: &'a mut DataObject| object.allocated_at.iter_mut();
    let mut sites = Vec::new();
    for thread_profile in thread_profiles {
        for thread in &mut thread_profile.threads {
            sites.extend(thread.created_at.iter_mut().chain(listed(&mut thread.busiest)));
        }
        sites.extend(thread_profile.waits.iter_mut().map(|wait| &mut wait.site));
        sites.extend(thread_profile.regions.iter_mut().map(|region| &mut region.site));
        for lock in &mut thread_profile.locks {
            sites.extend(allocation(&mut lock.object).chain(listed(&mut lock.sites)));
        }
        let lines = thread_profile.sharing.iter_mut().flat_map(|sharing| &mut sharing.examples);
        for usage in lines.flat_map(|line| &mut line.uses) {
            sites.extend(allocation(&mut usage.object).chain([&mut usage.site]));
        }
        sites.extend(listed(&mut thread_profile.serial_sites));
    }
    for row in data_misses {
        sites.extend(allocation(&mut row.object).chain(listed(&mut row.sites)));
    }
    sites
}

fn join_sites(sites: &mut Vec<(CodeSite, u64)>) {
    let mut sums = BTreeMap::<_, u64>::new();
    for (site, amount) in sites.drain(..) {
        let sum = sums.entry(site).or_default();
        *sum = sum.saturating_add(amount);
    }
    sites.extend(sums);
    sites.sort_by_key(|&(_, amount)| Reverse(amount));
    sites.truncate(MOST_SITES);
}

/// Leaves one row for each thread, kind and line, with the site of its longest part.
fn join_waits(waits: &mut Vec<Waits>) {
    let key = |it: &Waits| (it.thread, it.kind, it.site.frames.first().cloned());
    waits.sort_by_cached_key(|it| (key(it), Reverse(it.cycles)));
    waits.dedup_by(|row, kept| {
        let is_alike = key(row) == key(kept);
        if is_alike {
            kept.count = kept.count.saturating_add(row.count);
            kept.cycles = kept.cycles.saturating_add(row.cycles);
            kept.spinning = kept.spinning.saturating_add(row.spinning);
        }
        is_alike
    });
}
