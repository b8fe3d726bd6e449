// Ways to poll, on 2 ranks. A comment gives the polls at its line that take time, for each rank.
// The ranks check every result, and the program aborts if one is wrong.
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define ROUNDS 20000

static int rank, other, got[2];

__attribute__((noipa)) static void work(void) {
    for (volatile int i = 0; i < 20; i++) {}
}

static void check(int is_right) {
    if (!is_right) abort();
}

static void post(int tag, MPI_Request *request) {
    MPI_Irecv(got + tag, 1, MPI_INT, other, tag, WORLD, request);
}

static void send_to_other(int tag) { MPI_Send(&rank, 1, MPI_INT, other, tag, WORLD); }

static void never_found(void) {
    for (int i = 0; i < ROUNDS; i++, work()) {
        int found = 1;
        MPI_Iprobe(MPI_ANY_SOURCE, 9, WORLD, &found, IGNORE); // 20000
        check(!found);
    }
}

// Half of the time both requests are null, and the test has nothing to wait for.
static void changing_requests(void) {
    MPI_Request posted, requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    post(0, &posted);
    for (int i = 0; i < ROUNDS; i++, work()) {
        int index = 7, done = 7, is_null = i / 500 % 2;
        requests[1] = is_null ? MPI_REQUEST_NULL : posted;
        MPI_Testany(2, requests, &index, &done, IGNORE); // 20000
        check(done == is_null && index == MPI_UNDEFINED);
    }
    MPI_Barrier(WORLD), send_to_other(0), MPI_Wait(&posted, IGNORE);
}

// One test succeeds, which costs as much as three that do not.
static void on_after_the_message(void) {
    MPI_Request request;
    int done;
    post(0, &request), send_to_other(0), MPI_Barrier(WORLD);
    for (int i = 0; i < ROUNDS; i++, work()) MPI_Test(&request, &done, IGNORE); // 20002
    check(done);
}

static void until_the_message(void) {
    MPI_Request request;
    int done = 0;
    post(0, &request), send_to_other(0), MPI_Barrier(WORLD);
    for (int i = 0; i < ROUNDS; i++, work())
        if (!done) MPI_Test(&request, &done, IGNORE); // 3
    MPI_Wait(&request, IGNORE);
}

// Both tests succeed once, however long the second message is held up.
static void spinning_on_two(void) {
    MPI_Request requests[2];
    int done[2] = {0, 0};
    post(0, requests), post(1, requests + 1), send_to_other(0);
    if (rank) usleep(20000);
    send_to_other(1);
    while (!done[0] || !done[1]) MPI_Test(requests, done, IGNORE), MPI_Test(requests + 1, done + 1, IGNORE); // 6
}

// This ends only if a message gets through to a rank whose polls have long found nothing.
static void working_until_told(void) {
    int found = 0;
    if (rank) usleep(20000);
    for (send_to_other(0); !found; work()) MPI_Iprobe(other, 0, WORLD, &found, IGNORE); // 3
    MPI_Recv(got, 1, MPI_INT, other, 0, WORLD, IGNORE);
}

int main(int argc, char **argv) {
    void (*phases[])(void) = {never_found,       changing_requests, on_after_the_message,
                              until_the_message, spinning_on_two,   working_until_told, NULL};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    other = rank ^ 1;
    for (int i = 0; phases[i]; i++) phases[i](), MPI_Barrier(WORLD);
    return MPI_Finalize();
}
