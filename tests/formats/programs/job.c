// Every kind of operation that a rank's trace stores, on 2 ranks.

#include <mpi.h>

#define WORLD MPI_COMM_WORLD

static int rank, other, sent[8192], got[8192];
static volatile long steps;

static void messages(void) {
    for (long step = 0; step < 100000 * (1 + 2 * rank); step++)
        steps++;
    MPI_Sendrecv(sent, 8192, MPI_INT, other, 0, got, 8192, MPI_INT, other, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Request requests[2];
    int first;
    MPI_Irecv(got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[0]);
    MPI_Issend(sent, 1, MPI_INT, other, 1, WORLD, &requests[1]);
    MPI_Waitany(2, requests, &first, MPI_STATUS_IGNORE);
    MPI_Waitall(2, requests, (MPI_Status[2]){0});
    MPI_Send(sent, 1, MPI_INT, other, 2, WORLD);
    MPI_Status status;
    MPI_Probe(MPI_ANY_SOURCE, 2, WORLD, &status);
    MPI_Recv(got, 1, MPI_INT, status.MPI_SOURCE, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(got, 1, MPI_INT, other, 3, WORLD, &requests[0]);
    MPI_Cancel(&requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
}

static void polls(void) {
    for (int round = 0, found; round < 100; round++) {
        for (int step = 0; step < 20; step++)
            steps++;
        MPI_Iprobe(other, 5, WORLD, &found, MPI_STATUS_IGNORE);
    }
}

static void collectives(void) {
    MPI_Comm copy, half, bridge, both, grid, row;
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_split(copy, rank, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, other, 4, &bridge);
    MPI_Intercomm_merge(bridge, rank, &both);
    MPI_Cart_create(both, 2, (int[]){1, 2}, (int[]){0, 0}, 0, &grid);
    MPI_Cart_sub(grid, (int[]){0, 1}, &row);
    MPI_Bcast(sent, 8, MPI_INT, 0, row);
    MPI_Scatter(sent, 2, MPI_INT, got, 2, MPI_INT, 0, both);
    MPI_Gather(sent, 2, MPI_INT, got, 2, MPI_INT, 1, copy);
    MPI_Reduce(sent, got, 4, MPI_INT, MPI_SUM, 0, WORLD);
    MPI_Allreduce(sent, got, 4, MPI_INT, MPI_SUM, WORLD);
    MPI_Allgather(sent, 1, MPI_INT, got, 1, MPI_INT, WORLD);
    MPI_Alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, WORLD);
    MPI_Scan(sent, got, 1, MPI_INT, MPI_SUM, WORLD);
}

static void windows(void) {
    MPI_Group all, peer, self, joined, common;
    MPI_Comm created;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &other, &peer);
    MPI_Group_difference(all, peer, &self);
    MPI_Group_union(peer, self, &joined);
    MPI_Group_intersection(all, joined, &common);
    MPI_Comm_create(WORLD, common, &created);
    MPI_Win window;
    int *memory;
    MPI_Win_allocate(64, 4, MPI_INFO_NULL, created, &memory, &window);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, other, 0, window);
    MPI_Put(sent, 4, MPI_INT, other, 0, 4, MPI_INT, window);
    MPI_Win_flush(other, window);
    MPI_Win_unlock(other, window);
    MPI_Barrier(WORLD);
    MPI_Win_post(peer, 0, window);
    MPI_Win_start(peer, 0, window);
    MPI_Get(got, 4, MPI_INT, other, 0, 4, MPI_INT, window);
    MPI_Win_complete(window);
    MPI_Win_wait(window);
    MPI_Win_free(&window);
}

__attribute__((noinline)) void work(void) {
    messages(), polls(), collectives(), windows();
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    other = 1 - rank;
    work();
    return MPI_Finalize();
}
