// Derived datatypes and collectives, whose sizes are in no argument. For two ranks.
#include <mpi.h>

int main(int argc, char **argv) {
    static double out[1000], in[1000];
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    MPI_Datatype column, record;
    MPI_Type_vector(10, 2, 5, MPI_DOUBLE, &column);
    MPI_Type_create_struct(2, (int[]){3, 1}, (MPI_Aint[]){0, 16}, (MPI_Datatype[]){MPI_INT, column},
                           &record);
    MPI_Type_commit(&column);
    MPI_Type_commit(&record);
    MPI_Bcast(out, 2, record, 0, MPI_COMM_WORLD); // 344 bytes

    MPI_Request request;
    MPI_Status status;
    MPI_Isend(out, 1, column, 1 - rank, 0, MPI_COMM_WORLD, &request);      // 160 bytes
    MPI_Recv(in, 1000, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, &status); // 160 arrive
    MPI_Wait(&request, &status);

    int counts[] = {7, 7}, starts[] = {0, 7};
    MPI_Alltoallv(out, counts, starts, MPI_INT, in, counts, starts, MPI_INT, MPI_COMM_WORLD); // 56
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, 5, MPI_SHORT, MPI_COMM_WORLD);      // 10
    return MPI_Finalize();
}
