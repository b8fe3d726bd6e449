// On 2 ranks, each function's name ends in the bytes that rank 1's call in it moves, or in `unknown`.
#include <mpi.h>

#define CASE __attribute__((noipa)) static void
#define WORLD MPI_COMM_WORLD

static int rank;
static double a[1000], b[1000];

static MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}

CASE first_type_800(void) {
    MPI_Datatype type;
    MPI_Type_contiguous(100, MPI_DOUBLE, &type);
    MPI_Bcast(a, 1, committed(type), 0, WORLD);
    MPI_Type_free(&type);
}

// MPICH gives it the handle that was just freed. Only Open MPI's tell their size.
CASE reused_type_40_or_unknown(void) {
    MPI_Datatype type;
    MPI_Type_create_darray(2, rank, 1, (int[]){10}, (int[]){MPI_DISTRIBUTE_BLOCK},
                           (int[]){MPI_DISTRIBUTE_DFLT_DARG}, (int[]){2}, MPI_ORDER_C, MPI_DOUBLE, &type);
    MPI_Bcast(a, 1, committed(type), 0, WORLD);
    MPI_Type_free(&type);
}

CASE first_communicator_16(void) {
    MPI_Comm both;
    int size;
    MPI_Comm_dup(WORLD, &both);
    MPI_Comm_size(both, &size);
    MPI_Alltoall(a, 1, MPI_DOUBLE, b, 1, MPI_DOUBLE, both);
    MPI_Comm_free(&both);
}

CASE reused_communicator_8(void) {
    MPI_Comm alone;
    MPI_Comm_split(WORLD, rank, 0, &alone);
    MPI_Alltoall(a, 1, MPI_DOUBLE, b, 1, MPI_DOUBLE, alone);
    MPI_Comm_free(&alone);
}

CASE nobody_0(void) {
    MPI_Send(a, 100, MPI_DOUBLE, MPI_PROC_NULL, 0, WORLD);
    MPI_Recv(a, 100, MPI_DOUBLE, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(a, 9, MPI_INT, MPI_PROC_NULL, 0, b, 9, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
}

CASE roomy_receive_24(void) {
    if (rank == 0) MPI_Send(a, 3, MPI_DOUBLE, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(a, 1000, MPI_DOUBLE, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

CASE in_place_56(void) {
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, a, (int[]){2, 7}, (int[]){0, 2}, MPI_DOUBLE, WORLD);
}

CASE typed_pieces_20(void) {
    MPI_Datatype sent[] = {MPI_INT, MPI_DOUBLE}, got[] = {sent[rank], sent[rank]};
    int counts[] = {1, 2}, places[] = {0, 64};
    MPI_Alltoallw(a, counts, places, sent, b, (int[]){counts[rank], counts[rank]}, places, got, WORLD);
}

CASE pairs_36(void) { MPI_Allreduce(a, b, 3, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD); }

#if MPI_VERSION >= 4
CASE large_count_44(void) { MPI_Bcast_c(a, 11, MPI_FLOAT, 0, WORLD); }
#else
CASE large_count_44(void) { MPI_Bcast(a, 11, MPI_FLOAT, 0, WORLD); }
#endif

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    first_type_800(), reused_type_40_or_unknown(), first_communicator_16(), reused_communicator_8();
    nobody_0(), roomy_receive_24(), in_place_56(), typed_pieces_20(), pairs_36(), large_count_44();
    return MPI_Finalize();
}
