//! Gives each cost to the innermost loop that it arose in, looking up the stack if need be.

use std::ops::Range;

use emul_cachesim::{Cause, Stride};
use emul_profile::Profile;
use emul_profile::model::{ContextId, Extra, FunctionId, Origin};
use rustc_hash::FxHashMap;

use super::flow::Flow;

/// The events that are summed, in the order of [`Amounts`].
const EVENTS: [&[&str]; 7] = [
    &["CyExec"],
    &["CyMem"],
    &["CyBranch"],
    &["Ir"],
    &["Flops"],
    &["D1mr", "D1mw"],
    &["DLmr", "DLmw"],
];
const BYTES: usize = EVENTS.len();

/// The events, and then the bytes loaded and stored. Floats cannot overflow.
#[derive(Clone, Copy, Debug, Default)]
struct Amounts([f64; BYTES + 1]);

impl Amounts {
    fn add(&mut self, other: &Self, times: f64) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, amount)| *sum += amount * times);
    }
}

/// What ran in a loop, or in the functions that it called, but not in another loop there.
#[derive(Clone, Debug, Default)]
pub(super) struct Costs {
    pub cycles: [f64; Cause::COUNT],
    /// The part of those that is `CyExec`.
    pub executing: f64,
    pub instructions: f64,
    pub flops: f64,
    pub bytes: f64,
    pub first_level_misses: f64,
    pub last_level_misses: f64,
    /// Cycles, by the function that the loop calls itself.
    pub calls: FxHashMap<FunctionId, f64>,
    /// The rest is of its own code alone. These are instructions by the width of their vectors.
    pub widths: FxHashMap<u8, f64>,
    /// The worst that the code shows.
    pub stride: Stride,
    /// Samples and their cycles.
    pub sampled_strides: FxHashMap<Stride, [f64; 2]>,
}

/// A loop, and the function by which it has come to some code.
type Owner = (usize, Option<FunctionId>);

/// `loop_of` has the innermost loop of each piece.
pub(super) fn of_loops(
    profile: &Profile,
    flow: &Flow,
    loop_of: &[Option<usize>],
    loops: usize,
) -> Vec<Costs> {
    let mut costs = vec![Costs::default(); loops];
    let mut rows = Vec::from_iter(by_owner(profile, flow, loop_of));
    // The order of a sum of floats shows in its last digits.
    rows.sort_unstable_by_key(|row| row.0);
    for (((index, callee), piece), amounts) in rows {
        costs[index].add(flow, piece, callee, amounts);
    }
    costs
}

fn by_owner(
    profile: &Profile,
    flow: &Flow,
    loop_of: &[Option<usize>],
) -> FxHashMap<(Owner, Option<usize>), Amounts> {
    let loop_at = |piece: Option<usize>| loop_of[piece?];
    let mut inherited = Vec::<Option<Owner>>::new();
    for context in &profile.contexts {
        inherited.push(match context.origin {
            Origin::Call { caller, site } => site
                .and_then(|site| Some((loop_at(flow.piece_of(site.index()))?, context.function)))
                .or(inherited[caller.index()]),
            Origin::Root | Origin::Shared => None,
        });
    }
    let mut sums = FxHashMap::<_, Amounts>::default();
    let mut add = |context: ContextId, piece, amounts: &Amounts, times: u64| {
        if let Some(owner) = loop_at(piece).map(|it| (it, None)).or(inherited[context.index()]) {
            sums.entry((owner, piece)).or_default().add(amounts, times as f64);
        }
    };
    let units = units(profile);
    let (parts, blocks) = parts_of_blocks(profile, flow, &units);
    for row in &profile.executions {
        for (piece, amounts) in &parts[blocks[row.block.index()].clone()] {
            add(row.context, *piece, amounts, row.count);
        }
    }
    // A miss has several extras, which then share a look-up.
    let place = |extra: &Extra| (extra.context, flow.piece_of(extra.instruction.index()));
    for extras in profile.extras.chunk_by(|a, b| place(a) == place(b)) {
        let ((context, piece), mut amounts) = (place(&extras[0]), Amounts::default());
        extras.iter().for_each(|it| amounts.add(&units[usize::from(it.column)], it.amount as f64));
        add(context, piece, &amounts, 1);
    }
    sums
}

/// What one of each column of the profile amounts to.
fn units(profile: &Profile) -> Vec<Amounts> {
    let unit = |name: &str| {
        let is_it = |at| EVENTS.get(at).is_some_and(|names: &&[&str]| names.contains(&name));
        Amounts(std::array::from_fn(|at| u8::from(is_it(at)).into()))
    };
    profile.columns.columns.iter().map(|event| unit(&event.name)).collect()
}

type Part = (Option<usize>, Amounts);

/// The cost of one execution of each block, piece by piece, and where each block's parts are.
fn parts_of_blocks(
    profile: &Profile,
    flow: &Flow,
    units: &[Amounts],
) -> (Vec<Part>, Vec<Range<usize>>) {
    let mut parts = Vec::<Part>::new();
    let blocks = profile.blocks.iter().map(|block| {
        let first = parts.len();
        for row in block.rows() {
            let piece = flow.piece_of(row);
            if parts[first..].last().is_none_or(|last| last.0 != piece) {
                let mut amounts = Amounts::default();
                amounts.0[BYTES] = piece.map_or(0, |it| flow.pieces[it].bytes).into();
                parts.push((piece, amounts));
            }
            let last = parts.len() - 1;
            let costs = profile.instructions.row(row).iter().zip(units).filter(|it| *it.0 != 0);
            costs.for_each(|(&cost, unit)| parts[last].1.add(unit, cost as f64));
        }
        first..parts.len()
    });
    let blocks = blocks.collect();
    (parts, blocks)
}

impl Costs {
    fn add(
        &mut self,
        flow: &Flow,
        piece: Option<usize>,
        callee: Option<FunctionId>,
        amounts: Amounts,
    ) {
        let [executing, waiting, mispredicted, instructions, flops, first, last, bytes] = amounts.0;
        let piece = piece.map(|it| &flow.pieces[it]);
        self.cycles[piece.map_or(Cause::Issue, |it| it.limit) as usize] += executing;
        self.cycles[Cause::Mispredictions as usize] += mispredicted;
        let misses = piece.map_or(&[][..], |it| &it.misses);
        let sampled: f64 = misses.iter().map(|it| it.cycles as f64).sum();
        for samples in misses.iter().filter(|_| sampled > 0.0) {
            let cause = Cause::numbered(samples.cause).unwrap_or(Cause::Misses);
            self.cycles[cause as usize] += waiting * samples.cycles as f64 / sampled;
        }
        self.cycles[Cause::Misses as usize] += if sampled > 0.0 { 0.0 } else { waiting };
        self.executing += executing;
        self.instructions += instructions;
        self.flops += flops;
        self.bytes += bytes;
        self.first_level_misses += first;
        self.last_level_misses += last;
        match (callee, piece) {
            (Some(callee), _) => {
                *self.calls.entry(callee).or_default() += executing + waiting + mispredicted
            }
            (None, Some(piece)) => {
                *self.widths.entry(piece.vector_bytes).or_default() += instructions;
                self.stride = self.stride.max(piece.stride);
                for samples in misses.iter().filter(|it| it.cause != Cause::Fetch as u8) {
                    let sums =
                        self.sampled_strides.entry(Stride::numbered(samples.stride)).or_default();
                    *sums = [sums[0] + samples.count as f64, sums[1] + samples.cycles as f64];
                }
            }
            (None, None) => {}
        }
    }
}
