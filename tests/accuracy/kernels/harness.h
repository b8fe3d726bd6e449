// The main function of a file of kernels, and what they share. Include clock.h first.
//
//     kernels                   lists the kernels as JOB/WAY; two ways to do a job are a pair
//     kernels JOB/WAY ROUNDS    sets one up, warms it up, and runs it again in last_round()
//     kernels JOB/WAY           prints the cycles of its fastest round, as stopwatch.c would

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint8_t u8;
typedef uint32_t u32;
typedef uint64_t u64;

static struct Kernel {
    const char *name;
    void (*set_up)(void);
    u64 (*round)(void);
} kernels[128];
static int kernel_count;

#define KERNEL(job, way, set_up, ...)                                                              \
    __attribute__((noipa, ##__VA_ARGS__)) static u64 job##_##way(void);                            \
    __attribute__((constructor)) static void add_##job##_##way(void) {                             \
        struct Kernel kernel = {#job "/" #way, set_up, job##_##way};                               \
        kernels[kernel_count++] = kernel;                                                          \
    }                                                                                              \
    static u64 job##_##way(void)

// Attributes for KERNEL.
#define SCALAR optimize("no-tree-vectorize")
#define SIMD optimize("tree-vectorize", "vect-cost-model=dynamic"), target("avx2,fma,popcnt,bmi2")
#define UNOPTIMISED optimize("O0")

#define FOR(i, count) for (size_t i = 0; i < (size_t)(count); i++)
// Hides a value from the optimiser.
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))
// Keeps the optimiser from merging passes over memory, or from making a branch a conditional move.
#define BARRIER() __asm__ volatile("" ::: "memory")

static inline u64 next_random(void) {
    static u64 state = 0x2545f4914f6cdd1d;
    state ^= state << 13;
    state ^= state >> 7;
    return state ^= state << 17;
}

static inline void nothing(void) {}

static double fastest_round(const struct Kernel *kernel) {
    enum { ROUNDS = 15 };
    double best_seconds = 1e9, best_rate = 0;
    FOR(round, ROUNDS) {
        double rate = cycles_per_second(), start = thread_seconds();
        kernel->round();
        double seconds = thread_seconds() - start;
        best_seconds = seconds < best_seconds ? seconds : best_seconds;
        best_rate = rate > best_rate ? rate : best_rate;
    }
    return best_seconds * best_rate;
}

__attribute__((noipa)) static void last_round(const struct Kernel *kernel) {
    kernel->round();
    BARRIER();
}

int main(int argc, char **argv) {
    for (const struct Kernel *kernel = kernels; kernel->name; kernel++) {
        if (argc == 1) puts(kernel->name);
        if (argc == 1 || strcmp(argv[1], kernel->name) != 0) continue;
        kernel->set_up();
        if (argc == 2) printf("%.0f 0\n", fastest_round(kernel));
        if (argc == 2) return 0;
        FOR(round, atoi(argv[2])) kernel->round();
        last_round(kernel);
        return 0;
    }
    return argc != 1;
}
