//! The user's lines, each with the cost of the library code that it calls.
//!
//! This is what `--mine` shows, but it comes from the stacks that a plain report has built anyway.
//! Here Python's own library is not the user's either.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use emul_profile::{Sums, Table, is_standard_python};

use super::stacks::ROOT;
use super::{Analysis, FrameId, Frames, Line};

/// A line in one of the user's functions.
pub(crate) type Site = (FrameId, Line);

pub(crate) struct MyLines {
    /// In the leading event, by library function and the site that it ran under.
    called: Table<(FrameId, Site)>,
    /// The same by site, with the site's own cost.
    pub(crate) sites: Table<Site>,
}

impl MyLines {
    /// `None` if no source is the user's.
    pub(crate) fn of(analysis: &Analysis) -> Option<Self> {
        let frames = &analysis.frames;
        let is_mine = |id: FrameId| frames[id].is_mine && !is_standard_python(&frames.symbol(id));
        let mine = Vec::from_iter(frames.ids().map(is_mine));
        if !frames.ids().any(|id| mine[id.index()] && frames.known(frames[id].file).is_some()) {
            return None;
        }
        let stacks = analysis.stacks();
        // By node, the site of the innermost call that the user's code makes on its stack.
        let mut under: Vec<Option<Site>> = vec![None; stacks.nodes.len()];
        for (id, node) in stacks.nodes.iter().enumerate().skip(1) {
            let caller = stacks.nodes[node.parent].frame;
            let is_mine = node.parent != ROOT && mine[caller.index()];
            under[id] = if is_mine { Some((caller, node.site)) } else { under[node.parent] };
        }
        let (mut called, mut sites) = (Sums::new(1), Sums::new(1));
        for (&(node, _), costs) in stacks.samples.iter() {
            let function = stacks.nodes[node].frame;
            if let Some(site) = under[node].filter(|_| !mine[function.index()]) {
                called.add((function, site), &costs[..1]);
                sites.add(site, &costs[..1]);
            }
        }
        for (&site, costs) in analysis.counted_lines().iter().filter(|(it, _)| mine[it.0.index()]) {
            sites.add(site, &costs[..1]);
        }
        let sites = analysis.scripts.place_with_library(sites.into_table());
        Some(Self { called: called.into_table(), sites })
    }

    /// Of the library code that the user's code called.
    pub(crate) fn library_cost(&self) -> u64 {
        self.called.totals()[0]
    }

    /// The site under which a library function has most of its `own` cost, if one has.
    pub(crate) fn main_caller(&self, function: FrameId, own: u64) -> Option<Site> {
        let mut rows = self.called.iter();
        rows.find(|((id, _), cost)| *id == function && cost[0] > own / 2).map(|(key, _)| key.1)
    }

    /// By frame: its own cost and that of the library code which it calls.
    pub(crate) fn by_function(&self, frames: &Frames) -> Vec<u64> {
        let mut costs = vec![0u64; frames.len()];
        for ((id, _), cost) in self.sites.iter() {
            costs[id.index()] = costs[id.index()].saturating_add(cost[0]);
        }
        costs
    }

    /// The known lines, the costliest first. One that is in several functions, as in a template,
    /// comes once, with the function in which it costs most.
    pub(crate) fn costliest(&self) -> Vec<(Site, u64)> {
        let mut lines = BTreeMap::<Line, (u64, (u64, FrameId))>::new();
        for (&(function, line), cost) in self.sites.iter().filter(|(site, _)| site.1.number != 0) {
            let (sum, most) = lines.entry(line).or_insert((0, (0, function)));
            (*sum, *most) = (sum.saturating_add(cost[0]), (cost[0], function).max(*most));
        }
        let sites = lines.into_iter().map(|(line, (sum, (_, function)))| ((function, line), sum));
        let mut sites: Vec<_> = sites.collect();
        sites.sort_by_key(|&(_, cost)| Reverse(cost));
        sites
    }
}
