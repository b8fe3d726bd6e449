// Threads, sharing, the heap, a loop and I/O, in as few instructions as fill their sections.

#include <fcntl.h>
#include <omp.h>
#include <stdlib.h>
#include <unistd.h>

static volatile long neighbours[2];
static long total;
static volatile double scale = 1;

static inline __attribute__((always_inline)) long mix(long a, long b) {
    return (a * 31) ^ b;
}

__attribute__((noinline)) long fib(long n) {
    return n < 2 ? n : mix(fib(n - 1), fib(n - 2));
}

__attribute__((noinline)) void work(void) {
    long *results = calloc(1024, sizeof *results);
#pragma omp parallel num_threads(2)
    {
        int self = omp_get_thread_num();
        for (int round = 0; round < 20000; round++)
            neighbours[self]++;
#pragma omp critical
        total += results[512 * self] = fib(6);
#pragma omp for ordered schedule(static, 1)
        for (int item = 0; item < 4; item++) {
#pragma omp ordered
            scale *= 1.5;
        }
#pragma omp task
        fib(3);
    }
    write(open("/dev/null", O_WRONLY), results, 1024 * sizeof *results);
    free(results);
}

int main(void) {
    work();
}
