//! Divides one profile's cost between the program's work and MPI.
//!
//! MPI waits by polling, so a rank that waits executes as much as one that works. Everything under
//! an MPI call is therefore charged to that call, and the calls that cannot return before another
//! rank acts are set apart as waiting.

use std::collections::BTreeMap;

use emul_profile::companion::{Context, FunctionId, Origin};
use emul_profile::{Companion, Loaded, Profile, evaluate, split_context};

/// For MPI's code where the call that it serves is not known.
const INSIDE_MPI: &str = "(inside MPI)";

/// How the file names of MPI's libraries and of their transports begin.
const MPI_LIBRARIES: &[&str] = &[
    "libmpi",
    "libopen-pal",
    "libopen-rte",
    "mca_",
    "libmca_",
    "libpmi",
    "libucp",
    "libucs",
    "libuct",
    "libfabric",
    "libpsm",
];

/// How the names of calls that wait for another rank begin, after `mpi_`.
const WAITING_CALLS: &[&str] = &[
    "allgather",
    "allreduce",
    "alltoall",
    "barrier",
    "bcast",
    "exscan",
    "gather",
    "improbe",
    "iprobe",
    "mprobe",
    "mrecv",
    "neighbor_",
    "probe",
    "recv",
    "reduce",
    "scan",
    "scatter",
    "send",
    "ssend",
    "test",
    "wait",
    "win_complete",
    "win_fence",
    "win_flush",
    "win_lock",
    "win_start",
    "win_test",
    "win_unlock",
    "win_wait",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Work,
    Waiting,
    /// Starting, ending, I/O and calls that return at once.
    OtherMpi,
}

pub(super) type Costs = BTreeMap<(Kind, String), u64>;

/// Adds each function's cost in `event` to `costs`.
pub(super) fn add_costs(loaded: &Loaded, event: &str, costs: &mut Costs) {
    match &loaded.companion {
        Some(companion) => add_contexts(companion, event, costs),
        None => add_functions(&loaded.profile, event, costs),
    }
}

fn add_functions(profile: &Profile, event: &str, costs: &mut Costs) {
    let terms = profile.events.terms(event).unwrap_or_default();
    let mut own = vec![0u64; profile.functions().len()];
    for (site, row) in profile.costs.iter() {
        add(&mut own[site.function.index()], evaluate(&terms, row));
    }
    for (function, cost) in profile.functions().iter().zip(own) {
        let name = String::from_utf8_lossy(split_context(profile.names.bytes(function.name)).0);
        add(costs.entry(label(&name, &profile.names.text(function.object))).or_default(), cost);
    }
}

fn add_contexts(companion: &Companion, event: &str, costs: &mut Costs) {
    let terms = companion.events.terms(event).unwrap_or_default();
    let labels: Vec<_> = (companion.functions.iter())
        .map(|function| {
            let object = companion.objects[function.object.index()].path;
            label(&companion.names.text(function.name), &companion.names.text(object))
        })
        .collect();
    let payers = payers(companion, |function| labels[function.index()].0 != Kind::Work);
    let (instructions, mut own) = (&companion.instructions, vec![0u64; labels.len()]);
    let mut charge = |context: usize, instruction: usize, cost| {
        add(
            &mut own[payers[context].unwrap_or(instructions.keys()[instruction].function).index()],
            cost,
        );
    };
    for executions in &companion.executions {
        for row in companion.blocks[executions.block.index()].rows() {
            let cost = evaluate(&terms, instructions.row(row)).saturating_mul(executions.count);
            charge(executions.context.index(), row, cost);
        }
    }
    for extra in &companion.extras {
        for &(factor, _) in terms.iter().filter(|&&(_, column)| column == usize::from(extra.column))
        {
            charge(
                extra.context.index(),
                extra.instruction.index(),
                factor.saturating_mul(extra.amount),
            );
        }
    }
    labels
        .into_iter()
        .zip(own)
        .for_each(|(label, cost)| add(costs.entry(label).or_default(), cost));
}

/// For each context, the outermost MPI function on its path, or else its own.
fn payers(companion: &Companion, is_mpi: impl Fn(FunctionId) -> bool) -> Vec<Option<FunctionId>> {
    let (parents, contexts) = (parents(companion), &companion.contexts);
    let mut payers = vec![None; contexts.len()];
    let mut is_met = vec![false; contexts.len()];
    for start in 0..contexts.len() {
        let ancestors = std::iter::successors(Some(start), |&context| parents[context]);
        let new: Vec<_> =
            ancestors.take_while(|&it| !std::mem::replace(&mut is_met[it], true)).collect();
        for context in new.into_iter().rev() {
            let above = parents[context].and_then(|parent| payers[parent]);
            payers[context] = above.filter(|&it| is_mpi(it)).or(contexts[context].function);
        }
    }
    payers
}

/// A context that stands for several paths is taken to be under its costliest caller.
fn parents(companion: &Companion) -> Vec<Option<usize>> {
    let mut costliest = vec![None; companion.contexts.len()];
    for (call, costs) in companion.calls.iter().filter(|(call, _)| call.caller != call.callee) {
        let best = &mut costliest[call.callee.index()];
        *best = Some((costs[0], call.caller.index())).max(*best);
    }
    let parent = |(context, costliest): (&Context, Option<(u64, usize)>)| match context.origin {
        Origin::Root => None,
        Origin::Call { caller, .. } => Some(caller.index()),
        Origin::Shared => costliest.map(|(_, caller)| caller),
    };
    companion.contexts.iter().zip(costliest).map(parent).collect()
}

fn add(sum: &mut u64, amount: u64) {
    *sum = sum.saturating_add(amount);
}

fn label(function: &str, object: &str) -> (Kind, String) {
    let unprefixed = function.strip_prefix(['P', 'p']).unwrap_or(function);
    let lower_case = unprefixed.to_lowercase();
    let library = object.rsplit('/').next().unwrap_or(object);
    let is_library = MPI_LIBRARIES.iter().any(|start| library.starts_with(start));
    // Fortran's entry points are in lower case, as a user's own `mpi_setup` may be.
    match lower_case.strip_prefix("mpi_").filter(|_| is_library || unprefixed.starts_with("MPI_")) {
        Some(call) if WAITING_CALLS.iter().any(|start| call.starts_with(start)) => {
            (Kind::Waiting, unprefixed.into())
        }
        Some(_) => (Kind::OtherMpi, unprefixed.into()),
        None if is_library && lower_case.contains("progress") => (Kind::Waiting, INSIDE_MPI.into()),
        None if is_library => (Kind::OtherMpi, INSIDE_MPI.into()),
        None => (Kind::Work, function.into()),
    }
}
