// Threads with a fixed amount of work. The first argument is how many, and with a second the main
// thread dumps the costs while they run.
#include <pthread.h>
#include <stdlib.h>
#include <valgrind/callgrind.h>

#define FUNCTION __attribute__((noipa))

static pthread_barrier_t start;
static long rounds;

FUNCTION long leaf(long n) { return n * n % 7; }

FUNCTION long tree(long n) { return n < 2 ? leaf(n) : tree(n - 1) ^ ~tree(n - 2); }

FUNCTION void *work(void *unused) {
    pthread_barrier_wait(&start);
    for (long i = 0; i < rounds; i++) {
        long *volatile block = malloc(24); // block
        *block = tree(i % 16);
        free(block);
    }
    return unused;
}

FUNCTION void team(int count, int dumps) {
    pthread_t threads[count];
    pthread_barrier_init(&start, NULL, count + 1);
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, NULL);
    pthread_barrier_wait(&start);
    while (dumps--) CALLGRIND_DUMP_STATS;
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]);
    rounds = 6400 / count;
    for (int i = 0; i < 2; i++) team(count, argc > 2 ? 3 : 0);
}
