//! The table of MPI's functions. Arguments are numbered from 1, as in the standard.

use emul_profile::measurements::mpi::{GroupRecipe, Pattern, SendMode, Size};

use super::collectives::Amount::{Buffer, Each, Nothing, Pieces, Share, TypedPieces};
use super::decoder::{Decoder, Form};
use super::polls::Signature;
use super::requests::Which;
use crate::analysis::calls::{product, sum};

/// Gives `None` for a call that cannot be modelled.
pub(super) type Decode = fn(&mut Decoder) -> Option<()>;

/// How the names begin of the functions that never wait for another rank. They are part of a
/// rank's work.
const LOCAL: &str = "abi_ add_error aint_ alloc_mem address attr_ buffer_attach cart_coords \
    cart_get cart_map cart_rank cart_shift cartdim comm_c2f comm_call comm_compare \
    comm_create_errhandler comm_create_keyval comm_delete comm_dup_fn comm_f2c comm_free comm_get \
    comm_null comm_remote comm_set_attr comm_set_err comm_set_name comm_test dims_ \
    dist_graph_neighbors dup_fn err f_sync file_c2f file_call file_create file_f2c file_get \
    file_set_err finalized free_mem get_address get_count get_elements get_hw get_library \
    get_processor get_version graph_get graph_map graph_neighbors graphdims grequest_start group_ \
    info_ initialized is_thread keyval_ message_ null_ op_ pack pcontrol query_ reduce_local \
    register_ remove_error request_c2f request_f2c session_get sizeof status_ t_ test_cancelled topo_ type_ \
    unpack win_c2f win_call win_create_errhandler win_create_keyval win_delete win_dup win_f2c \
    win_get win_null win_set_attr win_set_err win_set_name win_shared wtick wtime";

pub(super) struct Routine {
    pub decode: Decode,
    /// If not, it only makes or describes handles.
    pub communicates: bool,
    pub form: Form,
    /// Whether its counts have 64 bits.
    pub is_large: bool,
    /// The handles that it overwrites: the arguments that are their number, if any, and address.
    pub consumes: Option<(Option<usize>, usize)>,
    /// Set for a test or a probe that returns at once.
    pub poll: Option<Signature>,
}

impl Routine {
    /// `None` for a function that is of no interest.
    pub(super) fn named(name: &str) -> Option<Self> {
        let name = name.strip_prefix("MPI_")?.to_lowercase();
        let (name, is_large) = name.strip_suffix("_c").map_or((&*name, false), |it| (it, true));
        let new = |decode, communicates, form| {
            let (consumes, poll) = (consumed_by(name), Signature::of(name));
            Some(Self { decode, communicates, form, is_large, consumes, poll })
        };
        if let Some(decode) = bookkeeping(name) {
            return new(decode, false, Form::Blocking);
        }
        if LOCAL.split(' ').any(|start| name.starts_with(start)) || name.ends_with("int") {
            return None;
        }
        // `MPI_Isend`, `MPI_Comm_idup` and `MPI_File_iread`; or `MPI_Rput`.
        let at_once =
            name.strip_prefix('i').map_or_else(|| name.replacen("_i", "_", 1), Into::into);
        let forms = [
            (Some(name), Form::Blocking),
            (name.strip_suffix("_init"), Form::Persistent),
            (Some(&*at_once), Form::Immediate),
            (name.strip_prefix('r'), Form::Immediate),
        ];
        let known = forms.into_iter().find_map(|(name, form)| Some((communication(name?)?, form)));
        let (decode, form) = known.unwrap_or((|_| None, Form::Blocking));
        new(decode, true, form)
    }
}

fn consumed_by(name: &str) -> Option<(Option<usize>, usize)> {
    match name {
        "wait" | "test" | "comm_disconnect" | "file_close" => Some((None, 1)),
        "waitall" | "testall" | "waitany" | "testany" | "waitsome" | "testsome" => {
            Some((Some(1), 2))
        }
        "mrecv" | "imrecv" => Some((None, 4)),
        _ => name.ends_with("_free").then_some((None, 1)),
    }
}

fn communication(name: &str) -> Option<Decode> {
    point_to_point(name).or(collective(name)).or(derivation(name)).or(one_sided(name)).or(io(name))
}

fn point_to_point(name: &str) -> Option<Decode> {
    Some(match name {
        "send" | "rsend" => |it| it.send(SendMode::Standard),
        "bsend" => |it| it.send(SendMode::Buffered),
        "ssend" => |it| it.send(SendMode::Synchronous),
        "recv" => |it| it.receive(),
        "sendrecv" => |it| it.exchange(9),
        "sendrecv_replace" => |it| it.exchange(6),
        "probe" => |it| it.probe(false),
        "mprobe" => |it| it.probe(true),
        "mrecv" => |it| it.receive_probed(),
        "start" => |it| it.start(1, 1),
        "startall" => |it| it.start(it.call.count(1)?, 2),
        "wait" => |it| it.complete(Which::All, None, 2),
        "test" => |it| it.complete(Which::All, Some(2), 3),
        "waitall" => |it| it.complete(Which::All, None, 3),
        "testall" => |it| it.complete(Which::All, Some(3), 4),
        "waitany" => |it| it.complete(Which::Any, None, 4),
        "testany" => |it| it.complete(Which::Any, Some(4), 5),
        "waitsome" | "testsome" => |it| it.complete(Which::Some, Some(3), 5),
        "request_get_status" => |it| it.look_at_request(),
        "cancel" => |it| it.cancel(),
        "request_free" => |it| it.free_request(),
        "buffer_detach" | "grequest_complete" | "abort" => |_| Some(()),
        _ => return None,
    })
}

fn collective(name: &str) -> Option<Decode> {
    use Pattern::*;
    Some(match name {
        "init" | "init_thread" | "finalize" => |it| it.meet(),
        "barrier" => |it| it.collective(Barrier, 1, Nothing),
        "bcast" => |it| it.collective(Broadcast, 5, Buffer(2, 3)),
        "reduce" => |it| it.collective(Reduce, 7, Buffer(3, 4)),
        "allreduce" => |it| it.collective(Allreduce, 6, Buffer(3, 4)),
        "scan" | "exscan" => |it| it.collective(Scan, 6, Buffer(3, 4)),
        "gather" => {
            |it| it.collective(Gather, 8, it.unless_in_place(1, Buffer(2, 3), Buffer(5, 6)))
        }
        "gatherv" => {
            |it| it.collective(Gather, 9, it.unless_in_place(1, Buffer(2, 3), Share(5, 7)))
        }
        "scatter" => {
            |it| it.collective(Scatter, 8, it.unless_in_place(4, Buffer(5, 6), Buffer(2, 3)))
        }
        "scatterv" => {
            |it| it.collective(Scatter, 9, it.unless_in_place(5, Buffer(6, 7), Share(2, 4)))
        }
        "allgather" => {
            |it| it.collective(Allgather, 7, it.unless_in_place(1, Buffer(2, 3), Buffer(5, 6)))
        }
        "allgatherv" => {
            |it| it.collective(Allgather, 8, it.unless_in_place(1, Buffer(2, 3), Share(5, 7)))
        }
        "alltoall" => {
            |it| it.collective(Alltoall, 7, it.unless_in_place(1, Each(2, 3), Each(5, 6)))
        }
        "alltoallv" => {
            |it| it.collective(Alltoall, 9, it.unless_in_place(1, Pieces(2, 4), Pieces(6, 8)))
        }
        "alltoallw" => |it| {
            it.collective(Alltoall, 9, it.unless_in_place(1, TypedPieces(2, 4), TypedPieces(6, 8)))
        },
        "reduce_scatter" => |it| it.collective(Alltoall, 6, Pieces(3, 4)),
        "reduce_scatter_block" => |it| it.collective(Alltoall, 6, Each(3, 4)),
        "neighbor_allgather" | "neighbor_alltoall" => |it| it.among_neighbours(7, Each(2, 3)),
        "neighbor_allgatherv" => |it| it.among_neighbours(8, Each(2, 3)),
        "neighbor_alltoallv" => |it| it.among_neighbours(9, Pieces(2, 4)),
        "neighbor_alltoallw" => |it| it.among_neighbours(9, TypedPieces(2, 4)),
        "comm_set_info" => |it| it.barrier(it.communicator(1)?.number),
        _ => return None,
    })
}

fn derivation(name: &str) -> Option<Decode> {
    Some(match name {
        "comm_dup" => |it| it.duplicate(2),
        "comm_dup_with_info" => |it| it.duplicate(3),
        "comm_split" => |it| it.split(),
        "comm_split_type" => |it| it.split_by_host(),
        "comm_create" => |it| it.create(3, false),
        "comm_create_group" => |it| it.create(4, true),
        "cart_create" => |it| it.create_grid(),
        "cart_sub" => |it| it.create_subgrid(),
        "graph_create" => |it| it.create_graph(),
        "dist_graph_create" => |it| it.create_distributed_graph(false),
        "dist_graph_create_adjacent" => |it| it.create_distributed_graph(true),
        "intercomm_create" => |it| it.bridge(),
        "intercomm_merge" => |it| it.merge(),
        "comm_disconnect" => |it| it.free_communicator().and_then(|number| it.barrier(number)),
        _ => return None,
    })
}

fn one_sided(name: &str) -> Option<Decode> {
    Some(match name {
        "win_create" => |it| it.open(5, 6),
        "win_allocate" => |it| it.open(4, 6),
        "win_allocate_shared" => |it| it.omit(SHARED_MEMORY).open(4, 6),
        "win_create_dynamic" => |it| it.open(2, 3),
        "win_free" => |it| it.close(),
        "put" => |it| it.access(it.buffer(2, 3), [4, 8], false),
        "get" => |it| it.access(it.buffer(2, 3), [4, 8], true),
        "accumulate" => |it| it.access(it.buffer(2, 3), [4, 9], false),
        "get_accumulate" => |it| it.access(it.buffer(5, 6), [7, 12], true),
        "fetch_and_op" => |it| {
            let bytes = it.items(1, 3);
            it.omit(ATOMICS).access(bytes, [4, 7], true)
        },
        "compare_and_swap" => |it| {
            let bytes = it.items(1, 4);
            it.omit(ATOMICS).access(bytes, [5, 7], true)
        },
        "win_fence" => |it| it.flush(None, 2).and(it.barrier(it.window(2)?)),
        "win_flush" | "win_flush_local" => |it| it.flush(Some(1), 2),
        "win_flush_all" | "win_flush_local_all" => |it| it.flush(None, 1),
        "win_lock" => |it| it.lock(Some(2), 4),
        "win_lock_all" => |it| it.lock(None, 2),
        "win_unlock" => |it| it.unlock(Some(1), 2),
        "win_unlock_all" => |it| it.unlock(None, 1),
        "win_post" => |it| it.begin_epoch(true),
        "win_start" => |it| it.begin_epoch(false),
        "win_complete" => |it| it.end_epoch(false),
        "win_wait" => |it| it.end_epoch(true),
        "win_test" => |it| if it.has_failed(2)? { Some(()) } else { it.end_epoch(true) },
        "win_sync" | "win_attach" | "win_detach" | "win_set_info" => |_| Some(()),
        _ => return None,
    })
}

const SHARED_MEMORY: &str = "waiting through the memory of a shared window";
const ATOMICS: &str = "any waiting that the program builds on one-sided atomic operations";
const OPERATORS: &str = "the work in reduction operators from MPI_Op_create";
const FILE_TIME: &str = "the time of MPI-IO";

fn io(name: &str) -> Option<Decode> {
    fn transfer(it: &mut Decoder, count: usize, is_collective: bool) -> Option<()> {
        it.omit(FILE_TIME).outcome.size =
            it.buffer(count, count + 1).map_or(Size::Unknown, Size::Bytes);
        if is_collective && it.form == Form::Blocking { it.barrier(it.file()?) } else { Some(()) }
    }
    let name = name.strip_prefix("file_")?;
    let rest = name.strip_prefix("read").or(name.strip_prefix("write"));
    Some(match rest.unwrap_or(name) {
        "" | "_shared" => |it| transfer(it, 3, false),
        "_all" | "_all_begin" | "_ordered" | "_ordered_begin" => |it| transfer(it, 3, true),
        "_at" => |it| transfer(it, 4, false),
        "_at_all" | "_at_all_begin" => |it| transfer(it, 4, true),
        "_all_end" | "_at_all_end" | "_ordered_end" | "seek" | "delete" => |_| Some(()),
        "open" => |it| it.open(1, 5),
        "close" => |it| it.close(),
        "sync" | "set_view" | "set_size" | "set_info" | "set_atomicity" | "preallocate"
        | "seek_shared" => |it| it.barrier(it.file()?),
        _ => return None,
    })
}

fn bookkeeping(name: &str) -> Option<Decode> {
    Some(match name {
        "comm_size" => |it| it.learn(|communicator, size| communicator.size = Some(size)),
        "comm_rank" => |it| it.learn(|communicator, rank| communicator.rank = Some(rank)),
        "op_create" => |it| {
            it.omit(OPERATORS);
            Some(())
        },
        "comm_free" => |it| it.free_communicator().map(drop),
        "comm_group" => |it| {
            it.make_group(2, |it| {
                Some(GroupRecipe::Of { communicator: it.communicator(1)?.number })
            })
        },
        "win_get_group" => {
            |it| it.make_group(2, |it| Some(GroupRecipe::Of { communicator: it.window(1)? }))
        }
        "group_incl" => |it| it.pick(false, false),
        "group_excl" => |it| it.pick(false, true),
        "group_range_incl" => |it| it.pick(true, false),
        "group_range_excl" => |it| it.pick(true, true),
        "group_union" => |it| it.combine(GroupRecipe::Union),
        "group_intersection" => |it| it.combine(GroupRecipe::Intersection),
        "group_difference" => |it| it.combine(GroupRecipe::Difference),
        "comm_remote_group" | "file_get_group" => |it| it.make_group(2, |_| None),
        "group_from_session_pset" => |it| it.make_group(3, |_| None),
        "type_size" => |it| it.learn_type_size(it.is_large),
        "type_size_x" => |it| it.learn_type_size(true),
        "type_free" => |it| it.free_type(),
        "type_dup" => |it| it.define_type(2, it.items(1, 1)),
        "type_create_resized" => |it| it.define_type(4, it.items(1, 1)),
        "type_contiguous" => |it| it.define_type(3, it.buffer(1, 2)),
        "type_vector"
        | "type_hvector"
        | "type_create_hvector"
        | "type_create_indexed_block"
        | "type_create_hindexed_block" => {
            |it| it.derive_type(4, |it| it.count(1)?.checked_mul(it.count(2)?))
        }
        "type_indexed" | "type_hindexed" | "type_create_hindexed" => {
            |it| it.derive_type(4, |it| sum(it.counts(2, it.count(1)?)?))
        }
        "type_create_subarray" => {
            |it| it.derive_type(6, |it| product(it.counts(3, it.call.count(1)?)?))
        }
        "type_create_darray" => |it| it.derive_type(9, |_| None),
        "type_struct" | "type_create_struct" => |it| {
            it.define_type(5, it.count(1).and_then(|fields| sum(it.typed_pieces(2, 4, fields)?)))
        },
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_says_how_a_function_returns() {
        let form = |name| Routine::named(name).filter(|it| it.communicates).map(|it| it.form);
        for name in ["MPI_Isend", "MPI_Rput", "MPI_Comm_idup", "MPI_File_iread_at", "MPI_Iprobe"] {
            assert_eq!(form(name), Some(Form::Immediate), "{name}");
        }
        for name in ["MPI_Init", "MPI_Rsend", "MPI_Reduce_c", "MPI_Intercomm_merge", "MPI_Get"] {
            assert_eq!(form(name), Some(Form::Blocking), "{name}");
        }
        assert_eq!(form("MPI_Recv_init"), Some(Form::Persistent));
        assert_eq!(["MPI_Wtime", "MPI_Get_count", "MPI_Type_dup"].map(form), [None; 3]);
    }
}
