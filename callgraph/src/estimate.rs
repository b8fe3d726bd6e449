//! Sets the samples of a part of the run beside its exact totals, and so gives each its share.

use rustc_hash::FxHashMap;

use crate::calibration::{Design, Effort, Targets};
use crate::edges::EdgeId;
use crate::entries::EntryId;
use crate::paths::PathId;
use crate::samples::Seen;
use crate::{CallGraph, ContextId, FunctionId, Shares, Site};

/// A witness stands for this little of an interval, where its edge is hot enough to have samples.
const WITNESS_AMONG_SAMPLES: f64 = 0.02;

/// Where an event has samples of its own, those of work count this much beside them.
const WORK_AMONG_OCCURRENCES: f64 = 0.25;

/// A sample or a witness.
#[derive(Clone, Copy)]
struct Leaf {
    path: PathId,
    shared: ContextId,
    address: u64,
    /// The event that its weight is in.
    event: usize,
    weight: f64,
}

/// Numbers the inclusive costs that are known exactly: those of calls into a function's outermost
/// frame, and after them those of functions. No stack holds any of them twice.
struct Totals {
    calls: FxHashMap<(Site, FunctionId), u32>,
    count: usize,
}

impl CallGraph {
    /// Every stack must be settled. `name` gives the context that is to stand for a path.
    pub(crate) fn estimate(
        &self,
        seen: Seen,
        edges: &[EdgeId],
        events: &[usize],
        mut name: impl FnMut(PathId) -> ContextId,
    ) -> Shares {
        let mut leaves = self.leaves(seen, edges);
        leaves.sort_by_key(|leaf| (leaf.shared, leaf.address, leaf.path));
        let mut shares = Shares::default();
        let mut strata = Vec::new();
        for group in leaves.chunk_by(|a, b| a.shared == b.shared) {
            let start = shares.takers.len();
            shares.takers.extend(group.iter().map(|leaf| name(leaf.path)));
            shares.of_context.insert(group[0].shared, start..start + group.len());
            strata.push(group[0].shared);
        }

        let totals = self.totals(edges);
        let (design, positions) = self.design(&leaves, &totals);
        let (mut first, mut occurrences) = (vec![0.0; leaves.len()], Vec::new());
        let trace = self.stacks.sampler.interval as f64 * WITNESS_AMONG_SAMPLES;
        for (leaf, &position) in leaves.iter().zip(&positions) {
            first[position as usize] = if leaf.event == 0 { leaf.weight } else { trace };
            occurrences.extend((leaf.event != 0).then_some((
                position as usize,
                leaf.event,
                leaf.weight,
            )));
        }
        drop(leaves);
        let totals_of_edges: Vec<_> =
            edges.iter().map(|&edge| self.totals_of_edge(edge, &totals)).collect();
        // Samples are taken by the first event, so the others start from its weights.
        shares.weights.resize(self.events, Vec::new());
        for event in std::iter::once(0).chain(events.iter().copied().filter(|&event| event != 0)) {
            let targets = self.targets(event, (edges, &totals_of_edges), &strata, &totals);
            if event == 0 || targets.run > 0.0 {
                let mut weights = first.clone();
                if occurrences.iter().any(|it| it.1 == event) {
                    design.scale_strata(&mut weights, &targets.own);
                    for &(position, _, weight) in occurrences.iter().filter(|it| it.1 == event) {
                        weights[position] += weight / WORK_AMONG_OCCURRENCES;
                    }
                }
                let effort = if event == 0 { Effort::FIRST } else { Effort::LATER };
                design.rake(&mut weights, &targets, effort);
                shares.weights[event] =
                    positions.iter().map(|&at| weights[at as usize] as f32).collect();
                if event == 0 {
                    first = weights;
                }
            }
        }
        shares
    }

    fn leaves(&self, seen: Seen, edges: &[EdgeId]) -> Vec<Leaf> {
        let leaf = |path, address, event, weight| {
            let shared = self.contexts.shared(self.contexts.paths.get(path).entry);
            Leaf { path, shared: shared.expect("it ran there"), address, event, weight }
        };
        let (inclusive, own) = self.inclusive_and_own(0, edges);
        let interval = self.stacks.sampler.interval as f64;
        let witnessed = seen.witnesses.iter().map(|witness| {
            let callee = self.edges.callee(witness.edge).0 as usize;
            let share = self.edges.inclusive(witness.edge)[0] as f64 / inclusive[callee].max(1.0);
            let expected = (own[callee] * share).max(f64::EPSILON);
            let weight =
                if expected < interval { expected } else { interval * WITNESS_AMONG_SAMPLES };
            leaf(witness.path, 0, 0, weight)
        });
        let samples = seen.samples.iter().map(|it| leaf(it.path, it.address, 0, it.weight as f64));
        let occurrences = seen.occurrences.iter().map(|it| leaf(it.0, 0, it.1, it.2 as f64));
        samples.chain(witnessed).chain(occurrences).collect()
    }

    /// By context. A context's own cost is what came in by its edges, less what went out.
    fn inclusive_and_own(&self, event: usize, edges: &[EdgeId]) -> (Vec<f64>, Vec<f64>) {
        let mut sums = vec![(0_u64, 0_u64); self.contexts.all.len()];
        for &edge in edges {
            let cost = self.edges.inclusive(edge)[event];
            let into = &mut sums[self.edges.callee(edge).0 as usize].0;
            *into = into.wrapping_add(cost);
            let out = &mut sums[self.edges.key(edge).caller.0 as usize].1;
            *out = out.wrapping_add(cost);
        }
        let own = |(into, out): (u64, u64)| (into.wrapping_sub(out) as i64).max(0) as f64;
        sums.into_iter().map(|sum| (sum.0 as f64, own(sum))).unzip()
    }

    fn totals(&self, edges: &[EdgeId]) -> Totals {
        let (mut calls, mut functions) = (FxHashMap::default(), 0);
        for &edge in edges {
            let (key, next) = (self.edges.key(edge), calls.len() as u32);
            calls.entry((key.site, key.function)).or_insert(next);
            functions = functions.max(key.function.0 as usize + 1);
        }
        Totals { count: calls.len() + functions, calls }
    }

    /// The totals that hold all that runs under a frame: none, unless it is its function's outermost.
    fn totals_of(&self, site: Site, entry: EntryId, totals: &Totals) -> Option<[u32; 2]> {
        let function = self.contexts.entries.get(entry).function.filter(|_| !entry.is_nested())?;
        Some([*totals.calls.get(&(site, function))?, totals.calls.len() as u32 + function.0])
    }

    fn totals_of_edge(&self, edge: EdgeId, totals: &Totals) -> Option<[u32; 2]> {
        let callee = self.contexts.get(self.edges.callee(edge));
        self.totals_of(self.edges.key(edge).site, callee.entry, totals)
    }

    /// Also gives each leaf's position in the design.
    fn design(&self, leaves: &[Leaf], totals: &Totals) -> (Design, Vec<u32>) {
        let nodes = &self.contexts.paths.nodes;
        let mut under = vec![0_u32; nodes.len()];
        leaves.iter().for_each(|leaf| under[leaf.path.index()] += 1);
        for (index, node) in nodes.iter().enumerate().rev() {
            if let Some(caller) = node.caller() {
                under[caller.index()] += under[index];
            }
        }
        // Each node's positions are taken from its caller's.
        let (mut next, mut next_of_roots) = (vec![0_u32; nodes.len()], 0);
        let mut covered = Vec::new();
        for (index, node) in nodes.iter().enumerate().filter(|&(index, _)| under[index] > 0) {
            let from = node.caller().map_or(&mut next_of_roots, |caller| &mut next[caller.index()]);
            let range = *from..*from + under[index];
            *from = range.end;
            next[index] = range.start;
            let held_by = self.totals_of(node.site, node.entry, totals).into_iter().flatten();
            covered.extend(held_by.map(|total| (total, range.clone())));
        }
        covered.sort_unstable_by_key(|(total, range)| {
            u64::from(*total) << 32 | u64::from(range.start)
        });
        covered.dedup_by(|next, kept| {
            let adjoins = (next.0, next.1.start) == (kept.0, kept.1.end);
            kept.1.end = if adjoins { next.1.end } else { kept.1.end };
            adjoins
        });
        let (mut strata, mut positions) = (vec![0; leaves.len()], Vec::with_capacity(leaves.len()));
        for (group, stratum) in leaves.chunk_by(|a, b| a.shared == b.shared).zip(0..) {
            for leaf in group {
                let position = &mut next[leaf.path.index()];
                strata[*position as usize] = stratum;
                positions.push(*position);
                *position += 1;
            }
        }
        (Design { strata, covered, first_function: totals.calls.len() as u32 }, positions)
    }

    fn targets(
        &self,
        event: usize,
        (edges, totals_of_edges): (&[EdgeId], &[Option<[u32; 2]>]),
        strata: &[ContextId],
        totals: &Totals,
    ) -> Targets {
        let mut inclusive = vec![0.0; totals.count];
        for (&edge, held_by) in edges.iter().zip(totals_of_edges) {
            for &total in held_by.iter().flatten() {
                inclusive[total as usize] += self.edges.inclusive(edge)[event] as f64;
            }
        }
        let (_, mut costs) = self.inclusive_and_own(event, edges);
        let (run, own) =
            (costs.iter().sum(), strata.iter().map(|it| costs[it.0 as usize]).collect());
        // What was counted by path needs no samples. Callees come first, and add theirs to their callers'.
        let paths = &self.contexts.paths;
        for (index, context) in self.contexts.all.iter().enumerate().rev() {
            let Some(node) = context.path.filter(|_| costs[index] > 0.0).map(|it| paths.get(it))
            else {
                continue;
            };
            for total in self.totals_of(node.site, node.entry, totals).into_iter().flatten() {
                inclusive[total as usize] -= costs[index];
            }
            if let Some(caller) = node.caller().and_then(|caller| paths.get(caller).context()) {
                costs[caller.0 as usize] += costs[index];
            }
        }
        Targets { own, inclusive, run }
    }
}
