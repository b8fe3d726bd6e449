// Turns CPU time into core cycles, without performance counters.

#include <time.h>

static double thread_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

// Each add waits a cycle for the one before. Some cores fold adds of constants, hence a register.
static double cycles_per_second(void) {
    enum { TRIES = 5, ROUNDS = 5000, ADDS = 100 };
    double best = 0;
    for (int attempt = 0; attempt < TRIES; attempt++) {
        long sum = 0;
        double start = thread_seconds();
        for (long round = 0; round < ROUNDS; round++)
            __asm__ volatile(".rept %c2\n add %1, %0\n .endr" : "+r"(sum) : "r"(round), "i"(ADDS));
        double rate = ROUNDS * ADDS / (thread_seconds() - start);
        best = rate > best ? rate : best;
    }
    return best;
}
