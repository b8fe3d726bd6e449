// Four faults of OpenMP programs, each with a repaired twin that prints the same checksum.
//
// Usage: openmp PHASE [fixed] [SCALE]
//
// critical    the work is done in a critical section           a lock
// phases      one thread after another has most of the work    load imbalance
// tasks       one task is longer than all the others together  load imbalance
// neighbours  threads take turns along a small array           false sharing
//
// The line to blame has a FAULT comment.
#include <omp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static long scale = 1;
static int fixed;

__attribute__((noinline)) static uint64_t churn(uint64_t x, long rounds) {
    while (rounds-- > 0) x = (x ^ x >> 27) * 0x94d049bb133111ebu + 1;
    return x;
}

static uint64_t critical(void) {
    uint64_t sum = 0;
#pragma omp parallel
    {
        uint64_t own = 0;
#pragma omp for
        for (long i = 0; i < 10000 * scale; i++) {
            if (fixed) {
                own += churn(i, 400);
                continue;
            }
#pragma omp critical  // FAULT:critical
            sum += churn(i, 400);
        }
#pragma omp atomic
        sum += own;
    }
    return sum;
}

static uint64_t phases(void) {
    enum { ITEMS = 64 };
    uint64_t sum = 0;
    omp_set_schedule(omp_sched_static, fixed);
#pragma omp parallel reduction(+ : sum)  // FAULT:phases
    for (long step = 0; step < 80 * scale; step++) {
#pragma omp for schedule(runtime)
        for (int i = 0; i < ITEMS; i++) sum += churn(i, i * 4 / ITEMS == step % 4 ? 3000 : 100);
    }
    return sum;
}

static uint64_t tasks(void) {
    enum { PIECES = 128 };
    uint64_t sum = 0;
#pragma omp parallel  // FAULT:tasks
#pragma omp single
    for (int first = 0, count; first < PIECES; first += count) {
        count = first == 0 && !fixed ? PIECES * 3 / 4 : 1;
#pragma omp task firstprivate(first, count) shared(sum)
        for (int piece = first; piece < first + count; piece++) {
            uint64_t part = churn(piece, 40000 * scale);
#pragma omp atomic
            sum += part;
        }
    }
    return sum;
}

static uint64_t neighbours(void) {
    enum { CELLS = 64 };
    static _Alignas(64) volatile uint64_t cells[CELLS];
#pragma omp parallel
    {
        const int id = omp_get_thread_num(), team = omp_get_num_threads();
        const int first = fixed ? CELLS * id / team : id, step = fixed ? 1 : team;
        const int end = fixed ? CELLS * (id + 1) / team : CELLS;
        for (long pass = 0, passes = 10000 * scale; pass < passes; pass++)
            for (int i = first; i < end; i += step) cells[i] = churn(cells[i], 4);  // FAULT:neighbours
    }
    uint64_t sum = 0;
    for (int i = 0; i < CELLS; i++) sum += cells[i];
    return sum;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        uint64_t (*run)(void);
    } all[] = {{"critical", critical}, {"phases", phases}, {"tasks", tasks}, {"neighbours", neighbours}};
    for (int i = 2; i < argc; i++) {
        if (strcmp(argv[i], "fixed") == 0) fixed = 1;
        else scale = atol(argv[i]);
    }
    for (size_t i = 0; argc > 1 && i < sizeof all / sizeof *all; i++)
        if (strcmp(argv[1], all[i].name) == 0)
            return printf("%llu\n", (unsigned long long)all[i].run()) < 0;
    fprintf(stderr, "usage: %s critical|phases|tasks|neighbours [fixed] [SCALE]\n", *argv);
    return 2;
}
