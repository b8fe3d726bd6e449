// Every kind of waiting, on 8 ranks. A comment gives the units of work that all ranks together wait
// for at its line. The program prints how many units it has done.
#include <mpi.h>
#include <stdio.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define LARGE 4096

static int rank, odd, partner, units, one, many[8];
static double large[LARGE];

__attribute__((noipa)) static double work(int n) {
    double sum = 1;
    for (long i = 0; i < n * 600000L; i++) sum = sum * 1.0000001 + 1e-9;
    units += n;
    return sum;
}

// The even ranks do one unit more.
static void even_late(void) { work(!odd); }

static void send_late(void) {
    even_late();
    if (!odd) MPI_Send(&rank, 1, MPI_INT, partner, 7, WORLD);
}

static void blocking(void) {
    send_late();
    if (odd) MPI_Recv(&one, 1, MPI_INT, partner, 7, WORLD, IGNORE); // late sender: 4
}

static void synchronous(void) {
    even_late();
    if (odd) MPI_Ssend(&rank, 1, MPI_INT, partner, 0, WORLD); // late receiver: 4
    else MPI_Recv(&one, 1, MPI_INT, partner, 0, WORLD, IGNORE);
}

static void rendezvous(void) {
    even_late();
    if (odd) MPI_Send(large, LARGE, MPI_DOUBLE, partner, 0, WORLD); // late receiver: 4
    else MPI_Recv(large, LARGE, MPI_DOUBLE, partner, 0, WORLD, IGNORE);
}

static void eager(void) {
    even_late();
    if (odd) MPI_Send(&rank, 1, MPI_INT, partner, 0, WORLD); // nothing: 0
    else MPI_Recv(&one, 1, MPI_INT, partner, 0, WORLD, IGNORE);
}

static void overlapped(void) {
    MPI_Request requests[2];
    MPI_Irecv(&one, 1, MPI_INT, partner, 0, WORLD, requests);
    work(odd ? 1 : 3);
    MPI_Isend(&rank, 1, MPI_INT, partner, 0, WORLD, requests + 1);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); // late sender: 8
}

static void persistent(void) {
    MPI_Request request;
    if (odd) MPI_Recv_init(&one, 1, MPI_INT, partner, 0, WORLD, &request);
    else MPI_Send_init(&rank, 1, MPI_INT, partner, 0, WORLD, &request);
    for (volatile int round = 0; round < 2; round++) {
        even_late();
        MPI_Start(&request);
        MPI_Wait(&request, IGNORE); // late sender: 8
    }
    MPI_Request_free(&request);
}

static void spinning(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (odd) MPI_Irecv(&one, 1, MPI_INT, partner, 7, WORLD, &request);
    send_late();
    for (int done = 0; !done;) MPI_Test(&request, &done, IGNORE); // late sender: 4
}

static void probed(void) {
    MPI_Message message;
    send_late();
    if (odd) MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, IGNORE); // late sender: 4
    if (odd) MPI_Mrecv(&one, 1, MPI_INT, &message, IGNORE);
}

// Ranks 1 to 7 report after 2, 2, 2, 4, 4, 4 and 4 units. Rank 0 gives the first report a unit.
static void report(void) {
    work(rank < 4 ? 2 : 4);
    MPI_Send(&rank, 1, MPI_INT, 0, 3, WORLD);
}

static void wildcard(void) {
    if (rank) report();
    for (volatile int i = 0; i < 7 && !rank; i++) {
        MPI_Status status;
        MPI_Probe(MPI_ANY_SOURCE, 3, WORLD, &status); // late sender: 3
        MPI_Recv(&one, 1, MPI_INT, status.MPI_SOURCE, 3, WORLD, IGNORE); // nothing: 0
        work(i == 0);
    }
}

static void any(void) {
    MPI_Request requests[7];
    if (rank) return report();
    for (int i = 0; i < 7; i++) MPI_Irecv(many + i, 1, MPI_INT, 7 - i, 3, WORLD, requests + i);
    for (volatile int i = 0; i < 7; i++) {
        MPI_Waitany(7, requests, &one, IGNORE); // late sender: 3
        work(i == 0);
    }
}

static void collectives(void) {
    MPI_Request request;
    work(rank == 5);
    MPI_Allreduce(&rank, &one, 1, MPI_INT, MPI_SUM, WORLD); // collective: 7
    work(rank == 2 ? 2 : odd);
    MPI_Bcast(&one, 1, MPI_INT, 2, WORLD); // collective: 10
    work(rank == 6);
    MPI_Reduce(&rank, &one, 1, MPI_INT, MPI_SUM, 1, WORLD); // collective: 1
    MPI_Barrier(WORLD); // collective: 6
    work(rank == 4);
    MPI_Scan(&rank, &one, 1, MPI_INT, MPI_SUM, WORLD); // collective: 3
    MPI_Barrier(WORLD); // collective: 4
    work(rank == 0 ? 2 : 0);
    MPI_Ibarrier(WORLD, &request);
    work(rank != 0);
    MPI_Wait(&request, IGNORE); // collective: 7
}

static void derived(void) {
    MPI_Comm half, trio, grid, row, bridge;
    MPI_Group all, some;
    MPI_Comm_split(WORLD, odd, -rank, &half);
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 3, (int[]){6, 1, 3}, &some);
    MPI_Comm_create(WORLD, some, &trio);
    MPI_Cart_create(WORLD, 2, (int[]){2, 4}, (int[]){0, 1}, 0, &grid);
    MPI_Cart_sub(grid, (int[]){1, 0}, &row);
    MPI_Intercomm_create(half, 0, WORLD, odd ? 6 : 7, 9, &bridge);
    // Rank 0 of the odd half is rank 7.
    work(rank == 7);
    MPI_Bcast(&one, 1, MPI_INT, 0, half); // collective: 3
    MPI_Barrier(WORLD);
    work(rank == 6);
    if (trio != MPI_COMM_NULL) MPI_Bcast(&one, 1, MPI_INT, 0, trio); // collective: 2
    MPI_Barrier(WORLD);
    work(rank == 1);
    MPI_Alltoall(many, 1, MPI_INT, many + 2, 1, MPI_INT, row); // collective: 1
    MPI_Barrier(WORLD);
    work(rank == 0);
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, many, 1, MPI_INT, grid); // late sender: 3
    MPI_Barrier(WORLD);
    work(rank == 6);
    if (rank == 6) MPI_Send(&rank, 1, MPI_INT, 3, 0, bridge);
    if (rank == 1) MPI_Recv(&one, 1, MPI_INT, 0, 0, bridge, IGNORE); // late sender: 1
}

static void one_sided(void) {
    MPI_Win window;
    MPI_Group all, other;
    int *base;
    MPI_Win_allocate(64, 4, MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Win_fence(0, window);
    even_late();
    MPI_Put(&rank, 1, MPI_INT, partner, 0, 1, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window); // collective: 4
    MPI_Win_get_group(window, &all);
    MPI_Group_incl(all, 1, &partner, &other);
    if (odd) MPI_Win_post(other, 0, window);
    if (odd) MPI_Win_wait(window); // one-sided: 4
    if (!odd) MPI_Win_start(other, 0, window), work(1), MPI_Win_complete(window);
    MPI_Barrier(WORLD);
    if (odd) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window); // one-sided: 6
    if (odd) work(1), MPI_Win_unlock(0, window);
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    void (*phases[])(void) = {blocking, synchronous, rendezvous, eager, overlapped, persistent, spinning,
                              probed, wildcard, any, collectives, derived, one_sided, NULL};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    odd = rank % 2, partner = rank ^ 1;
    for (int i = 0; phases[i]; i++) phases[i](), MPI_Barrier(WORLD);
    MPI_Reduce(&units, &one, 1, MPI_INT, MPI_SUM, 0, WORLD);
    if (!rank) printf("%d\n", one);
    return MPI_Finalize();
}
