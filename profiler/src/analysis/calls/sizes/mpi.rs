//! MPI, in the binary interfaces of Open MPI and of MPICH and its descendants.
//!
//! A call's size is what this rank hands over, or for a receive what arrived.

use rustc_hash::FxHashMap;

use super::{Knowledge, Observer, Size, rule};
use crate::analysis::calls::call::{Call, product, sum};

/// Open MPI's handle points at a structure that has the size after a header and flags.
const OPEN_MPI_TYPE_SIZE: u64 = 24;
const OPEN_MPI_STATUS_BYTES: u64 = 16;
/// `MPI_IN_PLACE` in each.
const IN_PLACE: [u64; 2] = [1, u64::MAX];
/// MPICH's `MPI_FLOAT_INT` to `MPI_LONG_DOUBLE_INT`, which do not carry their size.
const MPICH_PAIRS: u32 = 0x8c00_0000;
const MPICH_PAIR_SIZES: [u64; 5] = [8, 12, 12, 6, 20];

#[derive(Default)]
pub(super) struct Handles {
    is_open_mpi: Option<bool>,
    /// MPICH's derived types.
    type_sizes: FxHashMap<u32, u64>,
    /// By the low half of a communicator, since the high half of MPICH's is undefined.
    ranks: FxHashMap<u32, u64>,
}

impl Handles {
    fn is_open_mpi(&mut self, call: &Call) -> bool {
        *self.is_open_mpi.get_or_insert_with(|| {
            let mut variables = call.binaries.objects().flat_map(|object| object.variable_names());
            variables.any(|(_, name)| name == "ompi_mpi_byte")
        })
    }

    pub(super) fn type_size(&mut self, call: &Call, handle: u64) -> Option<u64> {
        if self.is_open_mpi(call) {
            return call.load(handle.checked_add(OPEN_MPI_TYPE_SIZE)?);
        }
        match handle as u32 {
            built_in if built_in >> 24 == 0x4c => Some((built_in >> 8 & 0xff).into()),
            other => {
                let pair = MPICH_PAIR_SIZES.get(other.wrapping_sub(MPICH_PAIRS) as usize);
                self.type_sizes.get(&other).or(pair).copied()
            }
        }
    }

    /// The arguments numbered `count` and `datatype`.
    fn buffer(&mut self, call: &Call, count: usize, datatype: usize) -> Option<u64> {
        self.items(call, call.count(count)?, datatype)
    }

    fn items(&mut self, call: &Call, items: u64, datatype: usize) -> Option<u64> {
        if items == 0 {
            Some(0)
        } else {
            items.checked_mul(self.type_size(call, call.word(datatype))?)
        }
    }

    /// Known once the program has asked, as it must to size its arrays.
    fn ranks(&self, call: &Call, communicator: usize) -> Option<u64> {
        self.ranks.get(&(call.word(communicator) as u32)).copied()
    }

    /// The arguments numbered `counts`, `datatype` and `communicator`.
    fn pieces(&mut self, call: &Call, [counts, datatype, communicator]: [usize; 3]) -> Option<u64> {
        let counts = call.counts(call.word(counts), self.ranks(call, communicator)?)?;
        self.items(call, sum(counts)?, datatype)
    }

    /// `None` if the status is ignored.
    fn received(&mut self, call: &Call, status: usize) -> Option<u64> {
        let status = Some(call.word(status)).filter(|&address| address > 1)?;
        if self.is_open_mpi(call) {
            return call.load(status.checked_add(OPEN_MPI_STATUS_BYTES)?);
        }
        // The lowest bit of the high half says whether it was cancelled.
        call.load(status).map(|halves| halves >> 33 << 32 | halves & 0xffff_ffff)
    }
}

pub(super) fn size_of(function: &str) -> Option<Size> {
    let name = function.strip_prefix("MPI_")?.to_lowercase();
    if let Some(operation) = name.strip_prefix("file_") {
        let operation = operation.trim_start_matches('i');
        let is_transfer = operation.starts_with("read") || operation.starts_with("write");
        let count = if operation.contains("_at") { 4 } else { 3 };
        return plain(count, count + 1).filter(|_| is_transfer && !operation.ends_with("_end"));
    }
    blocking_size_of(&name).or_else(|| match name.strip_prefix('i')? {
        // Where `MPI_Recv` has a status, this has a request.
        "recv" | "mrecv" => plain(2, 3),
        name => blocking_size_of(name),
    })
}

fn plain(count: usize, datatype: usize) -> Option<Size> {
    rule(move |call, known| known.mpi.buffer(call, count, datatype))
}

fn blocking_size_of(name: &str) -> Option<Size> {
    let in_place = |call: &Call, buffer| IN_PLACE.contains(&call.word(buffer));
    match name {
        "send" | "bsend" | "ssend" | "rsend" | "sendrecv" | "sendrecv_replace" | "bcast"
        | "put" | "get" | "accumulate" | "rput" | "rget" | "raccumulate" | "mrecv" => plain(2, 3),
        "recv" => rule(|call, known| known.mpi.received(call, 7).or(known.mpi.buffer(call, 2, 3))),
        "get_accumulate" | "rget_accumulate" => plain(5, 6),
        "fetch_and_op" => rule(|call, known| known.mpi.items(call, 1, 3)),
        "compare_and_swap" => rule(|call, known| known.mpi.items(call, 1, 4)),
        "reduce" | "allreduce" | "scan" | "exscan" => plain(3, 4),
        "barrier" => rule(|_, _| Some(0)),
        "gather" | "allgather" => rule(move |call, known| match in_place(call, 1) {
            true => known.mpi.buffer(call, 5, 6),
            false => known.mpi.buffer(call, 2, 3),
        }),
        "gatherv" | "allgatherv" => {
            rule(move |call, known| (!in_place(call, 1)).then(|| known.mpi.buffer(call, 2, 3))?)
        }
        "scatter" => rule(move |call, known| match in_place(call, 4) {
            true => known.mpi.buffer(call, 2, 3),
            false => known.mpi.buffer(call, 5, 6),
        }),
        "scatterv" => {
            rule(move |call, known| (!in_place(call, 5)).then(|| known.mpi.buffer(call, 6, 7))?)
        }
        "alltoall" => {
            rule(|call, known| known.mpi.buffer(call, 5, 6)?.checked_mul(known.mpi.ranks(call, 7)?))
        }
        "alltoallv" => rule(move |call, known| {
            known.mpi.pieces(call, if in_place(call, 1) { [6, 8, 9] } else { [2, 4, 9] })
        }),
        "reduce_scatter" => rule(|call, known| known.mpi.pieces(call, [3, 4, 6])),
        "reduce_scatter_block" => {
            rule(|call, known| known.mpi.buffer(call, 3, 4)?.checked_mul(known.mpi.ranks(call, 6)?))
        }
        _ => None,
    }
}

pub(super) fn observer_of(function: &str) -> Option<Observer> {
    Some(match function.strip_prefix("MPI_")? {
        "Comm_size" => |call, known| {
            known.mpi.ranks.insert(call.word(1) as u32, call.load_count(call.word(2))?).map(drop)
        },
        "Type_size" => |call, known| {
            known
                .mpi
                .type_sizes
                .insert(call.word(1) as u32, call.load_count(call.word(2))?)
                .map(drop)
        },
        "Type_dup" => |call, known| derive(call, known, Some(1), 1),
        "Type_create_resized" => |call, known| define(call, known, Some(1), [1, 4]),
        "Type_contiguous" => |call, known| derive(call, known, call.count(1), 2),
        "Type_vector"
        | "Type_create_hvector"
        | "Type_create_indexed_block"
        | "Type_create_hindexed_block" => {
            |call, known| derive(call, known, call.count(1)?.checked_mul(call.count(2)?), 4)
        }
        "Type_indexed" | "Type_create_hindexed" => {
            |call, known| derive(call, known, sum(call.counts(call.word(2), call.count(1)?)?), 4)
        }
        "Type_create_subarray" => |call, known| {
            derive(call, known, product(call.counts(call.word(3), call.count(1)?)?), 6)
        },
        "Type_create_darray" => |call, known| derive(call, known, None, 9),
        "Type_create_struct" => define_struct,
        _ => return None,
    })
}

/// For the usual constructor, in which the new type's argument follows the old one's.
fn derive(call: &Call, known: &mut Knowledge, items: Option<u64>, old: usize) -> Option<()> {
    define(call, known, items, [old, old + 1])
}

fn define(
    call: &Call,
    known: &mut Knowledge,
    items: Option<u64>,
    [old, new]: [usize; 2],
) -> Option<()> {
    let size = items.and_then(|items| known.mpi.items(call, items, old));
    record(call, known, size, new)
}

fn define_struct(call: &Call, known: &mut Knowledge) -> Option<()> {
    let lengths = call.counts(call.word(2), call.count(1)?)?;
    let field = |(length, index): (u64, u64)| {
        let handle = call.load_int(call.word(4).wrapping_add(4 * index))?;
        length.checked_mul(known.mpi.type_size(call, handle.into())?)
    };
    let fields: Option<Vec<u64>> = lengths.into_iter().zip(0..).map(field).collect();
    record(call, known, fields.and_then(sum), 5)
}

/// Handles are used again, so an unknown size has to erase an old one.
fn record(call: &Call, known: &mut Knowledge, size: Option<u64>, new: usize) -> Option<()> {
    let handle = call.load_int(call.word(new))?;
    known.mpi.type_sizes.remove(&handle);
    known.mpi.type_sizes.insert(handle, size?).map(drop)
}
