// Six faults of POSIX threads, each with a repaired twin that prints the same checksum.
//
// Usage: pthreads PHASE THREADS [fixed] [SCALE]
//
// share      per-thread counters in one heap block      false sharing
// total      one atomic counter for all threads         true sharing
// imbalance  later rows cost more, dealt out in blocks  load imbalance
// turns      each thread in turn has most of the work   load imbalance
// lock       the work is done under a mutex             a lock
// spin       the same under a hand-made spin lock       a lock
//
// The line to blame has a FAULT comment.
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_THREADS = 64, ROWS = 4000, WORDS_PER_LINE = 8 };

static long threads, scale = 1, fixed;
static _Atomic uint64_t *counters;
static _Alignas(64) _Atomic uint64_t total;
static _Alignas(64) pthread_mutex_t account_mutex = PTHREAD_MUTEX_INITIALIZER;
static _Alignas(64) atomic_int busy;
static _Alignas(64) uint64_t account;
static _Alignas(64) pthread_barrier_t barrier;

static inline uint64_t stir(uint64_t x, long rounds) {
    while (rounds-- > 0) x = (x ^ x >> 31) * 0x9e3779b97f4a7c15u + 1;  // FAULT:imbalance // FAULT:turns
    return x;
}

static uint64_t share(long id) {
    _Atomic uint64_t *mine = counters + id * (fixed ? WORDS_PER_LINE : 1);
    for (long i = id, n = 1000000 * scale, step = threads; i < n; i += step)
        atomic_fetch_add_explicit(mine, stir(i, 3) & 7, memory_order_relaxed);  // FAULT:share
    return *mine;
}

static uint64_t add_to_total(long id) {
    uint64_t own = 0;
    for (long i = id, n = 1000000 * scale, step = threads, local = fixed; i < n; i += step) {
        if (local) own += stir(i, 3) & 7;
        else atomic_fetch_add_explicit(&total, stir(i, 3) & 7, memory_order_relaxed);  // FAULT:total
    }
    return own;
}

static uint64_t rows(long id) {
    uint64_t sum = 0;
    long first = fixed ? id : ROWS * id / threads, end = fixed ? ROWS : ROWS * (id + 1) / threads;
    for (long row = first; row < end; row += fixed ? threads : 1) sum += stir(row, row * scale);
    return sum;
}

static uint64_t in_turns(long id) {
    enum { PIECES = 64 };
    uint64_t sum = 0;
    for (long step = 0; step < 8 * scale; step++) {
        for (long piece = 0; piece < PIECES; piece++)
            if ((fixed || piece < PIECES / 2 ? piece : step) % threads == id) sum += stir(piece, 10000);
        pthread_barrier_wait(&barrier);
    }
    return sum;
}

static uint64_t under_mutex(long id) {
    uint64_t own = 0;
    for (long i = id; i < 20000 * scale; i += threads) {
        if (fixed) {
            own += stir(i, 200);
            continue;
        }
        pthread_mutex_lock(&account_mutex);  // FAULT:lock
        account += stir(i, 200);
        pthread_mutex_unlock(&account_mutex);
    }
    return own;
}

static uint64_t under_spin_lock(long id) {
    uint64_t own = 0;
    for (long i = id; i < 20000 * scale; i += threads) {
        if (fixed) {
            own += stir(i, 200);
            continue;
        }
        while (atomic_exchange(&busy, 1)) while (atomic_load(&busy)) {}  // FAULT:spin
        *(volatile uint64_t *)&account += stir(i + (account & 0), 200);
        atomic_store(&busy, 0);
    }
    return own;
}

static const struct {
    const char *name;
    uint64_t (*work)(long id);
} phases[] = {
    {"share", share},    {"total", add_to_total}, {"imbalance", rows},
    {"turns", in_turns}, {"lock", under_mutex},   {"spin", under_spin_lock},
};
static uint64_t (*work)(long id);

static void *run(void *id) { return (void *)work((long)id); }

int main(int argc, char **argv) {
    for (size_t i = 0; argc > 2 && i < sizeof phases / sizeof *phases; i++)
        if (strcmp(argv[1], phases[i].name) == 0) work = phases[i].work;
    threads = work ? atol(argv[2]) : 0;
    if (threads < 1 || threads > MOST_THREADS) {
        fprintf(stderr, "usage: %s PHASE THREADS [fixed] [SCALE]\n", *argv);
        return 2;
    }
    for (int i = 3; i < argc; i++) {
        if (strcmp(argv[i], "fixed") == 0) fixed = 1;
        else scale = atol(argv[i]);
    }
    counters = aligned_alloc(64, MOST_THREADS * 64);  // BLOCK:share
    memset(counters, 0, MOST_THREADS * 64);
    pthread_barrier_init(&barrier, NULL, threads);

    pthread_t ids[MOST_THREADS];
    for (long id = 0; id < threads; id++) pthread_create(&ids[id], NULL, run, (void *)id);
    uint64_t sum = 0;
    for (long id = 0; id < threads; id++) {
        void *part;
        pthread_join(ids[id], &part);
        sum += (uint64_t)part;
    }
    printf("%llu\n", (unsigned long long)(sum + total + account));
}
