//! Divides one profile's cost between the program's work and MPI.
//!
//! MPI waits by polling, so a rank that waits executes as much as one that works. Everything under
//! an MPI call is therefore charged to that call, and the calls that cannot return before another
//! rank acts are set apart as waiting.

use std::collections::BTreeMap;

use emul_profile::model::{Context, FunctionId, Origin};
use emul_profile::{Profile, display_name, evaluate};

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
pub(super) fn add_costs(profile: &Profile, event: &str, costs: &mut Costs) {
    let terms = profile.columns.terms(event).unwrap_or_default();
    let labels: Vec<_> = (profile.functions.iter())
        .map(|function| {
            let object = profile.objects[function.object.index()].path;
            label(&profile.names.text(function.name), &profile.names.text(object))
        })
        .collect();
    // A file alone has no stacks that could show which call the code of MPI serves.
    let is_mpi = |it: FunctionId| !profile.is_imported && labels[it.index()].0 != Kind::Work;
    let payers = payers(profile, is_mpi);
    let own = profile.sum_own_costs(labels.len(), |context, code| {
        payers[context.index()].unwrap_or(code).index()
    });
    for (label, ((), own)) in labels.into_iter().zip(own.iter()) {
        let sum = costs.entry(label).or_default();
        *sum = sum.saturating_add(evaluate(&terms, own));
    }
}

/// For each context, the outermost MPI function on its path, or else its own.
fn payers(profile: &Profile, is_mpi: impl Fn(FunctionId) -> bool) -> Vec<Option<FunctionId>> {
    let (parents, contexts) = (parents(profile), &profile.contexts);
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
fn parents(profile: &Profile) -> Vec<Option<usize>> {
    let mut costliest = vec![None; profile.contexts.len()];
    for (call, costs) in profile.calls.iter().filter(|(call, _)| call.caller != call.callee) {
        let best = &mut costliest[call.callee.index()];
        *best = Some((costs[0], call.caller.index())).max(*best);
    }
    let parent = |(context, costliest): (&Context, Option<(u64, usize)>)| match context.origin {
        Origin::Root => None,
        Origin::Call { caller, .. } => Some(caller.index()),
        Origin::Shared => costliest.map(|(_, caller)| caller),
    };
    profile.contexts.iter().zip(costliest).map(parent).collect()
}

pub(super) fn is_of_mpi(function: &str, object: &str) -> bool {
    label(function, object).0 != Kind::Work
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
        None => (Kind::Work, display_name(function, None).into()),
    }
}
