//! Runs seeded random recursive programs, and holds the graph to a plain model that keeps every
//! stack whole and has no limits.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use fastrand::Rng;

use crate::*;

const FUNCTIONS: u32 = 24;
const SITES: u32 = 4;
/// Instructions and cycles, which are eager, and misses, which are lazy.
type Costs = [u64; 3];
const MISSES: usize = 2;
/// Outermost first.
type Stack = Vec<(Site, FunctionId)>;
/// A function with its level of recursion and its callers.
type Name = (FunctionId, u16, Vec<FunctionId>);

const TINY: Limits =
    Limits { depth: 512, bytes: 4096, samples: 2048, first_interval: 16, nodes: 8192, places: 512 };
const UNLIMITED: Limits = Limits { bytes: 1 << 40, ..TINY };

/// A block of work, then perhaps a miss, and then perhaps a call.
#[derive(Clone, Copy)]
struct Block {
    work: [u64; 2],
    miss_chance: f64,
    callee: FunctionId,
    call_chance: f64,
}

/// The plain model: a tree with a node for every stack that there ever was.
#[derive(Default)]
struct Model {
    children: HashMap<(usize, Site, FunctionId), usize>,
    /// From node 1: its parent, its frame and its own costs.
    nodes: Vec<(usize, (Site, FunctionId), Costs)>,
}

impl Model {
    fn child(&mut self, parent: usize, site: Site, function: FunctionId) -> usize {
        *self.children.entry((parent, site, function)).or_insert_with(|| {
            self.nodes.push((parent, (site, function), [0; 3]));
            self.nodes.len()
        })
    }

    fn stack(&self, node: usize) -> Stack {
        let nodes = std::iter::successors(Some(node), |&it| {
            Some(self.nodes[it - 1].0).filter(|&it| it > 0)
        });
        let mut stack: Stack = nodes.map(|it| self.nodes[it - 1].1).collect();
        stack.reverse();
        stack
    }

    fn take(&mut self) -> BTreeMap<Stack, Costs> {
        let costs: Vec<Costs> = self.nodes.iter_mut().map(|it| std::mem::take(&mut it.2)).collect();
        let costly = (1..).zip(costs).filter(|(_, costs)| *costs != [0; 3]);
        costly.map(|(node, costs)| (self.stack(node), costs)).collect()
    }
}

struct Run {
    /// [`SITES`] for each function.
    blocks: Vec<Block>,
    random: Rng,
    deepest: usize,
    /// Calls that may still be made before everything returns.
    fuel: u32,
    graph: CallGraph,
    shadow: ShadowStack,
    misses: BTreeMap<(ContextId, u32), u64>,
    model: Model,
    /// Every this many calls a place is asked for, and kept with the model's node.
    place_every: u32,
    places: Vec<(ContextId, usize)>,
}

/// What the graph says of a part of a run.
#[derive(Debug, Default, PartialEq)]
struct Part {
    stacks: BTreeMap<Stack, Costs>,
    names: BTreeMap<Name, Costs>,
    /// The stack of each place that was asked for.
    places: Vec<Stack>,
}

fn traits(function: FunctionId) -> FunctionTraits {
    let (recursion_levels, callers) =
        [(2, 0), (1, 0), (3, 0), (2, 1), (2, 3), (2, 0)][function.0 as usize % 6];
    FunctionTraits { recursion_levels, callers, ..FunctionTraits::default() }
}

fn name(stack: &Stack) -> Name {
    let mut functions: Vec<_> = stack.iter().rev().map(|frame| frame.1).collect();
    let (top, traits) = (functions[0], traits(functions[0]));
    let open = functions.iter().filter(|&&it| it == top).count() as u16;
    functions.dedup();
    (
        top,
        open.min(traits.recursion_levels),
        functions.into_iter().skip(1).take(traits.callers.into()).collect(),
    )
}

fn add<K: Ord>(sums: &mut BTreeMap<K, Costs>, key: K, costs: Costs) {
    let sum = sums.entry(key).or_default();
    *sum = std::array::from_fn(|event| sum[event] + costs[event]);
}

impl Run {
    fn new(seed: u64, limits: Limits, deepest: usize) -> Self {
        let mut random = Rng::with_seed(seed);
        let block = |_| Block {
            work: [1, 1 << random.u32(..5)].map({
                let length = 1 << random.u32(..7);
                move |each| each * length
            }),
            miss_chance: random.f64().powi(4),
            callee: FunctionId(random.u32(1..FUNCTIONS)),
            call_chance: random.f64() * 0.73,
        };
        let blocks = (0..FUNCTIONS * SITES).map(block).collect();
        let mut graph = CallGraph::new(3, 2, Some(limits));
        (0..FUNCTIONS).map(FunctionId).for_each(|it| _ = graph.traits(it, || traits(it)));
        let mut shadow = graph.new_stack(Mode { collecting: true, thread: None });
        graph.begin(&mut shadow, FunctionId(0), u64::MAX / 2, None, true);
        let (misses, mut model, places) = (BTreeMap::new(), Model::default(), Vec::new());
        model.child(0, Site::NONE, FunctionId(0));
        Self {
            blocks,
            random,
            deepest,
            fuel: 0,
            graph,
            shadow,
            misses,
            model,
            place_every: u32::MAX,
            places,
        }
    }

    /// The first function calls the one of `phase` until that many calls have been made.
    fn phase(&mut self, phase: u32, calls: u32) -> &mut Self {
        self.fuel = calls;
        while self.fuel > 0 {
            self.call(1, Site(phase), FunctionId(1 + phase));
        }
        self
    }

    fn call(&mut self, caller: usize, site: Site, function: FunctionId) {
        self.fuel -= 1;
        let slot = (1 << 40) - 16 * self.shadow.depth() as u64;
        self.graph.sample(&mut self.shadow, || site.0.into());
        self.graph.call(&mut self.shadow, site, function, slot);
        let node = self.model.child(caller, site, function);
        if (self.fuel + 1).is_multiple_of(self.place_every) {
            self.places.push((self.graph.place(&mut self.shadow), node));
        }
        for id in function.0 * SITES..(function.0 + 1) * SITES {
            let block = self.blocks[id as usize];
            // What a function does depends on who called it.
            if id % SITES == 1 + site.0 % (SITES - 1) {
                continue;
            }
            let counter = self.graph.counter(function, id, false);
            self.graph.count(&self.shadow, counter);
            for event in 0..MISSES {
                self.shadow.totals()[event] += block.work[event];
                self.model.nodes[node - 1].2[event] += block.work[event];
            }
            if self.random.f64() < block.miss_chance {
                let depth = self.shadow.depth();
                self.graph.prepare_current_charge(&mut self.shadow);
                self.shadow.totals()[MISSES] += 1;
                self.graph.note_rare_event(&mut self.shadow, depth, MISSES);
                *self.misses.entry((self.graph.context(&self.shadow), id)).or_default() += 1;
                self.model.nodes[node - 1].2[MISSES] += 1;
            }
            if self.random.f64() < block.call_chance
                && self.fuel > 0
                && self.shadow.depth() < self.deepest
            {
                self.call(node, Site(id), block.callee);
            }
        }
        self.graph.sample(&mut self.shadow, || u64::MAX);
        self.graph.return_from(&mut self.shadow, slot);
    }

    fn take(&mut self) -> Part {
        let (contexts, shares) =
            self.graph.take(&mut [&mut self.shadow], |_| true, &[0, 1, MISSES], |_| {});
        let mut rows = Vec::new();
        let work = |block: u32| self.blocks[block as usize].work;
        self.graph.take_block_counts(1, |context, block, count| {
            rows.push((context, 0, block, count, work(block)))
        });
        let misses = std::mem::take(&mut self.misses).into_iter();
        rows.extend(
            misses.map(|((context, block), count)| (context, MISSES, block, count, [1, 0])),
        );
        rows.sort_unstable();

        let mut costs = BTreeMap::new();
        for rows in rows.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (context, event) = (rows[0].0, rows[0].1);
            let lots: Vec<_> = rows.iter().map(|it| Lot { count: it.3, each: it.4 }).collect();
            let mut give = |index: usize, to, count: u64| {
                let [first, second] = lots[index].each.map(|each| each * count);
                add(
                    &mut costs,
                    to,
                    if event == MISSES { [0, 0, first] } else { [first, second, 0] },
                )
            };
            if shares.has(context) {
                shares.deal(context, (event, (event == 0).then_some(1)), &lots, give);
            } else {
                lots.iter().enumerate().for_each(|(index, lot)| give(index, context, lot.count));
            }
        }
        let mut part = Part::default();
        for (context, costs) in costs {
            let info = &contexts[context.0 as usize];
            add(
                &mut part.names,
                (info.function.unwrap(), info.recursion, info.callers.to_vec()),
                costs,
            );
            add(&mut part.stacks, stack_of(context, &contexts), costs);
        }
        part.places = self.places.iter().map(|it| stack_of(it.0, &contexts)).collect();
        part
    }
}

fn stack_of(mut context: ContextId, contexts: &[ContextInfo]) -> Stack {
    let mut stack = Vec::new();
    while let ContextInfo { origin, function: Some(function), .. } = contexts[context.0 as usize] {
        let Origin::Call { caller, site } = origin else {
            stack.push((Site::NONE, function));
            break;
        };
        assert!(caller < context);
        stack.push((site, function));
        context = caller;
    }
    stack.reverse();
    stack
}

/// What folding a deep recursion must keep: the top, and which calls there are.
fn essence(stack: &Stack) -> (FunctionId, BTreeSet<(Site, FunctionId)>) {
    (stack[stack.len() - 1].1, stack.iter().copied().collect())
}

fn inclusive(stacks: &BTreeMap<Stack, Costs>) -> BTreeMap<FunctionId, Costs> {
    let mut sums = BTreeMap::new();
    for (stack, &costs) in stacks {
        let functions: BTreeSet<_> = stack.iter().map(|frame| frame.1).collect();
        functions.into_iter().for_each(|function| add(&mut sums, function, costs));
    }
    sums
}

fn assert_inclusive_costs_agree(found: &Part, expected: &BTreeMap<Stack, Costs>, seed: u64) {
    let (found, expected) = (inclusive(&found.stacks), inclusive(expected));
    let run = expected[&FunctionId(0)];
    assert_eq!(found[&FunctionId(0)], run, "seed {seed}");
    for (function, expected) in expected {
        let found = found.get(&function).copied().unwrap_or_default();
        let is_near = |event: usize| found[event].abs_diff(expected[event]) * 200 <= run[event];
        assert!(
            (0..3).all(is_near),
            "seed {seed}, {function:?}: {found:?}, not {expected:?}, of {run:?}"
        );
    }
}

fn names(stacks: &BTreeMap<Stack, Costs>) -> BTreeMap<Name, Costs> {
    let mut sums = BTreeMap::new();
    stacks.iter().for_each(|(stack, &costs)| add(&mut sums, name(stack), costs));
    sums
}

#[test]
fn with_room_enough_every_stack_is_exact() {
    for seed in 0..8 {
        let mut run = Run::new(seed, UNLIMITED, 40);
        let (found, expected) = (run.phase(0, 3000).phase(1, 3000).take(), run.model.take());
        assert!(found.stacks == expected && found.names == names(&expected), "seed {seed}");
    }
}

#[test]
fn with_little_room_every_stack_ran_and_inclusive_costs_add_up() {
    for seed in 0..8 {
        let bytes = [0, 4096, 1 << 16][seed as usize % 3];
        let limits = Limits { bytes, nodes: 1 << 20, ..TINY };
        let mut run = Run::new(seed, limits, 24);
        // The second part must get nothing from the stacks of the first.
        for phases in [[0, 1], [2, 3]] {
            let found = run.phase(phases[0], 15_000).phase(phases[1], 15_000).take();
            let expected = run.model.take();
            assert!(found.stacks.keys().all(|stack| expected.contains_key(stack)), "seed {seed}");
            assert!(found.names == names(&expected), "seed {seed}");
            assert_inclusive_costs_agree(&found, &expected, seed);
        }
    }
}

#[test]
fn folding_a_deep_recursion_loses_no_call() {
    for seed in 0..8 {
        // By the depth limit, with room and without, and for want of nodes.
        let (depth, nodes) = (3, 1024);
        let limits =
            [Limits { depth, ..UNLIMITED }, Limits { depth, ..TINY }, Limits { nodes, ..TINY }]
                [seed as usize % 3];
        let mut run = Run::new(seed, limits, 100);
        let (found, expected) = (run.phase(0, 8000).take(), run.model.take());
        let essences: HashSet<_> = expected.keys().map(essence).collect();
        for stack in found.stacks.keys() {
            assert!(essences.contains(&essence(stack)), "seed {seed}");
            let is_call = |pair: &[(Site, FunctionId)]| pair[1].0.0 / SITES == pair[0].1.0;
            assert!(stack.windows(2).all(is_call), "seed {seed}");
        }
        assert!(found.names == names(&expected), "seed {seed}");
        assert_inclusive_costs_agree(&found, &expected, seed);
    }
}

#[test]
fn memory_is_bounded_and_a_run_repeats() {
    let limits = Limits { nodes: 2048, samples: 512, ..TINY };
    let mut runs = [0, 1].map(|_| Run::new(1, limits, 24));
    for run in &mut runs {
        run.phase(0, 100_000);
        let (graph, kept) = (&run.graph, run.graph.contexts.paths.nodes.len());
        let for_witnesses = graph.stacks.sampler.witnesses.len() * 4;
        assert!(
            kept < 2 * limits.nodes + for_witnesses + graph.contexts.entries.len() * 12
                && kept * 4 < run.model.nodes.len(),
            "{kept}"
        );
        assert!(graph.stacks.sampler.samples.len() <= limits.samples + 1);
    }
    assert!(runs[0].take() == runs[1].take());
}

#[test]
fn a_hot_path_gets_counters_however_late_it_comes() {
    let mut run = Run::new(1, Limits { bytes: 1 << 16, ..TINY }, 24);
    run.phase(0, 30_000).deepest = 3;
    run.phase(1, 30_000);
    run.graph.call(&mut run.shadow, Site(1), FunctionId(2), 1 << 30);
    assert!(!run.graph.contexts.is_sampled(run.graph.context(&run.shadow)));
}

#[test]
fn places_outlive_pruning_and_keep_their_innermost_frames_when_room_is_short() {
    let mut run = Run::new(1, Limits { nodes: 512, ..TINY }, 24);
    run.place_every = 20;
    let found = run.phase(0, 40_000).take().places;
    assert!(run.graph.contexts.paths.generation > 0);
    let mut whole = 0;
    for (found, &(_, node)) in found.iter().zip(&run.places) {
        let expected = run.model.stack(node);
        let (top, calls) = essence(&expected);
        assert!(essence(found).0 == top && found.len() >= 2);
        assert!(found[1..].iter().all(|call| calls.contains(call)));
        whole += usize::from(essence(found).1 == calls);
    }
    assert!(whole > 20 && whole < found.len(), "{whole}");
}
